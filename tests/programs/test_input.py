"""`--stdin`, and Jupyter's input box."""

import os
from pathlib import Path

import pytest
from jupyter_client.manager import run_kernel

import cudamagic

SUM = """\
#include <cstdio>
#include <iostream>
int main(int count, char**) {
    std::ios::sync_with_stdio(count == 1);
    printf("numbers? ");
    long sum = 0;
    for (long n; std::cin >> n;) sum += n;
    printf("sum %ld\\n", sum);
}
"""


def test_input_is_text_bytes_or_a_file(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my-numbers.txt").write_text("40 2")
    for given, total in [("", 0), (b"1\n" * 100_000, 100_000), (Path("my-numbers.txt"), 42)]:
        report = cudamagic.run(SUM, stdin=given)
        assert (report.printed, report.diagnostics) == (f"numbers? sum {total}\n", ())
    notebook.user_ns["n"] = 5
    for flag, total in [(r'"1 2\n3"', 6), ('f"{n} 1"', 6), ("n", 5), ("my-numbers.txt", 42), ('"my-numbers.txt"', 42)]:
        notebook.run_cell(f"%%cuda_launch --stdin {flag} -o report\n{SUM}").raise_error()
        assert notebook.user_ns["report"].printed == f"numbers? sum {total}\n"


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        (f"absent.txt\n{SUM}", "neither the name of a file"),
        (f"np.ones(2)\n{SUM}", "text, bytes or a path"),
        ('"1"\n__global__ void k() {}', "only a whole program"),
    ],
)
def test_input_that_cannot_be_given_is_named(notebook, cell, said):
    assert said in str(notebook.run_cell(f"%%cuda_launch --stdin {cell}").error_in_exec)


def test_a_program_that_reads_gets_the_input_box():
    with run_kernel(env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}) as client:

        def run(flags, answers):
            """Returns the reply's status, the prompts, and what was shown. The answer None presses Stop."""
            prompts, shown = [], []

            def answer(request):
                prompts.append(request["content"]["prompt"])
                line = answers.pop(0)
                client.parent.interrupt_kernel() if line is None else client.input(line)

            reply = client.execute_interactive(
                f"%%cuda_launch {flags}\n{SUM}",
                allow_stdin=bool(answers),
                stdin_hook=answer,
                output_hook=lambda message: shown.append(str(message["content"])),
                timeout=120,
            )
            return reply["content"]["status"], prompts, "".join(shown)

        client.execute_interactive("%load_ext cudamagic")
        for flags in ("", "--args unsynchronised"):
            status, prompts, shown = run(flags, ["40", "", "1 1", "^D"])
            assert (status, prompts) == ("ok", ["", *["input (^D ends it): "] * 3])
            assert "sum 42" in shown
            assert "no-input" not in shown
        assert "error[interrupted]" in run("", [None])[2]
        assert "note[no-input]" in run("", [])[2]
