"""The training data of every learner: encoded rows with outputs and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.rules.features import Feature
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, Premise
from psyke_ext.rules.rule import find_first_match
from psyke_ext.rules.schema import Schema

type Body = tuple[Condition, ...]


@dataclass(frozen=True)
class Sample:
    """Encoded rows with an output each.

    Attributes
    ----------
    schema : Schema
    columns : dict of str to array of shape (n_rows,)
        The features that rules may use, encoded as `rules.encoding` describes.
    outputs : array of shape (n_rows,)
        Numbers, or indices into `schema.classes`.
    class_distributions : array of shape (n_rows, n_classes), optional
        Soft labels. By default, each row has probability 1 for its output.
    class_weights : array of shape (n_classes,), optional
    weights : array of shape (n_rows,), optional
        The number of rows that each row represents; 1 by default.
    generated : array of shape (n_rows,), optional
        Whether each row is synthetic. By default, all rows are real.
    """

    schema: Schema
    columns: dict[str, np.ndarray]
    outputs: np.ndarray
    class_distributions: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    weights: np.ndarray | None = None
    generated: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.outputs)

    @property
    def features(self) -> list[Feature]:
        return [self.schema[name] for name in self.columns]

    @property
    def is_real(self) -> np.ndarray:
        """The mask of the non-synthetic rows, of shape (n_rows,)."""
        return np.ones(len(self), dtype=bool) if self.generated is None else ~self.generated

    def mark_generated(self) -> Sample:
        return replace(self, generated=np.ones(len(self), dtype=bool))

    def replace_class_distributions(self, distributions: np.ndarray) -> Sample:
        return replace(self, class_distributions=distributions)

    def apply_class_weights(self, class_weights: np.ndarray | None) -> Sample:
        """Return a copy with `class_weights`, scaled to preserve the total weight."""
        if class_weights is None:
            return self
        unscaled = replace(self, class_weights=class_weights)
        scale = unscaled.row_weights.mean() / self.frequencies.mean()
        return replace(self, class_weights=class_weights / scale)

    @property
    def is_weighted(self) -> bool:
        """Whether the sample has row weights or class weights."""
        return self.weights is not None or self.class_weights is not None

    @property
    def frequencies(self) -> np.ndarray:
        """The number of rows that each row represents, ignoring class weights, of shape (n_rows,)."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def get_weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the `weights` of `rows`, or None, as `np.average` accepts them."""
        return None if self.weights is None else self.weights[rows]

    @property
    def row_weights(self) -> np.ndarray:
        """Each row's frequency times the weight of its class, of shape (n_rows,)."""
        if self.class_weights is None:
            return self.frequencies
        if self.class_distributions is None:
            return self.class_weights[self.outputs] * self.frequencies
        return self.class_distributions @ self.class_weights * self.frequencies

    def compute_class_mass(self, label: int) -> np.ndarray:
        """Return the part of each row's weight that belongs to the class `label`, of shape (n_rows,)."""
        membership = self.outputs == label if self.class_distributions is None else self.class_distributions[:, label]
        class_weight = 1.0 if self.class_weights is None else self.class_weights[label]
        return membership * class_weight * self.frequencies

    @property
    def strata(self) -> np.ndarray | None:
        """The labels for a stratified split; None for regression."""
        return None if self.schema.classes is None else self.outputs

    def take(self, rows: np.ndarray) -> Sample:
        """Return the rows at these indices, which may repeat."""
        return replace(
            self,
            columns={name: values[rows] for name, values in self.columns.items()},
            outputs=self.outputs[rows],
            class_distributions=None if self.class_distributions is None else self.class_distributions[rows],
            weights=None if self.weights is None else self.weights[rows],
            generated=None if self.generated is None else self.generated[rows],
        )

    def subsample_rows(self, n_rows: int, rng: np.random.Generator) -> Sample:
        """Return a random subsample of `n_rows` rows, or the sample itself if it is no larger."""
        return self if len(self) <= n_rows else self.take(sample_row_indices(len(self), n_rows, rng))

    def concatenate(self, *others: Sample) -> Sample:
        """Append the rows of `others`, keeping the class weights of this sample."""
        parts = [self, *(other for other in others if len(other))]
        if len(parts) == 1:
            return self
        has_distributions = any(part.class_distributions is not None for part in parts)
        distributions = [part._get_class_distributions() for part in parts] if has_distributions else None
        has_weights = any(part.weights is not None for part in parts)
        return replace(
            self,
            columns={name: np.concatenate([part.columns[name] for part in parts]) for name in self.columns},
            outputs=np.concatenate([part.outputs for part in parts]),
            class_distributions=np.concatenate(distributions) if distributions else None,
            weights=np.concatenate([part.frequencies for part in parts]) if has_weights else None,
            generated=np.concatenate([~part.is_real for part in parts]),
        )

    def _get_class_distributions(self) -> np.ndarray:
        if self.class_distributions is None:
            return np.eye(len(self.schema.class_codes))[self.outputs]
        return self.class_distributions

    def evaluate_output(self, output: Output, rows: np.ndarray | slice) -> np.ndarray:
        """Return the predictions of a rule's `output` for `rows`, encoded like `outputs`."""
        inputs = {name: self.columns[name][rows] for name in output.inputs}
        return output.predict_encoded(inputs, len(self.outputs[rows]), self.schema)

    def find_first_match(self, bodies: Sequence[Sequence[Premise]]) -> np.ndarray:
        """Return the index of the first body that each row satisfies, or -1."""
        return find_first_match(bodies, self.schema, self.columns, len(self))
