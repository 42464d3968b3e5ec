"""An array is more than its bytes: it has a mask, field names, a byte order, page protection, a version counter."""

import mmap

import numpy as np
import pytest

import cudamagic
from cudamagic.arguments.quick_readers import READERS
from cudamagic.arguments.written_pointers import writes_of
from cudamagic.frontends.statements.history import History
from cudamagic.model.options import Options
from cudamagic.model.source import Source
from cudamagic.pipeline import steps
from cudamagic.pipeline.state import CellState

COPY = "__global__ void copy(float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }\n"
PUT = "__global__ void put(float* y, float v) { y[0] = v; }\n"
P = "struct P { float a, b; };\nstruct Q { int id; P p[2]; };\n"


def codes(source, device="cpu", **names):
    return [each.code for each in cudamagic.run(source, names, device=device).diagnostics if each.severity != "note"]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_masked_elements_are_refused():
    x, y = np.ma.masked_equal(np.array([1, -9999, 3], "f4"), -9999), np.zeros(3, "f4")
    assert codes(COPY + "copy<<<1, 3>>>(x, y);", x=x, y=y) == ["unusable-array"]
    assert codes(PUT + "put<<<1, 1>>>(y, v);", y=y, v=x[1]) == ["unusable-array"]
    assert not cudamagic.run(PUT, grid=1, block=1, args=(y, x[1]), device="cpu").ok
    records = np.ma.array(np.zeros(1, "f4,f4"), mask=[(False, True)])
    assert codes(P + "__global__ void k(P* p) {}\nk<<<1, 1>>>(p);", p=records) == ["unusable-array"]


def test_a_mask_that_hides_nothing_loses_nothing():
    x, y = np.ma.masked_equal(np.array([1, 2, 3], "f4"), -9999), np.zeros(3, "f4")
    assert codes(COPY + "copy<<<1, 3>>>(x, y);", x=x, y=y) == [] and y.tolist() == [1, 2, 3]
    flagged = np.rec.array([(1, 1)], [("a", "f4"), ("mask", "f4")])
    assert codes(P + "__global__ void k(P* p) {}\nk<<<1, 1>>>(p);", p=flagged) == []


@pytest.mark.filterwarnings("ignore")
def test_tensors_whose_bytes_are_not_their_values_are_refused(torch):
    plain, z = torch.ones(2), torch.ones(2, dtype=torch.complex64)
    masked = torch.masked.masked_tensor(plain, torch.tensor([True, False]))
    for x in (z.conj(), z.conj().imag, masked, torch.ones(2, device="meta"), torch._efficientzerotensor(2)):
        assert codes("__global__ void k(const void* x) {}\nk<<<1, 1>>>(x);", x=x) == ["unusable-array"]


@pytest.mark.parametrize(
    ("dtype", "launch"), [(">f4", "k<<<1, 1>>>((P*)x);"), ([("a", ">f4", (2,))], "k<<<1, 1>>>(x);")]
)
def test_another_byte_order_is_refused(dtype, launch):
    found = codes(P + "__global__ void k(P* p) { p->a = 1; }\n" + launch, x=np.zeros(2, dtype))
    assert found in (["unusable-array"], ["wrong-element-type"])


@pytest.mark.parametrize(
    "use",
    [
        "__global__ void k(const P* p, float* y) { y[0] = p->a; }\nk<<<1, 1>>>(p, y);",
        "__global__ void k(const P* p, float* y) { y[0] = p->a; }\nk<<<1, 1>>>((P*)p, y);",
        "struct H { const P* p; };\n__global__ void k(H h, float* y) { y[0] = h.p->a; }\nk<<<1, 1>>>(H{p}, y);",
        "__constant__ P c[1];\n__global__ void k(float* y) { y[0] = c[0].a; }\n"
        "cudaMemcpyToSymbol(c, p, sizeof(c));\nk<<<1, 1>>>(y);",
    ],
)
def test_fields_in_another_order_are_refused(use):
    y = np.zeros(1, "f4")
    refusal = "copy-changes-type" if "cudaMemcpy" in use else "wrong-element-type"
    for names, expected in (("ba", [refusal]), ("ab", [])):
        assert codes(P + use, p=np.array([(1, 2)], [(name, "f4") for name in names]), y=y) == expected
    assert y[0] == 1


def test_field_names_are_compared_at_any_depth_and_only_where_both_have_them():
    source = P + "__global__ void k(Q* q) { q->id = 1; }"
    for names, fine in (("ba", False), ("BA", False), ("bc", False), ("ab", True), ("uv", True)):
        q = np.zeros(1, [("id", "i4"), ("p", [(name, "f4") for name in names], (2,))])
        assert cudamagic.run(source, {"q": q}, grid=1, block=1, device="cpu").ok == fine


