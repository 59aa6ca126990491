"""The input of an extraction method: the labeled rows, and the means to query more rows and to fit rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.rows import Levels, RowBuilder
from psyke_ext.data.sample import Sample
from psyke_ext.data.splitting import sample_row_indices
from psyke_ext.data.targets import UNKNOWN_CLASS, build_sample, convert_y_to_response, encode_outputs, validate_y
from psyke_ext.data.weights import MAX_SEARCH_ROWS, SearchRows, select_search_rows
from psyke_ext.errors import DataError, OracleError, warn_caller
from psyke_ext.extractors.fitting.approximations import Approximation, build_constant_approximation
from psyke_ext.extractors.fitting.postprocessing import assemble_rules
from psyke_ext.generators.source import Source
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Columns, Table, encode_columns, take_rows
from psyke_ext.rules.premises import Premise
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema


class SupportsSample(Protocol):
    def sample(self, n_rows: int, /) -> object: ...


type GeneratorLike = str | SupportsSample


@dataclass(repr=False)
class ExtractionJob:
    """The argument of `Extractor.learn_rules`. `Extractor.fit` creates it.

    `job.fit_rules(bodies)` turns an ordered list of rule bodies into fitted rules.

    Attributes
    ----------
    X : DataFrame or array of shape (n_rows, n_features)
        The rows to learn from: the user's, or a random subset of a very large table.
    predictions : array of shape (n_rows,)
        The predictor's class label or number for each row of `X`.
    sample_weight : array of shape (n_rows,) or None
        Set only if the extractor `takes_weights`, and the weights are not expressed by repeating rows.
    schema : Schema
        `names` lists the columns of `X`, `usable` those that rules may use, and `classes` is None for a regressor.
    oracle : Oracle
        `oracle.predict(rows)` queries the predictor within its budget.
    rng : numpy.random.Generator
        The only source of randomness that a method may use.
    real, search, search_table, search_y, levels, data, source_row_indices
        Internal: the encoded rows that the built-in methods read. They may change in any release.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> class MedianSplit(px.Extractor):
    ...     def learn_rules(self, job):
    ...         return job.fit_rules([[px.Interval("age", high=job.X["age"].median())], []])
    >>> print(MedianSplit(lambda rows: rows["age"] > 40).extract(pd.DataFrame({"age": [20, 30, 50, 70]})).rules[0])
    if age <= 40 then False
    """

    oracle: Oracle
    real: Sample  # all the user's rows, with predictions and weights; support and fidelity are counted on these
    # `real`, or a random subset of a very large table. A row of integer weight is repeated, so `search` has weights
    # only if the user's are not counts, or add up to too many rows.
    search: Sample
    search_table: Table  # the rows of `search` in the user's types
    search_y: np.ndarray | None  # their true outputs
    rng: np.random.Generator
    levels: Levels | None  # for each discrete numeric column, the values at which the predictor may be queried
    data: Dataset  # the rows of `real` in the user's types
    source_row_indices: np.ndarray  # for each row of `search`, its index in `real`, in ascending order
    _probabilities: np.ndarray | None = field(default=None, init=False)

    @property
    def X(self) -> Table:
        return self.search_table

    @property
    def predictions(self) -> np.ndarray:
        outputs = self.search.outputs
        return outputs.copy() if self.schema.classes is None else self.schema.to_label_array()[outputs]

    @property
    def sample_weight(self) -> np.ndarray | None:
        return self.search.weights

    @property
    def schema(self) -> Schema:
        return self.real.schema

    def fit_rules(
        self,
        bodies: Sequence[Sequence[Premise]],
        generated: Sample | None = None,
        approximation: Approximation | None = None,
    ) -> list[Rule]:
        """Fit an output to each body, and return the simplified rules with their support and fidelity.

        Parameters
        ----------
        bodies : sequence of sequences of Interval, OneOf or AtLeast
            In rule order. An empty last body is the default rule. A body that fires on no real row is dropped.
        generated : Sample, optional
            The result of `label_rows`. These rows count toward the outputs, but not toward the statistics.
        approximation : Approximation, optional
            The family of outputs. By default the majority class, or the mean.
        """
        approximation = approximation or build_constant_approximation(self.search)
        return assemble_rules([tuple(body) for body in bodies], approximation, self.real, generated)

    @classmethod
    def from_dataset(cls, oracle: Oracle, data: Dataset, rng: np.random.Generator) -> ExtractionJob:
        """Label the user's rows, or as many as the oracle's budget allows. Each row is queried once."""
        n_within_budget = oracle.affordable(len(data))
        levels = data.levels
        if 0 < n_within_budget < len(data):
            message = f"max_queries allows {n_within_budget:,} of the {len(data):,} rows, so a random subset is used"
            warn_caller(message)
            data = data.take_with_schema(sample_row_indices(len(data), n_within_budget, rng))
        real = data.label_rows(oracle)
        data = data.select_output(oracle)
        job = cls(oracle, real, real, data.table, data.y, rng, levels, data, np.arange(len(real)))
        if data.weights is None and len(real) <= MAX_SEARCH_ROWS:
            return job
        return job._select_search_rows(
            select_search_rows(data.weights, len(real), supports_weights=True, rng=rng, max_rows=MAX_SEARCH_ROWS)
        )

    def resample_by_weight(self) -> ExtractionJob:
        """Return the job with an unweighted `search`, whose rows are resampled in proportion to their weights."""
        if self.search.weights is None:
            return self
        return self._select_search_rows(
            select_search_rows(self.real.weights, len(self.real), supports_weights=False, rng=self.rng)
        )

    def to_unweighted(self) -> ExtractionJob:
        """Return `resample_by_weight()` with the resampled rows as `real` too, for a method that ignores weights."""
        if self.real.weights is None:
            return self
        job = self.resample_by_weight()
        data = replace(self.data.take_with_schema(job.source_row_indices), weights=None)
        return replace(job, real=job.search, data=data, source_row_indices=np.arange(len(job.search)))

    def _select_search_rows(self, rows: SearchRows) -> ExtractionJob:
        search = replace(self.real.take(rows.indices), weights=rows.weights)
        data = self.data.take(rows.indices)
        return replace(self, search=search, search_table=data.table, search_y=data.y, source_row_indices=rows.indices)

    def build_ground_truth_sample(self) -> Sample:
        """Return `search` with the true outputs, if any. A row of an unknown class keeps its prediction."""
        schema = self.search.schema
        y = convert_y_to_response(schema, self.search_y)
        if y is None:
            return self.search
        values = validate_y(y, len(self.search))
        try:
            outputs = encode_outputs(schema, values)
        except OracleError as error:
            raise DataError(f"y must be numeric, since the predictor is a regressor; got {values[0]!r}") from error
        if schema.classes is not None:
            is_unknown = outputs == UNKNOWN_CLASS
            if is_unknown.all():
                raise DataError(f"y must hold the predictor's classes, {schema.classes}; got {values[0]!r}")
            outputs = np.where(is_unknown, self.search.outputs, outputs)
        return replace(self.search, outputs=outputs)

    @property
    def has_probabilities(self) -> bool:
        """Whether the predictor is a classifier that gives probabilities."""
        return self.oracle.has_probabilities and self.real.schema.classes is not None

    def query_soft_labels(self) -> np.ndarray | None:
        """Return the soft labels of `search`, of shape (n_search, n_classes), if predictor and budget allow."""
        _, first_rows, copy_indices = np.unique(self.source_row_indices, return_index=True, return_inverse=True)
        if not self.has_probabilities or self.oracle.affordable(len(first_rows)) < len(first_rows):
            return None
        table = self.search_table if len(first_rows) == len(copy_indices) else take_rows(self.search_table, first_rows)
        return self.oracle.soft_answers(table, self.search.schema.classes)[copy_indices]

    def query_positive_probabilities(self) -> np.ndarray | None:
        """Return the probability of the positive class on `real`, of shape (n_rows,). The result is cached.

        It is None if there is no such class, if the model has no probabilities, or if the budget does not allow them.
        """
        response = self.real.schema.response
        if response is None or response.positive is None:
            return None
        if response.is_score and response.score == "probability":
            return self.real.outputs
        n_rows = len(self.real)
        if self._probabilities is None and self.oracle.has_probabilities and self.oracle.affordable(n_rows) == n_rows:
            column = self.oracle.declared_classes().index(response.positive_label)
            self._probabilities = self.oracle.predict_proba(self.data.table)[:, column]
        return self._probabilities

    def build_generator_source(
        self, y_true: np.ndarray | None = None, class_distributions: np.ndarray | None = None
    ) -> Source:
        """Return `search` as the input of a generator. By default the predictions are used as the true outputs."""
        return Source(
            self.search_table,
            self.search.schema,
            self.search.columns,
            answers=self.search.outputs,
            truth=self.search.outputs if y_true is None else y_true,
            shares=class_distributions,
            predictor=self.oracle.predictor,
            levels=self.levels,
            weights=self.search.weights,
            origins=None if self.real.weights is None else self.source_row_indices,
        )

    def label_rows(self, table: Table, soft: bool = False) -> Sample:
        """Query the predictor on new rows, and return them with its predictions or, if `soft`, its soft labels.

        A row is dropped if its predicted class is not in the schema.
        """
        schema = self.real.schema
        if not len(table):
            return self.search.take(np.arange(0))
        columns = encode_columns(schema, table, schema.usable)
        if soft:
            class_distributions = self.oracle.soft_answers(table, schema.classes)
            return Sample(schema, columns, class_distributions.argmax(axis=1), class_distributions).mark_generated()
        sample, _ = self._query_oracle(table, columns)
        return sample

    def query_modified_rows(self, source_indices: np.ndarray, changes: Columns) -> tuple[Sample, np.ndarray]:
        """Label copies of the rows `source_indices` of `search`, with the encoded values `changes` in some columns.

        For a discrete column the predictor is queried at the nearest level, and the sample keeps the requested value.
        Return the sample and its rows' indices in `source_indices`: as in `label_rows`, a row may be dropped.
        """
        columns = {name: changes.get(name, values[source_indices]) for name, values in self.search.columns.items()}
        return self._query_oracle(self._row_builder.build(source_indices, changes), columns)

    def _query_oracle(self, table: Table, columns: dict[str, np.ndarray]) -> tuple[Sample, np.ndarray]:
        sample = build_sample(self.real.schema, columns, self.oracle.predict(table)).mark_generated()
        if sample.schema.classes is None or UNKNOWN_CLASS not in sample.outputs:
            return sample, np.arange(len(sample))
        retained = np.flatnonzero(sample.outputs != UNKNOWN_CLASS)
        return sample.take(retained), retained

    @cached_property
    def _row_builder(self) -> RowBuilder:
        return RowBuilder(self.search_table, self.search.schema, self.search.columns, self.levels)
