"""The extraction methods by name. The command, the contract test and the benchmarks run every method listed here."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from psyke_ext.defaults import DEFAULT_MAX_RULES
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import Choice

if TYPE_CHECKING:
    from psyke_ext.extractors.base import Extractor
    from psyke_ext.rules.schema import Schema
    from psyke_ext.rules.theory import Theory

# Paths, not classes, so that listing the methods does not load scikit-learn.
METHODS = {
    "distiller": "distiller.extractor.Distiller",
    "cart": "cart.CART",
    "creepy": "hypercube.creepy.CReEPy",
    "gridex": "hypercube.grid.GridEx",
    "gridrex": "hypercube.grid.GridREx",
    "hex": "hypercube.hex.HEx",
    "ginger": "hypercube.ginger.GInGER",
    "iter": "hypercube.iter.ITER",
    "divine": "hypercube.divine.DiViNE",
    "cosmik": "hypercube.cosmik.COSMiK",
    "prelim": "prelim.PRELIM",
    "real": "real.extractor.REAL",
    "trepan": "trepan.extractor.TREPAN",
}
DEFAULT_METHOD = "distiller"


def get_extractor_class(name: str) -> type[Extractor]:
    """Return the extractor class of a case-insensitive method name."""
    Choice(METHODS).validate("method", name.lower())
    module, _, class_name = METHODS[name.lower()].rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), class_name)


def extract(
    predictor: Predictor,
    X: TableLike,
    y: ColumnLike | None = None,
    *,
    max_rules: int = DEFAULT_MAX_RULES,
    cutoff: float | None = None,
    positive: ClassLabel | None = None,
    response: str | None = None,
    sample_weight: ColumnLike | None = None,
    class_weight: str | Mapping[ClassLabel, float] | None = None,
    min_support: int | None = None,
    default_class: ClassLabel | None = None,
    schema: "Schema | None" = None,  # noqa: UP037  (for `inspect.signature`)
    random_state: RandomState = 0,
) -> "Theory":  # noqa: UP037
    """Extract a few rules that approximate the predictor on rows like `X`, by the best available method.

    That method, now Distiller, may change between releases.

    Parameters
    ----------
    predictor : model, function or Oracle
        A fitted model is used as it is. An unfitted one is cloned and fitted on `X, y`.
    X : DataFrame or array of shape (n_rows, n_features)
        The predictor's input, such as its training rows.
    y : array of shape (n_rows,), optional
        The true outputs. They fit an unfitted predictor, and their name becomes the target's.
    max_rules : int
        The maximum number of rules, including the default rule.
    cutoff : float, optional
        Explain the decision `P(positive) >= cutoff`, in place of the predictor's own. `Oracle` has the details.
    positive : label, optional
        The class of interest, by default the second of two. Each rule then records its risk of that class.
    response : {"probability", "decision"}, optional
        Explain the probability of `positive`, or its decision score, as a number.
    sample_weight : array of shape (n_rows,), optional
        Row weights. Integer weights count as copies of the row; the scale of any others does not matter.
    class_weight : None, "balanced" or dict
        Weights for the errors on each class.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None
        The same seed gives the same theory.

    Returns
    -------
    Theory

    Warns
    -----
    PsykeWarning
        If the rules find under half of the predictor's rows of the class of interest or, if none is named, of a rare
        one of two classes.

    Examples
    --------
    >>> import pandas as pd, psyke_ext as px
    >>> X = pd.DataFrame({"age": range(18, 78)})
    >>> px.extract(lambda rows: rows["age"] > 60, X)
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age > 60 then output = True  [support 17 rows, fidelity 1.000]
    2. otherwise output = False  [support 43 rows, fidelity 1.000]
    """
    from psyke_ext.oracle import Oracle  # loads pandas, which listing the methods does not need

    oracle = Oracle.of(predictor, cutoff=cutoff, positive=positive, response=response)
    extractor_class: Callable[..., Extractor] = get_extractor_class(DEFAULT_METHOD)
    extractor = extractor_class(
        oracle,
        max_rules=max_rules,
        class_weight=class_weight,
        min_support=min_support,
        default_class=default_class,
        schema=schema,
        random_state=random_state,
    )
    extractor.fit(X, y, sample_weight)
    extractor._recall.warn_if_low(extractor._get_monitored_classes() or extractor._recall.find_rare_classes())
    return extractor.theory_
