"""PyTorch's C++ API for host code, with no header of PyTorch's: tensors stay in Python, and C++ asks about them."""
