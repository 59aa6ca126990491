"""Read a table from a text, workbook, Parquet or ARFF file.

Text files and workbooks yield rows of text (`records`), which are parsed column by column (`numbers`, `cells`).
Parquet and ARFF files are typed, and only a column whose type is incompatible with its feature is parsed as text.
"""

import csv
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from psyke_ext.errors import DataError, warn_caller
from psyke_ext.io.cells import CellReader
from psyke_ext.io.dates import DATE_KINDS
from psyke_ext.io.dialect import TableDialect, check_column_names, match_column_names
from psyke_ext.io.numbers import cast_numeric_column, detect_decimal_mark, has_leading_zeros
from psyke_ext.io.records import DASHES, NO_HEADER_HINT, RecordReader, RowChunk, has_totals_row, warn_skipped_line
from psyke_ext.io.table_formats import (
    PARQUET_EXTENSIONS,
    WORKBOOK_EXTENSIONS,
    read_arff,
    read_parquet_batches,
    read_parquet_column_names,
    read_sheet_lines,
    read_text_lines,
)
from psyke_ext.rules.features import Feature

CHUNK_CELLS = 500_000
_DECIMAL_SAMPLE_ROWS = 2000  # the first rows, from which the decimal mark is detected
_UNNAMED_PREFIX = "Unnamed: "


def read_table(
    path: Path,
    dialect: TableDialect,
    required: Sequence[str],
    features: Iterable[Feature] = (),
    include_other_columns: bool = True,
    keep_blank_rows: bool = False,
    used_features: Sequence[Feature] = (),
    keep_padding: bool = False,
) -> pd.DataFrame:
    """Read the table in a file, or on standard input if `path` is "-".

    The `required` columns and those of `features` are matched up to letter case and spacing, and renamed to the given
    names; `attrs["header"]` maps each name to the file's spelling. A column of `features` is parsed as its feature's
    kind. Rows with no value in any of the `used_features` cause one warning.
    With `keep_padding`, `attrs["padded"]` holds the unstripped cells of each column that has whitespace around a cell.
    """
    reader = _TableFileReader(path, dialect, required, features, include_other_columns, keep_blank_rows, keep_padding)
    (table,) = reader.read_tables(in_chunks=False)
    table.attrs["header"] = reader.original_names
    empty_rows = _find_empty_rows(table, used_features)
    if len(empty_rows):
        _warn_empty_rows(path, reader.line_numbers[empty_rows[0]], len(empty_rows))
    blank = [name for name in table if name.startswith(_UNNAMED_PREFIX) and table[name].isna().all()]
    if len(blank) < table.shape[1]:
        table = table.drop(columns=blank)
    if keep_padding:
        table.attrs["padded"] = reader.padded_columns
    return table


def read_chunks(path: Path, dialect: TableDialect, features: Iterable[Feature]) -> Iterator[pd.DataFrame]:
    """Yield the columns of `features` in chunks, including blank rows. Rows with no value cause one warning."""
    reader = _TableFileReader(path, dialect, (), features, include_other_columns=False, keep_blank_rows=True)
    first_line = None
    empty_count = 0
    for table in reader.read_tables(in_chunks=True):
        empty_rows = _find_empty_rows(table, reader.features.values())
        if first_line is None and len(empty_rows):
            first_line = reader.line_numbers[empty_rows[0]]
        empty_count += len(empty_rows)
        yield table
    if first_line is not None:
        _warn_empty_rows(path, first_line, empty_count)


def _warn_empty_rows(path: Path, first_line: int, empty_count: int) -> None:
    suffix = f", nor have {empty_count - 1:,} more" if empty_count > 1 else ""
    message = f"{path}: line {first_line} has no value that the rules use{suffix}; every row still gets a prediction"
    warn_caller(message)


def _find_empty_rows(table: pd.DataFrame, features: Iterable[Feature]) -> np.ndarray:
    """Return the indices of the rows whose `features` hold only missing values, or dashes that are not categories."""
    masks = []
    for feature in features:
        column = table[feature.name]
        unknown = set(column.dropna().unique()) - set(feature.categories) if feature.categories else set()
        dashes = [value for value in unknown if not str(value).strip(DASHES)]
        masks.append(column.isna() | column.isin(dashes) if dashes else column.isna())
    return np.flatnonzero(np.all(masks, axis=0)) if masks else np.array([], dtype=int)


