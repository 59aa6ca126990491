"""Satisfiability search for a row that satisfies some conjunctions and violates others.

The rows on which a rule fires form such a *region*: inside the rule's body and outside the body of each earlier rule.
Enumerating a region can take millions of disjoint boxes, but finding one box in it usually takes a few steps.

The algorithm is DPLL on boxes. Each excluded body is a clause, whose *literals* are its tests that the current box can
still fail. A clause with no literal is a conflict. A unit clause narrows the box: inside `age > 25 and job = 'clerk'`,
excluding `age > 40 and job = 'clerk'` leaves `25 < age <= 40`. At a fixpoint, the search branches on a literal of the
shortest clause, and backtracks on failure.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from psyke_ext.errors import TheoryError
from psyke_ext.rules.boxes import Box, BoxSpace

# The problem is NP-complete, so the search needs a limit. One step examines one body.
MAX_STEPS = 2_000_000
_STEPS_PER_EQUATION = 300  # the approximate cost of evaluating equations on a box


class BitTest(NamedTuple):
    """A condition, as the atoms of its feature that pass and the atoms that fail."""

    passing: Box
    failing: Box


class MOfN(NamedTuple):
    """The constraint that at least `min_count` of `tests` pass."""

    min_count: int
    tests: tuple[BitTest, ...]

    def negate(self) -> MOfN:
        swapped = tuple(BitTest(test.failing, test.passing) for test in self.tests)
        return MOfN(len(self.tests) - self.min_count + 1, swapped)

    def restrict_to_box(self, box: Box) -> MOfN:
        """Return the residual constraint on the tests that `box` leaves undecided."""
        min_count = self.min_count
        open_tests = []
        for test in self.tests:
            if not box & test.failing:
                min_count -= 1
            elif box & test.passing:
                open_tests.append(test)
        return self if len(open_tests) == len(self.tests) else MOfN(min_count, tuple(open_tests))

    @property
    def slack(self) -> int:
        """The number of tests that may fail; negative if the constraint is unsatisfiable."""
        return len(self.tests) - self.min_count


class BoxConjunction(NamedTuple):
    """A conjunction, as the box of its atomic conditions and its M-of-N constraints."""

    box: Box
    m_of_ns: tuple[MOfN, ...] = ()


class SearchRegion(NamedTuple):
    """The rows that lie in `box`, satisfy `m_of_ns`, and satisfy no body in `excluded`."""

    box: Box
    m_of_ns: tuple[MOfN, ...] = ()
    excluded: Sequence[BoxConjunction] = ()

    def intersect(self, other: SearchRegion) -> SearchRegion:
        return SearchRegion(self.box & other.box, self.m_of_ns + other.m_of_ns, [*self.excluded, *other.excluded])


class OneHotAssignments:
    """The valid assignments of a one-hot group, each as a box that leaves other features unconstrained."""

    def __init__(self, bits: Box, boxes: Sequence[Box]) -> None:
        self.bits = bits
        self.boxes = boxes
        self._cache: dict[Box, Box] = {}

    def narrow_box(self, box: Box) -> Box:
        """Remove the group's atoms that no assignment inside `box` uses. Return 0 if no assignment remains."""
        group_atoms = box & self.bits
        if group_atoms not in self._cache:
            reachable_atoms = 0
            for assignment in self.boxes:
                if not assignment & self.bits & ~group_atoms:
                    reachable_atoms |= assignment
            self._cache[group_atoms] = reachable_atoms
        return box & self._cache[group_atoms]


