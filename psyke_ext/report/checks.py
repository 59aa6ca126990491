"""The report's checks: each statement as text, its verdict, and any counterexample.

Each verdict is first validated to be about the page's theory and model.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from psyke_ext.errors import ParameterError, PsykeError, PsykeWarning, TheoryError
from psyke_ext.reasoning.proofs import Verdict
from psyke_ext.reasoning.rows import DEFERRED, Row, apply_rules, extract_row_values
from psyke_ext.reasoning.statements import DesiredOutcome, Statement
from psyke_ext.report.cases import MAX_DISPLAYED_VALUES, format_feature_value, format_prediction, format_rule_output
from psyke_ext.report.disclosure import WITHHELD, Disclosure
from psyke_ext.rules.certificate import compute_fingerprint
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import Predictor, TableLike

if TYPE_CHECKING:
    from psyke_ext.report.anonymization import CaseContext
    from psyke_ext.verification.verdicts import ModelVerdict


_RELATIVE_TOLERANCE = 1e-5  # about a hundred float32 steps, for sums whose order varies between calls

_RARE_VALUE_PLACEHOLDER = "a rare value, not shown"
_SEEN_ONLY_NOTE = "Values of a kind that training never showed are left out."
_THEORY_VERDICT_DESCRIPTIONS = {
    "proved": "The proof covers every possible case, real or not. The model itself may answer otherwise.",
    "refuted": "A search of all possible cases found this one, which breaks it. The model may answer it otherwise.",
    "unknown": "No answer of the rules breaks it, but they leave some of these cases to the model, such as this one.",
}


def validate_verdicts(theory: Theory, verdicts: Sequence[Verdict | ModelVerdict], predictor: Predictor | None) -> None:
    """Raise ParameterError if a verdict is about other rules than `theory`, or another model than `predictor`."""
    model_verdicts = []
    for verdict in verdicts:
        if isinstance(verdict, Verdict):
            _validate_theory_verdict(theory, verdict)
            continue
        if verdict.theory_fingerprint not in (None, compute_fingerprint(theory.rules, None)):
            raise _build_mismatch_error(verdict, "other rules than this theory's")
        model_verdicts.append(verdict)
    if model_verdicts:
        _validate_model_verdicts(theory, model_verdicts, predictor)


def has_same_output(first: Schema, second: Schema) -> bool:
    """Return whether two schemas describe the same response of a model, such as its decision at one cutoff."""
    is_same_task = (first.classes is None) == (second.classes is None)
    return is_same_task and str(first.response or Response()) == str(second.response or Response())


def _validate_theory_verdict(theory: Theory, verdict: Verdict) -> None:
    schema = theory.schema
    if verdict.theory_fingerprint != compute_fingerprint(theory.rules, schema.response):
        raise _build_mismatch_error(verdict, "other rules than this theory's")
    # The schema defines the possible rows: "age > 17 implies age >= 18" holds only of an integer feature.
    expected = (schema.features, schema.one_hot_groups, schema.classes)
    checked = verdict.structured_statement.schema
    if (checked.features, checked.one_hot_groups, checked.classes) != expected:
        raise _build_mismatch_error(verdict, "a theory with other features or classes")


def _validate_model_verdicts(theory: Theory, verdicts: Sequence[ModelVerdict], predictor: Predictor | None) -> None:
    from psyke_ext.oracle import Oracle
    from psyke_ext.verification.trees.tree_model import compute_model_fingerprint

    for verdict in verdicts:
        absent = [name for name in theory.features if name not in verdict.schema.positions]
        if absent:
            raise _build_mismatch_error(verdict, f"another model, which has no feature {absent[0]!r}")
    fingerprints = [verdict.model_fingerprint for verdict in verdicts if verdict.model_fingerprint]
    if predictor is None:
        if len(set(fingerprints)) > 1:
            raise ParameterError(f"checks must be about one model; got verdicts on {len(set(fingerprints))} models")
        return
    expected_fingerprint = compute_model_fingerprint(Oracle.of(predictor)) if fingerprints else None
    for verdict in verdicts:
        if verdict.model_fingerprint is not None:
            is_same_model = verdict.model_fingerprint == expected_fingerprint
        else:
            is_same_model = verdict.counterexample is None or _reproduces_counterexample(
                predictor, theory.schema, verdict
            )
        if not is_same_model:
            raise _build_mismatch_error(verdict, "another model than predictor")


def _reproduces_counterexample(predictor: Any, schema: Schema, verdict: ModelVerdict) -> bool:
    """Return whether `predictor` gives the verdict's predictions on the rows of its counterexample, each alone."""
    from psyke_ext.explainer.explainer import build_oracle_for_schema
    from psyke_ext.oracle import Oracle

    def query_rows() -> list[Any]:
        rows = verdict.model_input
        return [oracle.predict(rows[index : index + 1]).item() for index in range(len(rows))]

    def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
        if verdict.schema.classes is not None:
            return list(first) == list(second)
        return np.allclose(first, second, rtol=_RELATIVE_TOLERANCE, atol=0)

    if isinstance(predictor, Oracle) and not has_same_output(verdict.schema, schema):
        predictor = predictor.predictor  # the oracle's own cutoff would override the verdict's
    try:
        oracle = build_oracle_for_schema(verdict.schema, predictor)
        predictions = query_rows()
        if are_equal(predictions, verdict.predictions):
            return True
        statement = verdict.structured_statement
        if statement is None or are_equal(predictions, query_rows()):
            return False
    except PsykeError:
        return False
    # A noisy predictor cannot repeat the predictions, so it only has to refute the statement again.
    is_refuted_by = statement.is_refuted_by if len(predictions) == 1 else statement.is_refuted_by_change
    return is_refuted_by(*predictions)


