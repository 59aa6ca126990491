"""Parse the feature names, values, ranges and outcomes in command-line arguments."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from psyke_ext.cli.options import split_items
from psyke_ext.errors import DataError, ParameterError, PsykeWarning
from psyke_ext.io.cells import CellReader
from psyke_ext.io.dialect import DEFAULT_MISSING_MARKERS, TableDialect, format_column_names, normalize_column_name
from psyke_ext.io.numbers import parse_number
from psyke_ext.rules.conditions import OneOf
from psyke_ext.rules.features import Feature
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import Value, find_duplicates, normalize_category

_DEFER_KEYWORDS = ("defer", "ask the model")  # a class of the same name takes precedence


def is_feature_name(schema: Schema, text: str) -> bool:
    return normalize_column_name(text) in map(normalize_column_name, schema.names)


def resolve_feature(schema: Schema, name: str) -> Feature:
    """Return the feature named `name`, or else the only one that differs from it in letter case or spacing."""
    if name in schema.positions:
        return schema[name]
    matches = [
        feature for feature in schema.features if normalize_column_name(feature.name) == normalize_column_name(name)
    ]
    if len(matches) != 1:
        raise DataError(f"there is no feature named {name!r}; there are {format_column_names(schema.names)}")
    return matches[0]


def split_assignment(schema: Schema, flag: str, assignment: str) -> tuple[Feature, str]:
    """Split NAME=VALUE after the longest feature name, since either side may contain an equals sign."""
    sign_indices = [index for index, character in enumerate(assignment) if character == "="]
    if not sign_indices:
        raise ParameterError(f"{flag} must have the form NAME=VALUE; got {assignment!r}")
    name_lengths = [index for index in sign_indices if is_feature_name(schema, assignment[:index])]
    name_length = max(name_lengths, default=sign_indices[0])
    return resolve_feature(schema, assignment[:name_length]), assignment[name_length + 1 :]


def parse_feature_value(feature: Feature, text: str, dialect: TableDialect) -> Any:
    """Parse `text` like a cell of a table in `dialect`. The word "missing" is a missing value too."""
    markers = DEFAULT_MISSING_MARKERS if dialect.has_default_missing_markers else dialect.missing
    reader = CellReader(replace(dialect, missing=("missing", *markers)))
    return reader.parse_column(feature.name, pd.Series([text]), feature).iloc[0]


def parse_categories(feature: Feature, texts: Sequence[str], dialect: TableDialect) -> tuple[Any, ...]:
    with warnings.catch_warnings(action="ignore", category=PsykeWarning):  # an unknown category is an error later
        return tuple(parse_feature_value(feature, text, dialect) for text in texts)


def parse_desired_outcome(schema: Schema, text: str) -> Any:
    """Parse a deferral, a class or, for regression, the bounds of a range, in which None is unbounded."""
    label = resolve_label(schema.classes or (), text)
    is_defer_keyword = normalize_column_name(text) in map(normalize_column_name, _DEFER_KEYWORDS)
    if is_defer_keyword and label not in (schema.classes or ()):
        return Defer()
    return _parse_range(text) if schema.classes is None else label


def resolve_label(classes: Sequence[Value], text: str) -> Value:
    """Return the class that `text` names, or else `text`, which the library then rejects."""
    for label in classes:
        if str(label) == text:
            return label
    number = parse_number(text, ".")
    matches = [
        label
        for label in classes
        if normalize_column_name(str(label)) == normalize_column_name(text) or label == number
    ]
    return matches[0] if len(matches) == 1 else text


def _parse_range(text: str) -> tuple[float | None, float | None]:
    bounds = [bound.strip() for bound in text.split("..")]
    non_empty_bounds = [bound for bound in bounds if bound]
    if len(bounds) > 2 or not non_empty_bounds or any(parse_number(bound, ".") is None for bound in non_empty_bounds):
        raise ParameterError(f"{text!r} is not a number, or a range such as 10..20, 10.. or ..20")
    return parse_number(bounds[0], "."), parse_number(bounds[-1], ".")


def parse_bounds_flags(schema: Schema, assignments: Sequence[str], dialect: TableDialect) -> dict[str, Any]:
    """Parse each --bounds into a range, as in `age=20..60`, or into categories, as in `job=a,b`."""
    bounds: dict[str, Any] = {}
    for assignment in assignments:
        feature, text = split_assignment(schema, "--bounds", assignment)
        if feature.name in bounds:
            raise ParameterError(f"--bounds is given twice for {feature.name!r}")
        is_range = feature.is_number or (feature.ordered and ".." in text and text not in feature.codes)
        if not is_range:
            values = parse_categories(feature, [text] if text in feature.codes else split_items(text), dialect)
            bounds[feature.name] = list(OneOf(feature.name, values).values)
            continue
        endpoints = [endpoint.strip() for endpoint in text.split("..")]
        if len(endpoints) != 2 or not any(endpoints):
            raise ParameterError(f"--bounds must give a range, such as 10..20, 10.. or ..20; got {assignment!r}")
        with warnings.catch_warnings(action="ignore", category=PsykeWarning):  # an unknown category is an error below
            low, high = (parse_feature_value(feature, item, dialect) if item else None for item in endpoints)
        bounds[feature.name] = list(OneOf.between(feature, low, high).values) if feature.ordered else (low, high)
    return bounds


def apply_category_orders(schema: Schema, orders: Mapping[str, list[str]], X: pd.DataFrame) -> Schema:
    """Return `schema` with the `orders` of --ordered, each of which must list every value of its column in `X`."""
    features = {feature.name: feature for feature in schema.features}
    for name, texts in orders.items():
        feature = resolve_feature(schema, name)
        observed = [normalize_category(value) for value in X[feature.name].dropna().unique()]
        features[feature.name] = _build_ordered_feature(feature, texts, observed)
    return replace(schema, features=tuple(features.values()))


def check_category_orders(schema: Schema, orders: Mapping[str, list[str]]) -> None:
    """Raise ParameterError unless `orders` repeats the orders in a saved theory's `schema`."""
    for name, texts in orders.items():
        feature = resolve_feature(schema, name)
        categories = tuple(resolve_label(feature.categories, text) for text in texts)
        if not feature.ordered or categories != feature.categories:
            raise ParameterError(
                f"the theory does not order {feature.name!r} as {texts}; extract it again with --ordered"
            )


def _build_ordered_feature(feature: Feature, texts: list[str], observed: list[Value]) -> Feature:
    categories = [resolve_label(observed, text) for text in texts]
    if not any(isinstance(value, str) for value in observed):  # then an unobserved category is a number too
        categories = list(map(_coerce_to_number, categories))
    if duplicates := find_duplicates(categories):
        raise ParameterError(f"--ordered lists {duplicates[0]!r} twice for {feature.name!r}")
    if omitted := [value for value in observed if value not in categories]:
        listed = ", ".join(map(repr, omitted))
        raise DataError(f"column {feature.name!r} also holds {listed:.200}; --ordered must list every category")
    return replace(feature, categories=tuple(categories), ordered=True)


def _coerce_to_number(category: Value) -> Value:
    number = parse_number(category, ".") if isinstance(category, str) else None
    return category if number is None else number
