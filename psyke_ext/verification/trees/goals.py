"""The conditions for a counterexample, as linear inequalities on the scores of its rows.

Every counterexample reaches at least one of a claim's *goals*. A goal may be a relaxation, but never a restriction. So
the claim is proved if every goal is infeasible, and a case that reaches one must still be confirmed by the model.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.rules.response import Response
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.trees.ensembles import EnsembleLink, ProofUnavailableError, TreeEnsemble

_LINK_ROUNDING_STEPS = 8
_TANGENT_OFFSETS = np.linspace(-12, 12, 97)  # where tangents touch a curved boundary, on the scale of scores
_MAX_SIGMOID_SLOPE = 0.25


class ScoreInequality(NamedTuple):
    """`(weights * scores).sum() >= bound`, where both have shape (n_rows, n_scores), or (n_scores,) for one row."""

    weights: np.ndarray
    bound: float


type InequalitySystem = list[ScoreInequality]  # all of which must hold


@dataclass(frozen=True)
class RefutationGoal:
    """Inequalities that must all hold.

    Attributes
    ----------
    inequalities : list of ScoreInequality
    decrease_weights : array of shape (n_sums, n_scores), optional
        For a pair, weighted sums of the scores, of which one must decrease from the first row to the second. It then
        decreases in some tree. That depends on leaves and not on rounding, so even a decrease of 1e-9 is detected.
    """

    inequalities: InequalitySystem
    decrease_weights: np.ndarray | None = None


class ScoreDecoder:
    """The mapping from one row's scores to the oracle's prediction."""

    def __init__(self, model: ExplainedModel, ensemble: TreeEnsemble) -> None:
        self._ensemble = ensemble
        self._response = model.schema.response or Response()
        self._classes = model.schema.classes
        self._model_classes = list(model.oracle.declared_classes())  # in the order of the scores
        if self._response.side == "low":  # True is below the cutoff, so the score increases toward False
            self._model_classes.reverse()
        is_score = self._response.score != "predict"
        self._has_classes = is_score or (self._classes is not None and self._response.cutoff is None)
        if self._has_classes and len(self._model_classes) != max(ensemble.n_scores, 2):
            raise ProofUnavailableError("the model's classes are not those of its trees")
        if self._has_classes and ensemble.n_scores == 1 and ensemble.link.kind != "sigmoid":
            raise ProofUnavailableError("the model is a classifier with a regression objective")
        if not self._has_classes and ensemble.n_scores > 1:
            raise ProofUnavailableError("the model has several outputs")
        self.link = EnsembleLink() if self._response.score == "decision" else ensemble.link
        # The class whose score is explained or thresholded. A regressor is treated as the second of two classes.
        self._positive_index = self._model_classes.index(self._response.positive) if is_score else 1

    def _get_class_weights(self, class_index: int) -> np.ndarray:
        n_scores = self._ensemble.n_scores
        return np.eye(n_scores)[class_index] if n_scores > 1 else np.array([1.0 if class_index else -1.0])

    @property
    def margin_weights(self) -> np.ndarray:
        """Weights of shape (n_margins, n_scores). The numeric output increases with each weighted sum.

        Only a softmax has several: the positive class's margin over each other class. Its log-odds are at most the
        smallest margin, and below that by at most log(n_margins). They are below the mean margin by at least as much.
        """
        positive_weights = self._get_class_weights(self._positive_index)
        if self.link.kind != "softmax":
            return positive_weights[np.newaxis]
        return np.delete(positive_weights - np.eye(len(positive_weights)), self._positive_index, axis=0)

    def compute_outputs(self, scores: np.ndarray) -> np.ndarray:
        """Compute the number that is explained or thresholded, for scores of shape (n_points, n_scores)."""
        if self.link.kind == "softmax":
            return self.link(scores)[:, self._positive_index]
        return self.link(scores @ self.margin_weights[0])

    def compute_rounding_error(self, number: float) -> float:
        """Return an upper bound on the link's rounding error at the output `number`."""
        size = 1.0 if self.link.kind in ("sigmoid", "softmax") else abs(number)
        return _LINK_ROUNDING_STEPS * self._ensemble.precision * size

    def build_threshold_systems(self, number: float, sign: int, is_strict: bool) -> list[InequalitySystem]:
        """Return the disjuncts of "the output is above (`sign` 1) or below (-1) `number`, or equal unless strict"."""
        min_output, max_output = (0.0, 1.0) if self._response.score == "probability" else (-math.inf, math.inf)
        if is_strict and (number >= max_output if sign > 0 else number <= min_output):
            return []
        if self._ensemble.has_integer_scores:
            bound = self._compute_min_votes(sign * number, is_strict)
        else:
            bound = sign * self.link.invert_output(number - sign * self.compute_rounding_error(number))
        if bound == math.inf:
            return []
        if bound == -math.inf:
            return [[]]
        shortfall = math.log(len(self.margin_weights)) / self.link.scale
        if sign > 0:
            mean_inequalities = (
                [ScoreInequality(self.margin_weights.mean(axis=0), bound + shortfall)] if shortfall else []
            )
            return [[*(ScoreInequality(margin, bound) for margin in self.margin_weights), *mean_inequalities]]
        return [[ScoreInequality(-margin, bound - shortfall)] for margin in self.margin_weights]

    def _compute_min_votes(self, number: float, is_strict: bool) -> float:
        """Return the smallest integer score whose mean over the trees, as the forest computes it, reaches `number`."""
        n_trees = round(1 / self.link.scale)
        nearest = round(number * n_trees)
        mean = nearest / n_trees
        return nearest if mean > number or (mean == number and not is_strict) else nearest + 1

    def build_class_systems(self, code: int) -> list[InequalitySystem]:
        """Return the disjuncts of "the row gets the class with this code"."""
        assert self._classes is not None
        label = self._classes[code]
        if label not in self._model_classes:
            return []
        class_index = self._model_classes.index(label)
        cutoff = self._response.cutoff
        if cutoff is None:
            return [self._build_argmax_system(class_index, range(len(self._model_classes)))]
        if class_index == self._positive_index:
            return self.build_threshold_systems(cutoff, 1, is_strict=False)
        others = [other for other in range(len(self._model_classes)) if other != self._positive_index]
        return [
            [*system, *self._build_argmax_system(class_index, others)]
            for system in self.build_threshold_systems(cutoff, -1, is_strict=True)
        ]

    def _build_argmax_system(self, class_index: int, competitors: range | list[int]) -> InequalitySystem:
        """Return the inequalities under which `class_index` beats its `competitors`. The first class wins a tie."""
        system = []
        for competitor in competitors:
            if competitor != class_index:
                needs_extra_vote = self._ensemble.has_integer_scores and competitor < class_index
                margin = self._get_class_weights(class_index) - self._get_class_weights(competitor)
                system.append(ScoreInequality(margin, float(needs_extra_vote)))
        return system

    def compute_decrease_weights(self, first_code: int, second_code: int) -> np.ndarray:
        """Return weighted sums of which one must decrease for the class to change from the first to the second."""
        assert self._classes is not None
        first, second = (self._model_classes.index(self._classes[code]) for code in (first_code, second_code))
        if self._response.cutoff is not None and self._positive_index in (first, second):
            return self.margin_weights if first == self._positive_index else -self.margin_weights
        return (self._get_class_weights(first) - self._get_class_weights(second))[np.newaxis]


