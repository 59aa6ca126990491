"""Serve the requests of formats/prolog/model.pl, whose predicates query the model.

A request's terms are parsed into arguments of the oracle or the explainer, and the results are formatted as Prolog
text. formats/prolog/syntax.py describes the Python representation of a term.
"""

import math
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from psyke_ext.errors import OracleError, ParameterError, PsykeError, TheoryError
from psyke_ext.explainer.explainer import Explainer, build_explainer_for_schema, build_oracle_for_schema
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.facts import format_condition_term, format_output_term
from psyke_ext.formats.prolog.syntax import Compound, format_prolog_term
from psyke_ext.predictors.registry import adapt_for_file_tables
from psyke_ext.reasoning.rows import to_native_value
from psyke_ext.rules.conditions import OneOf
from psyke_ext.rules.encoding import Table, get_column_names, read_numeric_column
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, normalize_category
from psyke_ext.type_aliases import Predictor, RandomState, TableLike
from psyke_ext.validation import NumberRange

_REAL_NUMBER = NumberRange(-math.inf)
_UNBOUNDED_ATOM = "open"  # no bound
_FEATURE_LIST_OPTIONS = ("fixed", "only_up", "only_down")
_OPTION_KEYWORDS = {"count": "n"}  # the options that have another name in Python
_ALLOWED_OPTIONS = {
    "predict": (),
    "change": ("fixed", "only_up", "only_down", "bounds", "one_of", "margin", "count"),
    "rule": ("precision", "confidence", "max_features", "tolerance"),
    "reasons": ("fixed", "wanted", "count"),
}
_MAX_CACHED_REPLIES = 100_000  # the oldest reply is evicted first
_DATA_REQUIRED_MESSAGE = "counterfactuals, local rules and reasons require data= (--data); got None"

type Row = dict[str, Any]


class InvalidGoalError(Exception):
    """Raised for an invalid argument of a goal. Prolog throws the ISO error term for `detail`."""

    def __init__(self, functor: str, *arguments: Any) -> None:
        super().__init__(functor)
        self.detail = Compound(functor, arguments)


def parse_row_term(schema: Schema, pairs: Sequence[Compound]) -> dict[str, Any]:
    """Return every column's value, in schema order. Prolog has validated the names and types."""
    terms = {_unwrap_text(pair.args[0]): pair.args[1] for pair in pairs}
    for name in schema.names:
        if name not in terms:
            raise InvalidGoalError("no_value_for", name)
    return {name: parse_value_term(schema[name], terms[name]) for name in schema.names}


def parse_value_term(feature: Feature, term: Any) -> Any:
    """Convert a term to a value of `feature`, in the type that the user's table has."""
    if term == syntax.MISSING:
        return None
    value = _unwrap_text(term)
    is_valid = _REAL_NUMBER.is_satisfied_by(value) if feature.is_number else isinstance(value, str | int | float)
    if not is_valid:
        raise InvalidGoalError("wrong_kind", feature.kind, Compound("=", (feature.name, term)))
    if feature.is_number:
        return to_native_value(feature, float(value))
    return _resolve_boolean_atom(value, feature.categories)


def _unwrap_text(term: Any) -> Any:
    """Return the string in `text(missing)`, or in `'[]'`, which tuProlog parses as a list; any other term as is."""
    if isinstance(term, Compound) and term.functor == "text" and len(term.args) == 1:
        return term.args[0]
    return "[]" if term == [] else term


def _resolve_boolean_atom(value: Value, categories: Sequence[Value]) -> Value:
    """Convert the atom `true` or `false` to a bool if `categories` contains that bool. Prolog has no booleans."""
    booleans = {syntax.format_constant(item): item for item in categories if isinstance(item, bool)}
    return booleans.get(value, value) if isinstance(value, str) else value


def parse_outcome_term(schema: Schema, term: Any) -> Any:
    """Return a class label, or the bounds of a range, where None is unbounded."""
    if schema.classes is not None:
        for label in schema.classes:
            if _unwrap_text(term) == (syntax.format_constant(label) if isinstance(label, bool) else label):
                return label
    elif _REAL_NUMBER.is_satisfied_by(term):
        return term, term
    elif isinstance(term, Compound) and all(map(_REAL_NUMBER.is_satisfied_by, term.args)):
        match term:
            case Compound("at_least", (low,)):
                return low, None
            case Compound("at_most", (high,)):
                return None, high
            case Compound("between", (low, high)) if low <= high:
                return low, high
    raise InvalidGoalError("unknown_outcome", term)


def parse_option_terms(schema: Schema, options: Any, allowed: Collection[str]) -> dict[str, Any]:
    """Convert a list of options to keyword arguments. A bare feature name is fixed, as in `NAME_change/5`."""
    if not isinstance(options, list):
        raise InvalidGoalError("not_a_list", options)
    keywords: dict[str, Any] = {}
    for term in options:
        option = term if isinstance(term, Compound) else Compound("fixed", ([term],))
        if option.functor not in allowed:
            raise InvalidGoalError("unknown_option", term)
        _add_option(keywords, schema, option)
    return keywords


