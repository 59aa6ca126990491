"""The white boxes by name."""

from typing import TYPE_CHECKING, Any

from psyke_ext.errors import ParameterError
from psyke_ext.factory import instantiate_by_name

if TYPE_CHECKING:
    from psyke_ext.extractors.white_boxes.base import WhiteBox

# Name -> module and class. They are imported on first use, since some load numba.
WHITE_BOXES = {
    "cart": "trees.DTcomp",
    "dtcomp": "trees.DTcomp",
    "dtcv": "trees.DTcv",
    "dt": "trees.DT",
    "irep": "covering.IREP",
    "ripper": "covering.RIPPER",
    "prim": "subgroups.PRIM",
    "bi": "subgroups.BI",
}


def make_white_box(name: str, **parameters: Any) -> "WhiteBox":  # noqa: UP037  (for `inspect.signature`)
    """Make a learner of rules, for `PRELIM` or to use alone.

    Parameters
    ----------
    name : str
        - "cart" or "dtcomp": a tree of `max_leaves` leaves, by default 8.
        - "dtcv": a tree whose size cross-validation chooses.
        - "dt": a full tree, of up to 1,000 leaves.
        - "irep" and "ripper": rules for each class from the rarest up. RIPPER optimizes them in `n_passes` (2) passes.
        - "prim": the subgroup of the class `positive`, or of high numbers, by peeling off a fraction `alpha` at a time.
        - "bi": the same subgroup, by the best interval of each of `max_features` features.

        For a numeric target, "prim" and "bi" take `positive="low"` for low values, and `cutoff` for those that are at
        least so high or, with "low", below it.
    **parameters
        Those named above. By default `positive` is the second of two classes, and cross-validation chooses `alpha` and
        `max_features`.

    Returns
    -------
    WhiteBox
        Its `learn(X, y)` gives a Theory.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [15, 16, 17, 18, 40, 70]})
    >>> stump = px.make_white_box("cart", max_leaves=2)
    >>> stump.learn(X, X["age"] >= 18).predict(pd.DataFrame({"age": [12, 30]})).tolist()
    [False, True]
    """
    return instantiate_by_name("white_box", name, "psyke_ext.extractors.white_boxes", WHITE_BOXES, parameters)


def resolve_white_box(white_box: Any) -> WhiteBox:
    from sklearn.tree import BaseDecisionTree

    from psyke_ext.extractors.white_boxes.base import ThirdPartyWhiteBox, WhiteBox
    from psyke_ext.extractors.white_boxes.trees import SklearnTreeWhiteBox

    if isinstance(white_box, WhiteBox):
        return white_box
    if isinstance(white_box, str):
        return make_white_box(white_box)
    if isinstance(white_box, BaseDecisionTree):
        return SklearnTreeWhiteBox(white_box)
    if isinstance(white_box, type) or not hasattr(white_box, "learn"):
        raise ParameterError(
            f"white_box must be a name, a decision tree, or an object with learn; got {white_box!r:.60}"
        )
    return ThirdPartyWhiteBox(white_box)
