"""Search for rows at which one output exceeds another by more than a tolerance.

The difference of two unbounded equations is linear, so its maximum is at a vertex of a box. With bounds it can be
interior: clipped to [0, 1], `x + 0.1` and `x` agree at both extremes, and differ only for x in (-0.1, 1).

The difference increases with the first sum and decreases with the second. Its maximum is therefore on the Pareto
*frontier*: the path from the row with the highest first sum to the row with the lowest second sum, whose edges are
ordered by the loss in the first sum per unit of the second. Along an edge the difference is linear between the points
at which a sum reaches a bound, so only those breakpoints and the vertices are evaluated. If the maximum lies between
two integers, two one-hot assignments, two categories, or a number and the missing value, branch and bound splits that
variable's domain.

A product increases with its logarithm, which is also a sum (see `link_functions`), so the same frontier applies. The
difference is then nonlinear along an edge, and can also peak at one stationary point.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from psyke_ext.errors import ParameterError
from psyke_ext.reasoning.input_space import FeatureRange, InputSpace, VariableDomain, compute_contributions
from psyke_ext.reasoning.link_functions import AdditiveTerms, InverseLink
from psyke_ext.reasoning.rows import Row
from psyke_ext.rules.boxes import Box
from psyke_ext.rules.change_costs import round_to_resolution
from psyke_ext.rules.output_base import Output

MAX_STEPS = 2_000
# Finer than `input_space.SEARCH_RADII`: at large magnitudes, float64 may have no value between two bounds.
_SEARCH_RADII = (0, 0.5, 10, 1e3, 1e6, 1e9, 1e12, math.inf)
_DOUBLE_DIGITS = 17
_PATH_CACHE_SIZE = 4096  # thousands of boxes share a few intervals and equations


class UndecidedError(ParameterError):
    """Raised when the search exceeds its step limit, or finds a difference that no representable row attains."""


class FeatureBlock(NamedTuple):
    """Features constrained by `box` that belong to the first row, the second row, or both."""

    box: Box
    names: Sequence[str]
    in_first: bool = True
    in_second: bool = True


class _Vertex(NamedTuple):
    """The values of one domain's features, and their contributions to the first and the second sum."""

    values: Row
    first: Fraction
    second: Fraction


class _Edge(NamedTuple):
    """A step to `target` that decreases the second sum. `loss` is the first sum's decrease per unit of that."""

    target: _Vertex
    first_step: Fraction
    second_step: Fraction
    loss: Fraction


class _FrontierPoint(NamedTuple):
    """A vertex of each domain, except that domain `domain_index` has moved `fraction` of the way to `target`."""

    difference: Fraction
    vertices: Sequence[_Vertex]
    domain_index: int = 0
    target: _Vertex | None = None
    fraction: Fraction = Fraction(0)


type _Domains = Sequence[tuple[FeatureBlock, VariableDomain]]


