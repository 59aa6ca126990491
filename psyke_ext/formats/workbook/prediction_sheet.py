"""The sheet whose formulas predict pasted rows.

    A            B      C...             then one column each
    prediction | rule | hidden helpers | note | margin | the pasted table, with its header

The helper cells lie between visible columns, so that copying those down copies the helpers too. References to the
pasted table start in the empty margin, so that they survive when its cells are moved or its columns deleted.

Excel limits a formula to 8,192 characters, 64 levels of nesting and 255 arguments per function, so a long calculation
is spread over helper cells. Formulas are templates, in which `ROW_PLACEHOLDER` stands for the row number.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import override

import pandas as pd
from xlsxwriter.utility import xl_col_to_name

from psyke_ext.errors import TheoryError
from psyke_ext.formats.timestamps import SECONDS_PER_DAY, compute_first_second_above, is_timestamp_feature
from psyke_ext.formats.workbook.cells import (
    HEADING_FORMAT,
    MAX_COLUMNS,
    OUTPUT_HEADING_FORMAT,
    LookupSheet,
    Workbook,
    Worksheet,
    is_numeric_cell_value,
    write_value,
)
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import format_number
from psyke_ext.rules.equations import MAX_EXPONENT, Formula, Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import AtLeast
from psyke_ext.rules.output_base import OutputVisitor
from psyke_ext.rules.outputs import Constant, Defer, Label
from psyke_ext.rules.premises import Condition, PremiseVisitor
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name

ROW_PLACEHOLDER = "@"
_MAX_FORMULA_PARTS = 40
_MAX_FORMULA_LENGTH = 5_000  # leaves room for the enclosing expression

HEADER_ROW = 2  # one-based; the first row has the instruction
_FIRST_HELPER_COLUMN = 2
_MIN_PASTED_COLUMNS = 500
_RULE_CELL = f"$B{ROW_PLACEHOLDER}"
# The pasted table's columns depend on the number of helper cells, so these are substituted last.
_MARGIN_PLACEHOLDER = "<margin>"
_LAST_COLUMN_PLACEHOLDER = "<last>"
_PASTED_ROW = f"${_MARGIN_PLACEHOLDER}{ROW_PLACEHOLDER}:${_LAST_COLUMN_PLACEHOLDER}{ROW_PLACEHOLDER}"
_PASTED_HEADER = f"${_MARGIN_PLACEHOLDER}${HEADER_ROW}:${_LAST_COLUMN_PLACEHOLDER}${HEADER_ROW}"
_PASTE_INSTRUCTION = "Paste a table with its header on the first blue cell, or type under the blue cells."
_TOO_MANY_ROWS_WARNING = (
    "SOME ROWS HAVE NO FORMULAS YET: copy a row's cells under the green headings, and paste them down."
)

UNSEEN_CATEGORY_CODE = 0
_UNIX_EPOCH_SERIAL = 25_569
_MIN_PORTABLE_SERIAL = 61  # 1 March 1900; spreadsheets number the days before it differently
_NUMERIC_TEXT = re.compile(r"0|-?[1-9][0-9]{0,14}|-?(0|[1-9][0-9]{0,6})\.[0-9]{0,7}[1-9]")
EXPECTED_VALUE_DESCRIPTIONS = {
    "numeric": "a number",
    "integer": "a number",
    "boolean": "TRUE or FALSE",
    "categorical": "a category",
    "date": "a date",
    "datetime": "a date with a time, in UTC",
    "time": "a time of day",
    "duration": "a duration such as 1:30:00, or a number of days",
    "period": "a date within the period",
}


class HelperCells:
    """The hidden cells of a row, which hold its inputs and the parts of long formulas."""

    def __init__(self, first_column: int) -> None:
        self.first_column = first_column
        self.formulas: list[str] = []

    def add_formula(self, formula: str) -> str:
        """Put `formula` in a new helper cell, and return the reference to it."""
        column = self.first_column + len(self.formulas)
        self.formulas.append(formula)
        return f"${xl_col_to_name(column)}{ROW_PLACEHOLDER}"

    def build_conjunction(self, tests: Sequence[str]) -> str:
        parts = [batch[0] if len(batch) == 1 else f"AND({','.join(batch)})" for batch in _split_into_batches(tests)]
        if len(parts) > 1:
            return self.build_conjunction([self.add_formula(part) for part in parts])
        return parts[0] if parts else "TRUE"

    def join_terms(self, terms: Sequence[str], operator: str = "+") -> str:
        """Join `terms` with `operator`, evaluated from left to right."""
        first, *others = (operator.join(batch) for batch in _split_into_batches(terms))
        total = first
        for part in others:
            total = f"{self.add_formula(total)}{operator}{part}"
        return total

    def build_if_chain(self, cases: Sequence[tuple[str, str]], otherwise: str) -> str:
        """Build nested IFs that give the result of the first (test, result) pair whose test holds."""
        openings = [f"IF({test},{result}," for test, result in cases]
        formula = otherwise
        for position, batch in enumerate(reversed(list(_split_into_batches(openings)))):
            rest = self.add_formula(formula) if position else formula
            formula = "".join(batch) + rest + ")" * len(batch)
        return formula


def _split_into_batches(parts: Sequence[str]) -> Iterator[list[str]]:
    """Yield consecutive batches of `parts` that each fit in one formula."""
    batch: list[str] = []
    length = 0
    for part in parts:
        part_length = len(part.replace(ROW_PLACEHOLDER, "1048576"))
        if batch and (len(batch) == _MAX_FORMULA_PARTS or length + part_length > _MAX_FORMULA_LENGTH):
            yield batch
            batch = []
            length = 0
        batch.append(part)
        length += part_length
    if batch:
        yield batch


def build_input_formula(feature: Feature, cell: str, lookups: LookupSheet) -> str:
    """Build the formula that encodes a pasted cell as a number, "" if it is missing, or an error if it is invalid.

    A category is encoded as its one-based index, or 0 if it is unseen. A date or a time is encoded in seconds.
    """
    if feature.kind == "categorical":
        is_missing = f"ISBLANK({cell})" if "" in feature.codes else f'{cell}=""'
        return f'IF({is_missing},"",{_build_category_formula(feature, cell, lookups)})'
    if feature.kind == "boolean":
        return f'IF({cell}="","",IF(ISTEXT({cell}),NA(),MATCH({cell}+0,{{0,1}},0)))'
    return f'IF({cell}="","",IF(ISNUMBER({cell}),{_build_number_formula(feature, cell)},NA()))'


def _build_number_formula(feature: Feature, cell: str) -> str:
    """Convert times from fractions of a day, and round away the floating-point error of that representation."""
    if not feature.is_time:
        return cell
    if feature.kind == "duration":
        microseconds = pd.Timedelta(f"1 {feature.unit}") // pd.Timedelta(microseconds=1)
        return f"ROUND({cell}*{SECONDS_PER_DAY}*1000000,0)/{microseconds}"
    if feature.kind == "time":
        return f"IF(AND({cell}>=0,{cell}<1),ROUND({cell}*{SECONDS_PER_DAY},3),NA())"
    return f"IF({cell}>={_MIN_PORTABLE_SERIAL},ROUND(({cell}-{_UNIX_EPOCH_SERIAL})*{SECONDS_PER_DAY},3),NA())"


def _build_category_formula(feature: Feature, cell: str, lookups: LookupSheet) -> str:
    """Match with EXACT, since `=` and MATCH ignore case, and MATCH treats * and ? as wildcards."""
    texts: dict[str, int] = {}
    numbers: dict[float, int] = {}
    for position, category in enumerate(feature.categories, 1):
        if is_numeric_cell_value(category):
            numbers[float(category)] = position
            continue
        texts.setdefault(str(category), position)
        if _NUMERIC_TEXT.fullmatch(str(category)):  # pasting turns the text "2" into a number
            numbers.setdefault(float(category), position)
    as_text = as_number = str(UNSEEN_CATEGORY_CODE)
    if texts:
        as_text = (
            f"SUMPRODUCT(EXACT({lookups.add_values(list(texts))},{cell})*{lookups.add_values(list(texts.values()))})"
        )
    if numbers:
        as_number = (
            f"SUMPRODUCT(({lookups.add_values(list(numbers))}={cell}+0)*{lookups.add_values(list(numbers.values()))})"
        )
    return f"IF(ISTEXT({cell}),{as_text},{as_number})"


class ConditionFormulaWriter(PremiseVisitor[str]):
    def __init__(self, schema: Schema, cells: Mapping[str, str], helper_cells: HelperCells) -> None:
        self.schema = schema
        self.cells = cells
        self.helper_cells = helper_cells

    @override
    def visit_interval(self, interval: Interval) -> str:
        if not interval.thresholds:
            return self._guard_missing_value(interval, _format_boolean(interval.admits_values))
        cell = self.cells[interval.feature]
        return self._guard_missing_value(
            interval,
            self.helper_cells.build_conjunction(
                [cell + comparison for comparison in self._format_comparisons(interval)]
            ),
        )

    def _format_comparisons(self, interval: Interval) -> list[str]:
        feature = self.schema[interval.feature]
        if is_timestamp_feature(feature):
            bounds = {">=": interval.low, "<": interval.high}
            return [
                f"{sign}{compute_first_second_above(feature, bound)}"
                for sign, bound in bounds.items()
                if math.isfinite(bound)
            ]
        # A spreadsheet cannot distinguish 17.999999999999996 from 18, so a closed bound needs >= or <=.
        lower, upper = interval.endpoints
        comparisons = []
        if lower:
            comparisons.append((">=" if lower.closed else ">") + _format_number_literal(lower.number))
        if upper:
            comparisons.append(("<=" if upper.closed else "<") + _format_number_literal(upper.number))
        return comparisons

    @override
    def visit_one_of(self, one_of: OneOf) -> str:
        if not one_of.values:
            return self._guard_missing_value(one_of, _format_boolean(one_of.negated))
        cell = self.cells[one_of.feature]
        codes = self.schema[one_of.feature].codes
        positions = [str(codes[value] + 1) for value in one_of.values]
        if len(positions) == 1:
            return self._guard_missing_value(one_of, f"{cell}{'<>' if one_of.negated else '='}{positions[0]}")
        match = f"MATCH({cell},{{{','.join(positions)}}},0)"
        return self._guard_missing_value(one_of, f"ISNA({match})" if one_of.negated else f"ISNUMBER({match})")

    @override
    def visit_at_least(self, at_least: AtLeast) -> str:
        n_passed = self.helper_cells.join_terms([f"IF({self(member)},1,0)" for member in at_least.conditions])
        return f"{n_passed}>={at_least.count}"

    def _guard_missing_value(self, condition: Condition, test: str) -> str:
        return f"IF(ISNUMBER({self.cells[condition.feature]}),{test},{_format_boolean(condition.missing)})"


class OutputFormulaWriter(OutputVisitor[str | None]):
    """Visitor that builds the formula of a computed output, and None for an output that is looked up."""

    def __init__(
        self, schema: Schema, cells: Mapping[str, str], helper_cells: HelperCells, lookup_sheet: LookupSheet
    ) -> None:
        self.schema = schema
        self.lookup_sheet = lookup_sheet
        self.cells = cells
        self.helper_cells = helper_cells

    @override
    def visit_label(self, label: Label) -> None:
        return None

    @override
    def visit_constant(self, constant: Constant) -> None:
        return None

    @override
    def visit_defer(self, defer: Defer) -> None:
        return None

    @override
    def visit_linear(self, linear: Linear) -> str:
        terms = [
            f"{_format_number_literal(term.coefficient)}*{self._format_imputed_cell(term.feature, term.fill)}"
            for term in linear.terms
        ]
        total = self.helper_cells.join_terms(
            [_format_number_literal(linear.intercept), *terms, *map(self._format_lookup, linear.lookups)]
        )
        return _clip_to_bounds(total, linear)

    @override
    def visit_product(self, product: Product) -> str:
        parts = [_format_number_literal(product.base)]
        if product.factors:
            exponent = self.helper_cells.add_formula(
                self.helper_cells.join_terms([self._format_log_factor(factor) for factor in product.factors])
            )
            limit = _format_number_literal(MAX_EXPONENT)
            parts.append(f"EXP(MIN(MAX({exponent},-{limit}),{limit}))")
        parts += map(self._format_lookup, product.lookups)
        return _clip_to_bounds(self.helper_cells.join_terms(parts, operator="*"), product)

    def _format_imputed_cell(self, feature: str, fill: float) -> str:
        cell = self.cells[feature]
        return f"IF(ISNUMBER({cell}),{cell},{_format_number_literal(fill)})"

    def _format_log_factor(self, factor: Factor) -> str:
        distance = (
            f"{self._format_imputed_cell(factor.feature, factor.origin)}-({_format_number_literal(factor.origin)})"
        )
        return f"LN({_format_number_literal(factor.factor)})*(({distance})/{_format_number_literal(factor.step)})"

    def _format_lookup(self, lookup: Lookup) -> str:
        """Index a list by the category's code. An unseen category has code 0, so its value comes first."""
        cell = self.cells[lookup.feature]
        entries = dict(lookup.entries)
        category_values = [entries.get(category, lookup.other) for category in self.schema[lookup.feature].categories]
        numbers = self.lookup_sheet.add_values([lookup.other, *category_values])
        return f"IF(ISNUMBER({cell}),INDEX({numbers},{cell}+1),{_format_number_literal(lookup.if_missing)})"


