"""The result of `discover`, and its text."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, override

import numpy as np
import pandas as pd
from sklearn.base import clone

from psyke_ext.discovery.cross_fitting import N_FOLDS, build_bound_table, cross_fit_boxes
from psyke_ext.discovery.procedure import DiscoveryProcedure, ScoredBox
from psyke_ext.errors import DataError
from psyke_ext.extractors.provenance import get_model_type_name
from psyke_ext.rules.common_values import CommonValues
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.outputs import Label
from psyke_ext.rules.premises import flatten_conditions
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.risk import Risk
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.scenarios import SCENARIO_METHOD
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import IntegerRange

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes

    from psyke_ext.plotting.feature_axes import FeatureAxis


_MAX_DISPLAYED_BOXES = 10
_MIN_DISPLAYED_P_VALUE = 0.0001

SIGNIFICANCE = 0.05
_MIN_CASES = 2 * N_FOLDS  # and as many other rows
_N_RESAMPLES = 20


def format_discovery(discovery: Discovery, max_lines: int = _MAX_DISPLAYED_BOXES) -> str:
    """Format the outcome, some evenly spaced boxes, and the best box."""
    source = "by the model's answers" if discovery.is_of_model else "by their true values"
    row_count = format_count(discovery.n_rows, "row")
    introduction = f"{discovery.outcome} holds on {discovery.base_rate:.1%} of {row_count}, {source}."
    if discovery.best is None:
        return f"{introduction}\nNo box holds more of it."
    trajectory = discovery.trajectory
    indices = np.linspace(0, len(trajectory) - 1, min(max_lines, len(trajectory))).round().astype(int)
    displayed = trajectory.iloc[sorted({*indices.tolist(), discovery.best})]
    count = f"{len(displayed)} of the {len(trajectory)} boxes" if len(displayed) < len(trajectory) else "All boxes"
    heading = f"{count}. Figures are cross-fitted on held-out rows, and p allows for the search."
    conclusion = format_box(discovery, discovery.best)
    if not discovery.is_significant:
        conclusion = "No box is better than chance (p > 0.05 for all), so none should be read as a scenario."
    return f"{introduction}\n{heading}\n\n{_format_box_table(displayed)}\n\n{conclusion}"


def format_box(discovery: Discovery, k: int) -> str:
    """Format the conditions of box `k`, and its metrics with their intervals."""
    record = discovery.trajectory.iloc[k]

    def format_metric(name: str, spec: str) -> str:
        return f"{record[name]:{spec}} ({record[name + '_low']:{spec}} to {record[name + '_high']:{spec}})"

    title = f"Box {k}, the one with the highest WRAcc in the search" if k == discovery.best else f"Box {k}"
    return (
        f"{title}:\n  {record['conditions']}\nOn held-out rows, with 95% intervals:\n"
        f"  coverage {format_metric('coverage', '.0%')}, density {format_metric('density', '.0%')},\n"
        f"  lift {format_metric('lift', '.2f')}, WRAcc {format_metric('wracc', '.3f')}, "
        f"p {_format_p_value(record['p_value'], '= ')}"
    )


def format_bounds(bounds: pd.DataFrame) -> str:
    """Format the table of `Discovery.bounds`, omitting the column `found` if there were no resamples."""
    has_resamples = bounds["found"].notna().all()
    heading = "What each bound changes on held-out rows, in percentage points"
    lines = [f"{heading}, and how often resamples find it:" if has_resamples else f"{heading}:"]
    lines.append(f"  density  coverage{'  found' if has_resamples else ''}  bound")
    for _, bound in bounds.iterrows():
        changes = f"{round(100 * bound['density_gain']):+7d}  {-round(100 * bound['coverage_loss']):+8d}"
        frequency = f"  {bound['found']:5.0%}" if has_resamples else ""
        lines.append(f"  {changes}{frequency}  {bound['bound']}")
    return "\n".join(lines)


def _format_box_table(boxes: pd.DataFrame) -> str:
    lines = ["box  coverage  density  lift         p  conditions"]
    for number, box in boxes.iterrows():
        metrics = f"{box['coverage']:8.0%}  {box['density']:7.0%}  {box['lift']:4.1f}"
        lines.append(f"{number:>3}  {metrics}  {_format_p_value(box['p_value']):>8}  {box['conditions']}")
    return "\n".join(lines)


def _format_p_value(p_value: float, equals: str = "") -> str:
    return f"< {_MIN_DISPLAYED_P_VALUE}" if p_value < _MIN_DISPLAYED_P_VALUE else f"{equals}{p_value:.2g}"


class Discovery(TableResult):
    """The boxes that `discover` has found, from the widest to the densest.

    Attributes
    ----------
    trajectory : DataFrame
        A row for each box, numbered from 0. `coverage`, `density`, `lift` and `wracc` are cross-fitted on held-out real
        rows, and each has its 95% interval in `_low` and `_high`. `p_value` allows for the search, and for choosing
        any row of the table. `support` counts the real rows in the box itself; then come `n_features` and `conditions`.
    best : int or None
        The box with the highest WRAcc in the search. Held-out rows do not affect that choice. None if there is no box.
    outcome : str
        Such as "cost >= 500".
    base_rate : float
        The fraction of the real rows that have the outcome.
    n_rows : int
    is_of_model : bool
        Whether the outcomes are the model's predictions, since no `y` was given.
    """

    def __init__(self, procedure: DiscoveryProcedure, is_of_model: bool) -> None:
        self._procedure = procedure
        self.is_of_model = is_of_model
        self.outcome = procedure.outcome.format_condition(procedure.data.schema.target)
        self.n_rows = len(procedure.real)
        n_cases = int(procedure.is_case.sum())
        if procedure.count_minority_units(np.arange(self.n_rows)) < _MIN_CASES:
            qualifier = "" if procedure.units.has_only_singletons else ", counting the copies of a row or a group once"
            raise DataError(
                f"{self.outcome} holds on {n_cases:,} of the {self.n_rows:,} rows, and cross-fitting needs at least "
                f"{_MIN_CASES} rows with it and {_MIN_CASES} without{qualifier}"
            )
        self.base_rate = n_cases / self.n_rows
        self._boxes = procedure.search_boxes(np.arange(self.n_rows))
        self._cross_fit, metrics = cross_fit_boxes(procedure, self._boxes, is_of_model)
        self.best = max(range(len(self._boxes)), key=lambda box: self._boxes[box].score, default=None)
        rules = [self._build_rule(box) for box in self._boxes]
        self.trajectory = metrics.assign(
            support=[rule.support for rule in rules],
            n_features=[len(rule.features) for rule in rules],
            conditions=[" and ".join(map(str, rule.conditions)) for rule in rules],
        )
        self.trajectory.index.name = "box"

    @property
    def is_significant(self) -> bool:
        """Whether some box has a p-value of 0.05 or less."""
        return bool((self.trajectory["p_value"] <= SIGNIFICANCE).any())

    def box(self, k: int | None = None) -> Theory:
        """Return one box as a theory of one rule without a default, which every export format accepts.

        Parameters
        ----------
        k : int, optional
            A row of `trajectory`; by default `best`. A negative number counts from the end.

        Returns
        -------
        Theory
            Its rule's statistics are from the training rows. The held-out metrics are in `trajectory`.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> print(px.discover(lambda rows: rows["age"] > 60, X, n_samples=500).box().rules[0])
        if age > 60 then True
        """
        return self._build_theory([self._build_rule(self._get_box(k))])

    def bounds(self, k: int | None = None) -> pd.DataFrame:
        """Return the effect of each bound of a box, and its frequency in 20 resamples, which are cached.

        Parameters
        ----------
        k : int, optional
            As in `box`.

        Returns
        -------
        DataFrame
            A row for each `bound`, with its `feature`. `density_gain` and `coverage_loss` are what it changes on
            held-out rows, given the other bounds. `found` is the fraction of runs on random halves of the rows whose
            box of that size bounds the feature on the same side.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> px.discover(lambda rows: rows["age"] > 60, X, n_samples=500).bounds()[["bound", "found"]]
              bound  found
        0  age > 60    1.0
        """
        return self._compute_bounds(k, resample=True)

    def rest(self, k: int | None = None) -> Discovery:
        """Run a new discovery on the rows outside a box. Its metrics are relative to those rows.

        Parameters
        ----------
        k : int, optional
            As in `box`.

        Returns
        -------
        Discovery

        Raises
        ------
        DataError
            If fewer than ten cases are left.

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> found = px.discover(lambda rows: (rows["age"] > 55) | (rows["age"] < 25), X, n_samples=500)
        >>> print(found.rest().box().rules[0])
        if age <= 24 then True
        """
        parent = self._procedure
        oracle = parent.oracle.with_predictor(clone(parent.oracle.predictor)) if parent.refits_model else parent.oracle
        parameters = replace(parent.parameters, min_support=parent.min_support)
        rows = self._find_rows_outside(k)
        data = parent.data.take_with_schema(rows)
        units = parent.units.take(rows)
        seed = parent.seed + 1
        procedure = DiscoveryProcedure(oracle, data, units, parent.outcome, parameters, parent.refits_model, seed)
        return Discovery(procedure, self.is_of_model)

    def scenarios(self, max_boxes: int = 4) -> list[Discovery]:
        """Return this discovery and those on the rows outside each successive `best` box, while significant.

        A further box must also be denser than the base rate of all rows.

        Parameters
        ----------
        max_boxes : int, default=4

        Returns
        -------
        list of Discovery

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> found = px.discover(lambda rows: (rows["age"] > 55) | (rows["age"] < 25), X, n_samples=500)
        >>> [step.trajectory["conditions"][step.best] for step in found.scenarios()]
        ['age > 55', 'age <= 24']
        """
        IntegerRange().validate("max_boxes", max_boxes)
        steps: list[Discovery] = []
        step: Discovery | None = self
        while step is not None and step.is_significant and (step is self or step._is_denser_than(self.base_rate)):
            steps.append(step)
            step = step._next_discovery if len(steps) < max_boxes else None
        return steps

    def cover(self, max_boxes: int = 4) -> Theory:
        """Return the best box of each of the `scenarios`, as one theory without a default.

        Parameters
        ----------
        max_boxes : int, default=4

        Returns
        -------
        Theory

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> found = px.discover(lambda rows: (rows["age"] > 55) | (rows["age"] < 25), X, n_samples=500)
        >>> [str(rule) for rule in found.cover().rules]
        ['if age > 55 then True', 'if age <= 24 then True']
        """
        steps = self.scenarios(max_boxes)
        if not steps:
            advice = "" if self.best is None else "; `box` returns the best one regardless"
            raise DataError(f"no box holds more of {self.outcome} than chance would{advice}")
        return self._build_theory([step.box().rules[0] for step in steps])

    def plot(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw each box's held-out density against its coverage, and the `best` one with its 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> from matplotlib.figure import Figure
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> found = px.discover(lambda rows: rows["age"] > 60, X, n_samples=500)
        >>> found.plot(Figure().subplots()).get_xlabel()
        'Held-out coverage: cases that are in the box'
        """
        from psyke_ext.plotting.scenarios import plot_trade_off  # loads matplotlib

        return plot_trade_off(self._annotated_trajectory, self.best, self.base_rate, self.outcome, ax)

    def plot_box(self, k: int | None = None, ax: "Axes | None" = None, *, resample: bool = False) -> "Axes":  # noqa: UP037
        """Draw a box against the real ranges of its features, with what each bound gains on held-out rows.

        Parameters
        ----------
        k : int, optional
            As in `box`.
        ax : matplotlib Axes, optional
        resample : bool, default=False
            Whether to say how often resamples find each bound, which takes the 20 runs of `bounds`.

        Returns
        -------
        matplotlib Axes

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> from matplotlib.figure import Figure
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> found = px.discover(lambda rows: rows["age"] > 60, X, n_samples=500)
        >>> [label.get_text() for label in found.plot_box(ax=Figure().subplots()).get_yticklabels()]
        ['age']
        """
        from psyke_ext.plotting.scenarios import plot_ranges  # loads matplotlib

        bounds = self._compute_bounds(k, resample)
        metrics = self._annotated_trajectory.iloc[self.best if k is None else k]
        return plot_ranges(self._build_axes(k), bounds, metrics, self.outcome, ax)

    def plot_pairs(self, k: int | None = None, ax: "Axes | Sequence[Axes] | None" = None) -> "Axes | np.ndarray":  # noqa: UP037
        """Draw the real rows and the box in each pair of its features. Rows that its other bounds exclude are faded.

        A box of one feature gives a histogram.

        Parameters
        ----------
        k : int, optional
            As in `box`.
        ax : matplotlib Axes, or a sequence with one for each pair, optional

        Returns
        -------
        matplotlib Axes, or an array of them if there are several pairs

        Examples
        --------
        >>> import pandas as pd, psyke_ext as px
        >>> from matplotlib.figure import Figure
        >>> X = pd.DataFrame({"age": list(range(20, 70)) * 4})
        >>> found = px.discover(lambda rows: rows["age"] > 60, X, n_samples=500)
        >>> found.plot_pairs(ax=Figure().subplots()).get_xlabel()
        'age'
        """
        from psyke_ext.plotting.scenarios import plot_pairs  # loads matplotlib

        return plot_pairs(self._build_axes(k), self._procedure.is_case, self.outcome, ax)

    @property
    def _annotated_trajectory(self) -> pd.DataFrame:
        return self.trajectory.assign(is_significant=self.trajectory["p_value"] <= SIGNIFICANCE)

    def _build_axes(self, k: int | None) -> list[FeatureAxis]:
        from psyke_ext.plotting.feature_axes import build_feature_axis

        data = self._procedure.data
        conditions = flatten_conditions(self._build_rule(self._get_box(k)).conditions)
        return [build_feature_axis(condition, data.schema, data.columns[condition.feature]) for condition in conditions]

    def _compute_bounds(self, k: int | None, resample: bool) -> pd.DataFrame:
        return build_bound_table(self._get_box(k), self._cross_fit, self._resampled_runs if resample else [])

    def _find_remaining_scenarios(self, k: int, max_boxes: int) -> list[Discovery]:
        """Return the scenarios on the rows outside box `k`."""
        return self.rest(k).scenarios(max_boxes) if max_boxes and self._has_enough_remaining_rows(k) else []

    def _is_denser_than(self, rate: float) -> bool:
        """Compare the best box with `rate`. A box can be significant on the remaining rows, yet below the base rate."""
        return bool(self.trajectory["density"][self.best] > rate)

    @cached_property
    def _next_discovery(self) -> Discovery | None:
        return self.rest() if self._has_enough_remaining_rows(None) else None

    def _has_enough_remaining_rows(self, k: int | None) -> bool:
        return self._procedure.count_minority_units(self._find_rows_outside(k)) >= _MIN_CASES

    def _find_rows_outside(self, k: int | None) -> np.ndarray:
        return np.flatnonzero(~self._procedure.compute_membership(self._get_box(k).tests, np.arange(self.n_rows)))

    @cached_property
    def _resampled_runs(self) -> list[list[ScoredBox]]:
        rng = np.random.default_rng([self._procedure.seed, 2])
        halves = [self._procedure.units.split(0.5, rng)[1] for _ in range(_N_RESAMPLES)]
        return [self._procedure.search_boxes(half, self._cross_fit.use_model) for half in halves]

    def _get_box(self, k: int | None) -> ScoredBox:
        if self.best is None:
            raise DataError(f"no box holds more of {self.outcome} than the whole table does")
        if k is None:
            return self._boxes[self.best]
        IntegerRange(-len(self._boxes), len(self._boxes) - 1).validate("k", k)
        return self._boxes[int(k)]

    def _build_rule(self, box: ScoredBox) -> Rule:
        procedure = self._procedure
        is_case = procedure.is_case[procedure.compute_membership(box.tests, np.arange(self.n_rows))]
        label = procedure.outcome.label
        body = procedure.bins.build_body(sorted(box.tests, key=lambda test: test.feature))
        risk = Risk(label, observed=float(is_case.mean()), n_rows=len(is_case))
        return Rule(body, Label(label), support=len(is_case), risk=risk).apply_display_units(procedure.data.schema)

    def _build_theory(self, rules: list[Rule]) -> Theory:
        procedure = self._procedure
        common_values = CommonValues.from_columns(procedure.data.schema, procedure.data.columns, np.ones(self.n_rows))
        provenance = Provenance(get_model_type_name(procedure.oracle), self.n_rows, common_values=common_values)
        schema = procedure.outcome.build_schema(procedure.data.schema)
        return Theory(tuple(rules), schema, SCENARIO_METHOD, provenance=provenance)

    @override
    def __str__(self) -> str:
        return format_discovery(self)

    @override
    def _format_caption(self) -> str:
        return str(self).partition("\n\n")[0]

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return self.trajectory[["coverage", "density", "lift", "wracc", "p_value", "support", "conditions"]]
