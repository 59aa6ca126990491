"""scikit-learn's decision tree, read back as regions in the user's own values.

The tree sees ranks, not values: it works in float32 and treats values within 1e-7 as equal, which would make the
result depend on a feature's unit. So its thresholds mean nothing; each split is rebuilt from the rows that it
separates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from psyke_ext.data.binning import sort_codes_by_output
from psyke_ext.data.sample import Body, Sample
from psyke_ext.errors import ParameterError
from psyke_ext.rules.conditions import Interval, OneOf
from psyke_ext.rules.decimals import select_threshold
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition, conjoin_conditions

MAX_LEAVES = 1000
_MAX_INDICATORS = 16


@dataclass(frozen=True)
class _TreeInput:
    """One column of the tree's matrix. For categories, `scores[code]` is the value that the tree sees."""

    feature: Feature
    scores: np.ndarray | None = None

    def encode_column(self, sample: Sample) -> np.ndarray:
        values = sample.columns[self.feature.name]
        if self.scores is not None:
            return self.scores[values.astype(np.intp)]
        _, ranks = np.unique(values, return_inverse=True)
        return np.where(np.isnan(values), np.nan, ranks)


class DecisionTree:
    """A tree grown best first on a sample.

    Parameters
    ----------
    sample : Sample
    max_leaves : int
    max_depth : int, optional
    min_rows : int
        The minimum number of rows in a leaf.
    seed : int
        Breaks ties between equally good splits.
    model : scikit-learn tree, optional
        An unfitted tree to use, with its own depth and leaf size.
    **parameters
        Further parameters of scikit-learn's tree.
    """

    def __init__(
        self,
        sample: Sample,
        max_leaves: int,
        max_depth: int | None = None,
        min_rows: int = 1,
        seed: int = 0,
        model: Any = None,
        **parameters: Any,
    ) -> None:
        check_max_leaves(max_leaves)
        self.sample = sample
        self.inputs = [tree_input for feature in sample.features for tree_input in _build_tree_inputs(feature, sample)]
        self.matrix = np.zeros((len(sample), max(len(self.inputs), 1)), dtype=np.float32, order="F")
        for position, tree_input in enumerate(self.inputs):
            self.matrix[:, position] = tree_input.encode_column(sample)

        tree_class, targets = _get_tree_class_and_targets(sample, model)
        self.model = model or tree_class(max_depth=max_depth, min_samples_leaf=min_rows)
        if not isinstance(self.model, tree_class):
            raise ParameterError(
                f"white_box must be a {tree_class.__name__} for this target; got {type(model).__name__}"
            )
        if max_leaves > 1:
            parameters["max_leaf_nodes"] = max_leaves
        else:  # scikit-learn takes no limit under two leaves
            parameters["min_samples_leaf"] = len(sample)
        self.model.set_params(random_state=seed, **parameters)
        self.model.fit(self.matrix, targets, sample_weight=sample.row_weights if sample.is_weighted else None)

    def _iter_splits_bottom_up(self) -> Iterator[tuple[int, int, int]]:
        """Yield each inner node with its left and right child, children before their parent."""
        nodes = self.model.tree_
        for node in np.flatnonzero(nodes.children_left >= 0)[::-1]:
            yield node, nodes.children_left[node], nodes.children_right[node]

    def count_distinct_leaves(self) -> int:
        """Count the leaves that remain when siblings of one class are merged."""
        nodes = self.model.tree_
        if not is_classifier(self.model):
            return int(nodes.n_leaves)
        labels = nodes.value[:, 0].argmax(axis=1)
        n_leaves = np.ones(nodes.node_count, dtype=int)
        for node, left, right in self._iter_splits_bottom_up():
            have_same_label = n_leaves[left] == n_leaves[right] == 1 and labels[left] == labels[right]
            n_leaves[node] = 1 if have_same_label else n_leaves[left] + n_leaves[right]
        return int(n_leaves[0])

    def compute_importances(self) -> dict[str, float]:
        """Compute each feature's fraction of the impurity that the tree removes."""
        importances = dict.fromkeys(self.sample.columns, 0.0)
        for tree_input, importance in zip(self.inputs, self.model.feature_importances_, strict=False):
            importances[tree_input.feature.name] += importance
        return importances

    def get_leaf_bodies(self) -> list[Body]:
        """Return the leaves, with the smaller branch of each split first, so that later rules need fewer conditions."""
        nodes = self.model.tree_
        n_leaves = np.ones(nodes.node_count, dtype=int)
        for node, left, right in self._iter_splits_bottom_up():
            n_leaves[node] = n_leaves[left] + n_leaves[right]

        leaves = []
        stack: list[tuple[int, Body, np.ndarray]] = [(0, (), np.arange(len(self.sample)))]
        while stack:
            node, body, rows = stack.pop()
            if n_leaves[node] == 1:
                leaves.append(body)
                continue
            smaller, larger = sorted(self._get_branches(node, body, rows), key=lambda branch: n_leaves[branch[0]])
            stack += [larger, smaller]
        return leaves

    def _get_branches(self, node: int, body: Body, rows: np.ndarray) -> list[tuple[int, Body, np.ndarray]]:
        """Return the left and the right child of a node, each with its conditions and its rows."""
        nodes = self.model.tree_
        ranks = self.matrix[rows, nodes.feature[node]]
        goes_left = np.where(np.isnan(ranks), bool(nodes.missing_go_to_left[node]), ranks <= nodes.threshold[node])
        feature = self.inputs[nodes.feature[node]].feature
        values = self.sample.columns[feature.name][rows]
        if feature.is_number:
            left_test, right_test = _build_numeric_split(feature, values, goes_left)
        elif feature.ordered:
            left_test, right_test = _build_ordinal_split(feature, values, goes_left)
        else:
            left_test, right_test = _build_categorical_split(feature, values, goes_left)
        return [
            (nodes.children_left[node], conjoin_conditions((*body, left_test)), rows[goes_left]),
            (nodes.children_right[node], conjoin_conditions((*body, right_test)), rows[~goes_left]),
        ]


