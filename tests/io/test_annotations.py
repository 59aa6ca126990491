"""Comments, units and totals are skipped, and every record that may be data is retained."""

from pathlib import Path

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.io.dialect import TableDialect
from psyke_ext.io.tables import read_chunks, read_table

FIRMS = "firm,staff,risk\nAcme,10,low\nBolt,20,high\nCore,5,low\n"
FLOWERS = "5.1,3.5,setosa\n4.9,3,setosa\n7,3.2,versicolor\n6.4,3.2,versicolor\n"


@pytest.fixture
def write_csv(tmp_path):
    def write(content: str) -> Path:
        path = tmp_path / "table.csv"
        path.write_text(content, "utf-8")
        return path

    return write


def read_for_prediction(path: Path, column: str) -> list[float]:
    return pd.concat(read_chunks(path, TableDialect(), [px.Feature(column)]))[column].tolist()


@pytest.mark.parametrize("last_row", ["Total,7,high", "Total,35,high", "sum,7,"])
def test_a_last_firm_called_total_is_a_row(write_csv, last_row):
    with pytest.warns(px.PsykeWarning, match="line 5 is read as a data row"):
        assert len(read_table(write_csv(FIRMS + last_row), TableDialect(), ["risk"])) == 4


@pytest.mark.parametrize("chunk_cells", [3, 9, 1000])
def test_column_sums_are_skipped_in_training_and_get_a_prediction(write_csv, monkeypatch, chunk_cells):
    monkeypatch.setattr("psyke_ext.io.tables.CHUNK_CELLS", chunk_cells)
    path = write_csv(FIRMS + "Grand total:,35,\n")
    with pytest.warns(px.PsykeWarning, match="line 5 holds totals"):
        assert read_table(path, TableDialect(), ["risk"])["staff"].tolist() == [10, 20, 5]
    with pytest.warns(px.PsykeWarning, match="line 5 is read as a data row"):
        assert read_for_prediction(path, "staff") == [10, 20, 5, 35]


def test_total_in_a_numeric_column_is_never_a_row(write_csv):
    with pytest.warns(px.PsykeWarning, match="line 4 holds totals"):
        assert read_for_prediction(write_csv("id,staff\n1,10\n2,20\nTotal,30\n"), "staff") == [10, 20]


@pytest.mark.parametrize("record", ["#1 Auto,10", "#1 Auto", "#Auto,low", "# Auto,10", "#1 Auto,10,low,extra"])
def test_a_malformed_row_that_starts_with_a_hash_is_an_error(write_csv, record):
    with pytest.raises(px.DataError, match="line 5 has . cell"):
        read_for_prediction(write_csv(f"{FIRMS}{record}\n"), "staff")


def test_comments_are_skipped(write_csv):
    path = write_csv(FIRMS + "#checked\n# checked, and signed\n#1 Auto,8,low\n")
    with pytest.warns(px.PsykeWarning, match="line 6 holds a comment"):
        assert read_for_prediction(path, "staff") == [10, 20, 5, 8]


def test_a_data_row_above_the_header_is_an_error(write_csv):
    with pytest.raises(px.DataError, match="line 1 looks like a data row, but the header is on line 2"):
        read_for_prediction(write_csv("Zinc,3,low\n" + FIRMS), "staff")
    assert read_for_prediction(write_csv("Year,2024,final\n\n" + FIRMS), "staff") == [10, 20, 5]


@pytest.mark.parametrize("units", ["-,-,class", "cm,cm,", "[cm],(furlongs),-", "cm,-,name", "numeric,numeric,nominal"])
def test_a_units_row_is_skipped(write_csv, units):
    expected = read_table(write_csv(f"length,width,species\n{FLOWERS}"), TableDialect(), ["species"])
    path = write_csv(f"length,width,species\n{units}\n{FLOWERS}")
    with pytest.warns(px.PsykeWarning, match="line 2 holds units"):
        pd.testing.assert_frame_equal(read_table(path, TableDialect(), ["species"]), expected)
    with pytest.warns(px.PsykeWarning, match="line 2 holds units"):
        assert read_for_prediction(path, "length") == expected["length"].tolist()


@pytest.mark.parametrize("first_row", ["-,-,setosa", "NA,NA,virginica", ",,virginica", "-,3,class"])
def test_a_first_row_with_missing_values_is_data(write_csv, first_row):
    assert len(read_table(write_csv(f"length,width,species\n{first_row}\n{FLOWERS}"), TableDialect(), ["species"])) == 5


def test_a_data_row_is_not_the_header_when_no_column_name_is_expected(write_csv):
    with pytest.raises(px.DataError, match="line 1 holds numbers; the file seems to have no header"):
        read_table(write_csv(FLOWERS), TableDialect(), [])
    with pytest.warns(px.PsykeWarning, match="line 1 is read as the header"):
        assert list(read_table(write_csv("firm,2023\nAcme,10\n"), TableDialect(), [])) == ["firm", "2023"]


@pytest.mark.parametrize("header", ["x0;x1\n", ""])
def test_decimal_commas_are_not_separators_when_no_column_name_is_expected(write_csv, header):
    table = read_table(write_csv(f"{header}5,1;3,5\n4,9;3,2\n"), TableDialect(has_header=bool(header)), [])
    assert table.to_dict("list") == {"x0": [5.1, 4.9], "x1": [3.5, 3.2]}
