import subprocess
import sys

import pytest

import psyke_ext as px
from psyke_ext.cli.main import main
from psyke_ext.formats import registry as formats
from tests.support.engine_assertions import assert_all_formats_agree
from tests.support.tariff_cases import build_tariff_cases
from tests.support.theories import make_boundary_rows, make_loan_theory

EXTENSIONS = [extension for entry in formats.FORMATS for extension in entry.extensions]


def test_names_and_extensions_are_unique():
    assert len({entry.name for entry in formats.FORMATS}) == len(formats.FORMATS)
    assert len(set(EXTENSIONS)) == len(EXTENSIONS)


def test_the_registry_loads_no_large_library():
    script = "import sys, psyke_ext.formats.registry; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "pandas", "sklearn", "rdflib", "pyoxigraph"}.intersection(loaded)


@pytest.mark.parametrize("name", ["data.csv", "t.xyz", "t"])
def test_an_unknown_extension_is_an_error_that_lists_the_formats(name, tmp_path):
    path = tmp_path / name
    path.write_text("x\n1\n")
    with pytest.raises(px.ParameterError, match="the extension must be one of") as caught:
        make_loan_theory().save(path)
    assert all(f"{extension} " in str(caught.value) for extension in EXTENSIONS if extension != ".owx")
    assert path.read_text() == "x\n1\n"


@pytest.mark.parametrize("name", ["data.csv", "t"])
def test_json_under_an_unknown_extension_loads(name, tmp_path):
    (tmp_path / name).write_text(make_loan_theory().to_json(), "utf-8")
    assert px.Theory.load(tmp_path / name) == make_loan_theory()


def test_owl_xml_is_not_written(tmp_path, capsys):
    with pytest.raises(px.ParameterError, match="OWL/XML is read but not written"):
        make_loan_theory().save(tmp_path / "t.owx")
    make_loan_theory().save(tmp_path / "t.json")
    assert main(["export", str(tmp_path / "t.json"), "-o", str(tmp_path / "t.OWX")]) == 2
    assert "OWL/XML is read but not written" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["t.json"]


def test_a_format_is_one_entry_and_may_be_binary(tmp_path, monkeypatch):
    utf16_format = formats.TheoryFormat(
        "wide",
        (".wide",),
        "JSON in UTF-16",
        write=lambda theory, options: theory.to_json().encode("utf-16"),
        read=lambda content: px.Theory.from_json(content.decode("utf-16")),
    )
    monkeypatch.setattr(formats, "FORMATS", (*formats.FORMATS, utf16_format))
    make_loan_theory().save(tmp_path / "t.WIDE")
    assert (tmp_path / "t.WIDE").read_text("utf-16") == make_loan_theory().to_json()
    assert px.Theory.load(tmp_path / "t.WIDE") == make_loan_theory()
    assert ".wide (JSON in UTF-16)" in formats.describe_formats()


@pytest.mark.parametrize(("theory", "X"), build_tariff_cases(2, make_boundary_rows))
def test_every_format_supports_lookups_and_products(theory, X, tmp_path):
    assert_all_formats_agree(theory, X, tmp_path)
