"""`certify`: search for rule lists without the calibration rows, and select the best that those rows confirm."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.predictor_fitting import has_fitted_part
from psyke_ext.data.sample import Sample
from psyke_ext.data.sampling_units import Groups
from psyke_ext.data.targets import build_sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.evaluation.certification.calibration import (
    DEFAULT_CALIBRATION_FRACTION,
    CalibrationGroups,
    CalibrationRows,
    hold_out_rows,
    is_fraction,
    reject_training_rows,
    select_new_rows,
)
from psyke_ext.evaluation.certification.candidate_selection import (
    BinomialTest,
    PerRowCheck,
    estimate_candidates,
    generate_deferring_variants,
    select_certified_rules,
)
from psyke_ext.extractors.distiller.selective import SelectiveSearch, compute_coverage_and_errors
from psyke_ext.extractors.fitting.postprocessing import score_rules
from psyke_ext.extractors.fitting.recall import LOW_RECALL_THRESHOLD, MIN_RECALL_ROWS
from psyke_ext.extractors.fitting.risks import attach_risks, prefetch_probabilities
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.extractors.provenance import build_provenance
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.request import is_equal_as_text
from psyke_ext.rules.encoding import encode_columns, to_table
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import (
    OPEN_UNIT_INTERVAL,
    InstanceOf,
    NumberRange,
    create_random_generator,
    validate_attributes,
)

_CONSTRAINTS = {
    "fidelity": OPEN_UNIT_INTERVAL,
    "confidence": OPEN_UNIT_INTERVAL,
    "tolerance": NumberRange(closed="neither", optional=True),
}


def build_oracle_for_theory(predictor: Predictor, theory: Theory) -> Oracle:
    """Return `Oracle.for_schema`, but reject an oracle whose options contradict the theory's response."""
    InstanceOf(Theory).validate("theory", theory)
    oracle = Oracle.for_schema(predictor, theory.schema)
    recorded = theory.schema.response
    if recorded is None or (oracle.cutoff is None and recorded.is_decided_by(oracle.declared_classes())):
        return oracle
    agreements = {
        "cutoff": oracle.cutoff == recorded.cutoff,
        "positive": recorded.positive is None or is_equal_as_text(recorded.positive, oracle.positive),
        "response": oracle.response in (None, recorded.score),
    }
    for option, agrees in agreements.items():
        if not agrees:
            raise ParameterError(f"the theory explains {recorded}, but got {option}={getattr(oracle, option)!r}")
    return oracle


