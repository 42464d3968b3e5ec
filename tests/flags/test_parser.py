import dataclasses
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudamagic.flags.parser import Line, parse
from cudamagic.flags.request import request
from cudamagic.flags.table import FLAGS, Kind, by_name
from cudamagic.flags.words import SPACES, split
from cudamagic.model.options import Expression, Options

EVERY_FLAG = list(dict.fromkeys(by_name(FLAGS).values()))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def ask(text, defaults=None, **kind):
    line = Line(text)
    return request(line, parse(line, FLAGS), defaults or {}, **kind)


def bare(value):
    if isinstance(value, dict):
        return {name: bare(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(bare, value)]
    return value.text if isinstance(value, Expression) else value


def given_by(text):
    asked = ask(text)
    assert not asked.diagnostics
    return {name: bare(value) for name, value in vars(asked.options).items() if value != getattr(Options(), name)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("--grid 4 --block (16, 16)", {"grid": "4", "block": "(16, 16)"}),
        ("--grid=4 --block=16,16", {"grid": "4", "block": "16,16"}),
        ('--grid "(n + 255) // 256"', {"grid": "(n + 255) // 256"}),
        ("--grid (n + 255) // 256 --block 256", {"grid": "(n + 255) // 256", "block": "256"}),
        ("--grid -1", {"grid": "-1"}),
        ("--grid -(-n // 256)", {"grid": "-(-n // 256)"}),
        ("blur --size img.shape[1::-1]", {"kernel": "blur", "size": "img.shape[1::-1]"}),
        ("--size n blur", {"kernel": "blur", "size": "n"}),
        ("maths::scale<float, 4> --size n", {"kernel": "maths::scale<float, 4>", "size": "n"}),
        ("--args 2.0, x, y --quiet", {"args": "2.0, x, y", "quiet": True}),
        ("-DINIT={0} -D N=4 -D DEBUG", {"defines": {"INIT": "{0}", "N": "4", "DEBUG": "1"}}),
        ("-D 'SQUARE(x)=((x) * (x))'", {"defines": {"SQUARE(x)": "((x) * (x))"}}),
        ("-I 'my headers' -I$HOME;ls", {"include_dirs": ["my headers", "$HOME;ls"]}),
        ("-X --maxrregcount=32 -X '-G -w'", {"compiler_options": ["--maxrregcount=32", "-G", "-w"]}),
        ("--show x, y --show z", {"show": ["x", "y", "z"]}),
        ("--expect y=2 * x + 1 --rtol 1e-3", {"expect": {"y": "2 * x + 1"}, "rtol": 0.001}),
        ("--tune TILE=[8, 16] --tune B=range(4)", {"tune": {"TILE": "[8, 16]", "B": "range(4)"}}),
        ("--no-sanitize --check_only", {"sanitize": False, "check_only": True}),
        ("--block 32  # a warp --quiet", {"block": "32"}),
        ("\u2014grid\u00a04 \u2013\u2013device \u201ccpu:t4\u201d", {"grid": "4", "device": "cpu:t4"}),
    ],
)
def test_a_line_gives_its_options(text, expected):
    assert given_by(text) == expected


@pytest.mark.parametrize(
    ("text", "message", "help", "marked"),
    [
        ("--blocks 32", "there is no flag --blocks", "--grid?", "--blocks"),
        ("-grid 2", "there is no flag -grid", "", "-grid"),
        ("--help", "there is no flag --help", "%%cuda_launch?", "--help"),
        ("-O3", "there is no flag -O3", "-X -O3", "-O3"),
        ("--grid --block 2", "--grid needs a value", "--grid (8, 8)", "--grid"),
        ("--block (16, 16", "never closed", "--block 256", "(16, 16"),
        ("--block 16 16", "16 is not a flag", "(16, 16)", "16"),
        ("--quiet=yes", "takes no value", "--quiet alone", "--quiet=yes"),
        ("--timeout 0", "above zero", "--timeout 10", "0"),
        ("--rtol tiny", "needs a number", "1e-5", "tiny"),
        ("-o 2x", "a variable's name", "-o report", "2x"),
        ("--expect y", "needs NAME=EXPR", "y=2*x", "y"),
        ("k<<<1, 2>>>(x)", "cannot share the line", "%cuda_launch", "k<<<1, 2>>>(x)"),
    ],
)
def test_a_mistake_is_named_and_marked(text, message, help, marked):
    (found,) = ask(text).diagnostics
    assert message in found.message
    assert help in found.help
    assert text[found.column - 1 :][: found.span.length] == marked


def test_a_later_output_flag_survives_a_mistake():
    assert ask("--blocks 32 -o report").output == "report"


def test_statements_keep_their_columns():
    asked = ask("--quiet k<<<g, 256>>>(x, -n) -o r", statements=True)
    assert asked.statements == "        k<<<g, 256>>>(x, -n);"
    assert asked.options.quiet
    assert asked.output == "r"


def test_repeatable_flags_add_to_their_defaults_and_others_replace_them():
    options = ask("-D B=2 --allow b --std 20", {"defines": {"A": 1}, "allow": ["a"], "std": "17"}).options
    assert (options.defines, options.allow, options.std) == ({"A": 1, "B": "2"}, ["a", "b"], "20")


def test_every_option_has_a_flag():
    fields = {field.name for field in dataclasses.fields(Options)}
    assert {flag.field for flag in EVERY_FLAG} - fields == {"output"}
    assert fields - {flag.field for flag in EVERY_FLAG} <= {"kernel", "files", "defaulted"}


pieces = st.sampled_from([*by_name(FLAGS), *"()[]{}<>\"'=,-#\\ \t\u00a0\u201c\u2014\0", " ", "<<<", ">>>", "x", "1"])
lines = st.lists(pieces | st.text(max_size=3), max_size=16).map("".join)


@seeded
@given(lines)
def test_words_are_slices_of_the_line_and_leave_only_spaces(text):
    end = 0
    for word in split(text):
        assert word.text
        assert text[word.start : word.end] == word.text
        assert all(each.isspace() or each in SPACES for each in text[end : word.start])
        end = word.end
    assert all(each.isspace() or each in SPACES for each in text[end:])


@seeded
@given(lines, st.booleans())
def test_any_line_gives_options_or_diagnostics_within_it(text, statements):
    for found in ask(text, statements=statements).diagnostics:
        assert found.code == "bad-flag"
        assert found.span is None or 1 <= found.column <= found.column + found.span.length <= len(text) + 1


@seeded
@given(st.lists(st.sampled_from(EVERY_FLAG), unique_by=lambda flag: flag.field), st.sampled_from([" ", "\t", "\u00a0"]))
def test_flags_mean_the_same_together_as_alone(flags, space):
    written = [f"{flag.name}{space}{flag.example}" for flag in flags if flag.kind is not Kind.VARIABLE]
    alone = {name: value for text in written for name, value in given_by(text).items()}
    assert len(alone) == len(written)
    assert given_by(space.join(written)) == alone


def test_the_manual_lists_every_flag():
    manual = (Path(__file__).parents[2] / "docs/cells-and-flags.md").read_text()
    assert [flag.name for flag in EVERY_FLAG if f"`{flag.usage}`" not in manual] == []
