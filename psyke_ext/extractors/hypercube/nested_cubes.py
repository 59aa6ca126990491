"""The nested cubes of ExACT and CREAM, which CReEPy turns into rules.

A *region* is a cube minus the cubes that were removed from it. To split one, a Gaussian mixture finds groups among its
rows, a candidate cube is fitted around each group, and one of those cubes is removed.

- ExACT removes a large cube and continues only inside it, so its cubes are concentric.
- CREAM removes the cube that leaves both sides the most uniform, and continues with both.

The split of the highest gain comes first, so that a limit on the cubes keeps the best.

A candidate cube is fitted one face at a time. Each row has a *gain*: positive if it belongs inside, and negative if
outside. The cube starts as the whole space, and the next face is the one that excludes the most negative total. So a
cube has no redundant face, and a far outlier does not stretch it.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from psyke_ext.data.sample import Body, Sample
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.extractors.fitting.approximations import Approximation, MajorityApproximation
from psyke_ext.extractors.hypercube.mixtures import assign_mixture_components, compute_standardized_points
from psyke_ext.extractors.hypercube.similarity import SimilarityMeasure
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import select_threshold
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition, conjoin_conditions
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_MAX_FACES = 4  # that one call adds
_GAIN_DIGITS = 9  # the last ones depend on the order of a sum, and must not decide a tie

_DEFAULT_THRESHOLD_FRACTION = 0.05  # of the diversity, or of the variance, of all rows
_STRONG_SPLIT_VARIANCE_FRACTION = 0.25  # of the within-cluster variance; splitting one true cluster rarely removes it
_STRONG_SPLIT_THRESHOLD = 0.01  # replaces the default threshold for a strong split
_N_MIXTURE_RESTARTS = 3  # for each region, from other seeds; with no outputs to guide it, one often misses the groups
_SUPERVISED_EM_STEPS = 2  # rough groups suffice where the outputs then trim each cube
_MAX_SEARCH_ROWS = 4000  # of one region
# A face must remove at least these fractions.
_MIN_OUTLIER_FRACTION = 0.05
_MIN_LOSS_FRACTION = 0.02
_NEAR_BEST_GAIN_FRACTION = 0.6  # of the best cube's gain; ExACT takes the largest cube that gains so much
_OUTLIER_LOSS_FACTOR = 2  # times the mean loss of a group's own rows

MAX_CUBES = 256
MAX_COMPONENTS = 50
NESTED_CUBE_CONSTRAINTS: Constraints = {
    "depth": IntegerRange(optional=True),
    "error_threshold": NumberRange(optional=True),
    "gauss_components": IntegerRange(2, MAX_COMPONENTS),
    "max_rules": IntegerRange(optional=True),
    "min_support": IntegerRange(optional=True),
}
_MAX_REJECTED_SPLITS = 2  # consecutive splits of insufficient gain; the first can enable a sufficient one


@dataclass
class CubeFace:
    """One face of a cube. `values` are those of the rows that it splits, and `passes` flags those inside."""

    feature: Feature
    values: np.ndarray
    passes: np.ndarray
    keeps_missing: bool

    @cached_property
    def inside_values(self) -> np.ndarray:
        """The non-missing values inside."""
        return self.values[self.passes & ~np.isnan(self.values)]

    @cached_property
    def outside_values(self) -> np.ndarray:
        """The non-missing values outside."""
        return self.values[~self.passes & ~np.isnan(self.values)]

    def to_condition(self) -> Condition:
        """Return the face as a condition, with a rounded threshold between the rows on its two sides."""
        feature = self.feature
        if not feature.is_number:
            return OneOf.from_codes(
                feature, [*self._get_inside_codes(), MISSING_CODE] if self.keeps_missing else self._get_inside_codes()
            )
        if not len(self.inside_values):
            return Interval.on(feature, 0, 0, missing=True)
        if not len(self.outside_values):
            return Interval.on(feature)
        if self._is_upper:
            threshold = select_threshold(
                float(self.inside_values.max()), float(self.outside_values.min()), feature.is_integral
            )
            return Interval.on(feature, high=threshold, missing=self.keeps_missing)
        threshold = select_threshold(
            float(self.outside_values.max()), float(self.inside_values.min()), feature.is_integral
        )
        return Interval.on(feature, low=threshold, missing=self.keeps_missing)

    @property
    def _is_upper(self) -> bool:
        return bool(self.inside_values[0] < self.outside_values[0])

    def _get_inside_codes(self) -> list[int]:
        n_categories = len(self.feature.categories)
        if not len(self.outside_values):
            return list(range(n_categories))
        if not self.feature.ordered or not len(self.inside_values):
            return np.unique(self.inside_values).astype(int).tolist()
        if self._is_upper:
            return list(range(int(self.outside_values.min())))
        return list(range(int(self.inside_values.min()), n_categories))


class CandidateCube(NamedTuple):
    """A cube as its faces, and whether each row is inside, of shape (n_rows,)."""

    faces: tuple[CubeFace, ...]
    inside: np.ndarray

    def to_body(self) -> Body:
        return tuple(face.to_condition() for face in self.faces)


class FaceSearch:
    """The search for faces among the rows of one sample.

    Attributes
    ----------
    values : array of shape (n_features, n_rows)
        NaN stands for a missing category too.
    ranks : array of shape (n_features, n_rows)
        Each value's rank among the distinct ones of its feature. A missing value has the last of `n_ranks`.
    """

    def __init__(self, sample: Sample) -> None:
        self.features = sample.features
        self.values = np.array(list(sample.columns.values()))
        is_category = np.array([not feature.is_number for feature in self.features])
        self.values[is_category[:, None] & (self.values == MISSING_CODE)] = np.nan
        self._unordered = np.flatnonzero([not feature.is_orderable for feature in self.features])

        each_feature = np.arange(len(self.features))[:, None]
        order = self.values.argsort(axis=1)
        ordered = self.values[each_feature, order]
        self.ranks = np.zeros(order.shape, dtype=np.intp)
        self.ranks[each_feature, order[:, 1:]] = (ordered[:, 1:] > ordered[:, :-1]).cumsum(axis=1)
        self.n_ranks = int(self.ranks.max()) + 2
        self.ranks[np.isnan(self.values)] = self.n_ranks - 1
        self._slots = self.ranks + each_feature * self.n_ranks  # so that one bincount serves all features

    @property
    def unbounded_cube(self) -> CandidateCube:
        return CandidateCube((), np.ones(self.values.shape[1], dtype=bool))

    def add_faces(self, cube: CandidateCube, gains: np.ndarray, min_gain: float) -> CandidateCube:
        """Add faces to `cube`, each of which excludes a total gain below `-min_gain`. The cube stays non-empty."""
        for _ in range(_MAX_FACES):
            rows = cube.inside.nonzero()[0]
            best = self._find_best_face(rows, gains[rows], min_gain)
            if best is None:
                break
            axis, keeps_rank = best
            passes = keeps_rank[self.ranks[axis]]
            inside = cube.inside & passes
            if np.count_nonzero(inside) in (0, len(rows)):
                break
            face = CubeFace(self.features[axis], self.values[axis][rows], passes[rows], bool(keeps_rank[-1]))
            cube = CandidateCube((*cube.faces, face), inside)
        return cube

    def _find_best_face(self, rows: np.ndarray, gains: np.ndarray, min_gain: float) -> tuple[int, np.ndarray] | None:
        """Find the feature of the best face, and whether it keeps each rank, of shape (n_ranks,)."""
        if -np.minimum(gains, 0).sum() <= min_gain:
            return None
        n_features = len(self.features)
        slots = self._slots.take(rows, axis=1).ravel()
        slot_gains = gains[None].repeat(n_features, axis=0).ravel()
        totals = np.bincount(slots, slot_gains, n_features * self.n_ranks).reshape(n_features, self.n_ranks)
        up_to_rank = totals[:, :-1].cumsum(axis=1)
        lower_savings = -up_to_rank.min(axis=1)
        upper_savings = up_to_rank.max(axis=1) - up_to_rank[:, -1]
        savings = np.maximum(lower_savings, upper_savings)
        if len(self._unordered):
            savings[self._unordered] = -np.minimum(totals[self._unordered, :-1], 0).sum(axis=1)
        savings -= np.minimum(totals[:, -1], 0)

        axis = int((savings / min_gain).round(_GAIN_DIGITS).argmax())
        if savings[axis] <= min_gain:
            return None
        keeps_rank = totals[axis] > 0
        if self.features[axis].is_orderable:
            keeps_rank[:-1] = True
            if lower_savings[axis] > upper_savings[axis]:
                keeps_rank[: up_to_rank[axis].argmin() + 1] = False
            elif upper_savings[axis] > 0:
                keeps_rank[up_to_rank[axis].argmax() + 1 : -1] = False
        return axis, keeps_rank


class RegionSplit(NamedTuple):
    """A cube to remove from a region, its gain, and the region's rows inside and outside it."""

    body: Body
    gain: float
    inside: np.ndarray
    outside: np.ndarray


