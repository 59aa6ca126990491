"""Tokenize the printed rules, parse single tokens, and build errors with line numbers.

Names are printed without quotes, and may contain anything: `petal length (cm)`, `x=True`, `3`. So the lexer is
contextual: a token's kind depends on what the parser expects, and on the names in the schema. A name that the schema
lacks extends to the next comparison, so that an error message can quote all of it.
"""

import difflib
import math
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from lark import Token

from psyke_ext.errors import DataError, TheoryError
from psyke_ext.rules.features import Feature
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.times import DURATION_UNITS
from psyke_ext.rules.values import Value

_STRAIGHT_QUOTES = str.maketrans("‘’‚“”„«»", '\'\'\'"""""')
_MAX_LISTED_CHOICES = 8


class LineError(TheoryError):
    """A syntax or semantic error whose message starts with its line number."""


def build_line_error(line: int | None, cause: str) -> LineError:
    return LineError(f"line {line}: {cause}")


@contextmanager
def attach_line_number(line: int | None) -> Iterator[None]:
    """Prefix `line` to the errors that have no line number, such as those of a condition's validation."""
    try:
        yield
    except LineError:
        raise
    except (TheoryError, DataError) as error:
        raise build_line_error(line, str(error)) from error


def normalize_quotes(text: str) -> str:
    """Replace typographic quotes with ASCII ones."""
    return text.translate(_STRAIGHT_QUOTES)


def find_normalized_match(text: str, candidates: Iterable[str]) -> str | None:
    """Return the unique candidate that equals `text` up to quote style, whitespace and Unicode normalization."""
    normalized = _normalize_text(text)
    matches = [candidate for candidate in candidates if _normalize_text(candidate) == normalized]
    return matches[0] if len(matches) == 1 else None


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(normalize_quotes(text).split()))


def format_suggestion(text: str, candidates: Iterable[Value]) -> str:
    """Return a message suffix that suggests the candidate closest to `text`, or else lists the first few."""
    values = list(candidates)
    by_spelling = {str(value).casefold(): value for value in values}
    closest = difflib.get_close_matches(text.casefold(), by_spelling, n=1)
    if closest:
        return f"; did you mean {by_spelling[closest[0]]!r}?"
    if not values:
        return ""
    choices_text = ", ".join(map(repr, values[:_MAX_LISTED_CHOICES]))
    return (
        f"; choose from {choices_text}, ..." if len(values) > _MAX_LISTED_CHOICES else f"; choose from {choices_text}"
    )


MINUS_SIGNS = "−–-"  # the hyphen is last, where it is literal in a character class
UNSIGNED_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]+)?"

