"""The manual's pages, and a reader who follows the examples on one.

A block whose first line is a comment with a file name is saved under that name. Other `bash` and `python`
blocks are run. A block that needs more than this machine follows a line `<!-- run by PATH -->`, which names
what runs it instead.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests import forks
from tests.commands import ROOT

DOCS = ROOT / "docs"
TUTORIAL = DOCS / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_BLOCK = re.compile(r"^(?:<!-- run by (\S+) -->\n)?( *)```(\S*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")
_INTERPRETERS = {"bash": ["bash", "-euo", "pipefail"], "python": [sys.executable]}
_FORKING_FARM = f"""#!{sys.executable}
import runpy
runpy.run_path({forks.__file__!r})["install"]()
from farm.cli.main import main
main()
"""


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    run_by: str | None

    @property
    def file_name(self):
        named = _FILE_NAME.match(self.text)
        return named[1] if named else None

    @property
    def is_run(self):
        return self.language in _INTERPRETERS and not (self.run_by or self.file_name)


def page_id(page):
    return page.relative_to(DOCS if page.is_relative_to(DOCS) else ROOT).with_suffix("").as_posix()


def blocks(page):
    return [
        Block(language, re.sub(f"^{indent}", "", text, flags=re.MULTILINE), run_by or None)
        for run_by, indent, language, text in _BLOCK.findall(page.read_text())
    ]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def follow(page, folder):
    """Saves and runs the page's blocks in `folder`, in order. Gives all that they printed."""
    printed = ""
    for block in blocks(page):
        if block.file_name:
            (folder / block.file_name).parent.mkdir(parents=True, exist_ok=True)
            (folder / block.file_name).write_text(block.text)
        elif block.is_run:
            (folder / "example").write_text(block.text)
            status, output = run([*_INTERPRETERS[block.language], "example"], folder)
            assert status == 0, f"{block.text}\nexited with {status}:\n{output[-3000:]}"
            printed += output
    return printed


def run(command, folder):
    """The exit status and the output. Whatever the command left in the background is ended."""
    with tempfile.TemporaryDirectory() as programs, tempfile.TemporaryFile("w+") as output:
        Path(programs, "farm").write_text(_FORKING_FARM)
        Path(programs, "farm").chmod(0o755)
        path = os.pathsep.join([programs, str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = os.environ | {"PATH": path}
        start = subprocess.Popen
        if command[0] == sys.executable:
            start = forks.start
            variables["PYTHONHASHSEED"] = "0"  # That server has imported torch.
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = start(list(map(str, command)), cwd=folder, env=variables, process_group=0, **streams)
        try:
            status = process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        output.seek(0)
        return status, output.read()
