"""Proof or refutation of a statement about a theory, over all possible rows.

A counterexample is one row, or a pair that differs only in the *varied* features. The search takes each rule, or pair
of rules, whose outputs can refute the statement, and looks for rows on which they fire. With constant outputs, any such
rows refute it. With equations, it tests each box at the rows that maximize the violation. If it finds no
counterexample, the statement is proved.

A pair is a box of a product space that has a second field for each varied feature, above the bits of all features. One
search therefore finds both rows, and they share every other feature by construction.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import override

import pandas as pd

from psyke_ext.errors import ParameterError
from psyke_ext.reasoning.box_search import BitTest, BoxConjunction, BoxSearch, MOfN, OneHotAssignments, SearchRegion
from psyke_ext.reasoning.caveats import TheoryResult
from psyke_ext.reasoning.input_space import FiringRegion, InputSpace, build_firing_regions, compute_contributions
from psyke_ext.reasoning.output_differences import FeatureBlock, OutputDifferenceSearch
from psyke_ext.reasoning.rows import Row, apply_rules, format_feature_value, format_outcome, to_native_value
from psyke_ext.reasoning.statements import (
    UNSEEN_ONLY_NOTE,
    BaseVerdict,
    OutcomeLike,
    PremisesLike,
    Statement,
    VerdictStatus,
)
from psyke_ext.rules.boxes import Box
from psyke_ext.rules.certificate import compute_fingerprint
from psyke_ext.rules.conditions import Interval
from psyke_ext.rules.m_of_n import normalize_premises
from psyke_ext.rules.one_hot import build_enforced_one_hot_domains
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.premises import Condition, flatten_conditions
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.rules.values import format_name
from psyke_ext.type_aliases import ClassLabel

THEORY_CAVEAT = "This is about the theory. The predictor may differ wherever the theory is unfaithful to it."
_PARTIAL_COVERAGE_NOTE = "No row that the rules answer refutes it, but they leave others to the model."
_ALL_DEFERRED_NOTE = "The rules leave all these rows to the model."


class PairSpace:
    """The pairs of possible rows that differ only in the varied features."""

    def __init__(self, space: InputSpace, varied: Sequence[str]) -> None:
        self.space = space
        self.varied_bits = space.get_feature_bits(varied)
        self._shift = space.boxes.n_bits
        self._second_row_bits = self.varied_bits << self._shift
        self.boxes = space.boxes.duplicate_fields(varied)

        groups = []
        for group in space.search.groups:
            groups.append(OneHotAssignments(group.bits, [self._embed_first(assignment) for assignment in group.boxes]))
            if group.bits & self.varied_bits:
                second_boxes = [self._embed_second(assignment) for assignment in group.boxes]
                groups.append(OneHotAssignments(self._shift_varied_bits(group.bits), second_boxes))
        self.search = BoxSearch(self.boxes, groups)

    def _shift_varied_bits(self, bits: Box) -> Box:
        """Move the bits of the varied features to the second row's fields."""
        return (bits & ~self.varied_bits) | ((bits & self.varied_bits) << self._shift)

    def _embed_first(self, box: Box) -> Box:
        return box | self._second_row_bits

    def _embed_second(self, box: Box) -> Box:
        return self._shift_varied_bits(box) | self.varied_bits

    def combine_boxes(self, first: Box, second: Box) -> Box:
        """Return the box of pairs whose rows lie in `first` and `second`."""
        return self._embed_first(first) & self._embed_second(second)

    def split_box(self, box: Box) -> tuple[Box, Box]:
        """Return the box of the first rows and the box of the second rows."""
        first = box & ~self._second_row_bits
        return first, (first & ~self.varied_bits) | (box >> self._shift)

    def duplicate_bits(self, bits: Box) -> Box:
        """Extend a feature mask to the second row's fields."""
        return bits | self._shift_varied_bits(bits)

    def embed_first_region(self, region: SearchRegion) -> SearchRegion:
        """Return the pairs whose first row lies in `region`."""
        excluded = [BoxConjunction(self._embed_first(body.box), body.m_of_ns) for body in region.excluded]
        return SearchRegion(self._embed_first(region.box), region.m_of_ns, excluded)

    def embed_second_region(self, region: SearchRegion) -> SearchRegion:
        """Return the pairs whose second row lies in `region`."""
        excluded = [
            BoxConjunction(self._embed_second(body.box), self._shift_m_of_ns(body.m_of_ns)) for body in region.excluded
        ]
        return SearchRegion(self._embed_second(region.box), self._shift_m_of_ns(region.m_of_ns), excluded)

    def _shift_m_of_ns(self, m_of_ns: tuple[MOfN, ...]) -> tuple[MOfN, ...]:
        def shift_test(test: BitTest) -> BitTest:
            return BitTest(self._shift_varied_bits(test.passing), self._shift_varied_bits(test.failing))

        return tuple(MOfN(min_count, tuple(map(shift_test, tests))) for min_count, tests in m_of_ns)

    def build_nondecreasing_region(self, name: str) -> SearchRegion:
        """Return the pairs in which feature `name` is ordered in both rows and crosses no threshold downward."""
        field = self.space.boxes.fields[name]
        others = self.space.boxes.full_box & ~field.mask
        decreasing_pairs = []
        for position in range(field.shift + 2, field.ordered_mask.bit_length()):
            below = field.ordered_mask & ((1 << position) - 1)
            above = field.ordered_mask & ~below
            decreasing_pairs.append(BoxConjunction(self.combine_boxes(others | above, others | below)))
        present = others | field.ordered_mask
        return SearchRegion(self.combine_boxes(present, present), (), decreasing_pairs)


