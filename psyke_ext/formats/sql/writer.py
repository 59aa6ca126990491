"""Export a theory as one SELECT in three steps: read the columns, find each row's rule, and compute its output.

User text may contain line breaks, so nothing here splits or indents a finished piece of SQL.
"""

import csv
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

from psyke_ext.errors import ParameterError
from psyke_ext.formats.sql.dialects import Dialect, get_dialect
from psyke_ext.formats.sql.expressions import SqlColumn, SqlConditionWriter, SqlOutputWriter
from psyke_ext.rules.equations import Product
from psyke_ext.rules.rendering import describe_statistics_rows, format_rule_statistics, format_theory_heading
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.terms import Factor
from psyke_ext.rules.theory import Theory

_MAX_STEM_BYTES = 50  # leaves room for a numeric suffix within PostgreSQL's 63 bytes
_SOURCE_ALIAS = "t"  # the alias of the user's table
_RESERVED_CTE_COLUMNS = ("true", "false")  # SQLite renames a subquery's column of this name
_MAX_LINE_WIDTH = 100
_UNDERFLOW_THRESHOLD = 1e-200  # anything larger can be multiplied by a coefficient without rounding to zero
_MAX_DECIMAL_EXPONENT = 307  # a sum below ten to this power is within the range of doubles


class SqlNameAllocator:
    """Allocator of identifiers that are distinct in the dialect."""

    def __init__(self, dialect: Dialect, reserved_names: Iterable[str] = ()) -> None:
        self._normalize_identifier = dialect.normalize_identifier
        self._used_names = set(map(dialect.normalize_identifier, reserved_names))

    def is_available(self, name: str) -> bool:
        return bool(name) and self._normalize_identifier(name) not in self._used_names

    def allocate_name(self, name: str) -> str:
        """Return `name` if it is available, and otherwise name_1, name_2 and so on, as DuckDB renames columns."""
        if not self.is_available(name):
            stem = name.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "column"
            numbered = (f"{stem}_{number}" for number in count(1))
            name = next(filter(self.is_available, numbered))
        self._used_names.add(self._normalize_identifier(name))
        return name


def parse_table_name(table: str) -> list[str]:
    """Split a qualified name: sales.rows gives ["sales", "rows"]. A part that contains a dot must be double-quoted."""
    try:
        (parts,) = csv.reader([table], delimiter=".", strict=True)
    except csv.Error:
        parts = []
    if not parts or not all(parts):
        raise ParameterError(f'table must be a name such as rows, sales.rows or "with.a.dot"; got {table!r}')
    return parts


def validate_key_columns(keys: str | Sequence[str], target: str, dialect: Dialect) -> list[str]:
    """Return the columns to copy into the result, which must differ from each other and from `target`."""
    names = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    result = SqlNameAllocator(dialect, [target])
    for name in names:
        if not isinstance(name, str) or not name:
            raise ParameterError(f"keys must be column names; got {name!r}")
        if not result.is_available(name):
            raise ParameterError(f"keys must differ from each other and from the output {target!r}; got {name!r}")
        result.allocate_name(name)
    return names


def to_sql(theory: Theory, table: str = "rows", dialect: str = "sqlite", *, keys: str | Sequence[str] = ()) -> str:
    """Implement `Theory.to_sql`, which documents the parameters."""
    if not isinstance(table, str):
        raise ParameterError(f"table must be a table name; got a {type(table).__name__}")
    return _SqlQueryWriter(theory, parse_table_name(table), get_dialect(dialect), keys).format_query()


class _SelectItem(NamedTuple):
    """An item of a SELECT list, with an optional comment."""

    expression: str
    note: str = ""


