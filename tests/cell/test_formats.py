import pytest

from cudamagic.cell import split
from cudamagic.cell.text_rules import gpu_knows_format
from cudamagic.model.source import Source


def helps(text):
    return [found.help for found in gpu_knows_format(split(Source(text), {}, ()))]


@pytest.mark.parametrize(
    ("form", "remedies"),
    [
        ('"%8zu %d"', ["write %8llu"]),
        ('"%td" " %s"', ["write %lld"]),
        ('"%.*f"', ["write the precision out, as in %.3f"]),
        ('"%d %zu%%"', ["write %llu"]),
        ('"%02hhx"', ["write %02x"]),
        ('"%.2Lf"', ["write %.2f"]),
        ('"%%zu %*d %llu %.3s"', []),
    ],
)
def test_formats_that_a_gpu_garbles(form, remedies):
    assert helps(f"__device__ void say() {{ printf({form}, a, b); }} __global__ void k() {{ say(); }}") == remedies


def test_host_code_may_use_them():
    assert helps('__global__ void k() {} int main() { printf("%zu %d", a, b); k<<<1, 1>>>(); }') == []
