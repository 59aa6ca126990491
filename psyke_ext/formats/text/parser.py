"""Split a file into its rules, notes and record, and parse the rules into an AST.

The names and values in the AST are still tokens, which carry their line numbers.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedToken, v_args

from psyke_ext.formats.text.lexer import LineError, RuleScanner, build_line_error, normalize_quotes, parse_number_token
from psyke_ext.rules.schema import Schema

_GRAMMAR = """
start: rule+
rule: _NUMBERING? IF premises _THEN conclusion notes
    | _NUMBERING? OTHERWISE no_premises conclusion notes

premises: premise (_AND premise)*
no_premises:
?premise: condition
        | _AT_LEAST NUMBER _OF _OPEN_LIST condition (_SEMICOLON condition)* _CLOSE_LIST -> m_of_n
?condition: lenient_test | _OPEN lenient_test _CLOSE
?lenient_test: test | test OR_MISSING -> or_missing
test: NAME COMPARISON VALUE                               -> comparison
    | BOUND COMPARISON NAME COMPARISON VALUE              -> between
    | NAME IN _OPEN_SET ITEM (_COMMA ITEM)* _CLOSE_SET    -> membership
    | NAME STATE                                          -> state

conclusion: DEFER                          -> deferral
          | TARGET _EQUALS LABEL           -> label
          | TARGET _EQUALS sum [bounds]    -> equation
sum: first_addend later_addend*
first_addend: [SIGN] product -> addend
later_addend: SIGN product   -> addend
product: NUMBER [_TIMES INPUT]
       | INPUT                              -> lone_input
       | NUMBER (_TIMES multiplier)+        -> base_times
       | multiplier (_TIMES multiplier)*    -> multipliers
?multiplier: power | table
power: FACTOR _POWER exponent
?exponent: EXPONENT                                     -> plain_exponent
         | _OPEN_EXPONENT exponent _CLOSE
         | _OPEN_EXPONENT exponent SIGN NUMBER _CLOSE   -> shifted
         | _OPEN_EXPONENT exponent _OVER NUMBER _CLOSE  -> divided
table: _BY TABLE _OPEN_TABLE (cell _COMMA?)* _CLOSE_TABLE
cell: KEY _COLON signed
bounds: _WITHIN signed _AND signed _CLOSE
      | _FLOOR signed _CLOSE   -> floor
      | _CEILING signed _CLOSE -> ceiling
signed: [SIGN] NUMBER

