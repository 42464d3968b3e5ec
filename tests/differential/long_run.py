"""Compares many random kernels and statements between the engines: `PYTHONPATH=tests python -m differential.long_run`.

With no GPU, the CPU engine's ways of running are compared with each other and with the recorded answers.
"""

import argparse
import collections
import concurrent.futures
import json
import multiprocessing
import sys
import time
import traceback
from pathlib import Path

from differential.answers import (
    RECORDING,
    Answer,
    code_digest,
    kernel_answers,
    program_answers,
    recorded,
    statement_answers,
)
from differential.random_kernels import random_kernel

from cudamagic.runtime.process import devices
from cudamagic.system import usable_cores

BATCH = 8  # seeds that are compiled together
RECORDED_SEEDS = 200
GPU_SECONDS = 20  # so that a kernel which hangs does not hold the card


def answers_of(family, seeds, engines, deadline):
    """For each seed, its answers by way of running. A way's name starts with its engine."""
    if time.time() > deadline:
        return family, {}
    # The model of the card takes the card's own build, which saves a compile.
    cpu = "cpu:sm_{}{}".format(*devices.gpus()[0].capability) if devices.gpus() else "cpu"
    ways = {
        "kernels": {
            "gpu": lambda: kernel_answers(seeds, device="gpu", timeout=GPU_SECONDS),
            "gpu, unchecked": lambda: kernel_answers(seeds, device="gpu", timeout=GPU_SECONDS, sanitize=False),
            "cpu, single threads": lambda: kernel_answers(seeds, tier="threads", device=cpu),
            "cpu, warps": lambda: kernel_answers(seeds, tier="warps", device=cpu),
        },
        "statements": {
            "gpu, program": lambda: program_answers(seeds, "gpu"),
            "gpu, statements": lambda: statement_answers(seeds, "gpu"),
            "cpu, program": lambda: program_answers(seeds, cpu),
            "cpu, statements": lambda: statement_answers(seeds, cpu),
        },
    }[family]
    found = {seed: {} for seed in seeds}
    for way in (each for each in ways if each[:3] in engines):
        try:
            answers = ways[way]()
        except Exception:  # noqa: BLE001 (a fault like any other, and the run goes on)
            answers = [Answer(complaint=traceback.format_exc(-3))] * len(seeds)
        for seed, answer in zip(seeds, answers, strict=True):
            found[seed][way] = answer
    return family, found


def faults_of(family, seed, answers):
    yield from (f"{way}: {each.complaint}" for way, each in answers.items() if each.complaint)
    answers = {way: each for way, each in answers.items() if not each.complaint}
    defined = {way: each.defined for way, each in answers.items()}
    code, on_record = recorded()[family].get(str(seed), ("", ""))
    if code == code_digest(family, seed):
        defined["recorded"] = on_record
    if len(set(defined.values())) > 1:
        yield f"results differ: {defined}"
    for engine in ("gpu", "cpu"):
        contracted = {way: each.contracted for way, each in answers.items() if way.startswith(engine)}
        if len(set(contracted.values())) > 1:
            yield f"floats differ within one engine: {contracted}"


def tallies_of(seed, answers):
    yield from answers
    if (warps := answers.get("cpu, warps")) and not warps.by_warps:
        yield "left to single threads" + " unexpectedly" * random_kernel(seed).suits_warps
    if warps and warps.contracted and "gpu" in answers:
        yield f"contracted, with {'the same' if warps.contracted == answers['gpu'].contracted else 'other'} floats"


def record(found):
    """Takes the first way of each seed, which is the GPU's."""
    recording = {
        family: {
            seed: (code_digest(family, seed), next(iter(answers.values())).defined)
            for seed, answers in sorted(seeds.items())
            if seed < RECORDED_SEEDS and not any(each.complaint for each in answers.values())
        }
        for family, seeds in found.items()
    }
    RECORDING.write_text(json.dumps(recording).replace("], ", "],\n") + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=2000)
    parser.add_argument("--statements", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--engines", nargs="+", choices=["gpu", "cpu"], help="by default, all that there are")
    parser.add_argument("--jobs", type=int, default=usable_cores())
    parser.add_argument("--seconds", type=float, default=float("inf"), help="after which no more seeds are started")
    parser.add_argument("--answers", type=Path, help="a file for every answer, as lines of JSON")
    parser.add_argument("--record", action="store_true", help=f"write the GPU's answers to {RECORDING.name}")
    asked = parser.parse_args()
    engines = asked.engines or (["gpu", "cpu"] if devices.gpus() else ["cpu"])
    if asked.record and "gpu" not in engines:
        parser.error("--record needs a GPU")

    found, tallies, deadline = collections.defaultdict(dict), collections.Counter(), time.time() + asked.seconds
    with concurrent.futures.ProcessPoolExecutor(asked.jobs, multiprocessing.get_context("spawn")) as pool:
        batches = [
            pool.submit(answers_of, family, seeds[start : start + BATCH], engines, deadline)
            for family, count in (("statements", asked.statements), ("kernels", asked.kernels))
            for seeds in [range(asked.first, asked.first + count)]
            for start in range(0, count, BATCH)
        ]
        for batch in concurrent.futures.as_completed(batches):
            family, seeds = batch.result()
            found[family] |= seeds
            for seed, answers in seeds.items():
                tallies.update(f"{family}: {each}" for each in tallies_of(seed, answers))
                for fault in faults_of(family, seed, answers):
                    tallies["faults"] += 1
                    print(f"{family}, seed {seed}: {fault}", flush=True)
            if asked.answers and seeds:
                with asked.answers.open("a") as file:
                    print(json.dumps({family: seeds}), file=file)
    if asked.record:
        record(found)
    print("\n".join(f"{count:6} {what}" for what, count in sorted(tallies.items())))
    return int(tallies["faults"] > 0)


if __name__ == "__main__":
    sys.exit(main())
