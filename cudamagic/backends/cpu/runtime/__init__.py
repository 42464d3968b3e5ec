"""The parts of the engine that run between and beneath a kernel's instructions, as native code.

They are written in the small subset of Python that `native.py` compiles, so no C compiler is needed.
"""
