"""Runs each page's examples in order, in one empty directory.

These are its `python` blocks, and the `$ pipeseer` lines of its `console` blocks.
"""

import re
import shlex
import subprocess
import sys
from inspect import signature
from pathlib import Path

import pytest

from pipeseer import AutoClassifier, AutoRegressor

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^ *\$ (pipeseer\b(?:.*\\\n)*.*)", re.MULTILINE)


def extract_script(page):
    """Return the page as one program, in which each example stays on its line."""
    text, lines = page.read_text(encoding="utf-8"), {}
    for block in BLOCK.finditer(text):
        indent, language, body = block.groups()
        first = text.count("\n", 0, block.start(3))
        if language == "python":
            lines |= enumerate((line.removeprefix(indent) for line in body.splitlines()), first)
        elif language == "console":
            for command in COMMAND.finditer(body):
                shell = f'pipeseer() {{ {shlex.quote(sys.executable)} -m pipeseer "$@"; }}\n'
                arguments = ["bash", "-o", "pipefail", "-c", shell + command[1]]
                call = f"__import__('subprocess').run({arguments!r}, check=True)"
                lines[first + body.count("\n", 0, command.start())] = call
    return "\n".join(lines.get(number, "") for number in range(max(lines, default=-1) + 1))


def get_page_name(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_script(page)], ids=get_page_name
)
def test_examples_run(page, tmp_path):
    for optional in re.findall(
        r"^(?:from|import) (tpot|onnxruntime|mlflow)\b", extract_script(page), re.M
    ):
        pytest.importorskip(optional)
    script, directory = tmp_path / f"{page.name}.py", tmp_path / "empty"
    script.write_text(extract_script(page), encoding="utf-8")
    directory.mkdir()
    run = subprocess.run(
        [sys.executable, script],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_link_targets_exist(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_parameter_is_documented():
    for estimator_class in (AutoClassifier, AutoRegressor):
        for name in signature(estimator_class).parameters:
            assert f"\n{name} : " in estimator_class.__doc__
    text = (ROOT / "docs" / "estimators.md").read_text(encoding="utf-8")
    names = {*signature(AutoClassifier).parameters, *signature(AutoRegressor).parameters}
    assert [name for name in sorted(names) if f"| `{name}` |" not in text] == []
