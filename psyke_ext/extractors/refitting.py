"""Refitting a theory's outputs and statistics to a model and rows, with its conditions unchanged."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.sample import Sample
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.extractors.fitting.approximations import TargetScale, build_constant_approximation
from psyke_ext.extractors.fitting.equations import CategoricalInput, EquationApproximation, select_column_groups
from psyke_ext.extractors.fitting.postprocessing import (
    clip_to_response_bounds,
    group_rows_by_rule,
    score_rules,
    warn_if_support_low,
)
from psyke_ext.extractors.fitting.risks import attach_risks
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.extractors.provenance import build_provenance
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.request import format_label_list
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.encoding import get_column_names, to_table
from psyke_ext.rules.equations import Product
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.premises import flatten_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, TableLike
from psyke_ext.validation import IntegerRange

_MIN_ROWS_PER_COEFFICIENT = 3  # with fewer, an equation overfits
_MIN_SPELLING_SIMILARITY = 0.75  # difflib's ratio, from which one category is taken for a misspelling of another


def refit(
    theory: Theory,
    predictor: Predictor,
    X: TableLike,
    y: ColumnLike | None = None,
    sample_weight: ColumnLike | None = None,
    *,
    keep_outputs: bool = False,
    min_support: int | None = None,
) -> Theory:
    """Implement `Theory.refit`, which documents the parameters."""
    IntegerRange(optional=True).validate("min_support", min_support)
    job = _create_job(theory, predictor, X, y, sample_weight)
    real = job.real
    rules = [_convert_rule_to_schema(rule, real.schema) for rule in theory.rules]
    groups = group_rows_by_rule(rules, real)
    if not keep_outputs and not is_scenario(theory):  # a scenario's outcome may be a minority in its box
        rules = [
            replace(rule, output=_refit_output(rule.output, real, rows))
            for rule, rows in zip(rules, groups, strict=True)
        ]
    _check_classes(rules, real.schema)

    messages = [*_build_support_warnings(rules, groups, keep_outputs), *_build_category_warnings(rules, real)]
    if theory.certificate:
        messages.append("the certificate may not hold for this model and these rules, so it is dropped; certify again")
    for message in messages:
        warn_caller(message)
    rules = attach_risks(score_rules(rules, real, real), job)
    warn_if_support_low(rules, min_support, "refitting keeps the conditions; extract new rules to meet it")
    return Theory(tuple(rules), real.schema, theory.method, provenance=build_provenance(job.oracle, real))


def _create_job(
    theory: Theory, predictor: Predictor, X: TableLike, y: ColumnLike | None, sample_weight: ColumnLike | None
) -> ExtractionJob:
    """Label the rows with classes if the rules conclude classes, and otherwise with numbers."""
    data = Dataset.from_table(X, y, _build_input_schema(theory, X), sample_weight)
    oracle = data.build_oracle(Oracle.for_schema(predictor, theory.schema))
    declared = oracle.declared_classes()
    if declared and set(declared) != set(theory.schema.classes or ()):
        data = replace(data, user_schema=replace(data.user_schema, classes=None, label_dtype="object"))
    rng = np.random.default_rng(0)  # only selects the rows within a query budget
    job = ExtractionJob.from_dataset(oracle, data, rng)
    real = _correct_integer_kinds(_convert_sample_to_theory_task(job, theory))
    response = theory.schema.response
    if response and real.schema.response is None and response.is_decided_by(real.schema.classes):
        real = replace(real, schema=replace(real.schema, response=response))
    return replace(job, real=real)


def _build_input_schema(theory: Theory, X: TableLike) -> Schema:
    """Return the part of the theory's schema that applies to `X`. A column that no rule uses may be absent."""
    table = to_table(X)
    features = theory.schema.features
    if isinstance(table, pd.DataFrame):
        required_names = {*theory.features, *get_column_names(table)}
        features = tuple(feature for feature in features if feature.name in required_names)
    untyped_names = _find_untyped_features(theory) & set(get_column_names(table))
    features = tuple(replace(feature, low=None, high=None) for feature in features if feature.name not in untyped_names)
    return replace(theory.schema, features=features, one_hot_groups=())