def _clip_to_bounds(total: str, formula: Formula) -> str:
    if math.isfinite(formula.low):
        total = f"MAX({total},{_format_number_literal(formula.low)})"
    if math.isfinite(formula.high):
        total = f"MIN({total},{_format_number_literal(formula.high)})"
    return total


def _format_number_literal(number: float) -> str:
    return format_number(number).upper()


def _format_boolean(flag: bool) -> str:
    return "TRUE" if flag else "FALSE"


class PredictionSheet:
    """The formula templates of one row, which `write_sheet` repeats."""

    def __init__(self, theory: Theory, lookups: LookupSheet) -> None:
        self.theory = theory
        self.lookups = lookups
        self.features = [theory.schema[name] for name in theory.features]
        self.helper_cells = HelperCells(_FIRST_HELPER_COLUMN)
        self.helper_headers: list[str] = []  # per input cell, the formula that finds its pasted column
        self.cells = self._add_input_cells()
        self.empty_row_test = f"COUNTA({_PASTED_ROW})=0"
        self.input_error_cell = self.helper_cells.add_formula(self._guard_empty_row(self._build_input_error_formula()))
        # Dragging in LibreOffice leaves hidden cells empty, and they would read as missing values.
        lacks_helpers = f"ISBLANK({self.input_error_cell})"
        self.rule_formula = self._guard_empty_row(
            f'IF(OR({lacks_helpers},{self.input_error_cell}<>""),NA(),{self._build_rule_formula()})'
        )
        self.prediction_formula = f'IF({_RULE_CELL}="","",{self._build_prediction_formula()})'
        note = f'IF({self.input_error_cell}="",{self._build_note_formula()},{self.input_error_cell})'
        self.note_formula = self._guard_empty_row(
            f'IF({lacks_helpers},"copy and paste the formulas; do not drag",{note})'
        )

        self.note_column = _FIRST_HELPER_COLUMN + len(self.helper_cells.formulas)
        self.margin_column = self.note_column + 1
        if self.margin_column + len(self.features) >= MAX_COLUMNS:
            raise TheoryError(f"a workbook has {MAX_COLUMNS:,} columns, and these rules need more")
        n_pasted = max(_MIN_PASTED_COLUMNS, 2 * len(theory.schema.features))
        self.last_column = min(self.margin_column + n_pasted, MAX_COLUMNS - 1)

    def _guard_empty_row(self, formula: str) -> str:
        return f'IF({self.empty_row_test},"",{formula})'

    def _add_input_cells(self) -> dict[str, str]:
        """Add a helper cell per feature, which reads the one pasted column with the feature's name."""
        cells: dict[str, str] = {}
        for feature in self.features:
            is_named = (
                f"EXACT({_PASTED_HEADER},{self.lookups.add_values([feature.name])})*(1-ISBLANK({_PASTED_HEADER}))"
            )
            position = f"SUMPRODUCT({is_named}*COLUMN({_PASTED_HEADER}))-COLUMN(${_MARGIN_PLACEHOLDER}${HEADER_ROW})+1"
            self.helper_headers.append(f"IF(SUMPRODUCT({is_named})=1,{position},NA())")
            header = f"${xl_col_to_name(_FIRST_HELPER_COLUMN + len(cells))}${HEADER_ROW}"
            value = build_input_formula(feature, f"INDEX({_PASTED_ROW},1,{header})", self.lookups)
            cells[feature.name] = self.helper_cells.add_formula(f"IF(ISERROR({header}),NA(),{value})")
        return cells

    def _build_input_error_formula(self) -> str:
        """Build the formula that describes the first invalid input, or gives ""."""
        cases = []
        for feature in self.features:
            cell = self.cells[feature.name]
            name = format_name(feature.name)
            no_column = self.lookups.add_values([f"exactly one column must be headed {name}"])
            invalid_value = self.lookups.add_values([f"{name} must be {EXPECTED_VALUE_DESCRIPTIONS[feature.kind]}"])
            header = cell.replace(ROW_PLACEHOLDER, f"${HEADER_ROW}")
            cases.append((f"ISERROR({cell})", f"IF(ISERROR({header}),{no_column},{invalid_value})"))
        return self.helper_cells.build_if_chain(cases, '""')

    def _build_rule_formula(self) -> str:
        tests = ConditionFormulaWriter(self.theory.schema, self.cells, self.helper_cells)
        bodies = [
            self.helper_cells.build_conjunction([tests(premise) for premise in rule.conditions])
            for rule in self.theory.rules
        ]
        return self.helper_cells.build_if_chain([(body, str(number)) for number, body in enumerate(bodies, 1)], '""')

    def _build_prediction_formula(self) -> str:
        outputs = [rule.output for rule in self.theory.rules]
        equations = OutputFormulaWriter(self.theory.schema, self.cells, self.helper_cells, self.lookups)
        cases = []
        for number, output in enumerate(outputs, 1):
            formula = '""' if output.defers else equations(output)
            if formula:
                cases.append((f"{_RULE_CELL}={number}", formula))
        fixed = [output.plain if output.is_fixed and not output.defers else "" for output in outputs]
        return self.helper_cells.build_if_chain(cases, f"INDEX({self.lookups.add_values(fixed)},N({_RULE_CELL}))")

    def _build_note_formula(self) -> str:
        """Build the formula that explains an absent prediction, and appends the first warning."""
        reasons = [(f'{_RULE_CELL}=""', '"no rule matches"')]
        for number, rule in enumerate(self.theory.rules, 1):
            if rule.output.defers:
                reasons.append((f"{_RULE_CELL}={number}", '"ask the model"'))
        reason = self.helper_cells.build_if_chain(reasons, '""')
        return f'TRIM({reason}&" "&{self.helper_cells.add_formula(self._build_warning_formula())})'

    def _build_warning_formula(self) -> str:
        """Warn of an unseen category or an empty cell, which changes the prediction without being an error."""
        unseen = []
        missing = []
        for feature in self.features:
            cell = self.cells[feature.name]
            name = format_name(feature.name)
            missing.append((f'{cell}=""', self.lookups.add_values([f"(no value in {name})"])))
            if feature.kind == "categorical":
                unseen.append(
                    (f"{cell}={UNSEEN_CATEGORY_CODE}", self.lookups.add_values([f"(unknown category in {name})"]))
                )
        return self.helper_cells.build_if_chain([*unseen, *missing], '""')

    def write_sheet(self, book: Workbook, sheet: Worksheet, n_rows: int) -> None:
        self._write_header(book, sheet)
        formulas = [
            self._resolve_placeholders(formula)
            for formula in (self.prediction_formula, self.rule_formula, *self.helper_cells.formulas, self.note_formula)
        ]
        for row in range(HEADER_ROW, HEADER_ROW + n_rows):
            for column, formula in enumerate(formulas):
                sheet.write_formula(row, column, formula.replace(ROW_PLACEHOLDER, str(row + 1)), None, "")

    def _resolve_placeholders(self, formula: str) -> str:
        formula = formula.replace(_MARGIN_PLACEHOLDER, xl_col_to_name(self.margin_column))
        return formula.replace(_LAST_COLUMN_PLACEHOLDER, xl_col_to_name(self.last_column))

    def _write_header(self, book: Workbook, sheet: Worksheet) -> None:
        header = HEADER_ROW - 1
        sheet.write_formula(
            0,
            0,
            self._resolve_placeholders(_build_instruction_formula()),
            book.add_format({"italic": True}),
            _PASTE_INSTRUCTION,
        )
        heading = book.add_format(OUTPUT_HEADING_FORMAT)
        write_value(sheet, header, 0, self.theory.schema.output_text, heading)
        write_value(sheet, header, 1, "rule", heading)
        write_value(sheet, header, self.note_column, "note", heading)
        for index, formula in enumerate(self.helper_headers):
            position = index + 2  # the margin is 1; LibreOffice trusts a stored result when it opens a file
            sheet.write_formula(
                header, _FIRST_HELPER_COLUMN + index, self._resolve_placeholders(formula), None, position
            )

        heading = book.add_format(HEADING_FORMAT)
        for column, feature in enumerate(self.features, self.margin_column + 1):
            write_value(sheet, header, column, feature.name, heading)
        left = book.add_format({"align": "left"})
        sheet.set_column(self.margin_column + 1, self.margin_column + max(len(self.features), 1), 19, left)
        sheet.set_column(0, 0, 18, left)
        sheet.set_column(1, 1, 6, left)
        sheet.set_column(_FIRST_HELPER_COLUMN, self.note_column - 1, None, None, {"hidden": True})
        sheet.set_column(self.note_column, self.note_column, 36)
        sheet.set_column(self.margin_column, self.margin_column, 1)
        sheet.freeze_panes(HEADER_ROW, self.margin_column + 1)
        sheet.set_selection(header, self.margin_column + 1, header, self.margin_column + 1)


def _build_instruction_formula() -> str:
    """Build the instruction, which becomes a warning if rows are pasted below the last formula."""
    table = f"${_MARGIN_PLACEHOLDER}:${_LAST_COLUMN_PLACEHOLDER}"
    last_row = f"COUNTA($B:$B)+{HEADER_ROW - 1}"
    n_covered = (
        f"COUNTA(${_MARGIN_PLACEHOLDER}$1:INDEX(${_LAST_COLUMN_PLACEHOLDER}:${_LAST_COLUMN_PLACEHOLDER},{last_row}))"
    )
    return f'IF(COUNTA({table})>{n_covered},"{_TOO_MANY_ROWS_WARNING}","{_PASTE_INSTRUCTION}")'
