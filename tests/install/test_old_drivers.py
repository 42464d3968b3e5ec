"""The oldest supported driver is that of CUDA 12.0, whichever cuda-bindings is installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import cudamagic


def on_cuda_12_0(driver_folder, code, **variables):
    machine = {"LD_LIBRARY_PATH": driver_folder, "FAKE_DRIVER": "12000", **variables}
    return subprocess.check_output([sys.executable, "-P", "-c", code], env=os.environ | machine, text=True)


def test_it_has_every_function_that_is_called_through_the_bindings(driver_folder):
    source = "".join(path.read_text(encoding="utf-8") for path in Path(cudamagic.__file__).parent.rglob("*.py"))
    called = set(re.findall(r"\bcuda\.(cu[A-Z]\w+)", source))
    granted = on_cuda_12_0(driver_folder, "from cuda.bindings import driver; driver.cuInit(0)", FAKE_LIST="1")
    assert "cuLaunchKernel" in called
    assert called.difference(granted.replace("cuGraphInstantiateWithFlags", "cuGraphInstantiate").split()) == set()


def test_it_can_time_events(driver_folder):
    code = """
from cudamagic.backends.gpu.driver import check, cuda, elapsed_time
print(check(elapsed_time(cuda.CUevent(1 << 32), cuda.CUevent(3 << 32))))
"""
    assert float(on_cuda_12_0(driver_folder, code)) == 2 << 32
