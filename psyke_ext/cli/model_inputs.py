"""Convert each column to the form in which a user's model was trained on it.

Codes: 02134 may have been text or a number, and NA Namibia or a missing value. Padding: the table reader strips cells
and `pandas.read_csv` does not, so a category may have been " clerk" or "clerk".

A fitted encoder lists its categories. Any other model is probed with each form. It recognizes a spelling if its output
differs from the output for an unknown category.
"""

import copy
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import DataError
from psyke_ext.io.models import to_model_input
from psyke_ext.io.numbers import parse_alternative_form
from psyke_ext.io.tables import is_padded
from psyke_ext.predictors.base import Adapter, get_score_method
from psyke_ext.predictors.lightgbm import passes_columns_to_lightgbm, to_stored_name
from psyke_ext.predictors.wrappers import CategoryTranslator, LabelMapper
from psyke_ext.rules.features import MAX_CATEGORIES, Feature
from psyke_ext.rules.schema import Schema

_MAX_CODE_PROBE_ROWS = 100  # for each ambiguous column
_MAX_CODE_PROBES = 64
_MAX_PADDING_PROBE_ROWS = 500  # evenly spaced; the first row of each category is added, up to as many for each column
_SPELLINGS_KEY = "model_spellings"  # in a table's attrs
_UNKNOWN_CATEGORY = "(unknown category)"


def get_model_input_names(model: Any, user_names: Iterable[str] = ()) -> list[str]:
    """Return the names of the model's input columns, or [] if it does not store them.

    LightGBM stores "open debt" as open_debt, so its names are replaced by the matching `user_names`.
    """
    stored_names = getattr(model, "feature_names_in_", None)
    names = [] if stored_names is None else [str(name) for name in stored_names]
    user_names = list(user_names)
    spellings = {to_stored_name(name): name for name in user_names if " " in name}
    if not spellings or not passes_columns_to_lightgbm(model):
        return names
    return [name if name in user_names else spellings.get(name, name) for name in names]


def get_encoded_categories(model: Any, user_names: Iterable[str] = ()) -> dict[str, Any]:
    """Return the training categories of each column that the model is known to encode."""
    categories = _collect_encoder_categories(model, get_model_input_names(model))
    names = dict(zip(get_model_input_names(model), get_model_input_names(model, user_names), strict=True))
    return {names[name]: values for name, values in categories.items()}


def get_text_features(model: Any, user_names: Iterable[str] = ()) -> list[Feature]:
    """Return a feature, with its categories, for each column that the model's encoders were fitted on as text."""
    features = []
    for name, categories in get_encoded_categories(model, user_names).items():
        non_missing = [category for category in categories if not pd.isna(category)]
        if non_missing and all(isinstance(category, str) for category in non_missing):
            features.append(
                Feature(name, "categorical", tuple(non_missing) if len(non_missing) <= MAX_CATEGORIES else ())
            )
    return features