class SplitSearch(ABC):
    """The search for splits of one sample's regions. A region is given by its row indices."""

    sample: Sample
    rng: np.random.Generator

    @abstractmethod
    def generate_splits(self, rows: np.ndarray, n_components: int, by_size: bool) -> Iterator[RegionSplit]:
        """Yield a region's splits: the best first or, `by_size`, the largest cube among the nearly best."""

    def is_uniform(self, rows: np.ndarray) -> bool:
        """Return whether a region is known to need no split."""
        return False

    def is_gain_sufficient(self, gain: float, regions: list[np.ndarray]) -> bool:
        return True

    def _subsample_rows(self, rows: np.ndarray) -> np.ndarray:
        return (
            rows if len(rows) <= _MAX_SEARCH_ROWS else rows[sample_row_indices(len(rows), _MAX_SEARCH_ROWS, self.rng)]
        )

    def _build_split(self, rows: np.ndarray, cube: CandidateCube, gain: float) -> RegionSplit:
        body = cube.to_body()
        is_inside = cube.inside if len(cube.inside) == len(rows) else self.sample.find_first_match([body])[rows] == 0
        return RegionSplit(body, gain, rows[is_inside], rows[~is_inside])


class SupervisedSplitSearch(SplitSearch):
    """A search for cubes of similar outputs. Only `features` bound them, though an equation may use any."""

    def __init__(
        self,
        sample: Sample,
        measure: SimilarityMeasure,
        features: list[str],
        threshold: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.sample = replace(sample, columns={name: sample.columns[name] for name in features})
        self.measure = measure
        self.approximation = measure.approximation
        self.points = self.approximation.encode_points(sample)
        self.rng = rng
        self.threshold = (
            _DEFAULT_THRESHOLD_FRACTION * self._compute_diversity(self.points) if threshold is None else threshold
        )

    @override
    def is_uniform(self, rows: np.ndarray) -> bool:
        return self._compute_diversity(self.points[rows]) <= self.threshold

    @override
    def generate_splits(self, rows: np.ndarray, n_components: int, by_size: bool) -> Iterator[RegionSplit]:
        searched = self._subsample_rows(rows)
        subsample = self.sample.take(searched)
        if subsample.outputs.min() == subsample.outputs.max():
            return
        points = self.points[searched]
        groups = self._find_groups(subsample, points, n_components)
        for cube, gain in _CandidateCubeSearch(FaceSearch(subsample), points, self.approximation).rank_cubes(
            groups, by_size
        ):
            yield self._build_split(rows, cube, gain * len(rows) / len(searched))

    def _compute_statistics(self, points: np.ndarray) -> np.ndarray:
        return self.approximation.compute_statistics(points, np.zeros(len(points), dtype=np.intp), 1)

    def _compute_diversity(self, points: np.ndarray) -> float:
        return float(
            self.measure.compute_diversities(self._compute_statistics(points), points, [np.arange(len(points))])[0]
        )

    def _find_groups(self, subsample: Sample, points: np.ndarray, n_components: int) -> list[np.ndarray]:
        """Return a row mask for each group of a mixture in which the outputs weigh as much as all the features."""
        statistics = self._compute_statistics(points)
        has_classes = subsample.schema.classes is not None
        if not has_classes:  # what the region's own output explains needs no cube
            (model,) = self.approximation.fit_models(statistics)
            subsample = replace(subsample, outputs=self.approximation.compute_residuals(points, model))
        components = assign_mixture_components(
            subsample, n_components, self.rng, output_weight=len(subsample.columns), max_steps=_SUPERVISED_EM_STEPS
        )
        groups = _build_membership_masks(components)
        if has_classes:  # a mixture gives a rare class no component
            runner_up = points == np.argsort(-statistics[0], kind="stable")[1]
            if not any(np.array_equal(runner_up, group) for group in groups):
                groups.append(runner_up)
        return groups


class UnsupervisedSplitSearch(SplitSearch):
    """A search for cubes of similar rows. The components of each region's mixture serve as its classes.

    A split's gain is the variance that it removes from the standardized features.
    """

    def __init__(self, sample: Sample, threshold: float | None, rng: np.random.Generator) -> None:
        self.sample = sample
        self.threshold = threshold
        self.rng = rng
        self.points = compute_standardized_points(sample)
        self.total_scatter = self._compute_scatter(np.arange(len(sample)))

    @override
    def generate_splits(self, rows: np.ndarray, n_components: int, by_size: bool) -> Iterator[RegionSplit]:
        subsample = self.sample.take(self._subsample_rows(rows))
        faces = FaceSearch(subsample)
        schema = replace(subsample.schema, classes=tuple(range(n_components)), label_dtype="int64")
        majority = MajorityApproximation(replace(subsample, schema=schema))
        scatter = self._compute_scatter(rows)
        splits = []
        for _ in range(_N_MIXTURE_RESTARTS):
            components = assign_mixture_components(subsample, n_components, self.rng, min_components=1)
            for cube, _ in _CandidateCubeSearch(faces, components, majority).rank_cubes(
                _build_membership_masks(components), by_size
            ):
                split = self._build_split(rows, cube, gain=0)
                # This is symmetric in a cube and its complement.
                remaining_scatter = self._compute_scatter(split.inside) + self._compute_scatter(split.outside)
                splits.append(split._replace(gain=scatter - remaining_scatter))
        splits.sort(key=lambda split: -split.gain)
        if by_size and splits:
            min_gain = _NEAR_BEST_GAIN_FRACTION * splits[0].gain
            splits.sort(key=lambda split: -len(split.inside) if split.gain >= min_gain else 0)
        yield from splits

    @override
    def is_gain_sufficient(self, gain: float, regions: list[np.ndarray]) -> bool:
        if self.threshold is not None:
            return gain > self.threshold * self.total_scatter
        is_clear = gain > _STRONG_SPLIT_VARIANCE_FRACTION * sum(map(self._compute_scatter, regions))
        return gain > (_STRONG_SPLIT_THRESHOLD if is_clear else _DEFAULT_THRESHOLD_FRACTION) * self.total_scatter

    def _compute_scatter(self, rows: np.ndarray) -> float:
        """Compute the sum of squared distances from the rows' mean."""
        return float(self.points[:, rows].var(axis=1).sum()) * len(rows)


def _build_membership_masks(components: np.ndarray) -> list[np.ndarray]:
    return [components == component for component in range(components.max() + 1)]


class _CandidateCubeSearch:
    """The cubes around the groups of one region's rows."""

    def __init__(self, faces: FaceSearch, points: np.ndarray, approximation: Approximation) -> None:
        self.faces = faces
        self.points = points
        self.approximation = approximation
        self.loss = self._compute_loss(self.faces.unbounded_cube.inside)
        self.penalty = self.approximation.compute_penalty(self.loss, len(points))

    def rank_cubes(self, groups: list[np.ndarray], by_size: bool) -> Iterator[tuple[CandidateCube, float]]:
        """Yield the cubes that gain more than the penalty: the best first or, `by_size`, the largest nearly best."""
        scored = []
        for members in groups:
            scored += self._enclose_rows(members, self._find_outliers(members))
        scored.sort(key=lambda pair: pair[1])
        if by_size and scored:
            # The best cube may be small, while one around all that it excludes would split the rows as well.
            best = scored[0][0].inside
            scored += self._enclose_rows(~best, best)
            max_loss = self.loss - _NEAR_BEST_GAIN_FRACTION * (self.loss - scored[0][1])
            scored.sort(key=lambda pair: -np.count_nonzero(pair[0].inside) if pair[1] <= max_loss else 0)
        for cube, loss in itertools.starmap(self._trim_cube, scored):
            if self.loss - loss > self.penalty:
                yield cube, self.loss - loss

    def _find_outliers(self, members: np.ndarray) -> np.ndarray:
        """Return the mask of the rows outside a group that have a high loss under the group's output."""
        _, model = self.approximation.fit_models(self._compute_statistics(members))
        losses = self._compute_row_losses(model)
        typical_loss = losses @ members / np.count_nonzero(members)
        return ~members & (losses > _OUTLIER_LOSS_FACTOR * typical_loss)

    def _enclose_rows(self, is_target: np.ndarray, is_outlier: np.ndarray) -> list[tuple[CandidateCube, float]]:
        """Return the cube around the target rows with its loss, or an empty list if no face helps."""
        n_outliers = np.count_nonzero(is_outlier)
        target_weight = max(
            n_outliers / np.count_nonzero(is_target), 1
        )  # else excluding all of a small group would be a gain
        cube = self.faces.add_faces(
            self.faces.unbounded_cube, target_weight * is_target - is_outlier, _MIN_OUTLIER_FRACTION * n_outliers
        )
        return [(cube, self._compute_loss(cube.inside))] if cube.faces else []

    def _trim_cube(self, cube: CandidateCube, loss: float) -> tuple[CandidateCube, float]:
        """Exclude the rows that the outer output predicts better, and return the cube with its new loss."""
        outer_losses, inner_losses = map(
            self._compute_row_losses, self.approximation.fit_models(self._compute_statistics(cube.inside))
        )
        min_gain = max(_MIN_LOSS_FRACTION * loss, self.penalty)
        smaller = self.faces.add_faces(cube, outer_losses - inner_losses, min_gain) if min_gain else cube
        if smaller is not cube and (smaller_loss := self._compute_loss(smaller.inside)) < loss:
            return smaller, smaller_loss
        return cube, loss

    def _compute_statistics(self, inside: np.ndarray) -> np.ndarray:
        return self.approximation.compute_statistics(self.points, inside.astype(np.intp), 2)

    def _compute_row_losses(self, model: np.ndarray) -> np.ndarray:
        return self.approximation.compute_residuals(self.points, model) ** 2

    def _compute_loss(self, inside: np.ndarray) -> float:
        """Compute the total loss of both sides."""
        statistics = self._compute_statistics(inside)
        loss = self.approximation.compute_losses(statistics).sum()
        if isinstance(self.approximation, MajorityApproximation):
            # Gini impurity also rewards a cube that changes no majority yet, but prepares the next split.
            sizes = statistics.sum(axis=1)
            loss += (sizes - (statistics**2).sum(axis=1) / np.maximum(sizes, 1)).sum()
        return float(loss)


@dataclass
class _NestedRegion:
    """A region. `body` is its cube, and `depth` counts the splits that produced it."""

    body: Body
    rows: np.ndarray
    depth: int = 0
    needs_search: bool = True  # whether a split is still to be looked for
    split: RegionSplit | None = None


@dataclass(frozen=True)
class NestedCubeSearch:
    """The parameters of a search for nested cubes: ExACT if `is_concentric`, and otherwise CREAM."""

    is_concentric: bool
    depth: int | None
    gauss_components: int
    max_rules: int | None
    min_support: int | None

    def find_cubes(self, search: SplitSearch) -> list[Body]:
        """Find an ordered list, in which each cube comes before those around it. The last is the whole space."""
        regions = [_NestedRegion((), np.arange(len(search.sample)), needs_search=bool(search.sample.columns))]
        accepted_regions = list(regions)  # as of the last split of sufficient gain
        while len(regions) < min(self.max_rules or MAX_CUBES, MAX_CUBES, len(accepted_regions) + _MAX_REJECTED_SPLITS):
            for region in regions:
                if region.needs_search:
                    region.split = self._find_best_split(region, search)
                    region.needs_search = False
            splits = {index: region.split for index, region in enumerate(regions) if region.split}
            if not splits:
                break
            index = max(splits, key=lambda index: splits[index].gain)
            is_gain_sufficient = len(regions) == 1 or search.is_gain_sufficient(
                splits[index].gain, [region.rows for region in regions]
            )
            regions[index : index + 1] = self._split_region(regions[index], splits[index])
            if is_gain_sufficient:
                accepted_regions = list(regions)
        return [region.body for region in accepted_regions]

    def _find_best_split(self, region: _NestedRegion, search: SplitSearch) -> RegionSplit | None:
        if region.depth and search.is_uniform(region.rows):
            return None
        allows_deeper_split = region.depth + 1 != self.depth
        splits = search.generate_splits(
            region.rows, self.gauss_components, by_size=self.is_concentric and allows_deeper_split
        )
        min_rows = self.min_support or 1
        return next((split for split in splits if min(len(split.inside), len(split.outside)) >= min_rows), None)

    def _split_region(self, region: _NestedRegion, split: RegionSplit) -> list[_NestedRegion]:
        depth = region.depth + 1
        needs_search = depth != self.depth
        inner = _NestedRegion(conjoin_conditions([*region.body, *split.body]), split.inside, depth, needs_search)
        outer = _NestedRegion(region.body, split.outside, depth, needs_search and not self.is_concentric)
        return [inner, outer]
