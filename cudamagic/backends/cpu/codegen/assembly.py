"""Assembles a routine's chunks into IR functions that can suspend a thread and resume it.

A thread that waits saves its live registers in its frame and the site in `block.sites`. The kernel's functions are
`f(block, first_thread, end_thread, site)`, each looping over threads that wait at the same site. Other routines are
`f(block, thread, frame)`, and return 1 if the thread is now waiting or has ended.
"""

from cudamagic.backends.cpu.codegen.accesses import RoutineWriter
from cudamagic.backends.cpu.codegen.chunks import Chunk
from cudamagic.backends.cpu.codegen.control import CALLEE_FRAME
from cudamagic.backends.cpu.codegen.loops import live_registers, reachable
from cudamagic.backends.cpu.emitter import LLVM_TYPES
from cudamagic.backends.cpu.runtime import findings, native, records
from cudamagic.ptx.syntax import BITS, Register
from cudamagic.rounding import round_up

_PARAMETERS = "i64 %block, i64 %first, i64 %end, i64 %site"

_MOST_FUNCTIONS = 12
_MOST_GROWTH = 2.5
"""A function for each wait runs fastest, but repeats the code that several waits lead to."""


class Assembler:
    def __init__(self, writer: RoutineWriter, threads_wait: bool, calls_wait: bool) -> None:
        self._writer = writer
        self._threads_wait = threads_wait
        self._is_kernel = writer.routine.function.is_kernel
        if not calls_wait:
            for chunk in writer.chunks:
                if chunk.calls and chunk.waits_at is not None:
                    chunk.waits_at, chunk.successors, chunk.terminator = None, [], "br label %leave"
        self._chunks = reachable(writer.chunks[:1], through_waits=True)
        self._live = live_registers(self._chunks)
        self._waits = {chunk.waits_at: chunk for chunk in self._chunks if chunk.waits_at is not None}
        self._saved: dict[Register, int] = {}
        end = writer.variables_end
        saved = {register for site in self._waits for register in self._live[self._entry(site)]}
        for register in sorted(saved, key=lambda each: (BITS[each.type], each)):
            size = max(BITS[register.type] // 8, 1)
            self._saved[register] = round_up(end, size)
            end = self._saved[register] + size
        self.frame_bytes = round_up(end, writer.layout.frame_alignment)

    def routine(self, symbol: str) -> str:
        state = "%state = load i32, i32* %frame.state"
        resume = self._switch("%state", f"from{records.STARTING}", list(self._waits))
        entry, per_thread, body = self._body([records.STARTING, *self._waits])
        return "\n".join(
            [
                f"define internal i64 {symbol}(i64 %block, i64 %thread, i64 %frame) nounwind {{",
                *entry,
                *per_thread,
                state,
                resume,
                body,
                "return:\nret i64 0\nleave:\nret i64 1\n}",
            ]
        )

    def kernel(self) -> str:
        """Also tells each site of the layout which function resumes from it."""
        in_calls = [site for site, chunk in self._waits.items() if chunk.calls]
        groups = [[records.STARTING], *([site] for site in self._waits if site not in in_calls)]
        groups += [in_calls] if in_calls else []
        if len(groups) > _MOST_FUNCTIONS or self._is_too_repetitive(groups):
            groups = [[site for group in groups for site in group]]
        sites = self._writer.layout.sites
        for site in sites:
            site.resume = f"resume{len(groups) - 1}" if site.wait else ""
        for index, group in enumerate(groups):
            for number in group:
                sites[number].resume = f"resume{index}"
        return "\n".join(self._kernel_function(f"resume{index}", group, in_calls) for index, group in enumerate(groups))

    def _is_too_repetitive(self, groups: list[list[int]]) -> bool:
        repeated = sum(len(chunk.lines) for group in groups for chunk in self._region(group))
        return repeated > _MOST_GROWTH * sum(len(chunk.lines) for chunk in self._chunks)

    def _entry(self, site: int) -> Chunk:
        return self._chunks[0] if site == records.STARTING else self._waits[site].successors[0]

    def _region(self, sites: list[int]) -> list[Chunk]:
        return reachable([self._entry(site) for site in sites], through_waits=False)

    def _switch(self, value: str, default: str, sites: list[int]) -> str:
        cases = " ".join(f"i32 {site}, label %from{site}" for site in sites)
        return f"switch i32 {value}, label %{default} [{cases}]"

    def _kernel_function(self, name: str, group: list[int], in_calls: list[int]) -> str:
        hoister = self._writer.hoister
        own = [site for site in group if site not in in_calls]
        nested = [site for site in group if site in in_calls]
        dispatch = [self._switch("%site.word", "nested" if nested else f"from{own[0]}", own if nested else own[1:])]
        if nested:
            dispatch += ["nested:", "%state = load i32, i32* %frame.state", self._switch("%state", "leave", nested)]
        exits = f"store i32 {records.EXITED}, i32* {self._site_word()}" if self._threads_wait else ""
        stacks = self._writer.block_field("stacks")
        stride = self._writer.launch_field("stack_stride") if self._threads_wait else "0"
        first_frame = hoister.value(f"add i64 {stacks}, {hoister.value(f'mul i64 %first, {stride}')}")
        entry, per_thread, body = self._body(group, f"{exits} {first_frame}")
        return "\n".join(
            [
                f"define i64 @{name}({_PARAMETERS}) nounwind {{",
                "entry:",
                *entry,
                "%site.word = trunc i64 %site to i32",
                "br label %each",
                "each:",
                "%thread = phi i64 [%first, %entry], [%thread.next, %leave]",
                f"%frame = phi i64 [{first_frame}, %entry], [%frame.next, %leave]",
                *per_thread,
                *dispatch,
                body,
                f"return:\n{exits}\nbr label %leave",
                "leave:",
                "%thread.next = add nuw nsw i64 %thread, 1",
                f"%frame.next = add i64 %frame, {stride}",
                "%more = icmp ult i64 %thread.next, %end",
                "br i1 %more, label %each, label %done",
                "done:\nret i64 0\n}",
            ]
        )

    def _site_word(self) -> str:
        return self._writer.hoister.thread_word(self._writer.block_field("sites"))

    def _body(self, sites: list[int], also_uses: str = "") -> tuple[list[str], list[str], str]:
        """The lines for the function's entry, those for each thread's, and its code from `sites` on."""
        writer = self._writer
        region = self._region(sites)
        written = {register for chunk in region for register in chunk.writes}
        pieces = [self._resumption(site, self._live[self._entry(site)]) for site in sites]
        pieces += [self._chunk(chunk, written) for chunk in region]
        pieces.append(self._fault_exit([fault for chunk in region for fault in chunk.faults]))
        body = "\n".join(pieces)
        entry, per_thread = writer.hoister.lines(body + also_uses)
        frames = [f"{CALLEE_FRAME} = add i64 %frame, {self.frame_bytes}", "%frame.state = inttoptr i64 %frame to i32*"]
        return self._slots(region) + entry, per_thread + frames, body

    def _slots(self, region: list[Chunk]) -> list[str]:
        slot = self._writer.slot
        used = sorted({register for chunk in region for register in self._live[chunk]}, key=slot)
        return [f"{slot(register)} = alloca {LLVM_TYPES[register.type]}" for register in used]

    def _scratch(self, label: str) -> Chunk:
        self._writer.chunk = Chunk(label, [f"{label}:"])
        return self._writer.chunk

    def _saved_pointer(self, register: Register, llvm_type: str) -> str:
        address = self._writer.value(f"add i64 %frame, {self._saved[register]}")
        return self._writer.value(f"inttoptr i64 {address} to {llvm_type}*")

    def _resumption(self, site: int, registers: set[Register]) -> str:
        """At the start, a register that may be read before it is written is 0: LLVM's `undef` could dodge a check."""
        writer = self._writer
        lines = self._scratch(f"from{site}").lines
        for register in sorted(registers):
            kind = LLVM_TYPES[register.type]
            value = "zeroinitializer"
            if site != records.STARTING:
                value = writer.value(f"load {kind}, {kind}* {self._saved_pointer(register, kind)}")
            writer.do(f"store {kind} {value}, {kind}* {writer.slot(register)}")
        return "\n".join([*lines, f"br label %{self._entry(site).label}"])

    def _chunk(self, chunk: Chunk, written: set[Register]) -> str:
        writer = self._writer
        lines = self._scratch(chunk.label).lines
        lines += chunk.lines
        live_after = set().union(*(self._live[successor] for successor in chunk.successors))
        if chunk.waits_at is None:
            for register in sorted(live_after & chunk.writes.keys()):
                kind = LLVM_TYPES[register.type]
                writer.do(
                    f"store {kind} {writer.convert(chunk.writes[register], kind)}, {kind}* {writer.slot(register)}"
                )
            writer.do(chunk.terminator.format(*(successor.label for successor in chunk.successors)))
            return "\n".join(lines)
        for register in sorted(live_after & written):
            self._save(register, chunk)
        if chunk.calls or not self._is_kernel:
            writer.do(f"store i32 {chunk.waits_at}, i32* %frame.state")
        if not chunk.calls:
            writer.do(f"store i32 {chunk.waits_at}, i32* {self._site_word()}")
        return "\n".join([*lines, "br label %leave"])

    def _save(self, register: Register, chunk: Chunk) -> None:
        writer = self._writer
        kind = LLVM_TYPES[register.type]
        value = chunk.writes.get(register) or (writer.value(f"load {kind}, {kind}* {writer.slot(register)}"), kind)
        if writer.layout.polls:
            bits = f"i{BITS[register.type]}"
            old = writer.value(f"load {bits}, {bits}* {self._saved_pointer(register, bits)}")
            writer.note_progress(writer.value(f"icmp ne {bits} {old}, {writer.convert(value, bits)}"))
        writer.do(f"store {kind} {writer.convert(value, kind)}, {kind}* {self._saved_pointer(register, kind)}")

    def _fault_exit(self, faults: list[tuple[str, int, str]]) -> str:
        if not faults:
            return ""
        symbol = native.symbol(findings.end_thread)
        self._writer.define(symbol, native.declaration(findings.end_thread) + " cold")
        return "\n".join(
            [
                "fault:",
                "%fault.site = phi i64 " + ", ".join(f"[{site}, %{label}]" for label, site, _ in faults),
                "%fault.value = phi i64 " + ", ".join(f"[{value}, %{label}]" for label, _, value in faults),
                f"call i64 @{symbol}(i64 %block, i64 %thread, i64 %fault.site, i64 %fault.value)",
                "br label %leave",
            ]
        )
