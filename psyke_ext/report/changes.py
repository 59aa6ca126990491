"""The report's comparison with an older theory: the changes in the rules, and in their predictions."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from psyke_ext.data.weights import is_integer_valued
from psyke_ext.errors import DataError, ParameterError, TheoryError
from psyke_ext.evaluation.audits import Audit
from psyke_ext.reasoning.comparison import describe_response, merge_schemas
from psyke_ext.reasoning.diffs import diff_theories
from psyke_ext.reasoning.revisions import RevisionStep, compute_revision
from psyke_ext.report.cases import format_prediction
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.report.formatting import PremiseFormatter
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, TableLike

_MAX_TRANSITIONS = 8
_MAX_RULES_TO_DIFF = 64
_NO_PREDICTION_TEXT = "no answer"
_RELATIVE_TOLERANCE = 1e-12


class PredictionTransition(NamedTuple):
    """Rows with the same change of prediction. For numbers, `old` and `new` are means, with a `direction`."""

    old: str
    new: str
    fraction: float
    row_count: int
    direction: str = ""


class ChangesSection(NamedTuple):
    """The content of changes.html.

    Attributes
    ----------
    older : Disclosure
    old_formatter, new_formatter : PremiseFormatter
        The older rules may have other features.
    steps : tuple of RevisionStep
    counts : Counter
        The number of rules by type of change.
    has_different_response : bool
        Whether the theories explain different responses of the model, such as two cutoffs.
    fraction : float or None
        The fraction of rows whose prediction changes. If it is unknown, `unavailable_reason` says why.
    transitions : tuple of PredictionTransition
        The largest publishable ones, in order. `other_fraction` is the total of the rest.
    has_few_rows : bool
        Whether the prediction changes for so few rows that their fraction is withheld.
    can_differ : bool or None
        If no row's prediction changes, whether that of any possible row does.
    """

    older: Disclosure
    old_formatter: PremiseFormatter
    new_formatter: PremiseFormatter
    steps: tuple[RevisionStep, ...]
    counts: Counter[str]
    has_different_response: bool
    fraction: float | None = None
    transitions: tuple[PredictionTransition, ...] = ()
    other_fraction: float = 0
    unavailable_reason: str = ""
    can_differ: bool | None = None
    has_few_rows: bool = False


def _validate_older_theory(theory: Theory, older: object) -> None:
    """Raise ParameterError unless `older` is a theory that can be compared with `theory`."""
    if not isinstance(older, Theory):
        raise ParameterError(f"older must be a Theory, such as Theory.load returns; got {older!r:.60}")
    try:
        merge_schemas(older, theory)
    except TheoryError as error:
        raise ParameterError(f"older must be comparable with this theory: {error}") from None


def build_changes_section(
    disclosure: Disclosure, older: Theory | None, X: TableLike | None, sample_weight: ColumnLike | None = None
) -> ChangesSection | None:
    """Return None if `older` is None."""
    if older is None:
        return None
    theory = disclosure.theory
    _validate_older_theory(theory, older)
    steps = compute_revision(theory, older).steps
    counts = Counter[str](step.fate for step in steps)
    has_different_response = describe_response(older) != describe_response(theory)
    old = Disclosure(older, _audit_older_theory(older, X, sample_weight), disclosure.show_rows)
    old_formatter = PremiseFormatter(old.published.schema)
    new_formatter = PremiseFormatter(disclosure.published.schema)
    changes = ChangesSection(old, old_formatter, new_formatter, steps, counts, has_different_response)
    changes = _add_transitions(changes, disclosure, X, sample_weight)
    if changes.fraction or max(len(older.rules), len(theory.rules)) > _MAX_RULES_TO_DIFF:
        return changes
    try:
        return changes._replace(can_differ=bool(diff_theories(older, theory)))
    except TheoryError:  # the search is too large
        return changes


def _audit_older_theory(older: Theory, X: TableLike | None, sample_weight: ColumnLike | None) -> Audit | None:
    """Return None if there are no rows, or if the older theory cannot read them."""
    try:
        return None if X is None else Audit(older, X, sample_weight=sample_weight)
    except DataError:
        return None


def _add_transitions(
    changes: ChangesSection, disclosure: Disclosure, X: TableLike | None, sample_weight: ColumnLike | None
) -> ChangesSection:
    theory = disclosure.theory
    older = changes.older.theory
    if X is None:
        return changes._replace(unavailable_reason="this report was made without rows")
    try:
        old_predictions = older.predict(X)
    except DataError:  # its message may quote a real row
        return changes._replace(
            unavailable_reason="the older rules need a column that these rows lack, or hold in another form"
        )
    weights = np.ones(len(old_predictions)) if sample_weight is None else np.asarray(sample_weight, dtype=float)
    rows = pd.DataFrame({"old": old_predictions, "new": theory.predict(X), "fraction": weights / weights.sum()})
    rows["count"] = weights if is_integer_valued(weights) else 1
    rows = rows[rows["fraction"] > 0]
    if theory.schema.classes:
        transitions = _compute_class_transitions(changes.older, disclosure, rows)
    else:
        transitions = _compute_numeric_transitions(older, theory, rows)
    transitions.sort(key=lambda transition: -transition.fraction)
    row_counts = {index: transition.row_count for index, transition in enumerate(transitions)}
    suppressed = disclosure.select_suppressed(row_counts)
    listed = [index for index in range(len(transitions)) if index not in suppressed][:_MAX_TRANSITIONS]
    return changes._replace(
        fraction=sum(transition.fraction for transition in transitions),
        transitions=tuple(transitions[index] for index in listed),
        other_fraction=sum(transition.fraction for index, transition in enumerate(transitions) if index not in listed),
        has_few_rows=disclosure.is_small(sum(transition.row_count for transition in transitions)),
    )


def _compute_class_transitions(older: Disclosure, newer: Disclosure, rows: pd.DataFrame) -> list[PredictionTransition]:
    is_same = (rows["old"] == rows["new"]) | (rows["old"].isna() & rows["new"].isna())
    totals = rows[~is_same].groupby(["old", "new"], sort=False, dropna=False)[["fraction", "count"]].sum()
    return [
        PredictionTransition(_format_class(older, old), _format_class(newer, new), fraction, int(row_count))
        for (old, new), fraction, row_count in totals.itertuples()
    ]


def _format_class(disclosure: Disclosure, prediction: Any) -> str:
    return _NO_PREDICTION_TEXT if pd.isna(prediction) else disclosure.format_class(prediction)


def _compute_numeric_transitions(older: Theory, theory: Theory, rows: pd.DataFrame) -> list[PredictionTransition]:
    old = rows["old"]
    new = rows["new"]
    differs = ~np.isclose(old, new, rtol=_RELATIVE_TOLERANCE, atol=0, equal_nan=True)
    directions = [("up", new > old), ("down", new < old), ("", old.isna()), ("", new.isna())]
    transitions = []
    for direction, mask in directions:
        subset = rows[differs & mask]
        if len(subset):
            old_mean = _format_mean(older, subset["old"], subset["fraction"])
            new_mean = _format_mean(theory, subset["new"], subset["fraction"])
            row_count = int(subset["count"].sum())
            transitions.append(PredictionTransition(old_mean, new_mean, subset["fraction"].sum(), row_count, direction))
    return transitions


def _format_mean(theory: Theory, predictions: pd.Series, weights: pd.Series) -> str:
    mean = np.average(predictions, weights=weights)
    return _NO_PREDICTION_TEXT if np.isnan(mean) else format_prediction(theory.schema, mean)
