"""Statements see the macros that the kernels see, whatever decides them."""

import pytest

SHOW = "__global__ void show(float* x, float v) { x[0] = V; x[1] = v; }\n"
LAUNCH = "show<<<1, 1>>>(x, V);"


def chosen_by(condition, before=""):
    return f"{before}\n#define B 1\n#if {condition}\n#define V (B + 1)\n#else\n#define V (B - 9)\n#endif\n"


def options(*words):
    return {"compiler_options": list(words)}


CASES = {
    "-D among compiler options": ("#ifndef V\n#define V 4\n#endif\n", options("-DV=2")),
    "-D in two words": (chosen_by("MODE == 3"), options("-D", "MODE=3")),
    "-D with parameters": ("#define V TWICE(1)\n", options("-DTWICE(a)=(2*a)")),
    "-U": (chosen_by("!defined(MODE)"), {"defines": {"MODE": 1}, **options("-UMODE")}),
    "a character": (chosen_by("MODE == 'a' && '\\n' == 10", "#define MODE 'a'"), {}),
    "unsigned arithmetic": (chosen_by("~0u > 0 and not 0"), {}),
    "an old card": (chosen_by("__CUDA_ARCH__ == 750"), {"device": "cpu:t4"}),
    "a new card": (chosen_by("__CUDA_ARCH__ == 1000"), {"device": "cpu:b200"}),
    "a suffix": (chosen_by("defined(__CUDA_ARCH_FEAT_SM90_ALL)"), {"device": "cpu:h100", **options("-arch=sm_90a")}),
    "the standard": (chosen_by("__cplusplus >= 202002L"), {"std": "20"}),
    "the version": (chosen_by("CUDART_VERSION == __CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10"), {}),
    "a system header": (chosen_by("defined(CUDART_PI_F) && CHAR_BIT == 8", "#include <math_constants.h>"), {}),
    "__has_include": (chosen_by('__has_include(<cuda_fp16.h>) && !__has_include("absent.h")'), {}),
    "no debug build": (chosen_by("!defined(__CUDACC_DEBUG__)"), {}),
    "a comment first": ("/* which */ #if CHAR_BIT == 8\n#define V 2\n/**/#else\n#define V 5\n#endif\n", {}),
    "pasting the compiler's": (
        "#define V_750 2\n#define CAT(a, b) a##b\n#define OF(arch) CAT(V_, arch)\n#define V OF(__CUDA_ARCH__)\n",
        {"device": "cpu:t4"},
    ),
    "quoting a line": ("#define Q(a) #a\n#define QUOTE(a) Q(a)\n#define V sizeof(QUOTE(__LINE__))\n", {}),
}


@pytest.mark.parametrize(("head", "flags"), CASES.values(), ids=CASES)
def test_statements_and_kernels_see_one_value(planned, head, flags):
    planned.clean(head + SHOW + LAUNCH, flags)
    assert planned.names["x"][:2].tolist() == [2, 2]


def test_headers_are_followed_as_the_compiler_follows_them(planned, tmp_path):
    (tmp_path / "step.h").write_text(
        "#ifdef ONCE\n#undef V\n#define V (1 + 1)\n#else\n#define ONCE\n#define V 7\n#endif"
    )
    (tmp_path / "guarded.h").write_text("#pragma once\n#define V 5")
    (tmp_path / "old.h").write_text('#include "guarded.h"\n#undef V\n#include "step.h"\n#include "step.h"')
    head = '#if __CUDA_ARCH__ < 800\n#include "old.h"\n#endif\n#include "guarded.h"\n'
    for device, wanted in (("cpu:t4", 2), ("cpu:a100", 5)):
        planned.clean(head + SHOW + LAUNCH, {"device": device, **options(f"-I{tmp_path}")})
        assert planned.names["x"][:2].tolist() == [wanted, wanted]


def test_a_header_that_appears_is_noticed(planned, tmp_path):
    text = chosen_by('__has_include("late.h")') + SHOW + LAUNCH
    planned.clean(text, {"include_dirs": tmp_path})
    assert planned.names["x"][:2].tolist() == [-8, -8]
    (tmp_path / "late.h").touch()
    planned.clean(text, {"include_dirs": tmp_path})
    assert planned.names["x"][:2].tolist() == [2, 2]


@pytest.mark.parametrize(("device", "threads"), [("cpu:t4", [75, 1, 2]), ("cpu:a100", [80, 1, 2])])
def test_an_if_around_statements_is_the_devices(planned, device, threads):
    text = """__global__ void k() {}
        #if __CUDA_ARCH__ >= 800
        k<<<1, 80>>>();
        #elif __CUDA_ARCH__ == 750
        k<<<1, 75>>>();
        #endif
        #define T 1
        k<<<1, T>>>();
        #undef T
        #define T 2
        k<<<1, T>>>();"""
    assert planned.shapes(text, {"device": device, "check_only": True}) == [(1, each) for each in threads]


def test_a_later_cell_sees_what_the_compiler_chose_in_an_earlier_one(planned):
    flags = {"device": "cpu:t4"}
    planned.run(f"#include <math_constants.h>\n#if __CUDA_ARCH__ < 800\n#define V 2\n{SHOW}#endif", flags)
    planned.clean(f"#if V == 2 && defined(CUDART_PI_F)\n{LAUNCH}\n#endif", flags)
    assert planned.names["x"][:2].tolist() == [2, 2]


def test_an_error_directive_stops_the_cell(planned):
    text = f"#if __CUDA_ARCH__ < 800\n#error needs Ampere\n#endif\n#define V 2\n{SHOW}{LAUNCH}"
    assert "needs Ampere" in planned.complaint(text, {"device": "cpu:t4"}).message


def test_a_macro_of_a_pre_included_header_is_seen(planned, tmp_path):
    (tmp_path / "first.h").write_text("#define V 2\n")
    planned.clean("#ifndef V\n#define V 4\n#endif\n" + SHOW + LAUNCH, options("-include", str(tmp_path / "first.h")))
    assert planned.names["x"][:2].tolist() == [2, 2]
