"""What went wrong in a kernel, in the user's words. All but `fault_reader` and `stack_variables` serve the GPU too."""
