import subprocess
import sys

import pytest

import psyke_ext as px

HELP = "from psyke_ext.cli.main import main\ntry: main(['extract', '--help'])\nexcept SystemExit: pass"
LOAD_THEORY = (
    "import psyke_ext as px\npx.Theory.from_json(px.Theory([px.Rule([], px.Constant(1))], px.Schema()).to_json())"
)


@pytest.mark.parametrize(
    ("code", "forbidden_modules"),
    [
        ("from psyke_ext import *", {"jpype", "tuprolog", "numba", "matplotlib"}),
        ("from psyke_ext import Theory, PrologEngine", {"sklearn"}),
        (LOAD_THEORY, {"sklearn", "scipy"}),
        (HELP, {"sklearn", "pandas"}),
    ],
)
def test_heavy_packages_load_only_when_needed(code, forbidden_modules):
    script = f"{code}\nimport sys; print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "psyke_ext" in loaded_modules
    assert not forbidden_modules & set(loaded_modules)


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(px, "Nothing")