_SPACE = r"[^\S\n]"
_FREE_TEXT = r"\S[^\n]{0,300}?"  # non-greedy; the limit bounds backtracking on a very long line
_CONDITION_TEXT = r"\S(?:(?!\s(?:and|or|then)\s|;)[^\n]){0,300}?"
_COMPARISON = r"(?:<=|>=|!=|<>|==|[<>=≤≥≠])"
_ORDER_OPERATOR = r"(?:<=|>=|[<>≤≥])"
_STATE = r"is\s+(?:not\s+missing|missing|anything|impossible)\b"
_KEYWORD_OPERATOR = rf"\s+(?:(?:not\s+)?in\s*[{{\[(]|{_STATE})"
_AFTER_NAME = rf"(?=\s*{_COMPARISON}|{_KEYWORD_OPERATOR})"
_AFTER_SPACED_NAME = rf"(?=\s+{_COMPARISON}\s|{_KEYWORD_OPERATOR})"
_END_OF_LINE = rf"{_SPACE}*(?:\n|\Z)|{_SPACE}+\#"
_END_OF_RULE = rf"{_END_OF_LINE}|\s+(?:otherwise|else)\s[^\n]{{0,300}}?(?:=|\bthe\s+model)"
_AFTER_VALUE = rf"(?=\s+(?:and|or|then)\b|\s*[;)\]\[<>=≤≥≠]|{_END_OF_LINE})"
_STATISTICS = r"\[\s*(?:(?:support|fidelity)\b[^\]\n]*|P\([^\n]*)\]"
_AFTER_INPUT = (
    rf"(?={_END_OF_RULE}|\s+[+{MINUS_SIGNS}][\s0-9]|\+\s*[0-9]|-\s*{UNSIGNED_NUMBER}\s*\*|\s*\*|\s*{_STATISTICS}"
    r"|\s*\(\s*(?:kept|at\s+least|at\s+most)\s|\s+(?:where\s+a\s+missing|counts\s+as)\s)"
)
_AFTER_QUOTE = rf"(?=\s*(?:(?:and|or|then|is|in|not|counts|where)\b|[-+,;()\[\]}}<>=!≤≥≠\#])|{_END_OF_RULE})"
_PYTHON_QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
# An editor may curl one quote or both. The match stops before another opening quote, so it cannot span a rule.
_IN_ANY_QUOTES = r"""(?:\\.|(?![\s={]['"‘“„]\w)[^\\\n]){0,300}?"""
_IN_QUOTES = rf"""(?:{_PYTHON_QUOTED}|['‘’‚]{_IN_ANY_QUOTES}['‘’]|["“”„«]{_IN_ANY_QUOTES}["“”»])"""
_QUOTED = _IN_QUOTES + _AFTER_QUOTE
_UNQUOTED = r"""(?!['"‘’‚“”„«,;)\]}<>=]|(?:and|or|then)\s)"""
_SIMPLE_QUOTED = rf"(?:{_PYTHON_QUOTED}|‘[^’\n]*’|“[^”\n]*”)"
_UNQUOTED_TEXT = r"""\w(?:(?!\s(?:and|or|then)\s)[^\n;'"]){0,300}?"""
_TIME_OR_NUMBER = rf"[+{MINUS_SIGNS}]?[0-9.][-+0-9.:/eqt ]{{0,60}}?(?:\s*(?:day|hour|minute|\w*second)s?)?"
_POWER = r"(?:\^|\*\*)"
_AFTER_EXPONENT = rf"(?:{_AFTER_INPUT}|(?=\s*[)×]|\s+/\s*[0-9.]|\s*[+/{MINUS_SIGNS}]\s*{UNSIGNED_NUMBER}\s*\)))"
_BALANCED_TEXT = r"(?=\S)(?:[^()\n]|\([^()\n]*\)){1,300}?"  # a name's parentheses are balanced: length (cm)
_TABLE_NAME = rf"(?:KNOWN|{_IN_QUOTES}|{_FREE_TEXT})(?=\s*\{{)"
_RULE_START = r"(?:if|otherwise|else|always)\b"

