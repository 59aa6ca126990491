"""Read text files, archives and workbooks as lines of delimited text, and Parquet and ARFF files as DataFrames."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import arff
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.io.dialect import normalize_column_name
from psyke_ext.rules.decimals import format_number

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_EXTENSIONS = (".parquet", ".pq")
_UNSUPPORTED_EXTENSIONS = (".feather", ".json", ".jsonl", ".zst", ".7z", ".pkl", ".joblib")
_MAX_HEADER_SEARCH_ROWS = 200  # in a sheet
_PARQUET_BUFFER_BYTES = 2**20  # with a buffer, a large row group is not read whole

# liac-arff does not support dates, so they are declared as strings and then parsed as in any other file.
_DATE_ATTRIBUTE = re.compile(r"""^(\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+)date\b.*""", re.IGNORECASE)
_KEYWORD_AND_TAB = re.compile(r"^\s*(@\w+)\s+")  # it also requires a space, not a tab, after a keyword
_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,14}")

type SheetRows = list[list[Any]]  # rows of cells; an empty cell is ""


@contextmanager
def _open_zip_member(path: Path, mode: str) -> Iterator[IO[bytes]]:
    """Open the only file in a zip archive, with the arguments of `gzip.open`."""
    with zipfile.ZipFile(path) as archive:
        # Directories do not count, nor does the metadata that macOS adds.
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise DataError(f"the archive holds {len(names)} files, not one; unpack the table")
        with archive.open(names[0]) as file:
            yield file


_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip_member}


def read_text_lines(path: Path, encoding: str | None) -> Generator[str]:
    """Yield the lines of a text file, which may be compressed. The path "-" is standard input.

    Without `encoding`, the file is UTF-8, UTF-16 (as from Excel's "Unicode text" and PowerShell) or UTF-32.
    """
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_EXTENSIONS:
        raise DataError(f"a table must be delimited text, a workbook or a Parquet file; got {suffix}")
    opener = _OPENERS.get(suffix, open)
    source = sys.stdin.fileno() if str(path) == "-" else path
    try:
        with (
            opener(source, "rb") as file,
            io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4))) as text_file,
        ):
            yield from text_file
    except (UnicodeError, LookupError) as error:
        raise DataError(f"cannot be read as {encoding or 'utf-8'}; name its --encoding ({error})") from error
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise DataError(f"the compressed file is damaged: {error}") from error


def read_sheet_lines(path: Path, sheet: str | None, expected: Collection[str], decimal: str) -> Generator[str]:
    """Yield a sheet as tab-separated lines, so that titles and empty cells are handled as in a text file.

    Without a `sheet`, it is the one whose header has the `expected` column names. Numbers get the `decimal` mark.
    """
    rows = _select_sheet(path, sheet, expected)
    while rows and _count_leading_blanks(rows[-1]) == len(rows[-1]):  # trailing empty rows are not data
        rows.pop()
    left_margin = min(map(_count_leading_blanks, rows), default=0)
    for row in rows:
        line = io.StringIO()
        cells = [_format_sheet_cell(cell, decimal) for cell in row[left_margin:]]
        csv.writer(line, delimiter="\t", lineterminator="\n").writerow(cells)
        yield line.getvalue()


def _select_sheet(path: Path, sheet: str | None, expected: Collection[str]) -> SheetRows:
    all_names, sheets = _read_sheets(path, sheet)
    non_empty = [name for name, rows in sheets.items() if rows]
    matching = [name for name in non_empty if _has_header(sheets[name], expected)]
    candidates = matching or non_empty
    if not sheets or len(candidates) > 1:
        choices = ", ".join(map(repr, matching or all_names))
        raise DataError(f"choose a --sheet from {choices}")
    return sheets[candidates[0]] if candidates else []


def _read_sheets(path: Path, sheet: str | None) -> tuple[list[str], dict[str, SheetRows]]:
    """Return the names of all sheets, and the cells of `sheet` or, if it is None, of every sheet."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        names = [
            name
            for name in workbook.sheet_names
            if sheet is None or normalize_column_name(name) == normalize_column_name(sheet)
        ]
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in names
        }
    except CalamineError as error:
        raise DataError(f"cannot be read as a workbook: {error}") from error
    return workbook.sheet_names, sheets


def _has_header(rows: SheetRows, expected: Collection[str]) -> bool:
    """Return whether one of the first rows holds all the `expected` names."""
    expected_names = {normalize_column_name(name) for name in expected}
    first_rows = rows[:_MAX_HEADER_SEARCH_ROWS]
    return any(expected_names.issubset(normalize_column_name(str(cell)) for cell in row) for row in first_rows)


def _count_leading_blanks(row: list[Any]) -> int:
    return next((index for index, cell in enumerate(row) if cell != ""), len(row))


def _format_sheet_cell(cell: Any, decimal: str) -> Any:
    if isinstance(cell, float):
        return format_number(cell).replace(".", decimal)
    return getattr(cell, "value", cell)  # a calamine CellError has its text there, such as "#DIV/0!"


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    with path.open("rb") as file:
        try:
            yield parquet.ParquetFile(file, pre_buffer=False, buffer_size=_PARQUET_BUFFER_BYTES)
        except (ArrowException, OSError) as error:
            raise DataError(f"cannot be read as Parquet: {error}") from error


def read_parquet_column_names(path: Path) -> list[str]:
    """Return the column names, except those under which pandas saves an unnamed index."""
    with _open_parquet(path) as file:
        if not file.metadata.num_rows:
            raise DataError("the table has a header but no rows")
        return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]


def read_parquet_batches(path: Path, names: Sequence[str], size: int | None) -> Iterator[pd.DataFrame]:
    """Yield the columns `names` in batches of `size` rows, or in one batch. Nested values become text."""
    with _open_parquet(path) as file:
        batches = file.iter_batches(size, columns=names) if size else [file.read(names)]
        for batch in batches:
            frame = batch.to_pandas(ignore_metadata=True)
            for field in batch.schema:
                if field.type.num_fields:
                    frame[field.name] = frame[field.name].map(str)
            yield frame


def read_arff(lines: Iterable[str]) -> pd.DataFrame:
    """Parse an ARFF file into a table with the declared types."""
    try:
        content = arff.load(map(_normalize_arff_line, lines))
    except arff.ArffException as error:
        raise DataError(f"cannot be read as ARFF: line {error.line} does not fit ({type(error).__name__})") from error
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"cannot be read as ARFF: {error}") from error
    if not content["data"]:
        raise DataError("the table has a header but no rows")
    columns = zip(content["attributes"], zip(*content["data"], strict=True), strict=True)
    return pd.DataFrame(
        {name: _convert_arff_column(values, declared_type) for (name, declared_type), values in columns}
    )


def _normalize_arff_line(line: str) -> str:
    line = _KEYWORD_AND_TAB.sub(r"\1 ", line.strip())
    return _DATE_ATTRIBUTE.sub(r"\1string", line)


def _convert_arff_column(values: Sequence[Any], declared_type: str | list[str]) -> pd.Series:
    """Convert `values` to `declared_type`: a type name, or the list of a nominal attribute's values."""
    if declared_type == "STRING":
        return pd.Series(values, dtype=object)
    if isinstance(declared_type, str):
        return pd.to_numeric(pd.Series(values))
    column = pd.Series(values, dtype="category")
    if all(map(_INTEGER_PATTERN.fullmatch, column.cat.categories)):
        return column.cat.rename_categories(int)
    return column