def _build_mismatch_error(verdict: Verdict | ModelVerdict, subject: str) -> ParameterError:
    return ParameterError(
        f"checks must be about this report; got a verdict made on {subject}: {verdict.statement:.200}"
    )


class CounterexampleRow(NamedTuple):
    """One row of a counterexample: the values in which it differs from the other, and its prediction as text."""

    values: dict[str, str]
    description: str


class CounterexampleCard(NamedTuple):
    """The values that a counterexample's rows share, those rows, and a sentence on their origin."""

    values: dict[str, str]
    rows: list[CounterexampleRow]
    origin: str


class CheckCard(NamedTuple):
    """One verdict, as checks.html shows it. `claim` applies to the cases that satisfy the `premises`."""

    verdict: str
    is_about_model: bool
    premises: tuple[Premise, ...]
    claim: str
    evidence: str
    counterexample: CounterexampleCard | None


def build_check_cards(
    disclosure: Disclosure, verdicts: Any, X: TableLike | None, predictor: Predictor | None
) -> list[CheckCard]:
    """Build a card for each of `verdicts`, the argument `checks` of `to_html`."""
    verdicts = _flatten_verdicts(verdicts)
    validate_verdicts(disclosure.theory, verdicts, predictor)
    builder = _CheckCardBuilder(disclosure, X, predictor)
    return [builder.build_card(verdict) for verdict in verdicts]


def _flatten_verdicts(checks: Any) -> list[Verdict | ModelVerdict]:
    """Return `checks` as a list, with a verdict on an entire theory replaced by one for each of its rules."""
    if checks is None:
        return []
    verdicts: list[Verdict | ModelVerdict] = []
    for verdict in checks if isinstance(checks, Iterable) and not isinstance(checks, str) else [checks]:
        if isinstance(verdict, Verdict):
            verdicts.append(verdict)
            continue
        from psyke_ext.verification.verdicts import ModelVerdict  # loads scikit-learn

        if not isinstance(verdict, ModelVerdict):
            raise ParameterError(f"checks must hold results of Theory.check or Explainer.check; got {verdict!r:.60}")
        verdicts += verdict.rules.values() or [verdict]
    return verdicts


