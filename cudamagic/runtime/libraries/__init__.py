"""cuBLAS, cuFFT and cuRAND's host API, computed with NumPy. A program on a GPU has NVIDIA's own instead."""
