"""Labeled synthetic rows, to share instead of real ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.job import ExtractionJob, GeneratorLike
from psyke_ext.generators.closeness import Closeness, measure_closeness
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.rules.encoding import encode_columns
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import IntegerRange, create_random_generator


class Synthetic(NamedTuple):
    """The result of `synthesize`.

    Attributes
    ----------
    X : DataFrame
        The new rows.
    y : Series
        The predictor's outputs for them.
    closeness : Closeness
        How near they come to real rows.
    """

    X: pd.DataFrame
    y: pd.Series
    closeness: Closeness


def synthesize(
    predictor: Predictor,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    generator: GeneratorLike = "kde",
    n_samples: int = 10_000,
    sample_weight: ColumnLike | None = None,
    schema: Schema | None = None,
    random_state: RandomState = 0,
) -> Synthetic:
    """Generate labeled rows, and measure how close they are to `X`. This is no formal privacy guarantee.

    Identifiers, free text and ignored columns are left out, since generators copy them from real rows.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is. An unfitted one is cloned and fitted on `X, y`.
    X : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,), optional
    generator : str, or object with `fit` and `sample`
        A name for `make_generator`.
    n_samples : int
    sample_weight : array of shape (n_rows,), optional
        New rows come from real ones in proportion to these, and so need no weights of their own.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None

    Returns
    -------
    Synthetic
        A named tuple of `X`, `y` and `closeness`.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame({"age": range(18, 78)})
    >>> rows, predictions, _ = px.synthesize(lambda rows: rows["age"] > 25, X, n_samples=100)
    >>> rows.shape, bool((predictions == (rows["age"] > 25)).all())
    ((100, 1), True)
    """
    IntegerRange().validate("n_samples", n_samples)
    rng = create_random_generator(random_state)
    row_generator = resolve_generator(generator)
    data = Dataset.from_table(X, y, schema, sample_weight)
    schema = data.schema
    job = ExtractionJob.from_dataset(data.build_oracle(predictor), data, rng)
    ground_truth = job.build_ground_truth_sample()
    soft_labels = job.query_soft_labels() if row_generator.requires_probabilities else None
    source = job.build_generator_source(ground_truth.outputs, soft_labels)

    rows = row_generator.fit_source(source, rng).sample(n_samples)
    if not len(rows):
        raise ParameterError(f"generator must produce rows from X, but {type(row_generator).__name__} makes no rows")
    predictions = pd.Series(job.oracle.predict(rows), name=job.real.schema.target)
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows, columns=list(schema.names))
    usable_columns = frame.loc[:, np.isin(schema.names, schema.usable)].reset_index(drop=True)
    return Synthetic(
        usable_columns,
        predictions,
        measure_closeness(source, encode_columns(schema, rows, schema.usable), len(rows), rng),
    )
