"""What runs inside a program's process: the CUDA runtime as the program sees it, on either engine."""
