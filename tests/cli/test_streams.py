"""`cudamagic run` passes standard output and standard error through: every byte, as it is, and apart."""

import os
import subprocess
import sys

import pytest
from compilers import needs_nvcc

EVERY_BYTE = bytes(range(256))
PROGRAM = r"""
#include <cassert>
#include <cstdio>
#include <cstdlib>
__global__ void speak(int lines) { for (int i = 0; i < lines; i++) printf("\xff\x1b%999d\r\n", i); }
int main(int, char** words) {
    int count = atoi(words[1]);
    fputs("one\n", stdout), fputs("\xfe two\n", stderr), fputs("three\n", stdout);
    speak<<<1, 1>>>(count / 1000);
    cudaDeviceSynchronize();
    for (int i = 0; i < count; i++) putchar(i);
    assert(count != 256);
}
"""


def command(folder, source, *words, name="A.CU", **streams):
    (folder / name).write_text(source)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([sys.executable, "-m", "cudamagic", "run", name, *words], cwd=folder, **streams)


def spoken(lines):
    return b"".join(b"\xff\x1b%999d\r\n" % i for i in range(lines))


@needs_nvcc
def test_a_programs_bytes_are_whole_and_its_streams_apart(tmp_path, device):
    done = command(tmp_path, PROGRAM, "--device", device, "--", str(256 * 5000))
    assert done.returncode == 0, done.stderr
    assert done.stdout == b"one\nthree\n" + spoken(1280) + EVERY_BYTE * 5000
    assert done.stderr.startswith(b"\xfe two\nspeak<<<")


@needs_nvcc
def test_in_one_file_the_streams_keep_their_order(tmp_path):
    done = command(tmp_path, PROGRAM, "--", "2", stderr=subprocess.STDOUT)
    assert done.stdout.startswith(b"one\n\xfe two\nthree\n\0\1\nspeak<<<")


@needs_nvcc
def test_a_crash_keeps_the_output_and_is_explained_from_standard_error(tmp_path):
    done = command(tmp_path, PROGRAM, "--", "256")
    assert (done.returncode, done.stdout) == (1, b"one\nthree\n" + EVERY_BYTE)
    assert b"the program's assertion count != 256 failed" in done.stderr


@needs_nvcc
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_program_ends_when_its_reader_leaves(tmp_path, stream):
    with subprocess.Popen(["head", "-c", "1"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as head:
        endless = f'#include <cstdio>\nint main() {{ for (;;) fputs("y\\n", {stream}); }}'
        done = command(tmp_path, endless, "--timeout", "60", **{stream: head.stdin})
    assert done.returncode == 141
    assert not (done.stdout or done.stderr)


def test_a_file_without_main_passes_its_bytes_too(tmp_path, device):
    source = r"""
    __global__ void speak(int lines) { for (int i = 0; i < lines; i++) printf("\xff\x1b%999d\r\n", i); }
    fprintf(stderr, "%d \xfe\n", 1);
    for (int i = 0; i < 256; i++) putchar(i);
    std::cerr << 2 << std::endl;
    speak<<<1, 1>>>(1280);
    fputs("3", stderr), fprintf(stdout, "end"), std::cout << '.';
    """
    done = command(tmp_path, source, "--device", device)
    assert done.returncode == 0, done.stderr
    assert done.stdout == EVERY_BYTE + spoken(1280) + b"end."
    assert done.stderr.startswith(b"1 \xfe\n2\n3\nspeak<<<")


def test_statements_after_a_fault_print_nothing(tmp_path, device):
    source = '__global__ void k() { __trap(); }\nfputs("before\\n", stderr);\nk<<<1, 1>>>();\nfputs("AFTER", stderr);'
    done = command(tmp_path, source, "--device", device)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b"before\n")
    assert b"\nAFTER" not in done.stderr


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_stream_leaves_the_others_working(tmp_path, closed):
    source = '__global__ void k() { printf("hello"); }\nk<<<1, 1>>>();'
    done = command(tmp_path, source, "--device", "cpu", preexec_fn=lambda: os.close(closed))
    assert done.returncode == 0
    assert done.stdout == (b"" if closed == 1 else b"hello")
    assert (b"k<<<1, 1>>>" in done.stderr) == (closed != 2)
