"""Finding a launch that is too small for its work, from a kernel's optimised PTX.

Once for each kernel: `inlining` opens its calls, `flow` finds which branches lead to each instruction, `registers`
turns registers into `polynomials` of indices and arguments, and `accesses` lists each use of memory with its
conditions. For each of the `launches`: `reach` puts in the numbers, `others` asks whether another step does the rest,
and `warning` words the result; `overrun` does all that for dynamic shared memory. Whatever is not understood means
silence.
"""
