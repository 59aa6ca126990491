"""CART: a decision tree fitted to the predictor's outputs."""

from collections.abc import Sequence
from typing import ClassVar, override

from psyke_ext.data.binning import count_classes_by_group
from psyke_ext.data.weights import is_integer_valued
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.extractors.base import Extractor, postprocess_rules
from psyke_ext.extractors.fitting.postprocessing import get_default_class_code, order_bodies_by_class
from psyke_ext.extractors.fitting.tree import DecisionTree, check_max_leaves
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Constraints, IntegerRange

_MAX_LEAF_WEIGHT_FRACTION = 0.5  # scikit-learn's upper limit


class CART(Extractor):
    """A classification or regression tree, written as an ordered list of rules.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is. An unfitted one is cloned and fitted on `X, y`.
    max_leaves : int, optional
        Up to 1,000. Leaves of one class often share a rule, so there can be fewer rules than leaves.
    max_depth : int, optional
    min_examples : int
        The minimum number of rows in a leaf.
    max_rules : int, optional
        The maximum number of rules, which limits the leaves too. With neither limit, the tree has 8 leaves.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None
        Breaks ties between equally good splits.

    Attributes
    ----------
    theory_ : Theory
    oracle_ : Oracle
        The fitted predictor, with the count of queries made: one for each row.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame({"age": [20, 30, 50, 70]})
    >>> px.CART(lambda rows: rows["age"] > 25).extract(X)
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age <= 25 then output = False  [support 1 row, fidelity 1.000]
    2. otherwise output = True  [support 3 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {
        "max_leaves": IntegerRange(optional=True),
        "max_depth": IntegerRange(optional=True),
        "min_examples": IntegerRange(),
    }
    takes_weights = True

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_leaves: int | None = None,
        max_depth: int | None = None,
        min_examples: int = 1,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.max_leaves = max_leaves
        self.max_depth = max_depth
        self.min_examples = min_examples

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)
        check_max_leaves(self._get_rule_limit())

    def _get_rule_limit(self) -> int:
        return min((limit for limit in (self.max_leaves, self.max_rules) if limit), default=DEFAULT_MAX_RULES)

    def _fit_tree(self, job: ExtractionJob) -> DecisionTree:
        seed = int(job.rng.integers(2**31))
        weights = job.real.weights
        min_rows = max(self.min_examples, self.min_support or 1)
        if job.search.weights is None or weights is None or not is_integer_valued(weights):
            return DecisionTree(job.search, self._get_rule_limit(), self.max_depth, min_rows, seed)
        # The counts were too large to repeat, so a leaf needs a fraction of their total, minus half a row for rounding.
        min_weight_fraction = min((min_rows - 0.5) / weights.sum(), _MAX_LEAF_WEIGHT_FRACTION)
        return DecisionTree(
            job.search, self._get_rule_limit(), self.max_depth, seed=seed, min_weight_fraction_leaf=min_weight_fraction
        )

    @override
    def learn_rules(self, job: ExtractionJob) -> list[Rule]:
        sample = job.search
        leaves = self._fit_tree(job).get_leaf_bodies()

        if sample.schema.classes is not None:
            n_classes = len(sample.schema.classes)
            counts = count_classes_by_group(
                sample.find_first_match(leaves), len(leaves), sample.outputs, n_classes, sample.weights
            )
            order = order_bodies_by_class(
                leaves, counts.argmax(axis=1), get_default_class_code(self.default_class, sample.schema)
            )
            leaves = [leaves[index] for index in order]
        return job.fit_rules(leaves)

    @override
    def _postprocess_rules(self, rules: Sequence[Rule], job: ExtractionJob) -> list[Rule]:
        return postprocess_rules(rules, job, self._get_rule_limit(), self.min_support, self.default_class)
