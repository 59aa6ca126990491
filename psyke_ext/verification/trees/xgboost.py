"""The reader of XGBoost's JSON model format."""

import json
import math
from typing import Any

import numpy as np
from scipy import sparse

from psyke_ext.predictors.boosters import is_estimator
from psyke_ext.predictors.xgboost import XGBoostAdapter
from psyke_ext.verification.trees.ensembles import (
    FLOAT32_EPSILON,
    EnsembleLink,
    EnsembleSplit,
    EnsembleTree,
    ProofUnavailableError,
    TreeEnsemble,
    check_node_count,
    check_supported,
    encode_lookups,
    expand_score_column,
    find_categorical_columns,
    to_float_matrix,
)

CLASSES = ("Booster", "XGBClassifier", "XGBRegressor", "XGBRFClassifier", "XGBRFRegressor")

_LINKS = {
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror"], EnsembleLink()),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror"], EnsembleLink()),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], EnsembleLink("sigmoid")),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], EnsembleLink("exp")),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], EnsembleLink("softmax")),
}
# The keys of the saved model that the reader accounts for, at each level.
_LEARNER_KEYS = ("attributes", "feature_names", "feature_types", "gradient_booster", "learner_model_param", "objective")
_PARAMETER_KEYS = ("base_score", "boost_from_average", "num_class", "num_feature", "num_target")
_FOREST_KEYS = ("cats", "gbtree_model_param", "iteration_indptr", "tree_info", "trees", "weight_drop")
_TREE_KEYS = (
    *("categories", "categories_nodes", "categories_segments", "categories_sizes", "default_left", "left_children"),
    *("right_children", "split_conditions", "split_indices", "split_type", "tree_param"),
    *("base_weights", "id", "loss_changes", "parents", "sum_hessian"),
)
_SPLIT_TYPES = (0, 1)  # numeric and categorical


def read_ensemble(model: Any, sample: Any) -> TreeEnsemble:
    """Read the trees of a booster or an estimator. `sample` is an example of its input table."""
    booster = _get_booster(model)
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = learner["objective"]["name"]
    if objective not in _LINKS or callable(getattr(model, "objective", None)):
        raise ProofUnavailableError(
            f"proofs do not know the model's objective, {getattr(model, 'objective', objective)}"
        )
    parameters = learner["learner_model_param"]
    check_supported("XGBoost field", [*learner, *parameters], [*_LEARNER_KEYS, *_PARAMETER_KEYS])
    if int(parameters["num_target"]) > 1:
        raise ProofUnavailableError("the model has several outputs")
    n_scores = max(int(parameters["num_class"]), 1)
    link = _LINKS[objective]
    trees = _read_trees(learner, n_scores, _get_missing_values(model, sample))

    # The base is saved as an output, such as a probability, except for several classes.
    saved_base = np.broadcast_to(np.float32(json.loads(parameters["base_score"])), n_scores).astype(np.float64)
    base = saved_base if link.kind == "softmax" else np.array([link.invert_output(saved_base[0])])

    stored_categories = XGBoostAdapter(model).categories_
    lookups = {}
    for position in find_categorical_columns(sample):
        categories = stored_categories and stored_categories[position]
        lookups[position] = categories or list(sample.iloc[:, position].cat.categories)
    categorical = [position for position, kind in enumerate(booster.feature_types or ()) if kind == "c"]

    def encode_inputs(table: Any) -> np.ndarray:
        columns = to_float_matrix(encode_lookups(table, lookups), np.float32)
        columns[:, categorical] = np.floor(columns[:, categorical])
        return columns

    return TreeEnsemble(trees, base, link, encode_inputs, FLOAT32_EPSILON, lookups=lookups)


def get_state(model: Any) -> Any:
    """Return a picklable value that determines the model's predictions."""
    missing = getattr(model, "missing", None)
    return bytes(_get_booster(model).save_raw()), math.nan if missing is None else missing


def _get_booster(model: Any) -> Any:
    return model.get_booster() if is_estimator(model) else model


def _get_missing_values(model: Any, sample: Any) -> tuple[float, ...]:
    """Return the numbers that count as missing. XGBoost treats the implicit zeros of a sparse matrix as missing."""
    missing = getattr(model, "missing", None)
    numbers = [] if missing is None or math.isnan(missing) else [float(np.float32(missing))]
    return (*numbers, 0.0) if sparse.issparse(sample) else tuple(numbers)


def _read_trees(learner: dict[str, Any], n_scores: int, missing_values: tuple[float, ...]) -> list[EnsembleTree]:
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise ProofUnavailableError("the booster is linear")
    check_supported("XGBoost booster", [booster["name"]], ["gbtree"])
    check_supported("XGBoost field", booster, ["name", "model"])
    forest = booster["model"]
    check_supported("XGBoost field", forest, _FOREST_KEYS)
    n_trees = len(forest["trees"])
    if "best_iteration" in learner["attributes"]:  # after early stopping, the later rounds are not used
        n_trees = forest["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]
    check_node_count(sum(len(nodes["left_children"]) for nodes in forest["trees"][:n_trees]))
    weights = forest.get("weight_drop") or [1.0] * n_trees  # dart scales each tree
    trees = []
    for nodes, score, weight in zip(forest["trees"][:n_trees], forest["tree_info"], weights, strict=False):
        if int(nodes["tree_param"]["size_leaf_vector"]) > 1:
            raise ProofUnavailableError("the model's leaves hold vectors")
        check_supported("XGBoost field", nodes, _TREE_KEYS)
        check_supported("XGBoost split type", nodes["split_type"], _SPLIT_TYPES)
        # A node's threshold, or a leaf's value. XGBoost holds them in single precision.
        numbers = np.array(nodes["split_conditions"], dtype=np.float32).astype(np.float64)
        trees.append(_read_tree(nodes, numbers, expand_score_column(weight * numbers, score, n_scores), missing_values))
    return trees


def _read_tree(
    nodes: dict[str, Any], thresholds: np.ndarray, values: np.ndarray, missing_values: tuple[float, ...]
) -> EnsembleTree:
    segments = zip(nodes["categories_nodes"], nodes["categories_segments"], nodes["categories_sizes"], strict=True)
    categories = {node: tuple(nodes["categories"][start : start + size]) for node, start, size in segments}
    left = list(nodes["left_children"])
    right = list(nodes["right_children"])
    splits: list[EnsembleSplit | None] = []
    for node, column in enumerate(nodes["split_indices"]):
        missing_goes_left = bool(nodes["default_left"][node])
        if left[node] < 0:
            splits.append(None)
        elif nodes["split_type"][node]:  # XGBoost sends the listed categories right
            splits.append(EnsembleSplit(column, 0.0, not missing_goes_left, categories.get(node, ()), missing_values))
            left[node], right[node] = right[node], left[node]
        else:  # XGBoost tests value < threshold
            threshold = math.nextafter(thresholds[node], -math.inf)
            splits.append(EnsembleSplit(column, threshold, missing_goes_left, None, missing_values))
    return EnsembleTree(splits, left, right, values)
