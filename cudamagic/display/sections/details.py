"""The end of a result: what the checks covered, and, folded away, occupancy against block size."""

import functools
from typing import NamedTuple

from cudamagic import phrases
from cudamagic.devices.architectures import WARP_SIZE
from cudamagic.devices.device import Device
from cudamagic.devices.occupancy import occupancy
from cudamagic.display import pictures, summary
from cudamagic.display.templating import fill
from cudamagic.model.build import Kernel
from cudamagic.model.report import Report

_MOST_CURVES = 3
_MOST_SENTENCES = 12


class Curve(NamedTuple):
    signature: str
    sentence: str
    picture: pictures.Picture


@functools.lru_cache(maxsize=64)
def _chart(device: Device, registers: int | None, shared: int, bound: int | None, chosen: int) -> pictures.Picture:
    most = device.max_threads_per_block

    def point(threads: int) -> tuple[float, float]:
        fraction = occupancy(device, threads, shared, registers).fraction if threads <= (bound or most) else 0
        return threads / most, fraction

    return pictures.chart(
        "occupancy.svg",
        420,
        132,
        points=[point(threads) for threads in (1, *range(WARP_SIZE, most + 1, WARP_SIZE))],
        ticks=[(threads / most, threads) for threads in range(0, most + 1, most // 4)],
        chosen=chosen,
        mark=point(chosen) if chosen else None,
    )


def _curve(device: Device, kernel: Kernel, dynamic_shared: int = 0, threads: int = 0) -> Curve:
    shared = kernel.static_shared + dynamic_shared
    sentence = "Occupancy by threads in a block."
    if threads:
        held = occupancy(device, threads, shared, kernel.registers)
        sentence = (
            f"With {phrases.count(threads, 'thread')} in a block, each of the {device.multiprocessors} multiprocessors "
            f"holds {phrases.count(held.blocks_per_sm, 'block')} at once: {held.fraction:.0%} of its warps."
        )
    if dynamic_shared:
        sentence += f" The curve keeps dynamic shared memory at {phrases.size(dynamic_shared)}."
    chart = _chart(device, kernel.registers, shared, kernel.launch_bound, threads)
    return Curve(summary.signature(kernel), sentence, chart)


def _curves(report: Report) -> list[Curve]:
    if report.device is None or summary.has_errors(report):
        return []
    if not report.launches:
        return [_curve(report.device, kernel) for kernel in report.kernels[:_MOST_CURVES]]
    kernels = {kernel.name: kernel for kernel in report.kernels}
    choices = dict.fromkeys((each.kernel, each.shared, each.block) for each in report.launches if each.occupancy)
    return [
        _curve(report.device, kernels[name], shared, block.size)
        for name, shared, block in list(choices)[:_MOST_CURVES]
        if name in kernels
    ]


def lines(report: Report) -> list[str]:
    return list(report.checked[:_MOST_SENTENCES])


def markup(report: Report) -> str:
    curves, checked = _curves(report), lines(report)
    is_open = report.mapped  # occupancy is part of the picture that --map asks for
    return fill("details.html", curves=curves, checked=checked, is_open=is_open) if curves or checked else ""
