"""Write the workbook.

- Rules: the decision table, with a row per rule and a column per tested feature.
- Tables, if equations have lookups: a table per feature, with a row per category and a column per rule.
- Answers and the hidden Lookups: the formulas of prediction_sheet.py, and the values that they refer to.
"""

import datetime
import io
import math
import textwrap
from collections.abc import Callable
from typing import override

import xlsxwriter

from psyke_ext.formats.workbook.cells import (
    HEADING_FORMAT,
    MAX_CELL_TEXT_LENGTH,
    OUTPUT_HEADING_FORMAT,
    WRAPPED_FORMAT,
    LookupSheet,
    Workbook,
    Worksheet,
    write_value,
)
from psyke_ext.formats.workbook.prediction_sheet import PredictionSheet
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.equations import Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, PremiseVisitor, select_atomic_conditions
from psyke_ext.rules.rendering import describe_statistics_rows, format_theory_heading
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import Value, format_name

type DecisionTableColumn = tuple[str, list[Value]]  # a heading, and a cell for each rule

_WILDCARD = "–"
_MAX_WIDTH = 60  # in characters
_PADDING = 3
_LINE_HEIGHT_POINTS = 15
_MAX_ROW_POINTS = 409  # Excel's limit
_NOTE_WIDTH = 110
_TABLE_LEGEND = (
    "A rule matches if all its cells hold; a dash holds for anything. A missing value passes only where a cell says "
    "so. The sheet Answers applies these rules to your rows; editing this table does not change it."
)
_RATING_TITLE = "What each category adds to a rule's answer (an amount), or multiplies it by (a factor)."
_RATING_NOTE = "A rule with no column does not use that table. Editing these numbers does not change the sheet Answers."
_RATING_FIRST_ROW = 3
_CATEGORY_WIDTH = 32  # in characters
_NUMBER_WIDTH = 17
_DEFAULT_FORMULA_ROWS = 200  # users copy the formulas down for more
_CREATION_TIME = datetime.datetime(2000, 1, 1)  # fixed, so that the output is reproducible


def write_decision_table(book: Workbook, sheet: Worksheet, theory: Theory) -> None:
    write_value(sheet, 0, 0, format_theory_heading(theory.rules, theory.schema), book.add_format({"bold": True}))
    lines = [line for note in _build_notes(theory) for line in textwrap.wrap(note, _NOTE_WIDTH)]
    for row, line in enumerate(lines, 1):
        write_value(sheet, row, 0, line)
    header = len(lines) + 2

    numbers: DecisionTableColumn = ("rule", list(range(1, len(theory.rules) + 1)))
    outputs: DecisionTableColumn = (theory.schema.output_text, [_format_output_cell(rule) for rule in theory.rules])
    columns = [numbers, *_build_condition_columns(theory), outputs, *_build_statistics_columns(theory)]
    cell_format = book.add_format(WRAPPED_FORMAT | {"bottom": 1, "bottom_color": "#CCCCCC"})
    for column_index, column in enumerate(columns):
        heading, cells = column
        write_value(
            sheet,
            header,
            column_index,
            heading,
            book.add_format(OUTPUT_HEADING_FORMAT if column is outputs else HEADING_FORMAT),
        )
        for row, cell in enumerate(cells, header + 1):
            write_value(sheet, row, column_index, _truncate_cell(cell), cell_format)
    _autofit_cells(sheet, columns, header)
    sheet.freeze_panes(header + 1, 0)
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(header)


def _autofit_cells(sheet: Worksheet, columns: list[DecisionTableColumn], first_row: int) -> None:
    """Set column widths and row heights explicitly, since LibreOffice does not fit a row to wrapped text."""
    texts = [[str(cell) for cell in (heading, *cells)] for heading, cells in columns]
    for column_index, column in enumerate(texts):
        longest = max(len(line) for text in column for line in text.split("\n"))
        sheet.set_column(column_index, column_index, min(longest, _MAX_WIDTH) + _PADDING)
    for row, cells in enumerate(zip(*texts, strict=True), first_row):
        n_lines = max(map(_count_wrapped_lines, cells))
        sheet.set_row(row, min(n_lines * _LINE_HEIGHT_POINTS, _MAX_ROW_POINTS))


