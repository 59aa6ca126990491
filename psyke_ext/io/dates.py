"""Parse dates and times in common formats.

`strptime` and pandas do the parsing. By default, pandas guesses the order of 01/02/2024, and accepts 1.2.10 and "March"
as dates. So this module defines the accepted formats, and infers the order of day and month or raises an error.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import pandas as pd

from psyke_ext.errors import DataError, warn_caller

DATE_KINDS = ("date", "datetime")

_MONTHS_IN_YEAR = 12
_MAX_DAYS_IN_MONTH = 31

_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME_ZONE = r"(?: ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?))?"
_TIME = rf"(?:(?:T|,? +)(\d\d?:\d\d[\d:.]*(?: ?[ap]m)?{_TIME_ZONE}))?"

# Each pattern has three fields, in the given order. None means that the order depends on the locale.
_FIELD_ORDER_BY_PATTERN = {
    r"(\d{4})-(\d\d?)-(\d\d?)": "ymd",
    r"(\d{4})/(\d\d?)/(\d\d?)": "ymd",
    r"(\d{4})\.(\d\d?)\.(\d\d?)": "ymd",
    r"(\d\d?)\.(\d\d?)\.(\d{4})": "dmy",
    r"(\d\d)\.(\d\d)\.(\d\d)": "dmy",  # but not the version 1.2.10
    rf"(\d\d?)/(\d\d?)/{_YEAR}": None,
    rf"(\d\d?)-(\d\d?)-{_YEAR}": None,
    rf"{_WEEKDAY}{_DAY}[- ]?{_MONTH_NAME}[- ,]*{_YEAR}": "dmy",
    rf"{_WEEKDAY}{_MONTH_NAME} {_DAY},? {_YEAR}": "mdy",
}
_DATE_FORMATS = {
    re.compile(pattern + _TIME, re.ASCII | re.IGNORECASE): order for pattern, order in _FIELD_ORDER_BY_PATTERN.items()
}

_TWELVE_HOUR_TIME = re.compile(r"(0?[1-9]|1[0-2])(:[0-5]\d){0,2} ?[ap]m", re.ASCII | re.IGNORECASE)
_COMMA_IN_NUMBER = re.compile(r"(?<=\d),(?=\d)")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")


def normalize_time_text(text: str, decimal: str) -> str:
    """Normalize a time or a duration for `TimeScale`: 5:30 PM to 17:30:00, and 1,5 hours to 1.5 hours."""
    if _TWELVE_HOUR_TIME.fullmatch(text):
        return str(pd.Timestamp(f"2000-01-01 {text}").time())
    if decimal == ".":
        text = _THOUSANDS_COMMA.sub("", text)
    return _COMMA_IN_NUMBER.sub(".", text)  # pandas would drop the comma, and read 15 hours


@dataclass
class _DateFields:
    """An unparsed date: `fields` are its day, month and year in `order`, and `time` may be empty."""

    text: str
    fields: Sequence[str]
    time: str
    order: str | None

    def get_field(self, letter: str) -> str:
        return self.fields[str(self.order).index(letter)]

    @property
    def has_short_year(self) -> bool:
        return len(self.get_field("y")) < 4

    def to_iso_string(self) -> str | None:
        """Return the date in ISO format, or None if it does not exist."""
        year_format = "%y" if self.has_short_year else "%Y"
        month_format = "%m" if self.get_field("m").isdigit() else "%b"
        text = f"{self.get_field('y').zfill(2)} {self.get_field('m')} {self.get_field('d')}"
        try:
            day = datetime.strptime(text, f"{year_format} {month_format} %d").date()
        except ValueError:
            return None
        return f"{day} {self.time}".strip()


def _match_date(text: str) -> _DateFields | None:
    for pattern, order in _DATE_FORMATS.items():
        match = pattern.fullmatch(text)
        if match:
            *fields, time = match.groups("")
            return _DateFields(text, fields, time, order)
    return None


def is_date_like(text: str) -> bool:
    return _match_date(text) is not None


@dataclass
class DateReader:
    """A date parser. `order` is "dmy", "mdy" or "ymd"; by default it is inferred from each column's first dates."""

    order: str | None = None
    _column_orders: dict[str, str] = field(default_factory=dict)
    _warned_columns: set[str] = field(default_factory=set)

    def parse_column(self, name: str, texts: Sequence[str]) -> pd.Series:
        """Parse `texts`, with NaT for an invalid date. A time with a zone is converted to UTC."""
        cells = [_match_date(text) for text in texts]
        dates = [date for date in cells if date]
        self._resolve_field_order(name, [date for date in dates if date.order is None])
        if name not in self._warned_columns and any(date.has_short_year for date in dates):
            self._warned_columns.add(name)
            message = f"column {name!r} has years of two digits, which are read as 1969 to 2068"  # as in POSIX
            warn_caller(message)
        iso_texts = pd.Series([date.to_iso_string() if date else None for date in cells], dtype=object)
        times = pd.to_datetime(iso_texts, format="mixed", errors="coerce", utc=True)
        return times.dt.tz_localize(None).astype("datetime64[us]")

    def _resolve_field_order(self, name: str, dates: Sequence[_DateFields]) -> None:
        if dates and name not in self._column_orders:
            self._column_orders[name] = self.order or _infer_field_order(name, dates)
        for date in dates:
            date.order = self._column_orders[name]


def _infer_field_order(name: str, dates: Sequence[_DateFields]) -> str:
    """Infer the order of day and month from a day greater than 12."""
    _reject_ambiguous_years(name, dates)
    examples = {}
    for date in dates:
        first, second, _ = map(int, date.fields)
        if second <= _MONTHS_IN_YEAR < first:
            examples["dmy"] = date.text
        elif first <= _MONTHS_IN_YEAR < second:
            examples["mdy"] = date.text
    if len(examples) == 2:
        raise DataError(
            f"column {name!r} has the day first in {examples['dmy']} and the month first in {examples['mdy']}"
        )
    if not examples:
        raise DataError(
            f"column {name!r}: {dates[0].text} may be day or month first; say which with --dates dmy or mdy"
        )
    return next(iter(examples))


def _reject_ambiguous_years(name: str, dates: Iterable[_DateFields]) -> None:
    """Raise DataError for a date such as 24-12-31, which may be an ISO date with a two-digit year."""
    for date in dates:
        _, middle, last = date.fields
        ends_in_day = len(last) == 2 and 1 <= int(last) <= _MAX_DAYS_IN_MONTH
        if "/" not in date.text and int(middle) <= _MONTHS_IN_YEAR and ends_in_day:
            raise DataError(
                f"column {name!r}: {date.text} may start or end with its year; say which with --dates dmy or ymd"
            )
