"""The report's example cases: the model's prediction, the rule that fires, and a counterfactual."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from psyke_ext.errors import ParameterError, PsykeError, PsykeWarning
from psyke_ext.reasoning.rows import DEFERRED, apply_rules, extract_row_values
from psyke_ext.report.disclosure import WITHHELD, Disclosure
from psyke_ext.report.formatting import format_numeric_value
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import Predictor, TableLike

if TYPE_CHECKING:
    from psyke_ext.report.anonymization import PredictedRow
    from psyke_ext.report.case_search import CaseSearch

MAX_DISPLAYED_VALUES = 24  # of a wider table, only the columns that matter to the case


class ValueChange(NamedTuple):
    """One changed value, as text."""

    name: str
    old: str
    new: str


class CaseCard(NamedTuple):
    """One case, as text.

    Attributes
    ----------
    values : dict of str to str
    prediction : str
        The model's.
    rule : int or None
        The index of the rule that applies.
    rule_output : str or None
        None if the rules defer, or if none applies.
    agrees : bool
    changes : list of ValueChange
        Empty if no change was found.
    new_prediction : str
        The model's, after those changes.
    """

    values: dict[str, str]
    prediction: str
    rule: int | None
    rule_output: str | None
    agrees: bool
    changes: list[ValueChange]
    new_prediction: str


class CasesSection(NamedTuple):
    """The content of cases.html. If there is no case, `unavailable_reason` says why."""

    cases: Sequence[CaseCard] = ()
    unavailable_reason: str = ""
    are_real: bool = False
    fixed: Sequence[str] = ()
    min_difference: str = ""
    has_budget: bool = False


def resolve_fixed_features(schema: Schema, fixed: Any, group: Any = None) -> list[str]:
    """Return the features that a counterfactual must not change: those in `fixed`, and that of `group`."""
    if fixed is None:
        fixed = ()
    is_single = isinstance(fixed, str) or not isinstance(fixed, Iterable)
    names = [str(name) for name in ([fixed] if is_single else fixed)]
    for name in names:
        if name not in schema.positions:
            raise ParameterError(f"fixed must name features among {', '.join(schema.names):.300}; got {name!r}")
    group_name = group if isinstance(group, str) else getattr(group, "name", None)
    if group_name is not None and str(group_name) in schema.positions:
        names.append(str(group_name))
    return list(dict.fromkeys(names))


def build_cases_section(
    disclosure: Disclosure, X: TableLike | None, predictor: Predictor | None, fixed: Sequence[str]
) -> CasesSection:
    """Build a few cases, or the reason why there are none. `fixed` comes from `resolve_fixed_features`."""
    theory = disclosure.theory
    show_rows = disclosure.show_rows
    if X is None or predictor is None:
        return CasesSection(unavailable_reason="they need the model and some rows, and this report was made without")
    from psyke_ext.report.anonymization import CaseContext, CaseUnavailableError  # loads scikit-learn
    from psyke_ext.report.case_search import CaseSearch

    with warnings.catch_warnings():
        # They would concern a search that the user did not request. The page says what it did not find.
        warnings.simplefilter("ignore", PsykeWarning)
        try:
            context = CaseContext(theory.schema, X, predictor, show_rows)
            search = CaseSearch(disclosure, context, fixed)
            hidden = [*context.hidden_features, *disclosure.withheld_features]
            cases = [_build_case_card(disclosure, search, example, hidden) for example in search.select_examples()]
        except CaseUnavailableError as reason:
            return CasesSection(unavailable_reason=str(reason))
        except PsykeError as error:  # its message may quote a real row
            cause = f" ({error})" if show_rows else ""
            return CasesSection(unavailable_reason=f"the model could not be asked about them{cause}")
    min_difference = ""
    if search.min_difference is not None:
        min_difference = format_prediction(theory.schema, search.min_difference).replace("%", " percentage points")
    return CasesSection(cases, "", show_rows, fixed, min_difference, context.oracle.max_queries is not None)


def _build_case_card(
    disclosure: Disclosure, search: CaseSearch, example: PredictedRow, hidden: Sequence[str]
) -> CaseCard:
    theory = disclosure.theory
    schema = theory.schema
    values = extract_row_values(schema, example.row, schema.usable)
    rule, rule_output = apply_rules(theory.rules, values)
    is_covered = rule is not None and rule_output is not DEFERRED
    if not is_covered or search.min_difference is None:
        agrees = is_covered and rule_output == example.prediction
    else:
        agrees = abs(rule_output - example.prediction) <= search.min_difference

    counterfactual = search.find_counterfactual(example)
    changes = []
    if counterfactual is not None:
        for name, new in extract_row_values(schema, counterfactual.row, schema.usable).items():
            if new != values[name]:
                old_text = format_feature_value(schema[name], values[name])
                changes.append(ValueChange(name, old_text, format_feature_value(schema[name], new)))

    names = [name for name in schema.usable if name not in hidden]
    if len(names) > MAX_DISPLAYED_VALUES:
        relevant = {*(() if rule is None else theory.rules[rule].features), *(change.name for change in changes)}
        names.sort(key=lambda name: (name not in relevant, name not in theory.features))
        del names[MAX_DISPLAYED_VALUES:]
    return CaseCard(
        values={name: format_feature_value(schema[name], values[name]) for name in names},
        prediction=format_prediction(schema, example.prediction),
        rule=rule,
        rule_output=format_rule_output(disclosure, rule, values) if is_covered and rule is not None else None,
        agrees=bool(agrees),
        changes=changes,
        new_prediction="" if counterfactual is None else format_prediction(schema, counterfactual.prediction),
    )


def format_rule_output(disclosure: Disclosure, index: int, values: RowValues) -> str:
    """Return the prediction of the rule at `index` for a row, or a placeholder if it rests on a withheld part."""
    if index not in disclosure.rules:
        return WITHHELD
    output = disclosure.theory.rules[index].output
    inputs = [name for name in output.inputs if name not in disclosure.withheld_features]
    if not all(disclosure.is_public_value(name, values[name]) for name in inputs):
        return WITHHELD
    prediction = output.value_for(values)
    published = disclosure.rules[index].output.value_for(values)
    is_public = prediction == published or math.isclose(prediction, published)
    return format_prediction(disclosure.theory.schema, prediction) if is_public else WITHHELD


def format_feature_value(feature: Feature, value: Any) -> str:
    """Format one value of a row, given as `reasoning.rows` represents it."""
    if pd.isna(value):
        return "missing"
    return format_numeric_value(feature, value) if feature.is_number else str(value)


def format_prediction(schema: Schema, prediction: Any) -> str:
    """Format a class, or a rounded number."""
    if schema.classes is not None:
        return str(prediction)
    is_probability = schema.response is not None and schema.response.bounds == (0, 1)
    return f"{prediction:.1%}" if is_probability else format_approximate(prediction)
