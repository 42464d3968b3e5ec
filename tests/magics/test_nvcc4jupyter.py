import re
import sys
from types import SimpleNamespace

import pytest
from compilers import needs_nvcc

PROGRAM = """\
#include <stdio.h>
__global__ void hello() { printf("hello %d\\n", ANSWER); }
int main() { hello<<<1, 1>>>(); cudaDeviceSynchronize(); }
"""


@needs_nvcc
def test_a_program_takes_compiler_arguments_and_is_timed(cell, device):
    shown = cell(f'%%cuda -c "--optimize 3 -DANSWER=42" -t --device {device}\n{PROGRAM}')
    assert shown.error is None, shown.text
    assert re.fullmatch(r"hello 42\n[\d.]+ m?s \u00b1 .* for the whole program.*\n", shown.stdout)


def test_short_flags_can_be_joined(cell, notebook):
    shown = cell('%%cuda -tpc "-DN=1" --grid 1 --block 1 --device cpu -o r\n__global__ void k() { printf("%d", N); }')
    assert (notebook.user_ns["r"].printed, bool(notebook.user_ns["r"].profiles)) == ("1", True)
    assert "for the whole program" in shown.stdout
    assert "there is no flag -tx" in cell("%%cuda -tx\nint a;").text


@needs_nvcc
def test_the_older_plugins_names_save_in_src(cell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no source file" in cell("%%cuda_run\n#").text
    assert "cannot name" in cell("%%cuda --name ../a.cu\nint a;").text
    cell("%%cuda --name answer.h\n#define ANSWER 5")
    assert "File written in" in cell(f'%%cuda --name main.cu\n#include "answer.h"\n{PROGRAM}').stdout
    assert (tmp_path / "src" / "main.cu").read_text().endswith(PROGRAM)
    assert cell("%%cuda_run --device cpu\n# anything").stdout == "hello 5\n"
    assert "expected a" in cell('%%cuda -n b.cu --compile true\n#include "answer.h"\nint a = ANSWER int b;').text


def test_loading_the_older_plugin_names_its_replacement(notebook, capsys):
    notebook.run_cell("%load_ext nvcc_plugin")
    assert "%load_ext cudamagic replaces %load_ext nvcc_plugin" in capsys.readouterr().err


def test_a_cell_that_runs_nothing_is_not_timed(cell):
    shown = cell("%%cuda -t\n__global__ void idle() {}")
    assert (shown.error, shown.stdout) == (None, "")


@needs_nvcc
def test_a_group_is_built_with_the_shared_one(cell):
    cell('%%cuda_group_save -n "answer.h" -g "shared"\n#define ANSWER 7')
    cell(f'%%cuda_group_save --name main.cu --group lesson\n#include "answer.h"\n{PROGRAM}')
    shown = cell("%cuda_group_run -g lesson --device cpu")
    assert shown.stdout == "hello 7\n", shown.text
    cell("%cuda_group_delete -g shared\n%cuda_group_delete -g lesson")
    assert "the group lesson has no source file" in cell("%cuda_group_run -g lesson").text


def test_the_options_of_set_defaults_apply_unless_the_cell_has_its_own(cell, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvcc4jupyter.parsers", SimpleNamespace(_default_compiler_args="-DANSWER=3"))
    rest = '--grid 1 --block 1 --device cpu\n__global__ void k() { printf("%d", ANSWER); }'
    assert [cell(f"%%cuda {flags} {rest}").stdout.strip() for flags in ("", '-c "-DANSWER=4"')] == ["3", "4"]


def test_p_means_profile_and_says_so(cell, notebook):
    kernel = "__global__ void k(float* x) { x[threadIdx.x] = 1; }"
    shown = cell(f'%%cu -p -a "--set full" --grid 1 --block 64 --device cpu -o r\n{kernel}')
    assert "note[nsight-not-run]" in shown.text
    assert notebook.user_ns["r"].profiles


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("-g a", "needs -n NAME"),
        ("-n a.cu", "needs -g GROUP"),
        ("-n notes.txt -g a", "neither a source file nor a header"),
        ("-n folder/a.cu -g a", "cannot name a group or one of its files"),
        ("-n a.cu -g ..", "cannot name a group or one of its files"),
        ("-n a.cu -g my group", "group belongs to no flag"),
    ],
)
def test_saving_names_its_mistake(cell, line, complaint):
    shown = cell(f"%%cuda_group_save {line}\nint a;")
    assert shown.error
    assert complaint in shown.text


def test_another_extension_keeps_its_names(cell, notebook):
    calls = []
    cell("%unload_ext cudamagic")
    notebook.register_magic_function(lambda line, body: calls.append(body), "cell", "cuda")
    try:
        cell("%load_ext cudamagic")
        cell("%%cuda\ntheirs")
        assert notebook.find_line_magic("cuda_group_run") is None
    finally:
        del notebook.magics_manager.magics["cell"]["cuda"]
        cell("%reload_ext cudamagic")
    assert calls == ["theirs\n"]
