import subprocess
import sys
from pathlib import Path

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
