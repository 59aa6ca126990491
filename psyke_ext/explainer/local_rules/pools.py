"""The labeled rows that all local rules share.

The real rows are split at random into two disjoint halves, one to select rules and one to validate them. Each half is
augmented with rows generated from it alone. These compensate for a small table, and they are new to the model: a
flexible model is more regular on its training rows than on later ones.
"""

from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from psyke_ext.data.binning import Bins
from psyke_ext.data.sampling_units import SamplingUnits
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.generators.local import Local
from psyke_ext.generators.source import Source
from psyke_ext.rules.encoding import Table, encode_columns

_GENERATED_ROWS = 8_000  # labeled at once, for each half
_GENERATED_ROWS_IF_INCONSISTENT = 2_000  # each costs one call
_UNLABELED_ROWS = 60_000  # labeled only where a narrow rule needs them
_MAX_UNLABELED_CELLS = 2_000_000
_BUDGET_FRACTION = 0.25  # of the remaining queries, for each half
_CROSSOVER_COUNT = 400
_BIN_COUNT = 64
_MIN_GENERATOR_ROWS = 10  # rows generated from fewer are near copies, and would confirm anything


class LabeledBinnedRows(NamedTuple):
    """Bin codes of shape (n_features, n_rows), with the model's outputs."""

    codes: np.ndarray
    outputs: np.ndarray


class UnlabeledPool(NamedTuple):
    """Generated rows that have not been queried: their bin codes, points and source rows."""

    codes: np.ndarray
    points: np.ndarray
    source_row_indices: np.ndarray


class PoolSplit(NamedTuple):
    """The rows of the selection half or of the validation half."""

    real: LabeledBinnedRows
    generated: LabeledBinnedRows
    unlabeled: UnlabeledPool


class SamplePools:
    """Both halves, with the same bins.

    Attributes
    ----------
    bins : Bins
        Its edges are the thresholds that a rule may use. They do not depend on the outputs.
    selection, validation : PoolSplit
    """

    def __init__(self, model: ExplainedModel, rng: np.random.Generator) -> None:
        self.model = model
        self.bins = Bins(model.real, _BIN_COUNT)
        units = SamplingUnits.from_columns(model.schema, model.real.columns, len(model.real))
        selection_rows, held_out_rows = units.split(0.5, rng)
        self._validation_rows = held_out_rows[units.take(held_out_rows).first_rows]  # duplicates are not independent
        n_remaining = model.remaining_queries
        max_rows = _GENERATED_ROWS if model.is_consistent else _GENERATED_ROWS_IF_INCONSISTENT
        n_generated = max_rows if n_remaining is None else min(max_rows, int(_BUDGET_FRACTION * n_remaining))
        self.selection = self._build_split(selection_rows, n_generated, rng)
        self.validation = self._build_split(self._validation_rows, n_generated, rng)
        self._crossover_rows = rng.choice(selection_rows, _CROSSOVER_COUNT)
        self._crossover_masks = _sample_feature_masks(model, _CROSSOVER_COUNT, rng)

    def build_crossovers(self, point: np.ndarray, point_codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return uniform crossovers of `point` with real rows, as points and as bin codes.

        Their predictions show which of the point's values matter. They are unrealistic, so they only guide a search.
        `point_codes` has shape (n_features, 1).
        """
        points = np.where(self._crossover_masks, point, self.model.points[self._crossover_rows])
        codes = np.where(self._crossover_masks.T, point_codes, self.bins.codes[:, self._crossover_rows])
        return points, np.ascontiguousarray(codes)

    def is_validation_row(self, point: np.ndarray) -> bool:
        """Return whether `point` is a real row of the validation half."""
        return point.tobytes() in self._validation_points

    @cached_property
    def _validation_points(self) -> set[bytes]:
        return {point.tobytes() for point in self.model.points[self._validation_rows]}

    def _build_split(self, rows: np.ndarray, n_generated: int, rng: np.random.Generator) -> PoolSplit:
        model = self.model
        real = LabeledBinnedRows(np.ascontiguousarray(self.bins.codes[:, rows]), model.real.outputs[rows])
        generated = LabeledBinnedRows(real.codes[:, :0], real.outputs[:0])
        if len(rows) < _MIN_GENERATOR_ROWS:
            return PoolSplit(real, generated, UnlabeledPool(generated.codes, model.points[:0], rows[:0]))
        source = Source(model.data.table, model.schema, model.real.columns, levels=model.levels).select_rows(rows)
        generator = _SourceTrackingLocal().fit_source(source, rng)

        if n_generated:
            table = generator.sample(n_generated)
            codes = self.bins.encode(self._encode_table(table), n_generated)
            generated = LabeledBinnedRows(codes, model.query_table(table).outputs)

        n_unlabeled = min(_UNLABELED_ROWS, _MAX_UNLABELED_CELLS // len(model.features))
        columns = self._encode_table(generator.sample(n_unlabeled))
        source_rows = rows[generator.source_row_indices_]
        unlabeled = UnlabeledPool(self.bins.encode(columns, n_unlabeled), model.to_points(columns), source_rows)
        return PoolSplit(real, generated, unlabeled)

    def _encode_table(self, table: Table) -> dict[str, np.ndarray]:
        return encode_columns(self.model.schema, table, self.model.schema.usable)


def _sample_feature_masks(model: ExplainedModel, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random mask of shape (n_rows, n_features) that is constant within each one-hot group."""
    masks = rng.random((n_rows, len(model.features))) < 0.5
    for group in model.schema.one_hot_groups:
        positions = [model.feature_indices[name] for name in group.features]
        masks[:, positions] = masks[:, positions[:1]]
    return masks


class _SourceTrackingLocal(Local):
    """A generator of independent rows, as a binomial test needs, that records `source_row_indices_`."""

    @override
    def _draw_balanced_indices(self, n_rows: int) -> np.ndarray:
        self.source_row_indices_ = self._draw_source_indices(n_rows)
        return self.source_row_indices_