class OutputDifferenceSearch:
    """A search for a *violating pair*: rows at which `first` exceeds `second` by more than `tolerance`."""

    def __init__(self, space: InputSpace, first: Output, second: Output, tolerance: float) -> None:
        self.space = space
        self.first = first
        self.second = second
        self.tolerance = tolerance
        self.first_terms = AdditiveTerms.from_output(first)
        self.second_terms = AdditiveTerms.from_output(second)
        self.first_link = InverseLink.from_output(first, rounding_sign=-1)
        self.second_link = InverseLink.from_output(second, rounding_sign=1)
        self.inputs = {*first.inputs, *second.inputs}
        self.has_product = self.first_link.is_exponential or self.second_link.is_exponential
        self.may_have_interior_maximum = self.has_product or any(map(math.isfinite, (*first.bounds, *second.bounds)))

    def find_rows(self, blocks: Sequence[FeatureBlock]) -> tuple[Row, Row] | None:
        """Return the most typical violating pair composed of `blocks`, or None if there is none."""
        if not self.may_exceed_tolerance(blocks):
            return None  # the usual case; a smaller radius cannot give a larger difference
        return self._find_frontier_rows(blocks) if self.may_have_interior_maximum else self._find_vertex_rows(blocks)

    def may_exceed_tolerance(self, blocks: Sequence[FeatureBlock]) -> bool:
        """Return False only if there is no violating pair. This fast relaxation ignores integrality."""
        _, highest = self.first.bounds
        lowest, _ = self.second.bounds
        if highest - lowest <= self.tolerance:
            return False
        blocks = self._restrict_to_inputs(blocks)
        if self._find_vertex_rows(blocks) is not None:
            return True
        if not self.may_have_interior_maximum:
            return False
        return self._find_max_difference(self._build_domains(blocks, math.inf)).difference > self.tolerance

    def exceeds_tolerance(self, blocks: Sequence[FeatureBlock]) -> bool:
        """Return whether a violating pair exists, which is faster than finding a typical one."""
        blocks = self._restrict_to_inputs(blocks)
        return self._find_vertex_rows(blocks) is not None or (
            self.may_have_interior_maximum and self.find_rows(blocks) is not None
        )

    def _restrict_to_inputs(self, blocks: Sequence[FeatureBlock]) -> list[FeatureBlock]:
        return [block._replace(names=[name for name in block.names if name in self.inputs]) for block in blocks]

    def _find_vertex_rows(self, blocks: Sequence[FeatureBlock]) -> tuple[Row, Row] | None:
        """Return a violating pair that maximizes the difference of the sums. This is exact for unbounded outputs."""
        values_by_block = []
        for block in blocks:
            first = self.first if block.in_first else None
            second = self.second if block.in_second else None
            contributions = compute_contributions((1, first), (-1, second))
            values_by_block.append(self.space.iter_maximizing_rows(block.box, contributions, block.names))
        for values in zip(*values_by_block, strict=True):
            rows = _assemble_rows(blocks, values)
            if self._is_violating_pair(*rows):
                return rows
        return None

    def _is_violating_pair(self, first_row: Row, second_row: Row) -> bool:
        return bool(self.first.value_for(first_row) - self.second.value_for(second_row) > self.tolerance)

    def _find_frontier_rows(self, blocks: Sequence[FeatureBlock]) -> tuple[Row, Row] | None:
        is_undecided = False
        for radius in _SEARCH_RADII:
            try:
                rows = self._run_branch_and_bound(self._build_domains(blocks, radius))
            except UndecidedError:
                if is_undecided:  # try only one more radius, since each costs MAX_STEPS
                    break
                is_undecided = True
                continue
            if rows:
                return rows
        if is_undecided and self.has_product:
            raise UndecidedError(
                f"cannot decide whether the products {self.first} and {self.second} differ by more than "
                f"tolerance={self.tolerance:g}; restrict their features with `when`, or increase tolerance"
            )
        if is_undecided:
            raise UndecidedError(
                f"cannot decide in {MAX_STEPS:,} steps whether two bounded equations over integers or categories "
                "differ; restrict their features with `when`, or increase tolerance"
            )
        return None

    def _build_domains(self, blocks: Sequence[FeatureBlock], radius: float) -> _Domains:
        return [
            (block, domain)
            for block in blocks
            for domain in self.space.build_domains(block.box, block.names, self.inputs, radius)
        ]

    def _run_branch_and_bound(self, domains: _Domains) -> tuple[Row, Row] | None:
        pending = deque([domains])  # breadth first, since one branch can be arbitrarily deep
        is_inconclusive = False
        for _ in range(MAX_STEPS):
            if not pending:
                break
            domains = pending.popleft()
            point = self._find_max_difference(domains)
            if point.difference <= self.tolerance or self._is_dominated(domains):
                continue
            for values in self._iter_rounded_values(point, domains):
                rows = _assemble_rows([block for block, _ in domains], values)
                if self._is_violating_pair(*rows):
                    return rows
            branches = self._build_branches(point, domains)
            # For sums, an unattained difference is rounding error. A product's link already discounts that error.
            is_inconclusive |= self.has_product and not branches
            pending += branches
        if pending or is_inconclusive:
            raise UndecidedError
        return None

    def _build_branches(self, point: _FrontierPoint, domains: _Domains) -> list[_Domains]:
        """Partition `domains` into subproblems with tighter frontier bounds."""
        _, edge_domain = domains[point.domain_index]
        subdomains = [] if point.target is None else _split_domain(edge_domain, point)
        if not subdomains and self.has_product:  # the limit of an exponent is exact only once the categories are known
            for position, (block, domain) in enumerate(domains):
                has_lookups = any(terms.lookups for terms in self._select_terms(block, domain))
                if has_lookups and len(domain.discrete_values) > 1:
                    return _substitute_domains(domains, position, _split_domain(domain, point))
        return _substitute_domains(domains, point.domain_index, subdomains)

    def _is_dominated(self, domains: _Domains) -> bool:
        """Return True only if the first product never exceeds the second, even where their exponents are clipped.

        This sufficient test avoids a branch for each combination of categories.
        """
        first, second = self.first_link, self.second_link
        if first.log_base is None or second.log_base is None:
            return False
        if any(
            first_item > second_item
            for first_item, second_item in zip(self.first.bounds, self.second.bounds, strict=True)
        ):
            return False
        factor_excess = first.log_base - second.log_base
        exponent_excess = first.intercept - second.intercept - factor_excess
        for block, domain in domains:
            first_item, second_item = self._select_terms(block, domain)
            factor_excess += max(first_item.sum_lookups(row) - second_item.sum_lookups(row) for row in domain.vertices)
            exponent_excess += max(first_item.sum_terms(row) - second_item.sum_terms(row) for row in domain.vertices)
        return factor_excess + max(exponent_excess, Fraction(0)) <= 0

    def _select_terms(self, block: FeatureBlock, domain: VariableDomain) -> tuple[AdditiveTerms, AdditiveTerms]:
        """Return the terms that `domain` contributes to the first and to the second level."""
        names = domain.vertices[0]
        first = self.first_terms.select_features(names if block.in_first else ())
        return first, self.second_terms.select_features(names if block.in_second else ())

    def _compute_bounding_links(self, domains: _Domains) -> tuple[InverseLink, InverseLink]:
        """Return an upper bound on the first link and a lower bound on the second, over `domains`."""
        first, second = self.first_link, self.second_link
        if not self.has_product:
            return first, second
        highest = Fraction(0)
        lowest = Fraction(0)
        for block, domain in domains:
            first_terms, second_terms = self._select_terms(block, domain)
            highest += max(map(first_terms.sum_lookups, domain.vertices))
            lowest += min(map(second_terms.sum_lookups, domain.vertices))
        return first.fix_lookup_total(highest), second.fix_lookup_total(lowest)

    def _find_max_difference(self, domains: _Domains) -> _FrontierPoint:
        """Return the frontier point with the maximum difference, an upper bound for all rows in `domains`."""
        return max(self._iter_frontier(domains), key=lambda point: (point.difference, point.target is None))

    def _iter_frontier(self, domains: _Domains) -> Iterator[_FrontierPoint]:
        """Yield the vertices of the frontier, and the points on its edges at which the difference may peak."""
        vertices = []
        edges = []
        for index, (block, domain) in enumerate(domains):
            start, domain_edges = _compute_frontier_path(domain, *self._select_terms(block, domain))
            vertices.append(start)
            edges += [(index, edge) for edge in domain_edges]
        edges.sort(key=lambda indexed: indexed[1].loss)  # stable, so each domain's edges stay in order
        first_link, second_link = self._compute_bounding_links(domains)

        def evaluate_levels(first: Fraction, second: Fraction) -> Fraction:
            return first_link.compute_prediction(first) - second_link.compute_prediction(second)

        first = first_link.intercept + sum(vertex.first for vertex in vertices)
        second = second_link.intercept + sum(vertex.second for vertex in vertices)
        yield _FrontierPoint(evaluate_levels(first, second), vertices)
        for index, edge in edges:
            next_first = first + edge.first_step
            next_second = second + edge.second_step
            for fraction in (
                *first_link.iter_breakpoints(first, next_first),
                *second_link.iter_breakpoints(second, next_second),
                *self._find_stationary_point(first, second, edge),
            ):
                difference = evaluate_levels(first + fraction * edge.first_step, second + fraction * edge.second_step)
                yield _FrontierPoint(difference, vertices, index, edge.target, fraction)
            vertices = [*vertices[:index], edge.target, *vertices[index + 1 :]]
            first = next_first
            second = next_second
            yield _FrontierPoint(evaluate_levels(first, second), vertices)

    def _find_stationary_point(self, first: Fraction, second: Fraction, edge: _Edge) -> list[Fraction]:
        """Return the fraction of `edge`, if any, at which both predictions decrease at the same rate.

        The logarithm of the ratio of their derivatives is linear in the fraction, and is zero there.
        """
        first_slope, second_slope = self.first_link.compute_log_slope, self.second_link.compute_log_slope
        slope_change = first_slope(edge.first_step) - second_slope(edge.second_step)
        if not slope_change or edge.loss <= 0:
            return []
        log_loss = Fraction(math.log(edge.loss.numerator) - math.log(edge.loss.denominator))
        fraction = (second_slope(second) - first_slope(first) - log_loss) / slope_change
        return [fraction] if 0 < fraction < 1 else []

    def _iter_rounded_values(self, point: _FrontierPoint, domains: _Domains) -> Iterator[list[Row]]:
        """Yield each domain's values at `point`, with increasing precision for a value between two vertices."""
        values = [vertex.values for vertex in point.vertices]
        if point.target is None:
            yield values
            return
        _, domain = domains[point.domain_index]
        value_range = domain.value_range
        if value_range is None or domain.discrete_values:
            return
        for number in _list_rounded_values(value_range, _interpolate_value(point, value_range)):
            yield [*values[: point.domain_index], {value_range.feature.name: number}, *values[point.domain_index + 1 :]]


