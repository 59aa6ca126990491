"""COSMiK: cluster the rows with a Gaussian mixture, and grow DiViNE's hypercubes within each component."""

from typing import ClassVar, override

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.extractors.hypercube.base import LinearOutputExtractor
from psyke_ext.extractors.hypercube.mixtures import assign_mixture_components
from psyke_ext.extractors.hypercube.seeded_growth import SeededExtractor
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Constraints, IntegerRange

_OUTPUT_WEIGHT = 4.0  # in the mixture, the weight of the outputs relative to one feature


class COSMiK(SeededExtractor, LinearOutputExtractor):
    """Rules for a regressor, from hypercubes around the components of a Gaussian mixture.

    The mixture is fitted to the rows together with the predictor's outputs. Cubes then grow as in `DiViNE`, with the
    components in place of classes, and each gets a constant or an equation. For a classifier, each component is first
    divided by class.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    max_components : int, default=8
        Mixtures of 2 up to this many components are fitted, and the Bayesian information criterion chooses one.
    k : int, default=5
        A row takes part only if its `k` nearest rows, itself included, are of one component. With 1, every row does.
        Here a row is near only if its prediction is too.
    patience : int, default=15
        A cube stops growing once it has rejected this many of its nearest rows.
    close_to_center : bool, default=True
        Whether the next row is the one nearest to the cube's center. If False, it is the one nearest to any corner.
    max_features : int, default=4
        Distances are measured, and cubes bounded, on the few features most important in a tree of 16 leaves: at most
        this many.
    output : {"mean", "median", "linear"}, default="mean"
        What a regression rule gives: a constant, or an equation.
    max_terms : int, default=6
        The maximum number of features in one equation.
    link : {None, "identity", "log"}
        With "log", the rules aim at a small relative error, and an equation is a base times factors.
    bounds : (float or None, float or None), optional
        The lowest and the highest output. By default an equation keeps the sign that the model always has;
        `(None, None)` lifts that.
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
    >>> X = pd.DataFrame({"hours": range(1, 81)})
    >>> def pay(rows):
    ...     return 10.0 * rows["hours"] + 500.0 * (rows["hours"] > 40)
    >>> theory = px.COSMiK(pay, max_components=2, output="linear").extract(X)
    >>> len(theory.rules), theory.predict(pd.DataFrame({"hours": [20, 60]})).tolist()
    (2, [200.0, 1100.0])
    """

    parameter_constraints: ClassVar[Constraints] = {"max_components": IntegerRange(2)}

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_components: int = 8,
        k: int = 5,
        patience: int = 15,
        close_to_center: bool = True,
        max_features: int = 4,
        output: str = "mean",
        max_terms: int = 6,
        link: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        complete: bool = True,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.max_components = max_components
        self.k = k
        self.patience = patience
        self.close_to_center = close_to_center
        self.max_features = max_features
        self.output = output
        self.max_terms = max_terms
        self.link = link
        self.bounds = bounds
        self.complete = complete

    @override
    def _assign_groups(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        components = assign_mixture_components(sample, self.max_components, rng, output_weight=_OUTPUT_WEIGHT)
        classes = sample.schema.classes
        return components if classes is None else components * len(classes) + sample.outputs
