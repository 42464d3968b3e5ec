"""A call that stands for part of another's work."""

from dataclasses import replace

from cudamagic.cell.runtime_calls import CallText
from cudamagic.model.launch import Written
from cudamagic.runtime.calls import Call


class DerivedCall(Call):
    """It has the name, the place and the memory of `call`, with arguments and a stream of its own.

    Its text stays valid after `call` has returned, so a graph can keep it.
    """

    def __init__(self, call: Call, words: bytes, arguments: tuple[Written, ...], stream: int) -> None:
        self.name, self.words, self.passed = call.name, words, None
        self._call, self._text, self._stream = call, replace(call.text, arguments=arguments), stream

    @property
    def text(self) -> CallText:
        return self._text

    @property
    def own_stream(self) -> int:
        return self._stream

    def read(self, address: int, nbytes: int) -> bytes:
        return self._call.read(address, nbytes)

    def write(self, address: int, data: bytes) -> None:
        self._call.write(address, data)

    def room_at(self, address: int) -> int:
        return self._call.room_at(address)