class BoxSearch:
    """A solver for the regions of one space, in which each one-hot group has a valid assignment."""

    def __init__(self, space: BoxSpace, groups: Sequence[OneHotAssignments] = ()) -> None:
        self.space = space
        self.groups = groups
        self._grouped_bits = sum(group.bits for group in groups)
        self._missing_bits = sum(field.missing_bit for field in space.fields.values())
        self._remaining_steps = MAX_STEPS

    def find_box(self, region: SearchRegion) -> Box | None:
        """Return a contiguous box inside `region`, or None if the region is empty."""
        self._reset_step_budget(region)
        return next(self._iter_boxes(region, []), None)

    def iter_candidate_boxes(
        self, region: SearchRegion, is_candidate: Callable[[Box], bool], relevant_bits: Box
    ) -> Iterator[Box]:
        """Yield boxes in `region` until they cover every candidate row. The caller stops at the first that it accepts.

        This supports queries on equations. `is_candidate` must be true of a box if it is true of any box inside it,
        and may depend only on `relevant_bits`. A rejected box is widened as far as it remains a non-candidate and is
        then excluded, so that one evaluation prunes many boxes.
        """
        propagated = self.propagate_constraints(region)
        if propagated is None:
            return
        rejected: list[BoxConjunction] = []
        for box in self._iter_boxes(propagated, rejected):
            yield box
            if not rejected and not is_candidate(propagated.box):
                return
            widened = self._widen_box(box | (propagated.box & ~relevant_bits), propagated.box, is_candidate)
            rejected.append(BoxConjunction(widened))

    def _widen_box(self, box: Box, limit: Box, is_candidate: Callable[[Box], bool]) -> Box:
        """Extend `box` within `limit` for as long as `is_candidate` remains false."""
        for field in self.space.fields.values():
            for wider in self.space.list_extensions(box, field):
                wider = box | (wider & limit)
                if wider != box:
                    self._consume_steps(_STEPS_PER_EQUATION)
                    if not is_candidate(wider):
                        box = wider
        return box

    def _iter_boxes(self, region: SearchRegion, rejected: list[BoxConjunction]) -> Iterator[Box]:
        """Yield boxes depth first. Before resuming, the caller appends a body that covers the box to `rejected`."""
        pending = [(region, 0)]  # each with the number of rejected bodies that it already excludes
        while pending:
            region, n_excluded = pending.pop()
            if n_excluded < len(rejected):
                region = region._replace(excluded=[*region.excluded, *rejected[n_excluded:]])
                n_excluded = len(rejected)
            propagated = self._propagate_to_fixpoint(region)
            if propagated is None:
                continue
            if propagated.excluded or propagated.m_of_ns:
                first, second = self._split_region(propagated)
                pending += [(second, n_excluded), (first, n_excluded)]
            else:
                # A one-hot group is read only through its assignments, so its atoms need not be contiguous.
                yield self.space.select_largest_contiguous_box(propagated.box) | (propagated.box & self._grouped_bits)
                pending.append((propagated, n_excluded))

    def propagate_constraints(self, region: SearchRegion) -> SearchRegion | None:
        """Return an equivalent region after unit propagation, or None on a conflict.

        Only undecided M-of-N constraints and bodies remain. The body with the fewest literals comes first.
        """
        self._reset_step_budget(region)
        return self._propagate_to_fixpoint(region)

    def _propagate_to_fixpoint(self, region: SearchRegion) -> SearchRegion | None:
        while True:
            box, m_of_ns = self._propagate_m_of_ns(region.box, region.m_of_ns)
            for group in self.groups:
                box = group.narrow_box(box)
            if self.space.is_empty(box):
                return None
            narrowed = self._propagate_exclusions(SearchRegion(box, m_of_ns, region.excluded))
            if narrowed is None or (narrowed.box == region.box and len(narrowed.m_of_ns) == len(m_of_ns)):
                return narrowed
            region = narrowed

    def _propagate_m_of_ns(self, box: Box, m_of_ns: tuple[MOfN, ...]) -> tuple[Box, tuple[MOfN, ...]]:
        """Return `box` narrowed by the forced tests, and the undecided constraints. The box is 0 on a conflict."""
        undecided = []
        for m_of_n in m_of_ns:
            self._consume_steps(len(m_of_n.tests))
            residual = m_of_n.restrict_to_box(box)
            if residual.min_count <= 0 or residual in undecided:
                continue
            if residual.slack < 0 or residual.negate() in undecided:
                return 0, ()
            if residual.slack > 0:
                undecided.append(residual)
                continue
            for test in residual.tests:
                box &= ~test.failing
        return box, tuple(undecided)

    def _propagate_exclusions(self, region: SearchRegion) -> SearchRegion | None:
        """Run one pass of unit propagation over the excluded bodies."""
        self._consume_steps(len(region.excluded))
        ones = self.space.ones
        guards = self.space.guards
        box, required, excluded = region
        undecided: list[BoxConjunction] = []
        min_literal_count = 0
        shortest_index = 0
        for body in excluded:
            if ((box & body.box) + ones) & guards != guards:  # `is_empty`, inlined
                continue
            literal_guards = ((box & ~body.box) + ones) & guards  # one bit for each feature that can violate the body
            n_literals = literal_guards.bit_count()
            if body.m_of_ns:
                open_m_of_ns = self._get_undecided_m_of_ns(body, box, required)
                if open_m_of_ns is None:
                    continue
                body = BoxConjunction(body.box, open_m_of_ns)
                n_literals += len(open_m_of_ns)
            if n_literals == 0:
                return None
            if n_literals > 1:
                if not undecided or n_literals < min_literal_count:
                    min_literal_count = n_literals
                    shortest_index = len(undecided)
                undecided.append(body)
            elif literal_guards:
                box &= ~(body.box & self.space.get_field_mask(literal_guards))
            else:
                required += (body.m_of_ns[0].negate(),)
        if shortest_index:
            undecided.insert(0, undecided.pop(shortest_index))
        return SearchRegion(box, required, undecided)

    def _get_undecided_m_of_ns(
        self, body: BoxConjunction, box: Box, required: tuple[MOfN, ...]
    ) -> tuple[MOfN, ...] | None:
        """Return the M-of-N constraints of `body` that can still fail, or None if one must fail."""
        undecided = []
        for m_of_n in body.m_of_ns:
            self._consume_steps(len(m_of_n.tests))
            residual = m_of_n.restrict_to_box(box)
            # The rules of a tree share their M-of-Ns, so `required` often contains the residual.
            if residual.min_count <= 0 or residual in required:
                continue
            if residual.slack < 0 or (required and residual.negate() in required):
                return None
            undecided.append(residual)
        return tuple(undecided)

    def _split_region(self, region: SearchRegion) -> tuple[SearchRegion, SearchRegion]:
        """Split a propagated region on one test. Return the more promising branch first."""
        box, required, excluded = region
        if required:
            test = min(required, key=lambda m_of_n: m_of_n.slack).tests[0]
        elif box & ~excluded[0].box:
            test = self._select_branching_test(box, excluded)
        else:
            m_of_n = excluded[0].m_of_ns[0]
            return SearchRegion(box, (m_of_n.negate(),), excluded), SearchRegion(box, (m_of_n,), excluded)
        passing_box, failing_box = box & ~test.failing, box & ~test.passing
        return SearchRegion(passing_box, required, excluded), SearchRegion(failing_box, required, excluded)

    def _select_branching_test(self, box: Box, excluded: Sequence[BoxConjunction]) -> BitTest:
        """Return the literal of the first body that also violates the most other bodies."""
        self._consume_steps(len(excluded))
        body = excluded[0]
        outside = box & ~body.box
        preferred = outside & ~self._missing_bits or outside  # a row without missing values is more typical
        literals = [BitTest(mask & outside, mask & body.box) for mask in self.space.iterate_field_masks(preferred)]
        return max(literals, key=lambda test: sum(not test.passing & other.box for other in excluded))

    def _reset_step_budget(self, region: SearchRegion) -> None:
        # On a grid with thousands of cells, excluding one cell can examine all the others.
        self._remaining_steps = max(MAX_STEPS, len(region.excluded) ** 2)

    def _consume_steps(self, n_steps: int) -> None:
        self._remaining_steps -= n_steps
        if self._remaining_steps < 0:
            raise TheoryError(
                f"the search exceeded {MAX_STEPS:,} steps because the rules overlap in too many ways; "
                "restrict the rows with `when`, or extract fewer rules with max_rules"
            )
