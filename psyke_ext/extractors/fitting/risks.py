"""Each rule's `Risk`: the predictor's mean probability of a class, and its observed rate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from psyke_ext.data.targets import convert_y_to_response, validate_y
from psyke_ext.data.weights import compute_effective_sample_size, is_integer_valued
from psyke_ext.errors import warn_caller
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.response import Response
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule, group_row_indices
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import Value, normalize_label

_ROUNDING_DIGITS = 9  # the last ones depend on the order of a sum, and would make saved theories differ


def compute_rule_risks(
    fired: np.ndarray,
    n_rules: int,
    label: Value,
    probabilities: np.ndarray | None = None,
    is_observed: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[Risk | None]:
    """Compute the risk of a class for each rule; None for a rule with no row, or with nothing to measure.

    Parameters
    ----------
    fired : array of shape (n_rows,)
        The rule of each row, or -1.
    n_rules : int
    label : class
    probabilities : array of shape (n_rows,), optional
        The predictor's probability of `label`.
    is_observed : array of shape (n_rows,), optional
        Whether the row truly has `label`.
    weights : array of shape (n_rows,), optional
        Integer weights are row counts. With other weights, a confidence interval uses the effective sample size.
    """
    if probabilities is None and is_observed is None:
        return [None] * n_rules
    if weights is None:
        weights = np.ones(len(fired))
    are_counts = is_integer_valued(weights)
    risks: list[Risk | None] = []
    for rows in group_row_indices(fired, n_rules):
        row_weights = weights[rows]
        if not row_weights.any():
            risks.append(None)
            continue
        probability = None if probabilities is None else _compute_weighted_rate(probabilities[rows], row_weights)
        if is_observed is None:
            risks.append(Risk(label, probability))
            continue
        n_rows = (
            int(row_weights.sum())
            if are_counts
            else round(compute_effective_sample_size(row_weights), _ROUNDING_DIGITS)
        )
        risks.append(Risk(label, probability, _compute_weighted_rate(is_observed[rows], row_weights), n_rows))
    return risks


def _compute_weighted_rate(values: np.ndarray, weights: np.ndarray) -> float:
    mean = np.average(values.astype(np.float64), weights=weights / weights.max())
    return round(float(np.clip(mean, 0, 1)), _ROUNDING_DIGITS)  # a model's probabilities can pass 1 by a rounding error


def prefetch_probabilities(job: ExtractionJob) -> None:
    """Query the probabilities before a search spends the budget, unless they need over half of the remainder."""
    n_queries = 2 * len(job.real)
    if job.oracle.affordable(n_queries) == n_queries:
        job.query_positive_probabilities()


def attach_risks(rules: Sequence[Rule], job: ExtractionJob) -> list[Rule]:
    """Return the rules with their risks on `job.real`, if its response has a class of interest."""
    real = job.real
    label = get_positive_class(real.schema)
    if label is None:
        return list(rules)
    fired = real.find_first_match([rule.conditions for rule in rules])
    risks = compute_rule_risks(
        fired, len(rules), label, job.query_positive_probabilities(), _compute_positive_mask(job), real.weights
    )
    return [replace(rule, risk=risk) for rule, risk in zip(rules, risks, strict=True)]


def get_positive_class(schema: Schema) -> Value | None:
    """Return the response's positive class or, for a cutoff on a number, True."""
    return schema.response.positive_label if schema.response else None


def _compute_positive_mask(job: ExtractionJob) -> np.ndarray | None:
    """Return whether each real row truly has the class of interest, of shape (n_rows,), if `y` tells."""
    schema = job.real.schema
    response = schema.response
    if job.data.y is None or response is None:
        return None
    if response.is_numeric_cutoff:
        return convert_y_to_response(schema, job.data.y) == get_positive_class(schema)
    if response.positive is None:
        return None
    labels = convert_y_to_response(replace(schema, response=Response(output=response.output)), job.data.y)
    labels = validate_y(labels, len(job.real))
    classes = schema.classes or job.oracle.declared_classes()
    seen = [normalize_label(label) for label in pd.unique(labels)]
    unknown = [label for label in seen if label not in classes]
    if unknown and response.positive not in seen:  # a rate of zero would only show that the labels differ
        message = f"y holds {unknown[0]!r}, but the predictor's classes are {classes}, so no rule gets an observed rate"
        warn_caller(message)
        return None
    return labels.astype(object) == response.positive
