"""The dialect of a table file, and matching of column names up to letter case and spacing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from psyke_ext.errors import DataError
from psyke_ext.rules.encoding import normalize_text
from psyke_ext.rules.schema import MAX_COLUMNS
from psyke_ext.rules.values import find_duplicates

_COMMON_MISSING_MARKERS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "#NA")
_OTHER_MISSING_MARKERS = ("?", "na", "N/a", "n.a.", "N.A.", "NAN", "Nan", "Null", "NaT", "\\N", "#NV")
DEFAULT_MISSING_MARKERS = (*_COMMON_MISSING_MARKERS, *_OTHER_MISSING_MARKERS)
# A user's model was most likely trained on the file as pandas reads it, where "?" is a category and "None" is not.
PANDAS_MISSING_MARKERS = (*_COMMON_MISSING_MARKERS, "None")
_MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class TableDialect:
    """The format parameters of a table file. A field that is None is detected; if it is ambiguous, that is an error."""

    encoding: str = "utf-8-sig"
    separator: str | None = None  # a space stands for any run of spaces and tabs
    decimal: str | None = None
    missing: Collection[str] = DEFAULT_MISSING_MARKERS  # an empty cell is missing in any case
    dates: str | None = None  # the order in 01/02/03: "dmy", "mdy" or "ymd"
    sheet: str | None = None
    literal_columns: Collection[str] = ()  # columns that are never parsed as dates or as numbers with a unit
    infers_units: bool = True  # whether a column of unknown kind with cells such as "36 months" holds numbers
    percent: str | None = None  # "points" reads 5% as 5, and "fraction" as 0.05
    has_header: bool = True
    columns: Sequence[str] | None = None  # the names for a file with no header; by default x0, x1, ...

    @property
    def has_default_missing_markers(self) -> bool:
        """Whether `missing` is one of the default lists rather than the user's."""
        return self.missing in (DEFAULT_MISSING_MARKERS, PANDAS_MISSING_MARKERS)


normalize_column_name = normalize_text  # names are matched as categories are


def format_column_names(names: Sequence[str]) -> str:
    """Format the first names, quoted, for an error message."""
    text = ", ".join(f"{name!r:.60}" for name in names[:_MAX_LISTED_NAMES])
    return f"{text}, ..." if len(names) > _MAX_LISTED_NAMES else text


def check_column_names(header: Sequence[str]) -> None:
    """Raise DataError for too many columns or a duplicate name. Several columns may be unnamed."""
    if len(header) > MAX_COLUMNS:
        raise DataError(f"the table has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}")
    duplicates = find_duplicates(name for name in header if name)
    if duplicates:
        raise DataError(f"the column name {duplicates[0]!r} occurs more than once")


def match_column_names(header: Sequence[str], expected: Sequence[str]) -> list[str]:
    """Return `header` with each of the `expected` names in place of the file's spelling of it."""
    names = list(header)
    absent = []
    for name in expected:
        if name in header:
            continue
        matches = [
            other
            for other in header
            if normalize_column_name(other) == normalize_column_name(name) and other not in expected
        ]
        if len(matches) > 1:
            raise DataError(f"{name!r} could be the column {matches[0]!r} or {matches[1]!r}")
        if matches:
            names[header.index(matches[0])] = name
        else:
            absent.append(name)
    if absent:
        raise DataError(
            f"there is no column named {format_column_names(absent)}; the header has {format_column_names(header)}"
        )
    return names
