"""A library-independent representation of tree ensembles, and the allow-lists that their readers share.

A row's *scores* are the `base_scores` plus the values of the leaf that it reaches in each tree. There is one score for
a regressor or a binary boosted classifier, and otherwise one for each class. A *link* maps scores to the model's
numeric output or probabilities. The trees' *columns* are their inputs, as doubles with NaN for a missing value.
"""

import inspect
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import expit, logit, softmax

FLOAT32_EPSILON = 2.0**-23
FLOAT64_EPSILON = 2.0**-52
MAX_NODES = 400_000

# The estimator parameters whose effect the readers account for. One that a later release adds could change predictions
# without changing the fitted trees, so a model that sets it is not proved until it is listed here.
_TREE_PARAMETERS = """
    alpha bootstrap categorical_features ccp_alpha class_weight criterion early_stopping init interaction_cst
    l2_regularization learning_rate loss max_bins max_depth max_features max_iter max_leaf_nodes max_samples
    min_impurity_decrease min_samples_leaf min_samples_split min_weight_fraction_leaf monotonic_cst n_estimators
    n_iter_no_change n_jobs oob_score quantile random_state scoring splitter subsample tol validation_fraction verbose
    warm_start
"""
_STEP_PARAMETERS = """
    accept_sparse add_indicator categories check_inverse clip copy cv drop dtype encode encoded_missing_value estimator
    feature_name_combiner feature_names_out feature_range fill_value func handle_unknown importance_getter inv_kw_args
    inverse_func k keep_empty_features kw_args max_categories max_features memory min_features_to_select min_frequency
    missing_values n_bins n_features_to_select n_jobs norm_order percentile prefit quantile_method quantile_range
    random_state remainder score_func scoring shuffle smooth sparse_output sparse_threshold step steps strategy
    subsample target_type threshold transform_input transformer_weights transformers unit_variance unknown_value
    validate verbose verbose_feature_names_out with_centering with_mean with_scaling with_std
"""
# LightGBM's estimators pass all their parameters to `predict`. These, under their main names, only affect training.
_LIGHTGBM_PARAMETERS = """
    alpha bagging_by_query bagging_fraction bagging_freq bagging_seed bin_construct_sample_cnt boost_from_average
    boosting cat_l2 cat_smooth categorical_feature cegb_penalty_feature_coupled cegb_penalty_feature_lazy
    cegb_penalty_split cegb_tradeoff class_weight data_random_seed data_sample_strategy deterministic device_type
    drop_rate drop_seed early_stopping_min_delta early_stopping_round enable_bundle extra_seed extra_trees fair_c
    feature_contri feature_fraction feature_fraction_bynode feature_fraction_seed feature_pre_filter first_metric_only
    force_col_wise force_row_wise forcedbins_filename forcedsplits_filename gpu_device_id gpu_platform_id gpu_use_dp
    histogram_pool_size importance_type interaction_constraints is_enable_sparse is_provide_training_metric is_unbalance
    lambda_l1 lambda_l2 learning_rate linear_lambda linear_tree max_bin max_bin_by_feature max_cat_threshold
    max_cat_to_onehot max_delta_step max_depth max_drop metric metric_freq min_data_in_bin min_data_in_leaf
    min_data_per_group min_gain_to_split min_sum_hessian_in_leaf monotone_constraints monotone_constraints_method
    monotone_penalty multi_error_top_k neg_bagging_fraction num_class num_grad_quant_bins num_iterations num_leaves
    num_threads objective objective_seed other_rate path_smooth poisson_max_delta_step pos_bagging_fraction
    predict_disable_shape_check quant_train_renew_leaf reg_sqrt scale_pos_weight seed sigmoid skip_drop
    stochastic_rounding top_k top_rate tree_learner tweedie_variance_power uniform_drop use_missing use_quantized_grad
    verbosity xgboost_dart_mode zero_as_missing
"""


class ProofUnavailableError(Exception):
    """Raised when a claim cannot be decided exactly. The message completes "There is no proof, since ..."."""


class ProofTimeoutError(ProofUnavailableError):
    """Raised when the exact search exceeds its timeout."""

    def __init__(self) -> None:
        super().__init__("the exact search of the trees ran past time_limit; allow more, or narrow the conditions")


