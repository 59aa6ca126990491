"""`Rule`, and the vectorized search for the first rule that matches each row."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import override

import numpy as np

from psyke_ext.errors import TheoryError
from psyke_ext.rules.encoding import Columns, to_float64
from psyke_ext.rules.figures import Figures
from psyke_ext.rules.m_of_n import normalize_premises
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Premise, flatten_conditions
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import set_fields

NO_RULE = -1
_CHUNK_ROW_COUNT = 16_384  # a chunk's columns and masks fit in the CPU cache


@dataclass(frozen=True)
class Rule:
    """A rule that predicts `output` if all of its conditions hold and no earlier rule matches.

    Parameters
    ----------
    conditions : sequence of Interval, OneOf or AtLeast
        Those on one feature are merged into one. A default rule has none.
    output : Label, Constant, Linear, Product or Defer
    support : int, optional
        The number of training rows on which the rule fires.
    fidelity : float, optional
        On those rows, the fraction on which it agrees with the predictor. For regression, one minus its mean squared
        error over the variance of all the predictor's outputs, so the rules average to the theory's R².
    risk : Risk, optional
        On those rows, the predictor's mean probability of the class of interest, and its observed rate.
    figures : Figures, optional
        For regression, on those rows: the rule's `mean_error` and `relative_error`, and the predictor's range from
        `low` to `high`. They are printed in place of the fidelity, and equality ignores them.

    Examples
    --------
    >>> import psyke_ext as px
    >>> rule = px.Rule([px.Interval("age", low=25), px.Interval("age", high=60)], px.Label("grant"))
    >>> print(rule)
    if 25 < age <= 60 then 'grant'
    >>> rule.n_conditions, len(rule.tests)
    (1, 2)
    """

    conditions: tuple[Premise, ...]
    output: Output
    support: int | None = None
    fidelity: float | None = None
    risk: Risk | None = None
    figures: Figures | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        set_fields(
            self,
            conditions=normalize_premises(self.conditions),
            support=None if self.support is None else int(self.support),
            fidelity=None if self.fidelity is None else float(self.fidelity),
        )

    @property
    def features(self) -> tuple[str, ...]:
        """The features that the conditions test."""
        return tuple(dict.fromkeys(name for condition in self.conditions for name in condition.features))

    @property
    def tests(self) -> tuple[Premise, ...]:
        """The conditions, with each two-sided interval as two."""
        return tuple(side for condition in self.conditions for side in condition.split_sides())

    @property
    def n_conditions(self) -> int:
        """The number of conditions. An interval counts once, with one bound or two; each member of an M-of-N counts."""
        return len(flatten_conditions(self.conditions))

    def check_schema(self, schema: Schema) -> None:
        """Raise TheoryError unless the rule uses only the schema's features, categories and classes."""
        if not isinstance(self.output, Output):
            raise TheoryError(
                f"its output must be a Label, Constant, Linear, Product or Defer; got {self.output!r:.60}"
            )
        for name in (*self.features, *self.output.inputs):
            if name not in schema.positions or schema[name].ignored:
                raise TheoryError(f"it uses {name!r}, which is not a feature that rules may use")
        for condition in self.conditions:
            condition.check_schema(schema)
        self.output.check_schema(schema)

    def apply_display_units(self, schema: Schema) -> Rule:
        """Return an equal rule that prints times in their units, and ordered categories in their order."""
        conditions = tuple(condition.apply_display_units(schema) for condition in self.conditions)
        return replace(self, conditions=conditions, output=self.output.apply_category_order(schema))

    def drop_statistics(self) -> Rule:
        """Return the rule without its statistics, which are invalid once the rows on which it fires change."""
        return replace(self, support=None, fidelity=None, risk=None, figures=None)

    @override
    def __str__(self) -> str:
        if not self.conditions:
            return f"otherwise {self.output}"
        return f"if {' and '.join(map(str, self.conditions))} then {self.output}"


def find_first_match(bodies: Sequence[Sequence[Premise]], schema: Schema, columns: Columns, n_rows: int) -> np.ndarray:
    """Return for each row the index of the first body whose premises all hold, or NO_RULE, in shape (n_rows,)."""
    # Rules share many premises, so each distinct one gets an ID and is tested once.
    premise_ids: dict[Premise, int] = {}
    encoded_bodies = [[premise_ids.setdefault(premise, len(premise_ids)) for premise in body] for body in bodies]
    names = dict.fromkeys(name for premise in premise_ids for name in premise.features)

    rule_indices = np.zeros(n_rows, dtype=_select_index_dtype(len(bodies)))
    for start in range(0, n_rows, _CHUNK_ROW_COUNT):
        rows = slice(start, start + _CHUNK_ROW_COUNT)
        chunk = {name: to_float64(name, columns[name][rows]) for name in names}
        failure_masks = [~premise.holds(chunk, schema) for premise in premise_ids]
        _count_skipped_rules(encoded_bodies, failure_masks, rule_indices[rows])
    return rule_indices.astype(np.intp)


def _count_skipped_rules(bodies: list[list[int]], failure_masks: list[np.ndarray], counts: np.ndarray) -> None:
    """Count the rules that each row fails before its first match, which gives its rule index without branching."""
    unmatched = np.ones(len(counts), dtype=bool)
    for body in bodies:
        if not body:  # a default rule matches all remaining rows
            return
        fails_body = failure_masks[body[0]]
        for premise in body[1:]:
            fails_body = fails_body | failure_masks[premise]
        unmatched &= fails_body
        counts += unmatched.view(np.int8)
    counts[unmatched] = NO_RULE


def group_row_indices(groups: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """Return the sorted row indices of each group from 0 to n_groups - 1. Negative groups are skipped."""
    narrow = groups.astype(_select_index_dtype(n_groups))  # numpy sorts narrow integers in linear time
    order = np.argsort(narrow, kind="stable")
    starts = np.searchsorted(narrow[order], np.arange(n_groups + 1, dtype=narrow.dtype)).tolist()
    return [order[starts[group] : starts[group + 1]] for group in range(n_groups)]


def sum_by_group(groups: np.ndarray, n_groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the row count, or the total weight, of each group from 0 to n_groups - 1. NO_RULE is skipped."""
    return np.bincount(groups + 1, weights, minlength=n_groups + 1)[1:]


def _select_index_dtype(max_value: int) -> np.dtype:
    """Return the smallest signed integer dtype that holds `max_value`."""
    return np.min_scalar_type(-max_value - 1)
