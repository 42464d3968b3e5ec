"""`--expect`, `--bench` and `--vs`: what passed, and how fast it was."""

from typing import NamedTuple

from cudamagic import phrases
from cudamagic.display import wording
from cudamagic.display.templating import fill
from cudamagic.model.measurements import Benchmark, Match, Timing
from cudamagic.model.report import Report

_MOST_MATCHES = 12


class Row(NamedTuple):
    headline: str
    remark: str
    passed: bool = False
    share: float | None = None  # shown as a bar


def _match(match: Match) -> Row:
    how = f"the largest error is {match.largest_error:.2g}"
    how = f"{how}, in {match.worst}" if match.largest_error else f"with no difference ({how})"
    return Row(f"{match.array} matches its reference", f"{phrases.count(match.elements, 'element')}, {how}", True)


def _spread(timing: Timing) -> str:
    return f"{phrases.duration(timing.low)} to {phrases.duration(timing.high)}"


def _timing(timing: Timing) -> str:
    return f"the median of {timing.runs} runs, half of which took {_spread(timing)}"


def _benchmark(bench: Benchmark) -> list[Row]:
    rows = [Row(f"Time {phrases.duration(bench.timing.median)}", f"{_timing(bench.timing)}; warmed up, L2 flushed")]
    if bench.nbytes:
        share = bench.bandwidth / bench.peak_bandwidth if bench.peak_bandwidth else None
        headline = f"Bandwidth {_rate(bench.bandwidth)}"
        if share is not None and bench.peak_bandwidth:
            headline += f", {share:.0%} of the peak of {_rate(bench.peak_bandwidth)}"
        remark = f"assuming {phrases.size(bench.nbytes)} move: each array whole, once if read and once if written"
        if share and share > 1:
            remark += ". That is over the peak, so the kernels touch only part of them, or find them cached"
        rows.append(Row(headline, remark, share=share))
    if bench.peer_timing and (ratio := bench.speedup):
        verdict = f"{ratio:.2f}x as fast as" if ratio >= 1 else f"{1 / ratio:.2f}x as slow as"
        remark = f"that takes {phrases.duration(bench.peer_timing.median)}, {_timing(bench.peer_timing)}"
        rows.append(Row(f"{verdict} {wording.shorten(bench.peer, 80)}", remark))
    return rows


def _rate(bytes_a_second: float) -> str:
    gigabytes = bytes_a_second / 1e9
    return f"{gigabytes:,.0f} GB/s" if gigabytes >= 100 else f"{gigabytes:.3g} GB/s"


def _rows(report: Report) -> list[Row]:
    return [*map(_match, report.matches[:_MOST_MATCHES]), *(_benchmark(report.bench) if report.bench else ())]


def lines(report: Report) -> list[str]:
    return [f"{row.headline}: {row.remark}." for row in _rows(report)]


def markup(report: Report) -> str:
    rows = _rows(report)
    return fill("measurements.html", rows=rows) if rows else ""
