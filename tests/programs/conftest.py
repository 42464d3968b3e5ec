import pytest

from cudamagic.compiler.nvcc import find_nvcc
from cudamagic.diagnostics import CudaMagicError


@pytest.fixture(autouse=True)
def _needs_nvcc():
    try:
        find_nvcc()
    except CudaMagicError as error:
        pytest.skip(error.diagnostics[0].message)
