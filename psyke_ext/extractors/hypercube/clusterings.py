"""ExACT and CREAM: clusterings whose clusters are nested cubes, and so a theory. `nested_cubes` has the algorithms."""

from dataclasses import replace
from typing import ClassVar, Self, override

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sample import Body, Sample
from psyke_ext.data.targets import validate_y
from psyke_ext.data.weights import select_search_rows
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import DataError, ParameterError, warn_caller
from psyke_ext.extractors.base import validate_table_width
from psyke_ext.extractors.fitting.approximations import build_constant_approximation
from psyke_ext.extractors.fitting.equations import EquationApproximation
from psyke_ext.extractors.fitting.postprocessing import check_min_support, get_support_weights
from psyke_ext.extractors.fitting.pruning import optimize_thresholds, prune_bodies
from psyke_ext.extractors.hypercube.nested_cubes import (
    NESTED_CUBE_CONSTRAINTS,
    NestedCubeSearch,
    SupervisedSplitSearch,
    UnsupervisedSplitSearch,
)
from psyke_ext.extractors.hypercube.similarity import EquationMeasure, SimilarityMeasure, build_constant_measure
from psyke_ext.rules.encoding import to_table
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.simplification import simplify_rules
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, RandomState, TableLike
from psyke_ext.validation import Choice, create_random_generator, validate_attributes

CLUSTER_TARGET_NAME = "cluster"
_MAX_EXPECTED_GROUPS = 20


