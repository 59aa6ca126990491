"""Dates, times, durations and periods as numbers.

Conditions, learners and exports see only a *count*, such as the days since 1970. A `TimeScale` encodes the user's
values as counts, and decodes counts to text and to the original type.
"""

import datetime
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.rules.decimals import format_number

TIME_KINDS = ("date", "datetime", "time", "duration", "period")
DURATION_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds")
_SECONDS_PER_DAY = 86_400
_MAX_TIME_OFFSET = 1e14  # numpy can print a date this far from 1970


@dataclass(frozen=True)
class TimeScale(ABC):
    """The numeric encoding of one kind of time. Two features' counts are comparable if their scales are equal."""

    kind: str
    unit: str = ""

    is_integral: ClassVar[bool] = True

    @property
    def key(self) -> str:
        """The text that `parse_time_scale` parses to this scale."""
        return f"{self.kind}:{self.unit}" if self.unit else self.kind

    @property
    @abstractmethod
    def meaning(self) -> str:
        """A description of the counts, for the documentation of an export."""

    @property
    @abstractmethod
    def _format_hint(self) -> tuple[str, str]:
        """A noun for the expected values and an example, for error messages."""

    def encode_column(self, name: str, column: Any) -> np.ndarray:
        """Encode a column of times, or of their text, as counts of shape (n_rows,), with NaN where missing."""
        cells = pd.Series(column)
        is_present = cells.notna().to_numpy()
        if not is_present.any():
            return np.full(len(cells), np.nan)
        noun, example = self._format_hint
        if cells.dtype.kind in "fiub":
            raise DataError(f"column {name!r} must hold {noun}, but holds numbers")
        if isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        counts = self._encode_cells(cells)
        invalid_rows = np.flatnonzero(np.isnan(counts) & is_present)
        if len(invalid_rows):
            raise DataError(
                f"column {name!r} must hold {noun} such as {example}, but holds {cells.iloc[invalid_rows[0]]!r}"
            )
        return counts

    @abstractmethod
    def _encode_cells(self, cells: pd.Series) -> np.ndarray:
        """Return the counts, with NaN for a cell that is missing or cannot be parsed."""

    @abstractmethod
    def text(self, count: float) -> str:
        """Format a count as text that `encode_column` parses."""

    @abstractmethod
    def decode_column(self, counts: np.ndarray) -> pd.Series:
        """Decode counts to timestamps, times, timedeltas or periods, with missing values for NaN."""

    def decode_value(self, count: float) -> Any:
        """Decode one count to a timestamp, a time, a timedelta or a period."""
        return self.decode_column(np.array([count], dtype=np.float64)).iloc[0]


class _Instants(TimeScale):
    """Dates as integer days, and datetimes as integer seconds, since 1970. A time zone is converted to UTC."""

    @property
    def _numpy_type(self) -> str:
        return "datetime64[D]" if self.kind == "date" else "datetime64[s]"

    @property
    @override
    def meaning(self) -> str:
        return "days since 1970-01-01" if self.kind == "date" else "seconds since 1970-01-01 00:00:00 UTC"

    @property
    @override
    def _format_hint(self) -> tuple[str, str]:
        return "dates", "2024-12-31"

    @override
    def _encode_cells(self, cells: pd.Series) -> np.ndarray:
        instants = to_utc(cells).astype(self._numpy_type)
        return np.where(np.isnat(instants), np.nan, instants.astype(np.int64))

    @override
    def text(self, count: float) -> str:
        integer_count = np.floor(np.clip(count, -_MAX_TIME_OFFSET, _MAX_TIME_OFFSET)).astype(np.int64)
        return str(integer_count.astype(self._numpy_type)).replace("T", " ")

    @override
    def decode_column(self, counts: np.ndarray) -> pd.Series:
        instants = _floor_to_int64(counts).astype(self._numpy_type).astype("datetime64[s]")
        return pd.Series(instants).mask(np.isnan(counts))


class _TimesOfDay(TimeScale):
    """Integer seconds since midnight, in wall-clock time."""

    @property
    @override
    def meaning(self) -> str:
        return "seconds since midnight"

    @property
    @override
    def _format_hint(self) -> tuple[str, str]:
        return "times of day", "17:30:00"

    @override
    def _encode_cells(self, cells: pd.Series) -> np.ndarray:
        return _encode_distinct_cells(cells, self._encode_cell)

    @staticmethod
    def _encode_cell(cell: Any) -> float:
        if not isinstance(cell, datetime.time):
            hour, _, rest = str(cell).strip().partition(":")
            cell = datetime.time.fromisoformat(f"{hour:0>2}:{rest}")
        return 3600 * cell.hour + 60 * cell.minute + cell.second

    @override
    def text(self, count: float) -> str:
        minutes, seconds = divmod(abs(math.floor(count)), 60)
        hours, minutes = divmod(minutes, 60)
        sign = "-" if count < 0 else ""
        return f"{sign}{hours:02}:{minutes:02}:{seconds:02}"

    @override
    def decode_column(self, counts: np.ndarray) -> pd.Series:
        seconds = np.clip(_floor_to_int64(counts), 0, _SECONDS_PER_DAY - 1)
        times = pd.Series(seconds.astype("datetime64[s]")).dt.time
        return times.where(~np.isnan(counts), None)


