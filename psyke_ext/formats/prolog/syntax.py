"""Prolog terms: formatting that SWI-Prolog, tuProlog and GNU Prolog all parse alike, and their Python representation.

Dates, datetimes and times of day are the terms that times.pl parses. Durations and periods are numbers.

Every engine converts a term to the same Python value: an atom is a str, a number is an int or a float, a list is a
list, an unbound variable is None, and any other term is a `Compound`.
"""

import datetime
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, override

from psyke_ext.formats.prolog.names import RESERVED_ATOMS, UNQUOTED_ATOM
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.features import Feature
from psyke_ext.rules.terms import Lookup
from psyke_ext.rules.values import Value, deduplicate_names, split_ascii_words

MISSING = "missing"
DEFERRAL = "ask(model)"  # a compound, so that no class label can equal it
UTF8_DIRECTIVE = ":- encoding(utf8)."
MAX_LINE_WIDTH = 100
INDENT = "    "  # of a goal
_CONTINUATION = 2 * INDENT  # of the continuation lines of a long term
_ESCAPES = {"'": "\\'", "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_MAX_UNGROUPED_GOALS = 200  # consecutive goals without parentheses; tuProlog's parser nests no deeper than 512
_MAX_ESCAPABLE_CODE_POINT = 0xFFFF  # tuProlog parses no escape above this, but accepts the character itself
_INFIX_OPERATORS = {"=", "-", "+", "*", "/", ":", ">", "<", "=<", ">="}

TIME_TERM_FORMS = {"date": "date(Y, M, D)", "datetime": "datetime(Y, M, D, H, Min, S)", "time": "time(H, Min, S)"}
TIME_TERM_KINDS = tuple(TIME_TERM_FORMS)
_EPOCH = datetime.datetime(1970, 1, 1)
_MIN_YEAR = 100  # times.pl rejects an earlier year as one without its century


def format_atom(text: str) -> str:
    """Format `text` as an atom, quoted if the syntax requires it or any engine defines it as an operator."""
    if UNQUOTED_ATOM.fullmatch(text) and text not in RESERVED_ATOMS:
        return text
    escaped = "".join(map(_escape_character, text))
    return f"'{escaped}'"


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isprintable() or ord(character) > _MAX_ESCAPABLE_CODE_POINT:
        return character
    return f"\\x{ord(character):x}\\"


def format_numeric_literal(value: float) -> str:
    """Format a number for arithmetic, where 3 and 3.0 are equal."""
    return _add_decimal_point(format_number(value))


def format_bound(value: float) -> str:
    """Format the bound of a range. An infinite bound is the atom `open`, since some engines have no infinity."""
    return format_numeric_literal(value) if math.isfinite(value) else "open"


def _add_decimal_point(text: str) -> str:
    """Convert Python's 1e-07 to 1.0e-7, which Prolog can parse."""
    mantissa, _, exponent = text.partition("e")
    if not exponent:
        return text
    if "." not in mantissa:
        mantissa += ".0"
    return f"{mantissa}e{int(exponent)}"


def format_constant(value: Value) -> str:
    """Format a class label or a name. Booleans are the atoms `true` and `false`."""
    if isinstance(value, bool):
        return str(value).lower()
    return format_atom(value) if isinstance(value, str) else _add_decimal_point(repr(value))


def format_category(value: Value) -> str:
    """Format like `format_constant`, but distinguish the string "missing" from a missing value."""
    return f"text({MISSING})" if value == MISSING else format_constant(value)


def parenthesize_operand(term: str) -> str:
    """Parenthesize `term` if it is an operator, such as '-' or 'mod', so that it is valid as an operand."""
    if not term.startswith("'"):
        return term
    text = term[1:-1]
    is_symbolic = not any(character.isalnum() for character in text)
    return f"({term})" if is_symbolic or text in RESERVED_ATOMS else term


def format_pair(name: str, term: str) -> str:
    """Format `Feature = Value`."""
    return f"{parenthesize_operand(format_atom(name))} = {parenthesize_operand(term)}"


def format_lookup_table(lookup: Lookup) -> str:
    """Format a list of `Category = Number`, which includes `missing` if it differs from the default."""
    entries = [(format_category(value), amount) for value, amount in lookup.entries]
    if lookup.if_missing != lookup.other:
        entries.append((MISSING, lookup.if_missing))
    return format_list(f"{parenthesize_operand(key)} = {format_numeric_literal(amount)}" for key, amount in entries)


def allocate_variables(names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """Return a distinct variable for each name: `petal length (cm)` becomes PetalLengthCm."""
    return deduplicate_names(map(_to_variable_name, names), reserved)


def _to_variable_name(name: str) -> str:
    joined = "".join(word[0].upper() + word[1:] for word in split_ascii_words(name))
    return joined if joined[:1].isalpha() else f"X{joined}"


def format_comment(text: str) -> str:
    """Format `text` as a one-line comment. Unprintable characters, including line breaks, are escaped."""
    characters = (character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return "% " + "".join(characters)


def format_source_file(text: str) -> str:
    """Return the file content, with an encoding directive unless `text` is ASCII."""
    return f"{text}\n" if text.isascii() else f"{UTF8_DIRECTIVE}\n{text}\n"


def format_clause(head: str, goals: Sequence[str]) -> str:
    """Format a fact, or a rule with one line per goal."""
    if not goals:
        return f"{head}."
    separator = f",\n{INDENT}"
    if len(goals) > _MAX_UNGROUPED_GOALS:
        starts = range(0, len(goals), _MAX_UNGROUPED_GOALS)
        goals = [f"( {separator.join(goals[start : start + _MAX_UNGROUPED_GOALS])} )" for start in starts]
    body = separator.join(goals)
    return f"{head} :-\n{INDENT}{body}."


def format_compound(functor: str, arguments: Sequence[str], indent: str = "") -> str:
    """Format a compound term, wrapped if it is long. `indent` is the indentation of its first line."""
    return wrap_term(f"{functor}(", _append_commas(arguments), indent) + ")"


def format_list(items: Iterable[str]) -> str:
    """Format a list inside a goal, wrapped if it is long."""
    return wrap_term("[", _append_commas(list(items)), INDENT) + "]"


def _append_commas(items: Sequence[str]) -> list[str]:
    return [*(f"{item}," for item in items[:-1]), *items[-1:]]


def wrap_term(opening: str, tokens: Sequence[str], indent: str) -> str:
    """Join `tokens` with spaces after `opening`, wrapping at `MAX_LINE_WIDTH`."""
    if not tokens:
        return opening
    first, *others = tokens
    lines = [opening + first]
    for token in others:
        if len(indent + lines[-1] + token) >= MAX_LINE_WIDTH:
            lines.append(_CONTINUATION + token)
        else:
            lines[-1] += f" {token}"
    return f"\n{indent}".join(lines)


def format_feature_number(feature: Feature, number: float) -> str:
    """Format a numeric or temporal value, such as `date(2024, 3, 1)`. A time that has no term stays a number."""
    fields = _split_time_fields(feature.kind, number)
    if not fields:
        return format_numeric_literal(number)
    return f"{feature.kind}({', '.join(map(str, fields))})"


def _split_time_fields(kind: str, count: float) -> tuple[int, ...]:
    if kind not in TIME_TERM_FORMS or not float(count).is_integer():
        return ()
    try:
        instant = _EPOCH + (datetime.timedelta(days=count) if kind == "date" else datetime.timedelta(seconds=count))
    except OverflowError:
        return ()
    day = (instant.year, instant.month, instant.day)
    clock = (instant.hour, instant.minute, instant.second)
    if kind == "time":
        return clock if instant.date() == _EPOCH.date() else ()
    if instant.year < _MIN_YEAR:
        return ()
    return day if kind == "date" else day + clock


@dataclass(frozen=True, repr=False)
class Compound:
    """A compound Prolog term such as `age = 30` or `rule(2, [...])`. Its `repr` is valid Prolog.

    Attributes
    ----------
    functor : str
    args : tuple

    Examples
    --------
    >>> from psyke_ext.formats.prolog.syntax import Compound
    >>> Compound("refer", ([Compound("=", ("age", 26))],))
    refer([age = 26])
    """

    functor: str
    args: tuple[Any, ...]

    @override
    def __repr__(self) -> str:
        return format_prolog_term(self)


def format_prolog_term(term: Any) -> str:
    """Format the Python representation of a term as Prolog text."""
    if term is None:
        return "_"
    if isinstance(term, list):
        return f"[{', '.join(map(format_prolog_term, term))}]"
    if isinstance(term, str):
        return term if UNQUOTED_ATOM.fullmatch(term) else format_atom(term)
    if not isinstance(term, Compound):
        return format_constant(term)
    if _is_infix(term):
        left, right = map(_format_operand, term.args)
        return f"{left} {term.functor} {right}"
    return f"{format_prolog_term(term.functor)}({', '.join(map(format_prolog_term, term.args))})"


def _format_operand(term: Any) -> str:
    text = format_prolog_term(term)
    return f"({text})" if _is_infix(term) else parenthesize_operand(text)


def _is_infix(term: Any) -> bool:
    return isinstance(term, Compound) and term.functor in _INFIX_OPERATORS and len(term.args) == 2
