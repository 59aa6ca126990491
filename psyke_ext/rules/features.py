"""Column metadata: features, their origins in a knowledge graph, and one-hot groups."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from psyke_ext.errors import DataError
from psyke_ext.rules.times import TIME_KINDS, TimeScale, parse_time_scale
from psyke_ext.rules.values import Value, find_duplicates, normalize_category, normalize_label, set_fields

type FeatureKind = Literal[
    "numeric", "integer", "date", "datetime", "time", "duration", "period", "boolean", "categorical", "text"
]
FEATURE_KINDS = get_args(FeatureKind.__value__)
MAX_CATEGORIES = 1000

type Measure = Literal["value", "member", "has", "count", "min", "max"]
MEASURES = get_args(Measure.__value__)


@dataclass(frozen=True)
class Origin:
    """The terms that identify a feature, or a schema's rows, in the source knowledge graph.

    Attributes
    ----------
    iri : str
        A property or a class, as `measure` says. For a schema, the class of the rows.
    datatypes : tuple of str
        The datatypes of a number or a date. For a schema, the declared range of `target_property`, if that holds
        numbers.
    terms : tuple of (value, text, type)
        For each category or class, its text in the graph and its type: "iri", a datatype, or "@" and a language.
    measure : {"value", "member", "has", "count", "min", "max"}
        What the feature measures on a row or, with `via`, on the individuals that the row links to:

        - "value": the one value of the property `iri`.
        - "member": whether it, or some linked individual, belongs to the class `iri`.
        - "has": whether the only one of `terms` is among the values of the property `iri`.
        - "count": how many values of `via` belong to the class `iri`. owl:Thing and rdfs:Literal count them all.
        - "min", "max": the minimum or maximum of the numbers that the property `iri` holds.
    via : str
        An object property that links the row to other individuals.
    target_property : str
        For a schema, the property that holds the target, unless the target is the row's subclass.
    inferred : bool
        For a schema, whether the rows were read with all that a reasoner infers of them.
    """

    iri: str
    datatypes: tuple[str, ...] = ()
    terms: tuple[tuple[Value, str, str], ...] = ()
    measure: Measure = "value"
    via: str = ""
    target_property: str = ""
    inferred: bool = False

    def __post_init__(self) -> None:
        if self.measure not in MEASURES:
            raise DataError(f"the measure of {self.iri} must be one of {MEASURES}; got {self.measure!r}")
        terms = tuple((normalize_label(value), str(text), str(kind)) for value, text, kind in self.terms)
        set_fields(self, iri=str(self.iri), datatypes=tuple(map(str, self.datatypes)), terms=terms)

    @property
    def is_derived(self) -> bool:
        """Whether the feature is anything but the value of one of the row's own properties."""
        return self.measure != "value" or bool(self.via)


