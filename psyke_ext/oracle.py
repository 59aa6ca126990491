"""Wrap a predictor with batching, a query budget and output validation.

A *query* is one row that the predictor labels. A call passes through three stages. `BatchCaller` splits and counts the
rows. `predictors.outputs` calls the predictor, or the *view* of it that the options select, and validates its *output*:
a prediction for each row, or a score for each row and class. `Reader` converts that to one prediction for each row.
"""

import copy
import logging
from collections.abc import Sequence
from typing import Any, override

import numpy as np

from psyke_ext.errors import OracleError, ParameterError
from psyke_ext.predictors import outputs
from psyke_ext.predictors.base import Task, declares_classes, get_estimator_type
from psyke_ext.predictors.batches import BatchCaller, Counts
from psyke_ext.predictors.outputs import PredictorOutput, infer_task
from psyke_ext.predictors.reading import Reader
from psyke_ext.predictors.repeatability import RepeatabilityCheck
from psyke_ext.predictors.request import ClassScore, Request
from psyke_ext.predictors.views import ScoreView
from psyke_ext.rules.encoding import to_table
from psyke_ext.rules.response import Response
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.values import normalize_label
from psyke_ext.type_aliases import ClassLabel, Predictor, TableLike

log = logging.getLogger(__name__)


class Oracle(BatchCaller):
    """A predictor, with the options for calling it.

    Every parameter that accepts a predictor also accepts an Oracle.

    Parameters
    ----------
    predictor : object with `predict`, or function
        Takes a table of the same type as the user's. It returns one label or number for each row, or a score column for
        each class, of which the highest wins. A Series or a frame is aligned to the rows by its index. The native
        boosters of XGBoost, LightGBM and CatBoost are accepted too.
    task : {"classification", "regression"}, optional
        By default, the task that the predictor declares, or else the one inferred from its predictions.
    batch_size : int, default=100_000
        The maximum number of rows in one call.
    max_queries : int, optional
        The query budget: the maximum total number of rows to label. Extractors respect it.
    n_jobs : int, optional
        The number of batches to label concurrently, through joblib. By default 1, or as `joblib.parallel_config` sets.
    cutoff : float, optional
        Explain the decision `P(positive) >= cutoff`, in the model's own labels. Below the cutoff, the prediction is
        the most probable other class. For a model without probabilities, the cutoff applies to its decision score. For
        a regressor, or a function that returns one number, it applies to that number and gives booleans.
    positive : label, optional
        The class of interest, by default the second of two. On its own, it does not change the predictions. With a
        cutoff on a number, "low" gives True below the cutoff, and "high" gives True from the cutoff up.
    response : {"probability", "decision"}, optional
        Explain a number in place of the label: the probability of `positive`, or its `decision_function`. With
        `cutoff`, it selects the score that is thresholded.
    output : str or int, optional
        The name or the position of one of several outputs. Names are those of the frame that the predictor returns,
        or else `output_names`.

    Attributes
    ----------
    predictor : object
        The wrapped object, unchanged.
    n_queries, n_calls : int
        The number of rows labeled and of calls made so far, excluding those of `check_repeatable`.
    polars_schema : polars.Schema or None
        If it is set, the predictor gets polars frames of this schema. Extractors set it from the user's table.
    output_names : tuple
        The names of several outputs that the predictor returns as an array. Extractors set it from a frame `y`.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [15, 30, 45]})
    >>> oracle = px.Oracle(lambda rows: rows["age"] >= 18, batch_size=2, max_queries=100)
    >>> oracle.predict(X).tolist()
    [False, True, True]
    >>> oracle.n_queries, oracle.n_calls
    (3, 2)

    A decision at a cutoff:

    >>> def risk(rows):
    ...     return pd.DataFrame({"good": rows["age"] / 50, "bad": 1 - rows["age"] / 50})
    >>> px.Oracle(risk, cutoff=0.15, positive="bad").predict(X).tolist()
    ['bad', 'bad', 'good']
    """

    _repeatability_check: RepeatabilityCheck | None = None

    def __init__(
        self,
        predictor: Predictor,
        task: Task | None = None,
        batch_size: int = 100_000,
        max_queries: int | None = None,
        n_jobs: int | None = None,
        *,
        cutoff: float | None = None,
        positive: ClassLabel | None = None,
        response: ClassScore | None = None,
        output: str | int | None = None,
    ) -> None:
        request = Request(cutoff, positive, response, output)
        super().__init__(predictor, task, batch_size, max_queries, n_jobs, request)
        self._reader = Reader(request)

    # Read-only, since a change would invalidate earlier predictions. `of` returns an oracle with other values.
    cutoff = property(lambda self: self._request.cutoff)
    positive = property(lambda self: self._request.positive)
    response = property(lambda self: self._request.response)
    output = property(lambda self: self._request.output)

    @property
    def response_options(self) -> dict[str, Any]:
        """`cutoff`, `positive`, `response` and `output`, with which another oracle gives the same predictions."""
        options = dict(vars(self._request))
        # The other oracle will not know the names that came from `y`.
        return options if self._selected_output is None else options | {"output": self._selected_output.key}

    @property
    def output_name(self) -> str | None:
        """The name of the selected output, if it has one. The first `predict` determines it."""
        if self._selected_output is None:
            return self.output if isinstance(self.output, str) else None
        return self._selected_output.name

    @classmethod
    def of(cls, predictor: Predictor, **options: Any) -> Oracle:
        """Return `predictor` as an oracle with `options`.

        Parameters
        ----------
        predictor : model, function or Oracle
        **options
            Arguments of `Oracle`. Those that are None are ignored.

        Returns
        -------
        Oracle
            `predictor` itself if it is an oracle that already has these options. For any other oracle, a copy with
            these options overridden, which shares its budget and its counts.

        Examples
        --------
        >>> import psyke_ext as px
        >>> oracle = px.Oracle.of(lambda rows: rows[:, 0])
        >>> px.Oracle.of(oracle) is oracle
        True
        >>> px.Oracle.of(oracle, cutoff=2).predict([[1], [3]]).tolist(), oracle.n_queries
        ([False, True], 2)
        """
        overrides = {name: value for name, value in options.items() if value is not None}
        if not isinstance(predictor, Oracle):
            return cls(predictor, **overrides)
        current_options = predictor._get_options()
        if current_options | overrides == current_options:
            return predictor
        derived_oracle = copy.copy(predictor)  # preserves a subclass and its attributes
        Oracle.__init__(derived_oracle, predictor.predictor, **current_options | overrides)
        derived_oracle.polars_schema = predictor.polars_schema
        derived_oracle._counts = predictor._counts
        return derived_oracle

    @classmethod
    def for_schema(cls, predictor: Predictor, schema: Schema) -> Oracle:
        """Return an oracle for the response that a theory explains.

        Parameters
        ----------
        predictor : model, function or Oracle
            An oracle keeps its budget and its options, so rules can be evaluated against another cutoff.
            Which side of a cutoff on a number is True always comes from the theory.
        schema : Schema
            The theory's schema.

        Returns
        -------
        Oracle

        Examples
        --------
        >>> import psyke_ext as px
        >>> def price(rows):
        ...     return 10.0 * rows[:, 0]
        >>> theory = px.CART(px.Oracle(price, cutoff=25)).extract([[1], [2], [3], [4]])
        >>> px.Oracle.for_schema(price, theory.schema).predict([[1], [4]]).tolist()
        [False, True]
        """
        oracle = cls.of(predictor)
        recorded = schema.response
        if recorded is None:
            return oracle
        if recorded.side:
            classes = oracle._predictor_classes
            if recorded.is_decided_by(classes):
                return oracle
            if classes or oracle.response is not None:  # the cutoff applies to its predictions, not to a class score
                oracle = cls(oracle.predict, max_queries=oracle.max_queries)
            oracle = cls.of(oracle, positive=recorded.side)
        elif recorded.is_numeric_cutoff and oracle.positive == "low":  # in this theory, True is the high side
            oracle = cls.of(oracle, positive=recorded.positive_label)
        if recorded.is_score and oracle.cutoff is not None:
            raise ParameterError(f"the theory explains the number {recorded}, but the oracle has a cutoff")
        score = None if recorded.score == "predict" else recorded.score
        options = vars(Request(recorded.cutoff, recorded.positive, score, recorded.output))
        unset_options = {name: value for name, value in options.items() if getattr(oracle, name) is None}
        if oracle.output == schema.target:  # the name may have come from a `y` that this oracle has not seen
            unset_options["output"] = recorded.output
        oracle = cls.of(oracle, **unset_options)
        oracle._reader.labels_seen.update(schema.classes or ())
        return oracle

    def explained(self) -> Response | None:
        """Return the oracle's response, as a theory's schema records it. The first `predict` determines it.

        Returns
        -------
        Response or None
            None for the unmodified output of the predictor.

        Examples
        --------
        >>> import psyke_ext as px
        >>> from sklearn.linear_model import LogisticRegression
        >>> oracle = px.Oracle(LogisticRegression().fit([[0], [1]], ["no", "yes"]), cutoff=0.15)
        >>> oracle.predict([[0]]).tolist()
        ['yes']
        >>> print(oracle.explained())
        P(yes) >= 0.15
        """
        if self._request == Request():
            return None
        positive = self._reader.resolve_positive(self.declared_classes())
        return Response(self._reader.score, positive, self.cutoff, self.response_options["output"])

    def with_predictor(self, predictor: Predictor) -> Oracle:
        """Return an oracle with the same options for another predictor.

        Parameters
        ----------
        predictor : model or function

        Returns
        -------
        Oracle
            A new oracle, whose counts are zero.

        Examples
        --------
        >>> import psyke_ext as px
        >>> oracle = px.Oracle(lambda rows: rows[:, 0], max_queries=100)
        >>> oracle.with_predictor(lambda rows: rows[:, 1]).max_queries
        100
        """
        oracle = Oracle(predictor, **self._get_options())
        oracle.output_names = self.output_names
        return oracle

    def declared_task(self) -> Task | None:
        """Return the task that `cutoff`, `response` or `task` implies, or else the one that the predictor declares.

        Returns
        -------
        {"classification", "regression"} or None
            None if it must be inferred from predictions. A function that has returned score columns is a classifier.

        Examples
        --------
        >>> import psyke_ext as px
        >>> from sklearn.linear_model import Ridge
        >>> px.Oracle(Ridge()).declared_task()
        'regression'
        """
        if self._request.needs_scores:
            return "regression" if self.cutoff is None else "classification"
        if self.task is not None:
            return self.task
        if get_estimator_type(self._model) == "regressor":
            return "regression"
        if declares_classes(self._model) or self._reader.classes:
            return "classification"
        return None

    def declared_classes(self) -> tuple[Any, ...]:
        """Return the classes that the predictor declares, in its order.

        Returns
        -------
        tuple
            Its `classes_` or, once it has returned columns of scores, their names. Empty if it has neither.

        Examples
        --------
        >>> import psyke_ext as px
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier().fit([[0], [1]], ["yes", "no"])
        >>> px.Oracle(model).declared_classes()
        ('no', 'yes')
        """
        if self._reader.classes:
            return self._reader.classes
        classes = getattr(self._model, "classes_", None)
        return () if classes is None else tuple(map(normalize_label, np.asarray(classes, dtype=object).ravel()))

    @property
    def _predictor_classes(self) -> tuple[Any, ...]:
        """`declared_classes()`, without the booleans that a cutoff on a number produces."""
        is_numeric_cutoff = self.cutoff is not None and self._reader.score == "predict" and self._reader.classes
        return () if is_numeric_cutoff else self.declared_classes()

    @property
    def has_probabilities(self) -> bool:
        """Whether `predict_proba` works: the predictor has that method, or has returned columns of probabilities."""
        reads_probabilities = isinstance(self._model, ScoreView) and self._model.score == "probability"
        return self._has_predict_proba or reads_probabilities or self._reader.are_probabilities

    def predict(self, X: TableLike) -> np.ndarray:
        """Return one validated prediction for each row.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
            Labels or numbers, in the order of the rows.

        Raises
        ------
        OracleError
            If the predictor fails or returns invalid output, or if the rows would exceed `max_queries`.

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> def scores(rows):
        ...     return pd.DataFrame({"safe": 1 - rows["risk"], "risky": rows["risk"]})
        >>> px.Oracle(scores).predict(pd.DataFrame({"risk": [0.25, 0.75]})).tolist()
        ['safe', 'risky']
        """
        predictions = self._read_predictions(self._query_in_batches(outputs.query_output, X))
        if self._repeatability_check is None:
            self._check_positive(predictions)
            self._repeatability_check = RepeatabilityCheck(to_table(X), predictions, self.batch_size)
        return predictions

    def predict_proba(self, X: TableLike, classes: Sequence[ClassLabel] | None = None) -> np.ndarray:
        """Return the model's probability of each class for each row, regardless of the cutoff.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        classes : sequence, optional
            The order of the columns. It must hold all of `declared_classes()`, which is the default.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A class that the predictor does not know has probability 0.

        Examples
        --------
        >>> import psyke_ext as px
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> model = DecisionTreeClassifier().fit([[0], [1]], ["no", "yes"])
        >>> px.Oracle(model).predict_proba([[1]], classes=["yes", "no", "maybe"]).tolist()
        [[1.0, 0.0, 0.0]]
        """
        if self._has_predict_proba:
            probabilities = self._query_in_batches(outputs.query_probabilities, X)
        else:
            probabilities = self._reader.read_probabilities(
                self._query_in_batches(outputs.query_output, X), self._model
            )
        return self._reorder_class_columns(classes, probabilities)

    def soft_answers(self, X: TableLike, classes: Sequence[ClassLabel] | None = None) -> np.ndarray:
        """Return soft labels, in which the class that `predict` returns has the largest value.

        Without a cutoff they are `predict_proba`. With one, the odds of `positive` are scaled so that they are even at
        the cutoff.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        classes : sequence, optional
            The order of the columns, as for `predict_proba`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)

        Examples
        --------
        >>> import psyke_ext as px
        >>> oracle = px.Oracle(lambda rows: rows, cutoff=0.2)
        >>> oracle.soft_answers([[0.9, 0.1], [0.5, 0.5]]).round(2).tolist()
        [[0.69, 0.31], [0.2, 0.8]]
        """
        if self.cutoff is None:
            return self.predict_proba(X, classes)
        probabilities = self._reader.read_soft_labels(self._query_in_batches(outputs.query_output, X), self._model)
        return self._reorder_class_columns(classes, probabilities)

    def check_repeatable(self) -> None:
        """Query a few rows of the first `predict` again, in another order, and warn if their predictions change.

        This is one call of at most 32 rows, which are not counted as queries. An oracle with `max_queries` makes no
        call, so that its budget holds.

        Examples
        --------
        >>> import psyke_ext as px
        >>> oracle = px.Oracle(lambda rows: rows[:, 0] > 1)
        >>> oracle.predict([[1], [2]]).tolist()
        [False, True]
        >>> oracle.check_repeatable()
        >>> oracle.n_queries
        2
        """
        check = self._repeatability_check
        if check is None or check.has_warned or self.max_queries is not None:
            return
        try:
            output = outputs.query_batch(self._model, (outputs.query_output, check.rows, self.polars_schema))
            check.compare_predictions(self._read_predictions(output))
        except OracleError as error:  # for example, the predictor returns stored predictions for the entire table
            log.info("the predictor could not be queried twice: %s", error)

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Omit the Dask handles, which are valid on one cluster only, the adapter, and the user's rows."""
        excluded_names = ("_dask_handles", "_adapter_cache", "_repeatability_check")
        return {name: value for name, value in vars(self).items() if name not in excluded_names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrate an older pickle, which holds its counts and its score classes as direct attributes."""
        fields = dict(state)
        if "_counts" not in fields:
            self._counts = Counts(fields.pop("n_queries"), fields.pop("n_calls"))
            self._reader = Reader(self._request)
            self._reader.classes = fields.pop("_score_classes", ())
            self._reader.are_probabilities = fields.pop("_scores_are_probabilities", False)
        vars(self).update(fields)

    @override
    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in vars(self._request).items() if value is not None]
        return f"Oracle({', '.join([repr(self.predictor), *options])})"

    def _get_options(self) -> dict[str, Any]:
        """Return the constructor's arguments, except `predictor`."""
        names = ("task", "batch_size", "max_queries", "n_jobs")
        return {name: getattr(self, name) for name in names} | vars(self._request)

    @property
    def _has_predict_proba(self) -> bool:
        return hasattr(self._model, "predict_proba") and hasattr(self._model, "classes_")

    def _read_predictions(self, output: PredictorOutput) -> np.ndarray:
        return self._reader.read_predictions(output, self._model, self.task, self.output_names)

    def _check_positive(self, predictions: np.ndarray) -> None:
        """Reject a `positive` that is not a class. A function's classes are unknown yet, so `explained` checks."""
        if self.positive is None:
            return
        if self.response is None and (self.declared_task() or infer_task(predictions)) == "regression":
            raise ParameterError(f"positive must name a class, but this predictor gives numbers; got {self.positive!r}")
        if classes := self.declared_classes():
            self._reader.resolve_positive(classes)

    def _reorder_class_columns(self, classes: Sequence[ClassLabel] | None, probabilities: np.ndarray) -> np.ndarray:
        """Rearrange the columns of `probabilities` from `declared_classes()` to `classes`."""
        if classes is None:
            return probabilities
        declared = list(self.declared_classes())
        if not set(declared) <= set(classes):
            raise OracleError(
                f"the predictor has probabilities for {declared}, but its predictions are {list(classes)}"
            )
        reordered = np.zeros((len(probabilities), len(classes)))
        reordered[:, [list(classes).index(label) for label in declared]] = probabilities
        return reordered
