"""Asks the user for a line of a program's input: in Jupyter's input box, or at the terminal."""

import sys

from IPython.core.interactiveshell import InteractiveShell

from cudamagic.display.progress import Watcher

_END = "^D"  # Jupyter's box has no key for the end of input


def ask(shell: InteractiveShell, watcher: Watcher) -> str:
    """As `readline`, it returns "" at the end. Raises `NotImplementedError` if nobody is there, as under nbconvert."""
    if not hasattr(shell, "kernel") and not (sys.stdin and sys.stdin.isatty()):
        raise NotImplementedError
    with watcher.paused() as has_prompt:
        try:
            line = input("" if has_prompt else f"input ({_END} ends it): ")
        except EOFError:
            return ""
    return "" if line.strip() == _END else line + "\n"
