"""The user's text."""

from dataclasses import dataclass

SOURCE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")


@dataclass(frozen=True)
class Source:
    text: str
    name: str | None = None  # what `Span.file` calls it; None is the running cell
    first_line: int = 1  # the editor's number for the first line: 2 under a magic line

    def line(self, number: int) -> str | None:
        lines = self.text.split("\n")
        index = number - self.first_line
        return lines[index] if 0 <= index < len(lines) else None
