"""`Schema`, the description of a table's features and target, and the ordering of its classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from psyke_ext.errors import DataError, ParameterError
from psyke_ext.rules.features import Feature, OneHotGroup, Origin
from psyke_ext.rules.response import Response
from psyke_ext.rules.values import Value, find_duplicates, format_name, normalize_label, set_fields
from psyke_ext.type_aliases import TableLike

MAX_COLUMNS = 10_000
# Optional fields of the serialized form, which are omitted while they have these values.
_OMITTED_DEFAULTS = {
    **{"origin": None, "unit": "", "ordered": False, "one_hot_groups": (), "response": None},
    **{"measure": "value", "via": "", "target_property": "", "inferred": False},
}


@dataclass(frozen=True)
class Schema:
    """The features, in column order, and the target.

    An extractor completes a given schema from the data: it adds the omitted columns, ranges and categories.

    Parameters
    ----------
    features : sequence of Feature
    target : str
        The name of the output.
    classes : sequence, optional
        The labels of a classifier; None for regression.
    label_dtype : str
        The numpy type in which `Theory.predict` returns labels.
    origin : Origin, optional
        Set by `read_individuals`.
    one_hot_groups : sequence of sequences of str
        Mutually exclusive columns, such as those of `pandas.get_dummies` do: exactly one of each group is true.
        Counterfactuals change them together, and proofs exclude other rows. Inference detects them in the data,
        including groups in which all columns can be false.
    response : Response, optional
        What the theory explains, if that is not the output of `predict`. An extractor takes it from the `Oracle`.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> schema.names, schema["age"].kind
    (('age',), 'integer')
    """

    features: tuple[Feature, ...] = ()
    target: str = "output"
    classes: tuple[Value, ...] | None = None
    label_dtype: str = "object"
    origin: Origin | None = None
    one_hot_groups: tuple[OneHotGroup, ...] = ()
    response: Response | None = None

    def __post_init__(self) -> None:
        classes = None if self.classes is None else tuple(map(normalize_label, self.classes))
        groups = tuple(item if isinstance(item, OneHotGroup) else OneHotGroup(item) for item in self.one_hot_groups)
        set_fields(self, features=tuple(self.features), target=str(self.target), classes=classes, one_hot_groups=groups)
        if len(self.features) > MAX_COLUMNS:
            raise DataError(f"a schema must have at most {MAX_COLUMNS:,} columns; got {len(self.features):,}")
        if duplicates := find_duplicates(self.names):
            raise DataError(f"the column name {duplicates[0]!r} occurs more than once")
        if duplicates := find_duplicates(classes or ()):
            raise DataError(f"the class {duplicates[0]!r} occurs more than once")
        if classes is not None and self.to_label_array().tolist() != list(classes):
            raise DataError(f"the classes {classes} do not fit label_dtype={self.label_dtype!r}")
        if duplicates := find_duplicates(name for group in groups for name in group.features):
            raise DataError(f"column {duplicates[0]!r} occurs in one_hot_groups more than once")

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all the features."""
        return tuple(feature.name for feature in self.features)

    @property
    def usable(self) -> tuple[str, ...]:
        """The names of the features that rules may use."""
        return tuple(feature.name for feature in self.features if not feature.ignored)

    @cached_property
    def positions(self) -> dict[str, int]:
        """The index of each feature, by name."""
        return {feature.name: index for index, feature in enumerate(self.features)}

    @cached_property
    def class_codes(self) -> dict[Value, int]:
        """The index of each class. It is empty for regression."""
        return {label: code for code, label in enumerate(self.classes or ())}

    @property
    def output_text(self) -> str:
        """The displayed name of the output: the target, or a text such as "P(bad)" or "mpg >= 25"."""
        if self.response is None:
            return format_name(self.target)
        if self.response.is_score:
            return self.response.score_text
        return format_name(self.response.format_target(self.target))

    def to_label_array(self) -> np.ndarray:
        """Return the classes as an array of dtype `label_dtype`."""
        return np.array(self.classes, dtype=self.label_dtype)

    def __getitem__(self, name: str) -> Feature:
        if name not in self.positions:
            raise DataError(f"there is no feature named {name!r}")
        return self.features[self.positions[name]]

    def check_one_hot_groups(self) -> None:
        """Raise DataError unless each group names usable features, which a partial schema need not contain."""
        for name in (name for group in self.one_hot_groups for name in group.features):
            if name not in self.positions or self[name].ignored or self[name].kind not in ("boolean", "integer"):
                raise DataError(f"a one-hot group names {name!r}, which is not a usable boolean or integer feature")

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return asdict(self, dict_factory=_omit_default_fields)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Schema:
        """Invert `to_dict`."""
        features = tuple(Feature(**_parse_origin_field(feature)) for feature in fields["features"])
        groups = tuple(OneHotGroup(**group) for group in fields.get("one_hot_groups", ()))
        response = Response(**fields["response"]) if "response" in fields else None
        parts: dict[str, Any] = {"features": features, "one_hot_groups": groups, "response": response}
        return cls(**_parse_origin_field(fields) | parts)

    @staticmethod
    def infer(
        X: TableLike,
        target: str = "output",
        *,
        categorical: Iterable[str] = (),
        ignore: Iterable[str] = (),
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> Schema:
        """Infer a schema from a table.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        target : str
            The name of the output.
        categorical : iterable of str
            Columns to treat as categorical, even if they look like numbers or identifiers.
        ignore : iterable of str
            Columns that rules must not use.
        ranges : mapping of str to (low, high)
            Ranges to use in place of the observed ones.

        Returns
        -------
        Schema

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": [20, 45], "zip": [1010, 8020], "sex": ["f", "m"]})
        >>> schema = px.Schema.infer(X, "loan", categorical=["zip"], ignore=["sex"])
        >>> [feature.kind for feature in schema.features], schema.usable
        (['integer', 'categorical', 'categorical'], ('age', 'zip'))
        """
        from psyke_ext.rules.schema_inference import infer  # that module imports this one

        return infer(X, target, categorical=categorical, ignore=ignore, ranges=ranges)


def _omit_default_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if (name, value) not in _OMITTED_DEFAULTS.items()}


def _parse_origin_field(fields: dict[str, Any]) -> dict[str, Any]:
    if "origin" not in fields:
        return fields
    return fields | {"origin": Origin(**fields["origin"])}


def compute_class_ranks(schema: Schema, order: Sequence[Any] | None) -> dict[Value, int]:
    """Return the rank of each class of `schema`, with the keys in ascending rank. An explicit `order` always wins."""
    classes = schema.classes or ()
    ordered = _infer_class_order(schema) if order is None else [normalize_label(label) for label in order]
    if len(ordered) != len(classes) or set(ordered) != set(classes):
        raise ParameterError(f"order must list each class once; the classes are {classes}, but got {ordered}")
    return {label: rank for rank, label in enumerate(ordered)}


def _infer_class_order(schema: Schema) -> list[Value]:
    """Sort the classes with the response's `positive` class last. Raise ParameterError if that is ambiguous."""
    ordered = sorted(schema.classes or (), key=lambda label: (isinstance(label, str), label))
    positive = schema.response.positive_label if schema.response else None
    if len(ordered) <= 2:
        return sorted(ordered, key=lambda label: label == positive)
    class_list = ", ".join(map(repr, schema.classes or ()))
    if any(isinstance(label, str) for label in ordered):
        raise ParameterError(f"order is required for more than two text classes; the classes are {class_list}")
    if positive in ordered[:-1]:
        raise ParameterError(f"order is required, since positive={positive!r} is not the largest class of {class_list}")
    return ordered