@pytest.mark.filterwarnings("ignore")
def test_read_only_pages_are_only_read(torch, tmp_path, device):
    np.ones(4, "f4").tofile(tmp_path / "data")
    with open(tmp_path / "data", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    tensor, y = torch.from_numpy(np.memmap(tmp_path / "data", "f4", "r")), np.zeros(4, "f4")
    for x in (tensor, tensor[1:], tensor.numpy(), torch.frombuffer(mapped, dtype=torch.float32)):
        assert codes(PUT + "put<<<1, 1>>>(x, 2);", device, x=x) == ["read-only-array"]
        assert codes(COPY.replace("float* x", "const float* x") + "copy<<<1, 3>>>(x, y);", device, x=x, y=y) == []
    assert y.tolist() == [1, 1, 1, 0]
    writable = torch.from_numpy(np.memmap(tmp_path / "data", "f4", "r+"))
    assert codes(PUT + "put<<<1, 1>>>(x, 2);", device, x=writable) == [] and tensor[0] == 2


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_autograd_hears_of_writes_only(torch, device, place):
    def gradient(statement, pick=lambda saved: saved):
        w, saved = torch.ones(4, requires_grad=True, device=place), torch.full((4,), 2.0, device=place)
        loss = (w * saved).sum()
        assert codes(COPY + statement, device, saved=pick(saved), other=torch.ones(4, device=place)) == []
        loss.backward()
        return w.grad.tolist()

    assert gradient("copy<<<1, 2>>>(saved, other);") == [2] * 4
    picks = [lambda x: x, lambda x: x[2:], lambda x: x[::2], *([torch.Tensor.numpy] * (place == "cpu"))]
    for pick in picks:
        with pytest.raises(RuntimeError, match="inplace"):
            gradient("copy<<<1, 2>>>(other, saved);", pick)
    with pytest.raises(RuntimeError, match="inplace"):
        gradient("cudaMemset(saved, 0, saved.nbytes);")
    with torch.inference_mode():
        made = torch.zeros(1, device=place)
    assert codes(PUT + "put<<<1, 1>>>(y, 2);", device, y=made) == [] and made[0] == 2


def test_a_tensor_is_taken_for_an_earlier_one_only_if_no_check_could_tell_them_apart(torch):
    x = torch.ones(4, 4)
    pairs = x.view(torch.complex64)
    unlike = [x, x._neg_view(), x.T, x.view(2, 8), x.int(), x[:2], pairs, pairs.conj()]
    read = READERS[torch.Tensor]
    for _ in range(2):  # the second time, they are known
        assert [read(each)[1] for each in unlike] == [each.data_ptr() for each in unlike]
        assert len({read(each)[0] for each in unlike}) == len(unlike)
        assert read(x + 1)[0] == read(x)[0] != read(x._neg_view())[0]


@pytest.mark.gpu
def test_autograd_hears_of_every_launch_in_this_process(torch):
    copy = cudamagic.compile(COPY, isolate=False).copy[1, 4]
    for _ in range(3):
        x, y = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
        versions = x._version, y._version
        copy(x, y)
        assert (x._version, y._version) == (versions[0], versions[1] + 1)


@pytest.mark.parametrize(
    ("kernel", "possible", "likely"),
    [
        ("k(float* a, float* b) { b[0] = a ? a[0] : 1; }", "b", "b"),
        ("k(float* a, float* b) { atomicAdd(a, __ldg(b)); }", "a", "a"),
        ("k(float* a, float* b) { (threadIdx.x ? a : b)[0] = 1; }", "ab", "ab"),
        ("k(const float* a, float* b) { *(float*)a = *b; }", "a", "a"),
        ("k(const float* a, float* b) { kept = a; }", "a", ""),
        ("k(float* a, float* b) { set(b); }", "b", "b"),
        ("k(Two two) { *two.p[1] = *two.p[0]; }", "b", "b"),
        ("k(Two two) { *two.p[threadIdx.x] = 1; }", "ab", "ab"),
        ('k(float* a, float* b) { asm("st.f32 [%0], %1;" :: "l"(a), "f"(*b)); }', "a", "a"),
    ],
)
def test_the_pointers_that_a_kernel_writes_through(kernel, possible, likely):
    head = "struct alignas(16) Two { float* p[2]; };\n__device__ const float* kept;\n"
    head += "__device__ __noinline__ void set(float* p) { *p = 1; }\n"
    arrays = (np.zeros(2, "f4"), np.zeros(2, "f4"))
    options = Options(grid=1, block=1, device="cpu", args=({"p": arrays},) if "Two" in kernel else arrays)
    state = CellState(Source(f"{head}__global__ void {kernel}"), {}, options, History())
    device = steps.choose_device(state)
    build = steps.compile_and_plan(state, steps.split(state, device), device)
    found = writes_of(state.steps[0], build.ptx)
    assert ["".join("ab"[at // 8] for at in sorted(each)) for each in (found.possible, found.likely)] == [
        possible,
        likely,
    ]