def get_auxiliary_conditions(statement: Statement) -> tuple[Condition, ...]:
    """Return the conditions that the input space needs beyond those of the rules and of the premises."""
    if not statement.direction or not statement.varied_features:
        return ()
    name = str(statement.feature)
    if len(statement.varied_features) > 1:
        return Interval(name, high=0), Interval(name, low=0)  # the one-hot column is 0, or 1
    return (statement.comparability_condition,)


def find_counterexample(
    statement: Statement, space: InputSpace, firing_regions: Sequence[FiringRegion], names: Sequence[str]
) -> list[Row] | None:
    """Return rows in `firing_regions` that refute `statement`, with the features in `names`, or None."""
    if statement.kind == "then":
        attempts = (_find_refuting_row(statement, firing_region, names) for firing_region in firing_regions)
        return next(([row] for row in attempts if row is not None), None)
    return _PairSearch(statement, space, names).find_pair(firing_regions)


def _find_refuting_row(statement: Statement, firing_region: FiringRegion, names: Sequence[str]) -> Row | None:
    space = firing_region.space
    if firing_region.output is None or not firing_region.has_equation:
        if not statement.is_refuted_by(firing_region.predict_row({})) or firing_region.witness_box is None:
            return None
        return space.build_typical_row(firing_region.witness_box, names)

    def find_refuting_row(box: Box) -> Row | None:
        rows = (
            row
            for sign in (1, -1)
            for row in space.iter_maximizing_rows(box, compute_contributions((sign, firing_region.output)), names)
        )
        return next((row for row in rows if statement.is_refuted_by(firing_region.predict_row(row))), None)

    def may_refute(box: Box) -> bool:
        return find_refuting_row(box) is not None

    relevant_bits = space.get_dependency_bits(firing_region.output.inputs)
    boxes = space.search.iter_candidate_boxes(firing_region.region, may_refute, relevant_bits)
    return next((row for row in map(find_refuting_row, boxes) if row is not None), None)


