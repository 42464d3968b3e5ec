"""Source that was written for PyTorch's load_inline."""

import functools
from pathlib import Path

import numpy as np
import pytest

import cudamagic

torch = pytest.importorskip("torch")

SOURCE = Path(__file__).with_name("extension.cu").read_text()
ADD = """__global__ void add(const float* x, float* y) { y[threadIdx.x] += x[threadIdx.x] * STEP; }
inline int threads(int n) { return n; }
torch::Tensor plus(torch::Tensor x, torch::Tensor& y) {
    add<<<1, threads(x.numel())>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}
"""


@functools.cache
def loaded(device):
    return cudamagic.load_inline("demo", "", SOURCE, device=device)


@pytest.fixture
def module(device):
    return loaded(device)


@pytest.fixture
def rand(device):
    if device == "gpu" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return functools.partial(torch.rand, device="cuda" if device == "gpu" else "cpu")


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


def test_types_are_dispatched_and_arguments_are_bound(module, rand):
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        x = rand(5, 9).to(dtype).requires_grad_()
        assert torch.equal(module.scaled(x, factor=3), x.detach() * 3)
    assert module.scaled.__doc__ == "Multiplies."


def test_accessors_keep_strides_and_tuples_are_returned(module, rand):
    x, start = rand(9, 12)[1:, ::2].t(), rand(6)
    sums, counts = module.row_sums(x, None)
    torch.testing.assert_close(sums, x.sum(1))
    assert counts.tolist() == [[8]] * 6
    torch.testing.assert_close(module.row_sums(x, start)[0], x.sum(1) + start)


def test_operations_see_what_earlier_launches_wrote(module, rand):
    x, total = rand(3, 4) + 7, rand(())
    y, doubled, host = module.halve_until(x, 1.5, total)
    assert torch.equal(y, x / 8) and torch.equal(doubled, (x / 4).t().double())
    torch.testing.assert_close(total, y.sum())
    assert not host.is_cuda and host[0, 0] == -1 and host[1, 0] == y[0, 1].item()


@pytest.mark.parametrize(
    ("which", "code", "words"),
    [
        ("overrun", "out-of-bounds", "(here small) has 4 elements"),
        ("host", "host-pointer-to-kernel", "on_the_host"),
        ("type", "torch-error", "expected scalar type Int but found Float, in x"),
        ("axis", "torch-error", "Dimension out of range"),
        ("throw", "torch-error", "only 1 axis"),
    ],
)
def test_a_mistake_in_the_extension_is_named(module, rand, which, code, words):
    with pytest.raises(cudamagic.CudaMagicError) as raised:
        module.mistake(rand(8), which)
    found = raised.value.diagnostics[0]
    assert (found.code, found.line) == (code, line_of("y[i] =" if which == "overrun" else f'"{which}"'))
    assert words in found.message


def test_a_wrong_call_raises_as_it_would_in_pytorch(module, rand):
    x = rand(2, 3)
    assert module.mistake(x, "mistake") == "no mistake"
    for arguments, words in [
        ((x.t(), 2), r"x must be contiguous, of \[3, 2\]"),
        ((x.int(), 2), "\"scaled\" not implemented for 'Int'"),
        ((x, 2, 2048), "2048"),
        ((x, 2, 0.5), "an integer as threads"),
        ((x.tolist(), 2), "tensor as x"),
        ((x,), "factor"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            module.scaled(*arguments)


def test_sources_and_flags_are_taken_as_pytorch_takes_them():
    header = "inline int threads(int n) { return n; }\ntorch::Tensor plus(torch::Tensor x, torch::Tensor& y);"
    header += """
    TORCH_LIBRARY(cudamagic_tests, m) { m.def("plus(Tensor x, Tensor(a!) y) -> Tensor(a!)").def("threads", threads); }
    TORCH_LIBRARY_IMPL(cudamagic_tests, CUDA, m) { m.impl("plus", &plus); }"""
    flags = ["-O3 -Xptxas -O3 -Xcompiler -Wall", "-D", "STEP=2", "--expt-relaxed-constexpr"]
    module = cudamagic.load_inline("demo", [header], [ADD], functions="plus", extra_cuda_cflags=flags, device="cpu")
    x, y = torch.ones(4), torch.ones(4)
    assert module.plus(x, y) is y and (y == 3).all()
    x, y = (each.cuda() if torch.cuda.is_available() else each for each in (x, y))
    assert (torch.ops.cudamagic_tests.plus(x, y) == 5).all() and torch.ops.cudamagic_tests.threads(7) == 7
    with pytest.raises(cudamagic.CudaMagicError, match="has no Tensor::cholesky"):
        cudamagic.load_inline("demo", "at::Tensor f(at::Tensor x) { return x.cholesky(); }", functions=["f"])


def test_a_cell_passes_the_notebooks_arrays_as_tensors(device):
    names = {"x": np.ones(4, "f4"), "y": torch.ones(4), "z": np.zeros(4, "f4")}
    report = cudamagic.run(ADD + "z.copy_(plus(x, y) * 2);", names, defines={"STEP": 2}, device=device)
    assert report.ok and (names["y"] == 3).all() and (names["z"] == 6).all(), report


def test_a_cells_module_has_its_functions_and_works_under_torch_compile():
    module = cudamagic.run(ADD, defines={"STEP": 2}, device="cpu").module

    @torch.compile(backend="eager")
    def step(x):
        y = x + 1
        module.add[1, 4](x, y)
        return module.plus(x, y) * 10

    assert step(torch.ones(4)).tolist() == [60] * 4


def test_a_macro_may_define_a_kernel_with_its_launcher():
    source = """#define FILL(name, value) \\
        __global__ void name##_kernel(float* x) { x[threadIdx.x] = value; } \\
        void name(at::Tensor x) { name##_kernel<<<1, x.numel()>>>(x.data_ptr<float>()); }
    FILL(ones, 1) FILL(twos, 2)
    twos(x);"""
    x = torch.zeros(4)
    assert cudamagic.run(source, {"x": x}, device="cpu").ok and (x == 2).all()


def test_pytorchs_cublas_handle_works_and_a_profile_is_shown(capsys):
    source = ADD.replace("STEP", "1").replace(
        "    return y;",
        """float two = 2;
        cublasSscal(at::cuda::getCurrentCUDABlasHandle(), y.numel(), &two, y.data_ptr<float>(), 1);
        return y;""",
    )
    module = cudamagic.load_inline("blas", "", source, functions="plus", device="cpu", profile=True)
    assert module.plus(torch.ones(4), torch.ones(4)).tolist() == [4] * 4
    assert capsys.readouterr().err.count("Profile of add") == 1


def test_a_traceback_ends_at_the_callers_line(module):
    for wrong in (lambda: module.scaled(), lambda: cudamagic.load_inline("broken", "int f() { return nothing; }")):
        with pytest.raises(cudamagic.CudaMagicError) as caught:
            wrong()
        assert {each.path for each in caught.traceback} == {Path(__file__)}
