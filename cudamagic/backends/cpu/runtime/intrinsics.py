"""What native code needs that Python has no syntax for."""

from cudamagic.backends.cpu.runtime.native import Intrinsic

cast = Intrinsic("{r} = add i64 {0}, 0")
"""cast(x): the same 64 bits, for an annotated assignment to give another type."""

below = Intrinsic("{r}.c = icmp ult i64 {0}, {1}", "{r} = zext i1 {r}.c to i64")
"""below(a, b): a < b, unsigned."""

likely = Intrinsic(
    "{r} = call i64 @llvm.expect.i64(i64 {0}, i64 1)", declaration="declare i64 @llvm.expect.i64(i64, i64)"
)

lowest_bit = Intrinsic(
    "{r} = call i64 @llvm.cttz.i64(i64 {0}, i1 0)", declaration="declare i64 @llvm.cttz.i64(i64, i1)"
)

count_bits = Intrinsic("{r} = call i64 @llvm.ctpop.i64(i64 {0})", declaration="declare i64 @llvm.ctpop.i64(i64)")

fetch_add = Intrinsic("{r}.p = inttoptr i64 {0} to i64*", "{r} = atomicrmw add i64* {r}.p, i64 {1} monotonic")
"""fetch_add(address, amount)"""

fetch_min = Intrinsic("{r}.p = inttoptr i64 {0} to i64*", "{r} = atomicrmw min i64* {r}.p, i64 {1} monotonic")
"""fetch_min(address, value)"""

fetch_max = Intrinsic("{r}.p = inttoptr i64 {0} to i64*", "{r} = atomicrmw max i64* {r}.p, i64 {1} seq_cst")
"""fetch_max(address, value), which also orders the accesses around it."""

copy_bytes = Intrinsic(
    "{r}.d = inttoptr i64 {0} to i8*",
    "{r}.s = inttoptr i64 {1} to i8*",
    "call void @llvm.memcpy.p0i8.p0i8.i64(i8* {r}.d, i8* {r}.s, i64 {2}, i1 false)",
    declaration="declare void @llvm.memcpy.p0i8.p0i8.i64(i8*, i8*, i64, i1)",
)
"""copy_bytes(destination, source, nbytes)"""

clear_bytes = Intrinsic(
    "{r}.d = inttoptr i64 {0} to i8*",
    "call void @llvm.memset.p0i8.i64(i8* {r}.d, i8 0, i64 {1}, i1 false)",
    declaration="declare void @llvm.memset.p0i8.i64(i8*, i8, i64, i1)",
)
"""clear_bytes(destination, nbytes)"""

same_bytes = Intrinsic(
    "{r}.a = inttoptr i64 {0} to i8*",
    "{r}.b = inttoptr i64 {1} to i8*",
    "{r}.o = call i32 @memcmp(i8* {r}.a, i8* {r}.b, i64 {2})",
    "{r}.e = icmp eq i32 {r}.o, 0",
    "{r} = zext i1 {r}.e to i64",
    declaration="declare i32 @memcmp(i8*, i8*, i64)",
)
"""same_bytes(first, second, nbytes)"""

stack_pointer = Intrinsic("{r}.p = alloca i8", "{r} = ptrtoint i8* {r}.p to i64")

call = Intrinsic(
    "{r}.f = inttoptr i64 {0} to i64 (i64, i64, i64, i64)*",
    "{r} = call i64 {r}.f(i64 {1}, i64 {2}, i64 {3}, i64 {4})",
)
"""call(address, a, b, c, d)"""

_LOAD_WARP = (
    "{r}.o = shl i64 {1}, 2",
    "{r}.a = add i64 {0}, {r}.o",
    "{r}.p = inttoptr i64 {r}.a to <32 x i32>*",
    "{r}.w = load <32 x i32>, <32 x i32>* {r}.p, align 4",
)

lanes_holding = Intrinsic(
    *_LOAD_WARP,
    "{r}.t = trunc i64 {2} to i32",
    "{r}.i = insertelement <32 x i32> undef, i32 {r}.t, i32 0",
    "{r}.s = shufflevector <32 x i32> {r}.i, <32 x i32> undef, <32 x i32> zeroinitializer",
    "{r}.e = icmp eq <32 x i32> {r}.w, {r}.s",
    "{r}.m = bitcast <32 x i1> {r}.e to i32",
    "{r} = zext i32 {r}.m to i64",
)
"""lanes_holding(words, first, value): a bit for each of the 32 words from `first` that equals `value`."""

copy_lanes = Intrinsic(
    *_LOAD_WARP,
    "{r}.d = inttoptr i64 {2} to <32 x i32>*",
    "store <32 x i32> {r}.w, <32 x i32>* {r}.d, align 4",
)
"""copy_lanes(words, first, address): copies the 32 words from `first`."""
