"""Detect statistics, responses and certificates that contradict the rules, as they can after a manual edit.

These are warnings and not errors: the rules still predict, and any file that a release has saved must load.
"""

import math
from collections.abc import Iterator, Sequence

from psyke_ext.errors import warn_caller
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.risk import compute_binomial_cdf
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema

_DISTRIBUTION_TOLERANCE = 0.02  # manually entered proportions are rounded


def warn_about_inconsistencies(rules: Sequence[Rule], schema: Schema, certificate: Certificate | None = None) -> None:
    """Warn once for each contradiction, naming its location. The rules must have passed `Rule.check_schema`."""
    messages = [f"the response {contradiction}" for contradiction in _find_response_errors(schema)]
    for number, rule in enumerate(rules, 1):
        for find_errors in (
            _find_statistics_errors,
            _find_distribution_errors,
            _find_range_errors,
            _find_risk_errors,
        ):
            messages += [f"rule {number} {contradiction}" for contradiction in find_errors(rule, schema)]
    if certificate:
        contradictions = (*_find_guarantee_errors(certificate, schema), *_find_coverage_errors(certificate, rules))
        messages += [f"the certificate {contradiction}" for contradiction in contradictions]
    for message in messages:
        warn_caller(message)


def _find_statistics_errors(rule: Rule, schema: Schema) -> Iterator[str]:
    if rule.support is not None and rule.support < 0:
        yield f"has a support of {rule.support}, but a support counts rows"
    min_fidelity = -math.inf if schema.classes is None else 0  # R² has no lower bound
    if rule.fidelity is not None and not min_fidelity <= round(rule.fidelity, 9) <= 1:
        yield f"has a fidelity of {rule.fidelity:g}, which no rule can have"
    elif rule.fidelity is not None and rule.output.defers:
        yield "has a fidelity, but it defers and so gives no answer to agree with; remove the fidelity"


def _find_distribution_errors(rule: Rule, schema: Schema) -> Iterator[str]:
    distribution = rule.output.class_distribution
    if not distribution:
        return
    if min(distribution) < 0 or abs(sum(distribution) - 1) > _DISTRIBUTION_TOLERANCE:
        yield f"has the class shares {list(distribution)}, which must not be negative and must add up to 1"
        return
    label_fraction = distribution[schema.class_codes[rule.output.plain]]
    max_fraction = max(distribution)
    # A subgroup of a rare class legitimately predicts a minority class. Its fidelity is then low too.
    is_intended = rule.fidelity is not None and rule.fidelity < (label_fraction + max_fraction) / 2
    if label_fraction < max_fraction - 1e-9 and not is_intended:
        majority_class = list(schema.class_codes)[distribution.index(max_fraction)]
        yield (
            f"concludes {rule.output}, but its class shares favour {majority_class!r}, "
            "so predict and predict_proba disagree; correct or remove the shares"
        )


def _find_range_errors(rule: Rule, schema: Schema) -> Iterator[str]:
    output = rule.output
    if schema.response is None or schema.classes is not None or output.defers:
        return
    low, high = schema.response.bounds
    if output.clip_to_range(low, high) == output:
        return
    limits = f"{schema.output_text} lies within {low:g} and {high:g}"
    if output.is_fixed:
        yield f"concludes {output}, but {limits}"
    else:
        yield f"has an equation that can leave its range: {limits}; give the equation that low and high"


def _find_risk_errors(rule: Rule, schema: Schema) -> Iterator[str]:
    if rule.risk and schema.classes is not None and rule.risk.label not in schema.classes:
        yield f"has a risk of {rule.risk.label!r}, which is not one of the classes"


def _find_response_errors(schema: Schema) -> Iterator[str]:
    response = schema.response
    if response is None:
        return
    if schema.classes is None:
        if response.cutoff is not None:
            yield f"is the decision {response}, but the rules give numbers"
    elif response.is_score:
        yield f"is the number {response}, but the rules give classes"
    elif response.positive is not None and response.positive_label not in schema.classes:
        yield f"speaks of {response.positive!r}, which is not one of the classes"


def _find_guarantee_errors(certificate: Certificate, schema: Schema) -> Iterator[str]:
    if schema.classes is None and certificate.tolerance is None:
        yield "has no tolerance, so it does not say when two numbers agree"
    if schema.classes is not None and certificate.tolerance is not None:
        yield "has a tolerance, but the rules give classes"
    # No valid test accepts counts that rules with exactly the stated fidelity would produce this often.
    p_value = compute_binomial_cdf(certificate.n_wrong, certificate.n_answered, 1 - certificate.fidelity)
    if certificate.n_answered and round(p_value, 9) > round(1 - certificate.confidence, 9):
        yield (
            f"claims a fidelity of {certificate.fidelity:g} with a confidence of {certificate.confidence:g}, which "
            f"{certificate.n_wrong:,} wrong of {certificate.n_answered:,} answered rows do not show; certify again"
        )


def _find_coverage_errors(certificate: Certificate, rules: Sequence[Rule]) -> Iterator[str]:
    n_deferring = sum(rule.output.defers for rule in rules)
    has_default = any(not rule.conditions for rule in rules)
    if certificate.n_answered and n_deferring == len(rules):
        yield "counts answered rows, but every rule defers"
    if certificate.local is None and certificate.n_answered < certificate.n_rows and has_default and not n_deferring:
        yield "counts deferred rows, but the rules answer every row"
