"""Read a theory from its printed rules, which a user may have edited."""

import re
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import replace

from psyke_ext.errors import warn_caller
from psyke_ext.formats.text.lexer import attach_line_number, build_line_error, resolve_category
from psyke_ext.formats.text.parser import (
    FileSections,
    RuleNode,
    SourceLine,
    decode_content,
    parse_rules,
    split_sections,
)
from psyke_ext.formats.text.record import (
    RuleRecord,
    TheoryRecord,
    compute_digest,
    compute_rule_keys,
    find_recorded_bounds,
    read_record,
    restore_bounds,
)
from psyke_ext.formats.text.semantics import build_rules, collect_fill_values, infer_schema_from_rules
from psyke_ext.rules.consistency import warn_about_inconsistencies
from psyke_ext.rules.equations import Linear
from psyke_ext.rules.rendering import describe_target
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name

_HEADING_TOKEN = re.compile(r"\w+|<|-(?=\d)")  # words, the operator of a low cut-off, and a minus sign


def from_text(content: bytes) -> Theory:
    """Parse a theory from a file's bytes. Statistics come only from the record, since the printed ones may be stale."""
    sections = split_sections(decode_content(content))
    record = read_record(sections.version, sections.record) if sections.version else None
    nodes = parse_rules(sections.rules, record.schema if record else None)
    if record is None:
        record = TheoryRecord(infer_schema_from_rules(nodes, sections))
    elif sections.subject:
        _check_heading(sections.subject, record.schema)
    _check_category_orders(sections, record.schema)
    parsed_rules = build_rules(nodes, record.schema)
    entries = _match_entries(parsed_rules, record)

    rules = []
    for node, rule, entry in zip(nodes, parsed_rules, entries, strict=True):
        with attach_line_number(node.line):
            rules.append(
                _restore_rule_metadata(rule, entry, record, explicit_names=collect_fill_values(node, record.schema))
            )
            rules[-1].check_schema(record.schema)
    theory = Theory(tuple(rules), record.schema, record.method, record.certificate, record.provenance)
    _warn_about_rules_after_default(nodes, entries)
    warn_about_inconsistencies(theory.rules, theory.schema, theory.certificate)
    return theory


def _check_heading(subject: SourceLine, schema: Schema) -> None:
    """Reject an edited heading, such as a changed cutoff, which would otherwise be silently ignored."""
    recorded = describe_target(schema)
    if _HEADING_TOKEN.findall(subject.text.casefold()) != _HEADING_TOKEN.findall(recorded.casefold()):
        raise build_line_error(
            subject.number, f"the rules were made for {recorded}, and the heading cannot change that"
        )


def _check_category_orders(sections: FileSections, schema: Schema) -> None:
    """Reject an edited note on a category order, which would otherwise be silently ignored."""
    for feature in schema.features:
        tokens = sections.category_orders.get(format_name(feature.name), [])
        noted_order = tuple(
            resolve_category(token, feature.categories, f"{feature.name!r} has no category") for token in tokens
        )
        if noted_order and (not feature.ordered or noted_order != feature.categories):
            raise build_line_error(
                tokens[0].line, f"the record defines how {feature.name!r} is ordered, and a note cannot change that"
            )


def _match_entries(rules: Sequence[Rule], record: TheoryRecord) -> list[RuleRecord | None]:
    """Return each rule's record entry, or None if the rule is new or an edit may have changed the rows it covers."""
    by_key: dict[str, deque[RuleRecord]] = defaultdict(deque)
    for entry in record.entries:
        by_key[entry.key].append(entry)
    return [by_key[key].popleft() if by_key[key] else None for key in compute_rule_keys(rules, record.schema)]


def _restore_rule_metadata(
    rule: Rule, entry: RuleRecord | None, record: TheoryRecord, explicit_names: Collection[str]
) -> Rule:
    """Return a parsed rule with its recorded statistics, fill values and bounds."""
    if entry and entry.is_exact:
        return entry.stored_rule
    output = rule.output
    if isinstance(output, Linear):
        fill_values = entry.fill_values if entry else _recover_fill_values(output, record)
        implicit_values = {name: fill for name, fill in fill_values.items() if name not in explicit_names}
        terms = tuple(replace(term, fill=implicit_values.get(term.feature, term.fill)) for term in output.terms)
        output = replace(output, terms=terms)
    output = restore_bounds(output, find_recorded_bounds(rule, entry, record.entries))
    if entry is None:
        return replace(rule, output=output)
    return replace(
        entry.stored_rule,
        conditions=rule.conditions,
        output=output.replace_class_distribution(entry.class_distribution),
    )


def _recover_fill_values(equation: Linear, record: TheoryRecord) -> dict[str, float]:
    """Return the fill values recorded for the same equation or, if it is new, for any equation."""
    digest = compute_digest(equation.to_dict())
    fill_values: dict[str, float] = {}
    for entry in record.entries:
        if entry.equation_digest == digest:
            return entry.fill_values
        fill_values = entry.fill_values | fill_values
    return fill_values


def _warn_about_rules_after_default(nodes: Sequence[RuleNode], entries: Sequence[RuleRecord | None]) -> None:
    """Warn about a rule that was appended after the default rule, unless it was already saved there."""
    default = None
    for node, entry in zip(nodes, entries, strict=True):
        if default and entry is None:
            message = f"the rule on line {node.line} never fires: the rule on line {default.line} matches every row"
            warn_caller(f"{message}; move it up")
            return
        if not node.premises:
            default = default or node
