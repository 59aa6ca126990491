"""The record below the rules: one line of JSON for each item that printing rounds or omits.

Its fields are those of the JSON format, whose reader validates them. It also keeps the bounds that printing omits
because no row within the training ranges reaches them, and restores them after edits.

A rule is matched to its record entry by a key, which is stable only while its statistics are valid. Those depend on the
rule itself, and on the earlier rules that overlap it. The key is a digest of exactly those, so it survives a change to
an earlier rule's output, to the order of the earlier rules, or to a disjoint rule. Saved files contain keys, so their
computation must never change.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from psyke_ext.formats.text.lexer import build_line_error, normalize_quotes
from psyke_ext.formats.text.parser import SourceLine
from psyke_ext.json_parsing import parse_json
from psyke_ext.rules import serialization
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.premises import Condition, select_atomic_conditions
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema

RECORD_VERSION = 1
_START_MARKER = (
    f"--- psyke-ext record, version {RECORD_VERSION}: edit the rules above, and leave this part as it is ---"
)
_END_MARKER = "end"
_RECORD_LINE_KINDS = ("method", "schema", "feature", "rule", "certificate", "provenance")
_KEY_LENGTH = 12
_MAX_PAIRWISE_RULES = 200  # pairwise tests are quadratic, so a later rule is assumed to overlap all earlier ones


@dataclass(frozen=True)
class RuleRecord:
    """The record entry of one rule.

    Attributes
    ----------
    key : str
        From `compute_rule_keys`, for the rule as it is printed.
    stored_rule : Rule
        Holds the rule's statistics. If `is_exact`, it is the complete rule.
    is_exact : bool
        Whether the printed rule predicts the same but is not equal, as with a threshold at noon on a date.
    class_distribution : tuple of float
    fill_values : dict
        The fill values that are not printed, since their features had no missing values.
    equation_digest : str
        A digest of the output, by which the fill values and bounds are found after an edit.
    bounds : dict
        The "low" and "high" that are not printed, since no row within the training ranges reaches them.
    body_digest : str
        A digest of the conditions, by which those bounds are found after an edit of the equation.
    """

    key: str
    stored_rule: Rule
    is_exact: bool = False
    class_distribution: tuple[float, ...] = ()
    fill_values: dict[str, float] = field(default_factory=dict)
    equation_digest: str = ""
    bounds: dict[str, float] = field(default_factory=dict)
    body_digest: str = ""


@dataclass
class TheoryRecord:
    schema: Schema
    entries: list[RuleRecord] = field(default_factory=list)
    method: str = ""
    certificate: Certificate | None = None
    provenance: Provenance | None = None


def format_record(record: TheoryRecord) -> str:
    schema = record.schema.to_dict()
    features = schema.pop("features")
    lines: list[tuple[str, Any]] = [("method", record.method)] if record.method else []
    lines.append(("schema", schema))
    lines += [("feature", _drop_unset_fields(feature)) for feature in features]
    lines += [("rule", _serialize_entry(entry)) for entry in record.entries]
    if record.certificate:
        lines.append(("certificate", record.certificate.to_dict()))
    if record.provenance:
        lines.append(("provenance", record.provenance.to_dict()))
    texts = [f"{kind} {json.dumps(fields, ensure_ascii=False)}" for kind, fields in lines]
    return "\n".join([_START_MARKER, *texts, _END_MARKER])


def _drop_unset_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the fields that are unset. An empty name is kept, and so is a zero."""
    unset: tuple[Any, ...] = (None, "", (), {})
    return {
        name: value for name, value in fields.items() if name == "name" or (value is not False and value not in unset)
    }


def _serialize_entry(entry: RuleRecord) -> dict[str, Any]:
    (fields,) = parse_json(serialization.to_json([entry.stored_rule], Schema(), "", None, None))["rules"]
    if not entry.is_exact:
        del fields["conditions"], fields["output"]
    extras = {"shares": entry.class_distribution, "stand_ins": entry.fill_values, "equation": entry.equation_digest}
    extras |= {"bounds": entry.bounds, "body": entry.body_digest}
    if entry.stored_rule.figures:
        fields["figures"] = asdict(entry.stored_rule.figures)
    return _drop_unset_fields({"key": entry.key, **fields, **extras})


def read_record(version: SourceLine, lines: Sequence[SourceLine]) -> TheoryRecord:
    if int(version.text) not in range(1, RECORD_VERSION + 1):
        cause = f"the record has version {version.text}, and this release reads up to {RECORD_VERSION}; upgrade it"
        raise build_line_error(version.number, cause)
    record = TheoryRecord(Schema())
    features: list[Feature] = []
    schema_line = None
    for number, kind, fields in _iterate_record_lines(version, lines):
        with _translate_record_errors(number, kind):
            if kind == "schema":
                record.schema = _deserialize_parts(schema={**fields, "features": []}).schema
                schema_line = number
            elif kind == "feature":
                features += _deserialize_parts(schema={"features": [fields]}).schema.features
            elif kind == "rule":
                record.entries.append(_deserialize_entry(fields))
            else:
                part = getattr(_deserialize_parts(**{kind: fields}), kind)
                str(part)  # a certificate validates some fields only when it is formatted
                setattr(record, kind, part)
    if schema_line is None:
        raise build_line_error(version.number, "the record lacks its schema line")
    with _translate_record_errors(schema_line, "schema"):
        record.schema = replace(record.schema, features=tuple(features))
        record.schema.check_one_hot_groups()
    return record


