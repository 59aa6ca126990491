"""Exact algebra on hypercubes, for simplifying, partitioning and proving.

The thresholds and categories that some conditions mention split each feature into finitely many *atoms*. A box is one
Python integer with a bit for every atom of every feature, so intersection is `&` and containment is one more operation.

Each feature has a *field* of bits, with a spare *guard* bit above it. With `age` split at 30 and 60, and the
categories 'a' and 'b' of `job`, the box `age > 30 and job = 'a'` is, from the highest bit down:

    |       job                            |       age                                 |
    | guard | unseen | 'b' | 'a' | missing | guard | over 60 | 30-60 | to 30 | missing |
    |   0   |   0    |  0  |  1  |    0    |   0   |    1    |   1   |   0   |    0    |

A box is empty if any of its fields is. The numeric atoms of a box may have *holes*, such as "to 30 or over 60"; it can
be written as conditions only if it has none. Ordered categories can have holes too, and are then written as a set.
"""

import bisect
import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, override

from psyke_ext.errors import TheoryError
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.features import Feature
from psyke_ext.rules.m_of_n import MAX_BOX_COUNT, AtLeast, check_box_count, expand_to_dnf
from psyke_ext.rules.premises import Condition, Premise, PremiseVisitor, flatten_conditions, select_atomic_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema

type Box = int
_MAX_COVER_STEPS = 20_000  # deciding coverage is exponential in the worst case


@dataclass(frozen=True)
class BitField(PremiseVisitor[int]):
    """One feature's bits. Calling it with a condition returns the atoms that pass, except the missing value.

    Attributes
    ----------
    feature : Feature
    edges : tuple of float
        For a number, the bounds of its atoms, from minus to plus infinity.
    shift : int
        The position of its lowest bit, which is the missing value's.
    width : int
        The number of its bits, without the guard.
    mask : Box
        Its atoms that exist, shifted to their position in a box.
    """

    feature: Feature
    edges: tuple[float, ...]
    shift: int
    width: int
    mask: Box

    @property
    def missing_bit(self) -> Box:
        return 1 << self.shift

    @property
    def values_mask(self) -> Box:
        """`mask` without the missing value."""
        return self.mask & ~self.missing_bit

    @property
    def ordered_mask(self) -> Box:
        """The ordered atoms: those of a number, or the known ones of ordered categories. Otherwise 0."""
        if self.feature.ordered:
            return ((1 << len(self.feature.categories)) - 1) << (self.shift + 1)
        return self.values_mask if self.feature.is_number else 0

    def get_atom(self, value: Any) -> Box:
        """Return the bit of a number or a known category."""
        index = bisect.bisect_left(self.edges, value) - 1 if self.feature.is_number else self.feature.codes[value]
        return 1 << (self.shift + 1 + index)

    @override
    def visit_interval(self, interval: Interval) -> int:
        if not interval.admits_values:
            return 0
        return (1 << self.edges.index(interval.high)) - (1 << self.edges.index(interval.low))

    @override
    def visit_one_of(self, one_of: OneOf) -> int:
        listed = sum(1 << self.feature.codes[value] for value in one_of.values)
        all_values = (1 << (self.width - 1)) - 1
        return all_values - listed if one_of.negated else listed

    @override
    def visit_at_least(self, at_least: AtLeast) -> NoReturn:
        raise TheoryError(f"'{at_least}' is not one hypercube")