def _collect_encoder_categories(estimator: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the categories of each column in `names` that reaches an encoder or a booster unchanged."""
    if isinstance(estimator, LabelMapper):
        return _collect_encoder_categories(estimator.model, names)
    if getattr(estimator, "_preprocessor", None) is not None:  # scikit-learn's trees with `categorical_features`
        return _collect_encoder_categories(estimator._preprocessor, names)
    if hasattr(estimator, "best_estimator_"):  # a search
        return _collect_encoder_categories(estimator.best_estimator_, names)
    if hasattr(estimator, "steps"):  # a Pipeline, in which imputers may come first
        steps = [step for _, step in estimator.steps if not hasattr(step, "statistics_")]
        return _collect_encoder_categories(steps[0], names) if steps else {}
    if hasattr(estimator, "transformers_"):  # a ColumnTransformer
        categories: dict[str, Any] = {}
        for _, transformer, _ in estimator.transformers_:
            categories |= _collect_encoder_categories(transformer, get_model_input_names(transformer))
        return {name: categories[name] for name in names if name in categories}
    fitted = getattr(estimator, "categories_", ())
    return dict(zip(names, fitted, strict=True)) if len(fitted) == len(names) else {}


def convert_code_columns(
    model: Any, X: pd.DataFrame, resolved_names: Collection[str], categorical: Collection[str]
) -> pd.DataFrame:
    """Return `X` with each code column, except `resolved_names`, in the form that the model accepts.

    The form that pandas parses is the default. If the model accepts both forms and predicts differently on them, the
    column must be in `categorical`, which selects the text.
    """
    text_names = [feature.name for feature in get_text_features(model, X) if feature.name in X]
    empty_text_names = [name for name in text_names if X[name].isna().all()]
    X = X.astype(dict.fromkeys(empty_text_names, object))  # a text encoder rejects a float column of NaN
    alternatives = {name: parse_alternative_form(X[name]) for name in X if name not in resolved_names}
    parsed_columns = {name: column for name, column in alternatives.items() if column is not None}
    if not parsed_columns:
        return X
    code_probe = _CodeColumnProbe(model, X, parsed_columns)
    text_columns = code_probe.find_required_text_columns()
    encoded = get_encoded_categories(model, X)  # as numbers, or they would be in resolved_names
    ambiguous_names = [name for name in parsed_columns if name not in text_columns and name not in encoded]
    # One column in the wrong form can mask the effect of another, so each is probed with both forms of the others.
    backgrounds = [set(text_columns), text_columns.union(ambiguous_names)]
    for name in ambiguous_names:
        if any(code_probe.is_text_sensitive(name, others - {name}) for others in backgrounds):
            if name not in categorical:
                raise DataError(_describe_ambiguity(name, X[name], parsed_columns[name]))
            text_columns.add(name)
    return _substitute_parsed_columns(X, parsed_columns, text_columns)


def _substitute_parsed_columns(X: pd.DataFrame, parsed: Mapping[str, pd.Series], excluded: set[str]) -> pd.DataFrame:
    """Return a copy of `X` with the `parsed` columns that are not `excluded`."""
    return _assign_columns(X, {name: column for name, column in parsed.items() if name not in excluded})


def _describe_ambiguity(name: str, text: pd.Series, parsed: pd.Series) -> str:
    example = text[_compute_difference_mask(text, parsed)].iloc[0]
    other, flag = ("a number", "--numeric") if parsed.dtype.kind in "fiu" else ("a missing value", "--missing NA")
    return (
        f"column {name!r}: the model predicts differently if {example} is text than if it is {other}; "
        f"say what it was trained on, with --categorical for text or else {flag}"
    )


def _compute_difference_mask(text: pd.Series, parsed: pd.Series) -> np.ndarray:
    """Return the mask of the rows in which the forms differ: those with a leading zero, a unit or NA."""
    has_other_text = (parsed.dtype.kind in "fiu") & text.str.contains(r"^0|\D", na=False)
    return (text.notna() & (parsed.isna() | has_other_text)).to_numpy()


class _CodeColumnProbe:
    """The model on a sample of `X`. `parsed_columns` has pandas's form of each ambiguous column."""

    def __init__(self, model: Any, X: pd.DataFrame, parsed_columns: Mapping[str, pd.Series]) -> None:
        differing_rows = [
            np.flatnonzero(_compute_difference_mask(X[name], parsed_columns[name]))[:_MAX_CODE_PROBE_ROWS]
            for name in parsed_columns
        ]
        rows = np.unique(np.concatenate(differing_rows))
        self.model = model
        self.X = X.iloc[rows]
        self.parsed_columns = {name: column.iloc[rows] for name, column in parsed_columns.items()}

    def compute_predictions(self, text_columns: set[str]) -> pd.DataFrame:
        X = _substitute_parsed_columns(self.X, self.parsed_columns, text_columns)
        predict = getattr(self.model, "predict", self.model)
        with warnings.catch_warnings(action="ignore"):  # they would be about a form that the user did not choose
            return pd.DataFrame(np.asarray(predict(to_model_input(self.model, X))))

    def find_required_text_columns(self) -> set[str]:
        """Return a minimal set of columns that must be text for the model not to raise."""
        names = list(self.parsed_columns)
        choices = [*islice(product((False, True), repeat=len(names)), _MAX_CODE_PROBES), [True] * len(names)]
        for choice in choices:
            text_columns = {name for name, is_text in zip(names, choice, strict=True) if is_text}
            try:
                self.compute_predictions(text_columns)
            except Exception as error:
                failure = error
            else:
                return text_columns
        raise DataError(
            f"the model fails with the codes in {', '.join(map(repr, names))} as text, and also as pandas reads them: "
            f"{type(failure).__name__}: {failure}"
        ) from failure

    def is_text_sensitive(self, name: str, text_columns: set[str]) -> bool:
        """Return whether the model also accepts column `name` as text, and then predicts differently."""
        try:
            return not self.compute_predictions(text_columns | {name}).equals(self.compute_predictions(text_columns))
        except Exception:
            return False


@dataclass(frozen=True)
class _PaddingVariants:
    """The forms of one padded column. `unknown` has `_UNKNOWN_CATEGORY` in each padded cell."""

    padded: pd.Series
    stripped: pd.Series
    unknown: pd.Series

    @classmethod
    def from_cells(cls, column: pd.Series, raw_cells: pd.Series) -> _PaddingVariants:
        has_padding = raw_cells.map(is_padded)
        values = column.astype(object)
        return cls(
            padded=values.mask(has_padding, raw_cells).infer_objects(),
            stripped=column.map(lambda value: value.strip() if isinstance(value, str) else value),
            unknown=values.mask(has_padding, _UNKNOWN_CATEGORY).infer_objects(),
        )


def convert_for_model(
    model: Any,
    X: pd.DataFrame,
    raw_columns: Mapping[str, pd.Series],
    resolved_names: Collection[str],
    categorical_names: Collection[str],
    padding: str | None,
    schema: Schema | None,
) -> pd.DataFrame:
    """Apply `_restore_padding` and then `convert_code_columns` to `X`, the model's input columns."""
    restored = _restore_padding(model, X, raw_columns, padding, schema)
    # Padded text, such as " 36 months", is not tried as a number once the model has recognized it.
    padded_names = [name for name in raw_columns if name in X and any(map(is_padded, restored[name].unique()))]
    translated_model = translate_categories(model, schema, restored) if schema else model
    return convert_code_columns(translated_model, restored, [*resolved_names, *padded_names], categorical_names)


def _restore_padding(
    model: Any, X: pd.DataFrame, raw_columns: Mapping[str, pd.Series], padding: str | None, schema: Schema | None
) -> pd.DataFrame:
    """Return `X`, the model's input columns, with the categories spelled as in training.

    `raw_columns` has the file's unstripped cells, and `padding` is the value of --padding. The categories of a saved
    theory's `schema` stay as the theory spells them; `translate_categories` then converts those that differ.
    """
    text_names = [name for name in X if X[name].dtype.kind in "Ob"]
    candidates = {
        name: _PaddingVariants.from_cells(X[name], raw_columns[name]) for name in text_names if name in raw_columns
    }
    trained_columns = {}
    for name, categories in get_encoded_categories(model, X).items():
        if name in text_names and any(isinstance(category, str) for category in categories):
            cells = candidates.pop(name).padded if name in candidates else None
            trained_columns[name] = _match_categories(X[name], cells, categories)
    if padding is not None:
        keeps_padding = dict.fromkeys(candidates, padding == "keep")
    else:
        keeps_padding = _probe_padding(model, _assign_columns(X, trained_columns), candidates)
    for name, is_padding_retained in keeps_padding.items():
        trained_columns[name] = candidates[name].padded if is_padding_retained else candidates[name].stripped

    spellings = {}
    for name in trained_columns.keys() & set(schema.usable if schema else ()):
        assert schema is not None
        feature = schema[name]
        is_in_theory = X[name].isin((False, True) if feature.kind == "boolean" else feature.categories)
        differs = is_in_theory & (X[name].astype(object) != trained_columns[name].astype(object))
        if differs.any():
            spellings[name] = dict(zip(X[name][differs], trained_columns[name][differs], strict=True))
        keeps_column = feature.kind == "boolean"
        trained_columns[name] = X[name] if keeps_column else trained_columns[name].mask(differs, X[name])
    restored = _assign_columns(X, trained_columns)
    restored.attrs[_SPELLINGS_KEY] = spellings
    return restored


def translate_categories(model: Any, schema: Schema, table: pd.DataFrame | None) -> Any:
    """Return the model, wrapped if `schema` pads some categories differently from its training data."""
    spellings = {} if table is None else dict(table.attrs.get(_SPELLINGS_KEY, {}))
    for name, categories in get_encoded_categories(model, schema.names).items():
        if name in schema.positions and schema[name].categories:
            values = pd.Series(schema[name].categories, dtype=object)
            pairs = zip(values, _match_categories(values, None, categories), strict=True)
            if changes := {value: trained for value, trained in pairs if value != trained}:
                spellings[name] = changes | spellings.get(name, {})
    return CategoryTranslator(model, spellings, list(schema.names)) if spellings else model


def _match_categories(column: pd.Series, padded_cells: pd.Series | None, categories: Any) -> pd.Series:
    """Replace each value by the category that its padded cell equals, or else that it equals up to padding."""
    texts = [category for category in categories if isinstance(category, str)]
    if not any(map(is_padded, [*texts, *column.unique()])):
        return column
    lookup = {text.strip(): text for text in texts} | {text: text for text in texts}

    def match_value(value: Any) -> Any:
        return lookup.get(value, lookup.get(value.strip(), value)) if isinstance(value, str) else value

    matched = column.astype(object).map(match_value)
    return matched if padded_cells is None else matched.astype(object).mask(padded_cells.isin(texts), padded_cells)


def _probe_padding(model: Any, X: pd.DataFrame, candidates: Mapping[str, _PaddingVariants]) -> dict[str, bool]:
    """Return whether the model needs each column padded. A column for which it makes no difference is left out."""
    if not candidates:
        return {}
    probe = _PaddingProbe(model, X, candidates)
    padded = {name: variants.padded for name, variants in candidates.items()}
    stripped = {name: variants.stripped for name, variants in candidates.items()}
    parsed = {name: column for name in X if (column := parse_alternative_form(X[name])) is not None}
    # One column in the wrong form can hide the effect of another, so each is tried beside every form of the others.
    backgrounds = [padded, stripped, *([padded | parsed, stripped | parsed] if parsed else [])]
    keeps_padding = {}
    unused_names = []
    for name, variants in candidates.items():
        recognizes_padded = recognizes_stripped = is_sensitive = False
        for background in backgrounds:
            forms = (variants.padded, variants.stripped, variants.unknown)
            on_padded, on_stripped, on_unknown = (probe.compute_output(background | {name: form}) for form in forms)
            recognizes_padded |= on_padded not in (None, on_unknown)
            recognizes_stripped |= on_stripped not in (None, on_unknown)
            is_sensitive |= on_padded != on_stripped
        if is_sensitive and recognizes_padded and recognizes_stripped:
            example = next(filter(is_padded, variants.padded))
            raise DataError(
                f"column {name!r}: the model predicts differently for {example!r} and {example.strip()!r}; "
                "say whether it was trained with the spaces, with --padding keep or --padding strip"
            )
        if is_sensitive:
            keeps_padding[name] = recognizes_padded or (
                not recognizes_stripped and probe.compute_output(padded) is not None
            )
        elif not recognizes_stripped and name not in parsed:
            unused_names.append(name)
    if any(keeps_padding.values()):  # the model may use these on other rows, and they were read in the same way
        keeps_padding |= dict.fromkeys(unused_names, True)
    return keeps_padding


class _PaddingProbe:
    """The model on a sample of the rows of `X`."""

    def __init__(self, model: Any, X: pd.DataFrame, candidates: Mapping[str, _PaddingVariants]) -> None:
        self.model = model
        self.X = X
        is_non_blank = X.notna().any(axis=1).to_numpy()
        non_blank_rows = np.flatnonzero(is_non_blank)
        samples = [non_blank_rows[:: len(non_blank_rows) // _MAX_PADDING_PROBE_ROWS + 1]]
        for variants in candidates.values():
            is_first_occurrence = ~variants.padded.duplicated().to_numpy()
            samples.append(np.flatnonzero(is_first_occurrence & is_non_blank)[:_MAX_PADDING_PROBE_ROWS])
        self.rows = np.unique(np.concatenate(samples))

    def compute_output(self, columns: Mapping[str, pd.Series]) -> list[Any] | None:
        """Return the model's scores, or else its predictions, with `columns` replaced. Return None if it raises."""
        sampled_columns = {name: cells.iloc[self.rows] for name, cells in columns.items()}
        table = _assign_columns(self.X.iloc[self.rows], sampled_columns)
        model = copy.copy(self.model) if isinstance(self.model, Adapter) else self.model  # it retains the categories
        predict: Any = getattr(model, "predict", model)
        method = get_score_method(model, "probability") or get_score_method(model, "decision") or predict
        try:
            with warnings.catch_warnings(action="ignore"):  # they would be about text that the user never gave
                output = np.asarray(method(to_model_input(model, table)))
        except Exception:
            return None
        # Parallel sums differ in their last digits from call to call.
        values = output.astype(np.float32) if output.dtype.kind == "f" else output
        return np.ma.masked_array(values, pd.isna(values)).tolist()  # NaN becomes None, which equals itself


def _assign_columns(X: pd.DataFrame, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    X = X.copy(deep=False)
    for name, column in columns.items():
        X[name] = column
    return X