def check_max_leaves(max_leaves: int) -> None:
    if max_leaves > MAX_LEAVES:
        raise ParameterError(f"max_leaves or max_rules must be at most {MAX_LEAVES:,} for a tree; got {max_leaves:,}")


def _get_tree_class_and_targets(sample: Sample, model: Any) -> tuple[Any, np.ndarray]:
    """Return the tree class that suits `sample`, and its training targets."""
    if sample.schema.classes is None:
        return DecisionTreeRegressor, (sample.outputs - sample.outputs.mean()) / (sample.outputs.std() or 1)
    if sample.class_distributions is None or (model is not None and is_classifier(model)):
        return DecisionTreeClassifier, sample.outputs
    # The squared error of class distributions is their Gini index.
    masses = np.column_stack([sample.compute_class_mass(label) for label in range(len(sample.schema.classes))])
    return DecisionTreeRegressor, masses / sample.row_weights[:, None]


def _build_tree_inputs(feature: Feature, sample: Sample) -> Iterator[_TreeInput]:
    if feature.is_number:
        yield _TreeInput(feature)
        return
    if feature.ordered:
        yield _TreeInput(feature, np.append(np.arange(len(feature.categories)), np.nan))  # the last is for MISSING_CODE
        return
    codes = sort_codes_by_output(feature, sample)
    ranks = np.zeros(len(feature.categories) + 1)
    ranks[codes] = np.arange(len(codes))
    yield _TreeInput(feature, ranks)
    # Lower in the tree, the best set need not follow the overall ranking. A split on it isolates only the extremes.
    if 2 < len(codes) <= _MAX_INDICATORS:
        for rank in range(1, len(codes) - 1):
            yield _TreeInput(feature, (ranks == rank).astype(float))


def _is_left_larger(goes_left: np.ndarray) -> bool:
    return bool(2 * goes_left.sum() >= len(goes_left))


def _build_categorical_split(feature: Feature, codes: np.ndarray, goes_left: np.ndarray) -> tuple[Condition, Condition]:
    """Build complementary conditions that split as `goes_left` does. Absent categories join the larger side."""
    left_is_larger = _is_left_larger(goes_left)
    smaller_side = ~goes_left if left_is_larger else goes_left
    listed = set(np.unique(codes[smaller_side]).astype(int).tolist())
    smaller = OneOf.from_codes(feature, listed)
    larger = OneOf.from_codes(feature, {MISSING_CODE, *feature.codes.values()} - listed)
    return (larger, smaller) if left_is_larger else (smaller, larger)


def _build_ordinal_split(feature: Feature, codes: np.ndarray, goes_left: np.ndarray) -> tuple[Condition, Condition]:
    """Build complementary comparisons, from the numeric split of the categories' ranks."""
    ranks = np.where(codes == MISSING_CODE, np.nan, codes)
    rank_condition, _ = _build_numeric_split(Feature(feature.name, "integer"), ranks, goes_left)
    passing = [code for code in feature.codes.values() if rank_condition.holds_for({feature.name: code})]
    left = OneOf.from_codes(feature, [*passing, MISSING_CODE] if rank_condition.missing else passing)
    return left, left.complement()


def _build_numeric_split(feature: Feature, values: np.ndarray, goes_left: np.ndarray) -> tuple[Condition, Condition]:
    """Build complementary conditions that split the rows as `goes_left` does. Unseen NaNs join the larger side."""
    is_missing = np.isnan(values)
    missing_go_left = bool(goes_left[is_missing][0]) if is_missing.any() else _is_left_larger(goes_left)
    below = values[goes_left & ~is_missing]
    above = values[~goes_left & ~is_missing]
    if len(below) and len(above):
        threshold = select_threshold(float(below.max()), float(above.min()), feature.is_integral)
        left = Interval(feature.name, high=threshold, missing=missing_go_left)
    elif missing_go_left:  # the split only tests whether the value is missing
        left = Interval(feature.name, 0, 0, missing=True)
    else:
        left = Interval(feature.name)
    return left, left.complement()
