"""The reader of scikit-learn's trees, forests and gradient boosting."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.tree import _utils as tree_utils

from psyke_ext.verification.trees.ensembles import (
    EnsembleLink,
    EnsembleSplit,
    EnsembleTree,
    ProofUnavailableError,
    TreeEnsemble,
    check_node_count,
    check_supported,
    check_tree_parameters,
    expand_score_column,
    to_float_matrix,
)

_round_to_float32 = partial(to_float_matrix, dtype=np.float32)  # as all but the histogram trees take their input
_NODE_FIELDS = (
    *("left_child", "right_child", "feature", "threshold", "left_cat_bitset", "missing_go_to_left", "split_kind"),
    *("impurity", "n_node_samples", "weighted_n_node_samples"),
)
_SPLIT_KINDS = (
    *(tree_utils.SPLIT_LEAF, tree_utils.SPLIT_NUMERIC),
    *(tree_utils.SPLIT_CATEGORICAL_BITSET, tree_utils.SPLIT_CATEGORICAL_HASH),
)
_HISTOGRAM_SPLIT_FIELDS = (
    *("is_leaf", "feature_idx", "num_threshold", "missing_go_to_left", "is_categorical", "bitset_idx"),
)
_HISTOGRAM_FIELDS = (*_HISTOGRAM_SPLIT_FIELDS, "left", "right", "value", "count", "gain", "depth", "bin_threshold")
_CONSTANT_STRATEGIES = ("prior", "most_frequent", "uniform", "constant", "mean", "median", "quantile")
_LINKS = {
    **dict.fromkeys(["squared_error", "absolute_error", "huber", "quantile"], EnsembleLink()),
    **dict.fromkeys(["poisson", "gamma"], EnsembleLink("exp")),
    "log_loss": EnsembleLink("sigmoid"),
    "exponential": EnsembleLink("sigmoid", 2.0),
}


def read_ensemble(model: Any, sample: Any) -> TreeEnsemble:
    """Return the trees of an estimator whose type is in `READERS`."""
    check_tree_parameters(model)
    return READERS[type(model)](model)


def get_state(model: Any) -> Any:
    """Return a picklable value that determines the model's predictions."""
    return {name: value for name, value in vars(model).items() if name not in ("n_jobs", "verbose")}


def _read_forest(model: Any) -> TreeEnsemble:
    """Read a forest, or a single tree as a forest of one."""
    if model.n_outputs_ > 1:
        raise ProofUnavailableError("the model has several outputs")
    members = _get_tree_structures(getattr(model, "estimators_", [model]))
    check_node_count(sum(member.node_count for member in members))
    trees = [_read_tree(member, member.value[:, 0, :]) for member in members]
    base = np.zeros(trees[0].values.shape[1])
    link = EnsembleLink("identity", 1 / len(trees))
    if getattr(model, "is_categorical_", None) is None:
        return TreeEnsemble(trees, base, link, _round_to_float32)
    # The model replaces each category by its index among those of training, and an unknown one by NaN.
    categorical = np.flatnonzero(model.is_categorical_).tolist()
    lookups = dict(zip(categorical, model._categorical_encoder.categories_, strict=True))
    return TreeEnsemble(
        trees, base, link, lambda table: to_float_matrix(model._preprocess_X(table, reset=False)), lookups=lookups
    )


def _read_boosting(model: Any) -> TreeEnsemble:
    is_constant = (
        type(model.init_) in (DummyClassifier, DummyRegressor) and model.init_.strategy in _CONSTANT_STRATEGIES
    )
    if not is_constant and model.init_ != "zero":
        raise ProofUnavailableError("the boosting starts from another model")
    check_node_count(sum(member.node_count for member in _get_tree_structures(model.estimators_.flat)))
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_), dtype=np.float32))[0]
    trees = []
    for (_, score), member in np.ndenumerate(model.estimators_):
        values = model.learning_rate * member.tree_.value[:, 0, 0]
        trees.append(_read_tree(member.tree_, expand_score_column(values, score, len(base))))
    return TreeEnsemble(trees, base, _read_link(model, len(base)), _round_to_float32)


def _get_tree_structures(estimators: Iterable[Any]) -> list[Any]:
    """Return the `tree_` of each member. A subclass could predict otherwise, so types must be exact."""
    estimators = list(estimators)
    check_supported("ensemble member", map(type, estimators), READERS)
    return [member.tree_ for member in estimators]