@lru_cache(maxsize=_PATH_CACHE_SIZE)
def _compute_frontier_path(
    domain: VariableDomain, first: AdditiveTerms, second: AdditiveTerms
) -> tuple[_Vertex, list[_Edge]]:
    """Return the vertex of `domain` with the highest first sum, and the edges that decrease the second."""
    vertices = [
        _Vertex(values, first.compute_total(values), second.compute_total(values)) for values in domain.vertices
    ]
    start = max(vertices, key=lambda vertex: (vertex.first, -vertex.second))
    edges: list[_Edge] = []
    current = start
    while lower := [vertex for vertex in vertices if vertex.second < current.second]:
        edges.append(min((_build_edge(current, vertex) for vertex in lower), key=lambda edge: edge.loss))
        current = edges[-1].target
    return start, edges


def _build_edge(current: _Vertex, target: _Vertex) -> _Edge:
    first_step = target.first - current.first
    second_step = target.second - current.second
    return _Edge(target, first_step, second_step, first_step / second_step)


def _interpolate_value(point: _FrontierPoint, value_range: FeatureRange) -> Fraction:
    """Return the exact value of `point` between the endpoints of `value_range`."""
    assert point.target is not None
    start = Fraction(point.vertices[point.domain_index].values[value_range.feature.name])
    end = Fraction(point.target.values[value_range.feature.name])
    return start + point.fraction * (end - start)


