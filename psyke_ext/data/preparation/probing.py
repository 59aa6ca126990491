"""Black-box probing of the effect of any fitted transformer on one feature.

A *probe* is one input row, the *base row*, with one feature changed. A feature's *response* is the prepared columns at
all its probes. The *special* probes are a missing value and an unseen category.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from psyke_ext.data.rows import RowBuilder
from psyke_ext.errors import DataError
from psyke_ext.rules.encoding import MISSING_CODE, Table, encode_columns, get_column, take_rows, to_table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition
from psyke_ext.rules.schema import Schema

MAX_STEPS = 1000  # a prepared column with more distinct values is treated as continuous

_MAX_OBSERVED = 3000  # probes at observed values
_N_EVENLY_SPACED = 1500  # probes between the observed minimum and maximum
_EXTRAPOLATION_FACTORS = 2.0 ** np.arange(-6, 30, 2)  # beyond both bounds, in multiples of the range
_TIME_EXTRAPOLATION_FACTORS = _EXTRAPOLATION_FACTORS[:4]  # up to one range, since dates soon overflow
_N_SUBDIVISIONS = 32  # per iteration, of an interval that contains a threshold
_LINEARITY_TOLERANCE = 1e-6  # the relative error within which a column is affine; single precision passes

# Floats are so dense near zero that subdivision would need hundreds of iterations to reach it. Therefore zero and its
# float64 and float32 neighbors are probed directly.
_NEAR_ZERO_PROBES = np.array([0, 5e-324, -5e-324, 1e-45, -1e-45])


class SupportsTransform(Protocol):
    def transform(self, X: Any, /) -> Any: ...


class AffineMap(NamedTuple):
    """A prepared column that is `slope * feature + intercept`."""

    slope: float
    intercept: float


@dataclass
class ProbeResponse:
    """The prepared columns at the probes of one feature.

    Attributes
    ----------
    feature : Feature
    values : ndarray of shape (n_values,)
        The encoded values that were probed, in increasing order.
    special_codes : list of int
        MISSING_CODE, and the code of an unseen category, if the transformer accepts them.
    columns : dict of ndarray of shape (n_values + n_specials,)
        Each prepared column at `values`, and then at `special_codes`.
    """

    feature: Feature
    values: np.ndarray
    special_codes: list[int]
    columns: dict[str, np.ndarray]

    def fit_affine_map(self, name: str) -> AffineMap | None:
        """Return the affine map that the prepared column `name` follows, or None if it is nonlinear or constant."""
        x = self.values
        y = self.columns[name][: len(x)]
        is_quantity = self.feature.is_number and not self.feature.is_time
        if not is_quantity or len(x) < 3 or np.isnan(y).any():  # any two points lie on a line
            return None
        # To minimize rounding error, the endpoints give the slope, and the point nearest to zero the intercept.
        slope = (y[-1] - y[0]) / (x[-1] - x[0])
        nearest = np.abs(y).argmin()
        intercept = y[nearest] - slope * x[nearest]
        errors = np.abs(slope * x + intercept - y)
        magnitudes = np.abs(y) + abs(intercept) + np.median(np.abs(y))
        is_affine = (errors <= _LINEARITY_TOLERANCE * magnitudes).all()
        return AffineMap(float(slope), float(intercept)) if slope and is_affine else None

    def insert_probes(self, values: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """Add probes at new values, which are in increasing order."""
        indices = np.searchsorted(self.values, values)
        self.values = np.insert(self.values, indices, values)
        self.columns = {name: np.insert(column, indices, columns[name]) for name, column in self.columns.items()}

    def append_special_probe(self, code: int, columns: dict[str, np.ndarray]) -> None:
        self.special_codes.append(code)
        self.columns = {name: np.append(column, columns[name]) for name, column in self.columns.items()}


class TransformerProber:
    """An evaluator of a transformer on probes.

    Parameters
    ----------
    transformer : object with `transform`
    table : DataFrame or array of shape (n_rows, n_features)
        Rows of the original features.
    schema, prepared_schema : Schema
        The schemas of `table` and of the transformer's output.
    names : sequence of str
        The prepared columns to record.
    """

    def __init__(
        self,
        transformer: SupportsTransform,
        table: Table,
        schema: Schema,
        prepared_schema: Schema,
        names: Sequence[str],
    ) -> None:
        self.transformer = transformer
        self.table = table
        self.schema = schema
        self.prepared_schema = prepared_schema
        self.names = names
        self.encoded = encode_columns(schema, table, schema.usable)
        self._builder = RowBuilder(table, schema, self.encoded)
        missing_counts = pd.DataFrame(table).isna().sum(axis=1).to_numpy()
        self._base_row = int(missing_counts.argmin())

    def transform_table(self, table: Table) -> Table:
        """Transform `table`. The result is a frame if it has the prepared schema's names, and otherwise an array."""
        # Probes are deliberately out of distribution, so warnings about them are uninformative.
        with warnings.catch_warnings(action="ignore"):
            result = self.transformer.transform(table)
        result = to_table(result.toarray() if hasattr(result, "toarray") else result)
        has_names = isinstance(result, pd.DataFrame) and set(self.prepared_schema.usable) <= set(map(str, result))
        return result if has_names else np.asarray(result)

    def probe_feature(self, feature: Feature) -> ProbeResponse:
        """Measure the response at, between and beyond the observed values, and at the special probes."""
        observed = self._get_observed_values(feature)
        response = ProbeResponse(feature, observed, [], self._probe_observed_values(feature, observed))
        if feature.is_number and len(observed):
            factors = _TIME_EXTRAPOLATION_FACTORS if feature.is_time else _EXTRAPOLATION_FACTORS
            distances = (np.ptp(observed) or 1) * factors
            # One group at a time, since a transformer may reject one side, as a logarithm does.
            self._add_probes(response, np.linspace(observed[0], observed[-1], _N_EVENLY_SPACED))
            self._add_probes(response, observed[0] - distances)
            self._add_probes(response, observed[-1] + distances)
        self._add_absent_categories(response)
        for code, row in self._build_special_rows(feature).items():
            columns = self._try_transform_rows(row)
            if columns is not None:
                response.append_special_probe(code, columns)
        return response

    def refine_thresholds(
        self, response: ProbeResponse, conditions: Sequence[Condition], step_columns: Sequence[str]
    ) -> None:
        """Locate each threshold to the last bit.

        A threshold lies between two adjacent probes that differ in one of the `conditions` on prepared columns, or in
        one of the `step_columns`. Such intervals are subdivided until they contain no value of the feature's dtype.
        """
        if not response.feature.is_number:
            return
        while True:
            change_points = self._find_change_points(response, conditions, step_columns)
            if not len(change_points):
                return
            midpoints = _subdivide_intervals(response.values[change_points], response.values[change_points + 1])
            if not self._add_probes(response, midpoints):
                return

    def _find_change_points(
        self, response: ProbeResponse, conditions: Sequence[Condition], step_columns: Sequence[str]
    ) -> np.ndarray:
        """Return the indices into `response.values` after which a condition or a step column changes."""
        signals = [condition.holds(response.columns, self.prepared_schema) for condition in conditions]
        signals += [np.nan_to_num(response.columns[name]) for name in step_columns]
        n_values = len(response.values)
        changes = [signal[1:n_values] != signal[: n_values - 1] for signal in signals]
        return np.flatnonzero(np.any(changes, axis=0))

    def _get_observed_values(self, feature: Feature) -> np.ndarray:
        """Return the sorted distinct values of `feature`, evenly subsampled if there are too many."""
        column = self.encoded[feature.name]
        is_missing = np.isnan(column) if feature.is_number else column == MISSING_CODE
        distinct = np.unique(column[~is_missing])
        retained_indices = np.linspace(0, len(distinct) - 1, min(len(distinct), _MAX_OBSERVED)).astype(int)
        return distinct[np.unique(retained_indices)]

    def _probe_observed_values(self, feature: Feature, observed: np.ndarray) -> dict[str, np.ndarray]:
        if not len(observed):
            return {name: np.zeros(0) for name in self.names}
        columns = self._try_transform_rows(self._build_probe_rows(feature, observed))
        if columns is None:
            raise DataError(f"the transformer rejects rows of X whose {feature.name!r} is taken from other rows")
        return columns

    def _add_probes(self, response: ProbeResponse, values: np.ndarray) -> bool:
        """Probe the new `values` that the column's dtype can represent, and return whether any was added."""
        feature = response.feature
        rows = self._build_probe_rows(feature, np.rint(values) if feature.is_integral else values)
        stored_values = encode_columns(self.schema, rows, [feature.name])[feature.name]
        distinct, first_indices = np.unique(stored_values, return_index=True)
        is_new = ~np.isin(distinct, response.values)
        if not is_new.any():
            return False
        columns = self._try_transform_rows(take_rows(rows, first_indices[is_new]))
        if columns is None:
            return False
        response.insert_probes(distinct[is_new], columns)
        return True

    def _add_absent_categories(self, response: ProbeResponse) -> None:
        """Probe the categories that the schema has and the table lacks, since the transformer may know them."""
        column_index = self.schema.positions[response.feature.name]
        for code, category in enumerate(response.feature.categories):
            if code in response.values:
                continue
            columns = self._try_transform_rows(self._build_row_with_cell(column_index, pd.Series([category])))
            if columns is not None:
                response.insert_probes(np.array([code]), columns)

    def _build_probe_rows(self, feature: Feature, values: np.ndarray) -> Table:
        return self._builder.build(np.full(len(values), self._base_row), {feature.name: values})

    def _try_transform_rows(self, rows: Table) -> dict[str, np.ndarray] | None:
        """Return the prepared columns, or None if the transformer rejects `rows`, which then never reach the model."""
        try:
            return encode_columns(self.prepared_schema, self.transform_table(rows), self.names)
        except Exception:
            return None

    def _build_special_rows(self, feature: Feature) -> dict[int, Table]:
        column_index = self.schema.positions[feature.name]
        missing_cell = _build_missing_cell(pd.Series(get_column(self.table, column_index)))
        rows = {MISSING_CODE: self._build_row_with_cell(column_index, missing_cell)}
        if feature.kind == "categorical":
            unseen = pd.Series([_build_unseen_category(feature.categories)])
            rows[len(feature.categories)] = self._build_row_with_cell(column_index, unseen)
        return rows

    def _build_row_with_cell(self, column_index: int, cell: pd.Series) -> Table:
        row = pd.DataFrame(take_rows(self.table, np.array([self._base_row]))).reset_index(drop=True)
        row.isetitem(column_index, cell)
        return row if isinstance(self.table, pd.DataFrame) else row.to_numpy()


def _subdivide_intervals(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Return the next probes for the intervals from `lows` to `highs`, both of shape (n_intervals,)."""
    probes = [np.linspace(lows, highs, _N_SUBDIVISIONS + 1).ravel(), np.nextafter(lows, highs)]
    reaches_zero = (lows * highs <= 0).any()
    if reaches_zero:
        probes.append(_NEAR_ZERO_PROBES)
    return np.concatenate(probes)


def _build_missing_cell(column: pd.Series) -> pd.Series:
    """Return one missing value, of the kind that `column` uses if any, since encoders distinguish None from NaN."""
    missing_cells = column[column.isna()]
    if len(missing_cells):
        return pd.Series([missing_cells.iloc[0]], dtype=column.dtype)
    supports_nan = column.dtype.kind in "fM"
    return pd.Series([np.nan], dtype=column.dtype if supports_nan else None)


def _build_unseen_category(categories: Sequence[Any]) -> Any:
    """Return a string that is longer than all `categories`, or a number that is greater."""
    if any(isinstance(category, str) for category in categories):
        return max(map(str, categories), key=len) + "?"
    return max(categories, default=0) + 1