class _TableFileReader:
    """One pass over a file. `line_numbers` has the line of each row in the last yielded table."""

    def __init__(
        self,
        path: Path,
        dialect: TableDialect,
        required: Sequence[str],
        features: Iterable[Feature],
        include_other_columns: bool,
        keep_blank_rows: bool,
        keep_padding: bool = False,
    ) -> None:
        self.path = path
        self.dialect = dialect
        self.features = {feature.name: feature for feature in features}
        self.expected_names = list(dict.fromkeys([*required, *self.features]))
        self.include_other_columns = include_other_columns
        self.keep_blank_rows = keep_blank_rows
        self.keep_padding = keep_padding
        self.padded_columns: dict[str, pd.Series] = {}
        self.cell_reader = CellReader(dialect)
        self.original_names: dict[str, str] = {}
        self.line_numbers: Sequence[int] = ()

    def read_tables(self, in_chunks: bool) -> Iterator[pd.DataFrame]:
        suffixes = [suffix.lower() for suffix in self.path.suffixes]
        try:
            if self.path.suffix.lower() in PARQUET_EXTENSIONS:
                yield from self._read_parquet(in_chunks)
            elif ".arff" in suffixes[-2:] and ".csv" not in suffixes[-1:]:  # it may be compressed
                yield self._read_arff()
            else:
                yield from self._read_text(in_chunks)
        except DataError as error:
            raise DataError(f"{self.path}: {error}") from error

    def _select_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Return the index of each column to read, by name."""
        check_column_names(header)
        named_header = [name or f"{_UNNAMED_PREFIX}{index}" for index, name in enumerate(header)]
        names = match_column_names(named_header, self.expected_names)
        self.original_names = dict(zip(names, named_header, strict=True))
        return {
            name: index for index, name in enumerate(names) if self.include_other_columns or name in self.expected_names
        }

    def _read_text_lines(self) -> Generator[str]:
        is_default_encoding = self.dialect.encoding == TableDialect.encoding
        return read_text_lines(self.path, None if is_default_encoding else self.dialect.encoding)

    def _read_text(self, in_chunks: bool) -> Iterator[pd.DataFrame]:
        dialect = self.dialect
        if self.path.suffix.lower() in WORKBOOK_EXTENSIONS:
            lines = read_sheet_lines(self.path, dialect.sheet, self.expected_names, self.cell_reader.decimal)
            dialect = replace(dialect, separator="\t")
        else:
            lines = self._read_text_lines()
        with closing(lines):
            all_lines = list(lines) if self.keep_padding else []
            records = RecordReader(chain(all_lines, lines), self.expected_names, dialect, self.keep_blank_rows)
            try:
                columns = self._select_columns(records.header.names)
            except DataError as error:
                if records.header.is_data_like and not records.header.matched_name_count:
                    raise DataError(f"{error}{NO_HEADER_HINT}") from error
                raise
            chunks = records.read_chunks(_compute_chunk_size(records.width))
            if dialect.decimal is None:
                chunks = self._detect_decimal_mark(chunks, columns, records.header.separator)
            if in_chunks:
                for chunk in chunks:
                    yield self._build_table([chunk], columns, records)
            else:
                table = self._build_table(chunks, columns, records)
                if self.keep_padding:
                    self.padded_columns = _find_padded_columns(
                        all_lines, records.header.separator, self.line_numbers, columns
                    )
                yield table

    def _detect_decimal_mark(
        self, chunks: Iterator[RowChunk], columns: dict[str, int], separator: str
    ) -> Iterator[RowChunk]:
        """Detect the decimal mark from the first chunk, and return all `chunks`."""
        first = next(chunks)
        indices = [index for name, index in columns.items() if self._can_be_numeric(name)]
        cells = chain.from_iterable(first.get_column(index)[:_DECIMAL_SAMPLE_ROWS] for index in indices)
        self.cell_reader.decimal = detect_decimal_mark(cells, separator)
        return chain([first], chunks)

    def _can_be_numeric(self, name: str) -> bool:
        feature = self.features.get(name)
        return feature is None or (feature.is_number and not feature.is_time)

    def _build_table(self, chunks: Iterable[RowChunk], columns: dict[str, int], records: RecordReader) -> pd.DataFrame:
        lines: list[int] = []
        parts: dict[str, list[pa.Array]] = {name: [] for name in columns}  # far smaller than Python's strings
        for chunk in chunks:
            lines += chunk.line_numbers
            for name, index in columns.items():
                parts[name].append(pa.array(chunk.get_column(index), pa.string()))
        cells = {name: pa.chunked_array(parts.pop(name)) for name in columns}
        if records.last_row_may_be_totals:
            if not self.keep_blank_rows and has_totals_row(
                [cells[name].to_pylist() for name in cells], self.cell_reader.decimal
            ):
                warn_skipped_line(lines.pop(), "totals")
                cells = {name: column[:-1] for name, column in cells.items()}
            else:
                message = f"line {lines[-1]} is read as a data row; remove it if it holds totals"
                warn_caller(message)
        self.line_numbers = lines
        values = {name: self._parse_column(name, cells.pop(name)) for name in columns}
        return pd.DataFrame(values, index=pd.RangeIndex(len(lines)))

    def _parse_column(self, name: str, cells: pa.ChunkedArray) -> Any:
        feature = self.features.get(name)
        if self._can_be_numeric(name):
            numbers = cast_numeric_column(cells, self.cell_reader.decimal, self.cell_reader.missing)
            if numbers is not None and self.cell_reader.accept_unitless(name, numbers):
                may_be_codes = feature is None and not (np.floor(numbers) < numbers).any()
                if not (may_be_codes and has_leading_zeros(cells)):
                    return numbers
        return self.cell_reader.parse_column(name, cells.to_pandas(), feature, self.line_numbers)

    def _read_parquet(self, in_chunks: bool) -> Iterator[pd.DataFrame]:
        header = read_parquet_column_names(self.path)
        columns = self._select_columns([name.strip() for name in header])
        indices = list(columns.values()) or [0]  # at least one column, for the row count
        size = _compute_chunk_size(len(header)) if in_chunks else None
        first_row = 1
        for batch in read_parquet_batches(self.path, [header[index] for index in indices], size):
            yield self._convert_column_types(batch.iloc[:, : len(columns)], list(columns), first_row)
            first_row += len(batch)

    def _read_arff(self) -> pd.DataFrame:
        with closing(self._read_text_lines()) as lines:
            table = read_arff(lines)
        columns = self._select_columns(list(table))
        return self._convert_column_types(table.iloc[:, list(columns.values())], list(columns), first_row=1)

    def _convert_column_types(self, table: pd.DataFrame, names: Sequence[str], first_row: int) -> pd.DataFrame:
        """Rename a typed table's columns, and parse the incompatible ones. Row numbers serve as line numbers."""
        table = table.set_axis(names, axis=1)
        if self.keep_padding:
            self.padded_columns = _select_padded_columns(table.reset_index(drop=True))
        self.line_numbers = range(first_row, first_row + len(table))
        for name in names:
            feature = self.features.get(name)
            if not _has_compatible_dtype(table[name], feature):
                table[name] = self.cell_reader.parse_column(name, table[name], feature, self.line_numbers)
        return table


