"""The end of a result: what the checks covered, and occupancy against block size."""

from typing import NamedTuple

from cudamagic import phrases
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device, Occupancy
from cudamagic.devices.occupancy import occupancy
from cudamagic.display import summary, wording
from cudamagic.display.pictures import AMBER, BLUE, GREY, Canvas, Picture, Point
from cudamagic.display.templating import fill
from cudamagic.model.build import Kernel
from cudamagic.model.report import Report

_MOST_CURVES = 3
_MOST_SENTENCES = 12
_LEFT, _TOP, _ACROSS, _UP = 40, 18, 350, 80  # the chart's plot, in pixels


class Curve(NamedTuple):
    device: Device
    kernel: Kernel
    dynamic_shared: int = 0
    threads: int = 0  # in the launch's blocks

    @property
    def name(self) -> str:
        return wording.shorten(self.kernel.name, 40)

    @property
    def landmarks(self) -> list[tuple[int, float]]:
        """The occupancy at the usual sizes of a block, and at the launch's."""
        usual = [WARP_SIZE << power for power in range((self.device.max_threads_per_block // WARP_SIZE).bit_length())]
        return [(threads, self.fraction(threads)) for threads in sorted({*usual, self.threads} - {0})]

    def held(self, threads: int) -> Occupancy:
        return occupancy(self.device, threads, self.kernel.static_shared + self.dynamic_shared, self.kernel.registers)

    def fraction(self, threads: int) -> float:
        return self.held(threads).fraction if threads <= (self.kernel.launch_bound or threads) else 0


def _caption(curve: Curve) -> list[str]:
    blocks = phrases.count(curve.held(curve.threads).blocks_per_sm, "block")
    caption = [f"Each of the {curve.device.multiprocessors} multiprocessors holds {blocks} at once."]
    if curve.dynamic_shared:
        caption.append(f"The curve keeps dynamic shared memory at {phrases.size(curve.dynamic_shared)}.")
    return caption


def _chart(curve: Curve) -> Picture:
    most = curve.device.max_threads_per_block

    def point(threads: int, fraction: float) -> Point:
        return _LEFT + _ACROSS * threads / most, _TOP + _UP * (1 - fraction)

    title = f"Occupancy of {curve.name} by block size"
    canvas = Canvas(title, (_LEFT + _ACROSS + 30, _TOP + _UP + 20), _caption(curve) if curve.threads else ())
    canvas.shade((_LEFT, _TOP), (_ACROSS, _UP))
    for fraction in (0, 0.5, 1):
        canvas.text((_LEFT - 4, point(0, fraction)[1]), f"{fraction:.0%}", GREY, align=1)
    for threads in range(0, most + 1, most // 4):
        canvas.text((point(threads, 0)[0], _TOP + _UP + 11), str(threads), align=0.5)
    sizes = (1, *range(WARP_SIZE, most + 1, WARP_SIZE))
    canvas.lines([[point(threads, curve.fraction(threads)) for threads in sizes]], BLUE)
    if 0 < curve.threads <= most:
        canvas.lines([[point(curve.threads, 0), point(curve.threads, 1.05)]], AMBER)
        canvas.text((point(curve.threads, 0)[0], 6), f"now {curve.threads}", AMBER, align=0.5)
    return canvas.picture()


def _curves(report: Report) -> list[Curve]:
    if report.device is None or summary.has_errors(report):
        return []
    if not report.launches:
        return [Curve(report.device, kernel) for kernel in report.kernels[:_MOST_CURVES]]
    kernels = {kernel.name: kernel for kernel in report.kernels}
    choices = dict.fromkeys((each.kernel, each.shared, each.block) for each in report.launches if each.occupancy)
    return [
        Curve(report.device, kernels[name], shared, block.size)
        for name, shared, block in list(choices)[:_MOST_CURVES]
        if name in kernels
    ]


def lines(report: Report) -> list[str]:
    return list(report.checked[:_MOST_SENTENCES])


def markup(report: Report) -> str:
    curves, checked = _curves(report), lines(report)
    return fill("details.html", curves=curves, checked=checked) if curves or checked else ""


def figures(report: Report) -> list[Picture]:
    """Occupancy is part of the picture that `--map` asks for."""
    return [_chart(curve) for curve in _curves(report)] if report.mapped else []
