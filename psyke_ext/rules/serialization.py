"""The versioned JSON format of a theory."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from psyke_ext.errors import TheoryError
from psyke_ext.json_parsing import parse_json
from psyke_ext.rules.certificate import Certificate, compute_fingerprint
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.figures import Figures
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import OUTPUT_KINDS
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.validation import FINITE_NUMBER, Constraints, IntegerRange, NumberRange, validate_attributes

FORMAT_NAME = "psyke-ext theory"
FORMAT_VERSION = 5  # each version only adds to the previous one, so one reader parses them all

_PREMISE_KINDS = (Interval, OneOf, AtLeast)
_BOUND_KEYS = ("low", "high")  # an infinite bound is the same as none
_SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")
_BOOLEAN_KEYS = ("missing", "negated", "ignored", "complete", "inferred", "is_weighted", "ordered")
_CERTIFICATE_CONSTRAINTS: Constraints = {
    "tolerance": NumberRange(optional=True),
    **dict.fromkeys(("n_rows", "n_answered", "n_wrong"), IntegerRange(0)),
}


def check_format_version(version: Any) -> None:
    """Raise TheoryError if this release cannot read the format `version`."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise TheoryError(
            f"the theory has format version {version!r}, and this release reads up to {FORMAT_VERSION}; upgrade it"
        )


def to_json(
    rules: Sequence[Rule], schema: Schema, method: str, certificate: Certificate | None, provenance: Provenance | None
) -> str:
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "method": method,
        "schema": schema.to_dict(),
        "rules": [_serialize_rule(rule) for rule in rules],
    }
    if certificate:
        document["certificate"] = certificate.to_dict()
    if provenance:
        document["provenance"] = provenance.to_dict()
    if any(rule.figures for rule in rules):  # version 5 has no key for them within a rule
        document["figures"] = [
            {"rule": compute_fingerprint([rule], None), **asdict(rule.figures)} for rule in rules if rule.figures
        ]
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _serialize_rule(rule: Rule) -> dict[str, Any]:
    fields = {
        "conditions": [_serialize_tagged(condition) for condition in rule.conditions],
        "output": _serialize_tagged(rule.output),
        "support": rule.support,
        "fidelity": rule.fidelity,
    }
    return {**fields, "risk": asdict(rule.risk)} if rule.risk else fields


def _serialize_tagged(part: Premise | Output) -> dict[str, Any]:
    return {"type": part.tag, **part.to_dict()}


def from_json(text: str | bytes) -> tuple[list[Rule], Schema, str, Certificate | None, Provenance | None]:
    """Return the rules, schema, method, certificate and provenance. An error names the malformed part."""
    document = _parse_document(text)
    location = "the schema"
    try:
        schema = Schema.from_dict(document["schema"])
        rules = []
        location = "the list of rules"
        for number, fields in enumerate(document["rules"], 1):
            location = f"rule {number}"
            rules.append(_parse_rule(fields))
        location = "the list of figures"
        rules = _attach_error_statistics(rules, document.get("figures", []))
        location = "the certificate"
        certificate = _parse_certificate(document["certificate"]) if "certificate" in document else None
        location = "the provenance"
        provenance = Provenance.from_dict(document["provenance"]) if "provenance" in document else None
    except KeyError as error:
        raise TheoryError(f"{location} lacks the entry {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise TheoryError(f"{location} is malformed: {error}") from error
    return rules, schema, str(document.get("method", "")), certificate, provenance


def _parse_certificate(fields: dict[str, Any]) -> Certificate:
    certificate = Certificate(**fields)
    validate_attributes(_CERTIFICATE_CONSTRAINTS, certificate)
    return certificate


def _attach_error_statistics(rules: list[Rule], entries: list[dict[str, Any]]) -> list[Rule]:
    """Attach each entry to the rule with its digest, so that a manually edited rule gets none."""
    if not entries:
        return rules
    by_digest = {}
    for entry in entries:
        fields = dict(entry)
        digest = fields.pop("rule")
        by_digest[digest] = Figures(**fields)
    return [replace(rule, figures=by_digest.pop(compute_fingerprint([rule], None), None)) for rule in rules]


def _parse_document(text: str | bytes) -> dict[str, Any]:
    try:
        document = parse_json(text, object_hook=_validate_boolean_fields)
    except ValueError as error:
        raise TheoryError(f"not valid JSON, or truncated: {error}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise TheoryError("not a theory saved by psyke-ext")
    check_format_version(document.get("version"))
    _check_scalars(document, "the document")
    return document


def _check_scalars(node: Any, key: str) -> None:
    """Raise a TheoryError for a string or a number under `node` that a theory could not print or save again."""
    match node:
        case dict():
            for child_key, child in node.items():
                _check_scalars(child, child_key)
        case list():
            for child in node:
                _check_scalars(child, key)
        case str() if _SURROGATE_PATTERN.search(node):
            raise TheoryError(f"{key!r} must be valid Unicode text; got {node!r:.60}")
        case int() | float() if not isinstance(node, bool) and not FINITE_NUMBER.is_satisfied_by(node):
            if not (key in _BOUND_KEYS and node in (-math.inf, math.inf)):
                raise TheoryError(f"{key!r} must be a finite number; got {node!r:.60}")


def _validate_boolean_fields(fields: dict[str, Any]) -> dict[str, Any]:
    for name in _BOOLEAN_KEYS:
        if not isinstance(fields.get(name, False), bool):  # the text "false" would count as true
            raise ValueError(f"{name!r} must be true or false; got {fields[name]!r}")
    return fields


def _parse_rule(fields: dict[str, Any]) -> Rule:
    conditions = tuple(_parse_tagged(condition, _PREMISE_KINDS) for condition in fields["conditions"])
    output = _parse_tagged(fields["output"], OUTPUT_KINDS)
    for name in output.inputs:
        if not isinstance(name, str):
            raise ValueError(f"'feature' must be a string; got {name!r:.60}")
    risk = Risk(**fields["risk"]) if "risk" in fields else None
    figures = Figures(**fields["figures"]) if "figures" in fields else None  # as the text format records them
    arguments: dict[str, Any] = fields | {"conditions": conditions, "output": output, "risk": risk, "figures": figures}
    return Rule(**arguments)


def _parse_tagged(tagged: dict[str, Any], classes: Sequence[Any]) -> Any:
    """Invert `_serialize_tagged` for a premise or an output whose class is among `classes`."""
    fields = dict(tagged)
    tag = fields.pop("type")
    classes_by_tag = {cls.tag: cls for cls in classes}
    if tag not in classes_by_tag:
        raise ValueError(f"unknown type {tag!r}")
    if "conditions" in fields:  # the members of an M-of-N
        fields["conditions"] = tuple(_parse_tagged(member, classes) for member in fields["conditions"])
    return classes_by_tag[tag].from_dict(fields)