class CubeClustering(ClusterMixin, BaseEstimator):
    """The base class of ExACT and CREAM, which differ only in their selection of cubes."""

    _is_concentric: ClassVar[bool]

    def __init__(
        self,
        *,
        depth: int | None = None,
        error_threshold: float | None = None,
        gauss_components: int = 2,
        output: str = "mean",
        max_rules: int | None = DEFAULT_MAX_RULES,
        min_support: int | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.depth = depth
        self.error_threshold = error_threshold
        self.gauss_components = gauss_components
        self.output = output
        self.max_rules = max_rules
        self.min_support = min_support
        self.schema = schema
        self.random_state = random_state

    def fit(self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None) -> Self:
        """Find the clusters, and keep them in `theory_` and `labels_`.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
            Classes or numbers that should be similar within a cluster.
        sample_weight : array of shape (n_rows,), optional
            Row weights. Integer weights count as copies of the row.

        Returns
        -------
        self

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CREAM().fit([[1], [2], [3], [4]], ["a", "a", "b", "b"]).n_clusters_
        2
        """
        validate_attributes({**NESTED_CUBE_CONSTRAINTS, "output": Choice(("mean", "linear"))}, self)
        cube_search = NestedCubeSearch(
            self._is_concentric, self.depth, self.gauss_components, self.max_rules, self.min_support
        )

        rng = create_random_generator(self.random_state)
        table = to_table(X)
        data = Dataset.from_table(table, None if y is None else validate_y(y, len(table)), self.schema, sample_weight)
        real = _build_sample(data)
        check_min_support(self.min_support, real)

        rows = select_search_rows(real.weights, len(real), supports_weights=False, rng=rng).indices
        sample = replace(real.take(rows), weights=None)
        if y is None:
            cubes = cube_search.find_cubes(UnsupervisedSplitSearch(sample, self.error_threshold, rng))
        else:
            cubes = self._find_supervised_cubes(cube_search, sample, rng)
        cubes = _drop_low_support_cubes(cubes, real, self.min_support or 1)

        clusters = list(range(len(cubes))) if real.schema.classes is None else _assign_clusters_by_majority(cubes, real)
        self.theory_, labels = _build_theory_and_labels(cubes, clusters, real, type(self).__name__)
        self.labels_ = labels if len(real) == len(table) else self.theory_.predict(table)  # with rows of no weight
        self.n_clusters_ = max(clusters) + 1
        self.n_features_in_ = table.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(table, pd.DataFrame):
            self.feature_names_in_ = np.array(real.schema.names, dtype=object)
        return self

    def _find_supervised_cubes(
        self, cube_search: NestedCubeSearch, sample: Sample, rng: np.random.Generator
    ) -> list[Body]:
        features = list(sample.columns)
        if self.output == "linear" and sample.schema.classes is not None:
            raise ParameterError("output='linear' requires a numeric y; got classes")
        if self.output == "linear":
            measure: SimilarityMeasure = EquationMeasure(EquationApproximation(sample, max_terms=len(features)))
        else:
            measure = build_constant_measure(build_constant_approximation(sample))
        cubes = cube_search.find_cubes(SupervisedSplitSearch(sample, measure, features, self.error_threshold, rng))
        if sample.schema.classes is None:  # a mixture locates a change in a numeric output only roughly
            cubes = optimize_thresholds(cubes, sample, measure.approximation)
        return prune_bodies(cubes, sample, measure.approximation, None, features)

    def extract(self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None) -> Theory:
        """Return the clusters as a theory, whose classes are their numbers.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
        sample_weight : array of shape (n_rows,), optional
            As in `fit`.

        Returns
        -------
        Theory

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CREAM().extract([[1], [2], [3], [31], [32], [33]]).schema.classes
        (0, 1)
        """
        return self.fit(X, y, sample_weight).theory_

    @override
    def fit_predict(
        self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None
    ) -> np.ndarray:
        """Find the clusters, and return each row's. Unlike most scikit-learn clusterers, it uses `y`.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
        sample_weight : array of shape (n_rows,), optional
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CREAM().fit_predict([[1], [2], [3], [31], [32], [33]]).tolist()
        [1, 1, 1, 0, 0, 0]
        """
        return self.fit(X, y, sample_weight).labels_

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the cluster of each row. Every row has one, however far it is from the training rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CREAM().fit([[1], [2], [3], [31], [32], [33]]).predict([[-50], [50]]).tolist()
        [1, 0]
        """
        check_is_fitted(self)
        return self.theory_.predict(validate_table_width(X, self.n_features_in_, self))

    def score(self, X: TableLike, y: ColumnLike | None) -> float:
        """Compute the adjusted Rand index against known groups: 1 for full agreement, and about 0 by chance.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,)
            Each row's group, under any names.

        Returns
        -------
        float

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.CREAM().fit([[1], [2], [3], [31], [32], [33]]).score([[0], [4], [40]], ["low", "low", "high"])
        1.0
        """
        clusters = self.predict(X)
        if y is None:
            raise DataError("the adjusted Rand index requires y, the known group of each row; got None")
        groups, names = pd.factorize(validate_y(y, len(clusters)))
        if len(names) > _MAX_EXPECTED_GROUPS and any(isinstance(name, float) and name % 1 for name in names.tolist()):
            warn_caller(
                f"the known groups look like measurements, with {len(names):,} distinct numbers; "
                "the adjusted Rand index takes each for a group, so it says little"
            )
        return float(adjusted_rand_score(groups, clusters))

    @override
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags


def _build_sample(data: Dataset) -> Sample:
    """Return the rows with `y` as their outputs or, without it, with zeros."""
    if not data.schema.usable:
        raise DataError("X must have a usable column to cluster by, but all are ignored, identifiers or free text")
    return data.to_sample(np.zeros(len(data)), "regression") if data.y is None else data.to_sample(data.y)


def _compute_supports(fired: np.ndarray, n_cubes: int, real: Sample) -> np.ndarray:
    """Compute the number of rows in each cube, given the cube of each row. Integer weights count as rows."""
    return np.bincount(fired, get_support_weights(real), n_cubes).astype(np.int64)


def _drop_low_support_cubes(cubes: list[Body], real: Sample, min_support: int) -> list[Body]:
    """Drop the cubes with too few real rows, which a search on resampled rows can overlook."""
    while (supports := _compute_supports(real.find_first_match(cubes), len(cubes), real)).min() < min_support:
        retained = [cube for index, cube in enumerate(cubes) if index != supports.argmin()]
        cubes = [*retained[:-1], ()]
    return cubes


def _assign_clusters_by_majority(cubes: list[Body], real: Sample) -> list[int]:
    """Return each cube's cluster. Cubes with the same majority class are one cluster."""
    counts = np.zeros((len(cubes), len(real.schema.class_codes)))
    np.add.at(counts, (real.find_first_match(cubes), real.outputs), real.frequencies)
    clusters, _ = pd.factorize(counts.argmax(axis=1))
    return clusters.tolist()


