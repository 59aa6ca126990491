"""Generators that are guided by the predictor's outputs."""

from typing import Any, ClassVar, override

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import pairwise_distances_argmin_min

from psyke_ext.generators.base import Generator
from psyke_ext.generators.source import Source, iterate_row_chunks
from psyke_ext.rules.encoding import Table, take_rows
from psyke_ext.validation import Constraints, NumberRange

_LOW, _HIGH = 0, 1  # a box is an array of shape (2, n_numbers): its lower and upper corners
_VVA_SIZE_RATIOS = (0, 0.5, 1, 1.5, 2, 2.5)  # new rows per real row


class CMM(Generator):
    """Uniform in the leaves of a random forest, in proportion to their rows. A predictor that is a forest is reused.

    Attributes
    ----------
    boxes_ : array of shape (n_leaves, 2, n_numbers)
        The leaves of all trees that a real row reaches.
    leaves_ : array of shape (n_trees, n_real)
        Each real row's leaf in each tree, as an index into `boxes_`.
    in_units_ : bool
        Whether the boxes are in the features' units, as the predictor's are, instead of z-scores.
    """

    max_rows = 2000
    supports_weights = True

    @override
    def _fit_distribution(self) -> None:
        source = self.source_
        if not source.numbers:
            return
        self.in_units_ = _is_forest_on_encoded_columns(source)
        names = [feature.name for feature in source.numbers]
        if self.in_units_:
            forest: Any = source.predictor
            inputs = np.column_stack(list(source.columns.values()))
            input_names = list(source.columns)
            means, deviations = source.scaling
            coordinates = np.nan_to_num(source.points * deviations + means)
        else:
            forest_class = RandomForestClassifier if source.has_classes else RandomForestRegressor
            inputs = source.own_places
            forest = forest_class(random_state=self._draw_seed()).fit(inputs, self._get_predictions())
            input_names = names
            coordinates = source.points
        axes = {input_names.index(name): axis for axis, name in enumerate(names)}
        root_box = np.array([coordinates.min(axis=0), coordinates.max(axis=0)])
        self._collect_leaves(forest.estimators_, inputs, root_box, axes)

    def _collect_leaves(self, trees: list[Any], inputs: np.ndarray, root_box: np.ndarray, axes: dict[int, int]) -> None:
        self.leaves_ = np.array([tree.apply(inputs) for tree in trees])  # initially, per-tree node indices
        n_leaves = sum(len(np.unique(nodes)) for nodes in self.leaves_)
        self.boxes_ = np.empty((n_leaves, *root_box.shape))
        start = 0
        for index, tree in enumerate(trees):
            reached_nodes, positions = np.unique(self.leaves_[index], return_inverse=True)
            self.leaves_[index] = start + positions
            self.boxes_[start : start + len(reached_nodes)] = _compute_node_boxes(tree.tree_, root_box, axes)[
                reached_nodes
            ]
            start += len(reached_nodes)

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        source_indices = self._draw_source_indices(n_rows)
        if not source.numbers:
            return take_rows(source.table, source_indices)
        trees = self.rng_.integers(len(self.leaves_), size=n_rows)
        leaves = self.leaves_[trees, source_indices]
        samples = self.boxes_[leaves, _LOW]
        for rows in iterate_row_chunks(*samples.shape):
            widths = self.boxes_[leaves[rows], _HIGH] - samples[rows]
            samples[rows] += self.rng_.random(widths.shape) * widths
        build_rows = source.build_rows_from_values if self.in_units_ else source.build_rows_from_points
        return build_rows(source_indices, samples)


def _is_forest_on_encoded_columns(source: Source) -> bool:
    """Return whether the predictor is a random forest that accepts the encoded columns unchanged."""
    is_forest = isinstance(source.predictor, RandomForestClassifier | RandomForestRegressor)
    return is_forest and all(feature.is_number and not feature.ignored for feature in source.schema.features)


