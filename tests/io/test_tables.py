import gzip

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.io.dialect import TableDialect
from psyke_ext.io.tables import read_chunks, read_table

CLEAN = "size,town,sold\n1250.5,Oslo,true\n,Bern,false\n-3,,true\n"
EXPECTED = pd.DataFrame({"size": [1250.5, np.nan, -3], "town": ["Oslo", "Bern", np.nan], "sold": [True, False, True]})


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, features=(), name="table.csv", **dialect):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, TableDialect(**dialect), ["sold"], features)

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " | "),
        CLEAN.replace(",", ";").replace("1250.5", "1.250,5"),
        CLEAN.replace("1250.5", '"$1,250.50"').replace("-3", "−3"),
        "Sales, by town\nsold\n\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN + ",,\n\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("sold", " SOLD ").replace("true", "TRUE", 1),
        CLEAN.replace("\n,", "\n?,").replace(",,", ",N/A,"),
        CLEAN.replace("-3", "size,town,sold\n# checked\n-3"),
    ],
)
def test_a_messy_file_equals_the_clean_one(read_content, text):
    pd.testing.assert_frame_equal(read_content(text), EXPECTED)


def test_compression_and_a_named_encoding(read_content):
    pd.testing.assert_frame_equal(
        read_content(gzip.compress(CLEAN.encode("utf-16")), name="t.csv.gz", encoding="utf-16"), EXPECTED
    )


def test_a_row_of_totals_is_skipped_with_a_warning(read_content):
    with pytest.warns(px.PsykeWarning, match="line 5 holds totals"):
        pd.testing.assert_frame_equal(read_content(CLEAN + "Total,,\n"), EXPECTED)


def test_every_digit_of_a_number_is_kept(read_content):
    values = np.random.default_rng(0).random(200).tolist()
    assert read_content("x,sold\n" + "".join(f"{value!r},1\n" for value in values))["x"].tolist() == values


def test_known_categories_take_precedence_over_numbers_missing_values_and_letter_case(read_content):
    features = [px.Feature("code", "categorical", ("007", "NA", "Oslo", 3)), px.Feature("sold", "boolean")]
    table = read_content("code,sold\n007,yes\nNA,0\n OSLO,True\n3.0,no\n", features)
    assert table.to_dict("list") == {"code": ["007", "NA", "Oslo", 3], "sold": [True, False, True, False]}
    with pytest.warns(px.PsykeWarning, match="line 2, column 'code': 'Rome' is not a known category"):
        read_content("code,sold\nRome,yes\n", features)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("size,sold\n", "no rows"),
        ("size,price\n1,2\n", "no column named 'sold'; the header has 'size', 'price'"),
        ("size,size,sold\n1,2,3\n", "'size' occurs more than once"),
        (CLEAN + "7,Rome\n", "line 5 has 2 cell"),
        (CLEAN + "7,5,Rome,true\n", "line 5 has 4 cell"),
        (CLEAN + '7,"Rome,true\n', "line 5 has a stray or unclosed quote"),
        ("size;sold\n1,250;1\n", "1,250 may be a fraction or have thousands"),
        (
            "size,sold\n" + "1,1\n" * 20 + "12 m,1\n",
            "line 22, column 'size': '12 m' has the unit m, but the column has no unit",
        ),
        ("size,sold\n5%,1\n", "'5%' is not a plain number"),
        ("größe,sold\n1,1\n".encode("latin-1"), "--encoding"),
    ],
)
def test_ambiguous_or_malformed_input_is_reported(read_content, content, message):
    with pytest.raises(px.DataError, match=f"table.csv: .*{message}"):
        read_content(content)


DAYS = pd.DataFrame({"day": pd.to_datetime(["2024-12-31", None, "2023-02-01"]).as_unit("us"), "sold": [1, 2, 3]})