def _add_option(keywords: dict[str, Any], schema: Schema, option: Compound) -> None:
    match option:
        case Compound(keyword, (names,)) if keyword in _FEATURE_LIST_OPTIONS:
            if not isinstance(names, list):
                raise InvalidGoalError("not_a_list", names)
            keywords.setdefault(keyword, []).extend(_resolve_feature(schema, name).name for name in names)
        case Compound("bounds", (name, low, high)):
            feature = _resolve_feature(schema, name)
            if not feature.is_orderable:
                raise InvalidGoalError("unknown_option", option)
            bounds = tuple(
                None if bound == _UNBOUNDED_ATOM else parse_value_term(feature, bound) for bound in (low, high)
            )
            if feature.ordered:
                try:
                    bounds = OneOf.between(feature, bounds[0], bounds[1]).values
                except TheoryError:
                    raise InvalidGoalError("unknown_option", option) from None
            _set_unique_option(keywords.setdefault("bounds", {}), feature.name, bounds)
        case Compound("one_of", (name, list(terms))):
            feature = _resolve_feature(schema, name)
            if feature.is_number:
                raise InvalidGoalError("unknown_option", option)
            _set_unique_option(
                keywords.setdefault("bounds", {}), feature.name, [parse_value_term(feature, term) for term in terms]
            )
        case Compound("wanted", (term,)):
            _set_unique_option(keywords, "wanted", parse_outcome_term(schema, term))
        case Compound(name, (number,)) if name not in ("bounds", "one_of") and _REAL_NUMBER.is_satisfied_by(number):
            _set_unique_option(keywords, _OPTION_KEYWORDS.get(name, name), number)
        case _:
            raise InvalidGoalError("unknown_option", option)


def _set_unique_option(options: dict[str, Any], key: str, value: Any) -> None:
    if key in options:
        raise InvalidGoalError("two_values_for", key)
    options[key] = value


def _resolve_feature(schema: Schema, term: Any) -> Feature:
    name = _unwrap_text(term)
    if not isinstance(name, str) or name not in schema.positions:
        raise InvalidGoalError("unknown_feature", term)
    return schema[name]


def format_value_term(feature: Feature, value: Any) -> str:
    """Format a value of `feature`; the inverse of `parse_value_term`."""
    if pd.isna(value):
        return syntax.MISSING
    if feature.is_number:
        (number,) = read_numeric_column(feature, pd.Series([value])).tolist()
        return syntax.format_numeric_literal(float(number))
    return syntax.format_category(normalize_category(value))


def format_pair_term(feature: Feature, value: Any) -> str:
    """Format `Feature = Value`."""
    return syntax.format_pair(feature.name, format_value_term(feature, value))


def format_prediction_term(schema: Schema, prediction: Any) -> str:
    """Format a class label or a number as the theory's clauses do."""
    if schema.classes is None:
        return syntax.format_numeric_literal(float(prediction))
    label = (
        schema.classes[schema.class_codes[prediction]]
        if prediction in schema.class_codes
        else normalize_category(prediction)
    )
    return syntax.format_constant(label)


def format_error_reply(detail: Compound) -> str:
    """Format the reply that makes Prolog throw the ISO error term for `detail`."""
    return f"error({format_prolog_term(detail)})"


def build_predictor_input(predictor: Predictor, schema: Schema, row: Mapping[str, Any]) -> Table:
    """Return a one-row DataFrame, or an array if the model or the theory was fitted on an array."""
    is_booster = adapt_for_file_tables(predictor) is not predictor
    frame = pd.DataFrame(
        {feature.name: _build_input_column(feature, row[feature.name], is_booster) for feature in schema.features}
    )
    if hasattr(predictor, "feature_names_in_"):
        return frame
    cells = frame.to_numpy()
    takes_array = hasattr(predictor, "n_features_in_") or list(schema.names) == get_column_names(cells)
    return cells if takes_array else frame


def _build_input_column(feature: Feature, value: Any, is_booster: bool) -> pd.Series:
    if feature.time_scale and value is None:
        return feature.time_scale.decode_column(pd.Series([None], dtype=float).to_numpy())
    is_text = any(isinstance(category, str) for category in feature.categories)
    if is_text and is_booster:  # boosters accept strings only as a categorical dtype
        categories = dict.fromkeys(feature.categories if value is None else (*feature.categories, value))
        return pd.Series([value], dtype=pd.CategoricalDtype(list(categories)))
    if value is None:
        return pd.Series([float("nan")], dtype=object if is_text or feature.kind == "text" else float)
    return pd.Series([value], dtype=float if feature.kind == "numeric" else None)


