import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    """For `LD_LIBRARY_PATH`: it holds the stand-ins that `fake_driver.c` describes."""
    if not shutil.which("gcc"):
        pytest.skip("the stand-in for the driver needs gcc")
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).with_name("fake_driver.c")
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", folder / name], check=True)
    return str(folder)
