"""Parse a column of text into numbers, dates, booleans, categories and missing values.

The column of a known feature is parsed as that feature's kind. The kind of any other is inferred from its cells.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError, warn_caller
from psyke_ext.io.dates import DATE_KINDS, DateReader, is_date_like, normalize_time_text
from psyke_ext.io.dialect import DEFAULT_MISSING_MARKERS, TableDialect, normalize_column_name
from psyke_ext.io.numbers import (
    NAMIBIA_CODE,
    are_country_codes,
    are_zero_padded_codes,
    find_unit_in_name,
    is_number_like,
    is_quantity_like,
    parse_number,
    split_unit,
)
from psyke_ext.io.records import DASHES
from psyke_ext.rules.encoding import SpellingIndex
from psyke_ext.rules.features import Feature
from psyke_ext.rules.times import TimeScale

# In a numeric, date or boolean column, these words can only denote a missing value.
_MISSING_KEYWORDS = {".", "none", "missing", "unknown", *map(normalize_column_name, DEFAULT_MISSING_MARKERS)}
_BOOLEAN_LITERALS = {"true": True, "false": False}
_BOOLEAN_SYNONYMS = {
    **dict.fromkeys(("true", "yes", "y", "t", "1"), True),
    **dict.fromkeys(("false", "no", "n", "f", "0"), False),
}
_MIN_TYPE_FRACTION = 0.9  # a column with this fraction of numbers, or of dates, has that type
_DATE_SAMPLE_SIZE = 100  # a date column has a date among this many of its first distinct cells
_MAX_EXACT_INTEGER = 2**53
_COLUMN_TYPE_HINT = "; correct it, or name the column in --categorical or --ignore"
_FORMULA_ERROR = re.compile(r"#((DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!|NAME\?)|Err:\d{3}")
_PERCENT_HINT = "; say whether 5% is 5 or 0.05 with --percent points or fraction"


class _FactorizedColumn:
    """A column's distinct texts, each parsed once. Row i holds `texts[text_indices[i]]`."""

    def __init__(self, name: str, cells: pd.Series, line_numbers: Sequence[int] | None) -> None:
        self.name = name
        self.line_numbers = line_numbers
        self.text_indices, distinct = pd.factorize(cells, use_na_sentinel=False)
        self.texts = ["" if pd.isna(cell) else str(cell).strip() for cell in distinct.astype(object)]

    def has_dominant_type(self, has_type: Sequence[bool], is_missing: np.ndarray) -> bool:
        """Return whether most non-missing rows have a type. Both masks have the shape (n_texts,)."""
        counts = np.bincount(self.text_indices)
        return not is_missing.all() and counts[has_type].sum() >= _MIN_TYPE_FRACTION * counts[~is_missing].sum()

    def describe_cell(self, index: int) -> str:
        """Describe the text at `index` and its first line, for an error message."""
        return f"{self.format_line_prefix(index)}column {self.name!r}: {self.texts[index]!r:.60}"

    def format_line_prefix(self, index: int) -> str:
        """Return "line N, " for the text at `index`, or "" if the column is not from a file."""
        if self.line_numbers is None:
            return ""
        first_row = int(np.argmax(self.text_indices == index))
        return f"line {self.line_numbers[first_row]}, "


