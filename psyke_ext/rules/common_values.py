"""The values that enough rows share to be published without identifying one of those rows."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from psyke_ext.rules.encoding import MISSING_CODE, Columns
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import Value

MIN_ROW_COUNT = 5

type NumericRange = tuple[float, float]


@dataclass(frozen=True)
class CommonValues:
    """The categories, classes and numeric ranges that at least `MIN_ROW_COUNT` rows support.

    Attributes
    ----------
    categories : mapping of str to tuple
        By feature name. None stands for a missing value.
    ranges : mapping of str to (float, float) or None
        By feature name, the fifth lowest and the fifth highest value. None if the column has too few values.
    classes : tuple
    output_range : (float, float) or None
        The same range for a regressor's predictions.
    """

    categories: Mapping[str, tuple[Value | None, ...]] = field(default_factory=dict)
    ranges: Mapping[str, NumericRange | None] = field(default_factory=dict)
    classes: tuple[Value, ...] = ()
    output_range: NumericRange | None = None

    @classmethod
    def from_columns(cls, schema: Schema, columns: Columns, counts: np.ndarray, outputs: Any = None) -> CommonValues:
        """Measure encoded `columns` and `outputs`, in which row i represents `counts[i]` rows."""
        categories = {}
        ranges = {}
        for name, column in columns.items():
            if schema[name].is_number:
                ranges[name] = compute_common_range(column, counts)
            else:
                values_by_code = {MISSING_CODE: None, **dict(enumerate(schema[name].categories))}
                categories[name] = _select_common_values(values_by_code, column, counts)
        if outputs is None:
            return cls(categories, ranges)
        if schema.classes is None:
            return cls(categories, ranges, output_range=compute_common_range(outputs, counts))
        return cls(categories, ranges, _select_common_values(dict(enumerate(schema.classes)), outputs, counts))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {
            "categories": dict(self.categories),
            "ranges": dict(self.ranges),
            "classes": self.classes,
            "output_range": self.output_range,
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> CommonValues:
        """Invert `to_dict`."""
        return cls(
            {name: tuple(values) for name, values in fields["categories"].items()},
            {name: _parse_range(bounds) for name, bounds in fields["ranges"].items()},
            tuple(fields["classes"]),
            _parse_range(fields["output_range"]),
        )


def compute_common_range(values: np.ndarray, counts: np.ndarray | None = None) -> NumericRange | None:
    """Return the fifth lowest and the fifth highest non-missing value, or None if they would cross."""
    if counts is not None:
        values = np.repeat(values, np.minimum(counts, MIN_ROW_COUNT).astype(np.intp))
    values = values[~np.isnan(values)]
    if len(values) < MIN_ROW_COUNT:
        return None
    indices = [MIN_ROW_COUNT - 1, len(values) - MIN_ROW_COUNT]
    low, high = np.partition(values, indices)[indices].tolist()
    return (float(low), float(high)) if low <= high else None


def is_small_count(row_count: float | None) -> bool:
    """Return whether a statistic of `row_count` rows must be withheld. Zero rows disclose nothing."""
    return row_count is not None and 0 < row_count < MIN_ROW_COUNT


def restrict_feature(feature: Feature, categories: Container[Value | None]) -> Feature:
    """Return `feature` without its range, and without any category that is not in `categories`."""
    retained = tuple(category for category in feature.categories if category in categories)
    origin = feature.origin
    if origin and feature.kind in ("categorical", "text"):
        origin = replace(origin, terms=tuple(term for term in origin.terms if term[0] in retained))
    ordered = feature.ordered and bool(retained)
    return replace(feature, categories=retained, low=None, high=None, origin=origin, ordered=ordered)


def _select_common_values(values_by_code: Mapping[int, Any], codes: np.ndarray, counts: np.ndarray) -> tuple[Any, ...]:
    totals = np.bincount(codes.astype(np.intp) - MISSING_CODE, counts, minlength=len(values_by_code) + 1)
    return tuple(value for code, value in values_by_code.items() if totals[code - MISSING_CODE] >= MIN_ROW_COUNT)


def _parse_range(bounds: Any) -> NumericRange | None:
    if bounds is None:
        return None
    low, high = map(float, bounds)
    if not -np.inf < low <= high < np.inf:
        raise ValueError(f"a common range must be two finite numbers in ascending order; got {bounds!r:.60}")
    return low, high