class _SqlQueryWriter:
    def __init__(self, theory: Theory, table: list[str], dialect: Dialect, keys: str | Sequence[str]) -> None:
        self.theory = theory
        self.dialect = dialect
        self.split_name = describe_statistics_rows(theory.certificate)
        self.rules = _truncate_after_default(theory.rules)
        self.table = ".".join(map(dialect.quote_identifier, table))
        schema = theory.schema
        quote = dialect.quote_identifier

        # An unused feature still occupies its name in the table.
        table_names = SqlNameAllocator(dialect)
        column_names = {name: table_names.allocate_name(name) for name in schema.names}

        target = SqlNameAllocator(dialect).allocate_name(schema.target)
        key_names = validate_key_columns(keys, target, dialect)
        self.target = quote(target)
        rule = SqlNameAllocator(dialect, [*key_names, target]).allocate_name("rule")
        self.rule = quote(rule)

        cte_names = SqlNameAllocator(dialect, table)
        self.inputs_cte = cte_names.allocate_name("inputs")
        self.fired_cte = cte_names.allocate_name("fired")

        # In ClickHouse an alias shadows a column throughout its SELECT, and in BigQuery a table's name does. So the
        # names in the result and those of the CTEs are reserved. MySQL strips the leading spaces of an alias.
        inner_names = SqlNameAllocator(dialect, [*_RESERVED_CTE_COLUMNS, target, rule, self.inputs_cte, self.fired_cte])
        # A key gets its own alias, since it may also be a feature, and must be returned unchanged.
        self.key_aliases = {quote(key): quote(inner_names.allocate_name(key.strip())) for key in key_names}
        self.columns = {}
        for name in theory.features:
            alias = inner_names.allocate_name(column_names[name].strip())
            self.columns[name] = SqlColumn(schema[name], column_names[name], alias, dialect)

    def format_query(self) -> str:
        lines = [_format_comment(line) for note in self._build_header_notes() for line in note.split("\n")]
        if inputs := self._build_input_items():
            lines += [f"WITH {self.inputs_cte} AS (", _format_select(inputs, f"{self.table} {_SOURCE_ALIAS}"), "),"]
            lines += [f"{self.fired_cte} AS (", _format_select(self._build_fired_items(), self.inputs_cte), ")"]
        else:
            lines += [f"WITH {self.fired_cte} AS (", _format_select(self._build_fired_items(), self.table), ")"]
        lines.append(_format_select(self._build_result_items(), self.fired_cte, indent=""))
        return "\n".join(lines) + "\n"

    def _build_header_notes(self) -> list[str]:
        theory = self.theory
        notes = [format_theory_heading(theory.rules, theory.schema)]
        if theory.certificate:
            notes.append(str(theory.certificate))
        if theory.defers:
            notes.append("Where a rule says to ask the model, the output is NULL and the rule's number is given.")
        if self.rules[-1].conditions:
            notes.append("Where no rule matches, the output and the rule's number are NULL.")
        for name, column in self.columns.items():
            if column.name != name:
                notes.append(f"The table cannot have a column {name!r} here, so it must call it {column.name!r}.")
        if self.dialect.name == "sqlite" and any(_get_factors(rule) for rule in self.rules):
            notes.append("EXP and LN need SQLite 3.35 or later, built with its math functions.")
        if not self.dialect.is_tested:
            notes.append(f"The export is not tested in {self.dialect.name}: compare its answers with those of predict.")
        return notes

    def _build_input_items(self) -> list[_SelectItem]:
        items = [_SelectItem(f"{_SOURCE_ALIAS}.{key} AS {key_alias}") for key, key_alias in self.key_aliases.items()]
        for column in self.columns.values():
            items.append(
                _SelectItem(f"{column.format_read_expression(_SOURCE_ALIAS)} AS {column.identifier}", column.note)
            )
        return items

    def _build_fired_items(self) -> list[_SelectItem]:
        items = [_SelectItem(key_alias) for key_alias in self.key_aliases.values()]
        in_equations = {name for rule in self.rules for name in rule.output.inputs}
        items += [self._build_equation_input(column) for name, column in self.columns.items() if name in in_equations]
        items.append(_SelectItem(f"{self._format_rule_case()} AS {self.rule}"))
        return items

    def _build_equation_input(self, column: SqlColumn) -> _SelectItem:
        name = column.identifier
        if not self.dialect.checks_range or not column.feature.is_number:
            return _SelectItem(name)
        max_input = self._max_input_literal
        too_small = f"WHEN ABS({name}) < {self.dialect.format_number(_UNDERFLOW_THRESHOLD)} THEN 0"
        too_large = f"WHEN ABS({name}) > {max_input} THEN SIGN({name}) * {max_input}"
        expression = f"CASE {too_small} {too_large} ELSE {name} END AS {name}"
        return _SelectItem(expression, "an underflow or an overflow would be an error")

    @cached_property
    def _max_input_literal(self) -> str:
        """The largest power of ten on which no equation overflows."""
        gains = [1.0]
        for rule in self.rules:
            gains.append(sum(abs(term.coefficient) for term in rule.output.input_terms))
            gains += [1 / factor.step for factor in _get_factors(rule)]
        return self.dialect.format_number(float(f"1e{_MAX_DECIMAL_EXPONENT - math.ceil(math.log10(max(gains)))}"))

    def _format_rule_case(self) -> str:
        if not self.rules[0].conditions:
            return "1"
        format_condition = SqlConditionWriter(self.columns)
        lines = ["CASE"]
        for number, rule in enumerate(self.rules, 1):
            tests = [format_condition(condition) for condition in rule.conditions]
            branch = f"WHEN {_format_conjunction(tests)} THEN {number}" if tests else f"ELSE {number}"
            lines.append(f"      {branch}  {_format_comment(_summarize_rule(rule, self.split_name))}")
        lines.append("    END")
        return "\n".join(lines)

    def _build_result_items(self) -> list[_SelectItem]:
        items = [_build_aliased_item(key_alias, key) for key, key_alias in self.key_aliases.items()]
        return [*items, _SelectItem(f"{self._format_output_case()} AS {self.target}"), _SelectItem(self.rule)]

    def _format_output_case(self) -> str:
        format_output = SqlOutputWriter(self.theory.schema, self.columns, self.dialect)
        branches = [f"    WHEN {number} THEN {format_output(rule.output)}" for number, rule in enumerate(self.rules, 1)]
        case = "\n".join([f"CASE {self.rule}", *branches, "  END"])
        classes = self.theory.schema.classes
        returns_doubles = classes is None or all(isinstance(label, float) for label in classes)
        return f"CAST({case} AS {self.dialect.double_type})" if returns_doubles else case