class EnsembleSplit(NamedTuple):
    """The test at a node. A value goes left if it is at most `threshold`, or is among any `categories`.

    Attributes
    ----------
    column : int
    threshold : float
    missing_goes_left : bool
    categories : tuple of float, optional
    missing_values : tuple of float
        Numbers that count as missing.
    """

    column: int
    threshold: float
    missing_goes_left: bool
    categories: tuple[float, ...] | None = None
    missing_values: tuple[float, ...] = ()

    def goes_left(self, values: np.ndarray) -> np.ndarray:
        passes = values <= self.threshold if self.categories is None else np.isin(values, self.categories)
        is_missing = np.isnan(values)
        for number in self.missing_values:
            is_missing |= values == number
        return np.where(is_missing, self.missing_goes_left, passes)

    def list_thresholds(self) -> list[float]:
        """Return the numbers t such that the tests `value <= t` determine the branch of any value."""
        exact_values = [*self.missing_values, *(self.categories or ())]
        neighbors = [*exact_values, *(math.nextafter(number, -math.inf) for number in exact_values)]
        return [self.threshold, *neighbors] if self.categories is None else neighbors


class EnsembleTree(NamedTuple):
    """The nodes of a tree by index, with the root first.

    Attributes
    ----------
    splits : list of EnsembleSplit or None
        None for a leaf.
    left, right : list of int
    values : array of shape (n_nodes, n_scores)
    """

    splits: Sequence[EnsembleSplit | None]
    left: Sequence[int]
    right: Sequence[int]
    values: np.ndarray


def expand_score_column(values: ArrayLike, score: int, n_scores: int) -> np.ndarray:
    """Expand the values of a tree that adds to only one score to shape (n_nodes, n_scores)."""
    expanded = np.zeros((np.size(values), n_scores))
    expanded[:, score] = values
    return expanded


class EnsembleLink(NamedTuple):
    """The increasing function `kind(scale * score)`."""

    kind: Literal["identity", "sigmoid", "exp", "softmax"] = "identity"
    scale: float = 1.0

    def __call__(self, scores: Any) -> Any:
        scaled = self.scale * scores
        if self.kind == "softmax":
            return softmax(scaled, axis=-1)
        if self.kind == "identity":
            return scaled
        return expit(scaled) if self.kind == "sigmoid" else np.exp(scaled)

    def invert_output(self, number: float) -> float:
        """Return the score that maps to `number`, or an infinity if none does. For softmax, return the log-odds."""
        if self.kind == "identity":
            return number / self.scale
        if number <= 0:
            return -math.inf
        return (math.log(number) if self.kind == "exp" else float(logit(min(number, 1)))) / self.scale


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """Trees, with the encoding of their inputs and the link to the model's output.

    Attributes
    ----------
    trees : list of EnsembleTree
    base_scores : array of shape (n_scores,)
    link : EnsembleLink
    encode_inputs : function
        From a table for the estimator to the trees' columns, of shape (n_rows, n_columns). Each column comes from one
        of the table's and, unless that is looked up, is nondecreasing in it.
    precision : float
        The relative rounding error of the library's sums.
    input_indices : sequence of int, optional
        For each column, the table's column that it comes from. By default they are in the same order.
    lookups : mapping
        For those of the table's columns that the estimator looks up, their categories.
    """

    trees: Sequence[EnsembleTree]
    base_scores: np.ndarray
    link: EnsembleLink
    encode_inputs: Callable[[Any], np.ndarray]
    precision: float = FLOAT64_EPSILON
    input_indices: Sequence[int] | None = None
    lookups: Mapping[int, Sequence[Any]] = field(default_factory=dict)

    @property
    def n_scores(self) -> int:
        return len(self.base_scores)

    @cached_property
    def n_nodes(self) -> int:
        return sum(len(tree.splits) for tree in self.trees)

    @cached_property
    def splits(self) -> list[EnsembleSplit]:
        """The distinct splits."""
        return list(dict.fromkeys(split for tree in self.trees for split in tree.splits if split is not None))

    @cached_property
    def thresholds(self) -> dict[int, np.ndarray]:
        """For each tested column, the sorted numbers t such that the tests `value <= t` decide all its splits."""
        by_column: dict[int, list[float]] = defaultdict(list)
        for split in self.splits:
            by_column[split.column] += split.list_thresholds()
        return {column: np.unique(by_column[column]) for column in sorted(by_column)}

    @cached_property
    def _leaf_values(self) -> list[np.ndarray]:
        return [tree.values[[split is None for split in tree.splits]] for tree in self.trees]

    @cached_property
    def max_rounding_error(self) -> float:
        """An upper bound on the difference between the library's scores and the exact sums."""
        max_magnitude = np.abs(self.base_scores) + sum(np.abs(values).max(axis=0) for values in self._leaf_values)
        n_terms = sum(values.any(axis=0) for values in self._leaf_values) + 2  # with the base, and a learning rate
        return float(np.max(n_terms * max_magnitude) * self.precision)

    @cached_property
    def has_integer_scores(self) -> bool:
        """Whether the scores are integers, as in a forest with pure leaves. Ties are then common, and exact."""
        is_mean = self.link.kind == "identity" and not self.base_scores.any()
        is_exact = self.max_rounding_error < FLOAT32_EPSILON
        return is_mean and is_exact and all((values % 1 == 0).all() for values in self._leaf_values)


