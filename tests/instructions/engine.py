from contextlib import closing

import numpy as np
from instructions.kernels import BLOCK

from cudamagic.backends.cpu.machine import Machine
from cudamagic.devices.models import model
from cudamagic.model.job import Array
from cudamagic.model.launch import Configuration, Dim3


def run_on_engine(kernel):
    """Without the sanitizer, which would stop a division by zero."""
    results = kernel.empty_results()
    with closing(Machine(kernel.build, model("h100"), sanitize=False)) as machine:
        pointers = [
            machine.attach(array.ctypes.data, Array(name, array.dtype, array.shape, array.nbytes))
            for name, array in (("operands", kernel.operands), ("results", results))
        ]
        configuration = Configuration(kernel.build.kernels[0], Dim3(kernel.rows // BLOCK), Dim3(BLOCK))
        execution = machine.launch(configuration, np.array(pointers, "u8").tobytes())
    assert not execution.diagnostics, execution.diagnostics
    return kernel.split(results)