def _find_untyped_features(theory: Theory) -> set[str]:
    """Find features that are numeric only by default: parsed rules may test no more than their missingness."""
    conditions = flatten_conditions(condition for rule in theory.rules for condition in rule.conditions)
    numbers = {condition.feature for condition in conditions if condition.thresholds}
    numbers |= {term.feature for rule in theory.rules for term in rule.output.input_terms}
    unbounded_features = [
        feature for feature in theory.schema.features if feature.kind == "numeric" and feature.low is None
    ]
    return {feature.name for feature in unbounded_features if not feature.ignored} - numbers


def _convert_rule_to_schema(rule: Rule, schema: Schema) -> Rule:
    """Return the rule without statistics, with the feature kinds and the classes of `schema`."""
    conditions = tuple(_convert_premise_to_schema(premise, schema) for premise in rule.conditions)
    return Rule(conditions, _convert_label_to_schema(rule.output.canonical, schema))


def _convert_premise_to_schema(premise: Any, schema: Schema) -> Any:
    if isinstance(premise, AtLeast):
        return AtLeast(premise.count, tuple(_convert_premise_to_schema(member, schema) for member in premise.members))
    if isinstance(premise, Interval) and not schema[premise.feature].is_number:
        return OneOf(premise.feature, (), negated=premise.admits_values, missing=premise.missing)
    return premise


def _correct_integer_kinds(real: Sample) -> Sample:
    """Make an integer feature numeric if it now has fractional values, since proofs rely on its kind."""
    features = list(real.schema.features)
    for position, feature in enumerate(features):
        if feature.kind == "integer" and not feature.ignored and (real.columns[feature.name] % 1 > 0).any():
            features[position] = replace(feature, kind="numeric")
    return replace(real, schema=replace(real.schema, features=tuple(features)))


def _convert_sample_to_theory_task(job: ExtractionJob, theory: Theory) -> Sample:
    """Return `job.real`, converted to the theory's task if its own was only inferred from a function's outputs."""
    real = job.real
    classes = real.schema.classes
    outputs = [rule.output for rule in theory.rules if not rule.output.defers]
    if (classes is None) == (theory.schema.classes is None) or not outputs:
        return real
    is_declared = job.oracle.declared_task() is not None
    if classes is None:
        if is_declared or not set(real.outputs.tolist()) & set(theory.schema.classes or ()):
            raise ParameterError("the rules conclude classes, but the predictor gives numbers")
        sample = job.data.to_sample(real.outputs, "classification")
    else:
        # Rules parsed without a schema cannot distinguish the class 1 from the number 1.
        are_classes = all(output.is_fixed and output.plain in classes for output in outputs)
        if are_classes and (is_declared or theory.provenance is None):
            return real
        if is_declared or any(isinstance(label, str) for label in classes):
            raise ParameterError(
                f"the rules conclude numbers, but the predictor gives the classes {format_label_list(classes)}"
            )
        sample = job.data.to_sample(np.array(classes, dtype=float)[real.outputs], "regression")
    return replace(sample, schema=replace(sample.schema, target=real.schema.target, response=real.schema.response))


def _convert_label_to_schema(output: Output, schema: Schema) -> Output:
    """Return the label in the model's type, such as True for 1."""
    if schema.classes is None or output.plain not in schema.class_codes:
        return output
    return Label(schema.classes[schema.class_codes[output.plain]])


def _refit_output(output: Output, real: Sample, rows: np.ndarray) -> Output:
    if output.defers or len(rows) < _get_min_row_count(output):
        return output
    low, high = output.bounds
    scale = TargetScale(isinstance(output, Product), low, high, floor=max(low, 0))
    if scale.is_log and max(real.outputs[rows].min(), low) <= 0:
        raise ParameterError(
            "a rule concludes a product, but the model predicts zero or less on its rows; extract a new theory"
        )
    if not output.is_fixed:
        fitted = _refit_equation(output, real, rows, scale)
    else:
        fitted = build_constant_approximation(real).fit_output(real, rows).canonical
    return fitted if _compute_loss(fitted, real, rows, scale) < _compute_loss(output, real, rows, scale) else output


def _get_min_row_count(output: Output) -> int:
    return _MIN_ROWS_PER_COEFFICIENT * (len(output.inputs) + 1) if output.inputs else 1