# Of the tokens that the parser expects, the first that matches is taken. KNOWN stands for the schema's names.
_TOKEN_PATTERNS = (
    ("_NUMBERING", rf"(?:(?:rule\s*)?[0-9]+[a-z]?\s*[.):]?|[-*•])(?=\s*{_RULE_START})"),
    ("IF", r"if\b"),
    ("OTHERWISE", r"(?:otherwise|else|always)\b"),
    ("_AND", r"and\b"),
    ("_THEN", r"then\b"),
    ("OR_MISSING", r"or\s+missing\b"),
    ("_AT_LEAST", r"at\s+least\b(?=\s*\S+\s+of\s*\[)"),
    ("_OF", r"of\b"),
    ("DEFER", r"ask\s+the\s+model\b"),
    ("_WHERE", r"where\s+a\s+missing\b"),
    ("_COUNTS_AS", r"counts\s+as\b"),
    ("_WITHIN", r"\(\s*kept\s+within\b"),
    ("_FLOOR", r"\(\s*at\s+least\b"),
    ("_CEILING", r"\(\s*at\s+most\b"),
    ("_STATISTICS", _STATISTICS),
    ("STATE", _STATE),
    ("IN", r"(?:not\s+)?in\b"),
    ("COMPARISON", _COMPARISON),
    ("_EQUALS", r"==?"),
    (
        "BOUND",
        rf"{_TIME_OR_NUMBER}(?=\s*{_ORDER_OPERATOR}(?!=)(?!\s*{_TIME_OR_NUMBER}(?:\s+(?:and|or|then)\b|\s*[;)\]])))",
    ),
    ("EXPONENT", rf"KNOWN{_AFTER_EXPONENT}"),
    ("_OPEN_EXPONENT", r"\("),
    ("EXPONENT", rf"(?:{_IN_QUOTES}|{_UNQUOTED}{_BALANCED_TEXT}){_AFTER_EXPONENT}"),
    ("TABLE", _TABLE_NAME),
    ("KEY", rf"(?:{_IN_QUOTES}|{_UNQUOTED}[^\s,:{{}}][^\n,:{{}}]{{0,300}}?)(?=\s*:)"),
    ("NAME", rf"KNOWN{_AFTER_NAME}"),
    ("_OPEN", r"\("),
    # The lower bound of a range of ordered categories. Unquoted, it differs from a name only by the name that follows.
    (
        "BOUND",
        rf"{_SIMPLE_QUOTED}(?=\s*{_ORDER_OPERATOR}\s*(?:KNOWN|{_SIMPLE_QUOTED}|{_UNQUOTED_TEXT})\s*{_ORDER_OPERATOR})",
    ),
    ("BOUND", rf"{_UNQUOTED}{_CONDITION_TEXT}(?=\s*{_ORDER_OPERATOR}\s*KNOWN\s*{_ORDER_OPERATOR})"),
    ("NAME", _QUOTED),
    ("NAME", _UNQUOTED + _CONDITION_TEXT + _AFTER_SPACED_NAME),
    ("NAME", _UNQUOTED + _CONDITION_TEXT + _AFTER_NAME),
    ("NAME", _UNQUOTED + r"\S(?:(?!\sthen\s)[^\n]){0,300}?" + _AFTER_SPACED_NAME),
    ("TARGET", rf"(?:KNOWN|{_QUOTED})(?=\s*=)"),
    ("TARGET", rf"{_FREE_TEXT}(?={_SPACE}+=\s)"),
    ("TARGET", rf"{_FREE_TEXT}(?=\s*=)"),
    ("VALUE", rf"{_QUOTED}|{_UNQUOTED}{_FREE_TEXT}{_AFTER_VALUE}|(?:{_PYTHON_QUOTED})(?=\s)"),
    ("ITEM", rf"{_QUOTED}|{_UNQUOTED}{_FREE_TEXT}(?=\s*[,}}\])]|{_END_OF_LINE})"),
    ("LABEL", rf"{_QUOTED}|{_UNQUOTED}{_FREE_TEXT}(?=\s*\[|{_END_OF_RULE})"),
    ("SIGN", rf"[+{MINUS_SIGNS}]"),
    ("FACTOR", rf"{UNSIGNED_NUMBER}(?=\s*{_POWER})"),
    ("_POWER", _POWER),
    ("NUMBER", UNSIGNED_NUMBER + r"(?![\w.]|,[0-9])"),
    ("_TIMES", r"[*×]"),
    ("INPUT", rf"KNOWN{_AFTER_INPUT}"),
    ("_BY", rf"by(?=\s+{_TABLE_NAME})"),
    ("INPUT", rf"{_QUOTED}|{_UNQUOTED}{_FREE_TEXT}{_AFTER_INPUT}"),
    ("_CLOSE", r"\)"),
    ("_OPEN_LIST", r"\["),
    ("_CLOSE_LIST", r"\]"),
    ("_OPEN_SET", r"[{\[(]"),
    ("_CLOSE_SET", r"[}\])]"),
    ("_OPEN_TABLE", r"\{"),
    ("_CLOSE_TABLE", r"\}"),
    ("_COLON", r":"),
    ("_OVER", r"/"),
    ("_SEMICOLON", r";"),
    ("_COMMA", r","),
)
_WHITESPACE = re.compile(r"\s*")
_COMMENT = re.compile(r"#[^\n]*")
_NUMBER_OR_EQUATION = re.compile(rf"[+{MINUS_SIGNS}]?\s*[0-9.]|[^\n'\"‘“\[#=]*(?:\*|\s\+\s)|by\s[^\n=]*\{{")


