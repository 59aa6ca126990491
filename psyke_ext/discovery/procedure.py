"""The discovery procedure on a subset of the real rows: fit the model, label the generated rows, and search.

Cross-fitting and resampling repeat it on different subsets. The generated rows are drawn once for all runs, from the
features alone, so they leak no outcome of a held-out row.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from psyke_ext.data.binning import BinnedBox, Bins
from psyke_ext.data.dataset import Dataset
from psyke_ext.data.predictor_fitting import is_unfitted
from psyke_ext.data.sample import Sample
from psyke_ext.data.sampling_units import SamplingUnits
from psyke_ext.discovery.outcomes import TargetOutcome
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.generators.source import Source
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Table, encode_columns

_N_BINS = 64
_REAL_WEIGHT_FRACTION = 0.2  # of the search's weight; the true outcomes limit the effect of a poor model


class ScoredBox(NamedTuple):
    """A box with its fraction of the search weight, and its score."""

    tests: BinnedBox
    mass: float
    score: float


@dataclass(frozen=True)
class DiscoveryParameters:
    """The validated parameters of `discover`."""

    max_features: int
    min_support: int | None
    generator: Any
    n_samples: int


class DiscoveryProcedure:
    """The state that all runs of one discovery share.

    Attributes
    ----------
    data : Dataset
        Its `y` holds the target's values.
    is_case : array of shape (n_real,)
    real : Sample
        The real rows, whose outputs say whether they are cases.
    refits_model : bool
        Whether a run on a subset of the rows fits its own clone of the model.
    units : SamplingUnits
        The copies and groups among the real rows.
    """

    def __init__(
        self,
        oracle: Oracle,
        data: Dataset,
        units: SamplingUnits,
        outcome: TargetOutcome,
        parameters: DiscoveryParameters,
        refits_model: bool,
        seed: int,
    ) -> None:
        assert data.y is not None
        self.oracle = oracle
        self.data = data
        self.units = units
        self.outcome = outcome
        self.parameters = parameters
        self.refits_model = refits_model
        self.seed = seed
        self.is_case = outcome.is_case(data.y)
        self.real = Sample(data.schema, data.columns, self.is_case.astype(np.float64))

    @cached_property
    def _generated_table(self) -> Table | None:
        data = self.data
        if self.parameters.generator is None or not self.parameters.n_samples:
            return None
        source = Source(data.table, data.schema, data.columns, levels=data.levels)
        generator = resolve_generator(self.parameters.generator).fit_source(source, np.random.default_rng(self.seed))
        return generator.sample(self.parameters.n_samples)

    @cached_property
    def bins(self) -> Bins:
        """The bins of the real rows, followed by the generated ones."""
        sample = self.real
        if self._generated_table is not None:
            columns = encode_columns(sample.schema, self._generated_table, sample.schema.usable)
            sample = sample.concatenate(Sample(sample.schema, columns, np.zeros(len(self._generated_table))))
        return Bins(sample, _N_BINS)

    @property
    def uses_model(self) -> bool:
        return self._generated_table is not None

    @property
    def min_support(self) -> int:
        """The minimum number of real rows in a box; by default 5% of them."""
        return self.parameters.min_support or max(len(self.real) // 20, 2)

    def compute_membership(self, tests: BinnedBox, rows: np.ndarray) -> np.ndarray:
        is_inside = np.ones(len(rows), dtype=bool)
        for feature, allowed in tests:
            is_inside &= allowed[self.bins.codes[feature, rows]]
        return is_inside

    def count_minority_units(self, rows: np.ndarray) -> int:
        """Return the number of units with a case among these real rows or, if it is lower, with another row."""
        is_case = self.is_case[rows]
        return min(len(self.units.take(rows[is_case])), len(self.units.take(rows[~is_case])))

    def search_boxes(self, rows: np.ndarray, use_model: bool = True) -> list[ScoredBox]:
        """Return the boxes that these real rows lead to, from the widest to the densest."""
        from psyke_ext.discovery.frontier import FrontierSearch  # loads numba

        if not self.is_case[rows].any() or self.is_case[rows].all():
            return []
        probabilities = self.real.outputs
        weights = np.zeros(len(self.real))
        weights[rows] = 1
        if self._generated_table is not None and not use_model:
            zeros = np.zeros(len(self._generated_table))
            probabilities = np.concatenate([probabilities, zeros])
            weights = np.concatenate([weights, zeros])
        elif self._generated_table is not None:
            n_generated = len(self._generated_table)
            probabilities = np.concatenate([probabilities, self._predict_probabilities(rows)])
            generated_weight = (1 - _REAL_WEIGHT_FRACTION) * len(rows) / n_generated
            weights = np.concatenate([_REAL_WEIGHT_FRACTION * weights, np.full(n_generated, generated_weight)])
        min_size = self.min_support * len(rows) / len(self.real)
        frontier = FrontierSearch(self.bins, probabilities, weights, self.parameters.max_features, min_size)
        return [
            ScoredBox(box.tests, box.size / frontier.root_box.size, frontier.score_box(box))
            for box in frontier.find_boxes()
            if self.compute_membership(box.tests, rows).sum() >= min_size
        ]

    def _predict_probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Return the case probabilities of the generated rows, from a model fitted only on the real `rows`."""
        if not self.refits_model:
            return self._cached_probabilities
        training = self.data.take_with_schema(rows)
        assert training.y is not None
        model = self.oracle.predictor
        reuses_fit = len(rows) == len(self.real) and not is_unfitted(model)
        unfitted = self.oracle.with_predictor(model if reuses_fit else clone(model))
        oracle = replace(training, y=self.outcome.build_training_targets(model, training.y)).build_oracle(unfitted)
        return self.outcome.predict_probabilities(oracle, self._generated_table, training)

    @cached_property
    def _cached_probabilities(self) -> np.ndarray:
        return self.outcome.predict_probabilities(self.data.build_oracle(self.oracle), self._generated_table, None)


def find_nearest_box(box: ScoredBox, others: list[ScoredBox]) -> ScoredBox:
    """Return the box of `others` that is nearest in size, or the full space, from which every run starts."""
    root_box = ScoredBox(BinnedBox(), mass=1.0, score=0.0)
    return min([*others, root_box], key=lambda other: abs(np.log(other.mass / box.mass)))
