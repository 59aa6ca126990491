"""The base class of generators. A subclass implements only fitting and sampling."""

import inspect
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.targets import convert_y_to_response
from psyke_ext.errors import ParameterError
from psyke_ext.generators.source import Source
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.predictors.outputs import infer_task
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import Constraints, IntegerRange, create_random_generator, validate_attributes

MAX_CELLS = 200_000_000
_SEED_LIMIT = 2**31


class Generator(BaseEstimator, ABC):
    """A model of the real rows that samples new ones with the same columns and dtypes. See `make_generator`.

    Attributes
    ----------
    source_ : Source
        The real rows that it was fitted on.
    rng_ : numpy.random.Generator

    Examples
    --------
    >>> import numpy as np
    >>> import psyke_ext as px
    >>> px.make_generator("kde").fit(np.array([[0.5, 2.0], [1.5, 7.0]])).sample(5).shape
    (5, 2)
    """

    max_rows: ClassVar[int] = 100_000  # a larger table is subsampled
    requires_probabilities: ClassVar[bool] = False  # the predictor's class probabilities on the real rows
    replaces_real_rows: ClassVar[bool] = False  # a white box is fitted on the generated rows only
    supports_weights: ClassVar[bool] = False  # if False, rows are repeated or resampled by `source_.weights`
    _constraints: ClassVar[Constraints] = {}

    def fit(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        predictor: Predictor | None = None,
        sample_weight: ColumnLike | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> Self:
        """Fit the generator on real rows.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        y : array of shape (n_rows,), optional
            The true outputs.
        predictor : model, function or Oracle, optional
            Used only by cmm, rerx and vva, which fall back to `y`. An unfitted model is cloned and fitted on `X, y`.
        sample_weight : array of shape (n_rows,), optional
            Real rows are sampled in proportion to these weights.
        schema : Schema, optional
            Declared column metadata; the rest is inferred from `X`.
        random_state : int, numpy generator or None, default=0
            The same seed gives the same rows.

        Returns
        -------
        Generator
            This generator.

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> X = pd.DataFrame({"age": [15, 30, 45]})
        >>> rerx = px.make_generator("rerx").fit(X, [False, True, False], predictor=lambda rows: rows["age"] >= 18)
        >>> rerx.sample(10)["age"].tolist()  # the rows on which the predictor is correct
        [15, 30]
        """
        data = Dataset.from_table(X, y, schema, sample_weight)
        source = Source(data.table, data.schema, data.columns, levels=data.levels, weights=data.weights)
        if predictor is not None:
            source = self._attach_predictor(source, data.build_oracle(predictor), data)
        elif data.y is not None:
            source = _attach_outputs(source, np.ravel(data.y), data.y, task=None)
        return self.fit_source(source, create_random_generator(random_state))

    def _attach_predictor(self, source: Source, oracle: Oracle, data: Dataset) -> Source:
        predictions = oracle.predict(source.table)
        y_true = convert_y_to_response(
            replace(source.schema, response=oracle.explained()), data.select_output(oracle).y
        )
        source = _attach_outputs(source, predictions, y_true, oracle.declared_task())
        if self.requires_probabilities and oracle.has_probabilities and source.has_classes:
            source = replace(source, shares=oracle.soft_answers(source.table))
        return replace(source, predictor=oracle.predictor)

    def fit_source(self, source: Source, rng: np.random.Generator) -> Self:
        """Fit the generator on rows that an extractor has already encoded and labeled.

        Parameters
        ----------
        source : Source
        rng : numpy.random.Generator
            Later calls of `sample` draw from it too.

        Returns
        -------
        Generator
            This generator.

        Examples
        --------
        >>> import numpy as np
        >>> import psyke_ext as px
        >>> source = px.make_generator("dummy").fit([[0.5], [1.5]]).source_
        >>> px.make_generator("unif").fit_source(source, np.random.default_rng(0)).sample(3).shape
        (3, 1)
        """
        self._check_parameters()
        source = source.merge_copies() if self.supports_weights else source.expand_weights(rng)
        self.source_ = source.subsample_rows(self.max_rows, rng)
        self.rng_ = rng
        self._fit_distribution()
        return self

    def sample(self, n_rows: int) -> Table:
        """Sample new rows. Each call returns different ones.

        Parameters
        ----------
        n_rows : int

        Returns
        -------
        DataFrame or array of shape (n_rows, n_features)
            An array if `X` was one, otherwise a DataFrame. A generator that returns real rows may return fewer.

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> X = pd.DataFrame({"plan": [1, 2, 10], "job": ["clerk", "owner", "clerk"]})
        >>> rows = px.make_generator("unif").fit(X).sample(100)
        >>> sorted(set(rows["plan"])), sorted(set(rows["job"]))
        ([1, 2, 10], ['clerk', 'owner'])
        """
        if not hasattr(self, "source_"):
            raise ParameterError("the generator is not fitted; call fit first")
        check_sample_size("n_rows", n_rows, self.source_.schema)
        return self._sample_rows(n_rows)

    def get_candidate_sizes(self, n_real: int, max_new_rows: int) -> list[int]:
        """Return the candidate numbers of new rows, from which PRELIM selects by cross-validation.

        Parameters
        ----------
        n_real : int
            The number of real rows.
        max_new_rows : int
            The maximum number of new rows.

        Returns
        -------
        list of int
            In ascending order.

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.make_generator("kde").get_candidate_sizes(100, 5000)
        [5000]
        """
        return [max_new_rows]

    def _is_parameter_set(self, name: str) -> bool:
        """Return whether a parameter differs from its default."""
        parameter = inspect.signature(type(self)).parameters.get(name)
        return parameter is not None and bool(getattr(self, name) != parameter.default)

    # Methods that a subclass overrides

    def _check_parameters(self) -> None:
        validate_attributes(self._constraints, self)

    def _fit_distribution(self) -> None:
        """Estimate the state that `_sample_rows` needs."""

    @abstractmethod
    def _sample_rows(self, n_rows: int) -> Table: ...

    # Sampling helpers for subclasses

    def _draw_source_indices(self, n_rows: int) -> np.ndarray:
        """Draw the index of a real row for each new row, in proportion to the weights."""
        return self.rng_.choice(len(self.source_), n_rows, p=self.source_.compute_sampling_probabilities())

    def _draw_noise(self, n_rows: int) -> np.ndarray:
        """Draw standard normal noise of shape (n_rows, n_numbers)."""
        return self.rng_.standard_normal((n_rows, len(self.source_.numbers)))

    def _mix_arrays(self, first: np.ndarray, second: np.ndarray, second_probability: float) -> np.ndarray:
        """Choose elementwise at random between two arrays of shape (n_rows,)."""
        return np.where(self.rng_.random(len(first)) < second_probability, second, first)

    def _draw_seed(self) -> int:
        """Draw a `random_state` for a scikit-learn model."""
        return int(self.rng_.integers(_SEED_LIMIT))

    def _get_predictions(self) -> np.ndarray:
        if self.source_.answers is None:
            raise ParameterError(f"the {type(self).__name__} generator requires predictor or y; got neither")
        return self.source_.answers


def _attach_outputs(source: Source, predictions: np.ndarray, y: np.ndarray | None, task: Task | None) -> Source:
    """Return `source` with encoded predictions and true outputs. Without `y`, the predictions serve as both."""
    # Both are encoded together, so that they share the class codes.
    outputs = np.concatenate([predictions, predictions if y is None else np.ravel(y)])
    schema = source.schema
    if (task or infer_task(predictions)) == "classification":
        outputs, classes = pd.factorize(outputs)
        schema = replace(schema, classes=tuple(classes), label_dtype="object")
    encoded_predictions, y_true = np.split(outputs, 2)
    return replace(source, schema=schema, answers=encoded_predictions, truth=y_true)


def check_sample_size(name: str, n_rows: int, schema: Schema) -> None:
    """Raise ParameterError unless the parameter `name` is a row count whose table has at most `MAX_CELLS` cells."""
    IntegerRange(0).validate(name, n_rows)
    n_features = len(schema.features)
    if n_rows * n_features > MAX_CELLS:
        limit = f"{MAX_CELLS // n_features:,} for {n_features:,} features ({MAX_CELLS:,} values)"
        raise ParameterError(f"{name} must be at most {limit}; got {n_rows:,}")
