"""The strategies of the grid methods: the number of slices of a feature, given its relevance."""

from collections.abc import Sequence
from dataclasses import dataclass

from psyke_ext.errors import ParameterError
from psyke_ext.rules.values import set_fields
from psyke_ext.validation import IntegerRange, NumberRange


@dataclass(frozen=True)
class Fixed:
    """A strategy for `GridEx`, `GridREx` and `HEx`: cut every feature into the same number of slices.

    The cells grow exponentially with the features, so use `Adaptive` on a wide table.

    Parameters
    ----------
    slices : int, default=2

    Examples
    --------
    >>> import psyke_ext as px
    >>> px.Fixed(3).slices_for(0.1)
    3
    """

    slices: int = 2

    def __post_init__(self) -> None:
        IntegerRange().validate("slices", self.slices)

    def slices_for(self, relevance: float) -> int:
        """Return the number of slices of a feature.

        Parameters
        ----------
        relevance : float
            Unused, since every feature gets the same count.

        Returns
        -------
        int

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.Fixed().slices_for(1.0)
        2
        """
        return int(self.slices)


@dataclass(frozen=True)
class Adaptive:
    """A strategy for `GridEx`, `GridREx` and `HEx`: cut a feature according to its relevance.

    Relevance is the feature's univariate F-score against the predictor's outputs, divided by the largest such score, so
    it runs from 0 to 1.

    Parameters
    ----------
    levels : sequence of (cutoff, slices)
        A feature gets the slices of the highest cutoff that its relevance reaches, and is not cut if it reaches none.

    Examples
    --------
    >>> import psyke_ext as px
    >>> strategy = px.Adaptive([(0.3, 2), (0.85, 8)])
    >>> [strategy.slices_for(relevance) for relevance in (0.1, 0.5, 1.0)]
    [1, 2, 8]
    """

    levels: Sequence[tuple[float, int]]

    def __post_init__(self) -> None:
        try:
            levels = tuple(sorted((cutoff, slices) for cutoff, slices in self.levels))
        except TypeError, ValueError:
            levels = ()
        if not levels:
            raise ParameterError(f"levels must be pairs of cutoff and slices, such as [(0.85, 8)]; got {self.levels!r}")
        for cutoff, slices in levels:
            NumberRange(0, 1).validate("the cutoff of each level", cutoff)
            IntegerRange().validate("the slice count of each level", slices)
        set_fields(self, levels=levels)

    def slices_for(self, relevance: float) -> int:
        """Return the number of slices of a feature.

        Parameters
        ----------
        relevance : float
            From 0 to 1.

        Returns
        -------
        int
            1 if the feature is not cut.

        Examples
        --------
        >>> import psyke_ext as px
        >>> px.Adaptive([(0.85, 8)]).slices_for(0.85)
        8
        """
        for cutoff, slices in reversed(self.levels):
            if relevance >= cutoff:
                return int(slices)
        return 1


Strategy = Fixed | Adaptive