@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates_in_any_format(read_content, date_format):
    pd.testing.assert_frame_equal(read_content(DAYS.to_csv(index=False, date_format=date_format, na_rep="n/a")), DAYS)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day or month first; say which with --dates"),
        (["13/02/2024", "02/13/2024"], "day first in 13/02/2024 and the month first in 02/13/2024"),
        (["24-12-31"], "start or end with its year"),
        (["2024-01-01", "2024-02-30"], "line 3, column 'day': '2024-02-30' is not a date"),
        (["2024-01-01", "2024-13-01"], "'2024-13-01' is not a date"),
        (["2024-01-01"] * 20 + ["soon"], "line 22, column 'day': 'soon' is not a date"),
    ],
)
def test_ambiguous_or_invalid_dates_are_reported(read_content, cells, message):
    with pytest.raises(px.DataError, match=message):
        read_content("day,sold\n" + "".join(f"{cell},1\n" for cell in cells))


def test_the_date_order_can_be_specified_and_versions_are_not_dates(read_content):
    with pytest.warns(px.PsykeWarning, match="two digits"):
        table = read_content("day,version,sold\n01/02/23,1.2.10,1\n", dates="dmy")
    assert table.iloc[0].tolist() == [pd.Timestamp("2023-02-01"), "1.2.10", 1]


def test_excel_parquet_and_zip_read_as_the_clean_file(tmp_path):
    expected = EXPECTED.assign(day=DAYS["day"])
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"About": ["Sales by town"]}).to_excel(workbook, sheet_name="Notes", index=False)
        expected.rename(columns={"sold": " Sold"}).to_excel(
            workbook, sheet_name="Data", index=False, startrow=3, startcol=1
        )
        workbook.sheets["Data"]["B1"] = "Sales"
    expected.set_axis([7, 3, 5]).rename(columns={"sold": "SOLD"}).to_parquet(tmp_path / "t.parquet")
    expected.to_csv(tmp_path / "t.csv.zip", index=False)
    for name in ("t.xlsx", "t.parquet", "t.csv.zip"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name, TableDialect(), ["sold"]), expected)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
        with pytest.raises(px.DataError, match="cannot be read|damaged"):
            read_table(tmp_path / name, TableDialect(), ["sold"])


