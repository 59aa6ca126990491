"""The result of a check of the model, and its text."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, override

import numpy as np
import pandas as pd

from psyke_ext.explainer.feature_space import is_different
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.reasoning.rows import format_outcome
from psyke_ext.reasoning.statements import VERDICT_HEADINGS, BaseVerdict, Statement, VerdictStatus
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import format_name
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.counterexamples import ModelCounterexample, find_nearest_real_point

UNREACHABLE_RULE_MESSAGE = "The rule fires on no possible row."
_MAX_DISPLAYED_NAMES = 8
_MAX_DISPLAYED_VALUES = 30


@dataclass(frozen=True)
class ProofScope:
    """The rows that a proof covers.

    Attributes
    ----------
    tree_count, feature_count : int
    seen_only : bool
    rejected_missing, rejected_values : tuple of str
        The features in which the model raises an error for a missing value, and for an unknown value.
    closed_features : tuple of str
        The features whose new categories are excluded, since the model does not treat them all alike.
    """

    tree_count: int
    feature_count: int
    seen_only: bool
    rejected_missing: tuple[str, ...] = ()
    rejected_values: tuple[str, ...] = ()
    closed_features: tuple[str, ...] = ()

    @override
    def __str__(self) -> str:
        prefix = f"An exact search of its {format_count(self.tree_count, 'tree')} covered all possible rows"
        if self.seen_only:
            return f"{prefix} with the categories and missing values of the real ones."
        lines = [f"{prefix}."]
        if self.rejected_missing:
            is_everywhere = len(self.rejected_missing) == self.feature_count
            where = "" if is_everywhere else f" in {format_feature_names(self.rejected_missing)}"
            lines.append(f"Left out, since the model refuses them: missing values{where}.")
        if self.rejected_values:
            names = format_feature_names(self.rejected_values)
            lines.append(f"Left out, since the model refuses them: new values of {names}.")
        if self.closed_features:
            names = format_feature_names(self.closed_features)
            lines.append(f"Left out, since the model treats each in its own way: new categories of {names}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class SearchSummary:
    """The extent of a search that found no counterexample.

    Attributes
    ----------
    case_count : int
        The rows, or the pairs of rows, that were queried.
    has_pairs : bool
    unconfirmed_count : int
        The cases that refuted the statement in a batch, none of which was confirmed by single-row queries.
    is_truncated : bool
        Whether `time_limit` or `max_queries` ended the search.
    """

    case_count: int
    has_pairs: bool
    unconfirmed_count: int
    is_truncated: bool

    def format_finding(self, subject: str) -> str:
        """Describe the queries and their result, with `subject` as the name of the model."""
        if not self.case_count:
            return f"{subject} was asked about no rows that meet the conditions."
        count = self.case_count
        cases = f"{format_count(count, 'pair')} of rows" if self.has_pairs else format_count(count, "row")
        prefix = f"{subject} was asked about {cases} like the real ones"
        if not self.unconfirmed_count:
            return f"{prefix}, and none refutes it."
        return (
            f"{prefix}. {self.unconfirmed_count:,} refuted it in one query, "
            "but none was confirmed by repeated queries of each row alone."
        )


@dataclass(frozen=True, eq=False, repr=False)
class ModelVerdict(BaseVerdict):
    """The result of `Explainer.check`. It is true if the statement is proved of the model.

    Attributes
    ----------
    statement : str
    verdict : {"proved", "refuted", "unknown"}
        It is "unknown" if no counterexample was found, and yet there is no proof.
    holds : bool
    counterexample : DataFrame or None
        For "refuted", one row, or two that differ in one feature or one-hot group. They have every column of `X`, and
        the model has confirmed them. If `X` is an array, the model takes `counterexample.to_numpy()`.
    evidence : str
        The justification of the verdict, and the rows that it covers.
    rules : dict
        For a whole theory, the verdict on each rule, by its printed number. Rules that defer are left out.
    structured_statement : Statement or None
        The statement as data. None for a whole theory, and for a rule whose output is an equation.
    schema : Schema
        The explainer's features, classes and response.
    rule_number : int or None
        For one rule of a theory with several, its printed number.
    tolerance : float
    seen_only : bool
    theory_fingerprint : str or None
        With `rule_number`, a digest of the theory's rules.
    model_fingerprint : str or None
        For a tree ensemble, a digest of its fitted state.
    model_input : table or None
        `counterexample` in the container that the model takes, such as an array or a polars frame.
    predictions : tuple
        The model's prediction for each row of `counterexample`.
    proof_scope : ProofScope or None
        For a proof from the trees, the rows that it covers.
    search_summary : SearchSummary or None
        For "unknown", the extent of the search.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame({"age": range(18, 78)})
    >>> explainer = px.Explainer(lambda rows: rows["age"] > 25, X)
    >>> verdict = explainer.check(px.Interval("age", low=24), then=True)
    >>> verdict.verdict, verdict.counterexample["age"].tolist()
    ('refuted', [25])
    """

    rules: Mapping[int, ModelVerdict] = field(default_factory=dict)
    _: KW_ONLY
    schema: Schema
    structured_statement: Statement | None = None
    rule_number: int | None = None
    tolerance: float = 0.0
    seen_only: bool = False
    theory_fingerprint: str | None = None
    model_fingerprint: str | None = None
    model_input: Any = None
    predictions: tuple[Any, ...] = ()
    proof_scope: ProofScope | None = None
    search_summary: SearchSummary | None = None


def build_verdict(claim: Claim, status: VerdictStatus, evidence: str, **details: Any) -> ModelVerdict:
    """Return a verdict that records `claim`. `details` are further fields of `ModelVerdict`."""
    return ModelVerdict(
        str(claim),
        status,
        evidence=evidence,
        schema=claim.schema,
        structured_statement=claim.statement if claim.equation is None else None,
        rule_number=claim.rule_number,
        tolerance=claim.statement.tolerance,
        seen_only=claim.statement.seen_only,
        theory_fingerprint=claim.theory_fingerprint,
        **details,
    )


def build_refuted_verdict(
    model: ExplainedModel, claim: Claim, counterexample: ModelCounterexample, notes: Sequence[str] = ()
) -> ModelVerdict:
    """Return the "refuted" verdict that describes `counterexample`."""
    table = claim.domain.build_table(counterexample.case)
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, columns=claim.schema.names)
    conclusion = f"This is about the model, which has confirmed {'this row' if claim.n_rows == 1 else 'both rows'}."
    evidence = "\n".join([*_describe_counterexample(model, claim, counterexample), *notes, conclusion])
    predictions = tuple(map(model.decode_output, counterexample.outputs))
    rows = model.to_input_container(table)
    return build_verdict(claim, "refuted", evidence, counterexample=frame, model_input=rows, predictions=predictions)


def combine_rule_verdicts(rules: Mapping[int, ModelVerdict]) -> ModelVerdict:
    """Combine the verdicts on each rule into the verdict on the theory."""
    statuses = [verdict.verdict for verdict in rules.values()]
    status: VerdictStatus = "refuted" if "refuted" in statuses else "unknown" if "unknown" in statuses else "proved"
    decisive = next(verdict for verdict in rules.values() if verdict.verdict == status)
    counts = [
        f"{statuses.count(name)} {heading.lower()}" for name, heading in VERDICT_HEADINGS.items() if name in statuses
    ]
    lines = [f"Of {format_count(len(rules), 'rule')}: {', '.join(counts)}."]
    lines += [textwrap.indent(repr(verdict), "  ").lstrip() for verdict in rules.values()]
    statement = "the model agrees with every rule wherever it fires"
    return ModelVerdict(
        statement,
        status,
        decisive.counterexample,
        "\n".join(lines),
        dict(rules),
        schema=decisive.schema,
        tolerance=decisive.tolerance,
        seen_only=decisive.seen_only,
        theory_fingerprint=decisive.theory_fingerprint,
        model_fingerprint=decisive.model_fingerprint,
        model_input=decisive.model_input,
        predictions=decisive.predictions,
    )


def format_feature_names(names: Sequence[str]) -> str:
    """Join feature names for a sentence, truncating a long list."""
    text = ", ".join(map(format_name, names[:_MAX_DISPLAYED_NAMES]))
    return text if len(names) <= _MAX_DISPLAYED_NAMES else f"{text} and {len(names) - _MAX_DISPLAYED_NAMES:,} more"


def _describe_counterexample(model: ExplainedModel, claim: Claim, counterexample: ModelCounterexample) -> list[str]:
    """Describe the values that the rows share, and then the prediction for each."""
    case = counterexample.case
    lines = [f"Take {_describe_shared_values(claim, case)}."]
    # Of a one-hot group, only the columns that change are displayed.
    varied = [position for position in claim.varied_columns if is_different(case[0, position], case[-1, position])]
    for point, output in zip(case, counterexample.outputs, strict=True):
        result = f"the model gives {format_outcome(claim.schema, model.decode_output(output))}"
        if claim.equation is not None:
            result += f", and the rule {claim.evaluate_equation(case)[0]:.10g}"
        lines.append(f"With {_format_values(claim, point, varied)}, {result}." if varied else f"Then {result}.")
    return lines


def _describe_shared_values(claim: Claim, case: np.ndarray) -> str:
    """Describe all shared values or, for a wide table, those that are tested or differ from the nearest real row."""
    shared = [position for position in range(case.shape[1]) if position not in claim.varied_columns]
    if len(shared) <= _MAX_DISPLAYED_VALUES:
        return _format_values(claim, case[0], shared) or "any row"
    is_real = ~is_different(case[0], find_nearest_real_point(claim, case))
    tested = {name for premise in claim.premises for name in premise.features}
    displayed = [position for position in shared if claim.schema.names[position] in tested or not is_real[position]]
    if len(displayed) > _MAX_DISPLAYED_VALUES:
        return "the row of the counterexample"
    value_text = _format_values(claim, case[0], displayed)
    if not is_real[shared].all():
        return f"the counterexample, which has {value_text}, and is otherwise a real row"
    return f"the counterexample, a real row with {value_text}" if value_text else "the counterexample, a real row"


def _format_values(claim: Claim, point: np.ndarray, positions: Sequence[int]) -> str:
    names = claim.schema.names
    values = {names[position]: claim.domain.format_value(position, point[position]) for position in positions}
    return ", ".join(f"{format_name(name)} = {value}" for name, value in values.items())
