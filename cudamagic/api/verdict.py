"""`--allow`, its comments and `--raises`: which diagnostics are shown, and whether the cell succeeds."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from cudamagic import explain
from cudamagic.diagnostics import RULES, Diagnostic, Finding, errors, rule
from cudamagic.model.frozen import replaced
from cudamagic.model.interruptions import INTERRUPTED
from cudamagic.model.options import Options, bad_flag
from cudamagic.model.report import Report
from cudamagic.model.waivers import SURVIVABLE, Comment, Waivers, comments
from cudamagic.pipeline.flag_rules import flag_does_not_apply

_WHAT_CAN_BE_ALLOWED = f"warnings, notes and these errors can be allowed: {', '.join(SURVIVABLE)}"


def check_codes(options: Options) -> list[Diagnostic]:
    named = [("--allow", code) for code in options.allow] + [("--raises", options.raises or "")] * bool(options.raises)
    for flag, code in named:
        if not _is_known(code):
            return bad_flag(f"{flag} names {code}, but no diagnostic has that code", explain.help_with_code(code))
        if flag == "--allow" and _is_fatal(code):
            remedy = f"mend the cause, or show the error in a lesson with --raises {code}\n{_WHAT_CAN_BE_ALLOWED}"
            return flag_does_not_apply(f"--allow names {code}, but that is an error that no run can survive", remedy)
    return []


def _is_known(code: str) -> bool:
    """Loading every module that has rules is too slow to do for each cell, so that comes last."""
    return code in SURVIVABLE or code in RULES or code in explain.rules()


def _is_fatal(code: str) -> bool:
    return code not in SURVIVABLE and RULES[code].severity == "error"


def without_waived(diagnostics: Iterable[Diagnostic], waivers: Waivers) -> tuple[Diagnostic, ...]:
    """Errors stay: an engine does not report one that is waived, so any that is here has stopped the run."""
    return tuple(found for found in diagnostics if found.severity == "error" or not waivers.cover(found))


def judge(report: Report, options: Options) -> Report:
    mistaken = [found for comment in comments(report.sources) for found in bad_waiver(comment)]
    if not (report.diagnostics or mistaken or options.raises):
        return report
    report = replaced(report, diagnostics=(*report.diagnostics, *mistaken))
    shown = without_waived(report.diagnostics, Waivers.of(options.allow, report.sources))
    codes = {found.code for found in report.diagnostics}
    if not options.raises or INTERRUPTED in codes:
        return replaced(report, diagnostics=shown)
    if options.raises in codes:
        return replace(report, diagnostics=shown, ok=True)
    return replace(report, diagnostics=(*shown, *not_raised(options.raises, errors(shown))), ok=False)


def warn(diagnostics: Iterable[Diagnostic], options: Options, *, stacklevel: int) -> None:
    """For callers who may never look at a Report."""
    for found in diagnostics:
        if found.severity == "warning" and found.code not in options.allow:
            warnings.warn(str(found), stacklevel=stacklevel + 1)


@rule("bad-waiver", "warning")
def bad_waiver(comment: Comment) -> Iterator[Finding]:
    """A comment `// cudamagic: allow CODE` has no effect.

    It must stand on the line that the diagnostic points at, and name a warning, a note, or an error that the run can
    survive, such as `race`. A bad access or a deadlock cannot be waived.

    Setup:
        x = np.zeros(1, np.int32)
    Wrong:
        %%cuda_launch --grid 1 --block 1
        __global__ void claim(int* x) { *x = threadIdx.x; }  // cudamagic: allow races
    Right:
        %%cuda_launch --grid 1 --block 1
        __global__ void claim(int* x) { *x = threadIdx.x; }  // cudamagic: allow race
    """
    code, span, stands_alone = comment
    if not code:
        yield Finding("the comment does not say what it allows", "name a code, as in cudamagic: allow race", span)
    elif not _is_known(code):
        yield Finding(f"the comment allows {code}, but no diagnostic has that code", explain.help_with_code(code), span)
    elif _is_fatal(code):
        message = f"the comment allows {code}, but that is an error that no run can survive"
        yield Finding(message, f"mend the cause; only {_WHAT_CAN_BE_ALLOWED}", span)
    elif stands_alone:
        message = f"the comment allows {code} on its own line only, and that line has no code"
        yield Finding(message, "move it to the end of the line that the diagnostic points at", span)


@rule("not-raised")
def not_raised(code: str, instead: list[Diagnostic]) -> Iterator[Finding]:
    """`--raises CODE` is for a lesson that shows a mistake on purpose: the cell succeeds only if that mistake occurs.

    Wrong:
        %%cuda_launch --grid 1 --block 256 --raises block-too-large
        __global__ void nothing() {}
    Right:
        %%cuda_launch --grid 1 --block 4096 --raises block-too-large
        __global__ void nothing() {}
    """
    happened = f"failed with {instead[0].code} instead" if instead else "did not give it"
    yield Finding(f"--raises expects {code}, but the cell {happened}", "remove --raises once the mistake is mended")
