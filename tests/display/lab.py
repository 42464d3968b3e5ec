"""A private JupyterLab on the loopback interface, and Chromium to look at it."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat

EXTENSION = Path(__file__).parents[2] / "labextension"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_BOX = """(card, text) => {
    const nodes = document.createTreeWalker(card, NodeFilter.SHOW_TEXT), range = document.createRange();
    while (nodes.nextNode() && !nodes.currentNode.data.includes(text));
    const start = nodes.currentNode.data.indexOf(text);
    range.setStart(nodes.currentNode, start);
    range.setEnd(nodes.currentNode, start + text.length);
    return range.getBoundingClientRect().toJSON();
}"""


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


class Tab:
    """A notebook that is open in JupyterLab. Its last cell is for typing in."""

    def __init__(self, page, path):
        self.page, self._path = page, path
        self.cell = page.locator(".jp-CodeCell").last
        self.editor = self.cell.locator(".cm-content")

    def run_all(self):
        """Each cell is run, even after one that fails."""
        self.page.get_by_text("| Idle").wait_for()
        for cell in self.page.locator(".jp-CodeCell").all()[:-1]:
            cell.locator(".cm-content").focus()
            self.page.keyboard.press("Control+Enter")
            self.wait(cell)

    def wait(self, cell):
        cell.locator(".jp-InputPrompt", has_text=re.compile(r"\d")).wait_for()

    def write(self, text):
        self.editor.focus()
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(text)

    def start(self, text=None):
        """Runs the last cell, as it is or with this text, and does not wait for its end."""
        prompt = self.cell.locator(".jp-InputPrompt")
        before = prompt.inner_text()
        if text is not None:
            self.write(text)
        self.editor.press("Control+Enter")
        prompt.filter(has_not_text=before).wait_for()

    def run(self, text=None):
        self.start(text)
        self.wait(self.cell)

    @property
    def text(self):
        return "\n".join(self.editor.locator(".cm-line").all_text_contents())

    def save(self):
        with self.page.expect_response(
            lambda response: response.request.method == "PUT" and "/contents/" in response.url
        ):
            self.page.keyboard.press("Control+s")
        return nbformat.read(self._path, 4)


class Lab:
    def __init__(self, folder, url, token):
        self._folder, self._url, self._token = folder, url, token

    def open(self, page, notebook, theme):
        """Returns once every cell is drawn. The outputs that `notebook` already has are not trusted."""
        settings = {
            "apputils-extension/themes": {"theme": f"JupyterLab {theme}"},
            "notebook-extension/tracker": {"windowingMode": "none"},  # else cells out of view are not drawn
        }
        for name, values in settings.items():
            path = self._folder / "lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        path = self._folder / f"{theme}.ipynb"
        notebook = nbformat.from_dict(notebook)
        notebook.metadata["title"] = theme  # trust goes by content
        nbformat.write(notebook, path)
        page.set_default_timeout(120_000)
        page.goto(f"{self._url}doc/tree/{path.name}?token={self._token}")
        page.locator(".jp-Cell").nth(len(notebook.cells) - 1).locator(".cm-content").wait_for()
        page.locator("#jupyterlab-splash").wait_for(state="detached")
        return Tab(page, path)

    def export(self, page, theme):
        """Shows what File > Save and Export > HTML makes of the notebook that was opened with `theme`."""
        response = page.request.get(f"{self._url}nbconvert/html/{theme}.ipynb?sanitize_html=true&token={self._token}")
        page.route("**/*", lambda route: route.abort())  # its scripts come from the web
        page.set_content(response.text())


@contextlib.contextmanager
def jupyterlab(folder):
    token = secrets.token_hex()
    shutil.copytree(EXTENSION, folder / "labextensions/cudamagic")  # an editable install has an older copy
    homes = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"), str(folder))
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        f"--IdentityProvider.token={token}",
        f"--ServerApp.root_dir={folder}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    with open(folder / "server.log", "w") as log:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, env=os.environ | homes, stdout=log, stderr=log)
    try:
        announcement = folder / f"jpserver-{server.pid}.json"
        while "is running at" not in (folder / "server.log").read_text():
            assert server.poll() is None, (folder / "server.log").read_text()
            time.sleep(0.1)
        yield Lab(folder, json.loads(announcement.read_text())["url"], token)
    finally:
        server.terminate()
        server.wait()


def box_of(card, text):
    """Where `text` is first drawn in `card`."""
    return card.evaluate(_BOX, text)
