"""A predictor's decision regions beside a theory's hypercubes, as in figure 4 of the hypercube paper.

Each *panel* colors the cells of the same plane (see `slices`) by the predictions of the predictor or of the theory, and
shows some real rows as points. A prediction's *level* is its position on the color scale: a number, or a class index.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import XAxis, YAxis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy.ndimage import distance_transform_edt

from psyke_ext.data.targets import UNKNOWN_CLASS, encode_outputs
from psyke_ext.errors import ParameterError
from psyke_ext.oracle import Oracle
from psyke_ext.plotting.figures import PlotStyle, add_fallback_fonts, escape_label, get_or_create_axes
from psyke_ext.report.formatting import format_numeric_value, format_output_name
from psyke_ext.report.prediction_maps import build_class_marks
from psyke_ext.report.slices import InputSlice, SliceAxis
from psyke_ext.rules.encoding import is_polars
from psyke_ext.rules.features import Feature
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.rule import NO_RULE
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import Predictor, TableLike

_MAX_UNMARKED_CLASSES = 10  # more cannot be told apart by color alone
_MAX_LEGEND_ROWS = 16
_INCHES_PER_COLUMN = 2.2  # of a legend with marks
_LEGEND_TEXT_WIDTH = 20
_SCALE_QUANTILES = [0.005, 0.995]  # a few extreme predictions must not dominate the colors

# Deferred rows are hatched, since any color could be mistaken for a prediction.
_DEFERRED_REGION_STYLE: PlotStyle = {"facecolor": "white", "edgecolor": "0.7", "hatch": "///", "linewidth": 0}
_DEFERRED_POINT_COLOR = (0.4, 0.4, 0.4, 1.0)

_PREDICTOR_TITLE = "Predictor"
_THEORY_TITLE = "Theory"

_PANEL_INCHES = 4.4
_BORDER_COLOR = "#222222"
_OPAQUE_WHITE = (1.0, 1.0, 1.0, 1.0)
_REGION_LABEL_STYLE = {"boxstyle": "round,pad=0.2", "fc": "white"}


class ColorScale(ABC):
    """One scale for all the predictions of a plot, which are given as arrays of shape (n_predictions,)."""

    white_fraction: ClassVar[float]  # how far regions fade to white, so that the points on them stand out
    legend_width_inches = 0.8  # the space that the legend needs beside the panels

    def __init__(self, schema: Schema, all_predictions: list[np.ndarray]) -> None:
        self.schema = schema
        self.title = escape_label(format_output_name(schema), _LEGEND_TEXT_WIDTH)
        levels = np.concatenate([self._compute_levels(predictions) for predictions in all_predictions])
        self.non_missing_levels = levels[~np.isnan(levels)]
        self.scale = self._build_scale()

    def compute_point_colors(self, predictions: np.ndarray) -> np.ndarray:
        """Return RGBA colors of shape (n_predictions, 4). A missing prediction is transparent."""
        return self.scale.to_rgba(self._compute_levels(predictions))

    def compute_region_colors(self, predictions: np.ndarray) -> np.ndarray:
        """Return the point colors, blended with white."""
        colors = self.compute_point_colors(predictions)
        colors[:, :3] += (1 - colors[:, :3]) * self.white_fraction
        return colors

    def get_marks(self, predictions: np.ndarray) -> np.ndarray:
        """Return, for each prediction, the letters beside its color in the legend, or an empty string."""
        return np.full(len(predictions), "")

    @abstractmethod
    def _compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        """Return the level of each prediction, or NaN for a missing one."""

    @abstractmethod
    def _build_scale(self) -> ScalarMappable: ...

    @abstractmethod
    def draw_legend(self, ax: Axes, defers: bool) -> None:
        """Draw the legend beside `ax`, with an entry for the hatching if part of the plot `defers`."""


class NumericColorScale(ColorScale):
    """A gradient, with a color bar."""

    white_fraction = 0.15

    @override
    def _compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.astype(np.float64)

    @override
    def _build_scale(self) -> ScalarMappable:
        low, high = np.quantile(self.non_missing_levels, _SCALE_QUANTILES) if len(self.non_missing_levels) else (0, 1)
        return ScalarMappable(Normalize(low, high), "viridis")

    @override
    def draw_legend(self, ax: Axes, defers: bool) -> None:
        ax.figure.colorbar(self.scale, ax=ax, label=self.title)
        if defers:
            placement: PlotStyle = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
            ax.legend([Patch(**_DEFERRED_REGION_STYLE)], [str(Defer())], frameon=False, fontsize=8, **placement)


class ClassColorScale(ColorScale):
    """A color for each class, with a legend of the classes that occur."""

    white_fraction = 0.65

    def __init__(self, schema: Schema, all_predictions: list[np.ndarray]) -> None:
        super().__init__(schema, all_predictions)
        classes = list(schema.class_codes)
        self._names = [escape_label(label, _LEGEND_TEXT_WIDTH) for label in classes]
        needs_marks = len(classes) > _MAX_UNMARKED_CLASSES or len(set(self._names)) < len(classes)
        self._marks = build_class_marks(classes) if needs_marks else [""] * len(classes)
        if needs_marks:
            n_columns = math.ceil(len(np.unique(self.non_missing_levels)) / _MAX_LEGEND_ROWS)
            self.legend_width_inches = _INCHES_PER_COLUMN * n_columns

    @override
    def get_marks(self, predictions: np.ndarray) -> np.ndarray:
        positions = np.nan_to_num(self._compute_levels(predictions), nan=-1).astype(int)
        return np.array([*self._marks, ""])[positions]

    @override
    def _compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        is_covered = pd.notna(predictions)
        positions = np.full(len(predictions), UNKNOWN_CLASS)
        positions[is_covered] = encode_outputs(self.schema, predictions[is_covered])
        return np.where(positions == UNKNOWN_CLASS, np.nan, positions)

    @override
    def _build_scale(self) -> ScalarMappable:
        n_classes = len(self.schema.class_codes)
        names = ["tab10"] if n_classes <= _MAX_UNMARKED_CLASSES else ["tab20", "tab20b"]
        palette = np.vstack([colormaps[name](range(colormaps[name].N)) for name in names])
        colors = ListedColormap(palette[np.arange(n_classes) % len(palette)])
        return ScalarMappable(Normalize(-0.5, n_classes - 0.5), colors)

    @override
    def draw_legend(self, ax: Axes, defers: bool) -> None:
        levels = np.unique(self.non_missing_levels).astype(int).tolist()
        patches = [Patch(color=self.scale.cmap(position)) for position in levels]
        labels = [self._format_label(position) for position in levels]
        if defers:
            patches.append(Patch(**_DEFERRED_REGION_STYLE))
            labels.append(str(Defer()))
        placement: PlotStyle = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        n_columns = max(math.ceil(len(labels) / _MAX_LEGEND_ROWS), 1)
        size = "x-small" if len(labels) > _MAX_UNMARKED_CLASSES else None
        layout: PlotStyle = {"ncols": n_columns, "fontsize": size, "handlelength": 1, "columnspacing": 0.8}
        ax.legend(patches, labels, title=self.title, frameon=False, **layout, **placement)

    def _format_label(self, position: int) -> str:
        mark = self._marks[position]
        name = self._names[position]
        return name if mark in ("", name) else f"{mark}: {name}"


def _build_color_scale(schema: Schema, all_predictions: list[np.ndarray]) -> ColorScale:
    scale_class = NumericColorScale if schema.classes is None else ClassColorScale
    return scale_class(schema, all_predictions)


def plot_regions(
    theory: Theory,
    X: TableLike,
    predictor: Predictor | None = None,
    features: Sequence[str] | None = None,
    ax: Any = None,
) -> Any:
    """Implement `Theory.plot`, which documents the parameters."""
    n_panels = 1 if predictor is None else 2
    if ax is not None and np.size(ax) != n_panels:
        raise ParameterError(f"ax must be two axes with a predictor, and one without; got {np.size(ax)}")
    plotter = _RegionPlotter(theory, X, predictor, features)
    width = plotter.color_scale.legend_width_inches + _PANEL_INCHES * n_panels
    ax = get_or_create_axes(ax, (width, _PANEL_INCHES), n_panels)
    panels = np.ravel(ax)
    for title, panel in zip(plotter.titles, panels, strict=True):
        plotter.draw_panel(title, panel)
    plotter.color_scale.draw_legend(panels[-1], plotter.shows_deferrals)
    if plotter.uses_nearest_rows:
        _add_footnote(panels[0], "other features as in the nearest row")
    if plotter.plane.fixed_values_text:
        _add_footnote(panels[-1], f"at {escape_label(plotter.plane.fixed_values_text, width=70)}")
    add_fallback_fonts(panels[-1].figure)
    return ax


def _add_footnote(ax: Axes, note: str) -> None:
    below_label: PlotStyle = {
        "xy": (0.5, 0),
        "xycoords": ax.xaxis.label,
        "xytext": (0, -4),
        "textcoords": "offset points",
    }
    ax.annotate(note, ha="center", va="top", size=8, **below_label)


class _RegionPlotter:
    """The panels of one plane, all on one color scale.

    Attributes
    ----------
    cell_predictions : dict of str to array of shape (n_cells,)
        By the panel's title. The predictor's come first, if there is one.
    cell_rules : array of shape (n_cells,)
        The rule that fires in each cell.
    point_colors : array of shape (n_points, 4)
        By the predictor's predictions for the real rows, or else by the theory's.
    shows_deferrals : bool
        Whether a rule defers anywhere on the plane.
    uses_nearest_rows : bool
        Whether the predictor's cells take the other features from the nearest row.
    """

    def __init__(self, theory: Theory, X: Any, predictor: Any, features: Sequence[str] | None) -> None:
        self.plane = InputSlice(theory, X, features)
        self.cell_predictions: dict[str, np.ndarray] = {}
        self.uses_nearest_rows = False
        if predictor is None:
            row_predictions = theory.predict(self.plane.rows)
        else:
            oracle = Oracle.for_schema(predictor, theory.schema)
            oracle.polars_schema = X.select(list(self.plane.rows.columns)).schema if is_polars(X) else None
            row_predictions = oracle.predict(self.plane.rows)
            self.uses_nearest_rows = self.plane.distorts_predictions(oracle.predict, row_predictions)
            grid = self.plane.build_predictor_grid(self.uses_nearest_rows)
            self.cell_predictions[_PREDICTOR_TITLE] = oracle.predict(grid)
        self.cell_predictions[_THEORY_TITLE] = theory.predict(self.plane.grid)
        self.color_scale = _build_color_scale(theory.schema, [row_predictions, *self.cell_predictions.values()])
        self.point_colors = self.color_scale.compute_point_colors(row_predictions)
        if predictor is None:
            self.point_colors[_is_deferred(theory, theory.apply(self.plane.rows))] = _DEFERRED_POINT_COLOR
        self.cell_rules = theory.apply(self.plane.grid)
        self.shows_deferrals = bool(_is_deferred(theory, self.cell_rules).any())

    @property
    def titles(self) -> list[str]:
        return list(self.cell_predictions)

    def draw_panel(self, title: str, ax: Axes) -> None:
        x, y = self.plane.x, self.plane.y
        cell_colors = self.color_scale.compute_region_colors(self.cell_predictions[title])
        if title == _THEORY_TITLE and self.shows_deferrals:
            # Cells with no prediction are transparent, so the hatching shows through all but the uncovered ones.
            ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=0, **_DEFERRED_REGION_STYLE))
            cell_colors[self.cell_rules == NO_RULE] = _OPAQUE_WHITE
        ax.pcolormesh(x.edges, y.edges, cell_colors.reshape(*self.plane.shape, -1), rasterized=True)
        ax.scatter(
            x.point_coordinates, y.point_coordinates, s=11, c=self.point_colors, edgecolors="white", linewidths=0.3
        )
        ax.set(xlim=x.edges[[0, -1]], ylim=y.edges[[0, -1]], title=title)
        _configure_axis(ax.xaxis, x)
        _configure_axis(ax.yaxis, y)
        marks = self.color_scale.get_marks(self.cell_predictions[title]).reshape(self.plane.shape)
        if title == _THEORY_TITLE:
            fired = self.cell_rules.reshape(self.plane.shape)
            _draw_borders(ax, fired, x.edges, y.edges)
            for rule in np.unique(fired[fired != NO_RULE]).tolist():
                mark = marks[fired == rule][0]
                self._label_region(ax, fired == rule, f"{rule + 1}: {mark}" if mark else str(rule + 1))
        else:
            for mark in np.unique(marks[marks != ""]).tolist():
                self._label_region(ax, marks == mark, mark)

    def _label_region(self, ax: Axes, region: np.ndarray, name: str) -> None:
        row, column = _find_innermost_cell(region)
        x = self.plane.x.edges[column : column + 2].mean()
        y = self.plane.y.edges[row : row + 2].mean()
        ax.text(x, y, name, ha="center", va="center", size=9, bbox=_REGION_LABEL_STYLE)


def _is_deferred(theory: Theory, fired: np.ndarray) -> np.ndarray:
    return np.isin(fired, [index for index, rule in enumerate(theory.rules) if rule.output.defers])


def _draw_borders(ax: Axes, fired: np.ndarray, x_edges: np.ndarray, y_edges: np.ndarray) -> None:
    """Draw a line between any two cells of different rules. `fired` has each cell's rule, in the plane's shape."""
    rows, columns = np.nonzero(np.diff(fired, axis=1))
    ax.vlines(x_edges[columns + 1], y_edges[rows], y_edges[rows + 1], _BORDER_COLOR, linewidth=1)
    rows, columns = np.nonzero(np.diff(fired, axis=0))
    ax.hlines(y_edges[rows + 1], x_edges[columns], x_edges[columns + 1], _BORDER_COLOR, linewidth=1)


def _find_innermost_cell(region: np.ndarray) -> np.ndarray:
    """Return the row and column farthest from the border. The centroid of an L-shaped region lies outside it."""
    padded = np.pad(region, 1)  # the edge of the plot is a border too
    cell_size = 1 / np.array(region.shape)
    depths = distance_transform_edt(padded, sampling=cell_size)[1:-1, 1:-1]
    deepest = np.argwhere(depths == depths.max())
    return deepest[len(deepest) // 2]


def _configure_axis(plot_axis: XAxis | YAxis, axis: SliceAxis) -> None:
    """Set the label and ticks of `plot_axis`, a matplotlib x or y axis."""
    feature = axis.feature
    if feature is None:
        plot_axis.set_ticks([])
        return
    plot_axis.set_label_text(escape_label(feature.name))
    if not feature.is_number:
        _set_category_ticks(plot_axis, feature, axis.values)
    elif feature.is_time:
        plot_axis.set_major_locator(MaxNLocator(3, integer=feature.is_integral))  # few, since their text is long
        plot_axis.set_tick_params(labelsize=8)
        plot_axis.set_major_formatter(
            FuncFormatter(lambda count, _: format_numeric_value(feature, count).replace(" ", "\n"))
        )
    elif feature.is_integral:
        plot_axis.set_major_locator(MaxNLocator(6, integer=True))


def _set_category_ticks(plot_axis: XAxis | YAxis, feature: Feature, codes: np.ndarray) -> None:
    names = [*feature.categories, "(other)", "(missing)"]  # by code; that of a missing value is -1
    labels = [escape_label(names[int(code)], width=18) for code in codes]
    rotation_style: PlotStyle = {"rotation": 30, "ha": "right"} if plot_axis.axis_name == "x" else {}
    plot_axis.set_ticks(range(len(codes)), labels, size=8, **rotation_style)
