"""A cell's compiled statements, and one run of them, which gives the steps that they ask for."""

import functools
import math
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from cudamagic.arguments.cell_arrays import Memory
from cudamagic.compiler.toolkit import find_toolkit
from cudamagic.diagnostics import CudaMagicError, Diagnostic, Span, refuse
from cudamagic.frontends.statements import ending_rules, log
from cudamagic.frontends.statements.decoder import Decoder, prints
from cudamagic.frontends.statements.extraction import Program
from cudamagic.frontends.statements.formatting import Formatting
from cudamagic.frontends.statements.host_thread import MAX_SECONDS, HostCode, HostThread
from cudamagic.frontends.statements.overflow import Arithmetic
from cudamagic.frontends.statements.pytorch.calls import TensorCalls, Tensors
from cudamagic.frontends.statements.rewriting import NO_SITE
from cudamagic.frontends.statements.rounds import Rounds
from cudamagic.frontends.statements.script import Script
from cudamagic.frontends.statements.statement_call import StatementCall
from cudamagic.frontends.statements.step_backend import SpinsError, StepBackend
from cudamagic.frontends.statements.targets import Targets
from cudamagic.frontends.statements.tensor_maps import TensorMaps
from cudamagic.frontends.statements.translation import Translation
from cudamagic.frontends.statements.unsupported import (
    only_in_program_on_gpu,
    reset_between_steps,
    unsupported_arguments,
)
from cudamagic.model.job import Answer, Exchange, Free, Print, Query, Repeat, Step
from cudamagic.model.launch import Dim3, Launch
from cudamagic.model.options import Options
from cudamagic.model.waivers import Waivers
from cudamagic.runtime.backend import parameter_bytes
from cudamagic.runtime.call_rules import failed_call
from cudamagic.runtime.calls import (
    LEGACY_STREAM,
    NODE_STREAM,
    Call,
    CallFailedError,
    Handler,
    Int,
    NotModelledError,
    handlers,
    handles,
)
from cudamagic.runtime.session import Session
from cudamagic.runtime.spinning_kernel import PATIENCE_SECONDS, SpinningKernel, waits_in_statements
from cudamagic.runtime.untyped_numbers import check_argument_types


class Recording(NamedTuple):
    steps: tuple[Step, ...]
    warnings: tuple[Diagnostic, ...]
    is_whole: bool  # else the statements stopped where they first need a result
    waits_at: Span | None = None  # where that is


class _ResultNeededError(Exception):
    """The statements cannot go on until their steps have run."""


