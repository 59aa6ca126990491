"""Cells with units of measurement, formula errors and several Unicode forms."""

import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import psyke_ext as px
from psyke_ext.io.dialect import TableDialect
from psyke_ext.io.tables import read_chunks, read_table


@pytest.fixture
def read_column(tmp_path):
    def read(cells, name="x", features=(), **dialect):
        path = tmp_path / "table.csv"
        path.write_text(f"{name}\ty\n" + "".join(f"{cell}\t1\n" for cell in cells), "utf-8")
        return read_table(path, TableDialect(**dialect), ["y"], features)[name].tolist()

    return read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["187 mm", "190mm", "NA", "0", "-3.5\u00a0MM"], [187, 190, np.nan, 0, -3.5]),
        (["1,5 kg", "1.200,25 kg"], [1.5, 1200.25]),
        (["1 year", "2 years", "3 yrs."], [1, 2, 3]),
        (["21.5 °C", "−4°C"], [21.5, -4]),
    ],
)
def test_numbers_with_a_unit(read_column, cells, expected):
    np.testing.assert_array_equal(read_column(cells), expected)


@pytest.mark.parametrize(
    "cells", [["1st", "2nd"], ["80s", "90s"], ["4G", "5G"], ["12 Main", "3 Main"], ["1-2 kg", "x"]]
)
def test_categories_that_start_with_a_digit_stay_text(read_column, cells):
    assert read_column(cells) == cells


@pytest.mark.parametrize("dialect", [{"literal_columns": ["x"]}, {"infers_units": False}])
def test_units_stay_text_in_a_declared_category_and_for_a_model(read_column, dialect):
    assert read_column(["36 months", "60 months"], **dialect) == ["36 months", "60 months"]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("x", ["187 mm", "19 cm"], "line 3, column 'x': '19 cm' has the unit cm, but the column has the unit mm"),
        ("x", ["187 mm", "19"], "line 3, column 'x': '19' has no unit, but the column has the unit mm"),
        ("length_mm", ["18 cm", "19 cm"], "line 2, .* has the unit cm, but the column has the unit mm"),
        ("length (m)", ["18 cm"], "line 2, .* has the unit cm, but the column has the unit m;"),
    ],
)
def test_mixed_units_are_an_error(read_column, name, cells, message):
    with pytest.raises(px.DataError, match=message):
        read_column(cells, name)


@pytest.mark.parametrize("cells", [("1 mm", "2 cm"), ("1 mm", "2"), ("1", "2 cm")])
def test_mixed_units_are_found_across_chunks(tmp_path, monkeypatch, cells):
    monkeypatch.setattr("psyke_ext.io.tables.CHUNK_CELLS", 1)
    (path := tmp_path / "table.csv").write_text("\n".join(["x_mm", *cells]))
    with pytest.raises(px.DataError, match="line 3, column 'x_mm'"):
        list(read_chunks(path, TableDialect(), [px.Feature("x_mm")]))


def test_a_unit_that_a_theory_cannot_confirm_is_reported(read_column):
    with pytest.warns(px.PsykeWarning, match="column 'x' is in cm"):
        assert read_column(["18 cm"], features=[px.Feature("x")]) == [18]


@pytest.mark.parametrize("features", [[], [px.Feature("x")], [px.Feature("x", "categorical", (1, 2))]])
def test_a_formula_error_is_an_error_in_a_workbook_and_in_csv(tmp_path, read_column, features):
    with xlsxwriter.Workbook(path := tmp_path / "table.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        sheet.write_formula("A4", "=NA()", None, "#N/A")
        sheet.write_formula("A5", "=1/0", None, "#DIV/0!")
        sheet.write_column("B1", ["y", 1, 1, 1, 1])
    message = "line 5, column 'x': '#DIV/0!' is a formula error"
    with pytest.raises(px.DataError, match=message):
        read_table(path, TableDialect(), ["y"], features)
    with pytest.raises(px.DataError, match=message):
        read_column([1, 2, "#N/A", "#DIV/0!"], features=features)
    table = read_table(path, TableDialect(missing=["#N/A", "#DIV/0!"]), ["y"], features)
    assert pd.isna(table["x"]).tolist() == [False, False, True, True]


def test_canonically_equivalent_texts_are_one_category(read_column):
    assert read_column(["Zürich", unicodedata.normalize("NFD", "Zürich")]) == ["Zürich", "Zürich"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_encodings_are_read_in_a_compressed_file(tmp_path, encoding):
    (path := tmp_path / "table.csv.gz").write_bytes(gzip.compress("größe,y\r\n1,2\r\n".encode(encoding)))
    assert read_table(path, TableDialect(), ["y"]).to_dict("list") == {"größe": [1], "y": [2]}


def test_a_padded_category_takes_precedence_over_a_missing_value(read_column):
    feature = px.Feature("x", "categorical", (" ?", " clerk", "Na"))
    values = read_column([" ?", " clerk", "NA"], features=[feature])
    assert values[:2] == [" ?", " clerk"]
    assert pd.isna(values[2])
