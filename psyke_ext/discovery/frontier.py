"""The Pareto frontier of boxes by coverage and density, on rows with a probability of being a case. It loads numba.

A box's *coverage* is its fraction of all cases, and its *density* is the fraction of its rows that are cases. If each
row contributes its probability minus a *density threshold*, the box with the largest sum is a vertex of the frontier,
and a higher threshold gives a smaller, denser box. Unlike PRIM's peeling, that search can replace a feature that it
selected early. Peeling then adds the boxes between the vertices.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from psyke_ext.data.binning import MISSING_BIN, BinnedBox, Bins, BinTest
from psyke_ext.extractors.white_boxes.subgroups import find_best_peel
from psyke_ext.kernels import box_search
from psyke_ext.kernels.box_search import FREE_SLOT
from psyke_ext.kernels.histograms import sum_column_pair

_N_COVERAGE_LEVELS = 40  # the densest box of each is retained
_N_DENSITY_THRESHOLDS = 12
_RESTART_INTERVAL = 3
_MAX_CLIMB_STEPS = 16
_PEEL_FRACTION = 0.07
_CONDITION_PENALTY = 0.1  # of a condition, in standard deviations of the number of cases among a box's real rows


@dataclass(frozen=True, eq=False)
class FrontierBox:
    """A box, with the weight of its rows and of its expected cases. A real row weighs about 1."""

    tests: BinnedBox
    rows: np.ndarray
    size: float
    case_weight: float

    @property
    def density(self) -> float:
        return self.case_weight / self.size


class FrontierSearch:
    """A search for the frontier on one set of weighted rows.

    Parameters
    ----------
    bins : Bins
        Of real and generated rows.
    probabilities, weights : array of shape (n_rows,)
        The weights sum to the number of real rows behind the probabilities. Rows of weight 0 are ignored.
    max_features : int
    min_size : float
    """

    def __init__(
        self, bins: Bins, probabilities: np.ndarray, weights: np.ndarray, max_features: int, min_size: float
    ) -> None:
        self.bins = bins
        self.codes_by_row = np.ascontiguousarray(bins.codes.T)
        self.probabilities = probabilities
        self.weights = weights
        self.case_weights = probabilities * weights
        self._addends = np.column_stack([weights, self.case_weights])
        self.n_slots = min(max_features, len(bins.features))
        self.min_size = min_size
        self.root_box = self._build_box(BinnedBox(), np.flatnonzero(weights).astype(np.uint32))

    def find_boxes(self) -> list[FrontierBox]:
        """Return the boxes from the widest to the densest; none if no box is denser than the full space."""
        vertices = self._find_vertices()
        candidates = list(vertices)
        for wider, narrower in zip([self.root_box, *vertices], [*vertices, None], strict=True):
            candidates += self._peel_box(wider, narrower)
        return self._select_best_per_level(candidates)

    def score_box(self, box: FrontierBox) -> float:
        """Return the WRAcc in rows: the cases in excess of the base rate, minus the condition penalty."""
        return self._compute_penalized_cases(box) - self.root_box.density * box.size

    def _build_box(self, tests: BinnedBox, rows: np.ndarray) -> FrontierBox:
        return FrontierBox(tests, rows, *sum_column_pair(self._addends, rows))

    def _compute_penalty(self, size: float) -> float:
        base_rate = self.root_box.density
        return _CONDITION_PENALTY * np.sqrt(max(size, self.min_size) * base_rate * (1 - base_rate))

    def _compute_penalized_cases(self, box: FrontierBox) -> float:
        return box.case_weight - self._compute_penalty(box.size) * len(box.tests)

    def _find_vertices(self) -> list[FrontierBox]:
        """Hill-climb at each density threshold, from the adjacent thresholds' boxes and periodically from the root."""
        thresholds = self._compute_density_thresholds()
        best: list[FrontierBox] = []
        for index, threshold in enumerate(thresholds):
            previous = best[-1] if best else self.root_box
            box = self._improve_incumbent(previous, threshold, previous)
            if index % _RESTART_INTERVAL == _RESTART_INTERVAL - 1:
                box = self._improve_incumbent(self.root_box, threshold, box)
            best.append(box)
        for index in reversed(range(len(thresholds) - 1)):
            if set(best[index + 1].tests.features) != set(best[index].tests.features):
                best[index] = self._improve_incumbent(best[index + 1], thresholds[index], best[index])
        distinct = {box.tests.key: box for box in best if box.tests}
        return sorted(distinct.values(), key=lambda box: -box.size)

    def _compute_density_thresholds(self) -> np.ndarray:
        """Return thresholds from low probabilities to those that only the smallest box could reach."""
        probabilities = self.probabilities[self.root_box.rows]
        soft_labels = probabilities[(probabilities > 0) & (probabilities < 1)]
        max_threshold = np.quantile(soft_labels, 0.99) if len(soft_labels) > len(probabilities) / 2 else 1.0
        base_rate = self.root_box.density
        low_thresholds = np.linspace(0, base_rate, _N_DENSITY_THRESHOLDS // 4 + 1)[1:]
        high_thresholds = np.linspace(base_rate, max_threshold, _N_DENSITY_THRESHOLDS - len(low_thresholds) + 2)[1:-1]
        return np.concatenate([low_thresholds, high_thresholds])

    def _improve_incumbent(self, start: FrontierBox, threshold: float, incumbent: FrontierBox) -> FrontierBox:
        """Return the hill-climbing result from `start` if it is large enough and better, and otherwise `incumbent`."""
        rows = self.root_box.rows
        gains = (self.case_weights - threshold * self.weights).astype(np.float32)[rows]
        penalty = self._compute_penalty(incumbent.size)
        candidate = self._run_hill_climbing(start.tests, gains, penalty)
        if candidate.size < self.min_size:
            return incumbent
        return max(
            candidate, incumbent, key=lambda box: box.case_weight - threshold * box.size - penalty * len(box.tests)
        )

    def _run_hill_climbing(self, start: BinnedBox, gains: np.ndarray, penalty: float) -> FrontierBox:
        bins = self.bins
        features = np.full(self.n_slots, FREE_SLOT)
        allowed = np.zeros((self.n_slots, bins.width), dtype=bool)
        for slot, test in enumerate(start):
            features[slot] = test.feature
            allowed[slot] = test.allowed
        allowed_bounds = box_search.allow_all_bounds(len(bins.features))
        arrays = (self.codes_by_row, bins.codes, bins.sizes, bins.is_number, allowed_bounds)
        box_search.optimize_box(*arrays, self.root_box.rows, gains, features, allowed, float(penalty), _MAX_CLIMB_STEPS)
        slots = [slot for slot in np.argsort(features) if features[slot] != FREE_SLOT]
        tests = BinnedBox(BinTest(int(features[slot]), allowed[slot]) for slot in slots)
        return self._build_box(tests, bins.filter_rows(tests, self.root_box.rows))

    def _peel_box(self, box: FrontierBox, next_vertex: FrontierBox | None) -> list[FrontierBox]:
        """Return the boxes from peeling `box` down to the size of `next_vertex`, on the features of both."""
        next_features = next_vertex.tests.features if next_vertex else []
        features = list(dict.fromkeys([*box.tests.features, *next_features]))[: self.n_slots]
        bins = _select_features(self.bins, features)
        values = np.column_stack([self.case_weights - box.density * self.weights, self.weights])
        peeled_boxes = []
        while peel := find_best_peel(bins, values, box.rows, _PEEL_FRACTION):
            test = BinTest(features[peel.feature], peel.allowed)
            test.allowed[MISSING_BIN] &= self.bins.features[test.feature].missing  # or it would print "or missing"
            box = self._build_box(box.tests.intersect_test(test), self.bins.filter_rows([test], box.rows))
            if box.size < max(self.min_size, next_vertex.size if next_vertex else 0):
                break
            peeled_boxes.append(box)
        return peeled_boxes

    def _select_best_per_level(self, candidates: list[FrontierBox]) -> list[FrontierBox]:
        candidates = [box for box in candidates if box.density > self.root_box.density]
        if not candidates:
            return []
        net_densities = np.array([self._compute_penalized_cases(box) / box.size for box in candidates])
        case_weights = np.array([box.case_weight for box in candidates])
        levels = (_N_COVERAGE_LEVELS * case_weights / self.root_box.case_weight).astype(int)
        levels = np.minimum(levels, _N_COVERAGE_LEVELS - 1)
        selected = {max(range(len(candidates)), key=lambda index: self.score_box(candidates[index]))}
        for level in np.unique(levels):
            selected.add(int(np.where(levels == level, net_densities, -np.inf).argmax()))
        return sorted((candidates[index] for index in selected), key=lambda box: -box.size)


def _select_features(bins: Bins, features: list[int]) -> Bins:
    subset = copy(bins)
    subset.features = [bins.features[feature] for feature in features]
    subset.codes = bins.codes[features]
    subset.sizes = bins.sizes[features]
    subset.is_number = bins.is_number[features]
    return subset