def certify(
    predictor: Predictor,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    calibration: TableLike | float | None = None,
    groups: CalibrationGroups = None,
    fidelity: float = 0.95,
    confidence: float = 0.95,
    tolerance: float | None = None,
    theory: Theory | None = None,
    max_rules: int | None = DEFAULT_MAX_RULES,
    max_features: int = 3,
    output: str = "constant",
    link: str | None = None,
    bounds: tuple[float | None, float | None] | None = None,
    min_support: int | None = None,
    default_class: ClassLabel | None = None,
    cutoff: float | None = None,
    positive: ClassLabel | None = None,
    response: str | None = None,
    sample_weight: ColumnLike | None = None,
    schema: Schema | None = None,
    n_jobs: int | None = -1,
    random_state: RandomState = 0,
) -> Theory:
    """Extract rules with a guaranteed fidelity and maximum coverage, which defer the other rows to the model.

    With probability `confidence`, the rules agree with the predictor on at least `fidelity` of the new rows that they
    cover, if those come from the same distribution as the calibration rows.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is. An unfitted one is cloned and fitted on `X, y`, less any rows held out.
    X : DataFrame or array of shape (n_rows, n_features)
        The rows on which the rules are chosen, such as the predictor's training rows.
    y : array of shape (n_rows,), optional
        The true outputs. They fit an unfitted predictor, name the target, and give the rules' observed rates.
    calibration : DataFrame, array of shape (n_calibration_rows, n_features), or float, optional
        Rows that neither trained the predictor nor chose the rules. They need no labels. A fraction states that all of
        `X` is new to the predictor and to `theory`, and holds that part out. Only an unfitted predictor needs neither:
        it is fitted without a third of `X`.
    groups : array of shape (n_rows,), pair of arrays, or False, optional
        A label for each row of `X`, such as its customer. Rows of one group, and copies of a row, stay on one side of
        the split and count as one. With a calibration table, a pair: the labels of `X`, or None if it shares no group
        with the table, and those of the table. False declares all rows independent, even equal ones.
    fidelity : float
        The agreement to guarantee on the covered rows, in (0, 1).
    confidence : float
        The probability with which the guarantee holds, in (0, 1).
    tolerance : float, optional
        Required for regression: the maximum difference that counts as agreement.
    theory : Theory, optional
        Certify these rules, instead of searching. Those with the highest error rate are made to defer, as needed.
    max_rules : int
        The maximum number of rules, including deferring rules and the default; up to 63.
    max_features : int
        The maximum number of features in one rule's conditions; up to 16.
    output : {"constant", "linear"}
        The output type of a regression rule.
    link : {None, "identity", "log"}
        With "log", an equation is a base times factors. The tolerance stays in the target's units.
    bounds : (float or None, float or None), optional
        The minimum and maximum prediction, as in `Distiller`.
    min_support : int, optional
        The minimum support of every rule, including deferring ones, on the rows of `X` that are not held out.
    default_class : label, optional
        The default rule gives this class or defers, so that every other class is given only by rules with conditions.
    cutoff, positive, response : optional
        What to explain, as in `Oracle`.
    sample_weight : array of shape (n_rows,), optional
        Weights of `X`, which affect only the search. The guarantee is for unweighted rows like the calibration rows.
    schema : Schema, optional
        Declarations about the columns; the rest is inferred from `X`.
    n_jobs : int
        The threads of the search, which do not change its result; -1 for all cores.
    random_state : int, numpy generator or None
        The same seed gives the same theory.

    Returns
    -------
    Theory
        Its `certificate` holds the guarantee and the evidence. If nothing can be certified, it defers every row, and
        `certificate.n_more_rows` says how many more calibration rows would help.

    Raises
    ------
    ParameterError
        If the predictor is fitted, or `theory` is given, and `calibration` is not.
    DataError
        If no calibration row is new.

    Warns
    -----
    PsykeWarning
        If the rules misclassify most rows of some class, or if nothing is certified and some rows were not independent.

    Examples
    --------
    >>> import numpy as np, pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame(np.random.default_rng(0).uniform(0, 100, (3000, 2)), columns=["income", "debt"])
    >>> def model(rows):
    ...     return np.where(rows["income"] > rows["debt"], "grant", "deny")
    >>> theory = px.certify(model, X[:1000], calibration=X[1000:], fidelity=0.99, max_rules=5)
    >>> theory.defers, theory.certificate.fidelity, theory.certificate.coverage > 0.6
    (True, 0.99, True)
    """
    oracle = Oracle.of(predictor, cutoff=cutoff, positive=positive, response=response)
    search = SelectiveSearch(max_rules, max_features, output, default_class, n_jobs, min_support, link, bounds)
    if theory is not None:
        oracle = build_oracle_for_theory(oracle, theory)
        _reject_search_parameters(search, schema)
        task = "regression" if theory.schema.classes is None else "classification"
        oracle = oracle if oracle.declared_task() else Oracle.of(oracle, task=task)
        schema = theory.schema
    certifier = Certifier(fidelity, confidence, tolerance, theory or search, random_state)
    certified, _ = certifier.certify_rules(oracle, X, y, schema, calibration, groups, sample_weight)
    return certified


def _reject_search_parameters(search: SelectiveSearch, schema: Schema | None) -> None:
    if schema is not None or replace(search, n_jobs=None) != SelectiveSearch():
        raise ParameterError(
            "max_rules, max_features, output, link, bounds, min_support, default_class and schema are for new rules, "
            "not for theory="
        )