class _PairSearch:
    """A search for two rows that refute an invariance or monotonicity statement."""

    def __init__(self, statement: Statement, space: InputSpace, names: Sequence[str]) -> None:
        self.statement = statement
        self.space = space
        self.varied = statement.varied_features
        self.shared_features = [name for name in names if name not in self.varied]
        self.pairs = PairSpace(space, self.varied)

    def find_pair(self, firing_regions: Sequence[FiringRegion]) -> list[Row] | None:
        if not self.varied:
            return None
        allowed = self._build_allowed_region()
        embed_first = cache(lambda firing: self.pairs.embed_first_region(firing.region).intersect(allowed))
        embed_second = cache(lambda firing: self.pairs.embed_second_region(firing.region))
        for first, second in self._iter_adjacent_regions(firing_regions):
            if self._may_refute(first, second):
                rows = self._find_rows(first, second, embed_first(first).intersect(embed_second(second)))
                if rows is not None:
                    return rows
        return None

    def _build_allowed_region(self) -> SearchRegion:
        """Return all pairs or, for a monotonicity statement, those in which the feature does not decrease."""
        if not self.statement.direction:
            return SearchRegion(self.pairs.boxes.full_box)
        if len(self.varied) == 1:
            return self.pairs.build_nondecreasing_region(self.varied[0])
        off, on = (self.space.encode_body([condition]).box for condition in get_auxiliary_conditions(self.statement))
        return SearchRegion(self.pairs.combine_boxes(off, on))

    def _iter_adjacent_regions(
        self, firing_regions: Sequence[FiringRegion]
    ) -> Iterator[tuple[FiringRegion, FiringRegion]]:
        """Yield the pairs of rules between which a change of the varied features may move a row.

        A rule's *projection* is its box without conditions on the varied features. `age > 25 and job = 'clerk'` and
        `age <= 25` are adjacent along age, since their projections, `job = 'clerk'` and the full box, intersect.
        """
        by_projection: dict[Box, list[FiringRegion]] = {}
        for candidate in firing_regions:
            if candidate.witness_box is not None:
                by_projection.setdefault(candidate.region.box | self.pairs.varied_bits, []).append(candidate)
        for projection, first_regions in by_projection.items():
            second_regions = [
                candidate
                for other in self.space.boxes.select_intersecting(projection, by_projection)
                for candidate in by_projection[other]
            ]
            yield from ((first, second) for first in first_regions for second in second_regions)

    def _may_refute(self, first: FiringRegion, second: FiringRegion) -> bool:
        """Return False if the pair of rules cannot refute the statement. This requires no search."""
        if first.output == second.output:
            return first.output is not None and self._may_refute_within_rule(first.output)
        # The earlier rule holds for one row and not for the other, so it must test a varied feature.
        earlier = first if len(first.earlier_bodies) < len(second.earlier_bodies) else second
        if not any(name in self.varied for premise in earlier.premises for name in premise.features):
            return False
        if first.has_equation or second.has_equation:
            return True
        return self.statement.is_refuted_by_change(first.predict_row({}), second.predict_row({}))

    def _may_refute_within_rule(self, output: Output) -> bool:
        """Return whether `output` has a slope that violates the statement, or a lookup on a varied feature."""
        if any(lookup.feature in self.varied for lookup in output.input_lookups):
            return True
        contributions = compute_contributions((1, output))
        slopes = [contribution.slope for name, contribution in contributions.items() if name in self.varied]
        if self.statement.direction and len(self.varied) == 1:
            return any(self.statement.direction * slope < 0 for slope in slopes)
        return bool(slopes)

    def _find_rows(self, first: FiringRegion, second: FiringRegion, region: SearchRegion) -> list[Row] | None:
        if first.output is not None and second.output is not None and (first.has_equation or second.has_equation):
            return self._find_equation_rows(first.output, second.output, region)
        box = self.pairs.search.find_box(region)
        if box is None:
            return None
        names = [*self.shared_features, *self.varied]
        return [self.space.build_typical_row(row_box, names) for row_box in self.pairs.split_box(box)]

    def _find_equation_rows(self, first: Output, second: Output, region: SearchRegion) -> list[Row] | None:
        # Each pair of rules comes in both orders, so for "ignores" it is enough to look for a decrease.
        seeks_increase = self.statement.direction < 0
        higher, lower = (second, first) if seeks_increase else (first, second)
        difference_search = OutputDifferenceSearch(self.space, higher, lower, self.statement.tolerance)

        def build_blocks(box: Box) -> list[FeatureBlock]:
            first_box, second_box = self.pairs.split_box(box)
            higher_box, lower_box = (second_box, first_box) if seeks_increase else (first_box, second_box)
            varied_blocks = [
                FeatureBlock(higher_box, self.varied, in_second=False),
                FeatureBlock(lower_box, self.varied, in_first=False),
            ]
            return [FeatureBlock(first_box, self.shared_features), *varied_blocks]

        relevant_bits = self.pairs.duplicate_bits(self.space.get_dependency_bits([*first.inputs, *second.inputs]))
        boxes = self.pairs.search.iter_candidate_boxes(
            region, lambda box: difference_search.may_exceed_tolerance(build_blocks(box)), relevant_bits
        )
        for box in boxes:
            rows = difference_search.find_rows(build_blocks(box))
            if rows is not None:
                return list(reversed(rows) if seeks_increase else rows)
        return None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Verdict(TheoryResult, BaseVerdict):
    """The result of `Theory.check`. It is true if the statement holds for every possible row.

    Attributes
    ----------
    statement : str
    structured_statement : Statement
        The statement as data: its `schema`, `premises`, `kind`, `tolerance` and the other arguments of the check.
    theory_fingerprint : str
        A digest of the checked rules and their response.
    holds : bool
    verdict : {"proved", "refuted", "unknown"}
        It is "unknown" if no prediction refutes the statement, but the rules defer on some rows in its scope.
    counterexample : DataFrame or None
        One row, or two that differ in one feature or one-hot group, ready for `predict`. For "unknown", a deferred row.
    evidence : str
        The description of the counterexample; empty for a proof.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> theory = px.Theory(rules, schema)
    >>> verdict = theory.check(ignores="age")
    >>> verdict.statement, verdict.holds
    ('age never changes loan', False)
    >>> theory.predict(verdict.counterexample).tolist()
    ['grant', 'deny']
    """

    structured_statement: Statement
    theory_fingerprint: str
    _model_call = "check(...)"

    @override
    def __str__(self) -> str:
        return self.with_caveat()  # a proof is never shown without its caveat

    @override
    def _format_result(self) -> str:
        return BaseVerdict.__str__(self)

    @override
    def _get_warning(self) -> str:
        return THEORY_CAVEAT


