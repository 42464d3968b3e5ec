"""What `%cuda_device` and `%cuda_explain` show."""

import contextlib
from typing import NamedTuple

from cudamagic import explain
from cudamagic.devices.models import MODELS
from cudamagic.diagnostics import CudaMagicError
from cudamagic.display.devices import catalogue, limits
from cudamagic.display.templating import fill
from cudamagic.display.titled_tables import Panel, Sheet
from cudamagic.magics.running import failing_plainly
from cudamagic.runtime.process import devices


def device_limits(name: str | None) -> Sheet:
    with failing_plainly():
        return limits(*devices.resolve(name))


def device_list(selected: str | None) -> Sheet:
    current = None
    with contextlib.suppress(CudaMagicError):  # a wrong name from %config is the very reason to ask for the list
        current, _ = devices.resolve(selected)
    with failing_plainly():
        return catalogue(devices.gpus(), MODELS, current)


class RulePage(NamedTuple):
    page: explain.Page

    def text(self) -> str:
        return str(self.page)

    def html(self) -> str:
        return str(fill("rule.html", page=self.page))


def rule_page(code: str) -> RulePage:
    with failing_plainly():
        return RulePage(explain.page(code))


def rule_list() -> Sheet:
    pages = explain.rules().values()
    panels = [
        Panel(f"{severity.capitalize()}s", [(page.code, page.summary) for page in pages if page.severity == severity])
        for severity in ("error", "warning", "note")
    ]
    return Sheet("Diagnostics: %cuda_explain CODE shows one, with examples", panels)