def _iterate_record_lines(version: SourceLine, lines: Sequence[SourceLine]) -> Iterator[tuple[int, str, Any]]:
    """Yield the line number, the kind and the parsed JSON of each line."""
    content_lines = [line for line in lines if line.text and not line.text.startswith("#")]
    for line in content_lines:
        kind, *rest = line.text.split(maxsplit=1)
        if kind.lower() == _END_MARKER and line is content_lines[-1]:
            return
        if kind.lower() in _RECORD_LINE_KINDS:
            yield line.number, kind.lower(), _parse_json_line(line.number, "".join(rest))
        elif kind.lower() != _END_MARKER:
            raise build_line_error(
                line.number, f"this line is not part of the record; rules go above line {version.number}"
            )
    last = content_lines[-1] if content_lines else version
    raise build_line_error(last.number, f"the record is truncated: it must end with the line '{_END_MARKER}'")


def _parse_json_line(number: int, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        with _translate_record_errors(number, "line"):
            return parse_json(normalize_quotes(text).replace("\N{NO-BREAK SPACE}", " "))


@contextmanager
def _translate_record_errors(number: int, kind: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        advice = "restore it, or delete the whole record to load the rules alone"
        raise build_line_error(number, f"the record's {kind} is invalid ({error}); {advice}") from error


def _deserialize_parts(**parts: Any) -> TheoryRecord:
    """Deserialize top-level fields of a JSON document. Its rules become entries with an empty key."""
    document = {
        "format": serialization.FORMAT_NAME,
        "version": serialization.FORMAT_VERSION,
        "schema": {"features": []},
        "rules": [],
    }
    rules, schema, method, certificate, provenance = serialization.from_json(
        json.dumps(document | parts, allow_nan=False)
    )
    return TheoryRecord(schema, [RuleRecord("", rule) for rule in rules], method, certificate, provenance)


def _deserialize_entry(serialized: dict[str, Any]) -> RuleRecord:
    fields = dict(serialized)
    key = str(fields.pop("key"))
    class_distribution = tuple(map(float, fields.pop("shares", ())))
    fill_values = {name: float(number) for name, number in fields.pop("stand_ins", {}).items()}
    equation = str(fields.pop("equation", ""))
    bounds = {side: float(number) for side, number in fields.pop("bounds", {}).items()}
    body = str(fields.pop("body", ""))
    (entry,) = _deserialize_parts(rules=[{"conditions": [], "output": {"type": Defer.tag}, **fields}]).entries
    str(entry.stored_rule.risk)  # it validates its row count only when it is formatted
    return RuleRecord(
        key, entry.stored_rule, "output" in fields, class_distribution, fill_values, equation, bounds, body
    )


def compute_rule_keys(rules: Sequence[Rule], schema: Schema) -> list[str]:
    subject = [schema.classes, str(schema.response)]
    bodies = [_compute_body_hash(rule) for rule in rules]
    boxes = [
        {condition.feature: condition for condition in select_atomic_conditions(rule.conditions)} for rule in rules
    ]
    keys = []
    earlier_hash = 0
    for index, rule in enumerate(rules):
        if index < _MAX_PAIRWISE_RULES:  # a sum does not depend on the order
            overlapping_hash = sum(
                bodies[earlier] for earlier in range(index) if _can_overlap(boxes[earlier], boxes[index])
            )
        else:
            overlapping_hash = earlier_hash
        keys.append(
            compute_digest([subject, bodies[index], overlapping_hash, rule.output.tag, rule.output.canonical.to_dict()])
        )
        earlier_hash += bodies[index]
    return keys


def compute_digest(parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:_KEY_LENGTH]


def compute_body_digest(rule: Rule) -> str:
    """Compute a digest of the rule's conditions that is independent of their order."""
    return compute_digest(sorted(json.dumps(condition.to_dict()) for condition in rule.conditions))


def _compute_body_hash(rule: Rule) -> int:
    return int(compute_body_digest(rule), 16)


def _can_overlap(first: dict[str, Condition], second: dict[str, Condition]) -> bool:
    """Return whether a row can satisfy both. M-of-N premises are ignored, which can only drop more statistics."""
    return all(condition.intersect(second[name]).is_satisfiable for name, condition in first.items() if name in second)


def add_unprinted_bounds(entry: RuleRecord, printed: Rule) -> RuleRecord:
    """Return `entry` with the bounds that its rule has and the printed rule lacks."""
    sides = zip(("low", "high"), entry.stored_rule.output.bounds, printed.output.bounds, strict=True)
    bounds = {side: bound for side, bound, printed_bound in sides if bound != printed_bound}
    if not bounds:
        return entry
    return replace(
        entry,
        bounds=bounds,
        body_digest=compute_body_digest(printed),
        equation_digest=compute_digest(printed.output.to_dict()),
    )


def find_recorded_bounds(printed: Rule, entry: RuleRecord | None, entries: Sequence[RuleRecord]) -> dict[str, float]:
    """Return the bounds of `entry` or, after an edit, of an entry with the same equation, or else the same body."""
    if entry:
        return entry.bounds
    equation = compute_digest(printed.output.to_dict())
    body = compute_body_digest(printed)
    matches = [other for other in entries if other.bounds and other.equation_digest == equation]
    matches += [other for other in entries if other.body_digest == body]
    return matches[0].bounds if matches else {}


def restore_bounds(output: Output, bounds: dict[str, float]) -> Output:
    """Apply `bounds` to the sides on which an equation is unbounded, unless they contradict its explicit bound."""
    if not isinstance(output, Linear | Product):
        return output
    low = output.low if math.isfinite(output.low) else bounds.get("low", -math.inf)
    high = output.high if math.isfinite(output.high) else bounds.get("high", math.inf)
    return replace(output, low=low, high=high) if low < high else output
