"""CUDA graphs, whether captured or built node by node. NVIDIA's runtime keeps those of a program on a GPU."""