class BoxSpace:
    """The atoms of some conditions, and the operations on boxes of them.

    With `seen_only`, the space excludes what was not seen in training: unseen categories, and missing values in
    features that had none. Boxes may then be rewritten in ways that change the prediction there.

    Attributes
    ----------
    fields : dict of str to BitField
        One for each feature that a condition tests, in column order.
    full_box : Box
        The box of every row.
    ones, guards : int
        Every bit but the guards, and the guards.
    """

    def __init__(self, schema: Schema, conditions: Iterable[Condition], seen_only: bool = False) -> None:
        edges: dict[str, set[float]] = {}
        for condition in conditions:
            edges.setdefault(condition.feature, {-math.inf, math.inf}).update(condition.thresholds)
        self.seen_only = seen_only
        fields = {}
        shift = 0
        for name in sorted(edges, key=schema.positions.__getitem__):
            fields[name] = self._build_field(schema[name], tuple(sorted(edges[name])), shift)
            shift += fields[name].width + 1
        self._set_fields(fields)

    def _set_fields(self, fields: dict[str, BitField]) -> None:
        self.fields = fields
        self.ones = sum(((1 << field.width) - 1) << field.shift for field in fields.values())
        self._mask_by_guard = {1 << (field.shift + field.width): field.mask for field in fields.values()}
        self.guards = sum(self._mask_by_guard)
        self.full_box: Box = sum(self._mask_by_guard.values())
        self._ordered_bits = sum(field.ordered_mask for field in fields.values())
        self._condition_cache: dict[tuple[int, Box], Condition] = {}

    @property
    def n_bits(self) -> int:
        """The length of a box, guards included."""
        return self.guards.bit_length()

    def duplicate_fields(self, names: Iterable[str]) -> BoxSpace:
        """Return a space with a second field, shifted by `n_bits`, for each of `names` that has a field."""
        fields = dict(self.fields)
        for name in names:
            if name in self.fields:
                field = self.fields[name]
                duplicate_name = name
                while duplicate_name in fields:
                    duplicate_name += "'"
                fields[duplicate_name] = replace(field, shift=field.shift + self.n_bits, mask=field.mask << self.n_bits)
        extended = copy.copy(self)
        extended._set_fields(fields)
        return extended

    def get_field_mask(self, guard: int) -> Box:
        """Return the atoms of the field whose guard bit is `guard`."""
        return self._mask_by_guard[guard]

    def iterate_field_masks(self, bits: Box) -> Iterator[Box]:
        """Yield the atoms of each field that has any of `bits`, from the lowest field up."""
        guards = (bits + self.ones) & self.guards
        while guards:
            guard = _get_lowest_bit(guards)
            yield self._mask_by_guard[guard]
            guards ^= guard

    def _build_field(self, feature: Feature, edges: tuple[float, ...], shift: int) -> BitField:
        if feature.is_number:
            n_values = len(edges) - 1
        elif feature.kind == "categorical" and not self.seen_only:
            n_values = len(feature.categories) + 1  # and one for all unseen categories
        else:
            n_values = len(feature.categories)
        can_be_missing = feature.missing or not self.seen_only
        atoms = (((1 << n_values) - 1) << 1) | can_be_missing
        return BitField(feature, edges, shift, n_values + 1, atoms << shift)

    def build_box(self, conditions: Iterable[Condition]) -> Box:
        """Return the box of a conjunction, whose thresholds must be among those of the space."""
        box = self.full_box
        for condition in conditions:
            field = self.fields[condition.feature]
            atoms = (condition.accept(field) << 1) | condition.missing
            box &= ~field.mask | (atoms << field.shift)
        return box

    def to_conditions(self, box: Box) -> tuple[Condition, ...]:
        """Return the conjunction for a box with no holes."""
        return tuple(self.to_condition(field, box) for field in self.fields.values() if field.mask & ~box)

    def to_condition(self, field: BitField, box: Box) -> Condition:
        """Return the condition that `box` imposes on one feature, with any holes filled."""
        key = (field.shift, box & field.mask)
        if key not in self._condition_cache:
            self._condition_cache[key] = self._build_condition(field, box)
        return self._condition_cache[key]

    def _build_condition(self, field: BitField, box: Box) -> Condition:
        feature = field.feature
        missing = bool(box & field.mask & field.missing_bit)
        atoms = (box & field.mask) >> (field.shift + 1)
        if feature.is_number:
            first = max(_get_lowest_bit(atoms).bit_length() - 1, 0)
            return Interval.on(feature, field.edges[first], field.edges[atoms.bit_length()], missing)
        codes = {code for code in feature.codes.values() if (atoms >> code) & 1}
        if self.seen_only or feature.kind == "boolean":  # there is no unseen atom to determine `negated`
            return OneOf.from_codes(feature, codes | {MISSING_CODE} if missing else codes)
        admits_unseen = bool(atoms >> len(feature.categories))
        listed = tuple(value for value, code in feature.codes.items() if (code in codes) != admits_unseen)
        order = feature.categories if feature.ordered else ()
        return OneOf(feature.name, listed, admits_unseen, missing, order=order)

    def is_empty(self, box: Box) -> bool:
        """Return whether `box` contains no row."""
        # Adding all ones to a field carries into the guard bit above it unless the field is zero.
        return (box + self.ones) & self.guards != self.guards

    def select_intersecting(self, box: Box, others: Iterable[Box]) -> list[Box]:
        """Return the boxes in `others` that intersect `box`."""
        ones = self.ones
        guards = self.guards
        return [other for other in others if ((box & other) + ones) & guards == guards]  # `is_empty`, inlined

    def subtract(self, box: Box, other: Box) -> Iterator[Box]:
        """Yield disjoint boxes, possibly with holes, that partition `box` minus `other`. The two must intersect."""
        for mask in self.iterate_field_masks(box & ~other):
            outside = box & mask & ~other
            yield (box & ~mask) | outside
            box &= ~outside

    def is_covered(self, box: Box, others: Sequence[Box]) -> bool:
        """Return whether the union of `others` is proved to contain `box` within `_MAX_COVER_STEPS`."""
        pending = [(box, others)]
        for _ in range(_MAX_COVER_STEPS):
            if not pending:
                return True
            region, candidates = pending.pop()
            overlapping = self.select_intersecting(region, candidates)
            if any(not region & ~other for other in overlapping):
                continue
            if not overlapping or region & ~_compute_union(overlapping):  # some atom of the region is in none of them
                return False
            largest = max(overlapping, key=lambda other: (other & region).bit_count())
            pending += [(remainder, overlapping) for remainder in self.subtract(region, largest)]
        return False

    def compute_hull(self, box: Box) -> Box:
        """Return `box` with its holes filled."""
        for field in self.fields.values():
            atoms = box & field.mask & self._ordered_bits
            if atoms:
                box |= (1 << atoms.bit_length()) - _get_lowest_bit(atoms)  # every bit from the lowest to the highest
        return box

    def has_holes(self, box: Box) -> bool:
        """Return whether the ordered atoms of some field are not contiguous."""
        atoms = box & self._ordered_bits
        run_count = (atoms & ~(atoms << 1)).bit_count()  # the lowest bit of each
        field_count = ((atoms + self.ones) & self.guards).bit_count()
        return run_count > field_count

    def _iterate_field_runs(self, box: Box) -> Iterator[tuple[BitField, list[Box]]]:
        """Yield each field with holes, and its runs of contiguous atoms."""
        if self.has_holes(box):
            for field in self.fields.values():
                runs = _split_bit_runs(box & field.mask & self._ordered_bits)
                if len(runs) > 1:
                    yield field, runs

    def count_contiguous_boxes(self, box: Box) -> int:
        """Count the boxes that `split_at_holes` would return."""
        return math.prod(len(runs) for _, runs in self._iterate_field_runs(box))

    def split_at_holes(self, box: Box) -> list[Box]:
        """Partition `box` into boxes with no holes."""
        parts = [box]
        if not self.has_holes(box):
            return parts
        for field, runs in self._iterate_field_runs(box):
            runs[0] |= box & field.mask & ~field.ordered_mask
            parts = [(part & ~field.mask) | run for part in parts for run in runs]
        return parts

    def select_largest_contiguous_box(self, box: Box) -> Box:
        """Return `box` with each ordered field restricted to its longest run of atoms."""
        for field, runs in self._iterate_field_runs(box):
            box = (box & ~field.values_mask) | max(runs, key=int.bit_count)
        return box

    def list_extensions(self, box: Box, field: BitField) -> list[Box]:
        """Return `box` extended in `field` by all atoms, by those above, by those below, and by the missing one."""
        values = field.ordered_mask or field.values_mask
        atoms = box & values
        below = values & (_get_lowest_bit(atoms) - 1)
        above = values & ~atoms & ~below
        return [box | added_atoms for added_atoms in (field.mask, above, below, field.mask & ~values)]

    def list_generalizations(self, box: Box, field: BitField) -> list[Box]:
        """Return `box` without its condition on `field`, and without each bound of a two-sided interval."""
        if not field.mask & ~box:
            return []
        generalizations = [box | field.mask]
        ordered_atoms = field.mask & self._ordered_bits
        atoms = box & ordered_atoms
        if atoms:
            below = ordered_atoms & (_get_lowest_bit(atoms) - 1)
            above = ordered_atoms & ~atoms & ~below
            if below and above:
                generalizations += [box | below, box | above]
        return generalizations