@dataclass(frozen=True)
class Certifier:
    """The parameters of a guarantee, and the source of the rules: a search or an existing theory."""

    fidelity: float
    confidence: float
    tolerance: float | None
    source: SelectiveSearch | Theory
    random_state: Any

    def __post_init__(self) -> None:
        validate_attributes(_CONSTRAINTS, self)

    def certify_rules(
        self,
        oracle: Oracle,
        X: Any,
        y: Any,
        schema: Schema | None,
        calibration: Any,
        groups: CalibrationGroups,
        sample_weight: Any = None,
    ) -> tuple[Theory, Oracle]:
        """Return the certified theory, and the fitted predictor that it is certified for."""
        rng = create_random_generator(self.random_state)
        data = Dataset.from_table(X, y, schema, sample_weight)
        if calibration is None:
            self._check_rows_are_unseen(oracle)
            calibration = DEFAULT_CALIBRATION_FRACTION
        if isinstance(self.source, Theory):
            reject_training_rows(self.source, data.table if is_fraction(calibration) else calibration)
        if is_fraction(calibration):
            data, rows = hold_out_rows(data, calibration, cast(Groups, groups), rng)
        else:
            rows = select_new_rows(data.schema, to_table(X), calibration, groups, rng)
        calibration_columns = encode_columns(data.schema, rows.table, data.schema.usable)

        oracle = data.build_oracle(oracle)
        self._check_tolerance(oracle.declared_task())
        calibration_predictions = oracle.predict(rows.table)  # first, before the search can exhaust the budget
        job = ExtractionJob.from_dataset(oracle, data, rng)
        self._check_schema(job.real.schema)
        prefetch_probabilities(job)
        calibration_sample = build_sample(job.real.schema, calibration_columns, calibration_predictions)

        theory = self._build_certified_theory(job, rows, calibration_sample)
        oracle.check_repeatable()
        _warn_misclassified_classes(theory, calibration_sample)
        _warn_too_few_independent_rows(theory, rows)
        return theory, oracle

    def _check_rows_are_unseen(self, oracle: Oracle) -> None:
        """Raise unless both the predictor and the rules are made here, so that held-out rows of `X` are new to them."""
        if has_fitted_part(oracle.predictor):
            cause = "the predictor is already fitted, perhaps on X"
        elif isinstance(self.source, Theory):
            cause = "the theory may have been extracted from X"
        else:
            return
        raise ParameterError(
            f"calibration is required, because {cause}: pass rows that neither trained the model nor chose the rules, "
            "or a fraction such as calibration=0.33, which states that all of X is new and holds that part out"
        )

    def _check_schema(self, schema: Schema) -> None:
        """Run the checks that need the schema of the predictor's outputs."""
        if isinstance(self.source, Theory) and (self.source.schema.classes is None) != (schema.classes is None):
            raise ParameterError("theory and predictor must have the same task; got classification and regression")
        self._check_tolerance("regression" if schema.classes is None else "classification")
        if schema.response is not None and self.tolerance is not None:
            low, high = schema.response.bounds
            NumberRange(0, high - low, "neither").validate(f"tolerance for {schema.response}", self.tolerance)

    def _check_tolerance(self, task: str | None) -> None:
        if task == "regression" and self.tolerance is None:
            raise ParameterError(
                "tolerance is required for regression: the maximum difference that counts as agreement"
            )
        if task == "classification" and self.tolerance is not None:
            raise ParameterError(f"tolerance must be None for classification; got {self.tolerance!r}")

    def _build_certified_theory(self, job: ExtractionJob, rows: CalibrationRows, calibration_sample: Sample) -> Theory:
        calibration = calibration_sample.take(rows.independent_rows)
        test = BinomialTest(float(self.fidelity), float(self.confidence))
        tolerance = None if self.tolerance is None else float(self.tolerance)
        if isinstance(self.source, Theory):
            sample = job.search
            scored_rules = score_rules(self.source.rules, sample, job.real)
            rule_lists = generate_deferring_variants(scored_rules, sample, tolerance)
            method = self.source.method
        else:
            sample = self.source.build_sample(job)
            compute_error_limit = partial(test.compute_certifiable_error_rate, n_rows=len(calibration))
            rule_lists = self.source.search_rule_lists(job, sample, tolerance, test.max_error_rate, compute_error_limit)
            method = "Distiller"
        estimates = estimate_candidates(rule_lists, sample, tolerance)
        per_row_check = PerRowCheck(test, tolerance, rows, calibration_sample, job.real)
        rules, certificate = select_certified_rules(estimates, calibration, test, tolerance, per_row_check)
        rules = attach_risks(score_rules(rules, sample, job.real), job)
        theory = Theory(tuple(rules), job.real.schema, method, provenance=build_provenance(job.oracle, job.real))
        return replace(theory, certificate=certificate.bind_to_rules(theory.rules, theory.schema.response))


def _warn_misclassified_classes(theory: Theory, calibration: Sample) -> None:
    """Warn about classes that are mostly misclassified, which the overall guarantee allows for a rare class."""
    if theory.schema.classes is None:
        return
    _, is_error = compute_coverage_and_errors(theory.rules, calibration, tolerance=None)
    for label, code in theory.schema.class_codes.items():
        is_misclassified = is_error[calibration.outputs == code]
        if len(is_misclassified) >= MIN_RECALL_ROWS and is_misclassified.mean() > 1 - LOW_RECALL_THRESHOLD:
            warn_caller(
                f"the rules give another class to {is_misclassified.sum():,} of the {len(is_misclassified):,} "
                f"calibration rows that the model calls {label!r}. The guarantee applies to all classes together; "
                "increase fidelity"
            )


def _warn_too_few_independent_rows(theory: Theory, rows: CalibrationRows) -> None:
    """Explain why an empty certificate counts fewer calibration rows than the user has given."""
    n_independent_rows = len(rows.independent_rows)
    if theory.certificate and not theory.certificate.confirmed and n_independent_rows < len(rows.table):
        warn_caller(
            f"only {n_independent_rows:,} of the {len(rows.table):,} calibration rows are new and independent: the "
            "copies of a row and the rows of a group count once, and not at all if X holds one of them"
        )
