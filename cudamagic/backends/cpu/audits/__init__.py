"""Checks that a launch does not pay for unless something cheap suggests that it needs them.

Each has a trigger, which looks at the kernel's code or at a little memory, and a replay of a few blocks that settles
the matter and is then undone. `auditor.py` lists them.
"""
