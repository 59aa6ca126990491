"""Confirmation and shrinking of counterexamples, within a deadline and the query budget.

Shrinking makes a counterexample resemble a real row: it copies values from the nearest one, and then rounds the rest.
An *edit* assigns another value to one variable. A round takes two model calls: one for each edit alone, and one for
the prefixes of the edits that preserved the counterexample.
"""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from psyke_ext.explainer.feature_space import is_different
from psyke_ext.explainer.model import ExplainedModel, QueryResult
from psyke_ext.rules.decimals import round_within_tolerance
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.domain import InputDomain, VariableColumns

_SHRINK_ROUNDS = 3
_ROUNDING_TOLERANCES = (1e-1, 3e-2, 1e-2, 1e-3, 1e-4, 1e-6)  # as fractions of the feature's range


class ModelCounterexample(NamedTuple):
    """A case that refutes a claim, of shape (n_rows, n_features), and the model's outputs for it."""

    case: np.ndarray
    outputs: np.ndarray


@contextmanager
def _allow_unknown_categories() -> Iterator[None]:
    """Ignore an encoder's warning about unknown categories, which a check generates on purpose."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Found unknown categories")
        yield


def query_points(
    model: ExplainedModel, domain: InputDomain, points: np.ndarray, soft: bool = False, promoted: Collection[int] = ()
) -> QueryResult:
    """Query points of shape (n_points, n_features). `promoted` is as for `InputDomain.build_table`."""
    with _allow_unknown_categories():
        return model.query_table(domain.build_table(points, promoted), soft)


def confirm_counterexample(model: ExplainedModel, claim: Claim, cases: np.ndarray) -> ModelCounterexample | None:
    """Return the first of `cases` that refutes `claim` on every repeat when each of its rows is queried alone.

    Return None if there is none, or if `max_queries` does not cover the confirmation.
    """
    query_count = claim.n_rows * model.min_requery_count
    for case in cases[claim.is_applicable(cases)]:
        if model.oracle.affordable(query_count) < query_count:
            break
        with _allow_unknown_categories():
            outputs = model.requery_rows(claim.domain.build_table(case))
        if claim.is_refuted_by(np.broadcast_to(case, (len(outputs), *case.shape)), outputs).all():
            return ModelCounterexample(case, outputs[0])
    return None


def find_refuting_cases(model: ExplainedModel, claim: Claim, cases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the cases that refute `claim` in one batch, and their outputs of shape (n, n_rows).

    These are only candidates, until `confirm_counterexample` accepts them.
    """
    indices = np.flatnonzero(claim.is_applicable(cases))
    indices = indices[: model.oracle.affordable(len(indices) * claim.n_rows) // claim.n_rows]
    if not len(indices):
        return indices, np.empty((0, claim.n_rows))
    points = cases[indices].reshape(-1, cases.shape[-1])
    outputs = query_points(model, claim.domain, points).outputs.reshape(len(indices), claim.n_rows)
    refutes = claim.is_refuted_by(cases[indices], outputs)
    return indices[refutes], outputs[refutes]


class _CaseEdit(NamedTuple):
    rows: tuple[int, ...]
    variable: VariableColumns
    values: np.ndarray


def shrink_counterexample(
    model: ExplainedModel, claim: Claim, counterexample: ModelCounterexample, deadline: Deadline
) -> ModelCounterexample:
    """Return the simplest confirmed counterexample that the deadline and the budget allow."""
    real = find_nearest_real_point(claim, counterexample.case)
    edited = counterexample
    for iter_edits in [_iter_replacement_edits] * _SHRINK_ROUNDS + [_iter_rounding_edits] * _SHRINK_ROUNDS:
        if deadline.has_passed:
            break
        edited = _apply_refuting_edits(model, claim, edited, list(iter_edits(claim, edited.case, real)))
    if edited is counterexample:
        return counterexample
    return confirm_counterexample(model, claim, edited.case[np.newaxis]) or counterexample


def find_nearest_real_point(claim: Claim, case: np.ndarray) -> np.ndarray:
    """Return the real point that is nearest to a row of `case`."""
    domain = claim.domain
    distances = np.zeros((len(case), len(domain.points)))
    for position, feature in enumerate(domain.features):
        real = domain.points[:, position]
        case_values = case[:, [position]]
        distances += is_different(real, case_values)
        if feature.is_number:
            distances += np.nan_to_num(np.minimum(np.abs(real - case_values) / domain.get_range_width(position), 1))
    return domain.points[distances.min(axis=0).argmin()]


def _iter_differing_variables(
    claim: Claim, case: np.ndarray, real: np.ndarray
) -> Iterator[tuple[tuple[int, ...], VariableColumns]]:
    """Yield each variable in which `case` differs from `real`, with the rows that must change together."""
    all_rows = tuple(range(len(case)))
    for variable in claim.domain.variables:
        for rows in [(0,), (1,)] if variable == claim.varied_columns else [all_rows]:
            if is_different(case[rows[0], list(variable)], real[list(variable)]).any():
                yield rows, variable


def _iter_replacement_edits(claim: Claim, case: np.ndarray, real: np.ndarray) -> Iterator[_CaseEdit]:
    for rows, variable in _iter_differing_variables(claim, case, real):
        yield _CaseEdit(rows, variable, real[list(variable)])


def _iter_rounding_edits(claim: Claim, case: np.ndarray, real: np.ndarray) -> Iterator[_CaseEdit]:
    """Yield roundings of each differing number, the coarsest first. Times and one-hot groups are skipped."""
    domain = claim.domain
    for rows, variable in _iter_differing_variables(claim, case, real):
        position = variable[0]
        feature = domain.features[position]
        value = case[rows[0], position]
        if len(variable) > 1 or feature.kind not in ("numeric", "integer") or np.isnan(value):
            continue
        low, high = domain.get_observed_range(position)
        for fraction in _ROUNDING_TOLERANCES:
            tolerance = fraction * domain.get_range_width(position)
            rounded = domain.round_to_storable(position, round_within_tolerance(value, tolerance))
            if rounded == value:
                break
            if min(low, value) <= rounded <= max(high, value):
                yield _CaseEdit(rows, variable, np.array([rounded]))


def _apply_refuting_edits(
    model: ExplainedModel, claim: Claim, counterexample: ModelCounterexample, edits: Sequence[_CaseEdit]
) -> ModelCounterexample:
    """Apply as many edits as preserve the counterexample, at most one for each variable."""
    edits = [edit for edit in edits if _is_queryable(model, claim, edit)]
    if not edits:
        return counterexample
    single_edit_cases = np.array([_apply_edits(counterexample.case, [edit]) for edit in edits])
    refuting_indices, outputs = find_refuting_cases(model, claim, single_edit_cases)
    if not len(refuting_indices):
        return counterexample
    edits_by_variable: dict[tuple[tuple[int, ...], VariableColumns], _CaseEdit] = {}
    for index in refuting_indices:
        edits_by_variable.setdefault((edits[index].rows, edits[index].variable), edits[index])
    selected = list(edits_by_variable.values())
    if len(selected) > 1:
        combined = np.array(
            [_apply_edits(counterexample.case, selected[:count]) for count in range(len(selected), 1, -1)]
        )
        refuting, combined_outputs = find_refuting_cases(model, claim, combined)
        if len(refuting):
            return ModelCounterexample(combined[refuting[0]], combined_outputs[0])
    return ModelCounterexample(single_edit_cases[refuting_indices[0]], outputs[0])


def _is_queryable(model: ExplainedModel, claim: Claim, edit: _CaseEdit) -> bool:
    """Return False for a new value in a low-cardinality column, which is often a code that the model rejects."""
    position = edit.variable[0]
    is_code = claim.schema.names[position] in model.levels or claim.domain.is_categorical_dtype(position)
    return not is_code or not is_different(claim.domain.examples[:, position], edit.values[:1]).all()


def _apply_edits(case: np.ndarray, edits: Sequence[_CaseEdit]) -> np.ndarray:
    edited = case.copy()
    for edit in edits:
        edited[np.ix_(edit.rows, edit.variable)] = edit.values
    return edited
