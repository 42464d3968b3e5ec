"""A stand-in for the CUDA runtime, over the CPU engine. Every call has finished when it returns."""
