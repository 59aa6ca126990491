"""`discover`: argument validation and setup of the scenario search."""

from dataclasses import replace
from typing import Any

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.predictor_fitting import is_refittable, is_unfitted
from psyke_ext.data.sampling_units import Groups, SamplingUnits
from psyke_ext.discovery.outcomes import build_outcome, build_predicted_outcome
from psyke_ext.discovery.procedure import DiscoveryParameters, DiscoveryProcedure
from psyke_ext.discovery.result import Discovery
from psyke_ext.errors import DataError, ParameterError, warn_caller
from psyke_ext.extractors.distiller.constraints import SEARCH_PARAMETER_CONSTRAINTS
from psyke_ext.generators.base import check_sample_size
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.oracle import Oracle
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import IntegerRange, create_random_generator


def discover(
    model: Predictor,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    positive: ClassLabel | None = None,
    cutoff: float | None = None,
    groups: Groups = None,
    max_features: int = 4,
    min_support: int | None = None,
    generator: Any = "local",
    n_samples: int = 10_000,
    schema: Schema | None = None,
    random_state: RandomState = 0,
) -> Discovery:
    """Find the boxes in which an outcome occurs, with the best trade-offs between coverage and density.

    The model labels generated rows, which give boxes that generalize better than those of a few real rows. All
    metrics come from held-out real rows, so the model is fitted eight times on subsets of them.

    Parameters
    ----------
    model : estimator, function or Oracle
        An unfitted scikit-learn estimator, such as a random forest. A fitted one gives the final boxes, and clones
        are fitted for the metrics. Anything else, such as a simulator or a `FrozenEstimator`, is used as it is. Since
        it may have seen `y`, its metrics are capped by those of a search on the real rows alone.
    X : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,), optional
        The true outcomes. Without them, the model's predictions are the outcomes.
    positive : label, "high" or "low", optional
        The class of interest, by default the second of two. For numbers, the side of `cutoff`; by default "high".
    cutoff : float, optional
        High values are >= `cutoff`, and low values are below it. By default, it selects a quarter of the rows.
    groups : array of shape (n_rows,) or False, optional
        A label for each row, such as its patient. Rows of one group, and copies of a row, stay in one fold and count as
        one observation. False declares all rows independent, even equal ones.
    max_features : int, default=4
        The maximum number of features in a box; up to 16.
    min_support : int, optional
        The minimum number of real rows in a box; by default 5% of them.
    generator : str, object or None, default="local"
        The generator of the rows to query; it sees only the features. None searches only the real rows.
    n_samples : int, default=10_000
        The rows to generate.
    schema : Schema, optional
        Declarations about the columns; the rest is inferred from `X`.
    random_state : int, numpy generator or None, default=0
        The same seed gives the same result, if the model's own fit is seeded too.

    Returns
    -------
    Discovery

    Warns
    -----
    PsykeWarning
        If no box is better than chance, or if the model cannot be refitted for cross-fitting.

    Examples
    --------
    >>> import numpy as np, pandas as pd, psyke_ext as px
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> X = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=["demand", "rain", "price"])
    >>> fails = (X["demand"] > 0.6) & (X["rain"] < 0.4)
    >>> found = px.discover(RandomForestClassifier(20, random_state=0), X, fails, n_samples=2000)
    >>> found.box().features, bool(found.trajectory["density"][found.best] > 0.9)
    (('demand', 'rain'), True)
    """
    SEARCH_PARAMETER_CONSTRAINTS["max_features"].validate("max_features", max_features)
    rng = create_random_generator(random_state)
    data = Dataset.from_table(X, y, schema)
    check_sample_size("n_samples", n_samples, data.schema)
    if generator is not None:
        resolve_generator(generator)
    if not data.schema.usable:
        raise DataError("X has no column that a box can use")
    IntegerRange(1, len(data) - 1, optional=True).validate("min_support", min_support)

    oracle = _validate_oracle(model, has_y=y is not None)
    refits_model = y is not None and is_refittable(oracle.predictor)
    if y is not None and not refits_model and generator is not None:
        warn_caller(
            "the model cannot be refitted without each fold, so the metrics are capped by those of a search on the "
            "real rows alone; pass an unfitted estimator, or y=None"
        )
    if data.y is None:
        oracle = data.build_oracle(oracle)
        outcome, values = build_predicted_outcome(oracle, oracle.predict(data.table), positive, cutoff)
    else:
        outcome, values = build_outcome(data.y, oracle.positive if positive is None else positive, cutoff)
    labeled_data = replace(data, y=values, user_schema=data.schema)

    parameters = DiscoveryParameters(max_features, min_support, generator, n_samples)
    units = SamplingUnits.from_columns(data.schema, data.columns, len(data), groups, outcome.is_case(values))
    seed = int(rng.integers(2**62))
    procedure = DiscoveryProcedure(oracle, labeled_data, units, outcome, parameters, refits_model, seed)
    discovery = Discovery(procedure, is_of_model=y is None)
    if not discovery.is_significant:
        warn_caller(f"no box holds more of {discovery.outcome} than chance would (p > 0.05), so none is a scenario")
    return discovery


def _validate_oracle(model: Any, has_y: bool) -> Oracle:
    oracle = Oracle.of(model)
    if has_y and (oracle.cutoff is not None or oracle.response is not None):
        raise ParameterError("with y, the outcome comes from y: pass cutoff to discover, not to Oracle")
    if not has_y and is_unfitted(oracle.predictor):
        raise ParameterError("the model is not fitted: pass y to fit clones of it")
    if oracle.max_queries is not None:
        raise ParameterError(
            f"discover supports no query budget, so use n_samples; got max_queries={oracle.max_queries}"
        )
    return oracle