def _build_theory_and_labels(
    cubes: list[Body], clusters: list[int], real: Sample, method: str
) -> tuple[Theory, np.ndarray]:
    """Build the theory and each row's cluster. The rules define the clusters, so they have no fidelity."""
    target = CLUSTER_TARGET_NAME if real.schema.target == Schema.target else real.schema.target
    while target in real.schema.names:
        target += "_"
    schema = replace(real.schema, target=target, classes=tuple(range(max(clusters) + 1)), label_dtype="int64")
    rules = [Rule(cube, Label(cluster)) for cube, cluster in zip(cubes, clusters, strict=True)]
    simplified_rules = simplify_rules(rules, schema, seen_only=True)
    fired = real.find_first_match([rule.conditions for rule in simplified_rules])
    supports = _compute_supports(fired, len(simplified_rules), real).tolist()
    rules_with_support = [
        replace(rule, support=support) for rule, support in zip(simplified_rules, supports, strict=True)
    ]
    cluster_of_rule = np.array([rule.output.plain for rule in simplified_rules], dtype=np.int64)
    return Theory(tuple(rules_with_support), schema, method), cluster_of_rule[fired]


class ExACT(CubeClustering):
    """Clusters as concentric hypercubes: each lies inside the next. It needs no predictor.

    Only the newest cube is split again, so it suits groups that surround each other or lie in a row. For groups that
    lie side by side, use `CREAM`.

    Parameters
    ----------
    depth : int, optional
        How many times in a row a region may be split. By default only `max_rules` limits that.
    error_threshold : float, optional
        With `y`, a region is split while its diversity is above this, as in `CReEPy`. Without, a split must remove
        this fraction of the features' variance: by default 0.05, or 0.01 if that is a quarter of what is left.
    gauss_components : int, default=2
        The maximum number of groups that a region's Gaussian mixture may have, from 2 to 50.
    output : {"mean", "linear"}, default="mean"
        If `y` holds numbers, whether those of a cluster should lie near a constant or near an equation.
    max_rules : int or None, default=8
        The maximum number of cubes, and so the most clusters. With None there are 256 at most.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    schema : Schema, optional
        A partial description of the columns, such as which to ignore. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None, default=0
        The same seed gives the same clusters.

    Attributes
    ----------
    theory_ : Theory
        A rule for each cube, the innermost first. Its classes are the clusters, numbered from 0.
    labels_ : ndarray of shape (n_rows,)
        The cluster of each row of `X`.
    n_clusters_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [20, 21, 22, 23, 60, 61, 62]})
    >>> print(px.ExACT().extract(X))
    2 rules for cluster; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age <= 40 then cluster = 0  [support 4 rows]
    2. otherwise cluster = 1  [support 3 rows]
    """

    _is_concentric = True


class CREAM(CubeClustering):
    """Clusters as a tree of hypercubes: both a new cube and what is left around it are split. It needs no predictor.

    Parameters
    ----------
    depth : int, optional
        How many times in a row a region may be split. By default only `max_rules` limits that.
    error_threshold : float, optional
        With `y`, a region is split while its diversity is above this, as in `CReEPy`. Without, a split must remove
        this fraction of the features' variance: by default 0.05, or else a quarter of what is left within the clusters.
    gauss_components : int, default=2
        The maximum number of groups that a region's Gaussian mixture may have, from 2 to 50.
    output : {"mean", "linear"}, default="mean"
        If `y` holds numbers, whether those of a cluster should lie near a constant or near an equation.
    max_rules : int or None, default=8
        The maximum number of cubes, and so the most clusters. With None there are 256 at most.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    schema : Schema, optional
        A partial description of the columns, such as which to ignore. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None, default=0
        The same seed gives the same clusters.

    Attributes
    ----------
    theory_ : Theory
        A rule for each cube, the innermost first. Its classes are the clusters, numbered from 0.
    labels_ : ndarray of shape (n_rows,)
        The cluster of each row of `X`.
    n_clusters_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [20, 21, 22, 23, 60, 61, 62]})
    >>> px.CREAM().fit(X).n_clusters_
    2
    """

    _is_concentric = False
