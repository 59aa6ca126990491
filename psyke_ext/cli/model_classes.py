"""Map a model's class numbers to labels: by --model-classes, or by agreement with the target or a theory."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice
from psyke_ext.cli.value_parsing import resolve_label
from psyke_ext.errors import DataError, OracleError, ParameterError, PsykeError
from psyke_ext.io.models import to_model_input
from psyke_ext.model_selection.default_models import infer_target_task
from psyke_ext.oracle import Oracle
from psyke_ext.predictors import class_matching
from psyke_ext.predictors.base import get_estimator_type
from psyke_ext.predictors.onnx import OnnxAdapter
from psyke_ext.predictors.outputs import are_probabilities, query_output
from psyke_ext.predictors.request import ClassScore, Request, format_label_list
from psyke_ext.predictors.views import OUTLIER_CLASSES, ScoreView, build_model_view
from psyke_ext.predictors.wrappers import CategoryTranslator, LabelMapper
from psyke_ext.rules.features import Feature
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, normalize_category, normalize_label, sort_values

_MAX_SAMPLE_ROWS = 1000  # for each label
_FUNCTION_SAMPLE_ROWS = 32  # suffice to show what kind of output a function has
_MIN_PROBABILITY = 1e-12  # keeps logarithms finite


def label_model_classes(
    model: Any, options: InputOptions, X: pd.DataFrame | None, y: pd.Series | None = None, theory: Theory | None = None
) -> Any:
    """Return the model, wrapped to predict the labels of `y` or `theory` if it numbers its classes differently.

    `X` has the model's input columns. If the labels cannot be established, the error names --model-classes.
    """
    if not _is_class_output(options, theory):
        reject_flags(options.model, ["model_classes"], "unless the classes of a model with one output are explained")
        return model
    if y is not None and X is not None:
        X, y = X[y.notna().to_numpy()], y.dropna().infer_objects()
    if y is not None and (y.empty or infer_target_task(y) == "regression"):
        y = None
    labels = _get_labels(y, theory)
    if not labels and not options.model.model_classes:
        return model
    classifier = _find_classifier(model, labels, X, options, theory)
    if classifier is None:
        reject_flags(options.model, ["model_classes"], "to this model, which does not predict class numbers")
        return model
    if options.model.model_classes:
        return classifier.relabel(_parse_labels(options.model.model_classes, labels, classifier.classes))

    classes = classifier.classes
    has_same_classes = set(classes) == set(labels)
    if len(classes) != len(labels):
        _check_partial_labels(classifier, labels, X, y)
        return model
    matching = None
    if len(classes) <= class_matching.MAX_MATCHED_CLASSES:
        ignored_errors = [OracleError] if has_same_classes else []  # the command may not need the rows that fail
        with suppress(*ignored_errors):
            if X is not None and y is not None:
                matching = classifier.match_labels(X, y.to_numpy(), labels)
            if matching is None and theory is not None and (theory.method or not has_same_classes):
                matching = _match_theory(classifier, theory, X, labels, is_required=not has_same_classes)
    matched_labels = None if matching is None else [labels[index] for index in matching]
    if has_same_classes and matched_labels in (None, classes):
        return model
    if matched_labels is None:
        raise _build_error(classes, labels, "the rows do not show which is which")
    is_comparison = isinstance(classes[0], bool) and not isinstance(labels[0], bool)  # trained on, say, y == 0
    if has_same_classes and not is_comparison:  # renaming would hide a model that is really inverted
        raise _build_error(
            classes, labels, f"its predictions fit the labels in the order {format_label_list(matched_labels)}"
        )
    pairs = ", ".join(f"{number} for {label!r}" for number, label in zip(classes, matched_labels, strict=True))
    print_notice(f"The model's classes are matched to the labels by agreement: {pairs}.")
    return classifier.relabel(matched_labels)


def find_positive_class(model: Any, options: InputOptions, X: pd.DataFrame | None, theory: Theory) -> Value | None:
    """Return the model's class number whose score `theory` explains, or None if the rows do not show it."""
    response = theory.schema.response
    assert response is not None
    classifier = _find_classifier(model, [], X, options, theory)
    if classifier is None:
        return None
    rows = X if X is not None and response.positive in classifier.classes else _extend_rows(theory, X)
    index = None if rows is None else _find_positive_index(classifier, theory, _sample_rows(rows))
    return None if index is None else classifier.classes[index]


