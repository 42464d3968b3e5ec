"""The CUDA runtime as host code sees it, in statements and in programs: each call is checked here, once."""
