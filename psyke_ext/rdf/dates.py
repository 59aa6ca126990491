"""Convert between XML Schema dates, instants and years and their numeric encoding in a theory.

A reasoner cannot order a time with a zone against one without, if they are close. So a feature's `Origin.datatypes`
name xsd:dateTimeStamp wherever a value has a zone, and SWRL compares a feature's own literals only if all agree.
"""

import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pyoxigraph import Literal, NamedNode

from psyke_ext.rdf.terms import NUMERIC_DATATYPES, XSD
from psyke_ext.rules.features import Feature, FeatureKind

KIND_BY_DATE_TYPE: dict[NamedNode, FeatureKind] = {
    XSD.date: "date",
    XSD.dateTime: "datetime",
    XSD.dateTimeStamp: "datetime",
    XSD.gYear: "integer",
}

_TIME_ZONE_PATTERN = r"(?P<zone>Z|[+-]\d\d:\d\d)?"
_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
_PATTERN_BY_KIND = {
    "date": re.compile(rf"(?P<time>{_DATE_PATTERN}){_TIME_ZONE_PATTERN}"),
    "datetime": re.compile(rf"(?P<time>{_DATE_PATTERN}T\d\d:\d\d:\d\d)(\.\d+)?{_TIME_ZONE_PATTERN}"),
    "integer": re.compile(rf"(?P<time>-?\d{{4,}}){_TIME_ZONE_PATTERN}"),
}


def is_date(term: object) -> bool:
    """Return whether `term` is a date, an instant or a year."""
    return isinstance(term, Literal) and term.datatype in KIND_BY_DATE_TYPE


def parse_date(term: Literal) -> pd.Timestamp | int:
    """Return a local date, an instant in integer seconds of UTC, or a year. Raise ValueError if malformed."""
    kind = KIND_BY_DATE_TYPE[term.datatype]
    parts = _match_date(term)
    if kind == "integer":
        return int(parts["time"])
    if kind == "date":
        return pd.Timestamp(parts["time"])
    return pd.Timestamp(parts["time"] + (parts["zone"] or "Z")).tz_convert(None)


def _match_date(term: Literal) -> re.Match[str]:
    parts = _PATTERN_BY_KIND[KIND_BY_DATE_TYPE[term.datatype]].fullmatch(term.value.strip())
    if parts is None:
        raise ValueError(f"{term.value!r} is not a valid {term.datatype}")
    return parts


def collect_datatypes(terms: Iterable[Literal]) -> tuple[str, ...]:
    """Return the datatypes of numeric or time literals in the form of `Origin.datatypes`."""
    datatypes = set()
    for term in terms:
        has_zone = is_date(term) and _match_date(term)["zone"]
        if has_zone:
            datatypes.add(XSD.dateTimeStamp.value)
        if not (has_zone and term.datatype == XSD.dateTime):
            datatypes.add(term.datatype.value)
    return tuple(sorted(datatypes))


def has_non_numeric_literals(feature: Feature) -> bool:
    """Return whether the graph stores a numeric feature as dates or as text."""
    return (
        feature.is_number and feature.origin is not None and not NUMERIC_DATATYPES.issuperset(feature.origin.datatypes)
    )


def get_comparable_date_type(feature: Feature) -> NamedNode | None:
    """Return the datatype of a feature's dates, or None unless a reasoner can compare all of them."""
    datatypes = [NamedNode(iri) for iri in feature.origin.datatypes] if feature.origin else []
    return datatypes[0] if len(datatypes) == 1 and KIND_BY_DATE_TYPE.get(datatypes[0]) == feature.kind else None


def make_date_literal(number: float, datatype: NamedNode) -> Literal:
    """Return the day, second or year that contains the encoded time `number`."""
    integer_part = math.floor(number)
    if datatype == XSD.gYear:
        return Literal(f"{'-' if integer_part < 0 else ''}{abs(integer_part):04}", datatype=datatype)
    if datatype == XSD.date:
        return Literal(str(np.datetime64(integer_part, "D")), datatype=datatype)
    zone = "Z" if datatype == XSD.dateTimeStamp else ""
    return Literal(f"{np.datetime64(integer_part, 's')}{zone}", datatype=XSD.dateTime)


def encode_date(term: Literal) -> int:
    """Return the numeric encoding of `term`; the inverse of `make_date_literal`."""
    value = parse_date(term)
    if isinstance(value, int):
        return value
    return int(
        value.to_datetime64().astype("datetime64[D]" if term.datatype == XSD.date else "datetime64[s]").view("i8")
    )