def test_two_matching_sheets_require_the_sheet_flag(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as workbook:
        EXPECTED.to_excel(workbook, sheet_name="2023", index=False)
        EXPECTED[:1].to_excel(workbook, sheet_name="2024", index=False)
    with pytest.raises(px.DataError, match="choose a --sheet from '2023', '2024'"):
        read_table(path, TableDialect(), ["sold"])
    assert len(read_table(path, TableDialect(sheet="2024"), ["sold"])) == 1


def test_chunks_are_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("psyke_ext.io.tables.CHUNK_CELLS", 2000)
    (path := tmp_path / "t.csv").write_text("day;x\n31/12/2024;0,5\n" + "01/02/2023;1,250\n" * 4000 + "broken\n")
    chunks = read_chunks(path, TableDialect(), [px.Feature("day", "date"), px.Feature("x")])
    *_, fourth = (next(chunks) for _ in range(4))
    assert fourth.drop_duplicates().to_numpy().tolist() == [[pd.Timestamp("2023-02-01"), 1.25]]
    with pytest.raises(px.DataError, match="line 4003"):
        next(chunks)


@pytest.mark.parametrize(
    "text", ["size  town sold\n 1250.5 \t'x' true \n", "# Sales\nsize town sold\n1250.5 \"'x'\" true\n"]
)
def test_spaces_as_the_separator(read_content, text):
    assert read_content(text).to_dict("list") == {"size": [1250.5], "town": ["'x'"], "sold": [True]}


def test_spaces_in_a_single_column_are_not_separators(read_content):
    assert read_content("sold\nNew York\nSan Jose\n")["sold"].tolist() == ["New York", "San Jose"]


@pytest.mark.parametrize("text", ["5.1,3,a\n4.9,3,b\n", "5.1 3 a\n4.9  3 b\n", "x,x,p\nx,s,e\n"])
def test_a_missing_header_is_reported(read_content, text):
    with pytest.raises(px.DataError, match="seems to have no header, so add --no-header"):
        read_content(text)


@pytest.mark.parametrize("text", ["5.1,,a\n4.9,3,b\n5.1,,a\n", "5.1 ? a\n4.9  3 b\n5.1 ? a\n"])
def test_a_file_with_no_header_keeps_every_row(read_content, tmp_path, text):
    expected = pd.DataFrame({"size": [5.1, 4.9, 5.1], "rooms": [np.nan, 3, np.nan], "sold": ["a", "b", "a"]})
    pd.testing.assert_frame_equal(read_content(text, has_header=False, columns=list(expected)), expected)
    unnamed = read_table(tmp_path / "table.csv", TableDialect(has_header=False), [])
    pd.testing.assert_frame_equal(unnamed, expected.set_axis(["x0", "x1", "x2"], axis=1))


def test_percentages_follow_the_percent_option(read_content):
    text = "rate;sold\n30,8%;1\n0,7 %;1\n"
    assert read_content(text, percent="points")["rate"].tolist() == [30.8, 0.7]
    assert read_content(text, percent="fraction")["rate"].tolist() == [0.308, 0.007]
    with pytest.raises(px.DataError, match="line 2, column 'rate': '30,8%' .* --percent"):
        read_content(text)


def test_codes_stay_text_and_padded_amounts_are_numbers(read_content):
    text = "zip,country,amount,sold\n02134,NA,007.5,1\n10001,DE,010,NA\n"
    table = read_content(text)
    assert table.iloc[:, :3].to_dict("list") == {
        "zip": ["02134", "10001"],
        "country": ["NA", "DE"],
        "amount": [7.5, 10],
    }
    assert table["sold"].isna().tolist() == [False, True]
    table = read_content(text, [px.Feature("zip")], missing=["NA"])
    assert table["zip"].tolist() == [2134, 10001]
    assert table["country"].isna().tolist() == [True, False]


def test_a_numeric_sentinel_is_a_missing_value(read_content):
    assert read_content("x,sold\n-999.0,1\n2,1\n", missing=["-999"])["x"].isna().tolist() == [True, False]


def test_a_row_of_dashes_under_the_header_is_skipped_with_a_warning(read_content):
    with pytest.warns(px.PsykeWarning, match="line 2 holds units or dashes"):
        pd.testing.assert_frame_equal(read_content(CLEAN.replace("sold\n", "sold\n---,-,-\n")), EXPECTED)


ARFF = """% Houses
@RELATION houses
@ATTRIBUTE\t'lot size' NUMERIC
@attribute town {Oslo, 'São Paulo'}
@attribute zone {1,2}
@attribute day DATE "yyyy-MM-dd"
@attribute Sold {yes,no}
@DATA
1.5, 'São Paulo', 2, "2024-12-31", yes
% a note
?,?,1,?,no
{0 3, 3 2023-02-01}
"""


def test_arff(read_content):
    expected = {
        "lot size": [1.5, np.nan, 3],
        "town": pd.Categorical(["São Paulo", None, "Oslo"]),
        "zone": pd.Categorical([2, 1, 1]),
        "day": DAYS["day"],
        "sold": pd.Categorical(["yes", "no", "yes"]),
    }
    pd.testing.assert_frame_equal(read_content(ARFF, name="t.arff"), pd.DataFrame(expected))
    pd.testing.assert_frame_equal(read_content(gzip.compress(ARFF.encode()), name="t.arff.gz"), pd.DataFrame(expected))
    with pytest.raises(px.DataError, match="cannot be read as ARFF: line 13"):
        read_content(ARFF + "1,Rome,1,?,no\n", name="t.arff")
