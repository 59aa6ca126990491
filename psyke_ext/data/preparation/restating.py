"""Translation of rules on prepared columns into rules on the original features and units.

Each prepared column has one *source*: the probe response of the feature from which it is computed. A condition on the
column gives a mask over the probes of the source. Each run of passing probes becomes an interval of the feature.

    age      18   25   26   40   41   80
    bin       0    0    1    1    2    2
    bin != 1  *    *              *    *      gives the intervals  age <= 25  and  age > 40

A premise may therefore become a disjunction, and one rule may become several.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.data.preparation.probing import MAX_STEPS, AffineMap, ProbeResponse, SupportsTransform, TransformerProber
from psyke_ext.errors import DataError, ParameterError, TheoryError, warn_caller
from psyke_ext.rules.common_values import CommonValues
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import find_shortest_decimal, round_within_tolerance, select_threshold
from psyke_ext.rules.encoding import MISSING_CODE, Table, encode_columns, to_table
from psyke_ext.rules.equations import MAX_EXPONENT, Linear, Product
from psyke_ext.rules.m_of_n import MAX_MEMBERS, AtLeast, check_box_count, expand_to_dnf
from psyke_ext.rules.output_base import Output, OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, Premise, PremiseVisitor, flatten_conditions, select_atomic_conditions
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.schema_inference import complete_schema
from psyke_ext.rules.terms import Factor, Lookup, Term
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import TableLike

type _Conjunction = tuple[Premise, ...]
type _Disjunction = list[_Conjunction]  # disjoint conjunctions, of which one must hold
type _ResponsesByColumn = dict[str, ProbeResponse]  # by the name of the prepared column

_ALWAYS: _Disjunction = [()]
_NEVER: _Disjunction = []
_RELATIVE_EPSILON = 1e-15  # a few ULPs of a double

# The maximum relative difference between the predictions of restated and original equations.
_FLOAT64_TOLERANCE = 1e-9
_FLOAT32_TOLERANCE = 1e-5


def _translate_rules(theory: Theory, prober: TransformerProber, exact: bool) -> list[Rule]:
    """Return the rules of `theory`, in order, on the original features. See `restate` for `exact`."""
    sources = _find_sources(theory, prober)
    premises = _PremiseTranslator(sources, prober, exact)
    outputs = _OutputTranslator(sources, premises, theory.schema)
    rules = []
    for rule in theory.rules:
        bodies = premises.translate_conjunction(rule.conditions)
        regions = outputs(rule.output)
        n_parts = len(bodies) * len(regions)
        check_box_count(n_parts)
        # The statistics of a rule do not hold for its parts.
        template = rule if n_parts == 1 else rule.drop_statistics()
        for body, (region, output) in product(bodies, regions):
            rules.append(replace(template, conditions=(*body, *region), output=output))
    return rules


def _find_sources(theory: Theory, prober: TransformerProber) -> _ResponsesByColumn:
    """Return the source of each prepared column that `theory` uses, with its thresholds located to the last bit."""
    if not theory.features:
        return {}
    sources: _ResponsesByColumn = {}
    for name in prober.schema.usable:
        response = prober.probe_feature(prober.schema[name])
        derived_columns = [column for column, values in response.columns.items() if len(np.unique(values)) > 1]
        for column in derived_columns:
            if column in sources:
                other = sources[column].feature.name
                raise TheoryError(f"{column!r} is made from both {other!r} and {name!r}, so it cannot be restated")
            sources[column] = response
        if derived_columns:
            conditions = _collect_one_sided_conditions(theory, derived_columns)
            prober.refine_thresholds(response, conditions, _find_step_columns(theory, response, derived_columns))
    for column in theory.features:
        if column not in sources:
            raise TheoryError(f"{column!r} is not a function of one usable feature of X, so it cannot be restated")
    return sources


def _collect_one_sided_conditions(theory: Theory, columns: Sequence[str]) -> list[Condition]:
    """Return the distinct conditions of `theory` on `columns`, split so that each has at most one threshold."""
    conditions = flatten_conditions(premise for rule in theory.rules for premise in rule.conditions)
    sides = (side for condition in conditions if condition.feature in columns for side in condition.split_sides())
    return list(dict.fromkeys(sides))


def _find_step_columns(theory: Theory, response: ProbeResponse, columns: Sequence[str]) -> list[str]:
    """Return the `columns` that are bins or indicators. An equation may use only those and affine columns."""
    in_equations = {name for rule in theory.rules for name in rule.output.inputs}
    step_columns = []
    for column in columns:
        if theory.schema[column].is_number and response.fit_affine_map(column):
            continue
        if len(np.unique(response.columns[column])) <= MAX_STEPS:
            step_columns.append(column)
        elif column in in_equations:
            feature = response.feature.name
            raise TheoryError(f"an equation uses {column!r}, which is neither linear in {feature!r} nor its bins")
    return step_columns


class _PremiseTranslator(PremiseVisitor[_Disjunction]):
    """A translator of premises on prepared columns into disjunctions on the original features.

    Throughout, `passes` is a mask over the probes of a response, of shape (n_values + n_specials,).
    """

    def __init__(self, sources: _ResponsesByColumn, prober: TransformerProber, exact: bool) -> None:
        self._sources = sources
        self._prober = prober
        self._exact = exact

    def translate_conjunction(self, premises: Sequence[Premise]) -> _Disjunction:
        """Return the disjunction that is equivalent to the conjunction of `premises`."""
        # Conditions with one source are translated together, so that several indicators become one set of categories.
        by_feature: dict[str, list[Condition]] = {}
        for condition in select_atomic_conditions(premises):
            by_feature.setdefault(self._sources[condition.feature].feature.name, []).append(condition)
        options = [self._translate_conditions(conditions) for conditions in by_feature.values()]
        options += [self(premise) for premise in premises if not premise.is_atomic]
        check_box_count(math.prod(map(len, options)))
        return [tuple(chain.from_iterable(disjuncts)) for disjuncts in product(*options)]

    @override
    def visit_interval(self, interval: Interval) -> _Disjunction:
        return self._translate_conditions([interval])

    @override
    def visit_one_of(self, one_of: OneOf) -> _Disjunction:
        return self._translate_conditions([one_of])

    @override
    def visit_at_least(self, at_least: AtLeast) -> _Disjunction:
        n_required = at_least.count
        alternatives: list[Condition] = []
        for member in at_least.members:
            passes = self._evaluate_condition(member)
            if passes.all():
                n_required -= 1
            else:
                # The alternatives of a member are disjoint, so at most one of them counts.
                alternatives += self._build_disjoint_conditions(self._sources[member.feature], passes)
        if n_required <= 0:
            return _ALWAYS
        if n_required > len(alternatives):
            return _NEVER
        if _is_within_member_limit(alternatives):
            return [(AtLeast(n_required, tuple(alternatives)),)]
        return [disjunct for body in expand_to_dnf([at_least]) for disjunct in self.translate_conjunction(body)]

    def translate_mask(self, response: ProbeResponse, passes: np.ndarray) -> _Disjunction:
        """Return the disjunction that admits the probes in `passes`, as one 1-of-N condition if it fits."""
        if passes.all():
            return _ALWAYS
        alternatives = self._build_disjoint_conditions(response, passes)
        if len(alternatives) > 1 and _is_within_member_limit(alternatives):
            return [(AtLeast(1, tuple(alternatives)),)]
        return [(alternative,) for alternative in alternatives]

    def _translate_conditions(self, conditions: Sequence[Condition]) -> _Disjunction:
        passes = np.all([self._evaluate_condition(condition) for condition in conditions], axis=0)
        return self.translate_mask(self._sources[conditions[0].feature], passes)

    def _evaluate_condition(self, condition: Condition) -> np.ndarray:
        return condition.holds(self._sources[condition.feature].columns, self._prober.prepared_schema)

    def _build_disjoint_conditions(self, response: ProbeResponse, passes: np.ndarray) -> list[Condition]:
        """Return disjoint conditions on the original feature that admit exactly the probes in `passes`."""
        if not passes.any():
            return []
        n_values = len(response.values)
        value_passes = passes[:n_values]
        special_passes = dict(zip(response.special_codes, passes[n_values:].tolist(), strict=True))
        if response.feature.is_number:
            return self._build_intervals(response, value_passes, special_passes.get(MISSING_CODE, False))
        return [_build_category_condition(response, value_passes, special_passes)]

    def _build_intervals(
        self, response: ProbeResponse, value_passes: np.ndarray, missing_passes: bool
    ) -> list[Condition]:
        name = response.feature.name
        if not value_passes.any():
            return [Interval(name, 0.0, 0.0, missing_passes)]  # no number lies in it
        # Alternating start and stop indices of the runs of passing probes: [False, True, True, False] gives [1, 3].
        edges = np.flatnonzero(np.diff(value_passes, prepend=False, append=False)).tolist()
        intervals: list[Condition] = []
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            low = self._find_threshold_before(response, start)
            high = self._find_threshold_before(response, stop)
            # Only the first interval admits missing values, so that the intervals stay disjoint.
            intervals.append(Interval(name, low, high, missing_passes and not intervals))
        return intervals

    def _find_threshold_before(self, response: ProbeResponse, probe_index: int) -> float:
        """Return a threshold that separates the probes before `probe_index` from the others."""
        if probe_index == 0:
            return -math.inf
        if probe_index == len(response.values):
            return math.inf
        feature = response.feature
        below = float(response.values[probe_index - 1])
        above = float(response.values[probe_index])
        if not self._exact:
            observed = self._prober.encoded[feature.name]
            lower = observed[observed <= below]
            upper = observed[observed >= above]
            if len(lower) and len(upper):
                return select_threshold(float(lower.max()), float(upper.min()), feature.is_integral)
        if feature.is_integral:
            return below
        # Many doubles lie between two adjacent float32 values, and some of them have few digits.
        return find_shortest_decimal(below, math.nextafter(above, below), below)


def _build_category_condition(
    response: ProbeResponse, value_passes: np.ndarray, special_passes: dict[int, bool]
) -> OneOf:
    """Return a set, negated if an unseen category passes. If the transformer rejects one, use the shorter form."""
    feature = response.feature
    negation_is_shorter = feature.kind != "boolean" and value_passes.mean() > 0.5
    negated = bool(special_passes.get(len(feature.categories), negation_is_shorter))
    codes = response.values[~value_passes if negated else value_passes]
    categories = tuple(feature.categories[int(code)] for code in codes)
    return OneOf(feature.name, categories, negated, special_passes.get(MISSING_CODE, False))


def _is_within_member_limit(alternatives: Sequence[Condition]) -> bool:
    return sum(len(alternative.split_sides()) for alternative in alternatives) <= MAX_MEMBERS


class _OutputTranslator(OutputVisitor[list[tuple[_Conjunction, Output]]]):
    """A translator of an output into disjoint regions of the original features, each with its output."""

    def __init__(self, sources: _ResponsesByColumn, premises: _PremiseTranslator, prepared_schema: Schema) -> None:
        self._sources = sources
        self._prepared_schema = prepared_schema
        self._premises = premises

    @override
    def visit_label(self, label: Label) -> list[tuple[_Conjunction, Output]]:
        return [((), label)]

    @override
    def visit_constant(self, constant: Constant) -> list[tuple[_Conjunction, Output]]:
        return [((), constant)]

    @override
    def visit_defer(self, defer: Defer) -> list[tuple[_Conjunction, Output]]:
        return [((), defer)]

    @override
    def visit_linear(self, linear: Linear) -> list[tuple[_Conjunction, Output]]:
        """Keep terms on affine columns, and fold terms on bins or indicators into each region's intercept."""
        intercept = linear.intercept
        terms = []
        steps = _StepFunctions(np.add)
        for term in linear.terms:
            response = self._sources[term.feature]
            affine_map = response.fit_affine_map(term.feature)
            if affine_map:
                terms.append(_translate_term(term, response, affine_map))
                intercept += term.coefficient * affine_map.intercept
            else:
                steps.add_step_function(response, term.coefficient * _impute_column(term, response))
        self._add_lookups(linear.lookups, steps)
        # An equation without lookups gains none, so that every format that supports it still does.
        lookups = steps.pop_lookups() if linear.lookups else ()
        regions: list[tuple[_Conjunction, Output]] = []
        for region, addends in steps.iterate_regions(self._premises):
            constant = _remove_rounding_noise(intercept + sum(addends))
            output = Linear(constant, tuple(terms), lookups=lookups) if terms or lookups else Constant(constant)
            regions.append((region, output.clip_to_range(linear.low, linear.high)))
        return regions

    @override
    def visit_product(self, product: Product) -> list[tuple[_Conjunction, Output]]:
        """Keep factors on affine columns. Factors on categories become lookups, and those on bins become regions."""
        base = product.base
        factors = []
        steps = _StepFunctions(np.multiply)
        for factor, term in zip(product.factors, product.input_terms, strict=True):
            response = self._sources[factor.feature]
            affine_map = response.fit_affine_map(factor.feature)
            if affine_map:
                # The origin is the fill value, so it must equal the value that the transformer imputes.
                origin = _get_prepared_fill_value(term, response)
                base *= float(_evaluate_factor(factor, np.array(origin)))
                factors.append(_translate_factor(replace(factor, origin=origin), response, affine_map))
            else:
                steps.add_step_function(response, _evaluate_factor(factor, _impute_column(term, response)))
        self._add_lookups(product.lookups, steps)
        lookups = steps.pop_lookups()
        regions: list[tuple[_Conjunction, Output]] = []
        for region, multipliers in steps.iterate_regions(self._premises):
            constant = _remove_rounding_noise(base * math.prod(multipliers))
            output = Product(constant, tuple(factors), lookups=lookups) if factors or lookups else Constant(constant)
            regions.append((region, output.clip_to_range(product.low, product.high)))
        return regions

    def _add_lookups(self, lookups: Sequence[Lookup], steps: _StepFunctions) -> None:
        for lookup in lookups:
            response = self._sources[lookup.feature]
            codes = response.columns[lookup.feature].astype(np.intp)
            steps.add_step_function(response, lookup.build_code_table(self._prepared_schema[lookup.feature])[codes])


