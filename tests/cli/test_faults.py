import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from psyke_ext.io.theories import MAX_THEORY_BYTES

COMMAND = [sys.executable, "-c", "from psyke_ext.cli.main import main; raise SystemExit(main())"]
HEADER, ROW = "income,age,job,has home\n", "60,30,clerk,true\n"


@pytest.fixture(autouse=True)
def default_java(monkeypatch):
    """Start Java as for a user, without the options that the other tests set."""
    monkeypatch.delenv("JAVA_TOOL_OPTIONS")


def wait_until(condition):
    for _ in range(2400):
        with suppress(psutil.Error):
            if result := condition():
                return result
        time.sleep(0.05)
    pytest.fail("the condition did not hold before the timeout")


def start_command(arguments, **kwargs):
    """Start the command with the default SIGINT handler, since a child inherits a shell's ignored signals."""
    return subprocess.Popen(
        [*COMMAND, *arguments.split()], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **kwargs
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_terminates_java_and_preserves_the_old_file(run, signal_number):
    Path("rows.csv").write_text(HEADER + ROW * 3000)
    Path("out.csv").write_text("old")
    with start_command("predict loan.json rows.csv --engine pellet -o out.csv", stderr=subprocess.PIPE) as command:
        java = wait_until(
            lambda: [p for p in psutil.Process(command.pid).children(recursive=True) if p.name() == "java"]
        )
        command.send_signal(signal_number)
        assert (command.wait(60), command.stderr.read()) == (128 + signal_number, b"")
    wait_until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in java))
    assert {path.name for path in Path().iterdir()} == {"loan.json", "rows.csv", "out.csv"}
    assert Path("out.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "delay", "signal_number"),
    [
        ("query loan.json repeat,fail", 0.5, signal.SIGINT),
        ("query loan.json repeat,fail", 8, signal.SIGINT),
        ("predict loan.json rows.csv --engine tuprolog -o out.csv", 8, signal.SIGTERM),
    ],
)
def test_an_interrupt_stops_the_embedded_prolog_quietly(run, arguments, delay, signal_number):
    Path("rows.csv").write_text(HEADER + ROW * 100_000)
    with start_command(arguments, stderr=subprocess.PIPE, text=True) as command:
        wait_until(lambda: any("libjvm" in part.path for part in psutil.Process(command.pid).memory_maps()))
        time.sleep(delay)
        command.send_signal(signal_number)
        assert command.wait(45) == 128 + signal_number, command.stderr.read()
        assert [line for line in command.stderr if not line.startswith("[")] == []
    assert {path.name for path in Path().iterdir()} == {"loan.json", "rows.csv"}


SIGNAL_AT_THREAD_START = """
import signal, sys, threading
from psyke_ext.cli.main import main
from psyke_ext.engines.prolog.tuprolog import TuPrologBackend

def start_and_signal(thread, start=threading.Thread.start):
    start(thread)
    signal.raise_signal(signal.SIGTERM)

def match_rows(*arguments, match_rows=TuPrologBackend.match_rows):
    matches = match_rows(*arguments)
    threading.Thread.start = start_and_signal  # for the second batch, when Java has loaded its classes
    return matches

TuPrologBackend.batch_size = 1
TuPrologBackend.match_rows = match_rows
sys.exit(main("predict loan.json rows.csv --engine tuprolog".split()))
"""


def test_a_signal_while_a_prolog_thread_starts_exits_quietly(run):
    Path("rows.csv").write_text(HEADER + ROW * 2)
    result = subprocess.run([sys.executable, "-c", SIGNAL_AT_THREAD_START], capture_output=True, text=True)
    assert result.returncode == 128 + signal.SIGTERM, result.stderr
    assert [line for line in result.stderr.splitlines() if not line.startswith("[")] == []


def test_a_full_disk_preserves_the_old_file(run, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would truncate cached bytecode too
    Path("out.pl").write_text("old")
    result = subprocess.run(
        [*COMMAND, "export", "loan.json", "-o", "out.pl"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (2, "psyke-ext: error: out.pl: File too large\n")
    assert {path.name: path.read_text() for path in Path().glob("*.p*")} == {"out.pl": "old"}


def test_files_that_exceed_the_limits_are_rejected(run):
    with Path("huge.json").open("wb") as file:
        file.truncate(MAX_THEORY_BYTES + 1)
    Path("deep.json").write_text("[" * 100_000)
    Path("wide.csv").write_text(",".join(map(str, range(10_001))) + "\n")
    assert "50 MB at most" in run("export huge.json")[2]
    assert run("export deep.json")[0] == 2
    assert "the limit is 10,000" in run("extract wide.csv --target 1")[2]
