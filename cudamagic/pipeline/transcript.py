"""Keeps what a cell prints for its Report, and passes it on as it comes."""

from cudamagic.model.job import Listener, streams_of


class Transcript:
    def __init__(self, listener: Listener | None = None) -> None:
        self._listener = listener
        self._pieces: list[str] = []
        self.streams = streams_of(listener)  # what goes to these is not kept

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def printed(self, text: str) -> None:
        self._pieces.append(text)
        if self._listener:
            self._listener.printed(text)

    def progress(self, activity: str, done: int = 0, total: int = 0) -> None:
        if self._listener:
            self._listener.progress(activity, done, total)