def _count_wrapped_lines(text: str) -> int:
    return sum(len(textwrap.wrap(line, _MAX_WIDTH)) or 1 for line in text.split("\n"))


def _build_notes(theory: Theory) -> list[str]:
    notes = str(theory.certificate).splitlines() if theory.certificate else []
    if theory.provenance and theory.provenance.held_out:
        notes.append(str(theory.provenance.held_out))
    return [*notes, _TABLE_LEGEND]


def _truncate_cell(cell: Value) -> Value:
    return (
        cell[: MAX_CELL_TEXT_LENGTH - 1] + "…" if isinstance(cell, str) and len(cell) > MAX_CELL_TEXT_LENGTH else cell
    )


def _build_condition_columns(theory: Theory) -> list[DecisionTableColumn]:
    format_condition = _ConditionCellWriter()
    condition_cells = [
        {test.feature: format_condition(test) for test in select_atomic_conditions(rule.conditions)}
        for rule in theory.rules
    ]
    columns: list[DecisionTableColumn] = []
    for name in theory.features:
        if any(name in cells for cells in condition_cells):
            columns.append((format_name(name), [cells.get(name, _WILDCARD) for cells in condition_cells]))
    counts = [
        "\n".join(format_condition(test) for test in rule.conditions if not test.is_atomic) for rule in theory.rules
    ]
    if any(counts):
        columns.append(("also", [text or _WILDCARD for text in counts]))
    return columns


def _format_output_cell(rule: Rule) -> Value:
    output = rule.output
    if output.is_fixed and not output.defers:
        return output.plain
    fills = [
        f"a missing {format_name(term.feature)} counts as {format_number(term.fill)}" for term in output.input_terms
    ]
    return "\n".join([_format_equation_cell(output), *fills])


def _format_equation_cell(output: Output) -> str:
    """Format an equation. With lookups or powers it has one line per part, and refers to the sheet Tables."""
    is_product = isinstance(output, Product)
    if not is_product and not output.input_lookups:
        return str(output)
    sign, noun = ("*", "factor") if is_product else ("+", "amount")
    references = {
        f"{sign} {lookup}": f"{sign} the {noun} for {format_name(lookup.feature)} (sheet Tables)"
        for lookup in output.input_lookups
    }
    return "\n".join(references.get(part, part) for part in output.format_parts())


def _build_statistics_columns(theory: Theory) -> list[DecisionTableColumn]:
    has_classes = theory.schema.classes is not None
    getters: dict[str, Callable[[Rule], Value | None]] = {
        f"{describe_statistics_rows(theory.certificate)} rows": lambda rule: rule.support,
        "fidelity on them": lambda rule: (
            _round_fidelity(rule.fidelity) if has_classes and rule.fidelity is not None else None
        ),
        "mean error on them": lambda rule: rule.figures.mean_error if rule.figures else None,
        "relative error on them": lambda rule: rule.figures.relative_error if rule.figures else None,
        "the model gives": lambda rule: rule.figures.range_text if rule.figures else None,
        "risk on them": lambda rule: str(rule.risk) if rule.risk else None,
    }
    columns: list[DecisionTableColumn] = []
    for heading, get_statistic in getters.items():
        cells = [get_statistic(rule) for rule in theory.rules]
        if any(cell is not None for cell in cells):
            columns.append((heading, ["" if cell is None else cell for cell in cells]))
    return columns


def _round_fidelity(fidelity: float) -> float | None:
    return round(fidelity, 3) if math.isfinite(fidelity) else None


class _ConditionCellWriter(PremiseVisitor[str]):
    """Visitor that formats a condition without its feature's name, which is the column heading."""

    @override
    def visit_interval(self, interval: Interval) -> str:
        lower, upper = interval.endpoints
        if lower and lower == upper:
            return _append_missing_text(interval, f"= {interval.format_threshold(lower.number)}")
        comparisons = []
        if lower:
            comparisons.append(f"{'≥' if lower.closed else '>'} {interval.format_threshold(lower.number)}")
        if upper:
            comparisons.append(f"{'≤' if upper.closed else '<'} {interval.format_threshold(upper.number)}")
        return _append_missing_text(interval, " and ".join(comparisons))

    @override
    def visit_one_of(self, one_of: OneOf) -> str:
        if one_of.single_category is not None:
            return _append_missing_text(one_of, repr(one_of.single_category))
        if one_of.category_range and one_of.category_range != (None, None):
            bounds = [
                f"{sign} {bound!r}"
                for sign, bound in zip("≥≤", one_of.category_range, strict=True)
                if bound is not None
            ]
            return _append_missing_text(one_of, " and ".join(bounds))
        categories_text = ", ".join(map(repr, one_of.values))
        if categories_text and one_of.negated:
            categories_text = f"not {categories_text}" if len(one_of.values) == 1 else f"none of {categories_text}"
        return _append_missing_text(one_of, categories_text)

    @override
    def visit_at_least(self, at_least: AtLeast) -> str:
        return "\n".join([f"at least {at_least.count} of:", *(f"• {member}" for member in at_least.conditions)])


