import functools
import gc
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

COUNT_GPUS = "from cuda.bindings import driver as d; d.cuInit(0); assert d.cuDeviceGetCount()[1]"
QUICK = {  # the files whose tests are marked `quick`, each with a pattern for the names of those tests
    "arguments/test_what_arrays_carry.py": "",
    "checks/test_launch_rules.py": r"^(?!.*-program)|\[swapped",  # each other program takes nvcc two seconds
    "cli/test_cli.py": "doctor_tries|header_beside",
    "cpu/test_machine.py": "",
    "cpu/test_printing.py": "",
    "install/test_old_drivers.py": "",
    "install/test_platforms.py": "",
    "instructions/test_in_kernels.py": "",
    "numba_kernels/test_kernels.py": "",
    "numba_kernels/test_own_api.py": "device_arrays|signatures|compiled_forms|ufuncs|grid_can|restores",
    "magics/test_editor.py": "tab_completes|cuda_code",
    "measure/test_expect.py": "",
    "test_cases.py": "founding|tree|matmul|printf|cub-|barrier|no-bounds|host-std|program-cuda-check",
    "test_public_surface.py": "",
    "test_system.py": "",
    "process/test_survival.py": "killed_between|forked_child",
}


@functools.cache
def has_gpu():
    """Asks the driver itself, so that a fault in our own detection fails the GPU tests instead of skipping them."""
    return subprocess.run([sys.executable, "-c", COUNT_GPUS], capture_output=True, timeout=60).returncode == 0


def pytest_configure(config):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # else each of the many workers would compile the package anew
    os.environ.pop("PYTHONUNBUFFERED", None)  # it would hide a missing flush in the processes that tests start
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    if "CUDAMAGIC_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="cudamagic-tests-")
        os.environ["CUDAMAGIC_CACHE_DIR"] = cache.name
        config.add_cleanup(cache.cleanup)


def pytest_ignore_collect(collection_path, config):
    """Importing every test file takes as long as a good part of the quick tests."""
    if re.fullmatch(r"quick( and (not )?\w+)*", config.option.markexpr) and collection_path.suffix == ".py":
        return collection_path.relative_to(Path(__file__).parent).as_posix() not in QUICK or None
    return None


def pytest_itemcollected(item):
    pattern = QUICK.get(item.path.relative_to(Path(__file__).parent).as_posix())
    if pattern is not None and re.search(pattern, item.name):
        item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no NVIDIA GPU on this machine")
    # IPython's reset runs a full collection, which takes most of a second once PyTorch and many tests are loaded.
    # With what earlier tests left frozen, a collection visits only the objects of one test.
    gc.collect()
    gc.freeze()


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs one test body on both engines."""
    return request.param


@pytest.fixture(scope="session")
def working_numba():
    """Asks Numba itself, so that a fault of ours fails the tests instead of skipping them."""
    from numba.core.target_extension import target_override
    from numba.cuda.descriptor import cuda_target

    try:
        with target_override("cuda"):  # else Numba drops what is registered for CUDA alone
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