@dataclass(frozen=True)
class Feature:
    """One input column.

    Parameters
    ----------
    name : str
    kind : {"numeric", "integer", "boolean", "categorical", "date", "datetime", "time", "duration", "period", "text"}
        In ranges, thresholds and exports, times are numbers: a date counts days and a datetime seconds since 1970, a
        time of day seconds since midnight, a duration its `unit`, and a period is pandas' ordinal.
        "text" is any column that rules cannot test, such as an identifier, and is always ignored.
    categories : sequence
        The known values of a categorical feature.
    low, high : float, optional
        The range in which extractors work. Rules still apply outside it.
    missing : bool
        Whether the training rows had missing values.
    ignored : bool
        Rules must not use the feature. The predictor still receives it.
    origin : Origin, optional
        Set by `read_individuals`.
    unit : str
        For a duration, one of "days", "hours", "minutes", "seconds", "milliseconds" and "microseconds". For a period,
        its pandas frequency, such as "M".
    ordered : bool
        Whether the categories are in ascending order. Rules then compare them, as in `grade >= 'mid'`.

    Examples
    --------
    >>> import psyke_ext as px
    >>> px.Feature("job", "categorical", ["clerk", "owner"]).categories
    ('clerk', 'owner')
    >>> px.Feature("wait", "duration", unit="minutes").time_scale.text(90)
    '90 minutes'
    """

    name: str
    kind: FeatureKind = "numeric"
    categories: tuple[Value, ...] = ()
    low: float | None = None
    high: float | None = None
    missing: bool = False
    ignored: bool = False
    origin: Origin | None = None
    unit: str = ""
    ordered: bool = False

    def __post_init__(self) -> None:
        if self.kind not in FEATURE_KINDS:
            raise DataError(f"the kind of feature {self.name!r} must be one of {FEATURE_KINDS}; got {self.kind!r}")
        if self.ordered and self.kind != "categorical":
            raise DataError(f"feature {self.name!r} is {self.kind}, and only a categorical one can be declared ordered")
        low, high = self._validate_range()
        set_fields(
            self,
            name=str(self.name),
            categories=self._validate_categories(),
            low=low,
            high=high,
            missing=bool(self.missing),
            ignored=bool(self.ignored) or self.kind == "text",
            unit=self._validate_unit(),
            ordered=bool(self.ordered),
        )

    def _validate_categories(self) -> tuple[Value, ...]:
        if self.kind == "boolean":
            return (False, True)
        categories = tuple(map(normalize_category, self.categories))
        if categories and self.kind != "categorical":
            raise DataError(f"feature {self.name!r} is {self.kind}, so it cannot have categories")
        if len(categories) > MAX_CATEGORIES:
            raise DataError(f"column {self.name!r} has {len(categories):,} categories; the limit is {MAX_CATEGORIES:,}")
        # Prolog has no booleans, so there True and "true" would be one value.
        prolog_values = [str(category).lower() if isinstance(category, bool) else category for category in categories]
        duplicates = find_duplicates(prolog_values) or find_duplicates(categories)
        if duplicates:
            raise DataError(f"feature {self.name!r} has the category {duplicates[0]!r} in two spellings")
        return categories

    def _validate_range(self) -> tuple[float | None, float | None]:
        low = None if self.low is None else float(self.low)
        high = None if self.high is None else float(self.high)
        bounds = [bound for bound in (low, high) if bound is not None]
        if not all(map(math.isfinite, bounds)) or bounds != sorted(bounds):
            raise DataError(
                f"feature {self.name!r} needs finite bounds with low <= high; got {self.low} and {self.high}"
            )
        return low, high

    def _validate_unit(self) -> str:
        if self.kind in ("duration", "period"):
            return parse_time_scale(f"{self.kind}:{self.unit}").unit
        if self.unit:
            raise DataError(f"feature {self.name!r} is {self.kind}, and only durations and periods have a unit")
        return ""

    @property
    def is_number(self) -> bool:
        """Whether it is tested by intervals, and not by sets. Times are numbers."""
        return self.kind in ("numeric", "integer") or self.is_time

    @property
    def is_orderable(self) -> bool:
        """Whether its values have an order: it is a number, a time or an ordered category."""
        return self.is_number or self.ordered

    @property
    def is_integral(self) -> bool:
        """Whether it is a number that takes only integer values."""
        return self.time_scale.is_integral if self.time_scale else self.kind == "integer"

    @property
    def is_time(self) -> bool:
        """Whether it is a date, a datetime, a time of day, a duration or a period."""
        return self.kind in TIME_KINDS

    @property
    def is_indicator(self) -> bool:
        """Whether it holds only False and True, or only 0 and 1."""
        return self.kind == "boolean" or (self.kind == "integer" and self.low in (0, 1) and self.high in (0, 1))

    @cached_property
    def time_scale(self) -> TimeScale | None:
        """The converter between its values and numbers, if it is a time."""
        return parse_time_scale(f"{self.kind}:{self.unit}") if self.is_time else None

    @cached_property
    def codes(self) -> dict[Value, int]:
        """The index of each category."""
        return {category: code for code, category in enumerate(self.categories)}


@dataclass(frozen=True)
class OneHotGroup:
    """Mutually exclusive indicator columns, of 0 and 1 or of False and True.

    Attributes
    ----------
    features : tuple of str
    complete : bool
        Whether every row has one that is true. It is False where the first category was dropped.
    """

    features: tuple[str, ...]
    complete: bool = True

    def __post_init__(self) -> None:
        set_fields(self, features=tuple(map(str, self.features)), complete=bool(self.complete))
        if len(self.features) < 2:
            raise DataError(f"a one-hot group needs at least two columns; got {self.features}")
