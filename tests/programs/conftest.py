import pytest

from cudamagic.diagnostics import CudaMagicError
from cudamagic.frontends.program.nvcc import find_nvcc


@pytest.fixture(autouse=True)
def _needs_nvcc():
    try:
        find_nvcc()
    except CudaMagicError as error:
        pytest.skip(error.diagnostics[0].message)