class _NumberedClassifier:
    """A model whose `classes` are numbers. See `LabelMapper` for `predicts_scores`."""

    def __init__(self, model: Any, classes: Sequence[Value], predicts_scores: bool = False) -> None:
        self.model = model
        self.classes = list(classes)
        self.predicts_scores = predicts_scores

    def relabel(self, labels: Sequence[Value]) -> LabelMapper:
        return LabelMapper(self.model, labels, self.classes, self.predicts_scores)

    @cached_property
    def _indexed_model(self) -> LabelMapper:
        return self.relabel(range(len(self.classes)))

    def predict_indices(self, X: pd.DataFrame) -> np.ndarray:
        """Return the index in `classes` of each row's prediction."""
        return query_output(self._indexed_model, to_model_input(self.model, X, is_first=False))

    def compute_scores(self, X: pd.DataFrame, score: ClassScore) -> np.ndarray | None:
        """Return the scores in shape (n_rows, n_classes), or None if the model has none of this kind."""
        try:
            view = build_model_view(self._indexed_model, None, Request(response=score), ())
            if not isinstance(view, ScoreView):
                return None
            scores = np.asarray(query_output(view, to_model_input(self.model, X, is_first=False)), dtype=np.float64)
        except PsykeError:  # such as for pairwise scores; a model that fails on the rows fails in `predict_indices` too
            return None
        if scores.ndim == 1:
            scores = np.column_stack([1 - scores if score == "probability" else -scores, scores])
        is_valid = scores.shape[1] == len(self.classes) and (score == "decision" or are_probabilities(scores))
        return scores if is_valid else None

    def match_labels(self, X: pd.DataFrame, y: np.ndarray, labels: Sequence[Value]) -> list[int] | None:
        """Match the classes to `labels` by how the model ranks a stratified sample of the rows."""
        label_indices = _get_label_indices(y, labels)
        shuffled = pd.Series(label_indices).sample(frac=1, random_state=0)
        rows = shuffled[shuffled >= 0].groupby(shuffled).head(_MAX_SAMPLE_ROWS).index.to_numpy()
        if len(np.unique(label_indices[rows])) < len(labels):
            return None
        sample = X.iloc[rows]
        scores = self.compute_scores(sample, "probability")
        if scores is None and (margins := self.compute_scores(sample, "decision")) is not None:
            scores = softmax(margins, axis=1)
        if scores is None:
            scores = np.eye(len(self.classes))[self.predict_indices(sample)]
        return class_matching.match_by_ranking(np.log(np.maximum(scores, _MIN_PROBABILITY)), label_indices[rows])


def _is_class_output(options: InputOptions, theory: Theory | None) -> bool:
    if theory is None:
        is_regression = options.roles.task == "regression" and not options.response.response
        return options.response.model_output is None and not is_regression
    response = theory.schema.response
    if response is None:
        return theory.schema.classes is not None
    return response.output is None and not response.is_numeric_cutoff


def _get_labels(y: pd.Series | None, theory: Theory | None) -> list[Value]:
    """Return the theory's classes, which may be more than `y` shows, or else the distinct values of `y`."""
    classes = list(theory.schema.classes or ()) if theory else []
    labels = [] if y is None else sort_values(map(normalize_category, y.unique()))
    return classes if set(labels) <= set(classes) else labels


def _get_label_indices(values: np.ndarray, labels: Sequence[Value]) -> np.ndarray:
    """Return the index of each value in `labels`, or -1."""
    indices = {label: index for index, label in enumerate(labels)}
    codes, distinct = pd.factorize(values)
    return np.array([*(indices.get(normalize_label(value), -1) for value in distinct), -1])[codes]


def _find_classifier(
    model: Any, labels: list[Value], X: pd.DataFrame | None, options: InputOptions, theory: Theory | None
) -> _NumberedClassifier | None:
    """Return the model with its class numbers, or None if it predicts labels of its own, quantities or clusters."""
    inner = model.model if isinstance(model, CategoryTranslator) else model
    estimator_type = get_estimator_type(inner)
    class_count = max(len(options.model.model_classes or labels), 2)
    needs_labels = options.model.model_classes or any(isinstance(label, str) for label in labels)
    if isinstance(inner, OnnxAdapter) and inner.has_float_output and needs_labels:
        return _NumberedClassifier(model, range(class_count), predicts_scores=True)
    if X is not None:
        to_model_input(model, X)  # fixes the codes of categories before the model gets any sample of the rows
    declared = inner.labels if isinstance(inner, OnnxAdapter) else getattr(inner, "classes_", ())
    if len(declared) or estimator_type is not None:
        if estimator_type == "outlier_detector":
            declared = OUTLIER_CLASSES
        classes = [normalize_label(label) for label in declared]
        return _NumberedClassifier(model, classes) if class_matching.are_class_numbers(classes) else None
    if X is None:
        return _NumberedClassifier(model, range(class_count)) if options.model.model_classes else None
    return _probe_classifier(model, labels, class_count, X, options, theory)


