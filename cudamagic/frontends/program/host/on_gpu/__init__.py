"""NVIDIA's own runtime, and the checks that we add around it."""
