"""TREPAN (Craven and Shavlik, 1996): a tree of M-of-N splits, grown best first.

Each node is augmented with queries that meet the constraints on the path to it.
"""

import logging
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, override

import numpy as np
from scipy.special import betaincinv

from psyke_ext.data.sample import Sample
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.base import Extractor
from psyke_ext.extractors.job import ExtractionJob, GeneratorLike
from psyke_ext.generators.base import check_sample_size
from psyke_ext.generators.registry import resolve_generator
from psyke_ext.rules.encoding import Columns, encode_columns, take_rows
from psyke_ext.rules.m_of_n import MAX_MEMBERS
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.rule import Rule, find_first_match
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_MIN_DENSITY_ROWS = 10  # a node with fewer real rows draws from its parent's densities
_MAX_DRAWS = 5
_OVERSAMPLING_FACTOR = 2  # below the root, some of the drawn rows break the constraints

type NodeSplit = tuple[Premise, ...]  # a row passes if it passes all

_SPLITS_PER_RULE = 3  # a split whose sides have one class costs no rule
_MIN_SIGNIFICANCE = 1e-100

log = logging.getLogger(__name__)


class PathConstraint(NamedTuple):
    """A split above a node, and whether the node's rows pass it."""

    split: NodeSplit
    passes: bool


@dataclass
class TrepanNode:
    """A node of the tree.

    Attributes
    ----------
    constraints : tuple of PathConstraint
        From the root down.
    reach : float
        The estimated fraction of all rows that get here.
    density_rows : array of shape (n_rows,)
        The real rows whose densities the queries follow, as indices in `job.search`.
    sample : Sample
        The real rows that get here, and the queries.
    label : int
        The most frequent class of `sample`.
    children : list of TrepanNode
        Empty for a leaf; otherwise the node that passes the split, and then the one that fails it.
    """

    constraints: tuple[PathConstraint, ...]
    reach: float
    density_rows: np.ndarray
    sample: Sample
    label: int
    children: list[TrepanNode] = field(default_factory=list)

    @property
    def n_errors(self) -> int:
        """The number of rows of `sample` that are not of the class `label`."""
        return int(np.sum(self.sample.outputs != self.label))

    @property
    def priority(self) -> float:
        """The paper's reach x (1 - fidelity): the most that a split here could add to the tree's fidelity."""
        return self.reach * self.n_errors / len(self.sample)

    @property
    def queries(self) -> Sample:
        return self.sample.take(np.flatnonzero(~self.sample.is_real))

    @property
    def body(self) -> tuple[Premise, ...]:
        """The leaf as a rule of an ordered list. The rows that pass a split that it fails go to earlier rules."""
        passed_splits = [split for split, passes in self.constraints if passes]
        return tuple(premise for split in passed_splits for premise in split)

    def get_m_of_n_features(self) -> set[str]:
        """Return the features of the M-of-N splits above it."""
        names: set[str] = set()
        for constraint in self.constraints:
            for premise in constraint.split:
                if not premise.is_atomic:
                    names.update(premise.features)
        return names

    def get_leaves(self) -> list[TrepanNode]:
        """Return the leaves, those that pass a split first. A subtree of one class counts as a leaf."""
        below = [leaf for child in self.children for leaf in child.get_leaves()]
        labels = {leaf.label for leaf in below}
        return below if len(labels) > 1 else [self]


class NodeBuilder:
    """A builder of nodes of `min_examples` rows, with queries from `generator` where the real rows are too few."""

    def __init__(self, job: ExtractionJob, generator: GeneratorLike, min_examples: int) -> None:
        self.job = job
        self.generator = generator
        self.min_examples = min_examples

    def build_root(self) -> TrepanNode:
        return self._build_node((), reach=1, parent_rows=np.arange(len(self.job.search)), parent_label=0)

    def build_children(self, parent: TrepanNode, split: NodeSplit) -> list[TrepanNode]:
        """Build the node that passes `split`, and the one that fails it."""
        passing_fraction = float(np.mean(parent.sample.find_first_match([split]) == 0))
        children = []
        for passes, fraction in ((True, passing_fraction), (False, 1 - passing_fraction)):
            constraints = (*parent.constraints, PathConstraint(split, passes))
            children.append(self._build_node(constraints, parent.reach * fraction, parent.density_rows, parent.label))
        return children

    def _build_node(
        self, constraints: tuple[PathConstraint, ...], reach: float, parent_rows: np.ndarray, parent_label: int
    ) -> TrepanNode:
        search = self.job.search
        rows = _find_satisfying_rows(constraints, search.schema, search.columns, len(search))
        density_rows = rows if len(rows) >= _MIN_DENSITY_ROWS else parent_rows
        queries = self._query_generated_rows(constraints, density_rows, self.min_examples - len(rows))
        sample = search.take(rows).concatenate(*queries)
        label = int(np.bincount(sample.outputs).argmax()) if len(sample) else parent_label
        return TrepanNode(constraints, reach, density_rows, sample, label)

    def _query_generated_rows(
        self, constraints: tuple[PathConstraint, ...], density_rows: np.ndarray, n_requested: int
    ) -> list[Sample]:
        """Return batches of new labeled rows. Only those that meet `constraints` are sent to the predictor."""
        job = self.job
        n_requested = job.oracle.affordable(n_requested)
        if n_requested <= 0:
            return []
        schema = job.search.schema
        generator = resolve_generator(self.generator).fit_source(
            job.build_generator_source().select_rows(density_rows), job.rng
        )
        batches = []
        for _ in range(_MAX_DRAWS):
            table = generator.sample(_OVERSAMPLING_FACTOR * self.min_examples if constraints else n_requested)
            if not len(table):
                continue
            columns = encode_columns(schema, table, schema.usable)
            rows = _find_satisfying_rows(constraints, schema, columns, len(table))[:n_requested]
            batches.append(job.label_rows(take_rows(table, rows)))
            n_requested -= len(rows)
            if not n_requested:
                break
        return batches