notes: (_STATISTICS | fill_value)*
fill_value: _WHERE INPUT _COUNTS_AS signed
"""

# Every token of the grammar, as a message names it. lexer.py has their patterns.
_TOKEN_DESCRIPTIONS = {
    **dict.fromkeys(["_NUMBERING", "IF", "OTHERWISE"], "a rule that starts with 'if' or 'otherwise'"),
    **dict.fromkeys(["NAME", "BOUND", "_OPEN", "_AT_LEAST"], "a condition such as age > 30"),
    **dict.fromkeys(["COMPARISON", "IN", "STATE"], "a comparison such as <= 30"),
    **dict.fromkeys(["TARGET", "DEFER"], "a conclusion (NAME = VALUE, or ask the model)"),
    **dict.fromkeys(["VALUE", "ITEM", "LABEL"], "a value (text needs a quote at each end)"),
    **dict.fromkeys(["_STATISTICS", "_WHERE", "_WITHIN", "_FLOOR", "_CEILING", "SIGN", "_TIMES"], ""),
    **dict.fromkeys(["FACTOR", "_BY"], ""),
    **dict.fromkeys(["EXPONENT", "_OPEN_EXPONENT"], "an exponent such as age, (age - 40) or ((age - 40) / 10)"),
    **{"_POWER": "'^'", "_OVER": "'/'", "TABLE": "a feature", "KEY": "an entry such as 'north': 20", "_COLON": "':'"},
    **{"_OPEN_TABLE": "'{'", "_CLOSE_TABLE": "'}'"},
    **{"_AND": "'and'", "_THEN": "'then'", "OR_MISSING": "'or missing'", "_OF": "'of'", "_COUNTS_AS": "'counts as'"},
    **{"NUMBER": "a number", "INPUT": "a feature", "_EQUALS": "'='", "_SEMICOLON": "';'", "_COMMA": "','"},
    **{"_CLOSE": "')'", "_OPEN_LIST": "'['", "_CLOSE_LIST": "']'", "_OPEN_SET": "'{'", "_CLOSE_SET": "'}'"},
}
_OPERATOR_ALIASES = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
_MIRRORED_OPERATORS = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_MAX_EXCERPT_LENGTH = 40


@dataclass(frozen=True)
class ConditionNode:
    """A condition. Each operator has one value, except that "in" and "not in" have many, and "is ..." has none."""

    name: Token
    operators: tuple[str, ...]
    values: tuple[Token, ...] = ()
    or_missing: bool = False


class PremiseNode(NamedTuple):
    """One test or, with a count, an M-of-N."""

    conditions: tuple[ConditionNode, ...]
    count_token: Token | None = None


class ExponentNode(NamedTuple):
    """`(name - origin) / step`."""

    name: Token
    origin: float = 0.0
    step: float = 1.0


class PowerNode(NamedTuple):
    factor: Token
    exponent: ExponentNode


class LookupNode(NamedTuple):
    """A lookup. Each cell is a key and its number."""

    name: Token
    cells: tuple[tuple[Token, Token], ...]


class AddendNode(NamedTuple):
    """A number, times a feature or times powers and tables. A table without a coefficient has the number 1 or -1."""

    number: Token  # with its sign
    name: Token | None
    powers: tuple[PowerNode, ...] = ()
    tables: tuple[LookupNode, ...] = ()
    is_product: bool = False


@dataclass(frozen=True)
class OutputNode:
    """A class, or the addends of a number. A deferral has no target."""

    target: Token | None = None
    label: Token | None = None
    addends: tuple[AddendNode, ...] = ()
    low: Token | None = None
    high: Token | None = None


@dataclass(frozen=True)
class RuleNode:
    line: int | None
    premises: tuple[PremiseNode, ...]
    output: OutputNode
    fill_values: list[AddendNode] = field(default_factory=list)


@v_args(inline=True)
class _AstBuilder(Transformer[Token, list[RuleNode]]):
    """The AST builder. Lark calls each method with the children of the grammar rule of the same name."""

    def start(self, *nodes: RuleNode) -> list[RuleNode]:
        return list(nodes)

    def rule(
        self, first: Token, premises: tuple[PremiseNode, ...], conclusion: OutputNode, notes: list[AddendNode]
    ) -> RuleNode:
        return RuleNode(first.line, premises, conclusion, notes)

    def premises(self, *premises: PremiseNode | ConditionNode) -> tuple[PremiseNode, ...]:
        return tuple(PremiseNode((premise,)) if isinstance(premise, ConditionNode) else premise for premise in premises)

    no_premises = premises

    def m_of_n(self, count: Token, *tests: ConditionNode) -> PremiseNode:
        return PremiseNode(tests, count)

    def or_missing(self, test: ConditionNode, _: Token) -> ConditionNode:
        return replace(test, or_missing=True)

    def comparison(self, name: Token, operator: Token, value: Token) -> ConditionNode:
        return ConditionNode(name, (_normalize_operator(operator),), (value,))

    def between(self, bound: Token, first: Token, name: Token, second: Token, value: Token) -> ConditionNode:
        left, right = _normalize_operator(first), _normalize_operator(second)
        if left not in _MIRRORED_OPERATORS or right not in _MIRRORED_OPERATORS or left[0] != right[0]:
            cause = "the two comparisons of a range must have the same direction, as in 30 < age <= 60"
            raise build_line_error(name.line, cause)
        return ConditionNode(name, (_MIRRORED_OPERATORS[left], right), (bound, value))

    def membership(self, name: Token, operator: Token, *items: Token) -> ConditionNode:
        return ConditionNode(name, (_normalize_operator(operator),), items)

    def state(self, name: Token, state: Token) -> ConditionNode:
        return ConditionNode(name, (_normalize_operator(state),))

    def deferral(self, _: Token) -> OutputNode:
        return OutputNode()

    def label(self, target: Token, label: Token) -> OutputNode:
        return OutputNode(target, label)

    def equation(self, target: Token, addends: tuple[AddendNode, ...], bounds: tuple[Any, Any] | None) -> OutputNode:
        low, high = bounds or (None, None)
        return OutputNode(target, None, addends, low, high)

    def sum(self, *addends: AddendNode) -> tuple[AddendNode, ...]:
        return addends

    def addend(self, sign: Token | None, product: AddendNode) -> AddendNode:
        return product._replace(number=self.signed(sign, product.number))

    def product(self, number: Token, name: Token | None) -> AddendNode:
        return AddendNode(number, name)

    def lone_input(self, name: Token) -> AddendNode:
        return AddendNode(name.update("NUMBER", "1"), name)

    def base_times(self, base: Token, *multipliers: PowerNode | LookupNode) -> AddendNode:
        powers = tuple(part for part in multipliers if isinstance(part, PowerNode))
        tables = tuple(part for part in multipliers if isinstance(part, LookupNode))
        return AddendNode(base, None, powers, tables, is_product=True)

    def multipliers(self, first: PowerNode | LookupNode, *others: PowerNode | LookupNode) -> AddendNode:
        start = first.name if isinstance(first, LookupNode) else first.factor
        addend = self.base_times(start.update("NUMBER", "1"), first, *others)
        return addend._replace(is_product=bool(addend.powers or others))

    def power(self, factor: Token, exponent: ExponentNode) -> PowerNode:
        return PowerNode(factor, exponent)

    def plain_exponent(self, name: Token) -> ExponentNode:
        return ExponentNode(name)

    def shifted(self, exponent: ExponentNode, sign: Token, number: Token) -> ExponentNode:
        shift = parse_number_token(self.signed(sign, number))
        return exponent._replace(origin=exponent.origin - shift * exponent.step)

    def divided(self, exponent: ExponentNode, number: Token) -> ExponentNode:
        return exponent._replace(step=exponent.step * parse_number_token(number))

    def table(self, name: Token, *cells: tuple[Token, Token]) -> LookupNode:
        return LookupNode(name, cells)

    def cell(self, key: Token, number: Token) -> tuple[Token, Token]:
        return key, number

    def bounds(self, low: Token, high: Token) -> tuple[Token, Token]:
        return low, high

    def floor(self, low: Token) -> tuple[Token, None]:
        return low, None

    def ceiling(self, high: Token) -> tuple[None, Token]:
        return None, high

    def signed(self, sign: Token | None, number: Token) -> Token:
        return number.update(value=f"{sign or ''}{number}")

    def notes(self, *fill_values: AddendNode) -> list[AddendNode]:
        return list(fill_values)

    def fill_value(self, name: Token, number: Token) -> AddendNode:
        return AddendNode(number, name)


def _normalize_operator(operator: Token) -> str:
    return _OPERATOR_ALIASES.get(operator, " ".join(operator.lower().split()))


@cache
def _build_parser() -> Lark:
    grammar = f"{_GRAMMAR}\n%declare {' '.join(_TOKEN_DESCRIPTIONS)}"
    return Lark(grammar, parser="lalr", lexer="basic", transformer=_AstBuilder())


def parse_rules(text: str, schema: Schema | None) -> list[RuleNode]:
    """Parse `text` into one node per rule. The schema, if given, tells the lexer where a name ends."""
    scanner = RuleScanner(text, schema)
    parser = _build_parser().parse_interactive("")
    last_line = 1
    while scanner.has_next_token(parser.choices()):
        start = scanner.position
        token = scanner.read_token(parser.choices())
        if token is None:
            raise _build_unexpected_token_error(scanner.line, scanner.rest_of_line, parser.accepts(), last_line)
        try:
            parser.feed_token(token)
        except UnexpectedToken:  # `choices` can include a token that is valid only in another LALR context
            scanner.position = start
            raise _build_unexpected_token_error(
                scanner.line, scanner.rest_of_line, parser.accepts(), last_line
            ) from None
        last_line = scanner.line
    accepted = parser.accepts()
    if "$END" not in accepted:
        raise build_line_error(last_line, f"expected {_describe_token_kinds(accepted)}, but the rules end here")
    return parser.feed_token(Token("$END", ""))


def _build_unexpected_token_error(line: int, remaining_text: str, accepted: set[str], last_line: int) -> LineError:
    excerpt = (
        remaining_text if len(remaining_text) <= _MAX_EXCERPT_LENGTH else f"{remaining_text[:_MAX_EXCERPT_LENGTH]}..."
    )
    cause = f"expected {_describe_token_kinds(accepted)}, but found {excerpt!r}"
    if "_AND" in accepted and remaining_text.lower().startswith("or "):
        cause += "; for 'or', write two rules, or: at least 1 of [a > 1; b > 2]"
    elif "$END" in accepted and remaining_text.startswith(("/", "^")):
        cause += "; a power is written as 1.03 ^ ((age - 40) / 10)"
    elif "$END" in accepted:
        cause += "; a comment starts with #"
    elif last_line < line and "IF" not in accepted:
        cause += f"; is line {last_line} unfinished?"
    return build_line_error(line, cause)


def _describe_token_kinds(kinds: Iterable[str]) -> str:
    descriptions = dict.fromkeys(
        description for kind, description in _TOKEN_DESCRIPTIONS.items() if kind in kinds and description
    )
    return " or ".join(descriptions)


_RECORD_START = re.compile(r"\W*psyke-ext\s+record,\s+version\s+(\d{1,9})\b.*", re.IGNORECASE)
_HEADING = re.compile(r"[\d,]+\s+rules?\s+for\s(.*);\s*the\s+first\s+that\s+matches\b[^;]*", re.IGNORECASE)
_STATISTICS_NOTE = re.compile(  # it ends the heading, where an editor may have wrapped it
    r"(?<=answer\.)\s+rule\s+statistics\s+are\s+from\s+training\s+(and\s+held-\s*out\s+)?rows\.", re.IGNORECASE
)
_MISSING_NOTE = re.compile(r"a\s+missing\s+value\s+\(seen\s+in\s(.*)\)\s+passes\s.*", re.IGNORECASE)
_CATEGORY = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s<;'"]+"""
_ORDER_NOTE = re.compile(
    rf"the\s+order\s+of\s+(.+?)\s+is\s+((?:{_CATEGORY})(?:\s*<\s*(?:{_CATEGORY}))*)(?:;\s*comparisons\s.*)?",
    re.IGNORECASE,
)
_CERTIFICATE = re.compile(
    r"(certified with|they answer|nothing is certified|so every row is deferred|confirmed with|not confirmed"
    r"|it does on|a rule.s own fidelity)\b",
    re.IGNORECASE,
)
_FIRST_RULE = re.compile(
    r"([^\n]{0,12}[.):*•-])?\s*(if\s.*\sthen\s|(otherwise|else|always)\s[^\n]*(=|ask\s+the))", re.IGNORECASE | re.DOTALL
)


