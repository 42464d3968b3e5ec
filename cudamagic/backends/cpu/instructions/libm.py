"""`libm.NAME.TYPES`, which is no instruction of PTX: it calls the host's C library, for launch statements."""

from cudamagic.backends.cpu.emitter import LLVM_TYPES, Emitter, instruction
from cudamagic.backends.cpu.instructions.values import sources
from cudamagic.ptx.syntax import Instruction


@instruction("libm", modifiers=None, lanewise=False)
def call_host_library(emitter: Emitter, operation: Instruction) -> None:
    """The types are the result's and then the arguments', as in `libm.ldexp.f64.f64.s32 %r, %x, %n`."""
    name, (result, *parameters) = operation.modifiers[0], operation.types
    arguments = sources(emitter, operation, *parameters)
    types = ", ".join(each.type for each in arguments)
    # Without `nobuiltin`, LLVM would put other arithmetic in place of some calls.
    emitter.define(name, f"declare {LLVM_TYPES[result]} @{name}({types}) nobuiltin nounwind")
    emitter.write(operation.operands[0], result, emitter.call(LLVM_TYPES[result], name, *map(str, arguments)))