def _append_missing_text(condition: Condition, passing_values: str) -> str:
    if passing_values:
        return f"{passing_values}, or missing" if condition.missing else passing_values
    if condition.admits_values:
        return _WILDCARD if condition.missing else "not missing"
    return "missing" if condition.missing else "never"


def write_rating_tables(book: Workbook, sheet: Worksheet, theory: Theory) -> None:
    write_value(sheet, 0, 0, _RATING_TITLE, book.add_format({"bold": True}))
    write_value(sheet, 1, 0, _RATING_NOTE)
    category_formats = (book.add_format(HEADING_FORMAT), book.add_format(WRAPPED_FORMAT))
    number_formats = (book.add_format(OUTPUT_HEADING_FORMAT | {"align": "right"}), book.add_format({"valign": "top"}))
    first_row = _RATING_FIRST_ROW
    for name in theory.features:
        columns = _build_number_columns(theory, theory.schema[name])
        if not columns:
            continue
        categories = _build_category_column(theory.schema[name])
        for column_index, cells in enumerate([categories, *columns]):
            heading_format, cell_format = number_formats if column_index else category_formats
            for offset, cell in enumerate(cells):
                write_value(sheet, first_row + offset, column_index, cell, cell_format if offset else heading_format)
        sheet.set_column(1, len(columns), _NUMBER_WIDTH)
        first_row += len(categories) + 1
    sheet.set_column(0, 0, _CATEGORY_WIDTH)
    sheet.hide_gridlines(2)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)


def _build_category_column(feature: Feature) -> list[Value]:
    # LibreOffice would show a boolean in these cells as 0 or 1.
    seen = [str(category) if isinstance(category, bool) else category for category in feature.categories]
    unseen = ["(any other)"] if feature.kind == "categorical" else []
    return [format_name(feature.name), *seen, *unseen, "(missing)"]


def _build_number_columns(theory: Theory, feature: Feature) -> list[list[Value]]:
    """Build a column per rule with a lookup on `feature`, aligned with `_build_category_column`."""
    columns: list[list[Value]] = []
    for number, rule in enumerate(theory.rules, 1):
        noun = "factor" if isinstance(rule.output, Product) else "amount"
        for lookup in rule.output.input_lookups:
            if lookup.feature == feature.name:
                entries = dict(lookup.entries)
                seen = [entries.get(category, lookup.other) for category in feature.categories]
                unseen = [lookup.other] if feature.kind == "categorical" else []
                columns.append([f"{noun} in rule {number}", *seen, *unseen, lookup.if_missing])
    return columns


def to_workbook(theory: Theory, n_rows: int = _DEFAULT_FORMULA_ROWS) -> bytes:
    """Return the .xlsx file's content, with formulas for `n_rows` pasted rows."""
    content = io.BytesIO()
    book = xlsxwriter.Workbook(content, {"in_memory": True})
    book.set_properties({"created": _CREATION_TIME})
    rules_sheet = book.add_worksheet("Rules")
    if any(rule.output.input_lookups for rule in theory.rules):
        write_rating_tables(book, book.add_worksheet("Tables"), theory)
    prediction_sheet = book.add_worksheet("Answers")
    lookups_sheet = book.add_worksheet("Lookups")
    lookups_sheet.hide()
    write_decision_table(book, rules_sheet, theory)
    PredictionSheet(theory, LookupSheet(lookups_sheet)).write_sheet(book, prediction_sheet, n_rows)
    book.close()
    return content.getvalue()
