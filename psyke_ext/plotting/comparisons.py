"""Plots that compare methods: fidelity against the number of rules, and the heat map of a study."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from psyke_ext.plotting.figures import escape_label, get_or_create_axes

_MARKERS = "osD^vP*X"  # matplotlib's letters for a circle, a square, a diamond and so on

_GAIN_COLORMAP = LinearSegmentedColormap.from_list("gain", ["#e6b422", "#ffffff", "#5b9bd5"])
_NAME_WIDTH = 32
_INCHES_PER_CHARACTER = 0.08


def plot_front(table: pd.DataFrame, ax: Axes | None, score: str = "fidelity on held-out rows") -> Axes:
    """Plot the columns `rules` and `fidelity` of `table`, with a line for each `method` if it has that column."""
    ax = get_or_create_axes(ax, (6, 3.8))
    has_methods = "method" in table
    lines = table.groupby("method", sort=False) if has_methods else [(None, table)]
    for (method, points), marker in zip(lines, cycle(_MARKERS)):
        ax.plot(
            points["rules"], points["fidelity"], marker=marker, markersize=7, alpha=0.85, label=escape_label(method)
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="rules", ylabel=score)
    ax.grid(alpha=0.3)
    if has_methods:
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def plot_study(
    means: pd.DataFrame, is_significant: pd.DataFrame, baseline: str, measure: str, note: str, ax: Axes | None
) -> Axes:
    """Draw `Study.means` as a heat map: blue where a generator beats the row `baseline`, and yellow where it is worse.

    `note` explains the stars.
    """
    is_size = measure == "size"
    values = means if is_size else 100 * means
    differences = (values - values.loc[baseline]).to_numpy()
    unit = "" if is_size else ", in points"

    ax = get_or_create_axes(ax, compute_study_figure_size(means))
    max_difference = np.nanmax(np.abs(differences)) or 1
    colormap = _GAIN_COLORMAP.reversed() if is_size else _GAIN_COLORMAP  # smaller is better
    image = ax.imshow(differences, cmap=colormap, vmin=-max_difference, vmax=max_difference, aspect="auto")
    ax.set_facecolor("#e5e5e5")  # shows where nothing ran
    ax.figure.colorbar(image, ax=ax, label=f"Difference from no generator{unit}")
    for (row, column), value in np.ndenumerate(values.to_numpy()):
        has_star = is_significant.iloc[row, column]
        text = "" if np.isnan(value) else f"{value:.1f}{'*' if has_star else ''}"
        ax.text(column, row, text, ha="center", va="center", fontsize=9, weight="bold" if has_star else "normal")
    ax.set_xticks(range(means.shape[1]), _format_column_labels(means), fontsize=9)
    ax.set_yticks(range(len(means)), [escape_label(name, _NAME_WIDTH) for name in means.index])
    ax.set(title=f"Mean {measure}{unit}", xlabel=f"white box, black box, training rows\n{note}", ylabel="generator")
    return ax


def compute_study_figure_size(means: pd.DataFrame) -> tuple[float, float]:
    """Compute a width and height at which no labels overlap."""
    n_rows, n_columns = means.shape
    name_length = max((len(escape_label(name, _NAME_WIDTH)) for name in means.index), default=0)
    heading_length = max((len(line) for text in _format_column_labels(means) for line in text.splitlines()), default=0)
    column_inches = max(0.7, 0.1 + _INCHES_PER_CHARACTER * heading_length)
    width = 2 + _INCHES_PER_CHARACTER * name_length + max(4.5, column_inches * n_columns)
    return width, 1.6 + max(3, 0.3 * n_rows)


def _format_column_labels(means: pd.DataFrame) -> list[str]:
    return ["\n".join(escape_label(part, _NAME_WIDTH) for part in (*boxes, size)) for size, *boxes in means.columns]