class _StepFunctions:
    """The piecewise constant parts of an equation, as one number for each probe of each original feature.

    `combine` merges two parts with the same source: np.add in a sum, and np.multiply in a product.
    """

    def __init__(self, combine: np.ufunc) -> None:
        self._combine = combine
        self._parts: dict[str, tuple[ProbeResponse, np.ndarray]] = {}

    def add_step_function(self, response: ProbeResponse, numbers: np.ndarray) -> None:
        """Add a part, of shape (n_values + n_specials,)."""
        _, accumulated = self._parts.get(response.feature.name, (response, self._combine.identity))
        self._parts[response.feature.name] = response, self._combine(accumulated, numbers)

    def pop_lookups(self) -> tuple[Lookup, ...]:
        """Remove the parts with a categorical source, and return them as lookups."""
        names = [name for name, (response, _) in self._parts.items() if not response.feature.is_number]
        return tuple(self._build_lookup(*self._parts.pop(name)) for name in names)

    def _build_lookup(self, response: ProbeResponse, numbers: np.ndarray) -> Lookup:
        feature = response.feature
        codes = [*response.values.astype(int).tolist(), *response.special_codes]
        by_code = dict(zip(codes, map(_remove_rounding_noise, numbers.tolist()), strict=True))
        other = by_code.pop(len(feature.categories), self._combine.identity)  # the transformer may reject unseen ones
        if_missing = by_code.pop(MISSING_CODE, other)
        entries = {feature.categories[code]: number for code, number in by_code.items() if number != other}
        return Lookup(feature.name, entries, other, if_missing)

    def iterate_regions(self, premises: _PremiseTranslator) -> Iterator[tuple[_Conjunction, list[float]]]:
        """Yield the disjoint regions in which all parts are constant, each with the values of the parts."""
        options = [
            [
                (disjunct, number)
                for number in np.unique(numbers).tolist()
                for disjunct in premises.translate_mask(response, numbers == number)
            ]
            for response, numbers in self._parts.values()
        ]
        check_box_count(math.prod(map(len, options)))
        for combination in product(*options):
            region = tuple(chain.from_iterable(disjunct for disjunct, _ in combination))
            yield region, [number for _, number in combination]


