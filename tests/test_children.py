import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from cudamagic import children


def test_a_child_imports_the_checkout_that_its_parent_did(tmp_path, monkeypatch):
    (tmp_path / "cudamagic").mkdir()
    (tmp_path / "cudamagic" / "__init__.py").write_text("")
    (tmp_path / "whence.py").write_text("import cudamagic; print(cudamagic.__path__[0])")
    package = Path(children.__file__).resolve().parent
    monkeypatch.chdir(package.parent)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path)])
    printed, _ = children.start("whence", stdout=subprocess.PIPE).communicate(timeout=60)
    assert printed.decode().strip() == str(package)


def test_a_temporary_folder_goes_with_a_killed_process(tmp_path):
    (place := tmp_path / "a b $c").mkdir()
    (place / "other").write_text("")
    code = "from cudamagic.children import *; f = TemporaryFolder(); print(f.name, flush=True); input()"
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(place)}, **streams) as owner:
        Path(owner.stdout.readline().strip(), "file").write_text("")
        owner.kill()
    deadline = time.monotonic() + 60
    while len(list(place.iterdir())) > 1 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [each.name for each in place.iterdir()] == ["other"]


def test_a_temporary_folder_leaves_no_process():
    before = set(psutil.Process().children())
    with children.TemporaryFolder() as folder:
        assert Path(folder).is_dir()
    assert not Path(folder).exists() and set(psutil.Process().children()) <= before
