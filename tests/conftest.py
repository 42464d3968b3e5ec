import functools
import os
import subprocess
import sys
import tempfile

import pytest

COUNT_GPUS = "from cuda.bindings import driver as d; d.cuInit(0); assert d.cuDeviceGetCount()[1]"


@functools.cache
def has_gpu():
    """Asks the driver itself, so that a fault in our own detection fails the GPU tests instead of skipping them."""
    return subprocess.run([sys.executable, "-c", COUNT_GPUS], capture_output=True, timeout=60).returncode == 0


def pytest_configure(config):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each of the many workers would compile the package anew
    os.environ.pop("PYTHONUNBUFFERED", None)  # it would hide a missing flush in the processes that tests start
    if "CUDAMAGIC_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="cudamagic-tests-")
        os.environ["CUDAMAGIC_CACHE_DIR"] = cache.name
        config.add_cleanup(cache.cleanup)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU on this machine")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs one test body on both engines."""
    return request.param


@pytest.fixture(scope="session")
def working_numba():
    """Asks Numba itself, so that a fault of ours fails the tests instead of skipping them."""
    from numba.cuda.descriptor import cuda_target

    try:
        cuda_target.target_context.refresh()
    except AttributeError as error:
        pytest.skip(f"this Numba does not suit this NumPy: {error}")


@pytest.fixture(scope="session")
def _ipython():
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "cudamagic")
    return shell


@pytest.fixture
def notebook(_ipython):
    """A real IPython shell with the extension loaded, and no variable but `np`."""
    _ipython.reset(new_session=False)
    _ipython.run_cell("import numpy as np")
    return _ipython
