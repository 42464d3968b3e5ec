import ctypes
import math
import struct

import pytest
from cpu.launching import launch

import cudamagic
from cudamagic.backends.cpu.printing import Format

FLAGS = ["", "-", "+", " ", "#", "0", "+0", "-#"]
SIZES = ["", "9", ".0", ".3", "12.4"]
INTEGERS = [0, 7, -42, 2**31 - 1, -(2**31)]
REALS = [0.0, -1.5, 1e-5, 123456789.0, 0.1, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("letter", ["d", "u", "x", "X", "o", "hd", "hhu", "f", "e", "G"])
def test_numbers_are_formatted_as_the_c_library_does(letter):
    code, as_c, values = ("d", ctypes.c_double, REALS) if letter in "feG" else ("i", ctypes.c_int, INTEGERS)
    text = ctypes.create_string_buffer(100)
    for conversion in (f"[%{flags}{size}{letter}]" for flags in FLAGS for size in SIZES):
        for value in values:
            ctypes.CDLL(None).snprintf(text, len(text), conversion.encode(), as_c(value))
            ours = Format(conversion).fill(1, lambda *_, value=value: struct.pack(code, value))
            assert ours == text.value.decode(), conversion


def test_arguments_of_mixed_sizes(device):
    cell = r"""__global__ void k() {
        const char* word = "température";
        printf("%c %lld %d %.1f %5s|%-4.2s|%s 100%%\n", 'c', -9000000000LL, 7, 2.5f, "hi", "hello", word);
    }"""
    report = cudamagic.run(cell, grid=1, block=1, device=device)
    assert report.printed == "c -9000000000 7 2.5    hi|he  |température 100%\n"


def test_rare_conversions_and_the_nan_of_a_sum(device):
    cell = r"""__global__ void k(float big) {
        printf("%.2a %+09a %07p %c%c [%4s] %*d|%f", 0.1, 1.0, (void*)16, 0xC3, 0xA9, "é", -3, 1, big * big - big * big);
    }"""
    report = cudamagic.run(cell, {"big": math.inf}, grid=1, block=1, device=device)
    assert report.printed == "0x1.9ap-4 +0x001p+0 0x00010 é [  é] 1  |nan"


def test_lines_come_in_the_order_of_the_blocks():
    source = r"""__global__ void k() {
        unsigned v = blockIdx.x;
        for (int i = 0; i < 20000; i++) v = v * v + 1;
        printf("%d\n", blockIdx.x + (v == 12345));
    }"""
    printed = []
    launch(source, grid=300, cores=4, printed=printed.append)
    assert "".join(printed).split() == [str(block) for block in range(300)]


def test_endless_output_is_dropped_while_the_kernel_goes_on():
    printed = []
    source = r'__global__ void k() { printf("line\n"); }'
    assert launch(source, grid=4096, block=256, printed=printed.append, most_printed=1000).blocks_run == 4096
    assert 1000 < len("".join(printed)) < 2000
