"""Other tools, each as a function of a case and a rule budget.

Each returns two functions: one predicts, and one counts its rules, conditions and oracle rows, outside the timing.
Conditions are counted as ours are: one for each of the table's own features that a rule tests. So the two bounds of an
interval count once, and so do several one-hot columns of one feature.
"""

import re

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


class PeerTimeout(BaseException):
    pass


def raise_timeout(*_):
    raise PeerTimeout


class OneHotCaseEncoder:
    """A numeric encoding with simple column names: one-hot categories, and the median for missing values."""

    def __init__(self, case):
        self.case = case
        self.columns = pd.get_dummies(case.train).columns
        self.fill_values = self.encode_unimputed(case.train).median()

    def encode_unimputed(self, X):
        table = pd.get_dummies(X).reindex(columns=self.columns, fill_value=0).astype(float)
        return table.set_axis([f"X{index}" for index in range(table.shape[1])], axis=1)

    def __call__(self, X):
        return self.encode_unimputed(X).fillna(self.fill_values)

    def count_conditions(self, rules):
        """Count the conditions of `rules`, each given as the indices of the encoded columns that it tests."""
        train = self.case.train
        feature_by_column = {column: name for name in train for column in pd.get_dummies(train[[name]]).columns}
        return sum(len({feature_by_column[self.columns[index]] for index in rule}) for rule in rules)

    def decode_rows(self, X):
        table, train = pd.DataFrame(np.asarray(X, dtype=float), columns=self.columns), self.case.train
        for name in train.select_dtypes(exclude=["number", "bool"]):
            values = np.sort(train[name].dropna().unique())
            table[name] = values[table[[f"{name}_{value}" for value in values]].to_numpy().argmax(axis=1)]
        return table[train.columns]


def collect_leaf_paths(node, get_split, ancestors=()):
    """Return the columns tested on the path to each leaf. `get_split` returns a node's column and children, or None."""
    split = get_split(node)
    if split is None:
        return [ancestors]
    column, *children = split
    return [path for child in children for path in collect_leaf_paths(child, get_split, (*ancestors, column))]


def fit_surrogate_tree(case, size):
    encoder, tree_class = (
        OneHotCaseEncoder(case),
        DecisionTreeRegressor if case.is_regression else DecisionTreeClassifier,
    )
    tree = tree_class(max_leaf_nodes=size, random_state=0).fit(
        encoder.encode_unimputed(case.train), case.model.predict(case.train)
    )
    nodes = tree.tree_

    def get_split(node):
        if nodes.feature[node] < 0:
            return None
        return nodes.feature[node], nodes.children_left[node], nodes.children_right[node]

    def count_size():
        leaves = collect_leaf_paths(0, get_split)
        return len(leaves), encoder.count_conditions(leaves), len(case.train)

    return lambda X: tree.predict(encoder.encode_unimputed(X)), count_size


def fit_contree(case, size):
    from pycontree import ConTree

    encoder, (codes, labels) = OneHotCaseEncoder(case), pd.factorize(case.model.predict(case.train))
    tree = ConTree(max_depth=int(np.log2(size)), time_limit=10)
    tree.fit(encoder(case.train).to_numpy(), codes)

    def get_split(node):
        return None if node.is_leaf_node() else (node.get_split_feature(), node.get_left(), node.get_right())

    def count_size():
        leaves = collect_leaf_paths(tree.get_tree(), get_split)
        return len(leaves), encoder.count_conditions(leaves), len(codes)

    return lambda X: labels[tree.predict(encoder(X).to_numpy())], count_size


def fit_figs(case, size):
    """Fit FIGS with as many splits as a tree of `size` leaves. Its trees are summed, so each leaf counts as a rule."""
    from imodels import FIGSClassifier, FIGSRegressor

    encoder, predictions = OneHotCaseEncoder(case), case.model.predict(case.train)
    codes, labels = (predictions, None) if case.is_regression else pd.factorize(predictions)
    model = (FIGSRegressor if case.is_regression else FIGSClassifier)(max_rules=size - 1, random_state=0)
    model.fit(encoder(case.train).to_numpy(), codes)

    def get_split(node):
        return None if node.left is None else (node.feature, node.left, node.right)

    def predict(X):
        outputs = np.ravel(model.predict(encoder(X).to_numpy()))
        return outputs if labels is None else labels[outputs.astype(int)]

    def count_size():
        leaves = [path for tree in model.trees_ for path in collect_leaf_paths(tree, get_split)]
        return len(leaves), encoder.count_conditions(leaves), len(codes)

    return predict, count_size


class PsykeOracle(BaseEstimator):
    """The oracle as PSyKE needs it: on encoded rows, and with text for labels."""

    def __init__(self, case):
        self.case, self.encoder, self.n_rows = case, OneHotCaseEncoder(case), 0
        self.n_features_in_ = len(self.encoder.columns)

    def predict(self, X):
        self.n_rows += len(X)
        predictions = self.case.model.predict(self.encoder.decode_rows(X))
        return predictions if self.case.is_regression else predictions.astype(str).astype(object)


class PsykeClassifierOracle(ClassifierMixin, PsykeOracle):
    pass


class PsykeRegressorOracle(RegressorMixin, PsykeOracle):
    pass


def prepare_psyke_inputs(case):
    """Return the oracle, the encoder, and the training table with the oracle's predictions."""
    oracle, encoder = (
        (PsykeRegressorOracle if case.is_regression else PsykeClassifierOracle)(case),
        OneHotCaseEncoder(case),
    )
    table = encoder(case.train).reset_index(drop=True)
    table["target"] = oracle.predict(table)
    oracle.n_rows = 0
    return oracle, encoder, table


def _run_psyke_extractor(extractor, oracle, encoder, table):
    clauses = list(extractor.extract(table).clauses)

    def count_size():
        tested = [re.findall(r"X(\d+)", str(clause.body)) for clause in clauses]
        return len(clauses), encoder.count_conditions([map(int, columns) for columns in tested]), oracle.n_rows

    return lambda X: extractor.predict(encoder(X)), count_size


def fit_psyke_cart(case, size):
    from psyke import Extractor

    oracle, *rest = prepare_psyke_inputs(case)
    return _run_psyke_extractor(Extractor.cart(oracle, max_depth=size, max_leaves=size), oracle, *rest)


def fit_psyke_grid(name, case, size):
    """Halve the most relevant features, as many as keep the number of cells within `size`."""
    from psyke import Extractor
    from psyke.extraction.hypercubic import FeatureRanker, Grid
    from psyke.extraction.hypercubic.strategy import AdaptiveStrategy
    from psyke.utils import Target

    oracle, encoder, table = prepare_psyke_inputs(case)
    features = table.iloc[:, :-1]
    ranks = FeatureRanker(features.columns).fit(oracle, features).rankings()
    min_relevance = np.sort(np.nan_to_num([score for _, score in ranks]))[-int(np.log2(size))] - 1e-9
    grid, parameters = Grid(1, AdaptiveStrategy(ranks, [(min_relevance, 2)])), {"min_examples": 1, "threshold": 0.0}
    if not case.is_regression:
        parameters |= {"output": Target.CLASSIFICATION, "threshold": 0.1}
    return _run_psyke_extractor(getattr(Extractor, name)(oracle, grid, **parameters), oracle, encoder, table)