class RuleScanner:
    """A contextual lexer that returns one token at a time. `schema` is None for rules without a record."""

    def __init__(self, text: str, schema: Schema | None) -> None:
        self.text = text
        self.schema = schema
        self.position = 0
        self.line = 1
        features = _build_name_pattern(schema.names if schema else ())
        targets = _build_name_pattern([schema.output_text, schema.target] if schema else ())
        self._feature_name_pattern = re.compile(features)
        self._patterns = [
            (kind, re.compile(pattern.replace("KNOWN", targets if kind == "TARGET" else features), re.IGNORECASE))
            for kind, pattern in _TOKEN_PATTERNS
        ]

    @property
    def rest_of_line(self) -> str:
        return self.text[self.position :].partition("\n")[0].strip()

    def has_next_token(self, expected: Collection[str]) -> bool:
        """Skip whitespace and comments, and return whether any text remains."""
        while True:
            self._consume_pattern(_WHITESPACE)
            may_be_feature = any(kind in expected for kind in ("NAME", "INPUT", "EXPONENT", "TABLE"))
            if may_be_feature and self._feature_name_pattern.match(self.text, self.position):  # such as "# of rooms"
                break
            if not self._consume_pattern(_COMMENT):
                break
        return self.position < len(self.text)

    def read_token(self, expected: Collection[str]) -> Token | None:
        """Consume and return the next token, or None if no kind in `expected` matches."""
        if "LABEL" in expected:
            expected = ["LABEL"] if self._is_at_class() else set(expected) - {"LABEL"}
        line = self.line
        for kind, pattern in self._patterns:
            if kind in expected and (text := self._consume_pattern(pattern)):
                return Token(kind, text, line=line)
        return None

    def _is_at_class(self) -> bool:
        if self.schema is not None:
            return self.schema.classes is not None
        return not _NUMBER_OR_EQUATION.match(self.text, self.position)

    def _consume_pattern(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.position)
        if match is None:
            return ""
        self.position = match.end()
        self.line += match[0].count("\n")
        return match[0]


def _build_name_pattern(names: Iterable[str]) -> str:
    """Build a case-sensitive pattern that matches the longest of `names`."""
    longest_first = sorted((name for name in names if name.strip()), key=len, reverse=True)
    return f"(?-i:{'|'.join(map(re.escape, longest_first))})" if longest_first else "(?!)"


_NUMBER = re.compile(rf"[-+]?{UNSIGNED_NUMBER}", re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|.)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f]")
_ESCAPE_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_MINUS_TO_HYPHEN = str.maketrans(dict.fromkeys(MINUS_SIGNS, "-"))

_DATE = r"-?[0-9]{3,12}-[0-9]{2}-[0-9]{2}"
_TIME_OF_DAY = re.compile(r"(-?)([0-9]{1,30}):([0-5][0-9])(?::([0-5][0-9]))?")
_DURATION = re.compile(rf"([-+]?{UNSIGNED_NUMBER}) ?({'|'.join(unit + '?' for unit in DURATION_UNITS)})", re.IGNORECASE)
_TIMESTAMP_PATTERNS = {
    "date": re.compile(_DATE),
    "datetime": re.compile(rf"{_DATE}(?:[ T][0-9]{{2}}:[0-9]{{2}}(?::[0-9]{{2}})?)?"),
}
_PERIOD_PATTERNS = {"M": re.compile(r"[0-9]{4}-[0-9]{2}"), "Q": re.compile(r"[0-9]{4}Q[1-4]")}
_TIME_EXAMPLES = {"date": "2024-12-31", "datetime": "2024-12-31 17:30:00", "time": "17:30:00"}


def is_quoted(token: Token) -> bool:
    delimiters = normalize_quotes(token[0] + token[-1])
    return len(token) > 1 and delimiters in ("''", '""')


def parse_string_token(token: Token) -> str:
    """Return the unescaped text between the token's quotes, or the entire token if it has none."""
    if is_quoted(token):
        return _ESCAPE.sub(_decode_escape, token[1:-1])
    if _CONTROL_CHARACTER.search(token):
        raise build_line_error(token.line, f"{str(token)!r} contains a control character")
    return str(token)


