"""DiViNE: grow a hypercube from each dense region of a class, over the neighboring rows."""

from typing import override

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.extractors.hypercube.seeded_growth import SeededExtractor
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState


class DiViNE(SeededExtractor):
    """Rules for a classifier, from hypercubes that grow where the rows of one class lie close together.

    Rows with a neighbor of another class are excluded. A cube starts on the densest remaining row, and repeatedly
    expands to the nearest row of its class, until it has rejected `patience` rows. The next starts on an uncovered row.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    k : int, default=5
        A row takes part only if its `k` nearest rows, itself included, are of one class. With 1, every row does.
    patience : int, default=15
        A cube stops growing once it has rejected this many of its nearest rows.
    close_to_center : bool, default=True
        Whether the next row is the one nearest to the cube's center. If False, it is the one nearest to any corner.
    max_features : int, default=4
        Distances are measured, and cubes bounded, on the few features most important in a tree of 16 leaves: at most
        this many.
    complete : bool, default=True
        If False, there is no default rule, and a row outside all cubes gets no prediction.
    max_rules : int, optional
        The maximum number of rules, including the default rule. By default 8.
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
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": range(1, 101)})
    >>> print(px.DiViNE(lambda rows: rows["age"] > 60).extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age > 60 then output = True  [support 40 rows, fidelity 1.000]
    2. otherwise output = False  [support 60 rows, fidelity 1.000]
    """

    needs_classes = True
    output = "mean"  # a class is neither averaged nor fitted

    def __init__(
        self,
        predictor: Predictor,
        *,
        k: int = 5,
        patience: int = 15,
        close_to_center: bool = True,
        max_features: int = 4,
        complete: bool = True,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.k = k
        self.patience = patience
        self.close_to_center = close_to_center
        self.max_features = max_features
        self.complete = complete

    @override
    def _assign_groups(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        return sample.outputs
