"""Read the header and rows of a delimited text file, skipping comments, repeated headers, units and totals.

The `csv` module splits the lines into records. The separator and the header are found with the column names that the
command expects. `csv.Sniffer` does not use those names, and is misled by a title or by decimal commas.

Skipping a record requires evidence beyond its first cell, because "#1 Auto" and "Total" are also names of companies.
"""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from psyke_ext.errors import DataError, warn_caller
from psyke_ext.io.dates import is_date_like
from psyke_ext.io.dialect import DEFAULT_MISSING_MARKERS, TableDialect, normalize_column_name
from psyke_ext.io.numbers import get_unit, is_number_like, is_quantity_like, parse_number, split_unit

DASHES = "-–—"
_TOTALS_LABEL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_TOTALS_RELATIVE_TOLERANCE = 0.005  # the exported cells may be rounded, and their total computed before that
_BRACKETED = re.compile(r"\[.*\]|\(.*\)")
_TYPE_NAMES = frozenset(
    {"class", "label", "category", "categorical", "nominal", "discrete", "continuous", "numeric", "text", "string"}
)
_OTHER_UNITS = frozenset({"%", "$", "€", "£", "¥", "count", "unit", "units"})
_MIN_TYPED_FRACTION = 0.9
_SEPARATORS = ",;\t|"
_SPACE_SEPARATOR = " "
_MAX_HEADER_SEARCH_LINES = 2000
_MAX_SEARCHED_RECORDS = 200
_MAX_SAMPLED_CELLS = 500
_MAX_COMPARED_ROWS = 10
_SAMPLE_ROW_COUNT = 100  # the first rows, from which the columns' types are inferred
NO_HEADER_HINT = "; the file seems to have no header, so add --no-header, or name its columns with --columns"

type NumberedRecord = tuple[int, list[str]]  # the 1-based line on which it starts, and its cells


def is_comment(cells: Sequence[str], separator: str) -> bool:
    """Return whether a record that is shorter or longer than the header is a `#` comment, and not a malformed row."""
    first, *others = (cell.strip() for cell in cells)
    if not first.startswith("#") or first[1:2].isdigit():
        return False
    if not any(others) or (first == "#" and separator == " "):
        return True
    return first.startswith(("# ", "##")) and not any(map(_is_number_or_date, others))


def has_same_types(cells: Sequence[str], row: Sequence[str]) -> bool:
    """Return whether `cells` has numbers or dates in exactly the columns in which `row` has them, and at least one."""
    is_typed = list(map(_is_number_or_date, row))
    return any(is_typed) and is_typed == list(map(_is_number_or_date, cells))


def is_typed_column(cells: Sequence[str]) -> bool:
    """Return whether nearly all non-missing `cells` are numbers or dates."""
    values = [cell for cell in cells if not _is_missing_cell(cell)]
    return bool(values) and sum(map(_is_number_or_date, values)) >= _MIN_TYPED_FRACTION * len(values)


def is_units_row(cells: Sequence[str], next_rows: Sequence[Sequence[str]], strict: bool) -> bool:
    """Return whether `cells`, the first row under the header, holds units or types, as `mm,g,-` and `-,-,class` do.

    With `strict`, a cell must name a unit or a type, so a row of dashes is a data row with missing values.
    """
    cells = [cell.strip() for cell in cells]
    if not any(cell.strip(f"{DASHES} ") for cell in cells):
        return not strict and len(cells) > 1 and any(cells)
    if not next_rows or any(map(_is_number_or_date, cells)):
        return False

    typed_cells = []  # those above numbers or dates
    text_cells = []
    has_unknown_identifier = False
    for cell, *column in zip(cells, *next_rows, strict=True):
        if is_typed_column(column):
            typed_cells.append(cell)
        elif cell.strip(DASHES):
            values = set(map(str.strip, column))
            if cell in values:
                return False
            text_cells.append(cell)
            has_unknown_identifier |= 2 * len(values) > len(column)
    if any(map(_is_unit, typed_cells)):
        return True
    if not any(cell and cell not in DEFAULT_MISSING_MARKERS for cell in typed_cells):
        return False
    if text_cells and all(cell.casefold() in _TYPE_NAMES for cell in text_cells):
        return True
    has_placeholders = len(typed_cells) > 1 and all(
        cell and cell not in DEFAULT_MISSING_MARKERS for cell in typed_cells
    )
    return not strict and has_placeholders and not has_unknown_identifier


