"""The magics of nvcc4jupyter, so that a course written for it changes only its `%load_ext` line."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, no_var_expand

from cudamagic import phrases
from cudamagic.diagnostics import CudaMagicError, Finding, refuse, rule
from cudamagic.flags.parser import Parsed, parse
from cudamagic.flags.request import Request, request
from cudamagic.flags.table import FLAGS, Flag, Kind, Table, by_name
from cudamagic.magics import groups
from cudamagic.magics.cells import Place
from cudamagic.magics.notebook import Notebook
from cudamagic.magics.stopping import stopping_plainly
from cudamagic.model.options import Options, bad_flag

_GROUP = Flag("--group", "GROUP", Kind.TEXT, "group", "the group of files", "shared", "-g")
_NAME = Flag("--name", "NAME", Kind.TEXT, "name", "the file's name", "main.cu", "-n")
_COMPILE = Flag("--compile", "true", Kind.TEXT, "compile", "with --name, also build and run the file", "true")
_THEIRS = (
    Flag("--compiler-args", "OPTIONS", Kind.OPTIONS, "compiler_options", "nvcc's options", '"-O3"', "-c"),
    Flag("--timeit", "", Kind.ON, "timeit", "time the whole program", alias="-t"),
    Flag("-p", "", Kind.ON, "nsight", "the same as --profile"),
    Flag("--profiler", "NAME", Kind.TEXT, "profiler", "ignored", "ncu", "-l"),
    Flag("--profiler-args", "OPTIONS", Kind.OPTIONS, "profiler_args", "ignored", '"--set full"', "-a"),
)
_RUNNING: Table = {"nvcc4jupyter": _THEIRS, **FLAGS}
TABLES: dict[str, Table] = {
    "%%cuda": {"nvcc_plugin": (_NAME, _COMPILE), **_RUNNING},
    "%%cuda_run": _RUNNING,
    "%%cu": _RUNNING,
    "%%cuda_group_save": {"Group": (_NAME, _GROUP)},
    "%cuda_group_run": {"Group": (_GROUP,), **_RUNNING},
    "%cuda_group_delete": {"Group": (_GROUP,)},
}
_TIMED_RUNS = 7
_TIMED_SECONDS = 5.0


@rule("nsight-not-run", "note")
def nsight_not_run() -> Iterator[Finding]:
    """In nvcc4jupyter, `-p` runs a program under Nsight. Here it means `--profile`, and Nsight's options are ignored.

    `--profile` counts memory sectors, bank conflicts and divergent branches for each line, and needs no GPU.
    """
    yield Finding(
        "Nsight is not run: -p means --profile, which counts sectors, bank conflicts and divergence for each line",
        "write --profile, without -p, --profiler or --profiler-args",
    )


@magics_class
class ProgramMagics(Magics):
    def __init__(self, notebook: Notebook) -> None:
        super().__init__(notebook.shell)
        self._notebook = notebook
        self._groups = groups.Groups()

    @no_var_expand
    @cell_magic
    @stopping_plainly()
    def cuda(self, line: str, cell: str) -> None:
        """Build and run a whole program, with the files of the group `shared`, and check every launch.

        Usage:
          %%cuda [-c "NVCC OPTIONS"] [-t] [-p] [any flag of %%cuda_launch]

          -c, --compiler-args   options for nvcc
          -t, --timeit          run the program several more times, and show how long it takes
          -p                    the same as --profile

        As in the older nvcc_plugin, %%cuda --name FILE saves the cell as src/FILE; --compile true also runs it.
        """
        place, parsed = self._read("%%cuda", line, cell)
        values = parsed.values
        runs = values.pop("compile", "false").lower() not in ("false", "0")
        if name := values.pop("name", None):
            if values.get("compiler_options") in (["true"], ["True"]):  # there, -c stood for --compile
                runs = bool(values.pop("compiler_options"))
            saving = Parsed({"name": name, "text": place.body.text}, parsed.rest, parsed.diagnostics)
            self._change(place, saving, groups.save_in_src)
            if not runs:
                print(f"File written in {os.path.abspath(os.path.join(groups.SRC, name))}")
                return
        self._run(place, parsed, folders=[groups.SRC] * bool(name))

    @no_var_expand
    @cell_magic
    @stopping_plainly()
    def cuda_run(self, line: str, cell: str) -> None:
        """Build and run all the files that %%cuda --name saved in src/. The cell's own text is ignored."""
        place, parsed = self._read("%%cuda_run", line)
        self._run(place, parsed, from_src=True)

    @no_var_expand
    @cell_magic
    @stopping_plainly()
    def cu(self, line: str, cell: str) -> None:
        """Another name for %%cuda."""
        self._run(*self._read("%%cu", line, cell))

    @no_var_expand
    @cell_magic
    @stopping_plainly()
    def cuda_group_save(self, line: str, cell: str) -> None:
        """Save the cell as a source file or header of a group. The group `shared` joins every build.

        Usage:
          %%cuda_group_save -n NAME -g GROUP
        """
        place, parsed = self._read("%%cuda_group_save", line, cell)
        self._change(place, parsed, lambda group, name: self._groups.save(group, name, place.body))

    @no_var_expand
    @line_magic
    @stopping_plainly()
    def cuda_group_run(self, line: str) -> None:
        """Build and run the files that %%cuda_group_save put in a group.

        Usage:
          %cuda_group_run -g GROUP [any flag of %%cuda]
        """
        self._run(*self._read("%cuda_group_run", line))

    @no_var_expand
    @line_magic
    @stopping_plainly()
    def cuda_group_delete(self, line: str) -> None:
        """Delete the files of a group.

        Usage:
          %cuda_group_delete -g GROUP
        """
        self._change(*self._read("%cuda_group_delete", line), self._groups.delete)

    def _read(self, magic: str, line: str, cell: str = "") -> tuple[Place, Parsed]:
        place = self._notebook.cells.place(magic, line, cell)
        parsed = parse(place.line, TABLES[magic])
        for flag in (_NAME, _GROUP) if "group" in magic else ():
            if flag.name in by_name(TABLES[magic]) and flag.field not in parsed.values and not parsed.diagnostics:
                parsed.diagnostics += bad_flag(
                    f"{magic} needs {flag.alias} {flag.value}", f"for example, {flag.alias} {flag.example}"
                )
        return place, parsed

    def _change(self, place: Place, parsed: Parsed, action: Callable[..., None]) -> None:
        try:
            refuse(parsed.diagnostics)
            for word in parsed.rest:
                refuse(bad_flag(f"{word.text} belongs to no flag", "quote a name with spaces", place.line.span(word)))
            action(**parsed.values)
        except CudaMagicError as error:
            bodiless = place._replace(body=replace(place.body, text=""))  # a group's file replaces no cell's kernel
            self._notebook.runner.run(bodiless, Request(Options(), diagnostics=error.diagnostics))

    def _run(self, place: Place, parsed: Parsed, folders: Sequence[str] = (), *, from_src: bool = False) -> None:
        values = parsed.values
        group, is_timed = values.pop("group", None), values.pop("timeit", False)
        nsight = {field: values.pop(field) for field in ("nsight", "profiler", "profiler_args") if field in values}
        # A course may still import nvcc4jupyter's `set_defaults`, which keeps its options here.
        if default := getattr(sys.modules.get("nvcc4jupyter.parsers"), "_default_compiler_args", ""):
            values.setdefault("compiler_options", default.split())
        if "nsight" in nsight:
            values["profile"] = True
        try:
            values["files"] = groups.sources_in_src() if from_src else self._groups.sources(group)
        except CudaMagicError as error:
            parsed.diagnostics += error.diagnostics
        values["include_dirs"] = [*folders, *self._groups.folders(group), *values.get("include_dirs", ())]
        asked = request(place.line, parsed, self._notebook.defaults())
        notes = nsight_not_run() if nsight else []
        report = self._notebook.runner.run(place, replace(asked, diagnostics=(*asked.diagnostics, *notes)))
        if is_timed and (report.host_code_ran or any(launch.ran for launch in report.launches)):
            self._time(place, asked)

    def _time(self, place: Place, asked: Request) -> None:
        from cudamagic.phrases import duration

        times: list[float] = []
        while len(times) < _TIMED_RUNS and (len(times) < 2 or sum(times) < _TIMED_SECONDS):
            began = time.perf_counter()
            device = self._notebook.runner.repeat(place, asked).device
            times.append(time.perf_counter() - began)
        mean, spread = duration(statistics.mean(times)), duration(statistics.stdev(times))
        runs = phrases.count(len(times), "run")
        print(f"{mean} \u00b1 {spread} for the whole program, checks included ({runs}; {device})")