def _find_satisfying_rows(
    constraints: tuple[PathConstraint, ...], schema: Schema, columns: Columns, n_rows: int
) -> np.ndarray:
    meets_all = np.ones(n_rows, dtype=bool)
    for split, passes in constraints:
        passes_split = find_first_match([split], schema, columns, n_rows) == 0
        meets_all &= passes_split == passes
    return np.flatnonzero(meets_all)


class TREPAN(Extractor):
    """Rules from a tree whose splits may be M-of-N conditions, for classifiers.

    The tree grows best first, by a node's reach times its error. Each node is augmented with queries that meet its
    constraints, so that deep splits use as many rows as the root's. The best single test is grown into an M-of-N by
    hill climbing.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    max_rules : int, default=8
        The maximum number of rules, including the default rule. None also means 8.
    min_examples : int, default=2000
        Each node is augmented to this many rows.
    max_members : int, default=5
        The maximum number of conditions in one split, up to 10. With 1, the tree is an ordinary one.
    significance : float, default=0.05
        The level at which a split, and each further member of one, must improve it.
    tolerance : float, default=0.05
        A node stays a leaf once its error is significantly below this fraction of the root's.
    generator : str, or object with `fit` and `sample`, default="kdem"
        The source of queries; `make_generator` lists the names. It is fitted on each node's real rows. The default has
        one density for each feature; with strongly correlated features, try "local".
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None, default=0
        The same seed gives the same theory.

    Attributes
    ----------
    theory_ : Theory
        The rules, which `extract(X, y=None)` also returns. `fit`, `predict` and `score` work as in scikit-learn.
    oracle_ : Oracle
        The fitted predictor, with the count of queries made.

    Examples
    --------
    >>> import itertools
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame(itertools.product([False, True], repeat=3), columns=["fever", "cough", "rash"])
    >>> theory = px.TREPAN(lambda rows: rows.sum(axis=1) >= 2, min_examples=300).extract(X)
    >>> (split,) = theory.rules[0].conditions
    >>> split.count, sorted(split.features)
    (2, ['cough', 'fever', 'rash'])
    """

    parameter_constraints: ClassVar[Constraints] = {
        "max_members": IntegerRange(1, MAX_MEMBERS),
        "significance": NumberRange(_MIN_SIGNIFICANCE, 1),
        "tolerance": NumberRange(0, 1),
    }
    needs_classes = True
    takes_weights = True

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_rules: int | None = DEFAULT_MAX_RULES,
        min_examples: int = 2000,
        max_members: int = 5,
        significance: float = 0.05,
        tolerance: float = 0.05,
        generator: GeneratorLike = "kdem",
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.min_examples = min_examples
        self.max_members = max_members
        self.significance = significance
        self.tolerance = tolerance
        self.generator = generator

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)
        check_sample_size("min_examples", self.min_examples, schema)
        resolve_generator(self.generator)  # raises for an invalid generator

    @override
    def learn_rules(self, job: ExtractionJob) -> list[Rule]:
        node_builder = NodeBuilder(job.resample_by_weight(), self.generator, self.min_examples)  # its tests count rows
        leaves = self._grow_tree(node_builder, self.max_rules or DEFAULT_MAX_RULES).get_leaves()
        queries = Sample.concatenate(*(leaf.queries for leaf in leaves))
        return job.fit_rules([leaf.body for leaf in leaves], queries)

    def _grow_tree(self, node_builder: NodeBuilder, max_leaves: int) -> TrepanNode:
        from psyke_ext.extractors.trepan.m_of_n_splits import find_best_split  # loads numba

        root = node_builder.build_root()
        negligible_error = self.tolerance * root.n_errors / len(root.sample)
        queue = [root]
        for _ in range(_SPLITS_PER_RULE * max_leaves):
            queue = [node for node in queue if self._is_error_significant(node, negligible_error)]
            if not queue or len(root.get_leaves()) == max_leaves:
                break
            queue.sort(key=lambda node: node.priority)
            node = queue.pop()
            # As in the paper, no feature stands in two M-of-N conditions on one path.
            split = find_best_split(
                node.sample, self.max_members, self.significance, excluded_features=node.get_m_of_n_features()
            )
            if split is None:
                continue
            node.children = node_builder.build_children(node, tuple(split))
            if len(root.get_leaves()) > max_leaves:  # a new class in a subtree that had only one can add several leaves
                node.children = []
            queue += node.children
            log.info("the tree has %s leaves", len(root.get_leaves()))
        return root

    def _is_error_significant(self, node: TrepanNode, negligible_error: float) -> bool:
        """Return whether the upper Clopper-Pearson bound of the node's error rate exceeds `negligible_error`."""
        n_errors = node.n_errors
        if not n_errors:
            return False
        n_correct = len(node.sample) - n_errors
        return bool(betaincinv(n_errors + 1, n_correct, 1 - self.significance) > negligible_error)