def is_totals_label(cell: str) -> bool:
    return _TOTALS_LABEL.fullmatch(cell) is not None


def has_totals_row(columns: Sequence[Sequence[str]], decimal: str) -> bool:
    """Return whether the last row of `columns`, apart from its label, is empty or mostly holds the columns' sums."""
    non_empty_columns = [
        column for column in columns if not _is_missing_cell(column[-1]) and not is_totals_label(column[-1])
    ]
    sum_count = sum(_has_column_total(column, decimal) for column in non_empty_columns)
    if not non_empty_columns:
        return len(columns) > 1
    return 2 * sum_count > len(non_empty_columns)


def _has_column_total(column: Sequence[str], decimal: str) -> bool:
    *addends, total = (parse_number(split_unit(cell.strip())[0], decimal, "points") for cell in column)
    numbers = [number for number in addends if number is not None]
    if total is None or len(numbers) < 2:
        return False
    return math.isclose(sum(numbers), total, rel_tol=_TOTALS_RELATIVE_TOLERANCE)


def _is_missing_cell(cell: str) -> bool:
    return cell.strip().strip(DASHES) in DEFAULT_MISSING_MARKERS


def _is_number_or_date(cell: str) -> bool:
    return is_quantity_like(cell.strip()) or is_date_like(cell.strip())


def _is_unit(cell: str) -> bool:
    is_type_name = cell.casefold() in _TYPE_NAMES
    return is_type_name or cell in _OTHER_UNITS or bool(get_unit(cell) or _BRACKETED.fullmatch(cell))


@dataclass(frozen=True)
class TableHeader:
    """The record that names the columns, as one separator splits it."""

    separator: str
    cells: Sequence[str] = ()
    end_line: int = 0  # the number of lines before the data
    matched_name_count: int = 0  # how many of the expected names it has
    width: int = 0  # the most frequent number of non-empty cells in a record
    is_data_like: bool = False
    numeric_fraction: float = 0  # among the first cells below it

    @property
    def names(self) -> list[str]:
        """The stripped cells, without the empty ones that trailing separators produce."""
        names = [cell.strip() for cell in self.cells]
        while names and not names[-1]:
            names.pop()
        return names


def create_csv_reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    if separator == _SPACE_SEPARATOR:
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def find_header(lines: Sequence[str], expected: Collection[str], dialect: TableDialect) -> TableHeader:
    """Return the header among a file's first `lines`, or a generated one if the dialect has no header."""
    expected_names = set(map(normalize_column_name, expected)) if dialect.has_header else set()
    candidates = [
        _find_header_candidate(separator, lines, expected_names) for separator in dialect.separator or _SEPARATORS
    ]
    header = max(candidates, key=_rank_separator)
    if dialect.separator is None:
        spaced = _find_header_candidate(_SPACE_SEPARATOR, lines, expected_names)
        if _is_space_separated(spaced, header, len(dialect.columns or expected_names)):
            header = spaced
    if not header.names:
        raise DataError("the file is empty")
    if not dialect.has_header:
        return _generate_header(header, lines, dialect.columns)
    _reject_rows_above(header, lines)
    if not expected_names:
        _check_unconfirmed_header(header, lines)
    return header


def _rank_separator(header: TableHeader) -> tuple[float, ...]:
    """Return a sort key. Width comes last, since decimal commas split a row into more cells than its separator does."""
    return header.matched_name_count, header.width > 1, -header.end_line, header.numeric_fraction, header.width


def _check_unconfirmed_header(header: TableHeader, lines: Sequence[str]) -> None:
    """Raise DataError if `header`, which no expected name confirms, is a data row. Integers may be names, so warn."""
    if not _has_row_types(header.cells, header, lines):
        return
    numbers = [name for name in header.names if is_number_like(name)]
    if not all(map(str.isdigit, numbers)):
        raise DataError(f"line {header.end_line} holds numbers{NO_HEADER_HINT}")
    message = f"line {header.end_line} is read as the header; if it is a data row, add --no-header"
    warn_caller(message)


def _has_row_types(cells: Sequence[str], header: TableHeader, lines: Sequence[str]) -> bool:
    """Return whether `cells` has the types of one of the first rows below `header`."""
    rows = (row for end_line, row in _read_first_records(lines, header.separator).items() if end_line > header.end_line)
    return any(has_same_types(cells, row) for row in islice(rows, _MAX_COMPARED_ROWS))


