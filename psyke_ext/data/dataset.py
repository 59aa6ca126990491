"""The validated input table, shared by all extractors, generators, white boxes and searches."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.data.predictor_fitting import build_fitted_oracle
from psyke_ext.data.rows import Levels, find_levels
from psyke_ext.data.sample import Sample
from psyke_ext.data.targets import build_sample, get_output_names, infer_classes, select_output_column
from psyke_ext.data.weights import expand_row_indices_capped, normalize_weights, validate_sample_weight
from psyke_ext.errors import DataError
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.predictors.class_matching import check_class_numbers
from psyke_ext.predictors.outputs import infer_task
from psyke_ext.rules.encoding import Table, add_spelling_variants, encode_columns, is_polars, take_rows, to_table
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.schema_inference import apply_target_name, complete_schema
from psyke_ext.validation import InstanceOf


@dataclass(frozen=True)
class Dataset:
    """Validated input rows. The schema and the encoded columns are computed lazily.

    Attributes
    ----------
    table : DataFrame or array of shape (n_rows, n_features)
    y : array of shape (n_rows,), optional
        The true outputs.
    user_schema : Schema
        The user's declarations about the columns and the target.
    polars_schema : optional
        Set if the input is a polars frame, in which case the predictor must receive polars frames too.
    weights : array of shape (n_rows,), optional
        Positive. Integer weights are frequencies; other weights are normalized to a mean of one.
    output_names : tuple
        The columns of `y`, if it was a frame with several.
    source_table : DataFrame or array, optional
        The table from which these rows were taken, if any.
    """

    table: Table
    y: np.ndarray | None
    user_schema: Schema
    polars_schema: Any = None
    weights: np.ndarray | None = None
    output_names: tuple[Any, ...] = ()
    source_table: Table | None = None

    @classmethod
    def from_table(cls, X: Any, y: Any = None, schema: Schema | None = None, weights: Any = None) -> Dataset:
        """Validate the arguments of a public function, and drop rows of weight zero."""
        InstanceOf(Schema, optional=True).validate("schema", schema)
        table = to_table(X)
        values = None if y is None else np.atleast_1d(np.asarray(y))
        if values is not None and len(values) != len(table):
            raise DataError(f"X has {len(table):,} rows, but y has {len(values):,}")
        output_names = get_output_names(y)
        # With several outputs, the oracle selects the one that names the target.
        user_schema = apply_target_name(None if output_names else y, schema or Schema())
        data = cls(table, values, user_schema, X.schema if is_polars(X) else None, output_names=output_names)
        return data._apply_weights(validate_sample_weight(weights, len(table)))

    def _apply_weights(self, weights: np.ndarray | None) -> Dataset:
        if weights is None:
            return self
        is_positive = weights / weights.max() > 0  # a weight can also be small enough to underflow
        data = self if is_positive.all() else self.take(np.flatnonzero(is_positive))
        weights = normalize_weights(weights[is_positive])
        return data if (weights == 1).all() else replace(data, weights=weights)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def schema(self) -> Schema:
        """The user's schema, completed from these rows. `to_sample` adds the classes."""
        # Whether a column is an identifier or a category depends on the frequencies of its values.
        rows = expand_row_indices_capped(self.weights)
        schema = complete_schema(self.table if rows is None else take_rows(self.table, rows), self.user_schema)
        return schema if self.source_table is None else add_spelling_variants(schema, self.source_table)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The encoded features that rules may use, each of shape (n_rows,)."""
        return encode_columns(self.schema, self.table, self.schema.usable)

    @cached_property
    def levels(self) -> Levels:
        """The values at which the predictor may be queried, for each discrete numeric column."""
        rows = expand_row_indices_capped(self.weights)
        columns = self.columns if rows is None else {name: values[rows] for name, values in self.columns.items()}
        return find_levels(self.schema, columns)

    @property
    def X(self) -> Any:
        """The rows in the container type of the input."""
        if self.polars_schema is None:
            return self.table
        import polars

        return polars.from_pandas(self.table).cast(self.polars_schema)

    def take(self, rows: np.ndarray) -> Dataset:
        """Return the rows at these indices. Their schema is inferred from them alone, as training rows require."""
        return replace(
            self,
            table=take_rows(self.table, rows),
            y=None if self.y is None else self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            source_table=self.table if self.source_table is None else self.source_table,
        )

    def take_with_schema(self, rows: np.ndarray) -> Dataset:
        """Return the rows at these indices, with the schema of the full dataset."""
        subset = self.take(rows)
        vars(subset)["schema"] = self.schema  # where `cached_property` looks first
        return subset

    def build_oracle(self, predictor: Any, class_weight: Any = None) -> Oracle:
        """Wrap `predictor` in an oracle. If it is unfitted, fit a clone on these rows."""
        oracle = build_fitted_oracle(predictor, self.X, self.y, class_weight, self.weights)
        oracle.polars_schema = self.polars_schema
        oracle.output_names = self.output_names or oracle.output_names
        return oracle

    def select_output(self, oracle: Oracle) -> Dataset:
        """Restrict `y` and the target name to the output that `oracle` selects. It must have predicted already."""
        if oracle.output is None:
            return self
        y = pd.DataFrame(self.y, columns=self.output_names).infer_objects() if self.output_names else self.y
        if y is not None:
            y = select_output_column(y, oracle.response_options["output"], oracle.output_name)
        data = replace(self, y=y, output_names=())
        vars(data)["schema"] = _set_default_target_name(self.schema, oracle.output_name)
        return data

    def to_sample(self, predictions: np.ndarray, task: Task | None = None, declared_classes: Any = ()) -> Sample:
        """Return the rows with `predictions`, of shape (n_rows,), as outputs. By default, `task` is inferred."""
        if (task or infer_task(predictions)) == "classification":
            schema = infer_classes(self.schema, predictions, declared_classes)
        else:
            schema = replace(self.schema, classes=None, label_dtype="object")
        return replace(build_sample(schema, self.columns, predictions), weights=self.weights)

    def label_rows(self, oracle: Oracle) -> Sample:
        """Return the rows labeled by `oracle`. The schema records the response, such as a cutoff decision."""
        _ = self.columns  # a table that cannot be encoded must not cost any queries
        predictions = oracle.predict(self.table)
        sample = self.to_sample(predictions, oracle.declared_task(), oracle.declared_classes())
        if self.y is not None and sample.schema.classes is not None:
            check_class_numbers(sample.schema.classes, predictions, self.y)
        response = oracle.explained()
        score_name = response.score_text if response and response.is_score else None
        schema = _set_default_target_name(sample.schema, oracle.output_name or score_name)
        return replace(sample, schema=replace(schema, response=response))


def _set_default_target_name(schema: Schema, name: str | None) -> Schema:
    """Set the target name to `name`, unless the user or `y` has already set it."""
    return replace(schema, target=name) if name and schema.target == Schema.target else schema
