"""Reads flags by a table. A mistake is recorded and reading goes on, so that a later `-o` is still found."""

import keyword
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cudamagic import phrases
from cudamagic.diagnostics import Diagnostic, Span
from cudamagic.flags.table import Flag, Kind, Table, by_name
from cudamagic.flags.words import DASHES, Word, plain, split, unquote
from cudamagic.model.options import Expression, bad_flag

_FLAG = re.compile(r"-+[A-Za-z][\w-]*")
_NAMES = re.compile(r"[\w.,]+")
# What tutorials call these. The nearest spelling would mislead: the number of blocks is the grid.
_OTHER_NAMES = {
    r"(n|num)?[-_]?blocks([-_]?per[-_]?grid)?": "grid",
    r"(n|num)?[-_]?threads([-_]?per[-_]?block)?": "block",
}
_COMPILER_OPTION = re.compile(r"-(O\d|[gGwlL]|X\w|-?(arch|gencode|rdc|maxrregcount|ptxas|expt|extended))")
_LONGEST_EXPRESSION = 200  # in words outside brackets


@dataclass(frozen=True)
class Line:
    """What follows a magic's name, and where the editor shows its first character."""

    text: str
    number: int = 1
    column: int = 1
    file: str | None = None  # as `Span.file`

    def span(self, word: Word) -> Span:
        return Span(self.number, self.column + word.start, len(word.text), self.file)

    def join(self, words: Sequence[Word]) -> Word:
        return Word(self.text[words[0].start : words[-1].end], words[0].start, words[-1].unclosed)


@dataclass
class Parsed:
    values: dict[str, Any] = field(default_factory=dict)  # by `Flag.field`
    rest: list[Word] = field(default_factory=list)  # the words that belong to no flag
    diagnostics: list[Diagnostic] = field(default_factory=list)


def parse(line: Line, table: Table, words: Sequence[Word] | None = None) -> Parsed:
    """`words` are for a line that a shell has already split and unquoted."""
    return _Parser(line, table, words).parse()


class _Mistake(Exception):
    def __init__(self, word: Word, message: str, help: str = "") -> None:
        self.word, self.message, self.help = word, message, help


