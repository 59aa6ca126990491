"""Plots of the boxes that `discover` finds.

They show density against coverage, one box against the ranges of its features, and the real rows in each pair of a
box's features.
"""

import math
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, PercentFormatter
from matplotlib.transforms import Bbox, blended_transform_factory

from psyke_ext.errors import ParameterError
from psyke_ext.plotting.feature_axes import MISSING_INTERVAL, MISSING_POSITION, FeatureAxis, NumericFeatureAxis
from psyke_ext.plotting.figures import PlotStyle, add_fallback_fonts, get_or_create_axes, wrap_label
from psyke_ext.rules.values import format_name

TRADE_OFF_FIGURE_SIZE = (7, 4.4)
# By the number of features. The palette is Okabe and Ito's, which is safe for color blindness.
_MARKERS = "os^Dv<>p"
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_BOX_LABEL_STYLE: PlotStyle = {
    "size": 7.5,
    "color": "0.25",
    "ha": "center",
    "va": "center",
    "textcoords": "offset points",
}
_LABEL_OFFSETS = ((8, 8), (-8, -9), (0, 10), (0, -11), (11, 0), (-11, 0))  # of a box's number, in points

_INSIDE_COLOR = "#0072b2"
_OUTSIDE_COLOR = "0.87"
_BAR_HALF_HEIGHT = 0.09
_CHARACTERS_PER_BAR = 52
_MAX_REPEATED_NAME_LENGTH = 16
_MAX_CATEGORY_SEPARATORS = 40  # more lines between categories would hide the bar

_POSITIVE_STYLE: PlotStyle = {"marker": "^", "markerfacecolor": "#d55e00", "markeredgecolor": "#d55e00"}
_NEGATIVE_STYLE: PlotStyle = {"marker": "o", "markerfacecolor": "none", "markeredgecolor": "#0072b2"}
_BOX_STYLE: PlotStyle = {"facecolor": "none", "edgecolor": "black", "linewidth": 1.4}
_EXCLUDED_ALPHA = 0.18
_MAX_VECTOR_ROWS = 3000  # more would make a PDF slow to open
_OUTLINE_MARGIN = 0.015  # so that the box's outline clears the rows at the ends of a range


def plot_trade_off(boxes: pd.DataFrame, best: int | None, base_rate: float, outcome: str, ax: Any = None) -> Any:
    """Plot density against coverage. `boxes` is a discovery's trajectory, with a column `is_significant`."""
    ax = get_or_create_axes(ax, TRADE_OFF_FIGURE_SIZE)
    boxes = boxes.dropna(subset="density")  # such a box holds no held-out row
    ax.plot(boxes["coverage"], boxes["density"], color="0.8", linewidth=1, zorder=1)
    handles = [_draw_boxes(ax, group) for _, group in boxes.groupby("n_features")]
    if not boxes["is_significant"].all():
        handles.append(_build_legend_entry("hollow: not significant", marker="o", color="0.3", markerfacecolor="white"))
    if best in boxes.index:
        handles.append(_draw_best_box(ax, boxes.loc[best]))
    handles.append(ax.axhline(base_rate, color="0.3", linestyle="--", linewidth=1, label=f"base rate, {base_rate:.1%}"))

    top = min(1.0, 1.15 * max([base_rate, *boxes["density"], *boxes["density_high"][boxes.index == best]]))
    ax.set(xlim=(0, 1.04), ylim=(0, 1.06 * top))
    ax.set_xlabel("Held-out coverage: cases that are in the box")
    ax.set_ylabel("Held-out density: its rows that are cases")
    ax.set_title(wrap_label(f"Boxes for {outcome}", 56, 2), size=11)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda fraction, _: f"{100 * fraction:g}%"))
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(handles=handles, frameon=False, fontsize=8.5, loc="upper left", bbox_to_anchor=(1, 1))
    add_fallback_fonts(ax)
    _label_boxes(ax, boxes, best)
    return ax