def _list_rounded_values(value_range: FeatureRange, exact: Fraction) -> Iterable[float]:
    """Return valid values near `exact`, in order of increasing significant digits."""
    rounded = [float(f"{float(exact):.{n_digits}g}") for n_digits in range(1, _DOUBLE_DIGITS + 1)]
    values = [
        float(round(number)) if value_range.feature.is_integral else round_to_resolution(value_range.feature, number, 1)
        for number in rounded
    ]
    return dict.fromkeys(value for value in values if value_range.low <= value <= value_range.high)


def _split_domain(domain: VariableDomain, point: _FrontierPoint) -> list[VariableDomain]:
    """Partition `domain` so as to exclude the fractional `point`. A continuous range needs no split."""
    value_range = domain.value_range
    if value_range is None:
        return [VariableDomain(None, [values]) for values in domain.discrete_values]
    if domain.discrete_values:
        return [VariableDomain(value_range, []), VariableDomain(None, domain.discrete_values)]
    below = float(math.floor(_interpolate_value(point, value_range)))
    has_distinct_neighbors = value_range.low <= below < below + 1 <= value_range.high  # float64 may be too coarse
    if not value_range.feature.is_integral or not has_distinct_neighbors:
        return []
    halves = value_range._replace(high=below), value_range._replace(low=below + 1)
    return [VariableDomain(half, []) for half in halves]


def _substitute_domains(domains: _Domains, position: int, subdomains: Sequence[VariableDomain]) -> list[_Domains]:
    """Return a copy of `domains` for each of `subdomains`, which replaces the domain at `position`."""
    return [[*domains[:position], (domains[position][0], domain), *domains[position + 1 :]] for domain in subdomains]


def _assemble_rows(blocks: Sequence[FeatureBlock], values: Sequence[Row]) -> tuple[Row, Row]:
    first_row: Row = {}
    second_row: Row = {}
    for block, block_values in zip(blocks, values, strict=True):
        if block.in_first:
            first_row.update(block_values)
        if block.in_second:
            second_row.update(block_values)
    return first_row, second_row
