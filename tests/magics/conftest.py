from typing import NamedTuple

import pytest
from IPython.utils.capture import capture_output


class Shown(NamedTuple):
    error: BaseException | None
    stdout: str
    texts: list[str]
    cards: list[str]

    @property
    def text(self):
        return "\n".join(self.texts)


@pytest.fixture
def cell(notebook):
    """Runs a cell, and returns what it showed. Afterwards the settings are as they were."""
    magics = notebook.magics_manager.registry["CudaMagics"]
    settings = magics.trait_values(config=True)

    def run(text):
        with capture_output() as captured:
            result = notebook.run_cell(text)
        results = [each.data for each in captured.outputs if "text/html" in each.data]  # without the pictures
        texts, cards = ([each[kind] for each in results] for kind in ("text/plain", "text/html"))
        return Shown(result.error_before_exec or result.error_in_exec, captured.stdout, texts, cards)

    run("x = np.ones(64, np.float32); n = x.size")
    yield run
    for name, value in settings.items():
        setattr(magics, name, value)
