"""Kernels written in Python for Numba's `@cuda.jit`, as a `Build` that the checks and both engines take.

Numba gives LLVM IR (`lowering`), which is made into a kernel that reports its faults (`modules`), and compiled by
NVIDIA's NVVM and assembler (`backend`). Nothing here imports Numba before such a kernel is launched.
"""