def _probe_classifier(
    model: Any, labels: list[Value], class_count: int, X: pd.DataFrame, options: InputOptions, theory: Theory | None
) -> _NumberedClassifier | None:
    """Infer the class numbers of a model that declares none from its output."""
    oracle = Oracle(model)

    def predict_classes(rows: pd.DataFrame) -> list[Value]:
        with warnings.catch_warnings(action="ignore"):  # the command's oracle issues them later
            predictions = oracle.predict(to_model_input(model, rows, is_first=False))
        return sort_values(set(map(normalize_label, predictions)))

    try:
        predicted = predict_classes(_sample_rows(X, _FUNCTION_SAMPLE_ROWS))
    except PsykeError:  # the command reports it, if it needs these rows
        return _NumberedClassifier(model, range(class_count)) if options.model.model_classes else None
    if columns := oracle.declared_classes():
        return _NumberedClassifier(model, columns, True) if class_matching.are_class_numbers(columns) else None
    if not class_matching.are_class_numbers(predicted) or options.response.cutoff is not None:
        return None
    numbers = list(range(class_count))
    if set(labels) == set(numbers) and set(predicted) <= set(numbers) and not options.model.model_classes:
        return None  # a function may disagree with the target
    if len(predicted) < class_count and set(predicted) <= set(numbers):
        more_rows = X if theory is None else _extend_rows(theory, X)
        assert more_rows is not None
        predicted = sort_values({*predicted, *predict_classes(_sample_rows(more_rows))})
    if set(predicted) <= set(labels) and not options.model.model_classes:
        return None
    if len(predicted) == class_count:
        return _NumberedClassifier(model, predicted)
    return _NumberedClassifier(model, numbers) if set(predicted) <= set(numbers) else None


def _parse_labels(texts: Sequence[str], labels: list[Value], classes: list[Value]) -> list[Value]:
    """Convert the values of --model-classes to the type of `labels`, of which the rows may show only some."""
    has_text = any(isinstance(label, str) for label in labels)
    numbers = [] if has_text else [int(text) for text in texts if text.removeprefix("-").isdecimal()]
    candidates = list(dict.fromkeys([*labels, *numbers]))
    parsed = [resolve_label(candidates, text) for text in texts]
    if len(parsed) != len(classes) or len(set(parsed)) != len(parsed):
        raise ParameterError(
            f"--model-classes must give one distinct label for each of the classes {format_label_list(classes)}; "
            f"got {format_label_list(texts)}"
        )
    if not (set(labels) <= set(parsed) or set(parsed) <= set(labels)):
        raise ParameterError(
            f"--model-classes must name the labels {format_label_list(labels)}; got {format_label_list(texts)}"
        )
    return parsed


def _check_partial_labels(
    classifier: _NumberedClassifier, labels: list[Value], X: pd.DataFrame | None, y: pd.Series | None
) -> None:
    """Raise DataError unless the rows merely lack some of the model's classes, or the model lacks some labels."""
    classes = classifier.classes
    if not (set(labels) <= set(classes) or set(classes) <= set(labels)):
        raise _build_error(classes, labels, "their counts differ")
    if X is None or y is None:
        return
    predictions = np.array(classes)[classifier.predict_indices(_sample_rows(X))]
    if class_matching.is_miscoded(predictions, _sample_rows(y).to_numpy()):
        raise _build_error(classes, labels, "its predictions agree with the target better when renumbered")


def _build_error(classes: Sequence[Value], labels: Sequence[Value], reason: str) -> DataError:
    return DataError(
        f"the model's classes are {format_label_list(classes)}, the labels are {format_label_list(labels)}, "
        f"and {reason}; give the label of each class, in the model's order, with --model-classes LABEL LABEL ..."
    )