class CellReader:
    """A parser for the columns of one table. Across chunks, it retains date orders and units, and warns only once."""

    def __init__(self, dialect: TableDialect) -> None:
        self.dialect = dialect
        self.decimal = dialect.decimal or "."
        self.missing = {"", *dialect.missing}
        self._literal_columns = set(map(normalize_column_name, dialect.literal_columns))
        self._date_reader = DateReader(dialect.dates)
        self._warned_columns: set[str] = set()
        self._unit_by_column: dict[str, str] = {}  # "" for numbers without a unit

    def parse_column(
        self, name: str, cells: pd.Series, feature: Feature | None, line_numbers: Sequence[int] | None = None
    ) -> pd.Series:
        """Parse `cells` as the kind of `feature` or, if it is None, as the inferred kind."""
        column = _FactorizedColumn(name, cells, line_numbers)
        values = self._infer_values(column) if feature is None else self._parse_as_feature(column, feature)
        return pd.Series(values).take(column.text_indices).reset_index(drop=True)

    def accept_unitless(self, name: str, numbers: np.ndarray) -> bool:
        """Record that a chunk of column `name` has `numbers` without a unit. Return False if an earlier had a unit."""
        return not (np.abs(numbers) > 0).any() or not self._unit_by_column.setdefault(name, "")

    def _parse_as_feature(self, column: _FactorizedColumn, feature: Feature) -> Any:
        if feature.kind in DATE_KINDS:
            return self._parse_dates(column)
        if feature.time_scale is not None:
            return self._parse_times(column, feature.time_scale)
        if feature.is_number:
            numbers = self._parse_numbers(column)
            unit = self._unit_by_column.get(column.name)
            if unit and not find_unit_in_name(column.name):  # a theory does not record its features' units
                self._warn_once(column, f"column {column.name!r} is in {unit}; its numbers are used without conversion")
            return numbers
        if feature.kind == "boolean":
            return [self._parse_boolean(column, index) for index in range(len(column.texts))]
        if feature.categories:
            return self._parse_categories(column, feature)
        return self._parse_strings(column)

    def _infer_values(self, column: _FactorizedColumn) -> Any:
        is_missing = self._compute_missing_mask(column)
        if self._is_date_column(column, is_missing):
            return self._parse_dates(column, _COLUMN_TYPE_HINT)
        if are_zero_padded_codes(column.texts):
            return self._parse_strings(column)
        is_declared_text = normalize_column_name(column.name) in self._literal_columns
        if not is_declared_text:
            self._reject_formula_errors(column, range(len(column.texts)))
        is_number = is_quantity_like if self.dialect.infers_units and not is_declared_text else is_number_like
        if column.has_dominant_type([is_number(text) for text in column.texts], is_missing):
            return self._parse_numbers(column, _COLUMN_TYPE_HINT)
        non_missing = [text for text in column.texts if text not in self.missing]
        words = {text.lower() for text in non_missing if text != "None"}  # Python writes a missing boolean as None
        if words and words <= set(_BOOLEAN_LITERALS):
            return [_BOOLEAN_LITERALS.get(text.lower(), np.nan) for text in column.texts]
        column.texts = _unify_unicode_forms(column.texts)
        _warn_spelling_variants(column, [text for text in column.texts if text not in self.missing])
        return self._parse_strings(column)

    def _reject_formula_errors(self, column: _FactorizedColumn, indices: Iterable[int]) -> None:
        """Raise DataError if one of the texts at `indices` is a spreadsheet's error value, such as #DIV/0!."""
        for index in indices:
            text = column.texts[index]
            if _FORMULA_ERROR.fullmatch(text) and text not in self.missing:
                raise DataError(
                    f"{column.describe_cell(index)} is a formula error; correct it, or name it in --missing"
                )

    def _warn_once(self, column: _FactorizedColumn, message: str) -> None:
        if column.name not in self._warned_columns:
            self._warned_columns.add(column.name)
            warn_caller(message)

    def _is_missing(self, text: str) -> bool:
        """Return whether `text` denotes a missing value in a non-categorical column."""
        return text in self.missing or normalize_column_name(text.strip(DASHES)) in _MISSING_KEYWORDS

    def _compute_missing_mask(self, column: _FactorizedColumn) -> np.ndarray:
        return np.array([self._is_missing(text) for text in column.texts])

    def _is_date_column(self, column: _FactorizedColumn, is_missing: np.ndarray) -> bool:
        is_literal = normalize_column_name(column.name) in self._literal_columns
        if is_literal or not any(map(is_date_like, column.texts[:_DATE_SAMPLE_SIZE])):
            return False
        return column.has_dominant_type([is_date_like(text) for text in column.texts], is_missing)

    def _parse_dates(self, column: _FactorizedColumn, hint: str = "") -> pd.Series:
        times = self._date_reader.parse_column(column.name, column.texts)
        for index in np.flatnonzero(times.isna()).tolist():
            if not self._is_missing(column.texts[index]):
                raise DataError(f"{column.describe_cell(index)} is not a date{hint}")
        return times

    def _parse_times(self, column: _FactorizedColumn, scale: TimeScale) -> pd.Series:
        """Parse times of day, durations or periods."""
        texts = [None if self._is_missing(text) else normalize_time_text(text, self.decimal) for text in column.texts]
        cells = pd.Series(texts, dtype=object)
        is_date = np.array([is_date_like(text) for text in column.texts])
        if scale.kind == "period" and is_date.any():  # the scale would guess at 01/02/2024
            cells[is_date] = self._date_reader.parse_column(column.name, column.texts)[is_date].map(str)
        try:
            return scale.decode_column(scale.encode_column(column.name, cells))
        except DataError:
            for index, cell in enumerate(cells):  # find the invalid cell, to report its line
                try:
                    scale.encode_column(column.name, pd.Series([cell], dtype=object))
                except DataError as error:
                    raise DataError(f"{column.format_line_prefix(index)}{error}") from error
            raise

    def _parse_numbers(self, column: _FactorizedColumn, hint: str = "") -> list[float]:
        numbers = []
        for index, text in enumerate(column.texts):
            number_text, unit = split_unit(text)
            number = np.nan if self._is_missing(text) else parse_number(number_text, self.decimal, self.dialect.percent)
            if number is None:
                self._reject_formula_errors(column, [index])
                if text.endswith("%") and self.dialect.percent is None:
                    hint = _PERCENT_HINT
                raise DataError(f"{column.describe_cell(index)} is not a plain number{hint}")
            if abs(number) > 0:  # neither zero nor a missing value needs a unit
                self._check_unit(column, index, unit, hint)
            numbers.append(number)
        if all(number.is_integer() and abs(number) < _MAX_EXACT_INTEGER for number in numbers):
            return [int(number) for number in numbers]
        return numbers

    def _check_unit(self, column: _FactorizedColumn, index: int, unit: str, hint: str) -> None:
        """Raise DataError unless `unit` is that of the column's name and of its earlier numbers, in any chunk."""
        if column.name not in self._unit_by_column:
            named_unit = find_unit_in_name(column.name) if unit else None
            self._unit_by_column[column.name] = named_unit or unit
        expected_unit = self._unit_by_column[column.name]
        if unit != expected_unit:
            actual, expected = (f"the unit {symbol}" if symbol else "no unit" for symbol in (unit, expected_unit))
            raise DataError(f"{column.describe_cell(index)} has {actual}, but the column has {expected}{hint}")

    def _parse_boolean(self, column: _FactorizedColumn, index: int) -> bool | float:
        text = column.texts[index]
        if self._is_missing(text):
            return np.nan
        if normalize_column_name(text) in _BOOLEAN_SYNONYMS:
            return _BOOLEAN_SYNONYMS[normalize_column_name(text)]
        number = parse_number(text, self.decimal)
        if number not in (0, 1):
            raise DataError(f"{column.describe_cell(index)} is neither true nor false")
        return bool(number)

    def _parse_strings(self, column: _FactorizedColumn) -> list[Any]:
        missing = self.missing
        values = set(column.texts) - (missing - {NAMIBIA_CODE})
        if self.dialect.has_default_missing_markers and are_country_codes(values):
            missing = missing - {NAMIBIA_CODE}
        return [np.nan if text in missing else text for text in column.texts]

    def _parse_categories(self, column: _FactorizedColumn, feature: Feature) -> list[Any]:
        """Parse categories. A known category takes precedence over any other value; an unknown one stays text."""
        exact = {str(category): category for category in feature.categories}
        spellings = SpellingIndex(feature)
        values: list[Any] = []
        unknown = []
        for index, text in enumerate(column.texts):
            matches = spellings.find_categories(text)
            number = parse_number(text, self.decimal)
            if text in exact:
                values.append(exact[text])
            elif len(matches) == 1 and (text not in self.missing or str(matches[0]).strip() == text):
                values.append(matches[0])  # the padded category " ?" takes precedence over the missing value "?"
            elif text in self.missing:
                values.append(np.nan)
            elif number is not None and number in feature.codes:
                values.append(feature.categories[feature.codes[number]])
            elif matches and not feature.ignored:
                raise DataError(f"{column.describe_cell(index)} could be the category {matches[0]!r} or {matches[1]!r}")
            else:
                values.append(text)
                unknown.append(index)
        self._reject_formula_errors(column, unknown)
        if unknown:
            suffix = f", nor are {len(unknown) - 1:,} more in that column" if len(unknown) > 1 else ""
            self._warn_once(column, f"{column.describe_cell(unknown[0])} is not a known category{suffix}")
        return values


def _unify_unicode_forms(texts: Sequence[str]) -> list[str]:
    """Replace each text by the first that is canonically equivalent, as "é" is to "e" with a combining accent."""
    first_by_form: dict[str, str] = {}
    return [first_by_form.setdefault(unicodedata.normalize("NFC", text), text) for text in texts]


def _warn_spelling_variants(column: _FactorizedColumn, non_missing: Sequence[str]) -> None:
    """Warn about variants such as "Oslo" and "oslo", unless most values are unique, as in free text."""
    if 2 * len(non_missing) >= len(column.text_indices):
        return
    first_spellings: dict[str, str] = {}
    for text in non_missing:
        first = first_spellings.setdefault(normalize_column_name(text).rstrip("."), text)
        if first != text:
            message = f"column {column.name!r} has both {first!r} and {text!r}, which count as two values"
            warn_caller(message)
            return
