"""What only a real Jupyter kernel shows."""

import nbformat
import pytest

nbclient = pytest.importorskip("nbclient")

SLOW = "__import__('time').sleep(1.3) or 1"


@pytest.fixture(scope="module")
def run():
    client = nbclient.NotebookClient(nbformat.v4.new_notebook(), kernel_name="python3")

    def run(text):
        cell = nbformat.v4.new_code_cell(text)
        client.nb.cells.append(cell)
        return client.execute_cell(cell, len(client.nb.cells) - 1).outputs

    with client.setup_kernel():
        run("%load_ext cudamagic")
        run('%%cuda_launch\n__global__ void say(int loud) { if (loud) printf("hello\\n"); }')
        run.client = client
        yield run


def test_an_error_stops_run_all_without_a_traceback(run):
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="1089 threads"):
        run("%cuda_launch say<<<1, dim3(33, 33)>>>(0)")
    card, error = run.client.nb.cells[-1].outputs
    assert "Failed" in card.data["text/html"]
    (line,) = error.traceback
    assert line.startswith("Stopped by block-too-large: ")


def test_progress_shows_after_a_second_and_gives_way_to_the_result(run, monkeypatch):
    seen = []
    process = run.client.process_message
    monkeypatch.setattr(run.client, "process_message", lambda *given: seen.append(given[0]) or process(*given))
    (card,) = run(f"%cuda_launch say --grid ({SLOW}) --block 1 --args 0")
    shown = [message["content"]["data"]["text/html"] for message in seen if "display" in message["msg_type"]]
    assert "<progress" in shown[0]
    assert "Ran" in card.data["text/html"]


def test_the_result_stays_below_what_was_printed(run):
    progress, printed, card = run(f"%cuda_launch say --grid ({SLOW}) --block 1 --args 1")
    assert (progress.data["text/html"], printed.text) == ("", "hello\n")
    assert "Ran" in card.data["text/html"]


def test_a_deleted_helper_cells_names_are_gone(run):
    kernel = run.client.kc

    def status(text, **metadata):
        """JupyterLab sends this metadata with each cell."""
        content = {"code": f"%%cuda_launch\n{text}", "silent": False, "stop_on_error": False}
        request = kernel.session.msg("execute_request", content, metadata=metadata)
        kernel.shell_channel.send(request)
        return run.client.wait_for_reply(request["header"]["msg_id"])["content"]["status"]

    user = "__global__ void get(int* x) { *x = one(); }"
    assert status("__device__ int one() { return 1; }", cellId="helper") == "ok"
    assert status(user, cellId="user", deletedCells=["other"]) == "ok"
    assert status(user, cellId="user", deletedCells=["helper"]) == "error"