def _get_lowest_bit(bits: int) -> int:
    """Return the lowest set bit: 0b0100 for 0b1100."""
    return bits & -bits


def _split_bit_runs(bits: int) -> list[int]:
    """Return the runs of contiguous ones, from the lowest up: 0b0011 and 0b1000 for 0b1011."""
    runs = []
    while bits:
        higher = bits & (bits + _get_lowest_bit(bits))  # the carry clears the lowest run
        runs.append(bits ^ higher)
        bits = higher
    return runs


def _compute_union(boxes: list[Box]) -> Box:
    union = 0
    for box in boxes:
        union |= box
    return union


def build_box_space(rules: Sequence[Rule], schema: Schema, seen_only: bool = False) -> BoxSpace:
    """Return the space in which every condition of `rules` is a box."""
    return BoxSpace(schema, flatten_conditions(premise for rule in rules for premise in rule.conditions), seen_only)


def has_overlap(rules: Sequence[Rule], schema: Schema) -> bool:
    """Return whether some row satisfies two rules, ignoring their M-of-N conditions."""
    space = build_box_space(rules, schema)
    boxes = [space.build_box(select_atomic_conditions(rule.conditions)) for rule in rules]
    return any(space.select_intersecting(box, boxes[:index]) for index, box in enumerate(boxes))