class _CheckCardBuilder:
    """The formatter of one page's verdicts."""

    def __init__(self, disclosure: Disclosure, X: TableLike | None, predictor: Predictor | None) -> None:
        self.disclosure = disclosure
        self.theory = disclosure.theory
        self.schema = self.theory.schema
        self.X = X
        self.predictor = predictor
        self.show_rows = disclosure.show_rows

    def build_card(self, verdict: Verdict | ModelVerdict) -> CheckCard:
        """Build the card of a verdict that `validate_verdicts` has accepted."""
        if not isinstance(verdict, Verdict):
            return self._build_model_check(verdict)
        statement = verdict.structured_statement
        claim = _describe_statement(statement, "the rules’ answer")
        evidence = _THEORY_VERDICT_DESCRIPTIONS[verdict.verdict]
        counterexample = self._build_theory_counterexample(verdict, statement)
        return CheckCard(verdict.verdict, False, statement.premises, claim, evidence, counterexample)

    def _build_model_check(self, verdict: ModelVerdict) -> CheckCard:
        """Use the verdict's own text if the page's schema cannot express its statement."""
        statement = verdict.structured_statement if self._can_express(verdict) else None
        premises: tuple[Premise, ...] = ()
        earlier_rules: Sequence[Rule] = ()
        if verdict.rule_number is not None and has_same_output(verdict.schema, self.schema):
            earlier_rules = self.theory.rules[: verdict.rule_number - 1]
            claim = f"the model gives the answer of rule {verdict.rule_number} wherever that rule applies"
            claim += f", give or take {verdict.tolerance:g}." if verdict.tolerance else "."
            if verdict.seen_only:
                claim += f" {_SEEN_ONLY_NOTE}"
        elif statement is not None:
            premises = statement.premises
            claim = _describe_statement(statement, "the model’s answer")
        elif has_same_output(verdict.schema, self.schema):
            claim = f"{verdict.statement}."
        else:
            claim = f"{verdict.statement}. This is about {verdict.schema.response or 'the model’s plain prediction'}."
        counterexample = self._build_model_counterexample(verdict, statement, earlier_rules)
        return CheckCard(verdict.verdict, True, premises, claim, _describe_model_evidence(verdict), counterexample)

    def _can_express(self, verdict: ModelVerdict) -> bool:
        statement = verdict.structured_statement
        if statement is None or not has_same_output(verdict.schema, self.schema):
            return False
        try:
            for premise in statement.premises:
                Rule((premise,), Defer()).check_schema(self.schema)
        except TheoryError:
            return False
        return statement.feature is None or statement.feature in self.schema.positions

    def _build_theory_counterexample(self, verdict: Verdict, statement: Statement | None) -> CounterexampleCard | None:
        """Format a counterexample whose values come from thresholds and feature ranges, and never from a row."""
        table = verdict.counterexample
        if table is None or not set(self.schema.usable) <= set(table):
            return None
        rows = self._decode_rows(table)
        fired = [apply_rules(self.theory.rules, row) for row in rows]
        descriptions = []
        for row, (rule, output) in zip(rows, fired, strict=True):
            if rule is None:
                descriptions.append("no rule applies")
            elif output is DEFERRED:
                descriptions.append(f"rule {rule + 1} leaves it to the model")
            else:
                descriptions.append(f"rule {rule + 1} answers {format_rule_output(self.disclosure, rule, row)}")
        if any(rule in self.disclosure.withheld_rule_indices for rule, _ in fired):
            origin = "Its values are not shown, since they would reveal a withheld rule."
            return CounterexampleCard({}, [CounterexampleRow({}, output) for output in descriptions], origin)
        names = [*_list_premise_features(statement), *self.theory.features]
        origin = "This case is made up, and may be unlike any real one."
        return self._format_counterexample(rows, descriptions, names, origin, exact=True)

    def _build_model_counterexample(
        self, verdict: ModelVerdict, statement: Statement | None, earlier_rules: Sequence[Rule] = ()
    ) -> CounterexampleCard | None:
        table = verdict.counterexample
        if table is None:
            return None
        descriptions = [f"the model answers {self._format_prediction(verdict, value)}" for value in verdict.predictions]
        has_features = set(self.schema.usable) <= set(map(str, table))
        if has_features and self.show_rows:
            names = [*_list_premise_features(statement), *self.theory.features, *self.schema.usable]
            origin = "This case may be a real row, or close to one."
            return self._format_counterexample(self._decode_rows(table), descriptions, names, origin, exact=True)
        if (
            has_features
            and statement is not None
            and (anonymized := self._build_anonymized_counterexample(statement, table, earlier_rules))
        ):
            return anonymized
        origin = "Its values are not shown, since they may be those of a real row."
        return CounterexampleCard({}, [CounterexampleRow({}, description) for description in descriptions], origin)

    def _format_prediction(self, verdict: ModelVerdict, value: Any) -> str:
        """Format a prediction. Without `show_rows` only a common class is shown, since a number can disclose a row."""
        has_classes = verdict.schema.classes is not None and self.schema.classes is not None
        is_public = self.show_rows or (has_classes and self.disclosure.is_public_output(value))
        return format_prediction(verdict.schema, value) if is_public else WITHHELD

    @cached_property
    def _context(self) -> CaseContext:
        from psyke_ext.report.anonymization import CaseContext

        assert self.predictor is not None
        return CaseContext(self.schema, self.X, self.predictor, show_rows=False)

    def _build_anonymized_counterexample(
        self, statement: Statement, table: pd.DataFrame, earlier_rules: Sequence[Rule]
    ) -> CounterexampleCard | None:
        if self.X is None or self.predictor is None:
            return None
        from psyke_ext.report.anonymization import CaseUnavailableError, anonymize_counterexample

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PsykeWarning)  # of a search that the user did not request
            try:
                anonymized = anonymize_counterexample(self._context, statement, table, earlier_rules)
            except CaseUnavailableError, PsykeError:
                return None
        if not all(map(self.disclosure.is_public_output, anonymized.predictions)):
            return None
        descriptions = [
            f"the model answers {format_prediction(self.schema, prediction)}" for prediction in anonymized.predictions
        ]
        origin = "This case is made up. Any column that is not listed has a typical value."
        names = [*_list_premise_features(statement), *anonymized.atypical_features]
        names = [name for name in names if name not in self._context.hidden_features] + anonymized.withheld_features
        return self._format_counterexample(anonymized.rows, descriptions, names, origin, anonymized.withheld_features)

    def _decode_rows(self, table: pd.DataFrame) -> list[Row]:
        return [extract_row_values(self.schema, table.iloc[[index]], self.schema.usable) for index in range(len(table))]

    def _format_counterexample(
        self,
        rows: list[Row],
        descriptions: list[str],
        names: list[str],
        origin: str,
        withheld: Sequence[str] = (),
        exact: bool = False,
    ) -> CounterexampleCard:
        """Build the card. With `exact`, numbers are not rounded, since they may lie next to a threshold."""

        def format_value(row: Row, name: str) -> str:
            feature = self.schema[name]
            if name in withheld or not self.disclosure.is_public_value(name, row[name]):
                return _RARE_VALUE_PLACEHOLDER
            if exact and feature.kind == "numeric" and row[name] is not None:
                return format_number(row[name])
            return format_feature_value(feature, row[name])

        public = [name for name in self.schema.usable if name not in self.disclosure.withheld_features]
        varied = [name for name in public if rows[0][name] != rows[-1][name]]
        shared = [name for name in dict.fromkeys(names) if name in public and name not in varied]
        if len(shared) > MAX_DISPLAYED_VALUES:
            origin += f" Another {len(shared) - MAX_DISPLAYED_VALUES:,} of its values are left out for want of room."
        varied_values = [{name: format_value(row, name) for name in varied} for row in rows]
        card_rows = [CounterexampleRow(*pair) for pair in zip(varied_values, descriptions, strict=True)]
        shared_values = {name: format_value(rows[0], name) for name in shared[:MAX_DISPLAYED_VALUES]}
        return CounterexampleCard(shared_values, card_rows, origin)


