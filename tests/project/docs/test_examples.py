"""Runs the commands and the Python examples in README.md and docs/, each page in a folder of its own.

A block's language says what happens to it:

- `console`: each `$ command` runs in bash. It must exit with 0, or with N if it ends in `# exits N`, and print the
  lines below it, if there are any. White space is loose, and `...` matches anything.
- `python` runs, and `pycon` is a doctest. A page's blocks share one namespace.
- Any language with `title="NAME"` is written to that file.
- `sh` is for installs and servers, and doesn't run.

`<!-- needs: clang-22 triton -->` on the line before a block skips it where such a program or module is missing.
"""

import doctest
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from roc_cli.main import COMMANDS
from tests.support.command import ROOT, output

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(?: *<!-- needs: ([^\n]*?) -->\n+)?( *)```(\w*)([^\n]*)\n(.*?)^\2```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

# Takes blocks one a line, and answers each with a line on a pipe of its own.
INTERPRETER = """
import doctest, json, os, sys, traceback, types
module = sys.modules["page"] = types.ModuleType("page")
answers = os.fdopen(int(sys.argv[1]), "w")
for line in sys.stdin:
    language, text, path = json.loads(line)
    problems = []
    try:
        if language == "python":
            with open(path, "w") as file:
                file.write(text)
            exec(compile(text, path, "exec"), vars(module))
        else:
            test = doctest.DocTestParser().get_doctest(text, vars(module), path, path, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            runner.run(test, out=problems.append, clear_globs=False)
            vars(module).update(test.globs)
    except BaseException:
        problems.append(traceback.format_exc())
    print(json.dumps("".join(problems)), file=answers, flush=True)
"""


class Block(NamedTuple):
    line: int
    language: str
    title: str | None
    needs: list[str]
    text: str


def blocks(page):
    text = page.read_text()
    for match in BLOCK.finditer(text):
        title = re.search(r'title="(.+?)"', match[4])
        line = text.count("\n", 0, match.start(3)) + 1
        yield Block(line, match[3], title and title[1], (match[1] or "").split(), textwrap.dedent(match[5]))


def is_available(need):
    return shutil.which(need) or (need.isidentifier() and importlib.util.find_spec(need))


class Session:
    """A user who follows one page."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {"PATH": os.pathsep.join((sysconfig.get_path("scripts"), os.environ["PATH"]))}
        self.environment.pop("FORCE_COLOR", None)
        self.python = self.answers = None
        shutil.copytree(ROOT / "examples", folder / "examples")

    def run_command(self, command, expected=""):
        options = {"cwd": self.folder, "env": self.environment, "text": True, "timeout": 300}
        done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        status = re.search(r"# exits (\d+)$", command)
        assert done.returncode == (int(status[1]) if status else 0), f"$ {command}\n{done.stdout}"
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        matches = doctest.OutputChecker().check_output(expected, done.stdout, flags)
        assert matches or not expected.strip(), f"$ {command}\n{done.stdout}\nThe page has:\n{expected}"

    def run_python(self, block):
        if self.python is None:
            reader, writer = os.pipe()
            options = {"cwd": self.folder, "env": self.environment, "text": True, "pass_fds": [writer]}
            self.python = subprocess.Popen(
                [sys.executable, "-c", INTERPRETER, str(writer)], stdin=subprocess.PIPE, **options
            )
            os.close(writer)
            self.answers = os.fdopen(reader)
        path = str(self.folder / f"line_{block.line}.py")
        print(json.dumps([block.language, block.text, path]), file=self.python.stdin, flush=True)
        problem = json.loads(self.answers.readline() or '"Python died"')
        assert not problem, problem

    def close(self):
        if self.python is not None:
            self.python.kill()
            self.python.communicate()
            self.answers.close()


@pytest.fixture
def session(tmp_path):
    user = Session(tmp_path)
    yield user
    user.close()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, session):
    missing = set()
    for block in blocks(page):
        if lacking := {need for need in block.needs if not is_available(need)}:
            missing |= lacking
        elif block.title:
            (session.folder / block.title).parent.mkdir(parents=True, exist_ok=True)
            (session.folder / block.title).write_text(block.text)
        elif block.language == "console":
            assert block.text.startswith("$ "), f"line {block.line}: a console block begins with a command"
            for command, expected in COMMAND.findall(block.text):
                session.run_command(command, expected)
        elif block.language in ("python", "pycon"):
            session.run_python(block)
        elif block.language in ("", "sh", "bash", "shell"):
            assert not re.search(r"^(\$ )?roc (?!.*--scheduler)", block.text, re.MULTILINE), (
                f"line {block.line} isn't run"
            )
    if missing:
        pytest.skip(f"the rest passed, but some blocks need {', '.join(sorted(missing))}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not Path(page.parent, target).exists()] == []


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_examples_in_help(command, session):
    examples = output(*command.split(), "--help").partition("Example")[2].partition("\n\n")[0]
    lines = re.findall(r"^ +(roc (?:.*\\\n)*.*)", examples, re.MULTILINE)
    assert lines
    for line in lines:
        session.run_command(line)