def make_rules_disjoint(rules: Sequence[Rule], schema: Schema) -> list[Rule]:
    """Split each rule into the hypercubes on which it fires. A rule that is not split keeps its statistics."""
    space = build_box_space(rules, schema)
    disjoint_rules = []
    for rule, boxes in zip(rules, compute_firing_boxes(space, [rule.conditions for rule in rules]), strict=True):
        template = rule if len(boxes) == 1 else rule.drop_statistics()
        disjoint_rules += [replace(template, conditions=space.to_conditions(box)) for box in boxes]
    return disjoint_rules


def compute_firing_boxes(space: BoxSpace, bodies: Sequence[Sequence[Premise]]) -> list[list[Box]]:
    """Return for each of the ordered `bodies` disjoint boxes that partition the region where it matches first."""
    regions = []
    earlier_boxes: list[Box] = []
    box_count = 0
    for body in bodies:
        body_boxes = [box for box in map(space.build_box, expand_to_dnf(body)) if not space.is_empty(box)]
        disjoint_boxes: list[Box] = []
        for box in body_boxes:
            disjoint_boxes += _subtract_boxes(space, box, earlier_boxes, box_count + len(disjoint_boxes))
        earlier_boxes += body_boxes
        regions.append(normalize_boxes(space, disjoint_boxes))
        box_count += len(regions[-1])
        check_box_count(box_count)
    return regions


def _subtract_boxes(space: BoxSpace, box: Box, others: list[Box], prior_box_count: int) -> list[Box]:
    """Return disjoint boxes that partition `box` minus the union of `others`."""
    parts = [box]
    for other in space.select_intersecting(box, others):
        overlapping = set(space.select_intersecting(other, parts))
        if not overlapping:
            continue
        remaining: list[Box] = []
        for part in parts:
            if part in overlapping:
                remaining.extend(space.subtract(part, other))
            else:
                remaining.append(part)
        parts = remaining
        check_box_count(prior_box_count + len(parts))
    return parts


def normalize_boxes(space: BoxSpace, boxes: list[Box], max_box_count: int = MAX_BOX_COUNT) -> list[Box]:
    """Return the region of the disjoint `boxes` as few disjoint boxes with no holes."""
    contiguous_boxes: list[Box] = []
    for box in _merge_boxes(space, boxes):
        # One box may split into millions, so they are counted first.
        check_box_count(len(contiguous_boxes) + space.count_contiguous_boxes(box), max_box_count)
        contiguous_boxes += space.split_at_holes(box)
    return _merge_boxes(space, contiguous_boxes, allow_holes=False)


def _merge_boxes(space: BoxSpace, boxes: list[Box], allow_holes: bool = True) -> list[Box]:
    """Merge the boxes that differ in only one feature, until none do."""
    varying_bits = 0
    for box in boxes:
        varying_bits |= box ^ boxes[0]
    masks = [field.mask for field in space.fields.values() if field.mask & varying_bits]

    previous_count = None
    while previous_count != len(boxes):
        previous_count = len(boxes)
        for mask in masks:
            boxes = _merge_boxes_along_field(space, boxes, mask, allow_holes)
    return boxes


def _merge_boxes_along_field(space: BoxSpace, boxes: list[Box], mask: Box, allow_holes: bool) -> list[Box]:
    """Merge the boxes that differ only in the field of `mask`."""
    others = ~mask
    if len({box & others for box in boxes}) == len(boxes):  # fast path for the usual case
        return boxes
    unions: dict[Box, Box] = {}
    for box in boxes:
        other_fields = box & others
        unions[other_fields] = unions.get(other_fields, 0) | box
    if allow_holes:
        return list(unions.values())
    return [part for union in unions.values() for part in space.split_at_holes(union)]
