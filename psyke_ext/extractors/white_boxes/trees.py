"""The decision trees of the PRELIM paper, as white boxes."""

from typing import Any, Self, override

import numpy as np
from sklearn.base import clone

from psyke_ext.data.sample import Sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.fitting.approximations import build_constant_approximation
from psyke_ext.extractors.fitting.postprocessing import fit_rule_outputs, order_bodies_by_class
from psyke_ext.extractors.fitting.tree import MAX_LEAVES, DecisionTree
from psyke_ext.extractors.white_boxes.base import WhiteBox, select_by_cross_validation
from psyke_ext.rules.rule import Rule
from psyke_ext.validation import IntegerRange

_LEAF_COUNT_CANDIDATES = (2, 4, 8, 16, 32, 64, 128)
_MAX_UNSPLIT_ROWS = 10  # in a full tree
_N_SEEDS = 2**31


class DTcomp(WhiteBox):
    """A tree that is small enough to read.

    Parameters
    ----------
    max_leaves : int, optional
        By default `max_rules`, or 8.
    """

    default_samples = 100_000
    takes_weights = True

    def __init__(self, max_leaves: int | None = None) -> None:
        self.max_leaves = max_leaves

    @override
    def _check_parameters(self) -> None:
        IntegerRange(optional=True).validate("max_leaves", self.max_leaves)

    @override
    def learn_rules(self, sample: Sample, max_rules: int | None, rng: np.random.Generator) -> list[Rule]:
        tree = self._fit_tree(sample, max_rules, seed=int(rng.integers(_N_SEEDS)))
        rules = fit_rule_outputs(tree.get_leaf_bodies(), build_constant_approximation(sample), sample)
        if sample.schema.classes is None:
            return rules
        bodies = [rule.conditions for rule in rules]
        labels = np.array([sample.schema.class_codes[rule.output.plain] for rule in rules])
        return [rules[index] for index in order_bodies_by_class(bodies, labels)]

    def _fit_tree(self, sample: Sample, max_rules: int | None, seed: int) -> DecisionTree:
        min_rows = max(int(self._min_support_fraction * len(sample)), 1)
        return DecisionTree(sample, _get_min_limit(self.max_leaves, max_rules), min_rows=min_rows, seed=seed)


class DTcv(DTcomp):
    """A tree with 2 to 128 leaves, by cross-validation. New rows never make it larger than the real rows do."""

    @override
    def tune_hyperparameters(self, real: Sample, max_rules: int | None, rng: np.random.Generator) -> Self:
        if self.max_leaves:
            return self
        sizes = sorted({_get_min_limit(size, max_rules) for size in _LEAF_COUNT_CANDIDATES})
        seed = int(rng.integers(_N_SEEDS))

        def score_fold(train: np.ndarray, test: np.ndarray) -> list[float]:
            training = real.take(train)
            held_out = real.take(test)
            trees = [DTcomp(size).learn_rules(training, None, np.random.default_rng(seed)) for size in sizes]
            return [self.score_rules(rules, held_out) for rules in trees]

        best_size = select_by_cross_validation(sizes, len(real), score_fold, rng)
        return type(self)(DecisionTree(real, best_size, seed=seed).count_distinct_leaves())


class DT(DTcomp):
    """A tree that splits every node of more than 10 rows, up to 1,000 leaves."""

    @override
    def _fit_tree(self, sample: Sample, max_rules: int | None, seed: int) -> DecisionTree:
        max_leaves = _get_min_limit(self.max_leaves, max_rules, MAX_LEAVES)
        return DecisionTree(sample, max_leaves, seed=seed, min_samples_split=_MAX_UNSPLIT_ROWS + 1)


class SklearnTreeWhiteBox(DTcomp):
    """A tree with the parameters of a scikit-learn tree."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @override
    def _check_parameters(self) -> None:
        IntegerRange(optional=True).validate("max_leaf_nodes", self.model.max_leaf_nodes)

    @override
    def _fit_tree(self, sample: Sample, max_rules: int | None, seed: int) -> DecisionTree:
        max_leaves = _get_min_limit(self.model.max_leaf_nodes, max_rules, MAX_LEAVES)
        return DecisionTree(sample, max_leaves, model=clone(self.model), seed=seed)


def _get_min_limit(*limits: int | None) -> int:
    """Return the lowest of the limits that are set or, if none is, the default number of rules."""
    return min((limit for limit in limits if limit), default=DEFAULT_MAX_RULES)
