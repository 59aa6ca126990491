import math
import shlex

import pytest

from psyke_ext.cli.main import main
from tests.support.theories import make_loan_theory


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command in a directory with loan.json, and returns (status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("psyke_ext.cli.main._PROGRESS_SECONDS", math.inf)  # stderr must not depend on the CPU load
    make_loan_theory().save("loan.json")

    def run(command):
        try:
            status = main(shlex.split(command))
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run
