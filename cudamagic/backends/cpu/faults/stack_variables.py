"""The name and type of a variable on a thread's stack."""

from cudamagic.backends.cpu.codegen.depots import stack_variables
from cudamagic.backends.cpu.faults.naming import Target
from cudamagic.model.ctype import FixedArray
from cudamagic.ptx import Module


def local_variable(module: Module, part: str, nbytes: int) -> tuple[Target, int]:
    """The variable, and how far into it `part` starts: "function+offset", as `inlining.py` names those of a frame.

    A part with no bytes lies outside the frame, and is counted from the nearest array.
    """
    function, _, offset = part.partition("+")
    variables = stack_variables(module, function)
    if nbytes:
        variables = [each for each in variables if str(each.start) == offset]
    else:
        variables = [each for each in variables if isinstance(each.type, FixedArray)] or variables
    if not variables:
        return Target("", nbytes, 0, "local"), 0
    name, type_, start, _ = min(variables, key=lambda each: abs(int(offset) - each.start))
    return Target.of_type(name, type_, type_.size or nbytes, "local"), int(offset) - start
