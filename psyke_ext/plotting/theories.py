"""Plots of a theory: a bar for each rule, and coverage against fidelity for a certificate's candidates."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from psyke_ext.errors import TheoryError
from psyke_ext.plotting.figures import add_fallback_fonts, escape_label, get_or_create_axes
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.theory import Theory

if TYPE_CHECKING:
    from psyke_ext.rules.certificate import Certificate


_MAX_BARS = 40
_WIDTH_INCHES = 6
_INCHES_PER_BAR = 0.36
_AXIS_LENGTH_FACTOR = 1.15  # the length of the axis, relative to the longest bar
_MIN_SHADED_SCORE = 0.5
_COLORMAP_RANGE = (0.25, 0.85)  # the extremes of the colormap are too close to white and black
_FILL_SCORE = 0.75  # a bar without a score gets the middle shade
_DEFERRAL_STYLE = {"facecolor": "white", "edgecolor": "#888888", "hatch": "///"}


def plot_rule_table(
    table: pd.DataFrame, count: str, score: str | None, ax: Axes | None, is_error: bool = False
) -> Axes:
    """Draw a bar for each of the largest rules in `table`. The bar of a deferring rule is hatched.

    The column `count` gives its length, and the column `score` its shade. With `is_error`, the score is a mean error in
    the target's units.
    """
    if table[count].isna().all():
        raise TheoryError("plot_rules needs rules with a support; use theory.evaluate(X, predictor=model).plot()")
    counts = table[count].fillna(0).astype(int).nlargest(_MAX_BARS).sort_index()
    displayed = table.loc[counts.index]
    scores = displayed[score].to_numpy(float) if score else np.full(len(displayed), np.nan)
    positions = range(len(displayed))

    ax = get_or_create_axes(ax, (_WIDTH_INCHES, 1 + _INCHES_PER_BAR * len(displayed)))
    colors = _compute_bar_colors(_convert_errors_to_scores(scores) if is_error else scores)
    bars = ax.barh(positions, counts, color=colors)
    for bar, output, value in zip(bars, displayed["output"], scores, strict=True):
        if output == str(Defer()) and np.isnan(value):  # a class of that name would have a score
            bar.set(**_DEFERRAL_STYLE)
    format_score = format_approximate if is_error else "{:.2f}".format
    ax.bar_label(bars, ["" if np.isnan(value) else format_score(value) for value in scores], padding=3)
    labels = [f"{number}: {escape_label(output, width=22)}" for number, output in displayed["output"].items()]
    ax.set_yticks(positions, labels)
    ax.set_xlabel("rows")
    ax.set_xlim(0, _AXIS_LENGTH_FACTOR * max(counts.max(), 1))
    ax.set_ylim(len(displayed) - 0.4, -0.6)  # upside down, so that the first rule is on top
    title = f"The {len(displayed)} largest of {len(table):,} rules" if len(displayed) < len(table) else "Rules"
    ax.set_title(f"{title}, each with its {'mean error' if is_error else score}" if score else title)
    ax.spines[["top", "right"]].set_visible(False)
    add_fallback_fonts(ax.figure)
    return ax


def _convert_errors_to_scores(errors: np.ndarray) -> np.ndarray:
    """Map errors to scores: 0 to 1, and the largest error to `_MIN_SHADED_SCORE`."""
    max_error = np.nan_to_num(errors).max() or 1
    return 1 - (1 - _MIN_SHADED_SCORE) * errors / max_error


def _compute_bar_colors(scores: np.ndarray) -> np.ndarray:
    """Return a shade of blue for each score, darker for higher ones."""
    intensities = np.interp(np.nan_to_num(scores, nan=_FILL_SCORE), (_MIN_SHADED_SCORE, 1), _COLORMAP_RANGE)
    return colormaps["Blues"](intensities)


def plot_supports(theory: Theory, ax: Axes | None = None) -> Axes:
    """Implement `Theory.plot_rules`, which documents the parameters."""
    table = theory.to_frame()
    if theory.schema.classes is not None:
        return plot_rule_table(table, "support", "fidelity", ax)
    return plot_rule_table(table, "support", "mean_error" if "mean_error" in table else None, ax, is_error=True)


def plot_certificate(certificate: Certificate, ax: Axes | None = None) -> Axes:
    """Implement `Certificate.plot`, which documents the parameters."""
    ax = get_or_create_axes(ax, (6.4, 4))
    candidates = certificate.to_frame().dropna().sort_values("coverage")
    passed = candidates[candidates["passed"]]
    failed = candidates[~candidates["passed"]]
    ax.plot(candidates["coverage"], candidates["fidelity"], color="0.7", zorder=1)
    if len(passed):
        ax.scatter(passed["coverage"], passed["fidelity"], color="C0", label="proved")
    if len(failed):
        ax.scatter(failed["coverage"], failed["fidelity"], facecolor="white", edgecolor="0.4", label="not proved")
    if certificate.n_answered:
        certified_point = (certificate.coverage, certificate.observed_fidelity)
        ax.scatter(*certified_point, marker="*", s=260, color="C1", edgecolor="black", label="the certified theory")
    ax.axhline(certificate.fidelity, color="black", linestyle="--", linewidth=1, label="promised fidelity")
    ax.set(xlim=(0, 1.03), xlabel="rows that the rules answer", ylabel="agreement with the model on those rows")
    ax.set_title(f"On {certificate.n_rows:,} calibration rows")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
    ax.legend(frameon=False, loc="lower left")
    return ax
