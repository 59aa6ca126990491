"""Identify and migrate *scenarios*, the theories of `discover`: boxes for one outcome, with no default rule.

Version 0.1.0 stored a scenario's cutoff only in a target name such as "cost >= 500".
"""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from psyke_ext.rules.certificate import compute_fingerprint
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.response import Response

if TYPE_CHECKING:
    from psyke_ext.rules.theory import Theory


SCENARIO_METHOD = "discover"
_TARGET_PATTERN = re.compile(r".* (>=|<) (-?\d+(?:\.\d+)?(?:e[+-]?\d{1,2})?)", re.DOTALL)


def is_scenario(theory: Theory) -> bool:
    """Return whether `theory` comes from `discover`, and has neither a default rule nor a second outcome."""
    outputs = [rule.output for rule in theory.rules]
    has_one_label = all(isinstance(output, Label) and output == outputs[0] for output in outputs)
    has_default = not all(rule.conditions for rule in theory.rules)
    return theory.method == SCENARIO_METHOD and bool(outputs) and has_one_label and not has_default


def migrate_scenario(theory: Theory) -> dict[str, Any]:
    """Return the fields of `theory` that change when its cutoff is stored in its response; none for other theories."""
    schema = theory.schema
    if theory.method != SCENARIO_METHOD or schema.response is not None or schema.classes != (False, True):
        return {}
    match = _TARGET_PATTERN.fullmatch(schema.target)
    if match is None:
        return {}
    operator, cutoff = match.groups()
    response = Response(positive="high" if operator == ">=" else "low", cutoff=float(cutoff))
    fields: dict[str, Any] = {"schema": replace(schema, response=response)}
    # The rules explain the same outcome as before, so fingerprints that were valid stay valid.
    if theory.certificate and theory.certificate.fingerprint == compute_fingerprint(theory.rules, None):
        fields["certificate"] = theory.certificate.bind_to_rules(theory.rules, response)
    if theory.provenance:
        provenance = theory.provenance.drop_stale_score(theory.rules, None)
        fields["provenance"] = provenance.bind_to_rules(theory.rules, response)
    return fields