def _translate_factor(factor: Factor, response: ProbeResponse, affine_map: AffineMap) -> Factor:
    """Return `factor` on the original feature. A step is positive, so a negative slope inverts the factor."""
    multiplier = factor.factor if affine_map.slope > 0 else 1 / factor.factor
    origin = (factor.origin - affine_map.intercept) / affine_map.slope
    step = factor.step / abs(affine_map.slope)
    return Factor(response.feature.name, multiplier, _remove_rounding_noise(origin), _remove_rounding_noise(step))


def _evaluate_factor(factor: Factor, values: np.ndarray) -> np.ndarray:
    exponents = factor.rate * ((values - factor.origin) / factor.step)
    if np.abs(exponents).max() > MAX_EXPONENT:
        raise TheoryError(
            f"the factor for {factor.feature!r} has an exponent above {MAX_EXPONENT}; it cannot be restated"
        )
    return np.exp(exponents)


def _translate_term(term: Term, response: ProbeResponse, affine_map: AffineMap) -> Term:
    """Return `term` on the original feature, excluding the contribution of the map's intercept."""
    fill = (_get_prepared_fill_value(term, response) - affine_map.intercept) / affine_map.slope
    coefficient = term.coefficient * affine_map.slope
    return Term(response.feature.name, _remove_rounding_noise(coefficient), _remove_rounding_noise(fill))