def _build_legend_entry(label: str, **style: Any) -> Line2D:
    return Line2D([], [], linestyle="", label=label, **style)


def _draw_boxes(ax: Axes, boxes: pd.DataFrame) -> Line2D:
    """Draw boxes that have the same number of features, and return their legend entry."""
    n_features = int(boxes["n_features"].iloc[0])
    marker = _MARKERS[(n_features - 1) % len(_MARKERS)]
    color = _COLORS[(n_features - 1) % len(_COLORS)]
    face_colors = [color if is_significant else "white" for is_significant in boxes["is_significant"]]
    ax.scatter(
        boxes["coverage"], boxes["density"], s=30, marker=marker, facecolor=face_colors, edgecolor=color, zorder=3
    )
    return _build_legend_entry(f"{n_features} feature{'s' * (n_features != 1)}", marker=marker, color=color)


def _draw_best_box(ax: Axes, box: pd.Series) -> Line2D:
    point = box["coverage"], box["density"]
    ax.hlines(point[1], box["coverage_low"], box["coverage_high"], color="black", linewidth=1, zorder=2)
    ax.vlines(point[0], box["density_low"], box["density_high"], color="black", linewidth=1, zorder=2)
    ring_style: PlotStyle = {"marker": "o", "markersize": 12, "markerfacecolor": "none", "color": "black"}
    ax.plot(*point, zorder=4, **ring_style)
    role = "suggested" if box["is_significant"] else "best in the search"
    return _build_legend_entry(f"box {box.name}, {role},\nwith 95% intervals", **ring_style)


def _label_boxes(ax: Axes, boxes: pd.DataFrame, best: int | None) -> None:
    """Write each box's number beside it, unless that would cover another box or number."""
    to_points = 72 / ax.figure.dpi
    centers = ax.transData.transform(boxes[["coverage", "density"]].to_numpy(float)) * to_points
    centers[:, 0] *= 0.75  # the layout has yet to make room for the legend
    occupied = [Bbox.from_bounds(x - 2.5, y - 2.5, 5, 5) for x, y in centers]
    for position in sorted(range(len(boxes)), key=lambda position: boxes.index[position] != best):
        box = boxes.iloc[position]
        width = 4.8 * len(str(box.name)) + 3  # with a gap, or 7 beside 6 reads as 76
        for offset in _LABEL_OFFSETS:
            shift = (1.4 * offset[0], 1.4 * offset[1]) if box.name == best else offset  # to clear its ring
            x, y = centers[position] + shift
            label_box = Bbox.from_bounds(x - width / 2, y - 4, width, 8)
            if not label_box.count_overlaps(occupied):
                occupied.append(label_box)
                ax.annotate(str(box.name), (box["coverage"], box["density"]), shift, **_BOX_LABEL_STYLE)
                break


def compute_ranges_figure_size(n_features: int) -> tuple[float, float]:
    return 8.5, 1.1 + 0.95 * n_features


