"""Write user values to cells with their types preserved, and to a hidden lookup sheet.

Formulas refer to names, categories and labels through that sheet. Inside a formula, a string would need escaping and
be limited to 255 characters.
"""

from collections.abc import Sequence
from typing import Any

from xlsxwriter.utility import xl_range_abs

from psyke_ext.errors import TheoryError
from psyke_ext.rules.values import Value

# XlsxWriter has no type annotations.
type Workbook = Any
type Worksheet = Any
type CellFormat = Any

MAX_CELL_TEXT_LENGTH = 32_767
MAX_COLUMNS = 16_384
HEADING_FORMAT = {"bold": True, "bg_color": "#DDE5F0", "bottom": 1, "text_wrap": True, "valign": "top"}
OUTPUT_HEADING_FORMAT = HEADING_FORMAT | {"bg_color": "#DDEEDD"}
WRAPPED_FORMAT = {"text_wrap": True, "valign": "top", "align": "left"}
_EXACT_INTEGER_LIMIT = 10**15


def write_value(sheet: Worksheet, row: int, column: int, value: Value, cell_format: CellFormat = None) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value, cell_format)
    elif is_numeric_cell_value(value):
        sheet.write_number(row, column, value, cell_format)
    else:
        _write_text(sheet, row, column, str(value), cell_format)


def is_numeric_cell_value(value: Value) -> bool:
    """Return whether a cell can hold `value` as a number. A longer integer would lose digits, so it becomes text."""
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _EXACT_INTEGER_LIMIT)


def _write_text(sheet: Worksheet, row: int, column: int, text: str, cell_format: CellFormat) -> None:
    if len(text) > MAX_CELL_TEXT_LENGTH:
        raise TheoryError(
            f"a workbook cell holds at most {MAX_CELL_TEXT_LENGTH:,} characters; got {len(text):,} in {text!r:.60}"
        )
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would treat it as rich-text markup
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], *([cell_format] if cell_format else []))
    else:
        sheet.write_string(row, column, text, cell_format)


class LookupSheet:
    """Lists of values, stacked in the first column of a sheet."""

    def __init__(self, sheet: Worksheet) -> None:
        self._sheet = sheet
        self._n_rows = 0

    def add_values(self, values: Sequence[Value]) -> str:
        """Append `values`, and return the absolute reference to their range."""
        first = self._n_rows
        for value in values:
            write_value(self._sheet, self._n_rows, 0, value)
            self._n_rows += 1
        return f"{self._sheet.name}!{xl_range_abs(first, 0, self._n_rows - 1, 0)}"
