"""The launch rules, for a launch that a kernel makes."""

from cudamagic.checks.job import check_job
from cudamagic.checks.launch import check_configuration
from cudamagic.devices.device import Device
from cudamagic.diagnostics import Diagnostic, errors
from cudamagic.model.build import Build
from cudamagic.model.job import Job
from cudamagic.model.launch import Launch


def check_child(build: Build, device: Device, launch: Launch, is_first: bool) -> list[Diagnostic]:
    """Its errors and, for the first launch from a line, its warnings. Children are often small, and get no notes."""
    if not is_first and not errors(check_configuration(launch.configuration, device)):
        return []
    return [each for each in check_job(Job(build, device, (), (launch,))) if each.severity != "note"]
