"""Write a theory as its printed rules and their record.

The printed rules are parsed again while writing. That shows what the record must add to them, and whether a name
collides with the grammar's keywords, so that names need quotes.
"""

import json
from contextlib import suppress
from dataclasses import replace

from psyke_ext.errors import TheoryError
from psyke_ext.formats.text.parser import parse_rules, split_sections
from psyke_ext.formats.text.record import (
    RuleRecord,
    TheoryRecord,
    add_unprinted_bounds,
    compute_digest,
    compute_rule_keys,
    format_record,
    restore_bounds,
)
from psyke_ext.formats.text.semantics import build_rules
from psyke_ext.rules.equations import Linear
from psyke_ext.rules.renaming import RuleRenamer
from psyke_ext.rules.rendering import drop_unreachable_bounds, format_target, format_theory
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory


def to_text(theory: Theory) -> str:
    text, reparsed = _format_parsable_text(theory)
    keys = compute_rule_keys(reparsed, theory.schema)
    entries = [_build_entry(*parts, theory.schema) for parts in zip(keys, theory.rules, reparsed, strict=True)]
    record = TheoryRecord(theory.schema, entries, theory.method, theory.certificate, theory.provenance)
    return f"{text}\n\n{format_record(record)}\n"


def _format_parsable_text(theory: Theory) -> tuple[str, list[Rule]]:
    """Return the text of the rules, and the rules that it parses to."""
    text = str(theory)
    with suppress(TheoryError):
        reparsed = _reparse_rules(text, theory.schema)
        if list(map(_get_rule_signature, reparsed)) == list(
            map(_get_rule_signature, drop_unreachable_bounds(theory.rules, theory.schema))
        ):
            return text, reparsed
    text = _format_with_quoted_names(theory)
    try:
        return text, _reparse_rules(text, theory.schema)
    except TheoryError as error:
        raise TheoryError(f"the rules cannot be parsed from their text ({error}); save them as JSON") from error


def _reparse_rules(text: str, schema: Schema) -> list[Rule]:
    return build_rules(parse_rules(split_sections(text).rules, schema), schema)


def _get_rule_signature(rule: Rule) -> tuple[object, ...]:
    return rule.features, rule.output.inputs, rule.n_conditions, str(rule)


def _format_with_quoted_names(theory: Theory) -> str:
    schema = theory.schema
    features = tuple(replace(feature, name=repr(feature.name)) for feature in schema.features)
    quoted_schema = replace(schema, features=features, target=repr(format_target(schema)), one_hot_groups=())
    if schema.response and schema.response.is_numeric_cutoff:  # the comparison is inside the quotes already
        quoted_schema = replace(quoted_schema, response=None)
    renamer = RuleRenamer({name: repr(name) for name in schema.names}, {}, {})
    _, *rule_lines = format_theory([renamer.rename_rule(rule) for rule in theory.rules], quoted_schema).split("\n")
    heading, *other_lines = str(theory).split("\n")
    n_rule_lines = format_theory(theory.rules, schema).count("\n")
    return "\n".join([heading, *rule_lines, *other_lines[n_rule_lines:]])


def _build_entry(key: str, rule: Rule, reparsed: Rule, schema: Schema) -> RuleRecord:
    output = rule.output
    terms = output.terms if isinstance(output, Linear) else ()  # a product prints its fill values as origins
    unprinted_fill_values = {term.feature: term.fill for term in terms if not schema[term.feature].missing}
    equation = compute_digest(reparsed.output.to_dict()) if unprinted_fill_values else ""
    entry = add_unprinted_bounds(
        RuleRecord(key, rule, fill_values=unprinted_fill_values, equation_digest=equation), reparsed
    )
    bounded = replace(reparsed, output=restore_bounds(reparsed.output, entry.bounds))
    if _serialize_rule(rule, {}) != _serialize_rule(bounded, unprinted_fill_values):
        return replace(entry, is_exact=True)
    return replace(entry, class_distribution=output.class_distribution)


def _serialize_rule(rule: Rule, fill_values: dict[str, float]) -> str:
    """Serialize a rule to JSON, which distinguishes 1 from 1.0 as a certificate's fingerprint does."""
    output = rule.output.canonical.to_dict()
    for term in output.get("terms", ()):
        term["fill"] = fill_values.get(term["feature"], term["fill"])
    return json.dumps([[condition.to_dict() for condition in rule.conditions], rule.output.tag, output])
