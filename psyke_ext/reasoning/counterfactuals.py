"""Best-first search for the cheapest change that gives a row the desired outcome of a theory.

The search starts with a box for each rule that can give the outcome, and always expands the box with the cheapest
point. If an earlier rule fires there with another outcome, the box is replaced by its subboxes in which that rule
fails. No subbox is cheaper than its parent, so the first valid point is optimal. The exported Prolog library
implements the same search; change the two together.
"""

import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import pandas as pd

from psyke_ext.errors import ParameterError
from psyke_ext.reasoning.caveats import TheoryResult
from psyke_ext.reasoning.neighborhood import (
    BoxSolution,
    InfeasibleBoxError,
    Neighborhood,
    NeighborhoodBox,
    find_cheapest_point,
)
from psyke_ext.reasoning.rows import (
    DEFERRED,
    Row,
    apply_changes,
    apply_rules,
    extract_row_values,
    format_changes,
    format_outcome,
    to_native_value,
    to_public_prediction,
    to_single_row_table,
)
from psyke_ext.reasoning.statements import DesiredOutcome, OutcomeLike
from psyke_ext.rules.encoding import Table, get_column_names, locate_columns
from psyke_ext.rules.one_hot import build_one_hot_domains
from psyke_ext.rules.premises import RowValues
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import Predictor, RowLike

MAX_STEPS = 20_000

_DEFERRED_ROW_NOTE = "As it is, the row is left to the model, which may give that outcome with no change."


class _SearchNode(NamedTuple):
    """A box inside rule `rule_index`. Nodes sort by cost, and then by insertion order."""

    cost: float
    serial_number: int
    rule_index: int
    box: NeighborhoodBox
    candidate: BoxSolution


class BestFirstSearch:
    """A search of a neighborhood for the cheapest row to which the rules give the desired outcome."""

    def __init__(self, rules: Sequence[Rule], neighborhood: Neighborhood, desired_outcome: DesiredOutcome) -> None:
        self.rules = rules
        self.neighborhood = neighborhood
        self.desired_outcome = desired_outcome
        self._queue: list[_SearchNode] = []
        self._serial_numbers = itertools.count()

    def find_cheapest_row(self) -> Row | None:
        """Return the optimal row, or None if no row has the outcome."""
        for index, rule in enumerate(self.rules):
            if self.desired_outcome.is_attainable_by(rule.output):
                self._enqueue_boxes(index, self.neighborhood.intersect_tests(rule.tests, self.neighborhood.full_box))
        for _ in range(MAX_STEPS):
            if not self._queue:
                return None
            node = heapq.heappop(self._queue)
            point, subboxes, _ = node.candidate
            if subboxes is not None:
                self._enqueue_boxes(node.rule_index, subboxes)
                continue
            fired_index, prediction = apply_rules(self.rules, point)
            if self.desired_outcome.allow_rounding_error(self.rules[node.rule_index].output).is_satisfied_by(
                prediction
            ):
                return point
            if fired_index is not None and fired_index < node.rule_index:
                uncovered_boxes = self.neighborhood.subtract_tests(self.rules[fired_index].tests, node.box)
                self._enqueue_boxes(node.rule_index, uncovered_boxes)
        raise ParameterError(f"the search exceeded {MAX_STEPS:,} steps; widen wanted, or add features to fixed")

    def _enqueue_boxes(self, rule_index: int, boxes: Iterable[NeighborhoodBox]) -> None:
        output = self.rules[rule_index].output
        desired_outcome = self.desired_outcome.allow_rounding_error(output)
        for box in boxes:
            try:
                candidate = find_cheapest_point(self.neighborhood, box, output, desired_outcome)
            except InfeasibleBoxError:
                continue
            cost = self.neighborhood.compute_cost(candidate.point) + candidate.min_additional_cost
            heapq.heappush(self._queue, _SearchNode(cost, next(self._serial_numbers), rule_index, box, candidate))


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual(TheoryResult):
    """The cheapest changes that give a row the desired outcome.

    Attributes
    ----------
    changes : dict
        The new value of each changed feature; empty if the row has the outcome already.
    cost : float
        A numeric change costs its fraction of the feature's range. A category change costs 1, even across two one-hot
        columns. Filling a missing value costs 1 plus the distance from the midpoint of the range.
    rule : int
        The index in `theory.rules` of the rule that then fires.
    output : class, number or None
        Its prediction; None if the desired outcome is a deferral.
    row : DataFrame or array
        The changed row, as a table of one row.
    wanted : DesiredOutcome
        The class or the range that was requested.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> change = theory.counterfactual({"age": 22}, "grant")
    >>> change.changes, change.rule, change.output
    ({'age': 26}, 0, 'grant')
    """

    changes: dict[str, Any]
    cost: float
    rule: int
    output: Any
    row: Table
    wanted: DesiredOutcome
    _before: RowValues
    _after: RowValues
    _schema: Schema
    _was_deferred: bool = False
    _model_call = "counterfactual(row, wanted)"

    def holds_for(self, predictor: Predictor) -> bool:
        """Return whether the predictor itself gives the desired outcome on the changed row.

        Parameters
        ----------
        predictor : model or callable
            The row must have all the columns that it needs. It is queried for the theory's response, such as a
            probability or the decision at a cut-off.

        Returns
        -------
        bool

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> theory = px.Theory(rules, schema)
        >>> def bank(rows):
        ...     return ["grant" if age > 30 else "deny" for age in rows["age"]]
        >>> theory.counterfactual({"age": 22}, "grant").holds_for(bank)
        False
        """
        from psyke_ext.oracle import Oracle  # loads scikit-learn

        if self.wanted.defers:
            raise ParameterError("holds_for cannot confirm wanted=Defer(), because only rules defer")
        row = self.row
        if isinstance(row, pd.DataFrame):  # the predictor gets its own columns, in their order
            positions = locate_columns(self._schema, row)
            row = row.iloc[:, [positions[name] for name in self._schema.names if name in positions]]
        (prediction,) = Oracle.for_schema(predictor, self._schema).predict(row)
        if self._schema.classes is None and isinstance(prediction, str):
            raise ParameterError(f"predictor must return numbers, as the theory does; got {str(prediction)!r}")
        return self.wanted.is_satisfied_by(prediction)

    @override
    def __str__(self) -> str:
        prediction = DEFERRED if self.wanted.defers else self.output
        outcome = f"{format_outcome(self._schema, prediction)}, by rule {self.rule + 1}"
        if not self.changes:
            return f"No change is needed: {outcome}."
        steps = format_changes(self._schema, self.changes, self._before, self._after)
        advice = f"Change {steps} to get {outcome}."
        return f"{advice}\n{_DEFERRED_ROW_NOTE}" if self._was_deferred else advice


