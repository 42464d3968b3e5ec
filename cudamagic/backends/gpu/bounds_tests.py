"""Writes the bounds tests of one optimised PTX function, in such a way that its results keep their bits.

An address is held to the array that it was derived from. A kernel is told the bounds of its pointer arguments, a
variable's are known, and those of any other pointer are looked up in the address map. A register that may derive from
several carries its bounds in two more registers.

A thread that fails a test leaves a record and exits. Where a branch would change the rounding (see contraction.py),
the access goes to a harmless place instead, and the thread exits a little later.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import NamedTuple

from cudamagic.backends.gpu.accesses import Access, Stretch, accesses
from cudamagic.backends.gpu.address_map import SEARCH_STEPS, UNBOUNDED
from cudamagic.backends.gpu.contraction import FusibleSpans
from cudamagic.ptx.analysis.definitions import DefUse
from cudamagic.ptx.analysis.provenance import Argument, Definition, Dynamic, Provenance
from cudamagic.ptx.syntax import BITS, Function, Module, Negated, Operand, Register, Symbol, Variable
from cudamagic.ptx.uses import spelt
from cudamagic.rounding import round_up

BOUNDS_PARAMETER = "cudamagic_bounds"
_GLOBAL = (None, "global")
_ADDRESS = re.compile(r"\[[^\]]*\]")


class Site(NamedTuple):
    """An access that is tested."""

    function: str
    access: Access
    root: Argument | Variable | Dynamic | None


@functools.cache
def template(name: str) -> str:
    return resources.files(__package__).joinpath(f"templates/bounds_{name}.ptx").read_text()


class BoundsTests:
    """`edits` to the module's text, for `ptx.editing.edited`. Its `sites` are numbered from `first_site`.

    `starts` are the offsets of a kernel's parameters, and `pointers` those of the pointers in them. The bounds of
    `pointers` come in that order, in one more parameter.
    """

    def __init__(
        self,
        module: Module,
        function: Function,
        first_site: int,
        *,
        reads: bool,
        starts: Sequence[int] = (),
        pointers: Sequence[int] = (),
    ) -> None:
        self.sites: list[Site] = []
        self.edits: list[tuple[int, int, str]] = []
        self.looks_up = False
        self._text, self._pointers, self._reads = module.text, pointers, reads
        self._shadows: dict[Register, int] = {}
        self._untracked: list[Register] = []
        self._releases: set[int] = set()
        wanted = [access for access in accesses(function, module.user_files) if reads or access.writes]
        if not wanted:
            return
        bases = [access.place.base for access in wanted]
        variables = {**module.variables, **{each.name: each for each in function.body.variables}}
        sized = {
            name: each
            for name, each in variables.items()
            if each.space != "param" and (each.space == "shared" or not each.extern)
        }
        named = {each.name: start for each, start in zip(function.parameters, starts, strict=False)}
        flow = DefUse(function.instructions)
        self._provenance: Provenance[Variable] = Provenance(flow, lambda at: sized.get(at.name), bases, named, pointers)
        self._fusible = FusibleSpans(function)
        self._tests: list[tuple[int, int, str]] = []
        self._redirections: list[tuple[int, int, str]] = []
        for access in wanted:
            derived = self._provenance.of(access.place.base)
            site = Site(function.name, access, derived.root if derived else None)
            if _needs_test(site):
                self._test(site, first_site + len(self.sites))
                self.sites.append(site)
        if self.sites:
            self._finish(function)

    def _finish(self, function: Function) -> None:
        """Edits at one place keep their order: bounds are tracked there before anything tests them."""
        tracking = []
        while self._untracked:
            register = self._untracked.pop()
            for definition in self._provenance.definitions(register):
                end = definition.instruction.end
                tracking.append((end, end, "\n".join(self._track(register, definition))))
        declarations = template("registers").format(shadows=len(self._shadows) + 1)
        ending = template("fault")
        if self._releases:
            self._releases.update(each.start for each in function.instructions if each.opcode in ("ret", "exit"))
            declarations += template("held_registers")
            ending = template("held") + ending
        self.edits = [
            (function.body_start, function.body_start, declarations),
            *tracking,
            *((at, at, "\n@%cm_held bra CUDAMAGIC_HELD;\n") for at in self._releases),
            *self._tests,
            *self._redirections,
            (function.end - 1, function.end - 1, f"ret;\n{ending}"),
        ]

    def _test(self, site: Site, number: int) -> None:
        access, root = site.access, site.root
        instruction, at = access.instruction, access.instruction.start
        if isinstance(root, Variable) and access.space not in _GLOBAL:
            lines = list(self._against_variable(access, root))
        else:
            lines = list(self._against_bounds(site))
        if self._reads and access.alignment > 1:  # else the GPU's own fault leads to a run that has this test
            lines.append(template("alignment").format(mask=access.alignment - 1))
        if access.lanes:
            lines.append(f"mov.u32 %cm_word, %laneid; setp.lt.and.u32 %cm_bad, %cm_word, {access.lanes}, %cm_bad;")
        if isinstance(guard := instruction.guard, Register | Negated):
            lines.append(f"and.pred %cm_bad, %cm_bad, {spelt(guard)};")
        release = None if access.stretch else self._fusible.end_of(at)
        if release is None:
            lines.append(f"mov.u32 %cm_site, {number}; @%cm_bad bra CUDAMAGIC_FAULT;")
        else:
            self._releases.add(release)
            lines += [template("hold").format(site=number), *self._harmless_address(site)]
            place = list(_ADDRESS.finditer(self._text, at, instruction.end))[access.operand]
            self._redirections.append((*place.span(), f"[%cm_{'wide' if access.space in _GLOBAL else 'narrow'}]"))
        self._tests.append((at, at, "\n".join([*lines, ""])))

    def _against_variable(self, access: Access, variable: Variable) -> Iterator[str]:
        """In the 32 bits that shared, local and constant addresses have. The record counts from the variable."""
        yield _narrow_address(access)
        yield f"mov.u32 %cm_word, {variable.name}; sub.s32 %cm_word, %cm_narrow, %cm_word;"
        if variable.extern:
            yield "mov.u32 %cm_size, %dynamic_smem_size;"
        else:
            yield f"mov.u32 %cm_size, {_size(variable, access)};"
        yield "cvt.s64.s32 %cm_address, %cm_word; mov.u64 %cm_start, 0; cvt.u64.u32 %cm_end, %cm_size;"
        if access.stretch:
            yield from _comparison(access)
        else:
            yield f"sub.s32 %cm_size, %cm_size, {access.width}; setp.gt.s32 %cm_bad, %cm_word, %cm_size;"
            yield "setp.lt.or.s32 %cm_bad, %cm_word, 0, %cm_bad;"

    def _against_bounds(self, site: Site) -> Iterator[str]:
        access, base = site.access, site.access.place.base
        if access.space in _GLOBAL:
            yield f"mov.u64 %cm_address, {spelt(base) if base else 0};"
            if isinstance(base, Symbol) and isinstance(site.root, Variable):
                yield f"cvta.{site.root.space}.u64 %cm_address, %cm_address;"
            yield f"add.s64 %cm_address, %cm_address, {access.place.offset};"
        else:
            yield _narrow_address(access)
            yield f"cvt.u64.u32 %cm_address, %cm_narrow; cvta.{access.space}.u64 %cm_address, %cm_address;"
        if site.root is None:
            yield self._lookup("%cm_address", access.instruction.start)
        else:
            yield from self._bounds(base, "%cm_start", "%cm_end", access)
        yield from _comparison(access)

    def _harmless_address(self, site: Site) -> Iterator[str]:
        if site.access.space in _GLOBAL:
            yield "mov.u64 %cm_wide, cudamagic_sink; selp.b64 %cm_wide, %cm_wide, %cm_address, %cm_bad;"
            if site.access.element:
                yield f"and.b64 %cm_wide, %cm_wide, {-site.access.instruction.nbytes};"
            return
        if isinstance(site.root, Variable):
            yield f"mov.u32 %cm_word, {site.root.name};"
        else:
            yield f"cvta.to.{site.access.space}.u64 %cm_wide, %cm_start; cvt.u32.u64 %cm_word, %cm_wide;"
        yield f"and.b32 %cm_word, %cm_word, {-site.access.alignment};"
        yield "selp.b32 %cm_narrow, %cm_word, %cm_narrow, %cm_bad;"

    def _bounds(self, operand: Operand | None, start: str, end: str, access: Access | None = None) -> Iterator[str]:
        """Sets the registers `start` and `end` to the generic addresses between which `operand` may point."""
        derived = self._provenance.of(operand)
        root = derived.root if derived else None
        if isinstance(root, Argument):
            at = 16 * self._pointers.index(root.offset)
            yield f"ld.param.u64 {start}, [{BOUNDS_PARAMETER}+{at}]; ld.param.u64 {end}, [{BOUNDS_PARAMETER}+{at + 8}];"
        elif isinstance(root, Variable):
            yield f"mov.u64 {start}, {root.name}; cvta.{root.space}.u64 {start}, {start};"
            if root.extern:
                yield f"mov.u32 %cm_size, %dynamic_smem_size; cvt.u64.u32 {end}, %cm_size;"
                yield f"add.s64 {end}, {end}, {start};"
            else:
                yield f"add.s64 {end}, {start}, {_size(root, access)};"
        elif root and isinstance(operand, Register):
            shadow = self._shadow(operand)
            yield f"mov.u64 {start}, %cm_starts{shadow}; mov.u64 {end}, %cm_ends{shadow};"
        else:
            yield f"mov.u64 {start}, {UNBOUNDED.start}; mov.u64 {end}, {UNBOUNDED.end};"

    def _shadow(self, register: Register) -> int:
        if register not in self._shadows:
            self._shadows[register] = len(self._shadows)
            self._untracked.append(register)
        return self._shadows[register]

    def _track(self, register: Register, definition: Definition) -> Iterator[str]:
        """Keeps the bounds of `register` in step with the instruction that has just set it."""
        instruction, carriers = definition
        if carriers == (register,):
            return
        yield ""
        if carriers or BITS[register.type] < 64:
            yield from self._bounds(next(iter(carriers), None), "%cm_start", "%cm_end")
        else:
            yield self._lookup(register.name, instruction.end)
        if len(carriers) == 2:
            yield from self._bounds(carriers[1], "%cm_address", "%cm_wide")
            yield _choice("%cm_start", "%cm_end", "%cm_address", "%cm_wide", instruction.operands[3])
        start, end = (f"%cm_{which}{self._shadows[register]}" for which in ("starts", "ends"))
        if instruction.guard:
            yield _choice("%cm_start", "%cm_end", start, end, instruction.guard)
        yield f"mov.u64 {start}, %cm_start; mov.u64 {end}, %cm_end;"

    def _lookup(self, pointer: str, at: int) -> str:
        self.looks_up = True
        step = template("search_step")
        is_free = self._fusible.end_of(at) is None
        search = f"CUDAMAGIC_SEARCH:\n{step}@%cm_more bra CUDAMAGIC_SEARCH;" if is_free else step * SEARCH_STEPS
        return template("search").format(pointer=pointer, search=search)


def _needs_test(site: Site) -> bool:
    access, root, base = site.access, site.root, site.access.place.base
    if not isinstance(root, Variable):
        return access.space in _GLOBAL or root is Dynamic.SEVERAL
    if access.space not in (None, root.space):
        return False
    is_fixed = not (access.stretch or (isinstance(base, Register) and base.name not in ("%SP", "%SPL")))
    return not (is_fixed and 0 <= access.place.offset <= root.size - access.width)


def _size(variable: Variable, access: Access | None) -> int:
    """The optimiser may widen a read of a variable as far as the variable's alignment allows."""
    return round_up(variable.size, min(access.width, variable.align)) if access and not access.writes else variable.size


def _choice(start: str, end: str, other_start: str, other_end: str, keeps: Operand) -> str:
    return (
        f"mov.pred %cm_bad, {spelt(keeps)}; selp.b64 {start}, {start}, {other_start}, %cm_bad; "
        f"selp.b64 {end}, {end}, {other_end}, %cm_bad;"
    )


def _narrow_address(access: Access) -> str:
    base = access.place.base
    move = "cvt.u32.u64" if isinstance(base, Register) and BITS[base.type] == 64 else "mov.u32"
    return f"{move} %cm_narrow, {spelt(base) if base else 0}; add.s32 %cm_narrow, %cm_narrow, {access.place.offset};"


def _comparison(access: Access) -> Iterator[str]:
    yield "setp.lt.s64 %cm_bad, %cm_address, %cm_start;"
    if isinstance(stretch := access.stretch, Stretch):
        yield template("stretch").format(count=spelt(stretch.length), scale=stretch.scale, bias=stretch.bias)
    yield f"sub.s64 %cm_wide, %cm_end, {access.width}; setp.gt.or.s64 %cm_bad, %cm_address, %cm_wide, %cm_bad;"