class SourceLine(NamedTuple):
    number: int
    text: str


@dataclass
class FileSections:
    """The sections of a file.

    Attributes
    ----------
    rules : str
        The text above the record. The heading and notes are blanked, so that line numbers are preserved.
    subject : SourceLine, optional
        The heading's description of the target.
    missing_value_features : str
        The features that the note on missing values lists.
    version : SourceLine, optional
        The record's version, if there is a record.
    record : list of SourceLine
    category_orders : dict
        For each feature with a note on its order, keyed by its printed name, the categories in ascending order.
    """

    rules: str
    subject: SourceLine | None
    missing_value_features: str
    version: SourceLine | None
    record: list[SourceLine]
    category_orders: dict[str, list[Token]] = field(default_factory=dict)


def decode_content(content: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, detected as for JSON."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise build_line_error(line, "the text is not valid Unicode; save the file as UTF-8") from error


def split_sections(text: str) -> FileSections:
    sections = FileSections("", None, "", None, [])
    rule_lines = []
    for number, line in enumerate(_split_lines(text), 1):
        if not sections.version:  # a name that has a no-break space is printed with an escape for it
            line = line.replace("\N{NO-BREAK SPACE}", " ")
        stripped = line.strip()
        if sections.version:
            sections.record.append(SourceLine(number, stripped))
        elif start := _RECORD_START.fullmatch(stripped):
            sections.version = SourceLine(number, start[1])
        elif heading := _HEADING.fullmatch(stripped):
            sections.subject = SourceLine(number, heading[1].strip())
            rule_lines.append("")
        elif note := _MISSING_NOTE.fullmatch(stripped):
            sections.missing_value_features = note[1]
            rule_lines.append("")
        elif note := _ORDER_NOTE.fullmatch(stripped) or _ORDER_NOTE.fullmatch(normalize_quotes(stripped)):
            sections.category_orders[note[1]] = [
                Token("VALUE", text, line=number) for text in re.findall(_CATEGORY, note[2])
            ]
            rule_lines.append("")
        else:
            rule_lines.append("" if _CERTIFICATE.match(stripped) else line)
    sections.rules = "\n".join(rule_lines)
    return sections


def _split_lines(text: str) -> list[str]:
    """Split `text` into lines without the heading's note on statistics, preserving line numbers."""
    text = re.sub(r"\r\n?", "\n", text)
    return _STATISTICS_NOTE.sub(lambda note: "\n" * note[0].count("\n"), text, count=1).split("\n")


def has_rule_text_prefix(start: bytes) -> bool:
    """Return whether a file that begins with `start` holds rules. A table can have the extension .txt too."""
    sections = split_sections(start.decode(json.detect_encoding(start), errors="replace"))
    uncommented = re.sub(r"(?m)^[ \t]*#.*", "", sections.rules).strip()
    return bool(sections.subject or sections.version or _FIRST_RULE.match(uncommented))