def _get_prepared_fill_value(term: Term, response: ProbeResponse) -> float:
    """Return the value that the transformer imputes for a missing value, or else the fill value of `term`."""
    return float(_impute_column(term, response)[len(response.values)]) if response.special_codes else term.fill


def _impute_column(term: Term, response: ProbeResponse) -> np.ndarray:
    return np.nan_to_num(response.columns[term.feature], nan=term.fill)


def _remove_rounding_noise(value: float) -> float:
    return round_within_tolerance(value, _RELATIVE_EPSILON * abs(value))


def restate(
    theory: Theory, transformer: SupportsTransform, X: TableLike, *, exact: bool = True, schema: Schema | None = None
) -> Theory:
    """Return a theory that predicts on rows like `X` what `theory` predicts on `transformer.transform(X)`.

    Parameters
    ----------
    theory : Theory
        Rules on the prepared columns.
    transformer : object with `transform`
        Any fitted transformer whose columns are each a step function or a monotonic function of one feature.
    X : DataFrame or array of shape (n_rows, n_features)
        Rows of the original features.
    exact : bool, default=True
        Whether each threshold is exact to the last bit. If False, it is a rounded number that splits `X` identically.
    schema : Schema, optional
        Declarations about the columns of `X`.

    Returns
    -------
    Theory
        Rules on the columns of `X`. A part of an equation that is on bins splits its rule into several. So does a term
        on a category's indicator, unless the equation has lookups or is a product: it then becomes a lookup.
        Deferrals, bounds, the response and the certificate are kept.

    Warns
    -----
    PsykeWarning
        If `exact=False` moves a threshold of a certified theory. Some new rows then get other predictions, so the
        certificate is dropped.

    Raises
    ------
    TheoryError
        If a column that the theory uses is made from several features, as by PCA, or if an equation uses a column
        that is nonlinear.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [20, 30, 40, 60] * 5})
    >>> transformer = px.prepare(X, scale="minmax")
    >>> theory = px.CART(lambda rows: rows["age"] > 0.4).extract(transformer.transform(X))
    >>> restated = px.restate(theory, transformer, X, exact=False)
    >>> print(restated.rules[0].conditions[0])
    age <= 35
    """
    if not hasattr(transformer, "transform"):
        raise ParameterError(
            f"transformer must have a transform method, as pipeline[:-1] does; got {type(transformer).__name__}"
        )
    table = to_table(X)
    # The columns are those of X, and the target is the theory's.
    original_schema = replace(
        complete_schema(table, schema or Schema()),
        target=theory.schema.target,
        classes=theory.schema.classes,
        label_dtype=theory.schema.label_dtype,
        origin=None,
        response=theory.schema.response,
    )
    prober = TransformerProber(transformer, table, original_schema, theory.schema, theory.features)
    try:
        prepared = prober.transform_table(table)
    except Exception as error:
        raise DataError(f"the transformer raised {type(error).__name__} on X: {error}") from error
    expected = theory.predict(prepared)
    rules = _translate_rules(theory, prober, exact)
    certificate = theory.certificate.bind_to_rules(rules, theory.schema.response) if theory.certificate else None
    if certificate and not exact and rules != _translate_rules(theory, prober, exact=True):
        message = "exact=False has moved thresholds, so the certificate is dropped; use exact=True, or certify again"
        warn_caller(message)
        certificate = None
    provenance = _restate_provenance(theory.provenance, original_schema, table)
    restated = Theory(tuple(rules), original_schema, theory.method, certificate, provenance).simplify()
    _check_predictions(restated, table, expected)
    return restated


