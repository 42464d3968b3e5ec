"""Python runs this at its start while `%cuda_enable numba` is on, so that `!python script.py` has the switch on too.

Nothing is imported unless the script imports `numba.cuda`.
"""

import functools
import importlib
import importlib.util
import os
import sys
from typing import Any


class _AfterNumbaCuda:
    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        if name != "numba.cuda":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec and importlib.util.find_spec("cudamagic"):  # another environment's Python may lack it
            spec.loader.exec_module = functools.partial(_load_and_enable, spec.loader.exec_module)
        return spec


def _load_and_enable(load: Any, cuda: Any) -> None:
    """A script that turns on Numba's simulator is left to it."""
    load(cuda)
    from cudamagic.api import subprocesses, switches

    flags = subprocesses.inherited_flags("numba")
    if flags is not None and not sys.modules["numba"].config.ENABLE_CUDASIM:
        sys.modules["numba"].cuda = cuda  # type: ignore[attr-defined]
        switches.enable("numba", **flags)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterNumbaCuda())
    # The environment's own file of this name, if it has one, must still run.
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    _ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, _ours)