def _truncate_after_default(rules: Sequence[Rule]) -> Sequence[Rule]:
    """Drop the rules after the first unconditional one: they never fire, and ELSE must end a CASE."""
    for number, rule in enumerate(rules, 1):
        if not rule.conditions:
            return rules[:number]
    return rules


def _get_factors(rule: Rule) -> tuple[Factor, ...]:
    return rule.output.factors if isinstance(rule.output, Product) else ()


def _format_conjunction(tests: list[str]) -> str:
    one_line = " AND ".join(tests)
    return one_line if len(one_line) <= _MAX_LINE_WIDTH else "\n        AND ".join(tests)


def _summarize_rule(rule: Rule, split_name: str) -> str:
    conclusion = str(rule.output) if rule.output.is_fixed else "an equation"
    if not rule.output.defers:
        conclusion = f"gives {conclusion}"
    statistics = format_rule_statistics(rule, split_name)
    return f"{conclusion}  [{statistics}]" if statistics else conclusion


def _build_aliased_item(name: str, alias: str) -> _SelectItem:
    return _SelectItem(name if name == alias else f"{name} AS {alias}")


def _format_select(items: list[_SelectItem], source: str, indent: str = "  ") -> str:
    lines = [f"{indent}SELECT"]
    for position, item in enumerate(items, 1):
        comma = "," if position < len(items) else ""
        note = f"  {_format_comment(item.note)}" if item.note else ""
        lines.append(f"{indent}  {item.expression}{comma}{note}")
    lines.append(f"{indent}FROM {source}")
    return "\n".join(lines)


def _format_comment(text: str) -> str:
    """Format a comment that no character of `text` can terminate or extend."""
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    # In Spark, a backslash at the end of a comment continues it on the next line.
    return f"-- {printable_text}." if printable_text.endswith("\\") else f"-- {printable_text}"
