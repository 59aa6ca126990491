"""Normalize values and names.

Categories and classes become native Python values, which compare, print and serialize alike whatever their source.
Names become printable text, or ASCII identifiers for the languages that need them.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

_MAX_IDENTIFIER_LENGTH = 60

type Value = str | int | float | bool


def normalize_label(value: Any) -> Value:
    """Convert a numpy scalar to a native one, and anything but a string, finite number or boolean to a string."""
    if isinstance(value, np.bool_ | np.number | np.str_):
        value = value.item()
    if type(value) in (str, int, bool):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    return str(value)


def normalize_category(value: Any) -> Value:
    """Apply `normalize_label`, and convert 2.0 to 2, since a missing value turns an integer column into floats."""
    value = normalize_label(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def sort_values(values: Iterable[Value]) -> list[Value]:
    """Sort `values`, with numbers before strings."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def find_duplicates(items: Iterable[Any]) -> list[Any]:
    """Return the items that occur more than once."""
    items = list(items)
    if len(set(items)) == len(items):  # fast path for the usual case
        return []
    return [item for item, count in Counter(items).items() if count > 1]


def infer_label_dtype(classes: tuple[Value, ...] | None) -> str:
    """Return the numpy dtype for labels that no predictor has returned: their common type, unless it is str."""
    label_types = {type(label) for label in classes or ()}
    if len(label_types) == 1 and label_types != {str}:
        with suppress(OverflowError):
            return str(np.array(classes, dtype=label_types.pop()).dtype)
    return "object"


def format_name(name: str) -> str:
    """Return `name`, quoted if it is blank or not printable."""
    return name if name.isprintable() and name.strip() else repr(name)


def split_ascii_words(name: str) -> list[str]:
    """Return the runs of letters and digits, without accents."""
    decomposed = unicodedata.normalize("NFKD", name.replace("ß", "ss"))
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.findall(r"[A-Za-z0-9]+", unaccented[:_MAX_IDENTIFIER_LENGTH])


def deduplicate_names(names: Iterable[str], reserved_names: Iterable[str] = ()) -> list[str]:
    """Return `names`, with a numeric suffix on each that is reserved or repeated."""
    used = set(reserved_names)
    last_numbers: dict[str, int] = {}
    result = []
    for name in names:
        candidate = name
        while candidate in used:
            last_numbers[name] = last_numbers.get(name, 1) + 1
            candidate = f"{name}_{last_numbers[name]}"
        used.add(candidate)
        result.append(candidate)
    return result


def set_fields(instance: Any, **values: Any) -> None:
    """Assign the fields of a frozen dataclass. Call this only while constructing `instance`."""
    vars(instance).update(values)
