"""A call of the runtime that the statements made."""

from cudamagic.cell.runtime_calls import CallText
from cudamagic.frontends.statements.host_thread import HostThread
from cudamagic.frontends.statements.rewriting import CallSite
from cudamagic.model.ctype import CType
from cudamagic.runtime.calls import Call, CallFailedError, Status


class StatementCall(Call):
    """It is valid while the `thread` is paused. A loop that repeats a call with the same arguments repeats this too."""

    __slots__ = ("_thread", "number", "site")

    def __init__(self, name: str, words: bytes, number: int, site: CallSite, thread: HostThread) -> None:
        self.name, self.words, self.passed = name, words, None
        self.number, self.site, self._thread = number, site, thread

    @property
    def text(self) -> CallText:
        return self.site.text

    def read(self, address: int, nbytes: int) -> bytes:
        try:
            return self._thread.read(address, nbytes)
        except LookupError:
            raise _bad_pointer("reads", nbytes) from None

    def write(self, address: int, data: bytes) -> None:
        try:
            self._thread.write(address, data)
        except LookupError:
            raise _bad_pointer("writes", len(data)) from None

    def room_at(self, address: int) -> int:
        return self._thread.room_at(address)

    def variable_at(self, address: int) -> tuple[str, CType] | None:
        return self._thread.variable_at(address)


def _bad_pointer(verb: str, nbytes: int) -> CallFailedError:
    reason = f"it {verb} {nbytes:,} bytes through a pointer that has no such memory behind it"
    help = "check that the pointer is set, that its memory has not been freed, and that it holds that many bytes"
    return CallFailedError(Status.INVALID_VALUE, reason, help)
