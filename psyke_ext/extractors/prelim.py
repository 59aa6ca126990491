"""PRELIM (Arzamasov, Jochum and Böhm): a white box learns from real rows and new ones that the predictor labels."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, override

import numpy as np

from psyke_ext.data.predictor_fitting import is_unfitted
from psyke_ext.data.sample import Sample
from psyke_ext.data.targets import compute_class_weights
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.extractors.base import ClassWeight, Extractor, postprocess_rules
from psyke_ext.extractors.fitting.postprocessing import (
    apply_default_class,
    get_support_weights,
    simplify_and_score_rules,
)
from psyke_ext.extractors.job import ExtractionJob, GeneratorLike
from psyke_ext.extractors.white_boxes.base import (
    MAX_TUNING_ROWS,
    N_FOLDS,
    ThirdPartyWhiteBox,
    WhiteBox,
    WhiteBoxLike,
    select_by_cross_validation,
)
from psyke_ext.extractors.white_boxes.registry import resolve_white_box
from psyke_ext.generators.base import Generator, check_sample_size
from psyke_ext.generators.closeness import measure_closeness
from psyke_ext.generators.existing import SSL
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.generators.source import Source
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import get_estimator_type
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import Choice, Constraints


class PRELIM(Extractor):
    """Better small rule models from little data.

    A generator makes new rows, the predictor labels them, and a white box learns from those and the real rows. If `y`
    is given, the real rows keep their true labels, unless the oracle thresholds a probability or a decision score.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    generator : str, object with `fit` and `sample`, or None, default="kde"
        `make_generator` lists the names. None adds no rows, which is the paper's baseline.
    white_box : str, scikit-learn decision tree, or object with `learn`, default="cart"
        `make_white_box` lists the names. An object's `learn(X, y)` must return a Theory.
    max_rules : int, optional
        The maximum number of rules, including the default rule. By default 8, except for trees that choose their own
        size. With 3 or more, "prim" and "bi" find further boxes on the rows that are left, while they are significant
        on the real rows.
    n_samples : int, optional
        The new rows. By default they bring the total to 100,000 for a tree, and to 10,000 otherwise.
    unlabelled : DataFrame or array, optional
        Real rows with no label, to use in place of a generator.
    probabilities : bool, optional
        Learn from the predictor's class probabilities. By default only subgroups do, where it has them.
    class_weight : None, "balanced" or dict of class to float
        Weights for the white box, and for the predictor if it is fitted here.
    use_real : bool, default=True
        False learns and scores the rules on the new rows alone.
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
    closeness_ : Closeness
        Only with `use_real=False`: how close the new rows come to real ones.

    Examples
    --------
    Four rows alone would put the threshold at 30, far from the predictor's.

    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [10, 12, 50, 60]})
    >>> prelim = px.PRELIM(lambda rows: rows["age"] >= 18, unlabelled=pd.DataFrame({"age": range(10, 61)}))
    >>> print(prelim.extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age <= 17 then output = False  [support 2 rows, fidelity 1.000]
    2. otherwise output = True  [support 2 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {
        "probabilities": Choice((None, False, True)),
        "use_real": Choice((False, True)),
    }
    takes_weights = True

    def __init__(
        self,
        predictor: Predictor,
        *,
        generator: GeneratorLike | None = "kde",
        white_box: WhiteBoxLike = "cart",
        max_rules: int | None = None,
        n_samples: int | None = None,
        unlabelled: TableLike | None = None,
        probabilities: bool | None = None,
        class_weight: ClassWeight = None,
        use_real: bool = True,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.generator = generator
        self.white_box = white_box
        self.n_samples = n_samples
        self.unlabelled = unlabelled
        self.probabilities = probabilities
        self.class_weight = class_weight
        self.use_real = use_real

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)
        if self.n_samples is not None:
            check_sample_size("n_samples", self.n_samples, schema)
        if self._build_generator() is None and not self.use_real:
            raise ParameterError("use_real=False requires a generator; got generator=None")
        if self.min_support is not None and not self.use_real:
            raise ParameterError(
                f"min_support counts real rows, so it must be None with use_real=False; got {self.min_support}"
            )
        self._check_generator()
        self._check_weights_and_probabilities()

    def _check_generator(self) -> None:
        SSL(self.unlabelled)._check_parameters()
        if self.generator is not None:
            generator = resolve_generator(self.generator)
            generator._check_parameters()
            is_default = isinstance(self.generator, str) and self.generator == "kde"
            lacks_rows = isinstance(generator, SSL) and generator.unlabelled is None
            if self.unlabelled is not None and not is_default and not lacks_rows:
                raise ParameterError(
                    f"unlabelled and generator are mutually exclusive; got generator={self.generator!r:.60}"
                )
        elif self.unlabelled is None and self.probabilities:
            # Only a warning, since a comparison with the baseline passes the same parameters to both.
            warn_caller("probabilities does not apply with generator=None")

    def _check_weights_and_probabilities(self) -> None:
        oracle = Oracle.of(self.predictor)
        is_regressor = get_estimator_type(oracle.predictor) == "regressor" and oracle.task != "classification"
        if self.class_weight is not None and is_regressor and oracle.cutoff is None:
            raise ParameterError(f"class_weight must be None for regression; got {self.class_weight!r:.60}")
        if not isinstance(resolve_white_box(self.white_box), ThirdPartyWhiteBox):
            return
        if self.probabilities:
            raise ParameterError(
                "probabilities=True does not apply to a third-party white_box, which gets only X and y"
            )
        if self.class_weight is not None and not is_unfitted(oracle.predictor):
            raise ParameterError("class_weight applies neither to a fitted predictor nor to a third-party white_box")

    @override
    def _create_job(self, X: TableLike, y: ColumnLike | None, sample_weight: ColumnLike | None) -> ExtractionJob:
        """Move the white box's cutoff to the oracle, so that the theory records it."""
        white_box = resolve_white_box(self.white_box)
        white_box._check_parameters()
        response = white_box._get_response()
        if response is None:
            return super()._create_job(X, y, sample_weight)
        oracle = Oracle.of(self.predictor)
        if oracle.cutoff is not None:
            raise ParameterError(
                f"only one of the oracle and white_box may have a cutoff; got {oracle.cutoff} and {response.cutoff}"
            )
        if oracle.response or get_estimator_type(oracle.predictor) == "classifier" or oracle.task == "classification":
            raise ParameterError(
                "the cutoff of white_box requires a numeric target; for classes, pass it to the Oracle"
            )
        with_cutoff = copy.copy(self)
        with_cutoff.predictor = Oracle.of(oracle, cutoff=response.cutoff, positive=response.positive)
        return Extractor._create_job(with_cutoff, X, y, sample_weight)

    def _build_generator(self) -> Generator | None:
        if self.unlabelled is not None:
            return SSL(self.unlabelled)
        return None if self.generator is None else resolve_generator(self.generator)

    @override
    def learn_rules(self, job: ExtractionJob) -> list[Rule]:
        white_box = resolve_white_box(self.white_box)
        white_box.check_schema(job.real.schema)
        if not white_box.takes_weights:
            job = job.resample_by_weight()
        soft = self._uses_soft_labels(job, white_box)
        response = job.real.schema.response
        # True labels do not describe a cutoff on a class's score: most rows above a cutoff of 0.15 are negatives.
        is_thresholded_score = response is not None and response.score != "predict" and response.cutoff is not None
        ground_truth = job.search if is_thresholded_score else job.build_ground_truth_sample()
        tuning_rows = self._apply_class_weights(ground_truth).subsample_rows(MAX_TUNING_ROWS, job.rng)
        white_box = white_box.tune_hyperparameters(tuning_rows, self.max_rules, job.rng)
        if self.min_support is not None:
            white_box = white_box._copy_with_min_support(self.min_support / get_support_weights(job.real).sum())

        generator = self._build_generator()
        sample = (
            ground_truth if generator is None else self._augment_sample(job, ground_truth, generator, white_box, soft)
        )
        weighted = self._apply_class_weights(sample)
        rules = white_box.learn_rules(weighted, self.max_rules, job.rng)
        scoring_rows = job.real if self.use_real else sample
        rules = simplify_and_score_rules(rules, weighted, scoring_rows)
        return apply_default_class(rules, self.default_class, self.max_rules, weighted, scoring_rows)

    @override
    def _postprocess_rules(self, rules: Sequence[Rule], job: ExtractionJob) -> list[Rule]:
        if not self.use_real:  # risks would disclose statistics of the real rows
            return list(rules)
        rules = postprocess_rules(
            rules, job, self.max_rules, self.min_support, self.default_class, class_weight=self.class_weight
        )
        return resolve_white_box(self.white_box)._attach_observed_rates(rules, job.real, job.data.y)

    def _uses_soft_labels(self, job: ExtractionJob, white_box: WhiteBox) -> bool:
        """Return whether rows are labeled with the predictor's probabilities instead of its classes."""
        if self.probabilities is None:
            return job.has_probabilities and white_box.prefers_soft_labels
        if self.probabilities and not job.has_probabilities:
            raise ParameterError("probabilities=True requires a classifier with predict_proba")
        return bool(self.probabilities)

    def _apply_class_weights(self, sample: Sample) -> Sample:
        return sample.apply_class_weights(compute_class_weights(sample, self.class_weight))

    def _augment_sample(
        self, job: ExtractionJob, ground_truth: Sample, generator: Generator, white_box: WhiteBox, soft: bool
    ) -> Sample:
        """Return the white box's training sample: the real rows, generated rows, or both."""
        class_distributions = job.query_soft_labels() if soft or generator.requires_probabilities else None
        source = job.build_generator_source(ground_truth.outputs, class_distributions)
        real = (
            job.search.replace_class_distributions(class_distributions)
            if soft and class_distributions is not None
            else ground_truth
        )
        augmenter = _Augmenter(job, generator, source, soft)

        n_new = self._count_rows_to_generate(augmenter, real, white_box)
        new = augmenter.generate_rows(n_new) if n_new else real.take(np.arange(0))
        if not self.use_real:
            if not len(new):
                raise ParameterError(
                    "use_real=False requires generated rows, but there are none; increase n_samples or max_queries"
                )
            self.closeness_ = measure_closeness(source, new.columns, len(new), job.rng)
            return new
        if generator.replaces_real_rows and len(new):
            return new
        return real.concatenate(new)

    def _count_rows_to_generate(self, augmenter: _Augmenter, real: Sample, white_box: WhiteBox) -> int:
        """Return the requested count, within the query budget. Cross-validation selects among several candidates."""
        oracle = augmenter.job.oracle
        n_requested = self._count_requested_rows(augmenter.generator, white_box, len(real))
        sizes = augmenter.generator.get_candidate_sizes(len(real), oracle.affordable(n_requested))
        n_trial_queries = N_FOLDS * sizes[-1]
        if self.use_real and oracle.affordable(n_trial_queries) == n_trial_queries:
            return oracle.affordable(self._select_sample_size(sizes, augmenter, real, white_box))
        return oracle.affordable(sizes[-1])

    def _count_requested_rows(self, generator: Generator, white_box: WhiteBox, n_real: int) -> int:
        if self.n_samples is not None:
            return self.n_samples
        if generator.replaces_real_rows or not self.use_real or self.unlabelled is not None:
            return white_box.default_samples
        return max(white_box.default_samples - n_real, 0)

    def _select_sample_size(
        self, sizes: Sequence[int], augmenter: _Augmenter, real: Sample, white_box: WhiteBox
    ) -> int:
        """Select the count of new rows, among the ascending `sizes`, with the best held-out score."""
        rng = augmenter.job.rng

        def score_fold(train: np.ndarray, test: np.ndarray) -> list[float]:
            training = real.take(train)
            held_out = self._apply_class_weights(real).take(test)
            fold_sizes = [size * len(train) // len(real) for size in sizes]
            new = augmenter.restrict_to_rows(train).generate_rows(fold_sizes[-1])
            scores = []
            for size in fold_sizes:
                sample = training.concatenate(new.take(np.arange(min(size, len(new)))))
                rules = white_box.learn_rules(self._apply_class_weights(sample), self.max_rules, rng)
                scores.append(white_box.score_rules(rules, held_out))
            return scores

        return select_by_cross_validation(sizes, len(real), score_fold, rng)


@dataclass(frozen=True)
class _Augmenter:
    """A generator of rows like those of `source`, labeled with the predictor's classes or its probabilities."""

    job: ExtractionJob
    generator: Generator
    source: Source
    uses_soft_labels: bool

    def restrict_to_rows(self, rows: np.ndarray) -> _Augmenter:
        """Return an augmenter that is fitted on these real rows only."""
        return replace(self, source=self.source.select_rows(rows))

    def generate_rows(self, n_rows: int) -> Sample:
        table = self.generator.fit_source(self.source, self.job.rng).sample(n_rows)
        return self.job.label_rows(table, self.uses_soft_labels)
