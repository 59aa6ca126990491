"""The reader of LightGBM's model dump."""

from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.predictors.boosters import is_estimator
from psyke_ext.verification.trees.ensembles import (
    EnsembleLink,
    EnsembleSplit,
    EnsembleTree,
    ProofUnavailableError,
    TreeEnsemble,
    check_lightgbm_parameters,
    check_node_count,
    check_supported,
    encode_lookups,
    expand_score_column,
    find_categorical_columns,
    to_float_matrix,
)

CLASSES = ("Booster", "LGBMClassifier", "LGBMRegressor")

_ZERO_THRESHOLD = float(np.float32(1e-35))  # LightGBM takes anything up to this size as zero
_LINKS: dict[str, Any] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], "identity"),
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], "sigmoid"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "exp"),
    "multiclass": "softmax",
}
# The keys of the dump that the reader accounts for, at each level.
_MODEL_KEYS = (
    *("average_output", "num_class", "num_tree_per_iteration", "objective", "pandas_categorical", "tree_info"),
    *("feature_importances", "feature_infos", "feature_names", "label_index", "max_feature_idx"),
    *("monotone_constraints", "name", "version"),
)
_TREE_KEYS = ("num_cat", "num_leaves", "shrinkage", "tree_index", "tree_structure")
_NODE_KEYS = (
    *("decision_type", "default_left", "left_child", "missing_type", "right_child", "split_feature", "threshold"),
    *("internal_count", "internal_value", "internal_weight", "split_gain", "split_index"),
    *("leaf_count", "leaf_index", "leaf_value", "leaf_weight"),
)


def read_ensemble(model: Any, sample: Any) -> TreeEnsemble:
    """Read the trees of a booster or an estimator. `sample` is an example of its input table."""
    booster = _get_booster(model)
    if is_estimator(model):
        check_lightgbm_parameters(model)
    dump = booster.dump_model()  # like `predict`, it ends at the best iteration
    check_supported("LightGBM field", dump, _MODEL_KEYS)
    check_node_count(sum(2 * member["num_leaves"] for member in dump["tree_info"]))
    n_scores = dump["num_tree_per_iteration"]
    trees = []
    for index, member in enumerate(dump["tree_info"]):
        check_supported("LightGBM field", member, _TREE_KEYS)
        trees.append(_read_tree(member["tree_structure"], index % n_scores, n_scores))

    lookups = dict(zip(find_categorical_columns(sample), booster.pandas_categorical or (), strict=False))
    splits = (split for tree in trees for split in tree.splits if split is not None)
    categorical = sorted({split.column for split in splits if split.categories is not None})

    def encode_inputs(table: Any) -> np.ndarray:
        # Of arrays, only those of doubles stay doubles.
        is_double = isinstance(table, pd.DataFrame) or table.dtype == np.float64
        columns = to_float_matrix(encode_lookups(table, lookups), np.float64 if is_double else np.float32)
        columns[np.abs(columns) <= _ZERO_THRESHOLD] = 0
        columns[:, categorical] = np.trunc(columns[:, categorical])
        return columns

    return TreeEnsemble(trees, np.zeros(n_scores), _read_link(dump), encode_inputs, lookups=lookups)


def get_state(model: Any) -> Any:
    """Return a picklable value that determines the model's predictions."""
    booster = _get_booster(model)
    trees = booster.model_to_string().partition("end of trees")[0]  # the training parameters follow
    return trees, booster.pandas_categorical


def _get_booster(model: Any) -> Any:
    return model.booster_ if is_estimator(model) else model


def _read_link(dump: dict[str, Any]) -> EnsembleLink:
    objective = dump.get("objective", "custom")  # such as "binary sigmoid:1"
    name, *options = objective.split()
    if name not in _LINKS or "sqrt" in options:
        raise ProofUnavailableError(f"proofs do not know the model's objective, {objective}")
    values = dict(option.partition(":")[::2] for option in options)
    check_supported("LightGBM objective option", values, ["sigmoid", "num_class"])
    scale = float(values.get("sigmoid", 1))
    if dump["average_output"]:
        scale /= len(dump["tree_info"]) / dump["num_tree_per_iteration"]
    return EnsembleLink(_LINKS[name], scale)


def _read_tree(root: dict[str, Any], score: int, n_scores: int) -> EnsembleTree:
    nodes = [root]
    splits: list[EnsembleSplit | None] = []
    left = []
    for node in nodes:  # the list grows as children are appended
        if "leaf_coeff" in node:
            raise ProofUnavailableError("the model's leaves hold equations")
        check_supported("LightGBM field", node, _NODE_KEYS)
        is_leaf = "split_feature" not in node
        splits.append(None if is_leaf else _read_split(node))
        left.append(len(nodes))
        if not is_leaf:
            nodes += [node["left_child"], node["right_child"]]
    values = [node.get("leaf_value", 0.0) for node in nodes]
    return EnsembleTree(splits, left, [child + 1 for child in left], expand_score_column(values, score, n_scores))


def _read_split(node: dict[str, Any]) -> EnsembleSplit:
    column = node["split_feature"]
    check_supported("LightGBM decision type", [node["decision_type"]], ["==", "<="])
    check_supported("LightGBM missing type", [node["missing_type"]], ["None", "Zero", "NaN"])
    if node["decision_type"] == "==":
        return EnsembleSplit(column, 0.0, False, tuple(map(int, str(node["threshold"]).split("||"))))
    threshold = float(node["threshold"])
    if node["missing_type"] == "None":  # no value was missing in training, so a missing one counts as zero
        return EnsembleSplit(column, threshold, threshold >= 0)
    missing_values = (0.0,) if node["missing_type"] == "Zero" else ()
    return EnsembleSplit(column, threshold, node["default_left"], None, missing_values)
