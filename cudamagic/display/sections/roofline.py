"""`--profile`: each kernel's totals of traffic and arithmetic, and its place on the device's roofline."""

import math
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.devices.roofline import peak_flops
from cudamagic.display import charts, wording
from cudamagic.display.charts import Series
from cudamagic.display.pictures import Picture
from cudamagic.display.templating import fill
from cudamagic.model.observations import Profile, Totals
from cudamagic.model.report import Report

_MOST_KERNELS = 16
_HEADINGS = ["kernel", "global traffic", "shared traffic", "operations", "FLOP/byte", "roofline"]
_ASSUMPTIONS = (
    "Totals are for one launch of the optimised code, and a multiply-add is 2 operations. Traffic is 32 bytes for each "
    "sector of each request, and 128 for each pass through the shared banks."
)
_CACHES = "and that no sector is found in a cache, so a kernel that rereads its data can do better"


class Roof(NamedTuple):
    """The peak arithmetic and bandwidth of one device, for one precision."""

    precision: str
    bandwidth: float
    peak: float

    @property
    def ridge(self) -> float:
        """The intensity from which on arithmetic is the limit."""
        return self.peak / self.bandwidth

    def at(self, intensity: float) -> float:
        return min(self.peak, intensity * self.bandwidth)


def _roof(report: Report, totals: Totals) -> Roof | None:
    """For the precision that most of the operations have, if the device's rates are known."""
    if not (totals.flops and report.device and report.device.peak_bandwidth):
        return None
    precision = max(totals.flops_by_precision, key=totals.flops_by_precision.__getitem__)
    peak = peak_flops(report.device, precision)
    return Roof(precision, report.device.peak_bandwidth, peak) if peak else None


def _limit(report: Report, totals: Totals) -> str:
    bandwidth = report.device and report.device.peak_bandwidth
    if (roof := _roof(report, totals)) and totals.intensity >= roof.ridge:
        return f"compute-bound: at most {wording.scaled(roof.peak, 'FLOP/s')}"
    if roof:
        most = roof.at(totals.intensity)
        return f"memory-bound: at most {wording.scaled(most, 'FLOP/s')}, {100 * most / roof.peak:.2g}% of the peak"
    return f"its traffic takes {phrases.duration(totals.global_bytes / bandwidth)} or more" if bandwidth else ""


def _row(report: Report, profile: Profile) -> list[str]:
    name = wording.shorten(profile.kernel, 40)
    if not (totals := profile.totals):
        reason = (
            "its child launches are not counted"
            if profile.has_children
            else "no block finished in the time for counting"
        )
        return [name, "", "", "", "", reason]
    precisions = [each for each, amount in totals.flops_by_precision.items() if 20 * amount >= totals.flops]
    flops = wording.scaled(totals.flops, "FLOP") + f" ({', '.join(precisions)})" * (precisions not in ([], ["float"]))
    traffic = phrases.size(totals.global_bytes), phrases.size(totals.shared_bytes)
    return [name, *traffic, flops, f"{totals.intensity:.3g}", _limit(report, totals)]


def _remark(report: Report) -> str:
    profiles = report.profiles[:_MOST_KERNELS]
    remarks = [_ASSUMPTIONS]
    if any(each.blocks_counted < each.blocks or each.cut_short for each in profiles):
        remarks.append("They are scaled up from a sample.")
    if unoptimised := [each.kernel for each in profiles if not each.optimised]:
        remarks.append(f"For {phrases.listed(unoptimised)}, only the unoptimised code could be counted.")
    if report.device and (bandwidth := report.device.peak_bandwidth):
        roofs = dict.fromkeys(filter(None, (_roof(report, each.totals) for each in profiles if each.totals)))
        peaks = [f"{wording.scaled(each.peak, 'FLOP/s')} in {each.precision}" for each in roofs]
        rates = phrases.listed([wording.scaled(bandwidth, "B/s"), *peaks])
        remarks.append(f"The roofline assumes the peaks of {report.device.name}, {rates}, {_CACHES}.")
    else:
        remarks.append("This device's peak rates are unknown: for a roofline, model a card, as with --device t4.")
    return " ".join(remarks)


def _table(report: Report) -> list[str]:
    return wording.columns([_HEADINGS, *(_row(report, each) for each in report.profiles[:_MOST_KERNELS])], "<>>>><")


def lines(report: Report) -> list[str]:
    return ["", *_table(report), _remark(report)] if report.profiles else []


def markup(report: Report) -> str:
    if not (rows := [_row(report, each) for each in report.profiles[:_MOST_KERNELS]]):
        return ""
    figures, limits = [row[:-1] for row in rows], [row[-1] for row in rows]
    return fill("roofline.html", headings=_HEADINGS, figures=figures, limits=limits, remark=_remark(report))


def figures(report: Report) -> list[Picture]:
    placed = [
        (each.kernel, each.totals.intensity, roof)
        for each in report.profiles
        if each.totals and each.totals.global_bytes and (roof := _roof(report, each.totals))
    ][: charts.MOST_SERIES]
    if not (placed and report.device):
        return []
    roofs = list(dict.fromkeys(roof for _, _, roof in placed))
    ticks = charts.decades([*(intensity for _, intensity, _ in placed), *(2 * roof.ridge for roof in roofs), 1])
    series = [
        *(
            Series(f"roof, in {roof.precision}", [_point(roof, x) for x in sorted((*ticks, roof.ridge))], is_guide=True)
            for roof in roofs
        ),
        *(Series(name, [_point(roof, intensity)]) for name, intensity, roof in placed),
    ]
    title, labels = f"Roofline of {report.device.name}", {math.log10(each): f"{each:g}" for each in ticks}
    caption = "Across: operations for each byte of global traffic. A mark is a kernel's limit, not its measured speed."
    return [charts.chart(title, series, labels, lambda y: wording.scaled(y, "FLOP/s"), caption)]


def _point(roof: Roof, intensity: float) -> tuple[float, float]:
    return math.log10(intensity), roof.at(intensity)
