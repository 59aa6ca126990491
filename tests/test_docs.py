"""Run the examples of every page, in order, in one directory for each page.

A `pycon` block is a doctest. In a `console` block, a line that starts with $ is a command, and the lines after it are
what it prints. A block whose first line is a comment with a file name is saved as that file.
"""

import doctest
import re
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from sklearn.datasets import load_iris

from psyke_ext.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("[to]*ies/README.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_command(command, capsys):
    program, *arguments = shlex.split(command.replace("\\\n", " "))
    if program != "psyke-ext":
        return subprocess.run([program, *arguments], capture_output=True, encoding="utf-8", check=True).stdout
    capsys.readouterr()
    assert main(arguments) in (0, 1), capsys.readouterr().err
    return capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys, swipl):
    monkeypatch.chdir(tmp_path)
    for directory in {path.parent for path in ROOT.glob("[to]*ies/README.md")}:
        shutil.copytree(directory, directory.name)
    iris = load_iris(as_frame=True)
    iris.data.assign(species=iris.target_names[iris.target]).to_csv("iris.csv", index=False)
    names = {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if title := re.match(r"[%#] (\w+\.\w+)\n", block):
            Path(title[1]).write_text(block, "utf-8")
        elif language == "pycon":
            test, report = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0), []
            doctest.DocTestRunner(optionflags=FLAGS).run(test, out=report.append, clear_globs=False)
            assert not report, "".join(report)
            names = test.globs
        elif language == "console":
            for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                printed = run_command(command, capsys)
                assert not expected or doctest.OutputChecker().check_output(expected, printed, FLAGS), (
                    f"{command}\n{printed}"
                )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def read_prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchors that GitHub gives the headings. A repeated one gets the suffix -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{anchor}-{index}" if index else anchor for anchor, count in counts.items() for index in range(count)}
