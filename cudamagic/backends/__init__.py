"""The two engines that run kernels: an NVIDIA GPU, and the CPU engine."""
