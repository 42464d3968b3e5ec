"""Statements that need results run while their kernels do. Each step is still checked before it is carried out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cudamagic.checks.job import check_job
from cudamagic.checks.launch import check_configuration
from cudamagic.diagnostics import Diagnostic, errors, refuse
from cudamagic.model.job import Answer, Copy, Exchange, Fill, Job, Print, Read, Repeat, Step, Write
from cudamagic.model.launch import Configuration, Launch
from cudamagic.pipeline.state import CellState


class LiveStatements:
    """The `Host` of one run of an open job. `stderr` takes what they print to standard error, if that goes apart."""

    def __init__(self, state: CellState, job: Job, stderr: Callable[[bytes], None] | None = None) -> None:
        self.steps: list[Step] = []
        self.launches: list[Launch] = []
        self.warnings: list[Diagnostic] = []
        self._state, self._job, self._stderr = state, job, stderr
        self._passed: set[object] = set()
        self._uses: dict[object, Step] = {}  # one step for each way in which the notebook's arrays are used
        self._configurations: set[Configuration] = set()

    def run(self, exchange: Exchange, repeat: Repeat, meanwhile: Callable[[], None]) -> Sequence[Step]:
        def checked(steps: Sequence[Step]) -> Answer:
            self._add(steps)
            for step in steps:  # a loop comes here in each round, and mostly with steps like those of the last
                likeness = (id(step[0]), id(step[2])) if type(step) is Launch else id(step)
                if likeness not in known:
                    known.add(likeness)
                    self._check(step)
            return exchange(self._for_the_worker(steps) if self._stderr else steps)

        known: set[object] = set()  # identities are not used again, since `self.steps` keeps every step

        assert self._state.statements
        recording = self._state.statements.record(checked, repeat._replace(note=self._add), meanwhile)
        rest = recording.steps[len(self.steps) :]
        self._add(rest)
        self.steps[:] = recording.steps
        self.warnings = [*recording.warnings, *self._check_all()]
        return self._for_the_worker(rest)

    def _add(self, steps: Sequence[Step]) -> None:
        self.steps += steps
        self.launches += [step for step in steps if type(step) is Launch]

    def _check(self, step: Step) -> None:
        """Only for what would do harm."""
        arrays = self._state.memory.arrays
        use: tuple[int | str, ...] = ()
        if type(step) is Launch:
            use = step.configuration.kernel.symbol, *[address.target for _, address, _ in step.relocations]
            if step.configuration not in self._configurations:
                self._configurations.add(step.configuration)
                if errors(check_configuration(step.configuration, self._job.device)):
                    self._check_all()
        elif type(step) is Read:
            use = "read", step.source.target
        elif type(step) is Copy:
            use = "copy", step.destination.target, step.source.target
        elif isinstance(step, Fill | Write):
            use = "write", step.destination.target
        if use not in self._passed:
            self._passed.add(use)
            of_notebook = tuple(
                each if isinstance(each, str) or arrays[each].region is not None else None for each in use
            )
            if of_notebook not in self._uses:
                self._uses[of_notebook] = step
                self._state.memory.seal(list(self._uses.values()), self._job.build.ptx)

    def _check_all(self) -> list[Diagnostic]:
        sealed = self._state.memory.seal(self.steps, self._job.build.ptx)
        job = replace(self._job, arrays=sealed.arrays, steps=tuple(self.steps), outputs=sealed.outputs, is_open=False)
        found = sealed.diagnostics + check_job(job, free_memory=2**63, regions=sealed.regions)
        refuse(found)
        return found

    def _for_the_worker(self, steps: Sequence[Step]) -> Sequence[Step]:
        if self._stderr is None:
            return steps
        for step in steps:
            if type(step) is Print and step.is_error:
                self._stderr(step.text.encode(errors="surrogateescape"))
        return [step for step in steps if not (type(step) is Print and step.is_error)]