def _list_premise_features(statement: Statement | None) -> list[str]:
    return [name for premise in statement.premises for name in premise.features] if statement else []


def _describe_model_evidence(verdict: ModelVerdict) -> str:
    """Describe the evidence without any row's values, and without the technical reason why there is no proof."""
    if verdict.verdict == "refuted":
        return "The model itself was asked, and has confirmed that this case breaks it."
    summary = verdict.search_summary
    if summary is None:
        return str(verdict.proof_scope or verdict.evidence)
    note = " The search was cut short." if summary.is_truncated else ""
    return f"{summary.format_finding('The model')}{note} That is no proof: a case that breaks it may still exist."


def _describe_statement(statement: Statement, subject: str) -> str:
    """Describe what `statement` claims of `subject`, with any restrictions."""
    if statement.asserts_deferral:
        claim = "the rules always leave the answer to the model"
    elif statement.wanted is not None:
        claim = f"{subject} is always {_describe_desired_outcome(statement.wanted)}"
    elif statement.direction:
        direction = "down" if statement.direction > 0 else "up"
        claim = f"{subject} never goes {direction} when only {statement.feature} rises"
        if statement.ranks:
            claim += f" (from low to high: {', '.join(f'“{label}”' for label in statement.ranks)})"
    else:
        claim = f"changing only {' or '.join(statement.varied_features) or statement.feature} never changes {subject}"
    sentences = [f"{claim}, give or take {statement.tolerance:g}." if statement.tolerance else f"{claim}."]
    if statement.seen_only:
        sentences.append(_SEEN_ONLY_NOTE)
    if statement.answered_only:
        sentences.append("Cases that the rules do not answer are left out.")
    return " ".join(sentences)


def _describe_desired_outcome(outcome: DesiredOutcome) -> str:
    if outcome.label is not None:
        return f"“{outcome.label}”"
    low = format_number(outcome.low)
    high = format_number(outcome.high)
    if outcome.high == math.inf:
        return f"at least {low}"
    if outcome.low == -math.inf:
        return f"at most {high}"
    return low if low == high else f"from {low} to {high}"