def _restate_provenance(provenance: Provenance | None, schema: Schema, table: Table) -> Provenance | None:
    """Replace the common values of the prepared columns by those of the original columns in `table`."""
    if provenance is None or provenance.common_values is None:
        return provenance
    measured = CommonValues.from_columns(schema, encode_columns(schema, table, schema.usable), np.ones(len(table)))
    common_values = replace(provenance.common_values, categories=measured.categories, ranges=measured.ranges)
    return replace(provenance, common_values=common_values)


def _check_predictions(restated: Theory, table: Table, expected: np.ndarray) -> None:
    """Verify the predictions on real rows. Probes vary one feature of one row, so they can miss interactions."""
    predictions = restated.predict(table)
    if restated.schema.classes is None:
        has_float32 = any(_is_single_precision(dtype) for dtype in pd.DataFrame(table).dtypes)
        tolerance = _FLOAT32_TOLERANCE if has_float32 else _FLOAT64_TOLERANCE
        max_magnitude = np.nanmax(np.abs(expected), initial=0)
        agrees = np.isclose(predictions, expected, rtol=tolerance, atol=tolerance * max_magnitude, equal_nan=True)
    else:
        agrees = predictions == expected
    if not agrees.all():
        row = agrees.argmin() + 1
        raise TheoryError(f"the theory cannot be restated: the transformer mixes features, as in row {row}")


def _is_single_precision(dtype: Any) -> bool:
    return getattr(dtype, "numpy_dtype", dtype) == np.float32
