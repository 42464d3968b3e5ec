import subprocess
import sys

import pytest
from IPython.utils.capture import capture_output

import cudamagic
from cudamagic.flags.table import FLAGS, by_name

TWICE = "__global__ void twice(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }\n"
REFUSED = "%%cuda_launch --grid 1 --block (33, 33) -o r --device cpu\n" + TWICE


def test_a_cell_runs_and_shows_one_card(cell, notebook, device):
    shown = cell(f"%%cuda_launch --device {device} -o r\n{TWICE}twice<<<2, 32>>>(x);")
    assert shown.error is None
    assert notebook.user_ns["x"].tolist() == [2] * 64
    assert notebook.user_ns["r"].ok
    (card,) = shown.cards
    assert "twice&lt;&lt;&lt;2, 32&gt;&gt;&gt;" in card
    assert "x changed" in shown.text


def test_a_failure_has_no_traceback_and_keeps_its_report(cell, notebook):
    shown = cell(REFUSED)
    assert isinstance(shown.error, cudamagic.CudaMagicError)
    assert shown.stdout == "Stopped by block-too-large: a block of 33 x 33 is 1089 threads; NVIDIA H100 allows 1024\n"
    assert [found.code for found in notebook.user_ns["r"].diagnostics] == ["block-too-large"]
    assert "  1 | %%cuda_launch --grid 1 --block (33, 33) -o r --device cpu\n    | " + " " * 31 + "^" * 8 in shown.text


def test_a_bad_flag_fails_the_cell_and_keeps_its_report(cell, notebook):
    assert cell("%%cuda_launch --blok 1 -o r\n" + TWICE).error
    assert notebook.user_ns["r"].diagnostics[0].help == "did you mean --block?"


def test_raises_lets_a_lesson_go_on(cell):
    shown = cell(REFUSED.replace("-o r", "--raises block-too-large"))
    assert shown.error is None
    assert "1089" in shown.text
    assert "Failed as expected" in shown.text


@pytest.mark.parametrize(
    "text",
    [
        f"%%cuda_launch\n{TWICE}twice<<<2, 32\n>>> (x);",
        f"%%cuda_launch\n{TWICE}twice<<<2, 32>>>(x);".replace("\n", "\r\n"),
        f"\ufeff%%cuda_launch\u00a0--grid\u00a02 --block 32\n{TWICE}",
        f"\n#@title Doubling\n  %%cuda_launch --grid 2 --block 32\n{TWICE}",
        f"%%cuda_launch --grid 2 \\\n    --block 32\n{TWICE}",
        "%%cuda_launch --size n -DBY={2}\n"
        + TWICE.replace("*= 2", "*= float BY").replace("{ x", "{ if (threadIdx.x < 64) x"),
        f"%cuda_launch --grid 2 --block 32\n{TWICE}",
        f"%%time\n%%cuda_launch --grid 2 --block 32\n{TWICE}",
    ],
    ids=["chevrons", "crlf", "pasted", "comment-first", "continued", "braces", "one-percent", "nested"],
)
def test_cells_as_people_type_them(cell, notebook, text):
    assert cell(text).error is None
    assert notebook.user_ns["x"].tolist() == [2] * 64


@pytest.mark.parametrize(("opening", "line"), [("", 2), ("\n\n", 4), ("# why\n", 3)])
def test_lines_are_the_editors(cell, notebook, opening, line):
    cell(f"{opening}%%cuda_launch -o r\n__global__ void k() {{ nonsense; }}")
    assert notebook.user_ns["r"].diagnostics[0].line == line


@pytest.mark.parametrize("text", ["%%cuda_launch", "%%cuda_launch\n \n", "%cuda_launch", "%cuda_launch --quiet"])
def test_an_empty_cell_is_no_crash(cell, text):
    shown = cell(text)
    assert shown.error is None or isinstance(shown.error, cudamagic.CudaMagicError)
    assert ("No kernel" if "%%" in text else "needs a launch") in shown.text


@pytest.mark.parametrize(
    "launch", ["twice<<<2, 32>>>(x)", "--quiet twice<<<2, n / 2>>>(x);", "twice --grid 2 --block 32"]
)
def test_the_line_form_launches_an_earlier_kernel(cell, notebook, launch):
    cell("%%cuda_launch\n" + TWICE)
    assert cell(f"%cuda_launch {launch}").error is None
    assert notebook.user_ns["x"].tolist() == [2] * 64


def test_the_line_form_leaves_a_kernel_in_a_string_alone(cell, notebook):
    cell("%%cuda_launch\n" + TWICE)
    cell(f"%cuda_launch twice<<<2, 32>>>(x)\nsource = '''\n{TWICE}'''")
    assert notebook.user_ns["source"] == "\n" + TWICE


def test_the_line_form_sees_a_functions_variables(cell, notebook):
    cell("%%cuda_launch\n" + TWICE)
    cell("def double(x):\n    %cuda_launch twice<<<1, len(x)>>>(x)\n    return x")
    assert cell("y = double(np.ones(3, 'f4'))").error is None
    assert notebook.user_ns["y"].tolist() == [2] * 3
    assert notebook.user_ns["x"].tolist() == [1] * 64


def test_the_line_form_marks_its_own_line(cell):
    cell("%%cuda_launch\n" + TWICE)
    shown = cell("for _ in range(2):\n    %cuda_launch twice<<<1, 2048>>>(x)")
    assert "  2 |     %cuda_launch twice<<<1, 2048>>>(x)\n    | " + " " * 28 + "^^^^" in shown.text


