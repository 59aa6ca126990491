"""An estimator that predicts with rules, and falls back to the model."""

from typing import Any, Self, override

import numpy as np
import pandas as pd

from psyke_ext.data.predictor_fitting import is_unfitted
from psyke_ext.data.targets import convert_y_to_response
from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.errors import DataError, ParameterError
from psyke_ext.evaluation.certification.calibration import CalibrationGroups
from psyke_ext.evaluation.certification.certify import Certifier, build_oracle_for_theory
from psyke_ext.evaluation.metrics import compare_predictions, validate_reference
from psyke_ext.extractors.base import PredictorWrapper
from psyke_ext.extractors.distiller.selective import SelectiveSearch
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.rules.encoding import get_column_names, is_polars, to_table
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import InstanceOf


class Hybrid(PredictorWrapper):
    """A scikit-learn estimator that predicts with rules, and sends only the uncovered rows to the model.

    With certified rules, it agrees with the model on at least the certified fraction of all rows.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is. An unfitted one is cloned and fitted on `X, y`, less any rows held out.
    theory : Theory, optional
        The rules to use, as they are. With them `fit` is not needed, and the parameters below are ignored.
    fidelity, confidence, tolerance, max_rules, max_features, output, default_class, schema, n_jobs, random_state
        For `fit`, as in `certify`.
    link, bounds, min_support : optional
        Likewise.

    Attributes
    ----------
    theory_ : Theory
    oracle_ : Oracle
        The fitted predictor, with the count of queries made.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", high=17)], px.Label("deny")), px.Rule([], px.Defer())]
    >>> model = px.Oracle(lambda rows: (rows["age"] < 70).map({True: "grant", False: "deny"}))
    >>> hybrid = px.Hybrid(model, px.Theory(rules, schema))
    >>> hybrid.predict(pd.DataFrame({"age": [9, 40, 80]})).tolist(), model.n_queries
    (['deny', 'grant', 'deny'], 2)
    """

    # Defaults for pickles that lack these attributes.
    link: str | None = None
    bounds: tuple[float | None, float | None] | None = None
    min_support: int | None = None

    def __init__(
        self,
        predictor: Predictor,
        theory: Theory | None = None,
        *,
        fidelity: float = 0.95,
        confidence: float = 0.95,
        tolerance: float | None = None,
        max_rules: int | None = DEFAULT_MAX_RULES,
        max_features: int = 3,
        output: str = "constant",
        link: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        n_jobs: int | None = -1,
        random_state: RandomState = 0,
    ) -> None:
        self.predictor = predictor
        self.theory = theory
        self.fidelity = fidelity
        self.confidence = confidence
        self.tolerance = tolerance
        self.max_rules = max_rules
        self.max_features = max_features
        self.output = output
        self.link = link
        self.bounds = bounds
        self.min_support = min_support
        self.default_class = default_class
        self.schema = schema
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        calibration: TableLike | float | None = None,
        groups: CalibrationGroups = None,
    ) -> Self:
        """Certify rules for the predictor, unless a theory was given.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
        calibration : DataFrame, array of shape (n_calibration_rows, n_features), or float, optional
            As in `certify`. A fitted predictor needs it.
        groups : array of shape (n_rows,), pair of arrays, or False, optional
            As in `certify`.

        Returns
        -------
        self

        Examples
        --------
        >>> import numpy as np, psyke_ext as px
        >>> X = np.random.default_rng(0).random((400, 2))
        >>> hybrid = px.Hybrid(lambda rows: rows[:, 0] > 0.5).fit(X[:200], calibration=X[200:])
        >>> hybrid.theory_.certificate.coverage
        1.0
        """
        if self.theory is None:
            search = SelectiveSearch(
                self.max_rules,
                self.max_features,
                self.output,
                self.default_class,
                self.n_jobs,
                self.min_support,
                self.link,
                self.bounds,
            )
            certifier = Certifier(self.fidelity, self.confidence, self.tolerance, search, self.random_state)
            theory, oracle = certifier.certify_rules(Oracle.of(self.predictor), X, y, self.schema, calibration, groups)
        elif calibration is not None or groups is not None:
            raise ParameterError("calibration and groups must be None with theory; use certify(..., theory=) first")
        else:
            theory = self._get_fitted_theory()
            oracle = self._get_oracle()
        self._set_fitted_attributes(theory, oracle, to_table(X))
        return self

    def defers(self, X: TableLike) -> np.ndarray:
        """Return the mask of the rows that go to the model, because a rule defers or none fires. No query is made.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of bool, of shape (n_rows,)

        Examples
        --------
        >>> import psyke_ext as px
        >>> minors = px.Rule([px.Interval("age", high=17)], px.Constant(6))
        >>> theory = px.Theory([minors], px.Schema([px.Feature("age")]))
        >>> px.Hybrid(lambda rows: rows[:, 0] / 2, theory).defers([[9], [40]]).tolist()
        [False, True]
        """
        return pd.isna(self._get_fitted_theory().predict(self._validate_table(X)))

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict each row with the rules, or with the model if they do not cover it.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            In the predictor's own type.

        Examples
        --------
        >>> import psyke_ext as px
        >>> minors = px.Rule([px.Interval("age", high=17)], px.Constant(6))
        >>> theory = px.Theory([minors], px.Schema([px.Feature("age")]))
        >>> px.Hybrid(lambda rows: rows[:, 0] / 2, theory).predict([[9], [40]]).tolist()
        [6.0, 20.0]
        """
        theory = self._get_fitted_theory()
        oracle = self._get_oracle()
        predictions = theory.predict(self._validate_table(X))
        deferred = np.flatnonzero(pd.isna(predictions))
        if len(deferred):
            predictions[deferred] = oracle.predict(_select_model_input(X, deferred, theory.schema))
        return _cast_to_label_dtype(predictions, theory.schema)

    def score(self, X: TableLike, y: ColumnLike | None = None) -> float:
        """Return the accuracy or R² against `y` or, without it, against the predictor.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional

        Returns
        -------
        float

        Examples
        --------
        >>> import psyke_ext as px
        >>> theory = px.Theory([px.Rule([], px.Label(True))], px.Schema([px.Feature("age")], classes=[False, True]))
        >>> px.Hybrid(lambda rows: rows[:, 0] > 17, theory).score([[9], [40]])
        0.5
        """
        schema = self._get_fitted_theory().schema
        predictions = self.predict(X)
        if y is None:
            oracle = self._get_oracle()
            uncounted_oracle = oracle.with_predictor(oracle.predictor)  # scoring spends none of the budget
            expected = uncounted_oracle.predict(_select_model_input(X, np.arange(len(predictions)), schema))
        else:
            expected = convert_y_to_response(schema, y)
            if expected is None:
                raise ParameterError("y must be None for a decision score, which has no true value")
        reference = validate_reference(schema, expected, len(predictions))
        return float(compare_predictions(schema, predictions, reference, np.ones(len(predictions))).metrics.score)

    def __sklearn_is_fitted__(self) -> bool:
        return self.theory is not None or hasattr(self, "theory_")

    @override
    def _get_fitted_theory(self) -> Theory:
        InstanceOf(Theory, optional=True).validate("theory", self.theory)
        return self.theory or super()._get_fitted_theory()

    def _get_oracle(self) -> Oracle:
        if self.theory is None:
            return self.oracle_
        oracle = build_oracle_for_theory(self.predictor, self.theory)
        if is_unfitted(oracle.predictor):
            raise ParameterError("the predictor is not fitted: pass the fitted model that the theory explains")
        return oracle

    @override
    def _get_task(self) -> Task | None:
        if isinstance(self.theory, Theory):
            return "regression" if self.theory.schema.classes is None else "classification"
        return super()._get_task()


def _select_model_input(X: Any, rows: np.ndarray, schema: Schema) -> Any:
    """Return `rows` of `X`, with the columns of `schema` in its order."""
    table = X if is_polars(X) else to_table(X)
    if isinstance(table, np.ndarray):
        return table[rows]
    names = table.columns if is_polars(X) else get_column_names(table)
    absent = [name for name in schema.names if name not in names]
    if absent:
        raise DataError(f"the model needs a column named {', '.join(map(repr, absent))}")
    column_indices = [names.index(name) for name in schema.names]
    return table[rows, column_indices] if is_polars(X) else table.iloc[rows, column_indices]


def _cast_to_label_dtype(predictions: np.ndarray, schema: Schema) -> np.ndarray:
    """Cast `predictions` to the schema's label dtype, unless they contain a class that the schema lacks."""
    if schema.classes is None or not set(predictions.tolist()) <= set(schema.classes):
        return predictions
    return predictions.astype(schema.label_dtype)
