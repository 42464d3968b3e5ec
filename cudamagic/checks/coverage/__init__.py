"""Finding a launch that is too small for its work, from a kernel's optimised PTX.

Once for each kernel: its calls are inlined, `flow` finds which branches lead to each instruction, `registers` turns
registers into `polynomials` of indices and arguments, and `accesses` lists each use of memory with its conditions.
For each of the `launches`: `reach` puts in the numbers, `other_steps` asks whether another step does the rest, and
`uncovered_data` words the result; `shared_overrun` does all that for dynamic shared memory. Whatever is not understood
means silence.
"""