class _Parser:
    def __init__(self, line: Line, table: Table, words: Sequence[Word] | None) -> None:
        self.line = line
        self.flags = by_name(table)
        self.from_shell = words is not None
        self.words = list(split(line.text) if words is None else words)
        self.parsed = Parsed()

    def parse(self) -> Parsed:
        while self.words and not self.is_comment(self.words[0]):
            word = self.words.pop(0)
            try:
                if _FLAG.match(plain(word.text)):
                    self.read_flag(word)
                else:
                    self.parsed.rest.append(word)
            except _Mistake as mistake:
                self.parsed.diagnostics += bad_flag(mistake.message, mistake.help, self.line.span(mistake.word))
        return self.parsed

    def is_comment(self, word: Word) -> bool:
        return not self.from_shell and word.text.startswith(("#", "//"))

    def recognise(self, word: Word) -> tuple[Flag, Word | None] | None:
        """The flag that `word` spells, and the value attached to it."""
        match = _FLAG.match(plain(word.text))
        if not match:
            return None
        name = match[0]
        long_name = "--" + name.lstrip("-").replace("_", "-")
        # Word processors make one long dash of two hyphens.
        if (name.startswith("--") or word.text[0] in DASHES) and long_name in self.flags:
            name = long_name
        elif re.match(r"-([DI]|X-)", name):
            name = name[:2]
        attached = word.after(match.end() if name == long_name else len(name))
        if name not in self.flags:
            return None
        if attached.text.startswith("="):
            return self.flags[name], attached.after(1)
        return self.flags[name], attached if attached.text else None

    def read_flag(self, word: Word) -> None:
        found = self.recognise(word)
        if found is None and (parts := self.unjoined(word)):
            self.words[:0] = parts
            return
        if found is None:
            self.take(len(self.candidates()))
            raise self.unknown(word)
        flag, attached = found
        if flag.kind in (Kind.ON, Kind.OFF):
            if attached is not None:
                raise _Mistake(word, f"{flag.name} takes no value", f"write {flag.name} alone")
            self.parsed.values[flag.field] = flag.kind is Kind.ON
            return
        if attached is not None and attached.text:
            self.words.insert(0, attached)
        elif not (self.words if flag.kind is Kind.OPTIONS else self.candidates()):
            raise _Mistake(word, f"{flag.name} needs a value: {flag.usage}", _example(flag))
        value = self.take_value(flag)
        if value.unclosed:
            raise _Mistake(value, f"a {value.unclosed} in the value of {flag.name} is never closed", _example(flag))
        self.store(flag, value)

    def unjoined(self, word: Word) -> list[Word]:
        """`-t` and `-p` for `-tp`. Only the last of them may take a value."""
        letters = word.text[1:] if re.fullmatch("-[a-z]{2,}", word.text) else ""
        flags = [self.flags.get(f"-{letter}") for letter in letters]
        if not all(flags) or any(flag and flag.kind is not Kind.ON for flag in flags[:-1]):
            return []
        return [Word(f"-{letter}", word.start + index) for index, letter in enumerate(letters)]

    def unknown(self, word: Word) -> _Mistake:
        text = plain(word.text)
        name = text.partition("=")[0]
        spellings = {known.lstrip("-"): known for known in self.flags}
        typed = name.lstrip("-")
        completions = (known for known in spellings if known.startswith(typed.lower()))
        meant = (known for pattern, known in _OTHER_NAMES.items() if re.fullmatch(pattern, typed, re.IGNORECASE))
        nearest = next((known for known in meant if known in spellings), None)
        nearest = nearest or phrases.nearest(typed, spellings) or next(completions, None)
        if "-X" in self.flags and _COMPILER_OPTION.match(name) and typed not in spellings:
            help = f"to pass it to the compiler, write -X {text}"
        elif typed in ("h", "help"):
            help = "for the help, write the magic's name alone with a ? after it, as in %%cuda_launch?"
        elif nearest:
            help = f"did you mean {spellings[nearest]}?"
        else:
            help = f"the flags are {', '.join(self.flags)}"
        return _Mistake(Word(word.text[: len(name)], word.start), f"there is no flag {name}", help)

    def candidates(self, skip: int = 0) -> list[Word]:
        """The words before the next flag or comment. One hyphen before an unknown name is a minus sign."""
        for index, word in enumerate(self.words[skip:], skip):
            if self.recognise(word) or re.match(r"--[A-Za-z]|#", plain(word.text)):
                return self.words[:index]
        return self.words[:]

    def take(self, count: int) -> list[Word]:
        taken, self.words = self.words[:count], self.words[count:]
        return taken

    def take_value(self, flag: Flag) -> Word:
        words = self.candidates(skip=1)
        count = 1
        if flag.kind is Kind.ARGUMENTS:
            count = len(words)
        elif flag.kind in (Kind.EXPRESSION, Kind.LITERAL, Kind.EXPRESSIONS, Kind.ASSIGNMENT):
            # Unquoted spaces are allowed: the value runs as far as it is Python, and a kernel's name may follow.
            lengths = range(min(len(words), _LONGEST_EXPRESSION), 1, -1)
            count = next((n for n in lengths if self.is_python(flag, self.line.join(words[:n]))), 1)
        elif flag.kind in (Kind.NAMES, Kind.CODES):
            while count < len(words) and _continues_list(flag, words, count):
                count += 1
        return self.line.join(self.take(count))

    def is_python(self, flag: Flag, word: Word) -> bool:
        text = plain(word.text).partition("=")[2] if flag.kind is Kind.ASSIGNMENT else plain(word.text)
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(text.strip(), "<flag>", "eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
        return True

    def unquote(self, word: Word) -> Word:
        return word if self.from_shell else unquote(word)

    def store(self, flag: Flag, word: Word) -> None:
        values = self.parsed.values
        word = word if flag.kind is Kind.LITERAL else self.unquote(word)
        text = plain(word.text)
        match flag.kind:
            case Kind.TEXT:
                values[flag.field] = text
            case Kind.VARIABLE:
                if not text.isidentifier() or keyword.iskeyword(text):
                    raise _Mistake(word, f"{flag.name} needs a variable's name, not {text}", _example(flag))
                values[flag.field] = text
            case Kind.NUMBER | Kind.SECONDS:
                values[flag.field] = _number(flag, word)
            case Kind.EXPRESSION | Kind.LITERAL | Kind.ARGUMENTS:
                values[flag.field] = self.expression(flag, word)
            case Kind.EXPRESSIONS:
                values.setdefault(flag.field, []).append(self.expression(flag, word))
            case Kind.NAMES | Kind.CODES:
                values.setdefault(flag.field, []).extend(re.findall(r"[^\s,()]+", text))
            case Kind.PATH:
                values.setdefault(flag.field, []).append(word.text)
            case Kind.OPTIONS:
                values.setdefault(flag.field, []).extend(unquote(option).text for option in split(text))
            case Kind.DEFINITION:
                name, value = self.pair(flag, word, "" if "=" in text else "=1")
                values.setdefault(flag.field, {})[name] = re.sub(r"\\([\"'])", r"\1", plain(value.text))
            case Kind.ASSIGNMENT:
                name, value = self.pair(flag, word)
                values.setdefault(flag.field, {})[name] = self.expression(flag, value)

    def pair(self, flag: Flag, word: Word, implied: str = "") -> tuple[str, Word]:
        whole = Word(word.text + implied, word.start)
        suffix = r"(?:\([\w, .]*\))?" if flag.kind is Kind.DEFINITION else r"(?:\[[^=]+\])?" * (flag.field == "expect")
        match = re.match(rf"\s*([^\W\d][\w.]*{suffix})\s*=(?!=)\s*", plain(whole.text))
        if not match:
            raise _Mistake(word, f"{flag.name} needs {flag.value}, not {word.text}", _example(flag))
        return match[1], self.unquote(whole.after(match.end()))

    def expression(self, flag: Flag, word: Word) -> Expression:
        text = plain(word.text).strip()
        if not text and flag.kind is not Kind.ARGUMENTS:
            raise _Mistake(word, f"the value of {flag.name} is empty", _example(flag))
        return Expression(text, self.line.span(word))


def _example(flag: Flag) -> str:
    return f"for example, {flag.name} {flag.example}"


def _continues_list(flag: Flag, words: Sequence[Word], index: int) -> bool:
    if words[index - 1].text.endswith(",") or words[index].text.startswith(","):
        return True
    starts_statement = index + 1 < len(words) and re.match(r"[<(=]|\w+\(", words[index + 1].text)
    return flag.kind is Kind.NAMES and bool(_NAMES.fullmatch(words[index].text)) and not starts_statement


def _number(flag: Flag, word: Word) -> float:
    try:
        number = float(plain(word.text))
    except ValueError:
        number = math.nan
    if flag.kind is Kind.SECONDS and not 0 < number < math.inf:
        raise _Mistake(word, f"{flag.name} needs a number of seconds above zero, not {word.text}", _example(flag))
    if not 0 <= number < math.inf:
        raise _Mistake(word, f"{flag.name} needs a number, zero or more, not {word.text}", _example(flag))
    return number