class ModelHost:
    """A `HostCallback` that sends each distinct request to the model once, and caches the reply."""

    def __init__(self, theory: Theory, predictor: Predictor, data: TableLike | None, random_state: RandomState) -> None:
        self.schema = theory.schema
        self.oracle = build_oracle_for_schema(self.schema, predictor)
        self._explainer = (
            None if data is None else build_explainer_for_schema(self.schema, self.oracle, data, random_state)
        )
        self._reply_cache: dict[str, str] = {}
        self._last_error: tuple[Compound, PsykeError] | None = None
        self._lock = threading.Lock()  # a request that has timed out may still be running

    def __call__(self, request: Compound) -> str:
        with self._lock:
            try:
                return self._handle_request(*request.args)
            except InvalidGoalError as error:
                return format_error_reply(error.detail)
            except PsykeError as error:
                functor = "model_error" if isinstance(error, OracleError) else "bad_question"
                detail = Compound(functor, (str(error),))
                self._last_error = (detail, error)
                return format_error_reply(detail)

    def raise_original_error(self, detail: Any) -> None:
        """Raise the Python exception behind the `detail` of an uncaught Prolog error, if there is one."""
        if self._last_error and self._last_error[0] == detail:
            error = self._last_error[1]
            raise error from error.__cause__

    def _handle_request(self, query: Any, pairs: list[Compound], options: Any) -> str:
        kind = query.functor if isinstance(query, Compound) else query
        row = parse_row_term(self.schema, pairs)
        keywords = parse_option_terms(self.schema, options, _ALLOWED_OPTIONS[kind])
        if isinstance(query, Compound):
            keywords["wanted"] = parse_outcome_term(self.schema, *query.args)
        key = repr((query, row, sorted(keywords.items())))
        if key not in self._reply_cache:
            if len(self._reply_cache) == _MAX_CACHED_REPLIES:
                del self._reply_cache[next(iter(self._reply_cache))]
            self._reply_cache[key] = f"solutions({_format_inline_list(self._compute_solutions(kind, row, keywords))})"
        return self._reply_cache[key]

    def _compute_solutions(self, kind: str, row: Row, keywords: dict[str, Any]) -> list[str]:
        if kind == "predict":
            return [self._query_prediction(row)]
        if self._explainer is None:
            raise ParameterError(_DATA_REQUIRED_MESSAGE)
        if kind == "change":
            return self._query_counterfactuals(self._explainer, row, keywords)
        if kind == "rule":
            return [self._query_local_rule(self._explainer, row, keywords)]
        return [self._query_reasons(self._explainer, row, keywords)]

    def _query_prediction(self, row: Row) -> str:
        if self._explainer is None:
            predictions = self.oracle.predict(build_predictor_input(self.oracle.predictor, self.schema, row))
        else:
            predictions = self._explainer.predict(row)
        (prediction,) = predictions.tolist()
        return format_prediction_term(self.schema, prediction)

    def _query_counterfactuals(self, explainer: Explainer, row: Row, keywords: dict[str, Any]) -> list[str]:
        solutions = []
        for change in explainer.counterfactuals(row, **keywords):
            pairs = _format_inline_list(
                format_pair_term(self.schema[name], value) for name, value in change.changes.items()
            )
            output = format_prediction_term(self.schema, change.output)
            properties = _format_property_list(
                output=output,
                robust="yes" if change.is_robust else "no",
                distance=syntax.format_numeric_literal(change.distance),
                remoteness=syntax.format_numeric_literal(change.remoteness),
            )
            outcome = "_" if "wanted" in keywords else output
            solutions.append(f"change({outcome}, {pairs}, {syntax.format_numeric_literal(change.cost)}, {properties})")
        return solutions

    def _query_local_rule(self, explainer: Explainer, row: Row, keywords: dict[str, Any]) -> str:
        theory = explainer.rule(row, **keywords)
        (rule,) = theory.rules
        certificate = theory.certificate
        precision = certificate.local.precision
        properties = _format_property_list(
            precision="unknown" if precision is None else syntax.format_numeric_literal(precision),
            support=str(rule.support),
            confirmed_on=certificate.local.confirmed_on,
            tolerance=None if certificate.tolerance is None else syntax.format_numeric_literal(certificate.tolerance),
        )
        status = "confirmed" if certificate.confirmed else "unconfirmed"
        tests = _format_inline_list(map(format_condition_term, rule.tests))
        return f"rule({format_output_term(rule.output)}, {tests}, {status}, {properties})"

    def _query_reasons(self, explainer: Explainer, row: Row, keywords: dict[str, Any]) -> str:
        terms = []
        for reason in explainer.reasons(row, **keywords):
            feature = self.schema[reason.feature]
            pair = format_pair_term(feature, reason.value)
            target_value = format_value_term(feature, reason.towards)
            terms.append(
                f"reason({pair}, {reason.direction}, {target_value}, {syntax.format_numeric_literal(reason.effect)})"
            )
        return _format_inline_list(terms)


def _format_property_list(**properties: str | None) -> str:
    """Format a list such as `[cost(1), robust(yes)]`, omitting the properties that are None."""
    return _format_inline_list(f"{name}({term})" for name, term in properties.items() if term is not None)


def _format_inline_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