def check_theory(
    theory: Theory,
    when: PremisesLike = (),
    then: OutcomeLike | None = None,
    *,
    ignores: str | None = None,
    never_falls: str | None = None,
    never_rises: str | None = None,
    order: Sequence[ClassLabel] | None = None,
    tolerance: float = 0.0,
    seen_only: bool = False,
    answered_only: bool = False,
) -> Verdict:
    """Implement `Theory.check`, which documents the parameters."""
    statement = Statement.from_arguments(
        theory.schema,
        when,
        then,
        ignores=ignores,
        never_falls=never_falls,
        never_rises=never_rises,
        order=order,
        tolerance=tolerance,
        seen_only=seen_only,
        answered_only=answered_only,
    )
    return _TheoryProver(theory, statement).compute_verdict()


class _TheoryProver:
    """The check of one statement against one theory."""

    def __init__(self, theory: Theory, statement: Statement) -> None:
        self.theory = theory
        self.schema = theory.schema
        self.statement = statement
        self.premises = normalize_premises(statement.premises)
        premise_features = [condition.feature for condition in flatten_conditions(self.premises)]
        self.tested_features = {*theory.features, *premise_features}
        self.groups = build_enforced_one_hot_domains(self.schema, [*self.tested_features, *statement.varied_features])
        required = self.tested_features.union(*(group.names for group in self.groups))
        self.names = [name for name in self.schema.names if name in required]

    def compute_verdict(self) -> Verdict:
        statement = self.statement
        rule_premises = [premise for rule in self.theory.rules for premise in rule.conditions]
        all_premises = [*self.premises, *get_auxiliary_conditions(statement), *rule_premises]
        is_trivial = statement.kind != "then" and set(statement.varied_features).isdisjoint(self.theory.features)
        searched_regions: list[FiringRegion] = []
        # A counterexample without unseen values is more informative, so those rows are searched first.
        for is_seen in [True] if statement.seen_only else [True, False]:
            space = InputSpace(self.schema, all_premises, is_seen, self.groups)
            space_regions = build_firing_regions(space, self.theory.rules, self.premises)
            in_scope = list(filter(self._is_in_scope, space_regions))
            rows = None if is_trivial else find_counterexample(statement, space, in_scope, self.names)
            if rows is not None:
                return self._build_verdict("refuted", rows, self._describe_counterexample(rows, is_seen))
            searched_regions += space_regions
        return self._build_unrefuted_verdict(searched_regions)

    def _build_verdict(self, status: VerdictStatus, rows: Sequence[Row] = (), evidence: str = "") -> Verdict:
        return Verdict(
            str(self.statement),
            status,
            _build_complete_rows(self.schema, rows) if rows else None,
            evidence,
            structured_statement=self.statement,
            theory_fingerprint=compute_fingerprint(self.theory.rules, self.schema.response),
        )

    def _build_unrefuted_verdict(self, searched_regions: Sequence[FiringRegion]) -> Verdict:
        """Return the verdict if no counterexample exists. Raise ParameterError if the statement is vacuous."""
        statement = self.statement
        if _find_typical_row(searched_regions, ()) is None:
            raise ParameterError("no row meets the conditions in when, so there is nothing to prove")
        has_rows_in_scope = _find_typical_row(filter(self._is_in_scope, searched_regions), ()) is not None
        if statement.answered_only and not has_rows_in_scope:
            raise ParameterError("answered_only=True, but the rules predict no row that meets when")
        deferred_row = _find_typical_row((region for region in searched_regions if region.defers), self.names)
        if deferred_row is None or statement.answered_only or statement.asserts_deferral:
            return self._build_verdict("proved")
        reason = _PARTIAL_COVERAGE_NOTE if has_rows_in_scope else _ALL_DEFERRED_NOTE
        evidence = f"{reason}\n{self._describe_counterexample([deferred_row], is_seen=True)}"
        return self._build_verdict("unknown", [deferred_row], evidence)

    def _is_in_scope(self, firing_region: FiringRegion) -> bool:
        """Return whether the rows of `firing_region` can refute the statement."""
        if firing_region.defers:
            return self.statement.asserts_deferral
        return firing_region.output is not None or not self.statement.answered_only

    def _describe_counterexample(self, rows: list[Row], is_seen: bool) -> str:
        """Describe the values that `rows` share, and then the prediction for each."""
        # An untested one-hot column is displayed only if it is 1.
        displayed = [name for name in self.names if name in self.tested_features or any(row[name] for row in rows)]
        varied = [name for name in displayed if name in self.statement.varied_features and len(rows) > 1]
        shared_values = self._format_values(rows[0], [name for name in displayed if name not in varied])
        lines = [f"Take {shared_values or 'any row'}."]
        for row in rows:
            result = self._format_prediction(row)
            lines.append(f"With {self._format_values(row, varied)}, {result}." if varied else f"Then {result}.")
        if not is_seen:
            lines.append(UNSEEN_ONLY_NOTE)
        return "\n".join(lines)

    def _format_values(self, row: Row, names: Iterable[str]) -> str:
        return ", ".join(
            f"{format_name(name)} = {format_feature_value(self.schema[name], row[name])}" for name in names
        )

    def _format_prediction(self, row: Row) -> str:
        fired_index, prediction = apply_rules(self.theory.rules, row)
        if fired_index is None:
            return "no rule applies"
        return f"rule {fired_index + 1} gives {format_outcome(self.schema, prediction)}"


def _find_typical_row(candidates: Iterable[FiringRegion], names: Sequence[str]) -> Row | None:
    """Return the values of `names` in a typical row of the first non-empty region, or None."""
    for firing_region in candidates:
        if firing_region.witness_box is not None:
            return firing_region.space.build_typical_row(firing_region.witness_box, names)
    return None


def _build_complete_rows(schema: Schema, rows: Sequence[Row]) -> pd.DataFrame:
    """Return `rows` as a frame with every column. Absent features get typical values, and ignored ones None."""
    space = InputSpace(schema, (), seen_only=True)
    typical = dict.fromkeys(schema.names) | space.build_typical_row(space.boxes.full_box, schema.usable)
    records = []
    for row in rows:
        records.append({name: to_native_value(schema[name], value) for name, value in (typical | row).items()})
    return pd.DataFrame(records)