def _compute_loss(output: Output, real: Sample, rows: np.ndarray, scale: TargetScale) -> float:
    """Compute the weighted error rate or the mean squared error."""
    schema = real.schema
    if schema.classes is not None and output.plain not in schema.class_codes:
        return np.inf
    predictions = real.evaluate_output(clip_to_response_bounds(output, schema), rows)
    errors = scale.transform_outputs(predictions) - scale.transform_outputs(real.outputs[rows])
    return float(np.average(errors**2 if schema.classes is None else errors != 0, weights=real.get_weights(rows)))


class _FullEquationApproximation(EquationApproximation):
    """Least squares on every input that lowers the loss, since the inputs are already selected."""

    @override
    def _select_columns(self, gram: np.ndarray, n_columns: int, chance_gain_fraction: float) -> list[int]:
        candidates = [
            candidate._replace(min_gain_fraction=0) for candidate in self._build_candidates(gram, chance_gain_fraction)
        ]
        return select_column_groups(gram, candidates, self.max_terms, len(gram))


def _refit_equation(equation: Output, real: Sample, rows: np.ndarray, scale: TargetScale) -> Output:
    """Refit the coefficients, keeping the kind of equation, its features, fill values, base categories and bounds."""
    columns = {name: real.columns[name][rows] for name in equation.inputs}
    sample = Sample(real.schema, columns, real.outputs[rows], weights=real.get_weights(rows))
    fills = {term.feature: term.fill for term in equation.input_terms}
    approximation = _FullEquationApproximation(sample, len(columns), scale, fills)
    lookups = {lookup.feature: lookup for lookup in equation.input_lookups}
    approximation.categorical_inputs = [
        _order_unlisted_codes_first(category, lookups[category.feature.name])
        for category in approximation.categorical_inputs
    ]
    return approximation.fit_output(sample, np.arange(len(rows)))


def _order_unlisted_codes_first(category: CategoricalInput, lookup: Lookup) -> CategoricalInput:
    """Order the codes so that the new lookup keeps the old base category, and their entries are comparable."""
    is_listed = lookup.build_code_table(category.feature) != lookup.other
    return category._replace(codes=sorted(category.codes, key=lambda code: bool(is_listed[code])))


def _check_classes(rules: Sequence[Rule], schema: Schema) -> None:
    for number, rule in enumerate(rules, 1):
        if schema.classes is not None and not rule.output.defers and rule.output.plain not in schema.classes:
            classes = format_label_list(schema.classes)
            raise ParameterError(f"rule {number} concludes {rule.output}, but the predictor's classes are {classes}")


def _build_support_warnings(rules: Sequence[Rule], groups: Sequence[np.ndarray], keep_outputs: bool) -> list[str]:
    unused_rules = [number for number, rows in enumerate(groups, 1) if not len(rows)]
    messages = (
        [f"none of the rows reaches {_format_rule_numbers(unused_rules)}, so nothing is measured there"]
        if unused_rules
        else []
    )
    sizes = [(len(rows), _get_min_row_count(rule.output)) for rule, rows in zip(rules, groups, strict=True)]
    small_rules = [number for number, (n_rows, min_rows) in enumerate(sizes, 1) if 0 < n_rows < min_rows]
    if small_rules and not keep_outputs:
        messages.append(
            f"too few rows reach {_format_rule_numbers(small_rules)} to fit an equation, so the previous one is kept"
        )
    return messages


def _format_rule_numbers(numbers: Sequence[int]) -> str:
    return f"{'rule' if len(numbers) == 1 else 'rules'} {', '.join(map(str, numbers))}"


def _build_category_warnings(rules: Sequence[Rule], real: Sample) -> list[str]:
    """Report likely misspelled categories. Rules parsed without a schema have never been checked against data."""
    conditions = flatten_conditions(condition for rule in rules for condition in rule.conditions)
    referenced_categories = {
        (test.feature, value): None for test in conditions if isinstance(test, OneOf) for value in test.values
    }
    present = {
        name: set(pd.unique(real.columns[name]).tolist()) for name in {name for name, _ in referenced_categories}
    }
    messages = []
    for name, value in referenced_categories:
        codes = real.schema[name].codes
        if codes[value] in present[name]:
            continue
        observed = {str(category).casefold(): category for category, code in codes.items() if code in present[name]}
        for closest in difflib.get_close_matches(str(value).casefold(), observed, n=1, cutoff=_MIN_SPELLING_SIMILARITY):
            messages.append(f"no row has the {name!r} {value!r}; did you mean {observed[closest]!r}?")
    return messages
