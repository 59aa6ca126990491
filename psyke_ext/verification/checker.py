"""One complete check: a search for a typical counterexample and then, for tree ensembles, an exact decision."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from psyke_ext.errors import ParameterError, TheoryError
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.reasoning.statements import UNSEEN_ONLY_NOTE, Statement
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.theory import Theory
from psyke_ext.timeouts import Deadline
from psyke_ext.verification import verdicts
from psyke_ext.verification.claims import Claim
from psyke_ext.verification.counterexamples import ModelCounterexample, shrink_counterexample
from psyke_ext.verification.domain import InputDomain
from psyke_ext.verification.falsification import CounterexampleSearch, fit_surrogate_rules
from psyke_ext.verification.trees.ensembles import ProofUnavailableError
from psyke_ext.verification.trees.prover import TreeProver
from psyke_ext.verification.verdicts import ModelVerdict, SearchSummary, build_verdict

_SEARCH_BUDGET_FRACTION = 0.5  # the rest is for confirmation, shrinking, a proof and later calls
_SEARCH_TIME_FRACTION = 0.25  # if a proof may follow
_PROOF_TIME_FRACTION = 0.97  # of the remaining time; the rest is for shrinking
_UNSEEN_VALUE_NOTE = "It takes a category or a gap that training never showed."


class ModelChecker:
    """A checker of claims about one model, whose trees it reads once. `create_rng` seeds all checks identically."""

    def __init__(self, model: ExplainedModel, create_rng: Callable[[], np.random.Generator]) -> None:
        self._model = model
        self._create_rng = create_rng
        self.domain = InputDomain(model)
        self.prover = TreeProver(model, self.domain)

    def check_statement(self, statement: Statement, theory: Theory | None, deadline: Deadline) -> ModelVerdict:
        """Check `statement`. `theory` only guides the search."""
        if statement.asserts_deferral:
            raise ParameterError("then must not be Defer(), because a model never defers; use Theory.check")
        self.prover.refresh_model()
        claim = Claim(self.domain, statement)
        claim.check_has_rows()
        return self._check_claim(claim, None if theory is None else self._select_compatible_rules(theory), deadline)

    def check_rules(
        self, rules: Sequence[Rule], rule_number: int | None, tolerance: float, seen_only: bool, deadline: Deadline
    ) -> ModelVerdict:
        """Check the rule with the 1-based `rule_number`, or all rules if it is None."""
        self.prover.refresh_model()
        rules = tuple(rules)
        if rule_number is not None and rule_number > len(rules):
            raise ParameterError(f"rule must be an integer in [1, {len(rules):,}]; got {rule_number}")
        if rule_number is not None or len(rules) == 1:
            claim = Claim.from_rule(self.domain, rules, (rule_number or 1) - 1, tolerance, seen_only)
            claim.check_has_rows()
            return self._check_claim(claim, None, deadline)

        predicting_indices = [index for index, rule in enumerate(rules) if not rule.output.defers]
        if not predicting_indices:
            raise ParameterError("all the rules defer to the model, so there is nothing to check")
        claims = {
            index + 1: Claim.from_rule(self.domain, rules, index, tolerance, seen_only) for index in predicting_indices
        }
        results: dict[int, ModelVerdict] = {}
        for rule_number, claim in claims.items():
            try:
                claim.check_has_rows()
            except ParameterError:
                results[rule_number] = build_verdict(claim, "proved", verdicts.UNREACHABLE_RULE_MESSAGE)
                continue
            rule_deadline = deadline.allot_fraction(1 / (len(claims) - len(results)))
            results[rule_number] = self._check_claim(claim, None, rule_deadline)
        return verdicts.combine_rule_verdicts(results)

    def _select_compatible_rules(self, theory: Theory) -> list[Rule]:
        """Return the rules that can guide a search, which excludes those with a category that `X` lacks."""
        schema = self._model.schema
        absent = [name for name in theory.features if name not in schema.positions]
        if absent:
            raise ParameterError(f"the theory tests {absent[0]!r}, which is not a column of X")
        if (theory.schema.classes is None) != (schema.classes is None):
            raise ParameterError("theory and the model must both predict classes, or both predict numbers")
        compatible = []
        for rule in theory.rules:
            try:
                replace(rule, output=Defer()).check_schema(schema)
            except TheoryError:
                continue
            compatible.append(rule)
        return compatible

    @cached_property
    def _surrogate_rules(self) -> list[Rule]:
        return fit_surrogate_rules(self._model)

    def _check_claim(self, claim: Claim, guide_rules: Sequence[Rule] | None, deadline: Deadline) -> ModelVerdict:
        verdict = self._decide_claim(claim, guide_rules, deadline)
        return replace(verdict, model_fingerprint=self.prover.model_fingerprint)

    def _decide_claim(self, claim: Claim, guide_rules: Sequence[Rule] | None, deadline: Deadline) -> ModelVerdict:
        no_proof_reason = self.prover.find_unsupported_reason(claim)
        n_remaining = self._model.remaining_queries
        max_queries = None if n_remaining is None else int(_SEARCH_BUDGET_FRACTION * n_remaining)
        search_deadline = deadline.allot_fraction(_PROOF_TIME_FRACTION if no_proof_reason else _SEARCH_TIME_FRACTION)
        search = CounterexampleSearch(self._model, claim, self._create_rng(), search_deadline, max_queries)

        counterexample = search.search_real_rows()
        if counterexample is None and (guide_rules is not None or no_proof_reason):
            counterexample = search.search_with_rules(self._surrogate_rules if guide_rules is None else guide_rules)
        if counterexample is None and (no_proof_reason or not self.prover.is_small_ensemble):
            counterexample = search.run_hill_climbing()
        if counterexample is not None:
            return self._shrink_and_refute(claim, counterexample, deadline)
        if no_proof_reason is None:
            try:
                return self.decide_exactly(claim, deadline)
            except ProofUnavailableError as error:
                no_proof_reason = str(error)
        return _build_unknown_verdict(claim, search, no_proof_reason)

    def decide_exactly(self, claim: Claim, deadline: Deadline) -> ModelVerdict:
        """Decide `claim` from the trees alone. Raise ProofUnavailableError if that is not possible."""
        seen_only = claim.statement.seen_only
        proof_deadline = deadline.allot_fraction(_PROOF_TIME_FRACTION)
        counterexample = self.prover.find_counterexample(claim, seen_only, proof_deadline)
        if counterexample is None:
            scope = self.prover.get_scope(seen_only)
            return build_verdict(claim, "proved", f"This is about the model. {scope}", proof_scope=scope)
        counterexample = shrink_counterexample(self._model, claim, counterexample, deadline)
        if not self.domain.has_unseen(counterexample.case):
            return verdicts.build_refuted_verdict(self._model, claim, counterexample)
        try:  # a counterexample without unseen values is more informative
            proof_deadline = deadline.allot_fraction(_PROOF_TIME_FRACTION)
            seen_counterexample = self.prover.find_counterexample(claim, True, proof_deadline)
        except ProofUnavailableError:
            return verdicts.build_refuted_verdict(self._model, claim, counterexample, [_UNSEEN_VALUE_NOTE])
        if seen_counterexample is None:
            return verdicts.build_refuted_verdict(self._model, claim, counterexample, [UNSEEN_ONLY_NOTE])
        return self._shrink_and_refute(claim, seen_counterexample, deadline)

    def _shrink_and_refute(self, claim: Claim, counterexample: ModelCounterexample, deadline: Deadline) -> ModelVerdict:
        shrunk = shrink_counterexample(self._model, claim, counterexample, deadline)
        return verdicts.build_refuted_verdict(self._model, claim, shrunk)


def _build_unknown_verdict(claim: Claim, search: CounterexampleSearch, no_proof_reason: str) -> ModelVerdict:
    summary = SearchSummary(search.n_cases, claim.n_rows == 2, search.unconfirmed_count, search.is_truncated)
    lines = [f"This is about the model. {summary.format_finding('It')}"]
    if summary.is_truncated:
        lines.append("The search was cut short by time_limit or max_queries.")
    lines.append(f"There is no proof, since {no_proof_reason}.")
    return build_verdict(claim, "unknown", "\n".join(lines), search_summary=summary)
