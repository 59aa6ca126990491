"""The registry of generators. Their modules are imported lazily, since the command lists the names in its help."""

from typing import TYPE_CHECKING, Any

from psyke_ext.errors import ParameterError
from psyke_ext.factory import instantiate_by_name

if TYPE_CHECKING:
    from psyke_ext.generators.base import Generator

GENERATORS = {
    "dummy": "existing.DUMMY",
    "unif": "independent.UNIF",
    "norm": "independent.NORM",
    "gmm": "mixtures.GMM",
    "gmmal": "mixtures.GMMAL",
    "kdem": "independent.KDEM",
    "kde": "kernels.KDE",
    "kdeb": "kernels.KDEB",
    "cmm": "guided.CMM",
    "rerx": "existing.RERX",
    "vva": "guided.VVA",
    "smote": "neighbours.SMOTE",
    "adasyn": "neighbours.ADASYN",
    "munge": "neighbours.MUNGE",
    "ssl": "existing.SSL",
    "local": "local.Local",
}


def make_generator(name: str, **parameters: Any) -> "Generator":  # noqa: UP037  (for `inspect.signature`)
    """Create a generator of new rows, with `fit(X)` and `sample(n_rows)`. Extractors accept it as `generator`.

    Parameters
    ----------
    name : str
        The sampling method. The parameters of each generator are in parentheses.

        - "unif", "norm", "kdem": each feature independently; uniform, normal, or from a kernel density.
        - "gmm", "gmmal" (max_components=29): from a Gaussian mixture, with any or with diagonal covariances.
        - "kde" (bandwidth=None): from a Gaussian around a real row; by default of Silverman's bandwidth.
        - "kdeb" (n_neighbors=10, radius=None): from a ball around a real row; by default, up to that neighbor.
        - "local" (n_neighbors=15, width=1): around a real row, in the directions of its neighbors.
        - "smote", "adasyn" (n_neighbors=5): between a row and a neighbor; "adasyn" favors the boundary.
        - "munge" (probability=0.5, spread=5): around the values of the nearest row.
        - "cmm": uniformly in the leaves of a forest.
        - "vva" (share=0.2): between uncertain rows and their nearest of another class.
        - "dummy", "rerx": the real rows; for "rerx", only those that the predictor gets right.
        - "ssl" (unlabelled): unlabeled real rows.
    **parameters
        The parameters of that generator.

    Returns
    -------
    Generator
        Not yet fitted.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"height": [1.62, 1.75, 1.81], "job": ["clerk", "owner", "clerk"]})
    >>> rows = px.make_generator("smote", n_neighbors=2).fit(X).sample(50)
    >>> rows.shape, bool(rows["height"].between(1.62, 1.81).all())
    ((50, 2), True)
    """
    return instantiate_by_name("generator", name, "psyke_ext.generators", GENERATORS, parameters)


def resolve_generator(generator: object) -> Generator:
    """Return an unfitted generator for a name, a `Generator`, or an object with `fit` and `sample`."""
    from psyke_ext.generators.base import Generator
    from psyke_ext.generators.existing import GeneratorAdapter

    if isinstance(generator, str):
        return make_generator(generator)
    if isinstance(generator, Generator):
        return type(generator)(**generator.get_params(deep=False))
    has_methods = hasattr(generator, "fit") and hasattr(generator, "sample")
    if isinstance(generator, type) or not has_methods:
        raise ParameterError(f"generator must be a name, or an object with fit and sample; got {generator!r:.60}")
    return GeneratorAdapter(generator)
