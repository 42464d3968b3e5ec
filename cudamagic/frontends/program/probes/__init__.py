"""Probes: calls that are inserted into a program's host code, to see what the runtime's own calls cannot show.

By the time that a size reaches the runtime it is a plain number, and a pointer has no type. A probe sits on the
expression itself, returns its value unchanged, and reports an overflow, a narrowed argument or the types of a copy.

`host_code` parses the C++ that nvcc hands to the host compiler, `dataflow` finds what a value is computed from, and
`insertion` adds the probes. They are defined in include/cudamagic_probes.h, and report to runtime/probes.py.
"""