def _decode_escape(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 1:
        return _ESCAPE_CHARACTERS.get(code, escape[0])
    code_point = int(code[1:], 16)
    return chr(code_point) if code_point <= sys.maxunicode else escape[0]


def parse_value_token(token: Token) -> Value:
    """Parse a boolean or a number if the token has that syntax, and otherwise a string."""
    text = token.translate(_MINUS_TO_HYPHEN)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    return parse_number_token(token) if _NUMBER.fullmatch(text) else parse_string_token(token)


def parse_number_token(token: Token) -> float:
    text = token.translate(_MINUS_TO_HYPHEN)
    if not _NUMBER.fullmatch(text):
        advice = "; write a point for decimals, and nothing between thousands" if "," in text else ""
        raise build_line_error(token.line, f"expected a number, but found {str(token)!r}{advice}")
    if not math.isfinite(float(text)):
        raise build_line_error(token.line, f"the number {text:.40} is too large")
    return float(text)


def resolve_category(token: Token, candidates: Sequence[Value], error_prefix: str) -> Value:
    """Return the category or class that `token` names. If there is none, the error starts with `error_prefix`."""
    value = parse_value_token(token)
    if value in candidates:
        return candidates[candidates.index(value)]
    text = parse_string_token(token)
    by_text = {str(choice): choice for choice in candidates}
    match = text if text in by_text else find_normalized_match(text, by_text)
    if match is None:
        raise build_line_error(token.line, f"{error_prefix} {value!r}{format_suggestion(text, candidates)}")
    return by_text[match]


def parse_threshold(token: Token, feature: Feature) -> float:
    """Parse a number or, for a temporal feature, a time into its numeric encoding."""
    scale = feature.time_scale
    if scale is None:
        return parse_number_token(token)
    try:
        count = _parse_time_count(_normalize_time_text(token), feature)
    except ValueError, OverflowError:
        count = None
    if count is None or not math.isfinite(count):
        example = _TIME_EXAMPLES.get(feature.kind) or scale.text(3)
        raise build_line_error(
            token.line, f"{feature.name!r} needs a {feature.kind} such as {example}; got {str(token)!r}"
        )
    return count


def _normalize_time_text(token: Token) -> str:
    return " ".join(parse_string_token(token).translate(_MINUS_TO_HYPHEN).split())


def _parse_time_count(text: str, feature: Feature) -> float | None:
    """Parse any printed time. This is stricter than the table reader, which accepts 2024 as a date."""
    if feature.kind in _TIMESTAMP_PATTERNS:
        if not _TIMESTAMP_PATTERNS[feature.kind].fullmatch(text):
            return None
        return float(np.array(text, dtype="datetime64[D]" if feature.kind == "date" else "datetime64[s]").astype(int))
    if feature.kind == "time":
        return _parse_time_of_day(text)
    if feature.kind == "duration":
        return _parse_duration(text, feature.unit)
    if not re.match(r"[0-9]{4}", text):
        return None
    period = pd.Period(text, freq=feature.unit)
    return float(period.ordinal) if str(period).casefold() == text.casefold() else None


def _parse_time_of_day(text: str) -> float | None:
    clock = _TIME_OF_DAY.fullmatch(text)
    if clock is None:
        return None
    sign, hours, minutes, seconds = clock.groups("0")
    total = 3600.0 * int(hours) + 60 * int(minutes) + int(seconds)
    return -total if sign else total


def _parse_duration(text: str, unit: str) -> float | None:
    duration = _DURATION.fullmatch(text)
    if duration is None:
        return None
    if _get_duration_unit(duration) == unit:
        return float(duration[1])
    return (
        float(duration[1]) * pd.Timedelta(f"1 {_get_duration_unit(duration)}").value / pd.Timedelta(f"1 {unit}").value
    )


def _get_duration_unit(duration: re.Match[str]) -> str:
    return duration[2].lower().removesuffix("s") + "s"


def infer_time_feature(name: str, token: Token) -> Feature | None:
    """Return a temporal feature whose kind matches the syntax of an unquoted token, or None."""
    if is_quoted(token):
        return None
    text = _normalize_time_text(token)
    if _TIMESTAMP_PATTERNS["datetime"].fullmatch(text):
        return Feature(name, "date" if _TIMESTAMP_PATTERNS["date"].fullmatch(text) else "datetime")
    if _TIME_OF_DAY.fullmatch(text):
        return Feature(name, "time")
    if duration := _DURATION.fullmatch(text):
        return Feature(name, "duration", unit=_get_duration_unit(duration))
    units = [unit for unit, pattern in _PERIOD_PATTERNS.items() if pattern.fullmatch(text)]
    return Feature(name, "period", unit=units[0]) if units else None
