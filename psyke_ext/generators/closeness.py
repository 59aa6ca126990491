"""Distances from generated rows to the real ones."""

from dataclasses import dataclass
from typing import override

import numpy as np
from sklearn.neighbors import NearestNeighbors

from psyke_ext.generators.source import Source
from psyke_ext.rules.display import TextResult
from psyke_ext.rules.encoding import Columns

_MAX_MEASURED_ROWS = 5000
_MAX_COPY_DISTANCE = 1e-6  # allows for rounding


@dataclass(frozen=True, repr=False)
class Closeness(TextResult):
    """Distances to the nearest real row, in standard deviations, from up to 5,000 new rows.

    Attributes
    ----------
    copies : float
        The fraction of the new rows that equal a real row.
    nearest, median : float
        The 5th and the 50th percentile.
    real_median : float
        The median distance from a real row to its nearest real neighbor, for comparison.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [15, 30, 45]})
    >>> px.synthesize(lambda rows: rows["age"] >= 18, X, generator="dummy").closeness.copies
    1.0
    """

    copies: float
    nearest: float
    median: float
    real_median: float

    @override
    def __str__(self) -> str:
        return (
            f"{self.copies:.1%} of the new rows copy a real row. Their distance to the nearest real row has a median "
            f"of {self.median:.3g} standard deviations, and 5% are within {self.nearest:.3g}; between real rows the "
            f"median is {self.real_median:.3g}.\nThis is no formal privacy guarantee: new rows can reveal real ones."
        )


def measure_closeness(source: Source, columns: Columns, n_rows: int, rng: np.random.Generator) -> Closeness:
    """Compare the `n_rows` new rows encoded in `columns` with the real rows."""
    source = source.merge_copies()
    real_embeddings = source.own_places
    index = NearestNeighbors().fit(real_embeddings)

    new_indices = rng.permutation(n_rows)[:_MAX_MEASURED_ROWS]
    new_embeddings = source.embed_rows(
        {name: values[new_indices] for name, values in columns.items()}, len(new_indices)
    )
    nearest_real = index.kneighbors(new_embeddings, 1, return_distance=False)[:, 0]
    # The distances from kneighbors are too imprecise near 0 to detect a copy.
    distances = np.linalg.norm(new_embeddings - real_embeddings[nearest_real], axis=1)
    nearest, median = np.quantile(distances, [0.05, 0.5]).tolist()

    real_indices = rng.permutation(len(source))[:_MAX_MEASURED_ROWS]
    n_neighbors = min(2, len(source))  # the first is the row itself
    real_distances, _ = index.kneighbors(real_embeddings[real_indices], n_neighbors)
    return Closeness(
        copies=float(np.mean(distances < _MAX_COPY_DISTANCE)),
        nearest=nearest,
        median=median,
        real_median=float(np.median(real_distances[:, -1])),
    )