def _match_theory(
    classifier: _NumberedClassifier, theory: Theory, X: pd.DataFrame | None, labels: list[Value], is_required: bool
) -> list[int] | None:
    """Match the classes to `labels` by their agreement with the theory's predictions.

    If the matching `is_required` and the ranking of `X` does not show it, further tests are tried.
    """
    if theory.schema.classes is None:
        return None
    matching = None
    if X is not None:
        matching = classifier.match_labels(X, _predict_labels(theory, X, labels), labels)
    # Only a theory that was extracted from a model agrees with it on most rows. One that is written by hand need not.
    if matching is None and is_required and X is not None and theory.method and not is_scenario(theory):
        matching = _match_predictions(classifier, theory, _sample_rows(X), labels)
    if matching is None and is_required and (rows := _extend_rows(theory, X)) is not None:
        matching = classifier.match_labels(rows, _predict_labels(theory, rows, labels), labels)
    return matching


def _predict_labels(theory: Theory, X: pd.DataFrame, labels: list[Value]) -> np.ndarray:
    """Return the theory's predictions. If it gives only one of two labels, its other rows count as the other label."""
    predictions = theory.predict(X).astype(object)
    is_uncovered = pd.isna(predictions)
    other_labels = [label for label in labels if label not in set(predictions[~is_uncovered])]
    if len(labels) == 2 and len(other_labels) == 1:
        predictions[is_uncovered] = other_labels[0]
    return predictions


def _match_predictions(
    classifier: _NumberedClassifier, theory: Theory, X: pd.DataFrame, labels: list[Value]
) -> list[int] | None:
    response = theory.schema.response
    if response is not None and response.cutoff is not None:
        if len(labels) > 2 or response.positive not in labels:
            return None
        class_index = _find_positive_index(classifier, theory, X)
        if class_index is None:
            return None
        return [0, 1] if class_index == labels.index(response.positive) else [1, 0]
    label_indices = _get_label_indices(theory.predict(X), labels)
    is_covered = label_indices >= 0
    class_indices = classifier.predict_indices(X)
    return class_matching.match_by_agreement(class_indices[is_covered], label_indices[is_covered], len(labels))


def _find_positive_index(classifier: _NumberedClassifier, theory: Theory, X: pd.DataFrame) -> int | None:
    """Return the index of the class whose score, or decision at the cut-off, is closest to the theory's predictions."""
    response = theory.schema.response
    assert response is not None and response.score != "predict"
    predictions = theory.predict(X)
    is_covered = ~pd.isna(predictions)
    scores = classifier.compute_scores(X[is_covered], response.score) if is_covered.any() else None
    if scores is None:
        return None
    expected = predictions[is_covered, np.newaxis]
    if response.cutoff is None:
        return class_matching.select_closest_column(np.abs(scores - expected.astype(np.float64)))
    is_error = (scores >= response.cutoff) != (expected == response.positive)
    return class_matching.select_closest_column(is_error.astype(np.float64))


def _extend_rows(theory: Theory, X: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return `X` if it is large, and otherwise synthetic rows within the ranges and categories of the theory's schema.

    A column that the schema does not describe is resampled from `X`. Without `X`, the result is then None.
    """
    if X is not None and len(X) >= _MAX_SAMPLE_ROWS:
        return X
    rng = np.random.default_rng(0)
    sampled = {feature.name: _sample_feature(feature, rng) for feature in theory.schema.features}
    columns = {name: values for name, values in sampled.items() if values is not None}
    if X is None:
        return pd.DataFrame(columns) if len(columns) == len(sampled) else None
    rows = X.sample(_MAX_SAMPLE_ROWS, replace=True, random_state=0).reset_index(drop=True)
    return pd.DataFrame({name: columns.get(name, rows[name]) for name in rows})


def _sample_feature(feature: Feature, rng: np.random.Generator) -> pd.Series | None:
    if feature.categories:
        indices = rng.integers(len(feature.categories), size=_MAX_SAMPLE_ROWS)
        return pd.Series([feature.categories[index] for index in indices])
    if feature.is_time or feature.low is None or feature.high is None:
        return None
    values = rng.uniform(feature.low, feature.high, _MAX_SAMPLE_ROWS)
    return pd.Series(values.round().astype(np.int64) if feature.kind == "integer" else values)


def _sample_rows[T: (pd.DataFrame, pd.Series)](rows: T, row_count: int = _MAX_SAMPLE_ROWS) -> T:
    """Return at most `row_count` rows, at indices that depend only on the length of `rows`."""
    return rows if len(rows) <= row_count else rows.sample(row_count, random_state=0)