def _reject_rows_above(header: TableHeader, lines: Sequence[str]) -> None:
    """Raise DataError if the line above `header` is a data row and not a title, as in a file sorted with its header."""
    previous = _read_first_records(lines[: header.end_line], header.separator).get(header.end_line - 1)
    if previous is None or previous[0].startswith("#"):
        return
    if _has_row_types(previous, header, lines):
        raise DataError(
            f"line {header.end_line - 1} looks like a data row, but the header is on line {header.end_line}; "
            "move the header to the top, or put an empty line after a title"
        )


def _is_space_separated(spaced: TableHeader, other: TableHeader, name_count: int) -> bool:
    """Return whether to split on spaces. That is the fallback, since names and values contain spaces too."""
    if spaced.width <= 1:
        return False
    if spaced.matched_name_count != other.matched_name_count:
        return spaced.matched_name_count > other.matched_name_count
    return other.width == 1 and other.matched_name_count == 0 and name_count != 1


def _read_first_records(lines: Sequence[str], separator: str) -> dict[int, list[str]]:
    """Return the cells of the first non-blank records, keyed by their last line."""
    reader = create_csv_reader(lines, separator, strict=False)
    records = {}
    with suppress(csv.Error):  # it is reported, with its line, when the rows are read
        for cells in islice(reader, _MAX_SEARCHED_RECORDS):
            if _count_non_empty_cells(cells):
                records[reader.line_num] = cells
    return records


