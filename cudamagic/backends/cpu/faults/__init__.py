"""What went wrong in a kernel, in the user's words. All but `fault_reader` serve the GPU too."""