def _compute_chunk_size(column_count: int) -> int:
    return max(CHUNK_CELLS // column_count, 1)


def _has_compatible_dtype(column: pd.Series, feature: Feature | None) -> bool:
    """Return whether the dtype of `column` needs no conversion for `feature`."""
    if feature is None:
        return column.dtype.kind in "fiubMm" or pd.api.types.infer_dtype(column) in ("categorical", "time", "period")
    if feature.is_time:
        return column.dtype.kind == ("M" if feature.kind in DATE_KINDS else "m")
    return feature.is_number and column.dtype.kind in "fiu"


def _find_padded_columns(
    lines: Sequence[str], separator: str, row_line_numbers: Sequence[int], columns: Mapping[str, int]
) -> dict[str, pd.Series]:
    """Return the unstripped cells of each column that has a cell with leading or trailing whitespace.

    `lines` is the whole file, `row_line_numbers` has the 1-based line on which each row starts, and `columns` maps each
    column name to its index.
    """
    boundary = f'[{re.escape(separator)}"]'
    whitespace = rf"[^\S\r\n{re.escape(separator)}]"
    padding = re.compile(f"(?:^|{boundary}){whitespace}|{whitespace}(?:{boundary}|\r?$)")
    if separator == " " or not any(map(padding.search, lines)):
        return {}
    rows = [_parse_row(lines, line_number - 1, separator) for line_number in row_line_numbers]
    cells = {name: [row[index] if index < len(row) else "" for row in rows] for name, index in columns.items()}
    return _select_padded_columns(pd.DataFrame(cells, dtype=object))


def _select_padded_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns of `table` that hold a string with leading or trailing whitespace."""
    text_names = [name for name in table if pd.api.types.infer_dtype(table[name]) in ("string", "categorical")]
    return {name: table[name].astype(object) for name in text_names if any(map(is_padded, table[name].unique()))}


def is_padded(value: object) -> bool:
    """Return whether `value` is a string with leading or trailing whitespace."""
    return isinstance(value, str) and value != value.strip()


def _parse_row(lines: Sequence[str], line_index: int, separator: str) -> list[str]:
    """Parse the record that starts at `line_index`, retaining whitespace unless that changes its cell count."""

    def parse_cells(skip_spaces: bool) -> list[str]:
        remaining_lines = (lines[index] for index in range(line_index, len(lines)))
        return next(csv.reader(remaining_lines, delimiter=separator, skipinitialspace=skip_spaces), [])

    padded_cells = parse_cells(skip_spaces=False)
    if ' "' not in lines[line_index]:
        return padded_cells
    cells = parse_cells(skip_spaces=True)  # a quote after a space opens a quoted cell only in this mode
    return padded_cells if len(padded_cells) == len(cells) else cells