def test_a_loop_shows_its_first_results_and_its_last(cell, notebook):
    cell("%%cuda_launch\n" + TWICE)
    shown = cell("for _ in range(20):\n    %cuda_launch twice<<<2, 32>>>(x)")
    assert notebook.user_ns["x"][0] == 2**20
    assert 2 < len(shown.cards) <= 6
    assert "run 20 of this line" in shown.texts[-1]
    assert "1.04858e+06" in shown.texts[-1]


def test_a_loop_that_clears_its_output_shows_every_frame(cell):
    cell("%%cuda_launch\n" + TWICE)
    loop = "for _ in range(9):\n    clear_output(wait=True)\n    %cuda_launch twice<<<2, 32>>>(x)"
    cell("from IPython.display import clear_output; frames = []")
    shown = cell(loop + "\n    frames.append(len(get_ipython().display_pub.outputs))")
    assert cell("assert frames == [1] * 9").error is None
    assert "all 512" in shown.text


def test_a_kept_report_shows_as_a_card_and_then_its_picture(cell, notebook):
    cell("x = np.arange(64, dtype='f4')")
    cell("%%cuda_launch --grid 2 --block 32 -o r\n" + TWICE)
    with capture_output() as shown:
        notebook.run_cell("display(r)")
    card, picture = (each.data for each in shown.outputs)
    assert "Ran" in card["text/html"] and "<img" not in card["text/html"]
    assert "image/png" in picture


def test_quiet_shows_only_what_is_printed(cell):
    shown = cell('%%cuda_launch --grid 1 --block 1 --quiet\n__global__ void hi() { printf("<b>\\033[2J"); }')
    assert shown.stdout == "<b>\\x1b[2J\n"
    assert not shown.cards


def test_a_flood_of_printing_is_cut_but_kept(cell, notebook):
    shown = cell(
        "%%cuda_launch --grid 1 --block 1 -o r\n__global__ void k() { for (int i = 0; i < 3000; i++)\n"
        'printf("%99d\\n", i); }'
    )
    assert len(shown.stdout) + len(shown.text) + len(shown.cards[0]) < 50_000
    assert shown.stdout.split()[0] == "0"
    assert shown.stdout.split()[-1] == "2999"
    assert "characters are not shown" in shown.stdout
    assert len(notebook.user_ns["r"].printed) == 300_000


def test_config_sets_defaults_and_flags_override_them(cell, notebook):
    cell("%config CudaMagics.device = 'cpu:t4'\n%config CudaMagics.check_only = True")
    cell("%config CudaMagics.defines = {'twice': 'renamed'}")
    cell("%%cuda_launch --grid 2 --block 32 -o r\n" + TWICE)
    (launch,) = notebook.user_ns["r"].launches
    assert (notebook.user_ns["r"].device.name, launch.ran, launch.kernel) == ("Tesla T4", False, "renamed")
    assert "A100" in cell("%%cuda_launch --device cpu:a100\n" + TWICE).text


def test_reloading_keeps_kernels_and_settings_and_doubles_nothing(cell, notebook):
    def hooks():
        return len(notebook.input_transformers_cleanup), len(notebook.events.callbacks["pre_run_cell"])

    cell("%cuda_device cpu:t4")
    cell("%%cuda_launch\n" + TWICE)
    before = hooks()
    assert cell("%reload_ext cudamagic").error is None
    assert hooks() == before
    assert "Ran (CPU engine, modelling Tesla T4)" in cell("%cuda_launch twice<<<2, 32>>>(x)").text


def test_unloading_removes_the_magics(cell, notebook):
    cell("%unload_ext cudamagic")
    left = [name for table in notebook.magics_manager.magics.values() for name in table if name.startswith("cu")]
    cell("%load_ext cudamagic")
    assert left == []


def test_the_help_names_every_flag(cell, notebook):
    help = notebook.object_inspect_text("%%cuda_launch")
    assert [name for name in by_name(FLAGS) if f" {name} " not in help] == []


def test_only_narrow_floats_need_ml_dtypes():
    modules = "api.cells", "measure.cells", "runtime.process.on_cpu", "frontends.program.host.on_cpu.backend"
    script = f"import sys, cudamagic.{', cudamagic.'.join(modules)}; print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).strip() == "False"


def test_loading_imports_nothing_heavy():
    script = (
        "import sys; from IPython import InteractiveShell; "
        "InteractiveShell.instance().run_line_magic('load_ext', 'cudamagic'); "
        "print(*{'numpy', 'jinja2', 'cuda.bindings', 'llvmlite', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).strip() == ""


@pytest.mark.parametrize("kernel", ["add", "scale<float>"])
def test_flags_launch_the_kernel_of_a_cell_that_had_statements(notebook, kernel):
    notebook.run_cell("x = np.ones(4, 'f4')")
    notebook.run_cell("""%%cuda_launch --device cpu
        const int BY = 2;
        __global__ void add(float* x) { x[threadIdx.x] += 3 * BY - 3; }
        int threads = x.size;
        add<<<1, threads>>>(x);
        template <typename T> __global__ void scale(T* x) { x[threadIdx.x] *= 1.75; }
    """).raise_error()
    notebook.run_cell(f"%cuda_launch {kernel} --grid 1 --block 4 --device cpu").raise_error()
    assert notebook.user_ns["x"].tolist() == [7] * 4
