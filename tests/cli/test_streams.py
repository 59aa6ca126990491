"""Each row gets one prediction, and no output is truncated or overwrites an input."""

import csv
import io
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

import psyke_ext as px

COMMAND = [sys.executable, "-c", "from psyke_ext.cli.main import main; raise SystemExit(main())"]
HEADER = "income,age,job,has home\n"
GRANTED_ROW = "60,30,clerk,true\n"


@pytest.mark.parametrize("empty", [",,,\n", "-,-,-,-\n", "---,–,,\n"])
def test_a_blank_row_gets_a_prediction_and_a_warning(run, empty):
    Path("rows.csv").write_text(HEADER + empty + GRANTED_ROW + "\n" + empty + GRANTED_ROW + ",,,\n")
    status, out, err = run("predict loan.json rows.csv")
    assert (status, out.split()) == (0, ["loan", "deny", "grant", "deny", "grant", "deny"])
    assert "line 2 has no value that the rules use, nor have 2 more" in err
    assert run("explain loan.json rows.csv --row 2")[1].startswith("loan = 'grant'")


def save_binary_theory(positive):
    rules = [px.Rule([px.Interval("x", 0)], px.Label(positive)), px.Rule([], px.Label("no"))]
    px.Theory(rules, px.Schema([px.Feature("x")], "y", (positive, "no"))).save("t.json")


def test_an_empty_line_in_a_single_column_file_is_a_row(run):
    save_binary_theory("yes")
    Path("rows.csv").write_text("x\n1\n\n1\n\n")
    _, out, err = run("predict t.json rows.csv")
    assert out.split() == ["y", "yes", "no", "yes"]
    assert "line 3 has no value" in err


@pytest.mark.parametrize("label", ["a\rb", "a\nb", "a\r\nb", 'a,"b"'])
def test_no_label_splits_a_row(run, label):
    save_binary_theory(label)
    Path("rows.csv").write_text("x\n1\n0\n")
    out = run("predict t.json rows.csv --show-rule")[1]
    assert list(csv.reader(io.StringIO(out, newline=""))) == [["y", "rule"], [label, "1"], ["no", "2"]]


@pytest.mark.parametrize(
    "command",
    [
        "predict loan.json - -o",
        "extract - --target job -o",
        "report - --target job -o",
        "export loan.json --rows - -o",
        "diff loan.json loan.json - -o",
        "compare - --target job -o",
        "study - --target job --checkpoint",
        "synthesize - --target job -o",
    ],
)
def test_the_file_on_standard_input_is_never_overwritten(run, monkeypatch, command):
    Path("rows.txt").write_text(HEADER + GRANTED_ROW)
    with Path("rows.txt").open() as file:
        monkeypatch.setattr("sys.stdin", file)
        status, _, err = run(f"{command} rows.txt")
    assert (status, Path("rows.txt").read_text()) == (2, HEADER + GRANTED_ROW)
    assert "it is an input" in err


def test_a_pipe_is_written_to_and_not_replaced(run):
    Path("rows.csv").write_text(HEADER + GRANTED_ROW)
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert run("predict loan.json rows.csv -o pipe")[0] == 0
        assert pipe.read() == "loan\ngrant\n"


@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_a_full_disk_behind_standard_output_is_an_error(run, unbuffered):
    Path("rows.csv").write_text(HEADER + GRANTED_ROW * 300)
    with Path("out.csv").open("w") as out:
        result = subprocess.run(
            [*COMMAND, "predict", "loan.json", "rows.csv"],
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert (result.returncode, result.stderr) == (2, "psyke-ext: error: [Errno 27] File too large\n")
