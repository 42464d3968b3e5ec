; What `cuda.cg.this_grid()` and its `sync()` call. The driver gives a cooperative launch a workspace, whose second
; word counts the blocks that have arrived. Together they add 2^31, so its top bit flips when the last one comes.
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.y()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.z()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.y()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.z()
declare void @llvm.nvvm.barrier0() convergent

define i64 @cudaCGGetIntrinsicHandle(i32 %scope) alwaysinline {
  %high = call i32 asm "mov.u32 $0, %envreg1;", "=r"()
  %low = call i32 asm "mov.u32 $0, %envreg2;", "=r"()
  %workspace = call i64 asm "mov.b64 $0, {$1, $2};", "=l,r,r"(i32 %low, i32 %high)
  ret i64 %workspace
}

define i32 @cudaCGSynchronize(i64 %workspace, i32 %flags) alwaysinline convergent {
  call void @llvm.nvvm.barrier0()
  %tx = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %ty = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
  %tz = call i32 @llvm.nvvm.read.ptx.sreg.tid.z()
  %txy = or i32 %tx, %ty
  %thread = or i32 %txy, %tz
  %leads = icmp eq i32 %thread, 0
  br i1 %leads, label %arrive, label %done
arrive:
  %bx = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %by = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %bz = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.z()
  %bxy = or i32 %bx, %by
  %block = or i32 %bxy, %bz
  %is_first = icmp eq i32 %block, 0
  %nx = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %ny = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.y()
  %nz = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.z()
  %nxy = mul i32 %nx, %ny
  %blocks = mul i32 %nxy, %nz
  %rest = sub i32 -2147483647, %blocks
  %share = select i1 %is_first, i32 %rest, i32 1
  %counter = add i64 %workspace, 4
  call void asm sideeffect "membar.gl;", "~{memory}"()
  %before = call i32 asm sideeffect "atom.add.u32 $0, [$1], $2;", "=r,l,r,~{memory}"(i64 %counter, i32 %share)
  br label %wait
wait:
  %now = call i32 asm sideeffect "ld.volatile.u32 $0, [$1];", "=r,l,~{memory}"(i64 %counter)
  %changed = xor i32 %before, %now
  %flipped = icmp slt i32 %changed, 0
  br i1 %flipped, label %leave, label %wait
leave:
  call void asm sideeffect "membar.gl;", "~{memory}"()
  br label %done
done:
  call void @llvm.nvvm.barrier0()
  ret i32 0
}

!nvvmir.version = !{!0}
!0 = !{ i32 2, i32 0, i32 3, i32 1 }
