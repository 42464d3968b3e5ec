"""Prints, as JSON, the major version of CUDA that each part of cudamagic uses, or the advice that FAKE_CARD gets.

The arguments are libraries to load first, as PyTorch loads its own NVRTC.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np

import cudamagic
from cudamagic.compiler.targets import choose_target
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.devices.models import model
from cudamagic.frontends.numba import nvvm

VERSIONS = "__global__ void versions(int* x) { x[0] = __CUDACC_VER_MAJOR__; }"
EMPTY_MODULE = """
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{ i32 2, i32 0, i32 3, i32 1 }
"""


def release(text):
    return int(re.search(r"release (\d+)", text)[1])


def main():
    for library in sys.argv[1:]:
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    card = f"sm_{os.environ['FAKE_CARD']}"
    try:
        choose_target(replace(model(card), ordinal=0))
    except cudamagic.CudaMagicError as error:
        return {"advice": error.diagnostics[0].help}

    os.environ |= {"FAKE_DRIVER": "13000", "FAKE_CARD": "90"}  # a child that chose for itself might now differ
    x = np.zeros(1, np.int32)
    cudamagic.run(VERSIONS, {"x": x}, grid=1, block=1, device=f"cpu:{card}").raise_for_errors()
    toolkit, tools = find_toolkit(), nvvm.find_tools()
    runtime = (dict(toolkit.headers)["runtime"] / "cuda_runtime_api.h").read_text()
    return {
        "notebook": toolkit.version[0],
        "kernel": int(x[0]),
        "headers": int(re.search(r"define CUDART_VERSION +(\d\d)", runtime)[1]),
        "nvvm": release(nvvm.to_ptx([EMPTY_MODULE], "80", fast_math=False)),
        "ptxas": release(subprocess.check_output([tools.ptxas, "--version"], text=True)),
    }


print(json.dumps(main()))
