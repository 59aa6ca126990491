"""Distiller, the default method: an ordered list of hypercubes, optimized jointly on real and generated rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, override

import numpy as np
import pandas as pd

from psyke_ext.data.sample import Sample
from psyke_ext.data.sampling_units import SamplingUnits
from psyke_ext.data.targets import compute_class_weights
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.extractors.base import ClassWeight, Extractor, postprocess_rules
from psyke_ext.extractors.distiller.constraints import (
    SEARCH_PARAMETER_CONSTRAINTS,
    SearchConstraints,
    resolve_thread_count,
    warn_if_class_order_reversed,
)
from psyke_ext.extractors.fitting.approximations import (
    Approximation,
    TargetScale,
    build_constant_approximation,
    check_link_and_bounds,
)
from psyke_ext.extractors.fitting.equations import MAX_CANDIDATES, EquationApproximation
from psyke_ext.extractors.fitting.postprocessing import (
    compute_fidelity,
    get_default_class_code,
    simplify_and_score_rules,
)
from psyke_ext.extractors.front import Front
from psyke_ext.extractors.job import ExtractionJob, GeneratorLike
from psyke_ext.extractors.provenance import build_provenance
from psyke_ext.generators.base import check_sample_size
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import Choice, Constraints, IntegerRange, NumberRange

_N_GENERATED_ROWS = 20_000
# These two apply to equations, which gain little from more rows.
_GENERATED_ROWS_PER_REAL_ROW = 5
_MIN_GENERATED_ROWS = 6000
_SUFFICIENT_REAL_ROWS = 50_000
_HOLDOUT_DIVISOR = 4  # a quarter of the rows are held out
_ACCURACY_PENALTY_DIVISOR = 20  # conditions that correct less than one real row still raise accuracy on little data


class Distiller(Extractor):
    """A short rule list of the highest fidelity, with no tuning.

    It queries the predictor on new rows that follow the real ones closely, and then optimizes all the rules together,
    where a tree would add one split at a time. docs/guides/methods.md describes the search.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is. An unfitted one is cloned and fitted on `X, y`.
    max_rules : int
        The maximum number of rules, including the default rule; up to 63. None means 8.
    max_features : int
        The maximum number of features in one rule's conditions; up to 16.
    output : {"constant", "linear"}
        What a regression rule concludes.
    max_terms : int, optional
        The maximum number of features in one equation.
    link : {None, "identity", "log"}
        With "log", the search is for a small relative error, and an equation is a base times factors.
    bounds : (float or None, float or None), optional
        The lowest and the highest output. By default an equation keeps the sign that the model always has;
        `(None, None)` lifts that.
    min_fidelity : float, optional
        Return the smallest theory of `front` that reaches this, and keep the others in `front_`.
    aim : {"fidelity", "accuracy"}
        For accuracy, real rows keep their labels from `y`, and smaller gains count.
    class_weight : None, "balanced" or dict
        Weights for the errors on each class.
    generator : str, object or None
        The source of queries: a name for `make_generator`, or an object with `fit` and `sample`. None queries `X` only.
    n_samples : int, optional
        The number of new rows: by default 20,000, or none beside 50,000 real rows. For equations it is five for
        each real row, from 6,000 to 20,000.
    n_jobs : int
        The threads of the search, which do not change its result; -1 for all cores.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    start_from : Theory, optional
        An earlier theory. Its rules stay as they are, unless a change removes some 3% of the error.
    keep : Rule, sequence of Rule, or Theory, optional
        Rules that are pinned, unchanged, at the top. They count toward `max_rules`.
    steps : dict, optional
        For some features, a number of which their thresholds must be multiples, such as `{"age": 5}`.
    never_falls, never_rises : str or sequence of str, optional
        Features of which `Theory.check` is to prove that statement.
    order : sequence, optional
        For those statements, the classes from the lowest up, as in `Theory.check`.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator or None
        The same seed gives the same theory.

    Attributes
    ----------
    theory_ : Theory
    oracle_ : Oracle
        The fitted predictor, with the count of queries made.
    front_ : Front
        Only with `min_fidelity`.
    revision_ : Revision
        Only with `start_from`: `theory_.changes_from(start_from)`.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame({"age": range(18, 78)})
    >>> px.Distiller(lambda rows: rows["age"] > 60, max_rules=2, n_samples=200).extract(X)
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age > 60 then output = True  [support 17 rows, fidelity 1.000]
    2. otherwise output = False  [support 43 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {
        **SEARCH_PARAMETER_CONSTRAINTS,
        "max_terms": IntegerRange(optional=True),
        "min_fidelity": NumberRange(0, 1, optional=True),
        "aim": Choice(("fidelity", "accuracy")),
    }
    takes_weights = True
    # Defaults for pickles that lack these attributes.
    link: str | None = None
    bounds: tuple[float | None, float | None] | None = None
    start_from: Theory | None = None
    keep: Rule | Sequence[Rule] | Theory | None = None
    steps: Mapping[str, float] | None = None
    never_falls: str | Sequence[str] | None = None
    never_rises: str | Sequence[str] | None = None
    order: Sequence[ClassLabel] | None = None

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_rules: int | None = DEFAULT_MAX_RULES,
        max_features: int = 3,
        output: str = "constant",
        max_terms: int | None = None,
        link: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        min_fidelity: float | None = None,
        aim: str = "fidelity",
        class_weight: ClassWeight = None,
        generator: GeneratorLike | None = "local",
        n_samples: int | None = None,
        n_jobs: int = -1,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        start_from: Theory | None = None,
        keep: Rule | Sequence[Rule] | Theory | None = None,
        steps: Mapping[str, float] | None = None,
        never_falls: str | Sequence[str] | None = None,
        never_rises: str | Sequence[str] | None = None,
        order: Sequence[ClassLabel] | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.max_features = max_features
        self.output = output
        self.max_terms = max_terms
        self.link = link
        self.bounds = bounds
        self.min_fidelity = min_fidelity
        self.aim = aim
        self.class_weight = class_weight
        self.generator = generator
        self.n_samples = n_samples
        self.n_jobs = n_jobs
        self.start_from = start_from
        self.keep = keep
        self.steps = steps
        self.never_falls = never_falls
        self.never_rises = never_rises
        self.order = order

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)
        check_link_and_bounds(self.link, self.bounds)
        check_sample_size("n_samples", self.n_samples or 0, schema)
        if self.generator is not None:
            resolve_generator(self.generator)

    def front(self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None) -> Front:
        """Find the best theory of each size from 2 rules up, scored on a held-out quarter of the rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
        sample_weight : array of shape (n_rows,), optional
            As in `extract`.

        Returns
        -------
        Front
            A size is left out if its last rule gains less than its penalty.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(18, 78)) * 4})
        >>> front = px.Distiller(lambda rows: rows["age"] // 26, max_rules=4, n_samples=200).front(X)
        >>> len(front.smallest(fidelity=0.99).rules)
        3
        """
        return self._compute_front(self._create_job(X, y, sample_weight))

    def costs(self, X: TableLike, y: ColumnLike | None = None, sample_weight: ColumnLike | None = None) -> pd.DataFrame:
        """Measure the fidelity that each constraint costs, on a held-out quarter of the rows.

        It searches once with all of `start_from`, `keep`, `steps`, `never_falls` and `never_rises`, once without each,
        and once without any. Two searches also differ by chance, so a small cost can be negative.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
        sample_weight : array of shape (n_rows,), optional
            As in `extract`.

        Returns
        -------
        DataFrame
            A row for each constraint and, if there are several, one for "all". `fidelity` is accuracy or R² with all of
            them, `without` is that without this one, and `cost` is the difference.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 8})
        >>> px.Distiller(lambda rows: rows["age"] > 42, steps={"age": 10}, n_samples=200).costs(X).columns.tolist()
        ['fidelity', 'without', 'cost']
        """
        job = self._create_job(X, y, sample_weight)
        all_constraints = self._build_constraints(job)
        relaxations = all_constraints.build_relaxations()
        if not relaxations:
            raise ParameterError(
                "costs requires start_from, keep, steps, never_falls or never_rises; got no constraint"
            )
        if len(relaxations) > 1:
            relaxations["all"] = SearchConstraints()
        train, test = _split_train_test(job)
        sample = self._build_sample(job, train)
        seed = job.rng.integers(2**63)

        def compute_holdout_fidelity(relaxed: SearchConstraints) -> float:
            size = self.max_rules or DEFAULT_MAX_RULES
            (rules,) = self._search_rule_lists(sample, job.real, [size], relaxed, np.random.default_rng(seed))
            return compute_fidelity(rules, job.search.take(test))

        table = pd.DataFrame(
            {
                "fidelity": compute_holdout_fidelity(all_constraints),
                "without": list(map(compute_holdout_fidelity, relaxations.values())),
            },
            list(relaxations),
        )
        return table.assign(cost=table["without"] - table["fidelity"])

    def _build_constraints(self, job: ExtractionJob) -> SearchConstraints:
        parameters = (self.start_from, self.keep, self.steps, self.never_falls, self.never_rises, self.order)
        search_constraints = SearchConstraints.from_parameters(job.real.schema, *parameters)
        return replace(search_constraints, reweights_errors=self.class_weight is not None or self.aim != "fidelity")

    @override
    def learn_rules(self, job: ExtractionJob) -> list[Rule]:
        constraints = self._build_constraints(job)
        if self.order is None:
            warn_if_class_order_reversed(constraints, job.real)
        if self.min_fidelity is None:
            sample = self._build_sample(job, np.arange(len(job.search)))
            (rules,) = self._search_rule_lists(
                sample, job.real, [self.max_rules or DEFAULT_MAX_RULES], constraints, job.rng
            )
        else:
            self.front_ = self._compute_front(job)
            rules = list(self.front_.smallest(self.min_fidelity).rules)
        return rules

    @override
    def _postprocess_rules(self, rules: Sequence[Rule], job: ExtractionJob) -> list[Rule]:
        from psyke_ext.extractors.distiller.constrained_search import postprocess_constrained_rules  # loads numba

        constraints = self._build_constraints(job)
        n_pinned = len(constraints.pinned_rules)

        def simplify_within_constraints(retained: list[Rule], sample: Sample) -> list[Rule]:
            return postprocess_constrained_rules(retained[n_pinned:], constraints, sample, job.real)

        return postprocess_rules(
            rules,
            job,
            self.max_rules,
            self.min_support,
            self.default_class,
            class_weight=self.class_weight,
            build_approximation=self._build_approximation,
            n_pinned=n_pinned,
            simplify=simplify_within_constraints if constraints else None,
        )

    @override
    def _set_fitted_attributes(self, theory: Theory, oracle: Oracle, table: Table) -> None:
        super()._set_fitted_attributes(theory, oracle, table)
        if self.start_from is not None:
            self.revision_ = theory.changes_from(self.start_from)

    def _compute_front(self, job: ExtractionJob) -> Front:
        train, test = _split_train_test(job)
        sample = self._build_sample(job, train)
        held_out = job.search.take(test)
        max_rules = self.max_rules or DEFAULT_MAX_RULES
        provenance = build_provenance(job.oracle, job.real)
        theories = {}
        fidelities = {}
        for rules in self._search_rule_lists(
            sample, job.real, range(min(2, max_rules), max_rules + 1), self._build_constraints(job), job.rng
        ):
            theory = self._build_theory(rules, job, provenance)
            theories[len(theory.rules)] = theory
            fidelities[len(theory.rules)] = compute_fidelity(theory.rules, held_out)
        sizes = sorted(theories)
        return Front(tuple(theories[size] for size in sizes), tuple(fidelities[size] for size in sizes))

    def _build_sample(self, job: ExtractionJob, rows: np.ndarray) -> Sample:
        """Return these rows of `job.search`, followed by generated rows like them."""
        if self.aim == "accuracy" and job.search_y is None:
            raise ParameterError("aim='accuracy' requires y; got None")
        if self.output == "linear" and job.real.schema.classes is not None:
            raise ParameterError("output='linear' requires a regressor; got a predictor that gives classes")
        real = job.build_ground_truth_sample() if self.aim == "accuracy" else job.search
        sample = real if len(rows) == len(real) else real.take(rows)
        n_new = job.oracle.affordable(self._count_rows_to_generate(len(rows)))
        if self.generator is not None and n_new:
            generator = resolve_generator(self.generator).fit_source(
                job.build_generator_source(real.outputs).select_rows(rows), job.rng
            )
            sample = sample.concatenate(job.label_rows(generator.sample(n_new)))
        return sample.apply_class_weights(compute_class_weights(sample, self.class_weight))

    def _count_rows_to_generate(self, n_real: int) -> int:
        if self.n_samples is not None:
            return self.n_samples
        if n_real >= _SUFFICIENT_REAL_ROWS:
            return 0
        if self.output == "linear":
            return int(np.clip(_GENERATED_ROWS_PER_REAL_ROW * n_real, _MIN_GENERATED_ROWS, _N_GENERATED_ROWS))
        return _N_GENERATED_ROWS

    def _build_approximation(self, sample: Sample) -> Approximation:
        scale = TargetScale.from_sample(sample, self.link, self.bounds)
        if self.output == "linear":
            return EquationApproximation(sample, self.max_terms or MAX_CANDIDATES, scale)
        return build_constant_approximation(sample, scale=scale)

    def _search_rule_lists(
        self,
        sample: Sample,
        real: Sample,
        sizes: Sequence[int],
        constraints: SearchConstraints,
        rng: np.random.Generator,
    ) -> Iterator[list[Rule]]:
        from psyke_ext.extractors.distiller.constrained_search import search_constrained_rule_lists
        from psyke_ext.extractors.distiller.optimizer import RuleListOptimizer  # loads numba

        effective_sample_size = int(sample.is_real.sum())
        if self.aim == "accuracy":
            effective_sample_size *= _ACCURACY_PENALTY_DIVISOR
        n_threads = resolve_thread_count(self.n_jobs)
        default_class_code = get_default_class_code(self.default_class, sample.schema)
        approximation = self._build_approximation(sample)
        optimizer = RuleListOptimizer(
            sample,
            approximation,
            effective_sample_size,
            self.max_features,
            n_threads,
            rng,
            default_class_code,
            self.min_support,
        )
        if constraints:
            return search_constrained_rule_lists(optimizer, constraints, real, sizes)
        return (simplify_and_score_rules(rules, sample, real) for rules in optimizer.search_rule_lists(sizes))


def _split_train_test(job: ExtractionJob) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `job.search` to train and to test on. The copies of a row stay on one side."""
    units = SamplingUnits.from_columns(job.real.schema, job.real.columns, len(job.real)).take(job.source_row_indices)
    if len(units) < _HOLDOUT_DIVISOR:
        raise DataError(f"X must have at least {_HOLDOUT_DIVISOR} distinct rows for a holdout split; got {len(units)}")
    return units.split(1 / _HOLDOUT_DIVISOR, job.rng, job.search.strata)