def check_supported(subject: str, values: Iterable[Any], supported: Iterable[Any]) -> None:
    """Raise ProofUnavailableError, naming `subject`, if any of `values` is outside the allow-list `supported`."""
    unsupported = set(values).difference(supported)
    if unsupported:
        raise ProofUnavailableError(f"proofs do not support the {subject} {min(map(repr, unsupported))}")


def check_node_count(n_nodes: int) -> None:
    if n_nodes > MAX_NODES:
        raise ProofUnavailableError(f"the trees have {n_nodes:,} nodes, and proofs take up to {MAX_NODES:,}")


def to_float_matrix(table: Any, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Convert a frame, an array or a sparse matrix to doubles, after rounding to `dtype`."""
    if hasattr(table, "toarray"):
        table = table.toarray()
    if isinstance(table, pd.DataFrame) and not all(isinstance(column_dtype, np.dtype) for column_dtype in table.dtypes):
        table = table.astype(np.float64)  # so that pandas.NA becomes NaN
    with np.errstate(over="ignore"):
        return np.asarray(table).astype(dtype).astype(np.float64)


def find_categorical_columns(table: Any) -> list[int]:
    """Return the indices of the columns that have pandas's category dtype."""
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else ()
    return [position for position, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def encode_lookups(table: Any, lookups: Mapping[int, Sequence[Any]]) -> Any:
    """Return `table` with each looked-up value replaced by its index among the categories, or else by NaN."""
    if not lookups:
        return table
    encoded = table.copy(deep=False)
    for position, categories in lookups.items():
        codes = pd.Index(categories).get_indexer(table.iloc[:, position].astype(object))
        encoded.isetitem(position, np.where(codes < 0, np.nan, codes).astype(np.float32))
    return encoded


def check_tree_parameters(model: Any) -> None:
    """Reject a scikit-learn tree model that sets a parameter outside the allow-list."""
    _check_changed_parameters(model, _TREE_PARAMETERS)


def check_step_parameters(step: Any) -> None:
    """Reject a pipeline step that sets a parameter outside the allow-list."""
    _check_changed_parameters(step, _STEP_PARAMETERS)


def check_lightgbm_parameters(model: Any) -> None:
    """Reject a LightGBM estimator that sets a parameter outside the allow-list and its aliases."""
    from lightgbm.basic import _ConfigAliases

    names = [name for name, value in model.get_params().items() if value is not None and value is not False]
    check_supported("LightGBM parameter", names, _ConfigAliases.get_by_alias(*_LIGHTGBM_PARAMETERS.split()))


def _check_changed_parameters(estimator: Any, supported: str) -> None:
    declared = inspect.signature(type(estimator)).parameters
    changed = []
    for name, value in estimator.get_params(deep=False).items():
        default = declared[name].default
        if type(value) is not type(default) or (value is not default and value != default):
            changed.append(name)
    check_supported(f"{type(estimator).__name__} parameter", changed, supported.split())