class _Durations(TimeScale):
    """A possibly fractional number of `unit`."""

    is_integral = False

    @property
    def _unit_duration(self) -> pd.Timedelta:
        return pd.Timedelta(f"1 {self.unit}")

    @property
    @override
    def meaning(self) -> str:
        return f"a duration in {self.unit}"

    @property
    @override
    def _format_hint(self) -> tuple[str, str]:
        return "durations", f"'3 {self.unit}'"

    @override
    def _encode_cells(self, cells: pd.Series) -> np.ndarray:
        if cells.dtype.kind != "m":
            # pandas would parse a bare number as nanoseconds, and raise its own error for a date.
            cells = cells.astype(object)
            is_number = pd.to_numeric(cells.astype(str), errors="coerce").notna()
            cells = pd.to_timedelta(cells.mask(is_number), errors="coerce")
        return (cells / self._unit_duration).to_numpy(dtype=np.float64, na_value=np.nan)

    @override
    def text(self, count: float) -> str:
        unit = self.unit.removesuffix("s") if count == 1 else self.unit
        return f"{format_number(count)} {unit}"

    @override
    def decode_column(self, counts: np.ndarray) -> pd.Series:
        microseconds = counts * (self._unit_duration / pd.Timedelta(microseconds=1))
        return pd.Series(_floor_to_int64(np.rint(microseconds)).astype("timedelta64[us]")).mask(np.isnan(counts))


class _Periods(TimeScale):
    """pandas' own ordinals: for months, 0 is January 1970. The unit is a pandas frequency, such as "M" or "Q-DEC"."""

    @property
    @override
    def meaning(self) -> str:
        return f"periods since {self.text(0)}, so that 1 is {self.text(1)}"

    @property
    @override
    def _format_hint(self) -> tuple[str, str]:
        return "periods", str(pd.Period("2024-12-31", freq=self.unit))

    @override
    def _encode_cells(self, cells: pd.Series) -> np.ndarray:
        return _encode_distinct_cells(cells, self._encode_cell)

    def _encode_cell(self, cell: Any) -> float:
        if isinstance(cell, pd.Period) and cell.freqstr != self.unit:
            return math.nan
        period = pd.Period(cell, freq=self.unit)
        return math.nan if period is pd.NaT else period.ordinal

    @override
    def text(self, count: float) -> str:
        return str(pd.Period(ordinal=math.floor(count), freq=self.unit))

    @override
    def decode_column(self, counts: np.ndarray) -> pd.Series:
        return pd.Series(pd.PeriodIndex.from_ordinals(_floor_to_int64(counts), freq=self.unit)).mask(np.isnan(counts))


def parse_time_scale(key: str) -> TimeScale:
    """Parse a feature kind with an optional unit, such as "date", "duration:hours" or "period:M"."""
    kind, _, unit = key.partition(":")
    if kind == "duration":
        if unit not in DURATION_UNITS:
            raise DataError(f"the unit of a duration must be one of {', '.join(DURATION_UNITS)}; got {unit!r}")
        return _Durations(kind, unit)
    if kind == "period":
        try:
            return _Periods(kind, pd.Period(ordinal=0, freq=unit).freqstr)
        except ValueError as error:
            raise DataError(f"the unit of a period must be a pandas frequency such as 'M'; got {unit!r}") from error
    return _TimesOfDay(kind) if kind == "time" else _Instants(kind)


def format_time(count: float, key: str) -> str:
    """Format `count` on the scale `parse_time_scale(key)`."""
    return parse_time_scale(key).text(count)


def to_utc(cells: pd.Series) -> np.ndarray:
    """Convert dates, datetimes or their ISO 8601 text to numpy datetimes in UTC, and anything else to NaT."""
    instants = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    return pd.DatetimeIndex(instants).tz_localize(None).to_numpy()


def _floor_to_int64(counts: np.ndarray) -> np.ndarray:
    return np.floor(np.nan_to_num(counts)).astype(np.int64)


def _encode_distinct_cells(cells: pd.Series, encode_cell: Callable[[Any], float]) -> np.ndarray:
    """Apply the slow function `encode_cell` once to each distinct cell."""
    cell_indices, distinct_cells = pd.factorize(cells)
    counts = np.full(len(distinct_cells) + 1, np.nan)  # a missing cell has index -1
    for index, cell in enumerate(distinct_cells):
        try:
            counts[index] = encode_cell(cell)
        except TypeError, ValueError:
            continue  # the caller reports the first invalid cell
    return counts[cell_indices]