def _read_tree(structure: Any, values: np.ndarray) -> EnsembleTree:
    nodes = structure.__getstate__()["nodes"]
    check_supported("node field", nodes.dtype.names, _NODE_FIELDS)
    check_supported("split kind", nodes["split_kind"].tolist(), _SPLIT_KINDS)
    splits: list[EnsembleSplit | None] = []
    records = nodes[["split_kind", "feature", "threshold", "missing_go_to_left"]].tolist()
    for index, (kind, column, threshold, missing_goes_left) in enumerate(records):
        if kind == tree_utils.SPLIT_LEAF:
            splits.append(None)
        elif kind == tree_utils.SPLIT_NUMERIC:
            splits.append(EnsembleSplit(column, threshold, bool(missing_goes_left)))
        else:
            codes = _decode_left_categories(kind, nodes["left_cat_bitset"][index], structure._n_categories[column])
            splits.append(EnsembleSplit(column, 0.0, bool(missing_goes_left), codes))
    return EnsembleTree(splits, nodes["left_child"].tolist(), nodes["right_child"].tolist(), values)


def _decode_left_categories(kind: int, words: np.ndarray, category_count: int) -> tuple[int, ...]:
    """Return the category codes that go left. An extra tree stores the seed of a hash in place of a bitset."""
    if kind == tree_utils.SPLIT_CATEGORICAL_BITSET:
        return _decode_bitset(words)
    return tuple(code for code in range(category_count) if tree_utils._py_mix_uint32(int(words[0]) ^ code) & 1)


def _decode_bitset(words: np.ndarray) -> tuple[int, ...]:
    """Return the indices of the set bits in an array of 32-bit words."""
    return tuple(np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little")).tolist())


def _read_histogram_boosting(model: Any) -> TreeEnsemble:
    check_node_count(sum(len(member.nodes) for members in model._predictors for member in members))
    base = np.ravel(model._baseline_prediction)
    trees = []
    for members in model._predictors:
        trees += [_read_histogram_tree(member, score, len(base)) for score, member in enumerate(members)]
    link = _read_link(model, len(base))
    if model.is_categorical_ is None:
        return TreeEnsemble(trees, base, link, to_float_matrix)
    # The model encodes its categorical columns, and moves them to the front.
    categorical = np.flatnonzero(model.is_categorical_).tolist()
    inputs = [*categorical, *np.flatnonzero(~model.is_categorical_).tolist()]
    lookups = dict(zip(categorical, model._preprocessor.named_transformers_["encoder"].categories_, strict=True))
    return TreeEnsemble(
        trees,
        base,
        link,
        lambda table: to_float_matrix(model._preprocessor.transform(table)),
        input_indices=inputs,
        lookups=lookups,
    )


def _read_histogram_tree(member: Any, score: int, n_scores: int) -> EnsembleTree:
    nodes = member.nodes
    check_supported("node field", nodes.dtype.names, _HISTOGRAM_FIELDS)
    records = nodes[list(_HISTOGRAM_SPLIT_FIELDS)].tolist()
    splits: list[EnsembleSplit | None] = []
    for is_leaf, column, threshold, missing_goes_left, is_categorical, bitset in records:
        if is_leaf:
            splits.append(None)
        elif is_categorical:
            codes = _decode_bitset(member.raw_left_cat_bitsets[bitset])
            splits.append(EnsembleSplit(column, 0.0, bool(missing_goes_left), codes))
        else:
            splits.append(EnsembleSplit(column, threshold, bool(missing_goes_left)))
    values = expand_score_column(nodes["value"], score, n_scores)
    return EnsembleTree(splits, nodes["left"].tolist(), nodes["right"].tolist(), values)


def _read_link(model: Any, n_scores: int) -> EnsembleLink:
    if not isinstance(model.loss, str):
        raise ProofUnavailableError("the model has a loss of its own")
    check_supported("loss", [model.loss], _LINKS)
    return EnsembleLink("softmax") if n_scores > 1 else _LINKS[model.loss]


READERS = {
    tree.DecisionTreeClassifier: _read_forest,
    tree.DecisionTreeRegressor: _read_forest,
    tree.ExtraTreeClassifier: _read_forest,
    tree.ExtraTreeRegressor: _read_forest,
    ensemble.RandomForestClassifier: _read_forest,
    ensemble.RandomForestRegressor: _read_forest,
    ensemble.ExtraTreesClassifier: _read_forest,
    ensemble.ExtraTreesRegressor: _read_forest,
    ensemble.GradientBoostingClassifier: _read_boosting,
    ensemble.GradientBoostingRegressor: _read_boosting,
    ensemble.HistGradientBoostingClassifier: _read_histogram_boosting,
    ensemble.HistGradientBoostingRegressor: _read_histogram_boosting,
}
