"""Kernels written in Python for Numba's `@cuda.jit`, as a `Build` that the checks and both engines take.

Numba gives LLVM IR (`lowering`), which is made into a kernel that reports its faults (`llvm_edits`), and compiled by
NVIDIA's NVVM and assembler (`nvvm`). `takeover` sends Numba's own calls this way, and `internals` has every use of a
name that Numba does not document. Nothing here imports Numba before it is needed.
"""
