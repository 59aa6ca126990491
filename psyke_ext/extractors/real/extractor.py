"""REAL (Craven and Shavlik, 1994): rule extraction as learning, from examples that no rule covers yet."""

import logging
from typing import ClassVar, override

import numpy as np

from psyke_ext.data.sample import Body, Sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.base import Extractor
from psyke_ext.extractors.fitting.approximations import MajorityApproximation
from psyke_ext.extractors.fitting.postprocessing import get_default_class_code, order_bodies_by_class
from psyke_ext.extractors.fitting.pruning import prune_bodies
from psyke_ext.extractors.fitting.relevance import compute_relevances
from psyke_ext.extractors.job import ExtractionJob, GeneratorLike
from psyke_ext.generators.base import check_sample_size
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_MAX_POOL_ROWS = 30_000
_EXAMPLES_PER_RULE = 12  # candidate rules for each rule that pruning may keep

log = logging.getLogger(__name__)


class REAL(Extractor):
    """Rules that are generalized from single examples, for classifiers.

    An example that no rule covers becomes a rule. Its conditions are dropped, the least relevant first, or widened, for
    as long as the predictor gives one class across the region. That is evaluated on the real rows and one round of
    queries. The rules are then pruned to `max_rules`.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    max_rules : int, default=8
        The maximum number of rules, including the default rule. None also means 8.
    tolerance : float, default=0.2
        How common other classes may be in the rows that a wider rule gains, relative to how common they are in all
        rows. The paper has 0.
    n_bins : int, default=64
        The maximum number of slices of a number, from 2 to 255.
    generator : str, object with `fit` and `sample`, or None, default="local"
        The source of queries; `make_generator` lists the names. None queries the real rows only.
    n_samples : int, default=10000
        The number of new rows on which the predictor is queried.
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
    >>> import itertools
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame(itertools.product([False, True], repeat=3), columns=["rain", "wind", "cold"])
    >>> print(px.REAL(lambda rows: rows["rain"] & rows["cold"], generator=None).extract(pd.concat([X] * 5)))
    3 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if rain = False then output = False  [support 20 rows, fidelity 1.000]
    2. if cold = False then output = False  [support 10 rows, fidelity 1.000]
    3. otherwise output = True  [support 10 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {"tolerance": NumberRange(0, 1)}
    needs_classes = True
    takes_weights = True

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_rules: int | None = DEFAULT_MAX_RULES,
        tolerance: float = 0.2,
        n_bins: int = 64,
        generator: GeneratorLike | None = "local",
        n_samples: int = 10_000,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.tolerance = tolerance
        self.n_bins = n_bins
        self.generator = generator
        self.n_samples = n_samples

    @override
    def validate_parameters(self, schema: Schema) -> None:
        from psyke_ext.data.binning import MAX_BINS  # loads numba

        super().validate_parameters(schema)
        IntegerRange(2, MAX_BINS).validate("n_bins", self.n_bins)
        check_sample_size("n_samples", self.n_samples, schema)
        if self.generator is not None:
            resolve_generator(self.generator)  # raises for an invalid generator

    @override
    def learn_rules(self, job: ExtractionJob) -> list[Rule]:
        job = job.resample_by_weight()  # examples are drawn and counted
        max_rules = self.max_rules or DEFAULT_MAX_RULES
        queries = self._query_generated_rows(job)
        pool = job.search if queries is None else job.search.concatenate(queries)
        pool = pool.subsample_rows(_MAX_POOL_ROWS, job.rng)
        by_relevance = list(compute_relevances(pool))
        candidate_bodies = self._cover_examples(pool, by_relevance, _EXAMPLES_PER_RULE * max_rules, job.rng)
        majority = MajorityApproximation(pool)
        bodies = prune_bodies(candidate_bodies, pool, majority, max_rules, by_relevance)
        return job.fit_rules(bodies, queries)

    def _query_generated_rows(self, job: ExtractionJob) -> Sample | None:
        n_queries = job.oracle.affordable(self.n_samples)
        if self.generator is None or not n_queries:
            return None
        generator = resolve_generator(self.generator).fit_source(job.build_generator_source(), job.rng)
        return job.label_rows(generator.sample(n_queries))

    def _cover_examples(
        self, pool: Sample, by_relevance: list[str], max_candidates: int, rng: np.random.Generator
    ) -> list[Body]:
        """Generalize random examples until a rule of its own class covers each row. The rules come grouped by class."""
        from psyke_ext.data.binning import Bins  # loads numba
        from psyke_ext.extractors.real.generalization import generalize_example

        bins = Bins(pool, self.n_bins)
        position_of = {name: position for position, name in enumerate(pool.columns)}
        least_relevant_first = [position_of[name] for name in reversed(by_relevance)]
        rows = np.arange(len(pool))
        is_uncovered = np.ones(len(pool), dtype=bool)
        bodies: list[Body] = []
        labels = []
        while is_uncovered.any() and len(bodies) < max_candidates:
            example = int(rng.choice(rows[is_uncovered]))
            label = pool.outputs[example]
            box = generalize_example(bins, pool.outputs, example, least_relevant_first, self.tolerance)
            inside = bins.filter_rows(box, rows)
            is_uncovered[inside[pool.outputs[inside] == label]] = False
            bodies.append(bins.build_body(box))
            labels.append(label)
            log.info("%s rules cover %.0f%% of the rows", len(bodies), 100 - 100 * is_uncovered.mean())
        order = order_bodies_by_class(bodies, np.array(labels), get_default_class_code(self.default_class, pool.schema))
        return [bodies[index] for index in order]