def _compute_node_boxes(tree: Any, root_box: np.ndarray, axes: dict[int, int]) -> np.ndarray:
    """Compute the box of each node of a scikit-learn tree, of shape (n_nodes, 2, n_numbers).

    `axes` maps the tree's input columns to the axes of a box. A split on any other column leaves the box unchanged.
    """
    boxes = np.empty((tree.node_count, *root_box.shape))
    boxes[0] = root_box
    splits = zip(tree.children_left, tree.children_right, tree.feature.tolist(), tree.threshold, strict=True)
    for node, (left, right, column, threshold) in enumerate(splits):  # a parent comes before its children
        is_leaf = left < 0
        if is_leaf:
            continue
        boxes[left] = boxes[right] = boxes[node]
        if column in axes:
            axis = axes[column]
            split_point = min(max(threshold, boxes[node, _LOW, axis]), boxes[node, _HIGH, axis])
            boxes[left, _HIGH, axis] = split_point
            boxes[right, _LOW, axis] = split_point
    return boxes


class VVA(Generator):
    """On the lines from the least certain rows to their nearest rows of another class.

    Without probabilities, the least certain rows are those nearest to another class. Numeric outputs are split into two
    classes at their median.

    Parameters
    ----------
    share : float, default=0.2
        The fraction of the rows from which lines start.

    Attributes
    ----------
    pairs_ : array of shape (n_lines, 2)
        The indices of the real rows at the endpoints of each line, the shortest line first.
    """

    max_rows = 10_000
    requires_probabilities = True
    supports_weights = True
    _constraints: ClassVar[Constraints] = {"share": NumberRange(0, 1, "right")}

    def __init__(self, share: float = 0.2) -> None:
        self.share = share

    @override
    def get_candidate_sizes(self, n_real: int, max_new_rows: int) -> list[int]:
        return sorted({min(int(n_real * ratio), max_new_rows) for ratio in _VVA_SIZE_RATIOS})

    @override
    def _fit_distribution(self) -> None:
        source = self.source_
        predictions = self._get_predictions()
        classes = predictions if source.has_classes else predictions > np.median(predictions)
        if len(np.unique(classes)) == 1:
            self.pairs_ = np.zeros((0, 2), dtype=np.intp)
            return
        partners, distances = _find_nearest_other_class(source.own_places, classes)
        certainties = distances if source.shares is None else _compute_margins(source.shares)
        n_lines = max(round(self.share * len(source)), 1)
        starts = np.argsort(certainties, kind="stable")[:n_lines]
        starts = starts[np.argsort(distances[starts], kind="stable")]
        self.pairs_ = np.column_stack([starts, partners[starts]])

    @override
    def _sample_rows(self, n_rows: int) -> Table:
        source = self.source_
        if not len(self.pairs_):
            return take_rows(source.table, slice(0))
        if source.weights is None:
            lines = np.arange(n_rows) % len(self.pairs_)
        else:
            lines = self.rng_.choice(
                len(self.pairs_), n_rows, p=source.compute_sampling_probabilities(self.pairs_[:, 0])
            )
        starts, ends = self.pairs_[lines].T
        fractions = self.rng_.random(n_rows)
        # The nearer endpoint is the source row, which supplies the new row's categories.
        is_near_start = fractions < 0.5
        source_indices = np.where(is_near_start, starts, ends)
        partners = np.where(is_near_start, ends, starts)
        source_fractions = np.minimum(fractions, 1 - fractions)
        points = source.points[source_indices]
        for rows in iterate_row_chunks(*points.shape):
            points[rows] += source_fractions[rows, None] * (source.points[partners[rows]] - points[rows])
        return source.build_rows_from_points(source_indices, points)


def _find_nearest_other_class(embeddings: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, per row, the index of the nearest row of another class, and the distance to it."""
    partners = np.zeros(len(embeddings), dtype=np.intp)
    distances = np.zeros(len(embeddings))
    for label in np.unique(classes):
        in_class = classes == label
        nearest, distances[in_class] = pairwise_distances_argmin_min(embeddings[in_class], embeddings[~in_class])
        partners[in_class] = np.flatnonzero(~in_class)[nearest]
    return partners, distances


def _compute_margins(probabilities: np.ndarray) -> np.ndarray:
    """Compute the difference of the two highest probabilities per row, from shape (n_rows, n_classes)."""
    sorted_probabilities = np.sort(probabilities, axis=1)
    return sorted_probabilities[:, -1] - sorted_probabilities[:, -2]
