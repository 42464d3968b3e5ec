"""Whatever ends a cell early, as diagnostics."""

from collections.abc import Iterator

from cudamagic import phrases
from cudamagic.diagnostics import CudaMagicError, Finding, errors, rule
from cudamagic.model.interruptions import interrupted
from cudamagic.pipeline.state import CellState
from cudamagic.runtime.process.failures import allocation_failed


class RecordedIn:
    """Turns what is raised inside it into the state's diagnostics.

    It is no generator: under Python 3.12 that ties the exception into a cycle, and with it all the steps of the cell.
    """

    def __init__(self, state: CellState) -> None:
        self._state = state

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        state = self._state
        if isinstance(error, RuntimeError) and isinstance(error.__context__, KeyboardInterrupt):
            error = error.__context__  # Stop came while `threading` was taking a lock
        match error:
            case CudaMagicError():
                state.diagnostics += error.diagnostics
            case KeyboardInterrupt():
                outcome = state.outcome
                updated = bool(outcome.changed or outcome.maybe_changed) and not errors(outcome.diagnostics)
                state.diagnostics += interrupted(updated=updated)
            case MemoryError():
                state.diagnostics += allocation_failed("host")
            case Exception():  # the system's, a user's object's, or our own bug
                state.diagnostics += unexpected(error)
            case _:
                return False
        return True


@rule("unexpected-error")
def unexpected(error: Exception) -> Iterator[Finding]:
    """Something failed that no other rule explains: the system, an object of the notebook's, or cudamagic itself.

    The message quotes the exception, and the help says where it was raised. The next cell runs as usual.
    """
    places = phrases.whence(error)
    yield Finding(
        f"the cell was ended by {type(error).__name__}: {error}",
        f"if neither the machine nor the cell's variables explain that, it is a bug in cudamagic, at {places}",
    )