def build_refutation_goals(claim: Claim, decoder: ScoreDecoder) -> list[RefutationGoal]:
    """Return the goals of which every counterexample reaches at least one."""
    if claim.schema.classes is not None:
        return _build_class_goals(claim, decoder)
    statement = claim.statement
    if claim.n_rows == 2:
        # Swapping the rows turns an increase into a decrease, so "ignores" needs only one of the two.
        return _build_decrease_goals(decoder, statement.tolerance, statement.direction or 1)
    assert statement.wanted is not None
    tolerated = statement.wanted.widen_range(statement.tolerance)
    systems = [
        *decoder.build_threshold_systems(tolerated.high, 1, True),
        *decoder.build_threshold_systems(tolerated.low, -1, True),
    ]
    return [RefutationGoal(_combine_row_systems([system])) for system in systems]


def _build_class_goals(claim: Claim, decoder: ScoreDecoder) -> list[RefutationGoal]:
    goals = []
    for codes in claim.violating_classes:
        if claim.statement.kind == "ignores" and codes[0] > codes[1]:  # the same pairs, swapped
            continue
        for systems in product(*map(decoder.build_class_systems, codes)):
            decrease_weights = decoder.compute_decrease_weights(*codes) if len(codes) == 2 else None
            goals.append(RefutationGoal(_combine_row_systems(list(systems)), decrease_weights))
    return goals


def _combine_row_systems(systems: list[InequalitySystem]) -> InequalitySystem:
    """Combine one system for each row of a case into inequalities on the entire case."""
    inequalities = []
    for row, system in enumerate(systems):
        row_selector = np.eye(len(systems))[row]
        inequalities += [ScoreInequality(np.outer(row_selector, weights), bound) for weights, bound in system]
    return inequalities


def _build_decrease_goals(decoder: ScoreDecoder, tolerance: float, direction: int) -> list[RefutationGoal]:
    """Return the goals for an output that decreases (`direction` 1) or increases (-1) by more than `tolerance`."""
    link = decoder.link
    tolerance = max(tolerance - 2 * decoder.compute_rounding_error(tolerance), 0)
    if link.kind in ("sigmoid", "softmax") and tolerance >= 1:
        return []
    goals = []
    for margin in decoder.margin_weights:
        inequalities = []
        for higher_weight, lower_weight, bound in _compute_tangents(link.kind, tolerance):
            row_weights = [higher_weight, -lower_weight][::direction]
            inequalities.append(ScoreInequality(np.outer(row_weights, margin), bound / link.scale))
        goals.append(RefutationGoal(inequalities, direction * margin[np.newaxis]))
    return goals


def _compute_tangents(kind: str, tolerance: float) -> list[tuple[float, float, float]]:
    """Return triples (a, b, c) such that `a * high - b * low >= c` if `link(high) - link(low) >= tolerance`.

    For a sigmoid and for exp, those pairs of scores form a convex set, which lies beyond each of its tangents.
    """
    if kind == "identity" or not tolerance:
        return [(1.0, 1.0, tolerance)]
    if kind == "softmax":
        return [(1.0, 1.0, tolerance / _MAX_SIGMOID_SLOPE)]
    link = EnsembleLink("sigmoid" if kind == "sigmoid" else "exp")
    span = 1 - tolerance if kind == "sigmoid" else tolerance
    tangents = []
    for lower in (span * link(_TANGENT_OFFSETS)).tolist():
        higher = lower + tolerance
        slopes = [number * (1 - number) if kind == "sigmoid" else number for number in (higher, lower)]
        higher_weight, lower_weight = (slope / max(slopes) for slope in slopes)
        bound = higher_weight * link.invert_output(higher) - lower_weight * link.invert_output(lower)
        tangents.append((higher_weight, lower_weight, bound))
    return tangents