def find_counterfactual(
    theory: Theory, row: RowLike, wanted: OutcomeLike, fixed: Iterable[str] = ()
) -> Counterfactual | None:
    """Implement `Theory.counterfactual`, which documents the parameters."""
    schema = theory.schema
    table = to_single_row_table(row)
    goal = DesiredOutcome.from_schema(schema, wanted)
    fixed_names = [fixed] if isinstance(fixed, str) else fixed
    fixed_features = {schema[str(name)].name for name in fixed_names}  # the schema rejects an unknown name

    before = extract_row_values(schema, table, _get_relevant_features(theory, table))
    neighborhood = Neighborhood(theory, before, fixed_features)
    after = BestFirstSearch(theory.rules, neighborhood, goal).find_cheapest_row()
    if after is None:
        return None

    changes = {name: to_native_value(schema[name], new) for name, new in after.items() if new != before[name]}
    fired_index, prediction = apply_rules(theory.rules, after)
    assert fired_index is not None  # the row has the desired outcome
    _, old_prediction = apply_rules(theory.rules, before)
    changed = apply_changes(table, schema, changes)
    cost = neighborhood.compute_cost(after)
    output = to_public_prediction(prediction)
    was_deferred = old_prediction is DEFERRED
    return Counterfactual(changes, cost, fired_index, output, changed, goal, before, after, schema, was_deferred)


def _get_relevant_features(theory: Theory, table: Table) -> list[str]:
    """Return the features of the rules, and the columns of `table` that share a one-hot group with one."""
    schema = theory.schema
    names = set(theory.features)
    column_names = set(get_column_names(table) if isinstance(table, pd.DataFrame) else schema.names)
    for group in build_one_hot_domains(schema, names):
        names.update(column_names.intersection(group.names))
    return [name for name in schema.names if name in names]
