"""The types of public parameters.

The aliases are evaluated lazily, so this module imports no library. Import them at run time, and not under
`TYPE_CHECKING`: `inspect.signature` evaluates the annotations that name them.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import ArrayLike


class SupportsPredict(Protocol):
    """A model, such as a scikit-learn estimator, a booster or an `Oracle`."""

    @property
    def predict(self) -> Callable[..., Any]: ...


type Predictor = SupportsPredict | Callable[..., Any]
type TableLike = pd.DataFrame | ArrayLike  # a polars frame is an array-like too
type RowLike = Mapping[Any, Any] | pd.Series | pd.DataFrame | np.ndarray | Sequence[Any]
type ColumnLike = pd.Series | ArrayLike  # one value for each row: targets, weights or groups
type ClassLabel = str | int | float | bool
type RandomState = int | np.random.Generator | np.random.RandomState | None
