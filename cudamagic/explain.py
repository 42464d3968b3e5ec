"""The rules' pages, for `%cuda_explain` and the manual.

To bring the manual up to date, run `python -m cudamagic.explain > docs/rules.md`.
"""

import functools
import importlib
import inspect
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from cudamagic import phrases
from cudamagic.diagnostics import RULES, CudaMagicError, Rule, Severity
from cudamagic.model.options import bad_flag
from cudamagic.model.waivers import SURVIVABLE

PACKAGE = Path(__file__).parent
SECTION = re.compile(r"^(Setup|Wrong|Right):\n", re.MULTILINE)
MANUAL_OPENING = """\
# Rules

<!-- Generated from the rules' docstrings by `python -m cudamagic.explain > docs/rules.md`. -->

Every diagnostic has a code, and `%cuda_explain CODE` prints its page. An error fails the cell. A warning is probably
not what you meant, and a note is advice. `--allow CODE` silences either, and the comment `// cudamagic: allow CODE`
does so for its line. Both also waive [an error that the run can survive](checks.md#waiving-a-finding). The examples
assume `import numpy as np`.
"""


@dataclass(frozen=True)
class Page:
    """Why a rule exists, with a cell that breaks it and one that keeps it. `str(page)` is the plain text."""

    code: str
    severity: Severity
    explanation: str
    setup: str = ""
    wrong: str = ""
    right: str = ""

    @classmethod
    def of(cls, source: Rule) -> "Page":
        explanation, *rest = SECTION.split(inspect.cleandoc(source.page))
        bodies = (textwrap.dedent(body).strip("\n") for body in rest[1::2])
        sections = dict(zip(map(str.lower, rest[::2]), bodies, strict=True))
        return cls(source.code, source.severity, explanation.strip(), **sections)

    @property
    def can_be_allowed(self) -> bool:
        return self.severity != "error" or self.code in SURVIVABLE

    @property
    def summary(self) -> str:
        return " ".join(self.explanation.partition("\n\n")[0].split())

    def __str__(self) -> str:
        examples = (f"{title}:\n{textwrap.indent(text, '    ')}" for title, text in self._examples())
        return "\n\n".join((f"{self.severity}[{self.code}]", self.explanation, *examples))

    def markdown(self) -> str:
        examples = (f"{title}:\n\n```\n{text}\n```" for title, text in self._examples())
        return "\n\n".join((f"## {self.code}", f"*{self.severity.capitalize()}.* {self.explanation}", *examples))

    def _examples(self) -> list[tuple[str, str]]:
        titled = ("Setup", self.setup), ("Wrong", self.wrong), ("Right", self.right)
        return [(title, text) for title, text in titled if text]


def rule_modules() -> list[str]:
    """The modules that define rules, found by reading them, so that the others are not imported."""
    paths = (path for path in sorted(PACKAGE.rglob("*.py")) if b"\n@rule(" in path.read_bytes())
    return [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]


@functools.cache
def rules() -> dict[str, Page]:
    """The page of every rule in the package, by code, in alphabetical order."""
    for module in rule_modules():
        importlib.import_module(module)
    return {code: Page.of(RULES[code]) for code in sorted(RULES)}


def page(code: str) -> Page:
    """The page for `code`, which may be pasted as it was shown: `error[block-too-large]`.

    Raises `CudaMagicError`, with the nearest code, if there is none.
    """
    pasted = re.search(r"\[(.*?)\]", code)
    slug = "-".join(re.findall(r"[^\W_]+", (pasted[1] if pasted else code).lower()))
    if slug not in rules():
        raise CudaMagicError(bad_flag(f"no diagnostic has the code {slug}", help_with_code(slug)))
    return rules()[slug]


def help_with_code(unknown: str) -> str:
    related = [known for known in rules() if unknown and unknown in known]
    near = " or ".join(related) or phrases.nearest(unknown, rules())
    return f"did you mean {near}?" if near else "%cuda_explain lists the codes"


def manual() -> str:
    """The text of docs/rules.md."""
    pages = rules().values()
    index = [
        f"- **{severity.capitalize()}s:** "
        + ", ".join(f"[{each.code}](#{each.code})" for each in pages if each.severity == severity)
        for severity in ("error", "warning", "note")
    ]
    return "\n\n".join((MANUAL_OPENING + "\n" + "\n".join(index), *(each.markdown() for each in pages))) + "\n"


if __name__ == "__main__":
    print(manual(), end="")