def plot_ranges(
    feature_axes: list[FeatureAxis], bounds: pd.DataFrame, statistics: pd.Series, outcome: str, ax: Any = None
) -> Any:
    """Draw a bar for each feature, in the order of `bounds` (`Discovery.bounds`). `statistics` is the box's row."""
    ax = get_or_create_axes(ax, compute_ranges_figure_size(len(feature_axes)))
    order = bounds["feature"].tolist()
    feature_axes = sorted(feature_axes, key=lambda feature_axis: order.index(feature_axis.feature.name))
    margin_transform = blended_transform_factory(ax.transAxes, ax.transData)
    for row, feature_axis in enumerate(feature_axes):
        _draw_range_bar(ax, row, feature_axis)
        feature_bounds = bounds[bounds["feature"] == feature_axis.feature.name]
        ax.text(
            1.03,
            row,
            _describe_bound_effects(feature_bounds),
            transform=margin_transform,
            size=8,
            va="center",
            linespacing=1.3,
        )

    names = [wrap_label(feature_axis.feature.name, 24, 4) for feature_axis in feature_axes]
    ax.set_yticks(range(len(feature_axes)), names, size=9.5)
    right = MISSING_INTERVAL[1] if any(feature_axis.has_missing for feature_axis in feature_axes) else 1
    ax.set(xlim=(-0.03, right + 0.03), ylim=(len(feature_axes) - 0.5, -0.5), xticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("Dark: the box. Light: the rest of the real rows' range.", size=8, color="0.3")
    held_out = f"Held-out coverage {statistics['coverage']:.0%}, density {statistics['density']:.0%}"
    significance_note = "" if statistics["is_significant"] else "; not significant"
    title = wrap_label(f"Box {statistics.name} for {outcome}", 64, 2)
    ax.set_title(f"{title}\n{held_out}{significance_note}", size=10.5, loc="left")
    add_fallback_fonts(ax)
    return ax


def _draw_range_bar(ax: Axes, row: int, feature_axis: FeatureAxis) -> None:
    for intervals, color in (
        ([(0, 1), *[MISSING_INTERVAL] * feature_axis.has_missing], _OUTSIDE_COLOR),
        (feature_axis.compute_covered_intervals(), _INSIDE_COLOR),
    ):
        widths = [(start, end - start) for start, end in intervals]
        ax.broken_barh(widths, (row - _BAR_HALF_HEIGHT, 2 * _BAR_HALF_HEIGHT), color=color, linewidth=0.5)
    if feature_axis.has_missing:
        _draw_text_below(ax, row, MISSING_POSITION, "missing")
    if isinstance(feature_axis, NumericFeatureAxis):
        _draw_text_below(ax, row, 0, feature_axis.format_value(feature_axis.min_value), "left")
        _draw_text_below(ax, row, 1, feature_axis.format_value(feature_axis.max_value), "right")
        _draw_thresholds(ax, row, feature_axis)
    else:
        _draw_categories(ax, row, feature_axis)


def _draw_text_below(ax: Axes, row: int, position: float, text: str, side: str = "center") -> None:
    ax.text(position, row + 1.5 * _BAR_HALF_HEIGHT, text, size=7.5, color="0.3", ha=side, va="top")


def _draw_thresholds(ax: Axes, row: int, feature_axis: NumericFeatureAxis) -> None:
    interval = feature_axis.interval
    positions = [feature_axis.locate_threshold(threshold) for threshold in interval.thresholds]
    texts = [
        f"{signs[endpoint.closed]} {interval.format_threshold(endpoint.number)}"
        for endpoint, signs in zip(interval.endpoints, (">≥", "<≤"), strict=True)
        if endpoint
    ]
    ax.vlines(positions, row - 1.6 * _BAR_HALF_HEIGHT, row + _BAR_HALF_HEIGHT, color="black", linewidth=1)
    if len(positions) == 2 and (positions[1] - positions[0]) * _CHARACTERS_PER_BAR < 1.5 * max(map(len, texts)):
        positions = [sum(positions) / 2]
        texts = [", ".join(texts)]
    for position, text in zip(positions, texts, strict=True):
        half_width = 0.7 * len(text) / _CHARACTERS_PER_BAR
        clipped_position = min(max(position, half_width - 0.03), 1.03 - half_width)
        ax.text(clipped_position, row - 1.8 * _BAR_HALF_HEIGHT, text, size=8.5, ha="center", va="bottom")


def _draw_categories(ax: Axes, row: int, feature_axis: FeatureAxis) -> None:
    edges = feature_axis.compute_bin_edges()
    if len(edges) <= _MAX_CATEGORY_SEPARATORS:
        ax.vlines(edges[1:-1], row - _BAR_HALF_HEIGHT, row + _BAR_HALF_HEIGHT, color="white", linewidth=1.5)
    ticks = feature_axis.compute_ticks()
    n_categories = len(edges) - 1
    if len(ticks) < n_categories:
        _draw_text_below(ax, row, 0.5, f"{n_categories:,} categories")
        return
    width = _CHARACTERS_PER_BAR // n_categories
    is_staggered = any(len(first) + len(second) > 2 * width - 2 for first, second in pairwise(ticks.values()))
    for index, (position, name) in enumerate(ticks.items()):
        text = wrap_label(name.replace(r"\$", "$"), 2 * width - 1, 2) if is_staggered else name
        if is_staggered and index % 2:  # long names alternate below and above the bar
            ax.text(position, row - 1.3 * _BAR_HALF_HEIGHT, text, size=7.5, color="0.3", ha="center", va="bottom")
        else:
            _draw_text_below(ax, row, position, text)


def _describe_bound_effects(bounds: pd.DataFrame) -> str:
    lines = []
    for _, bound in bounds.iterrows():
        gain = round(100 * bound["density_gain"])
        loss = round(100 * bound["coverage_loss"])
        effect = f"density {gain:+d}, coverage {-loss:+d} points".replace("-", "\N{MINUS SIGN}")
        frequency_note = "" if pd.isna(bound["found"]) else f"; found in {bound['found']:.0%}"
        text = bound["bound"]
        # The name is already beside the bar, and a long one would displace the threshold.
        if len(bound["feature"]) > _MAX_REPEATED_NAME_LENGTH:
            text = text.replace(format_name(bound["feature"]), "…", 1)
        lines += [wrap_label(text, 46, 3 - len(bounds)), f"    {effect}{frequency_note}"]
    return "\n".join(lines)


def add_pair_panels(figure: Figure, n_features: int) -> np.ndarray:
    """Resize an empty figure, and add axes for each pair of `n_features` features."""
    n_pairs = _count_panels(n_features)
    n_columns = n_pairs if n_pairs <= 3 else math.ceil(math.sqrt(n_pairs))
    n_rows = math.ceil(n_pairs / n_columns)
    figure.set_size_inches((6, 4.6) if n_pairs == 1 else (3.4 * n_columns, 3.1 * n_rows + 0.5))
    return np.array([figure.add_subplot(n_rows, n_columns, pair + 1) for pair in range(n_pairs)])


def _count_panels(n_features: int) -> int:
    return max(math.comb(n_features, 2), 1)


def plot_pairs(feature_axes: list[FeatureAxis], is_case: np.ndarray, outcome: str, ax: Any = None) -> Any:
    """Plot the rows in each pair of features. Return `ax`, or new axes: an array only if there are several."""
    if ax is None:
        from matplotlib import pyplot  # may start a window system

        new_axes = add_pair_panels(pyplot.figure(layout="constrained"), len(feature_axes))
        ax = new_axes if len(new_axes) > 1 else new_axes[0]
    panels = np.ravel(ax)
    if len(panels) != _count_panels(len(feature_axes)):
        raise ParameterError(
            f"ax must have {_count_panels(len(feature_axes))} axes, one for each pair of the box's "
            f"{len(feature_axes)} features; got {len(panels)}"
        )
    rng = np.random.default_rng(0)
    positions = {feature_axis: feature_axis.compute_row_positions(rng) for feature_axis in feature_axes}
    name = wrap_label(outcome, 36, 2)
    if len(feature_axes) == 1:
        handles = _draw_histogram(panels[0], feature_axes[0], positions[feature_axes[0]], is_case, name)
    else:
        for panel, pair in zip(panels, combinations(feature_axes, 2), strict=True):
            _draw_pair(panel, pair, positions, is_case)
        handles = [_build_legend_entry(name, **_POSITIVE_STYLE), _build_legend_entry("others", **_NEGATIVE_STYLE)]
    handles.append(Patch(label="the box", **_BOX_STYLE))
    if len(feature_axes) > 2:
        handles.append(_build_legend_entry("faded: excluded by its other bounds", alpha=0.3, **_POSITIVE_STYLE))
    add_fallback_fonts(_add_legend(panels, handles))
    for panel in panels:
        add_fallback_fonts(panel)
    return ax


def _draw_pair(
    ax: Axes, pair: tuple[FeatureAxis, FeatureAxis], positions: dict[FeatureAxis, np.ndarray], is_case: np.ndarray
) -> None:
    x_axis, y_axis = pair
    passes_other_bounds = np.ones(len(is_case), dtype=bool)
    for feature_axis in positions.keys() - set(pair):
        passes_other_bounds &= feature_axis.satisfies_condition
    size = float(np.clip(90 / math.sqrt(len(is_case)), 1.5, 4.5))
    point_style: PlotStyle = {
        "linestyle": "",
        "markersize": size,
        "markeredgewidth": 0.7,
        "rasterized": len(is_case) > _MAX_VECTOR_ROWS,
    }
    for selected, alpha in ((~passes_other_bounds, _EXCLUDED_ALPHA), (passes_other_bounds, 0.9)):
        for rows, style in ((selected & ~is_case, _NEGATIVE_STYLE), (selected & is_case, _POSITIVE_STYLE)):
            ax.plot(positions[x_axis][rows], positions[y_axis][rows], alpha=alpha, **point_style, **style)
    for (left, right), (bottom, top) in product(_compute_outlines(x_axis), _compute_outlines(y_axis)):
        ax.add_patch(Rectangle((left, bottom), right - left, top - bottom, zorder=3, **_BOX_STYLE))
    x_axis.configure_axis(ax.xaxis)
    y_axis.configure_axis(ax.yaxis)


def _compute_outlines(feature_axis: FeatureAxis) -> list[tuple[float, float]]:
    return [
        (start - _OUTLINE_MARGIN * (start == 0), end + _OUTLINE_MARGIN * (end == 1))
        for start, end in feature_axis.compute_covered_intervals()
    ]


def _draw_histogram(
    ax: Axes, feature_axis: FeatureAxis, positions: np.ndarray, is_case: np.ndarray, name: str
) -> list[Any]:
    edges = np.append(feature_axis.compute_bin_edges(), MISSING_INTERVAL if feature_axis.has_missing else [])
    case_counts, _ = np.histogram(positions[is_case], edges)
    other_counts, _ = np.histogram(positions[~is_case], edges)
    bar_style: PlotStyle = {"x": edges[:-1], "width": np.diff(edges), "align": "edge", "linewidth": 0.6}
    handles = [
        ax.bar(
            height=case_counts,
            color=_POSITIVE_STYLE["markerfacecolor"],
            edgecolor="white",
            hatch="///",
            label=name,
            **bar_style,
        ),
        ax.bar(
            height=other_counts, bottom=case_counts, color="#a9cfe6", edgecolor="white", label="others", **bar_style
        ),
    ]
    max_height = (case_counts + other_counts).max()
    for start, end in feature_axis.compute_covered_intervals():
        ax.add_patch(Rectangle((start, 0), end - start, 1.04 * max_height, zorder=3, **_BOX_STYLE))
    feature_axis.configure_axis(ax.xaxis)
    ax.set_ylim(0, 1.08 * max_height)
    ax.set_ylabel("real rows", size=9)
    ax.tick_params(labelsize=8)
    return handles


def _add_legend(panels: np.ndarray, handles: list[Any]) -> Any:
    """Add the legend above the figure if it has only `panels` and a constrained layout, and else in the first panel."""
    figure = panels[0].figure
    if len(figure.axes) == len(panels) and isinstance(figure.figure.get_layout_engine(), ConstrainedLayoutEngine):
        return figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False, fontsize=9)
    return panels[0].legend(handles=handles, loc="upper left", fontsize=7)
