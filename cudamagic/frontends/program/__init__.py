"""Whole programs: built by nvcc as a library, and run in a process where every runtime call passes through us."""
