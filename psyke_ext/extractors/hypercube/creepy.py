"""CReEPy: cluster the predictor's outputs into nested cubes, and write a rule for each cube."""

from typing import ClassVar, override

from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.fitting.relevance import compute_relevances
from psyke_ext.extractors.hypercube.base import CubePartition, LinearOutputExtractor
from psyke_ext.extractors.hypercube.nested_cubes import NESTED_CUBE_CONSTRAINTS, NestedCubeSearch, SupervisedSplitSearch
from psyke_ext.extractors.hypercube.similarity import EquationMeasure, SimilarityMeasure
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Choice, Constraints, NumberRange


class CReEPy(LinearOutputExtractor):
    """Rules from nested hypercubes, which a clustering finds among the predictor's outputs.

    The innermost cube is the first rule. The predictor is queried on the rows of `X` alone.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    clustering : {"cream", "exact"}, default="cream"
        `CREAM` splits both a new cube and what is left around it; `ExACT` splits only the cube.
    depth : int, optional
        How many times in a row a region may be split. By default only `max_rules` limits that.
    error_threshold : float, optional
        A region is split while its diversity is above this: the fraction of its rows outside the majority, their
        standard deviation, or its equation's mean absolute error. By default, 5% of the diversity of all rows.
    gauss_components : int, default=3
        The maximum number of groups that a region's Gaussian mixture may have, from 2 to 50.
    ignore_threshold : float, default=0
        Features of a lower relevance, from 0 to 1 as for `Adaptive`, bound no cube.
    output : {"mean", "median", "linear"}, default="mean"
        What a rule concludes for a regressor.
    max_terms : int, default=6
        The maximum number of features in one equation.
    link : {None, "identity", "log"}
        With "log", the search is for a small relative error, and an equation is a base times factors.
    bounds : (float or None, float or None), optional
        The lowest and the highest output. By default an equation keeps the sign that the model always has.
    max_rules : int or None, default=8
        The maximum number of rules, including the default rule. With None there are 256 at most.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None, default=0
        The same seed gives the same theory.

    Attributes
    ----------
    theory_ : Theory
        The rules, which `extract(X, y=None)` also returns. `fit`, `predict` and `score` work as in scikit-learn.
    oracle_ : Oracle
        The fitted predictor, with the count of queries made.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": range(1, 81)})
    >>> print(px.CReEPy(lambda rows: rows["age"] > 60).extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age > 60 then output = True  [support 20 rows, fidelity 1.000]
    2. otherwise output = False  [support 60 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {
        **NESTED_CUBE_CONSTRAINTS,
        "clustering": Choice(("cream", "exact")),
        "ignore_threshold": NumberRange(0, 1),
    }

    # These parameters of the base class do not apply.
    threshold = None
    min_examples = 1
    complete = True

    def __init__(
        self,
        predictor: Predictor,
        *,
        clustering: str = "cream",
        depth: int | None = None,
        error_threshold: float | None = None,
        gauss_components: int = 3,
        ignore_threshold: float = 0.0,
        output: str = "mean",
        max_terms: int = 6,
        link: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        max_rules: int | None = DEFAULT_MAX_RULES,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.clustering = clustering
        self.depth = depth
        self.error_threshold = error_threshold
        self.gauss_components = gauss_components
        self.ignore_threshold = ignore_threshold
        self.output = output
        self.max_terms = max_terms
        self.link = link
        self.bounds = bounds

    def _build_cube_search(self) -> NestedCubeSearch:
        is_exact = self.clustering == "exact"
        return NestedCubeSearch(is_exact, self.depth, self.gauss_components, self.max_rules, self.min_support)

    @override
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        sample = job.search
        features = list(sample.columns)
        if self.ignore_threshold:
            features = [
                name for name, relevance in compute_relevances(sample).items() if relevance >= self.ignore_threshold
            ]
        cubes = self._build_cube_search().find_cubes(
            SupervisedSplitSearch(sample, measure, features, self.error_threshold, job.rng)
        )
        approximation = measure.approximation
        statistics = approximation.compute_statistics(
            approximation.encode_points(sample), sample.find_first_match(cubes), len(cubes)
        )
        return CubePartition(cubes, statistics, features, is_ordered=True)

    @override
    def _get_rule_limit(self) -> int | None:
        return self.max_rules

    @override
    def _allows_off_grid_thresholds(self, measure: SimilarityMeasure) -> bool:
        """Allow them for equations, since a mixture locates the boundary between two only roughly."""
        return isinstance(measure, EquationMeasure)