def _count_non_empty_cells(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _find_header_candidate(separator: str, lines: Sequence[str], expected_names: set[str]) -> TableHeader:
    """Return the first record with the most `expected_names`, excluding narrow ones such as titles."""
    records = _read_first_records(lines, separator)
    if not records:
        return TableHeader(separator)
    widths = Counter(map(_count_non_empty_cells, records.values()))
    width = max(widths, key=lambda cell_count: (widths[cell_count], cell_count))
    min_width = max(width - 1, width // 2 + 1)  # a column of row numbers may have no name
    match_counts = {
        end_line: len(expected_names.intersection(map(normalize_column_name, cells)))
        for end_line, cells in records.items()
        if _count_non_empty_cells(cells) >= min_width
    }
    end_line = max(match_counts, key=match_counts.__getitem__)
    rows = [cells for line, cells in records.items() if line > end_line]
    sample = list(islice(chain.from_iterable(rows), _MAX_SAMPLED_CELLS))
    numeric_fraction = sum(map(is_number_like, sample)) / max(len(sample), 1)
    looks_like_data = _is_data_like(records[end_line], rows)
    return TableHeader(
        separator, records[end_line], end_line, match_counts[end_line], width, looks_like_data, numeric_fraction
    )


def _is_data_like(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a cell starts with a number or recurs in its column, which a column name rarely does."""
    if any(is_number_like(word) for cell in cells for word in cell.split()[:1]):
        return True
    other_rows = [row for row in rows if row != cells]
    return any(cell and cell == below for row in other_rows for cell, below in zip(cells, row, strict=False))


def _generate_header(first_row: TableHeader, lines: Sequence[str], names: Sequence[str] | None) -> TableHeader:
    """Return a header above the first line, with `names` or else x0, x1, ..."""
    records = _read_first_records(lines, first_row.separator).values()
    width = max(len(replace(first_row, cells=cells).names) for cells in records)
    if names and len(names) < len(first_row.names):
        raise DataError(f"--columns has {len(names)} name(s), but the rows have {width} cells")
    return TableHeader(first_row.separator, names or [f"x{index}" for index in range(width)])


@dataclass
class RowChunk:
    """Consecutive rows of a table with `width` columns. `cells` is in row-major order."""

    width: int
    line_numbers: list[int] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)

    def get_column(self, index: int) -> list[str]:
        return self.cells[index :: self.width]

    def count_totals(self) -> int:
        """Count the rows that start with a label such as "Total"."""
        return sum(map(is_totals_label, self.get_column(0)))

    def drop_last_row(self) -> None:
        del self.line_numbers[-1]
        del self.cells[-self.width :]


class RecordReader:
    """A reader of a file's header and rows. `expected` are names that the header should have.

    With `keep_blank_rows`, blank rows are retained, so that the n-th prediction belongs to the n-th row.
    `last_row_may_be_totals` is set with the last chunk, if its last row is labeled as totals but may also be data.
    """

    def __init__(
        self, lines: Iterator[str], expected: Collection[str], dialect: TableDialect, keep_blank_rows: bool
    ) -> None:
        first_lines = list(islice(lines, _MAX_HEADER_SEARCH_LINES))
        self.header = find_header(first_lines, expected, dialect)
        self.width = len(self.header.names)
        self.keep_blank_rows = keep_blank_rows
        self.last_row_may_be_totals = False
        self._lines = chain(first_lines[self.header.end_line :], lines)

    def read_chunks(self, size: int) -> Iterator[RowChunk]:
        """Yield the rows in chunks of `size`."""
        rows = self._read_rows()
        first_rows = list(islice(rows, _SAMPLE_ROW_COUNT))
        sample = [cells for _, cells in first_rows]
        if sample and is_units_row(sample[0], sample[1:], strict=self.keep_blank_rows):
            warn_skipped_line(first_rows.pop(0)[0], "units or dashes")
        chunk = RowChunk(self.width)
        totals_count = 0
        for line, cells in chain(first_rows, rows):
            if len(chunk.line_numbers) == size:  # only now is it known not to hold the last row
                totals_count += chunk.count_totals()
                yield chunk
                chunk = RowChunk(self.width)
            chunk.line_numbers.append(line)
            chunk.cells += cells
        if not chunk.line_numbers:
            raise DataError("the table has a header but no rows")

        # Where an earlier row starts with the same word, or there is no earlier row, it is a category.
        if (
            is_totals_label(chunk.cells[-self.width])
            and totals_count + chunk.count_totals() == 1
            and len(first_rows) > 1
        ):
            if is_typed_column([cells[0] for line, cells in first_rows if line != chunk.line_numbers[-1]]):
                warn_skipped_line(chunk.line_numbers[-1], "totals")
                chunk.drop_last_row()
            else:
                self.last_row_may_be_totals = True
        if chunk.line_numbers:
            yield chunk

    def _read_rows(self) -> Iterator[NumberedRecord]:
        blank_lines: list[int] = []  # buffered until a later row shows that they are inside the table
        for line, cells in self._read_records():
            is_regular_row = len(cells) == self.width and cells[0].strip() and cells != self.header.cells
            if is_regular_row and not blank_lines:  # the fast path
                yield line, cells
                continue
            if self._is_blank(cells):
                if self.keep_blank_rows and len(cells) > 1:
                    yield from self._build_blank_rows([*blank_lines, line])
                    blank_lines = []
                elif self.width == 1:
                    blank_lines.append(line)
                continue
            if cells == self.header.cells:
                if self.width == 1:  # a single value may equal its column's name by chance
                    warn_skipped_line(line, "the header again")
                continue
            if len(cells) != self.width:
                if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
                    if is_comment(cells, self.header.separator):
                        if any(cells[1:]) and self.header.separator != " ":
                            warn_skipped_line(line, "a comment")
                        continue
                    raise DataError(f"line {line} has {len(cells)} cell(s), but the header has {self.width}")
                del cells[self.width :]
            if blank_lines:
                yield from self._build_blank_rows(blank_lines)
                blank_lines = []
            yield line, cells

    def _is_blank(self, cells: Sequence[str]) -> bool:
        if self.width == 1 and cells == [""]:  # written as "", which distinguishes a missing value from an empty line
            return False
        return not any(map(str.strip, cells))

    def _build_blank_rows(self, lines: Sequence[int]) -> list[NumberedRecord]:
        if not self.keep_blank_rows:
            raise DataError(
                f'line {lines[0]} is empty; with one column, write a missing value as "", or remove the line'
            )
        return [(line, [""] * self.width) for line in lines]

    def _read_records(self) -> Iterator[NumberedRecord]:
        reader = create_csv_reader(self._lines, self.header.separator, strict=True)
        first_line = self.header.end_line + 1
        line = first_line
        try:
            for cells in reader:
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise DataError(f"line {line} has a stray or unclosed quote, or a huge cell: {error}") from error


def warn_skipped_line(line: int, content: str) -> None:
    warn_caller(f"line {line} holds {content}, so it is left out")
