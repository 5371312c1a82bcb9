"""The manual's code runs.

A page's Python blocks share a namespace, and run in an empty directory, in order with the lines of
its shell blocks that call `spectraplex`. A block that needs other hardware follows a line
`<!-- not run: the reason -->`, and is only checked for syntax.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import spectraplex as sx
from spectraplex.cli import main
from spectraplex.cli.application import app

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
BLOCK = re.compile(
    r"(?P<skip_reason><!-- not run: .+ -->\s*)?"
    r"^(?P<indent> *)```(?P<language>\w*).*\n(?P<code>(?:.*\n)*?)(?P=indent)```$",
    re.MULTILINE,
)
CALL = re.compile(r"(^|\| *)(?:\.venv/bin/)?spectraplex(?= )")
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")


def get_relative_path(path):
    return str(path.relative_to(ROOT))


def extract_code(page):
    """Yield each piece of code on the page: its language, its text and whether to run it."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        code, should_run = textwrap.dedent(block["code"]), not block["skip_reason"]
        if block["language"] == "python":
            # The padding makes a traceback name the page's own line.
            yield "python", "\n" * text.count("\n", 0, block.start("code")) + code, should_run
        elif block["language"] in ("sh", "bash", "shell"):
            for line in code.replace("\\\n", " ").splitlines():
                if CALL.search(line):
                    yield "shell", CALL.sub(r"\1spectraplex", line), should_run


def run_command(line):
    if re.search(r"[|<>]", line):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        shell = ["bash", "-o", "pipefail", "-c", line]
        return subprocess.run(shell, env=os.environ | {"PATH": path}).returncode
    # A process of its own would spend two seconds on imports.
    return main(shlex.split(line, comments=True)[1:])


@pytest.fixture
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("empty_directory")
@pytest.mark.parametrize(
    "page", sorted(page for page in PAGES if any(extract_code(page))), ids=get_relative_path
)
def test_page_runs(page):
    namespace = {"__name__": "__main__"}
    for language, code, should_run in extract_code(page):
        if language == "python":
            compiled = compile(code, page, "exec")
            if should_run:
                exec(compiled, namespace)
        elif should_run:
            assert run_command(code) == 0, code
        else:
            app.parse_args(shlex.split(code, comments=True)[1:], exit_on_error=False)


@pytest.mark.usefixtures("empty_directory")
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=get_relative_path)
def test_example_runs_and_produces_output(example, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out or os.listdir()


@pytest.mark.parametrize("page", sorted(PAGES), ids=get_relative_path)
def test_link_targets_exist(page):
    targets = LINK.findall(BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(sx.__all__) - set(re.findall(r"^::: spectraplex\.(\w+)", page, re.M)) == set()


def test_the_command_reference_is_current():
    """Only the words are compared, since Cyclopts may change its layout."""
    page = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    for section in page.split("\n## spectraplex ")[1:]:
        command = app[section.split()[0]]
        for argument in command.assemble_argument_collection(parse_docstring=True):
            words = " ".join((argument.parameter.help or "").split())
            assert words in " ".join(section.replace("\\", "").split()), (
                "run python -m spectraplex.cli.reference"
            )
    assert page.count("\n## spectraplex ") == sum(not name.startswith("-") for name in app)


def test_the_site_lists_every_page_and_no_other():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text(encoding="utf-8"))
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(listed) == sorted(pages)