@dataclass(frozen=True)
class Statements:
    code: HostCode
    program: Program
    script: Script
    translation: Translation
    namespace: Mapping[str, Any]
    known: Mapping[str, object]  # the numbers behind names, for messages
    memory: Memory
    options: Options
    tensors: Tensors

    def record(
        self,
        exchange: Exchange | None = None,
        repeat: Repeat | None = None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Recording:
        """Raises `CudaMagicError` for a mistake. The arrays that the steps point to are added to `memory`.

        `exchange` is given the steps so far whenever the statements need a result; without it, they stop there.
        `repeat` takes its place for the later rounds of a loop.
        """
        with HostThread(self.code) as thread, closing(_Run(self, thread, exchange, repeat)) as run:
            return run.record(meanwhile)


def _has_work(steps: Sequence[Step]) -> bool:
    return not all(isinstance(step, Print | Query | Free) for step in steps)


class _Run:
    def __init__(
        self, statements: Statements, thread: HostThread, exchange: Exchange | None, repeat: Repeat | None
    ) -> None:
        code, options, script = statements.code, statements.options, statements.script
        self._statements, self._thread, self._exchange, self._repeat = statements, thread, exchange, repeat
        targets = self._targets = Targets(code.build, statements.program.symbols, statements.memory)
        self._sources = [part.cell.source for part in script.scope.parts]
        waivers = Waivers.of(options.allow, self._sources)
        backend = self._backend = StepBackend(thread, targets, self._ask, waivers, checks=options.sanitize is not False)
        names = statements.namespace, statements.known
        self._decoder = Decoder(statements.translation, targets, *names, options.cooperative, backend, self._launch)
        self._arithmetic = Arithmetic(thread, statements.program, script, *names, targets.kernels)
        self._rounds = Rounds(thread, self._decoder, backend)
        self._launches: dict[object, log.Launched] = {}
        self._calls: dict[log.Entry, StatementCall] = {}
        self._sent = 0
        self._latest_sent: Sequence[Step] = ()
        self._checked_numbers: tuple[bytes, bytes] | None = (
            None  # the thread's extremes and operands at the latest read
        )
        self._reset: tuple[int, Span | None] | None = None  # the steps before a cudaDeviceReset, and its place
        self._span: Span | None = None  # of the latest call
        self._spinning: SpinningKernel | None = None  # no work is done after it
        self._patience_ends = math.inf

    def record(self, meanwhile: Callable[[], None]) -> Recording:
        statements, thread, backend = self._statements, self._thread, self._backend
        seconds = None if self._exchange else statements.options.timeout
        if not self._exchange and not statements.script.has_heap_data:
            seconds = min(seconds or MAX_SECONDS, MAX_SECONDS)
        is_whole = True

        def watch() -> None:
            meanwhile()
            if self._spinning and time.monotonic() > self._patience_ends:
                self._spinning.is_not_waited_for()

        try:
            end = thread.run(self._answer, seconds, watch)
            if self._spinning and end.faults:  # such as a spin of their own, for the kernel's answer
                self._spinning.is_not_waited_for()
            if self._spinning:
                self._spinning.is_waited_for()
            if self._exchange and (end.faults or end.status):
                self._print_the_rest(self._exchange)
            refuse(self._arithmetic.divisions())
            refuse(
                ending_rules.diagnose(
                    end, thread, seconds, statements.program, statements.script, self._targets, backend
                )
            )
            self._decode()
            if self._calls:
                backend.catch_up()
                backend.order.finish(self._sources)
        except _ResultNeededError:
            is_whole = False
        except CudaMagicError as error:
            if not ending_rules.is_cut_short(error):  # an overflow or a division by zero may be what led to it
                refuse(self._arithmetic.divisions())
                self._arithmetic.checked(())
            raise
        if self._reset and _has_work(backend.steps[self._reset[0] :]):
            refuse(reset_between_steps(self._reset[1]))
        steps = self._arithmetic.checked(backend.steps)
        refuse(self._decoder.misfits(thread.extremes))
        return Recording(tuple(steps), backend.copy_checks.warnings, is_whole, self._span)

    def close(self) -> None:
        """Its parts refer to each other, and the collector would be slow to free what a long loop leaves in them."""
        self._backend.steps.clear()
        self._thread.forget()

    def _print_the_rest(self, exchange: Exchange) -> None:
        """What failed statements printed since their last read is often their own account of a wrong result."""
        unsent = (step for step in self._backend.steps[self._sent :] if type(step) is Print)
        exchange([*unsent, *prints(self._thread.take_printed().replace(log.PRINT_MARK, "")), Query("wait")])

    def _answer(self) -> None:
        """The thread has paused after a call, or after a launch that may use managed memory."""
        if self._spinning:
            return self._answer_without_work(self._spinning)
        thread, steps = self._thread, self._backend.steps
        passed = self._rounds.like(records := thread.unread(), steps[self._sent :])
        entries = () if passed else self._decode()
        if not (call := passed.call if passed else self._call(entries[-1])):
            return
        text = call.site.text
        self._span = text.span or self._span
        try:
            if passed and self._repeat:
                if (thread.extremes, thread.operands) != self._checked_numbers:
                    self._check_numbers()
                self._rounds.repeat(passed, records, self._repeat)
                self._sent = len(steps)
                return
            if is_new := call.passed is None:
                self._rounds.forget_after(call)
            self._backend.prepare(call)
            self._session.answer(call)
            if not is_new:
                self._rounds.note(records, entries, call, self._latest_sent)
        except CallFailedError as error:
            raise CudaMagicError(failed_call(text.name or call.name, error, text.span)) from None
        except SpinsError as spins:  # in a graph
            raise spins.ended from None
        except NotModelledError as error:
            raise CudaMagicError(only_in_program_on_gpu(str(error), text.span)) from None

    def _answer_without_work(self, spinning: SpinningKernel) -> None:
        logged = self._thread.catch_up()[-1]
        if isinstance(logged[0], log.Launched):
            spinning.is_given_work(logged[0].stream or LEGACY_STREAM)
        elif call := self._call(logged):
            spinning.before(call)
            if call.name.startswith(("cudaMemcpy", "cudaMemset")):
                spinning.is_given_work(call.own_stream)
            elif call.name.startswith("cudamagic"):  # the C library's
                self._session.answer(call)

    def _call(self, logged: log.Entry) -> StatementCall | None:
        """None if it is a launch."""
        entry, words = logged
        if isinstance(entry, log.Launched):
            return None
        if (call := self._calls.get(logged)) is None:
            site = self._statements.translation.calls[entry.site - 1] if entry.site else NO_SITE
            call = StatementCall(entry.name, words, entry.site, site, self._thread)
            if len(self._calls) < log.MOST_REMEMBERED_CALLS:
                self._calls[logged] = call
        return call

    def _launch(self, launch: Launch, stream: int) -> None:
        self._backend.catch_up()
        try:
            self._session.launch(None, launch, self._statements.code.build, stream)
        except SpinsError as spins:
            ended, places = spins.ended, self._backend.managed.take_back()

            def halt(found: Sequence[Diagnostic]) -> NoReturn:
                ended.diagnostics = tuple(found)
                raise ended

            self._spinning = SpinningKernel(spins.kernel, stream, ended.diagnostics, places, halt, waits_in_statements)
            self._patience_ends = time.monotonic() + PATIENCE_SECONDS

    def _decode(self) -> Sequence[log.Entry]:
        entries = self._thread.catch_up()
        self._decoder.decode(entries, self._thread.take_printed())
        return entries

    def _check_numbers(self) -> None:
        """Before the steps that may have been computed from them are carried out."""
        extremes, _ = self._checked_numbers = self._thread.extremes, self._thread.operands
        if found := self._arithmetic.divisions() or self._decoder.misfits(extremes):
            refuse(found)

    def _ask(self) -> Answer:
        self._check_numbers()
        if self._exchange is None:
            raise _ResultNeededError
        self._latest_sent, self._sent = self._backend.steps[self._sent :], len(self._backend.steps)
        return self._exchange(self._latest_sent)

    @functools.cached_property
    def _session(self) -> Session[StatementCall]:
        backend, device, targets = self._backend, self._statements.code.device, self._targets
        session = Session(
            device,
            backend,
            backend.allocations,
            targets.modules,
            backend.order,
            backend.copy_checks.refuse,
            self._answer_query,
            access=backend.access,
        )
        session.add_handlers(self, backend, TensorMaps(backend, targets, device, self._statements.script.scope))
        session.add_handlers(Formatting())
        session.add_handlers(TensorCalls(self._statements.tensors, backend, targets, is_planning=not self._exchange))
        session.launch_node = self._launch_node
        return session

    def _answer_query(self, call: Call) -> int | None:
        if call.name not in self._queries:
            refuse(unsupported_arguments(call.text))
        return self._queries[call.name](call)

    @functools.cached_property
    def _queries(self) -> Mapping[str, Handler]:
        from cudamagic.frontends.statements.statement_queries import (
            StatementQueries,
        )  # NVIDIA's bindings are slow to import

        code, (major, minor) = self._statements.code, find_toolkit().version
        return handlers(StatementQueries(code.device, [code.build], self._targets.modules, 1000 * major + 10 * minor))

    @handles("cudaFuncSetAttribute")
    def set_attribute(self, call: StatementCall, kernel: int, attribute: Int, value: Int) -> None:
        """A value that the device cannot give is refused at the launch, whose rules say more."""
        attributes = self._targets.modules.function(kernel).attributes
        if attributes.get(attribute) != value:
            attributes[attribute] = value
            self._decoder.forget_configurations()

    @handles("cudaDeviceReset")
    def reset(self, call: StatementCall) -> None:
        """Before the work there is nothing to undo, and after it the cell's end does the same."""
        if not self._reset and _has_work(self._backend.steps):
            self._reset = len(self._backend.steps), call.text.span

    @handles("cudaLaunchKernel")
    def launch(
        self, call: StatementCall, kernel: int, grid: int, block: int, arguments: int, shared: int, stream: int
    ) -> None:
        """Also for a cooperative launch and one with attributes, which two more words tell of."""
        sizes = (log.dim3(call.read(each, log.DIM3.size)) for each in (grid, block))
        cluster = Dim3(*call.load(call.word(7), "3I")) if call.word(7) else None
        self._decode_launch(call, kernel, arguments, *sizes, shared, stream, bool(call.word(6)), cluster)

    def _launch_node(
        self, call: StatementCall, kernel: int, grid: bytes, block: bytes, arguments: int, shared: int
    ) -> None:
        sizes = (Dim3(*struct.unpack("3I", each)) for each in (grid, block))
        self._decode_launch(call, kernel, arguments, *sizes, shared, NODE_STREAM, False, None)

    def _decode_launch(self, call: StatementCall, kernel: int, arguments: int, *settings: object) -> None:
        """`settings` are the fields of a `log.Launched` from its grid on."""
        fields = (-call.number, kernel, *settings)
        signature = self._targets.modules.function(kernel).kernel
        if fields not in self._launches:
            self._launches[fields] = log.Launched(*fields)  # type: ignore[arg-type]
            check_argument_types(call, signature, arguments)
        self._decoder.decode([(self._launches[fields], parameter_bytes(call, signature, arguments))], "")
