"""Runs random kernels and statements in each way that there is, with default settings, and says what came of each."""

import functools
import hashlib
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from differential.random_kernels import GRID, PRELUDE, random_kernel
from differential.random_statements import KERNELS, RESULTS, program_of, random_statements
from in_worker import choose_tier, warps_finished

import cudamagic
from cudamagic.model.stop import Stop
from cudamagic.runtime.process import pool
from cudamagic.runtime.process.messages import Request
from cudamagic.runtime.process.watch import Watch

RECORDING = Path(__file__).with_name("recorded_on_h200.json")


class Answer(NamedTuple):
    defined: str = ""  # a digest of the results that CUDA defines
    contracted: str = ""  # and one of the floats whose last bits it leaves to the compiler
    complaint: str = ""  # errors and warnings
    by_warps: bool = False


def digest(*parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:8]


def code_digest(family, seed):
    """A recorded answer holds only for the code that gave it."""
    return digest((random_kernel(seed).source if family == "kernels" else KERNELS + random_statements(seed)).encode())


@functools.cache
def recorded():
    """For "kernels" and for "statements", each seed's `code_digest` and what a real GPU gave as `Answer.defined`."""
    return json.loads(RECORDING.read_text())


def _complaint(diagnostics):
    serious = (each for each in diagnostics if each.severity != "note")
    return "\n".join(f"{each.severity}[{each.code}] line {each.line}: {each.message}" for each in serious)


def _in_cpu_worker(function, *arguments):
    with Stop() as stop:
        return pool.CPU.use(lambda process: process.call(Request(function, arguments), Watch(stop)), stop)


def _launch(module, kernel):
    values = kernel.arguments()
    report = module[kernel.name][GRID, kernel.block, kernel.shared_bytes](*values.values())
    whole, real = values["out"].tobytes() + values["sums"].tobytes(), values["y"].tobytes()
    digests = (digest(whole), digest(real)) if kernel.contracts else (digest(whole, real), "")
    return Answer(*digests, _complaint(report.diagnostics))


def kernel_answers(seeds, *, tier=None, **flags):
    """The kernels share a cell, since a compile has a fixed cost. `tier` chooses one of the CPU engine's."""
    kernels, answers = [random_kernel(seed) for seed in seeds], []
    with warnings.catch_warnings(action="ignore"):  # each launch's Report has them too
        module = cudamagic.compile(PRELUDE + "".join(each.definitions for each in kernels), **flags)
        for kernel in kernels:
            if tier:
                _in_cpu_worker(choose_tier, tier)
                _in_cpu_worker(warps_finished)
            try:
                answer = _launch(module, kernel)
            except cudamagic.CudaMagicError as error:
                answer = Answer(complaint=_complaint(error.diagnostics))
            answers.append(answer._replace(by_warps=bool(tier) and _in_cpu_worker(warps_finished)))
    return answers


def statement_answers(seeds, device):
    answers = []
    for seed in seeds:
        results = np.zeros(RESULTS, np.uint32)
        report = cudamagic.run(KERNELS + random_statements(seed), {"results": results}, device=device)
        printed = report.printed + "".join(f"{each} " for each in results)
        answers.append(Answer(digest(printed.encode()), complaint=_complaint(report.diagnostics)))
    return answers


def program_answers(seeds, device):
    """The statements of all the seeds are one program, so each gets the complaints about all."""
    report = cudamagic.run(program_of(seeds), device=device)
    outputs = report.printed.split("\n\n") + [""] * len(seeds)
    return [Answer(digest(each.encode()), complaint=_complaint(report.diagnostics)) for each in outputs[: len(seeds)]]
