"""Prediction maps: the rows are binned into *cells* by two features, and each cell summarizes its rows' predictions.

A slice through one row (see `slices`) queries the model on rows that cannot exist if features are correlated. A map
uses only the predictions for real rows, and shows no individual one. Its bins have about equal row counts and disclose
no row: their edges are rounded, the outer ones are unbounded, and rare categories are pooled.

Each prediction has a *level*: a class index, or the bin of a numeric output. A cell shows its levels by a color, and by
a *mark* that gives the same information in print.
"""

import colorsys
import math
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched, combinations, pairwise
from string import ascii_uppercase
from typing import Any, ClassVar, NamedTuple, override

import numpy as np
import pandas as pd

from psyke_ext.data.targets import UNKNOWN_CLASS, encode_outputs
from psyke_ext.evaluation.audits import Audit
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.report.formatting import round_for_display
from psyke_ext.report.slices import list_feature_thresholds
from psyke_ext.rules.common_values import MIN_ROW_COUNT
from psyke_ext.rules.decimals import format_number, select_threshold
from psyke_ext.rules.encoding import encode_columns
from psyke_ext.rules.features import Feature
from psyke_ext.rules.rule import group_row_indices
from psyke_ext.rules.schema import Schema

_KINDS_IN_SECONDS = ("datetime", "time")
_SECONDS_PER_DAY = 86_400
_TIME_STEPS_IN_SECONDS = (_SECONDS_PER_DAY, 3600, 60)
_MIN_TIME_STEPS = 20  # that a range of times must span, to be binned at such steps

_NO_PREDICTION_LEVEL = -1

type ClassFormatter = Callable[[Any], str]

_NUMERIC_LEVEL_COUNT = 7
_GOLDEN_ANGLE_FRACTION = 0.381966  # hues at multiples of this fraction never coincide
_LIGHTNESSES = (0.74, 0.86, 0.66)  # all pale enough for black text
_MAX_MARK_LENGTH = 2

_MAX_BINS = 8  # more do not fit on a phone
_MEAN_ROWS_PER_CELL = 8  # on average, so that most have enough
_MAX_PAIRED_FEATURES = 10
_MAX_AXIS_CHARACTERS = 32
_MAX_POINTS = 300
_PANEL_TITLES = {"predictor": "The model", "theory": "The rules"}


@dataclass
class MapAxisBins:
    """The bins along one axis of a map.

    Attributes
    ----------
    name : str
        The feature's. It is empty for the single row of a map of one feature.
    labels : list of str
    bin_indices : array of shape (n_rows,)
        The index of each row's bin.
    offsets : array of shape (n_rows,)
        Where each row lies in its bin, from 0 to 1.
    """

    name: str
    labels: list[str]
    bin_indices: np.ndarray
    offsets: np.ndarray


def _build_single_bin(n_rows: int) -> MapAxisBins:
    return MapAxisBins("", [""], np.zeros(n_rows, dtype=int), _sample_offsets(n_rows, ""))


def _bin_feature(feature: Feature, column: np.ndarray, n_bins: int, thresholds: list[float]) -> MapAxisBins:
    """Divide an encoded column into at most `n_bins`, and one for the rest. `thresholds` are preferred as edges."""
    if not feature.is_number:
        return _bin_categories(feature, column, n_bins)
    is_present = ~np.isnan(column)
    non_missing = column[is_present]
    step = _select_time_step(feature, non_missing)
    if step == _SECONDS_PER_DAY:
        return _bin_feature(Feature(feature.name, "date"), np.floor(column / _SECONDS_PER_DAY), n_bins, [])
    if step:
        edges = [step * edge for edge in _compute_rounded_edges(np.ceil(non_missing / step), n_bins, is_integer=True)]
    else:
        rounded_thresholds = [number for number in thresholds if feature.is_time or round_for_display(number) == number]
        edges = _compute_rounded_edges(non_missing, n_bins, feature.is_integral, rounded_thresholds)
    labels = _format_feature_bin_labels(feature, edges, np.unique(non_missing))
    bin_indices = np.where(is_present, np.searchsorted(edges, column), len(labels))
    offsets = _sample_offsets(len(column), feature.name)
    if edges:
        ranks = pd.Series(non_missing).groupby(bin_indices[is_present]).rank(method="first", pct=True)
        offsets[is_present] = ranks.to_numpy()
    return MapAxisBins(feature.name, labels if is_present.all() else [*labels, "missing"], bin_indices, offsets)


def _compute_rounded_edges(
    values: np.ndarray, n_bins: int, is_integer: bool, preferred: list[float] | None = None
) -> list[float]:
    """Return ascending edges near the quantiles, with `MIN_ROW_COUNT` rows per bin. Bins are closed above."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return []
    edges: list[float] = []
    n_passed = 0
    for bin_index in range(1, n_bins):
        fractions = np.array([bin_index - 0.4, bin_index, bin_index + 0.4]) / n_bins
        below, median, above = np.quantile(values, fractions, method="nearest")
        if below == above:  # many rows share this value, so split next to it
            position = min(int(np.searchsorted(distinct, below)), len(distinct) - 2)
            below, above = distinct[position : position + 2]
        nearby = [number for number in preferred or [] if below <= number < above]
        edge = min(nearby, key=lambda number: abs(number - median), default=select_threshold(below, above, is_integer))
        n_below = int(np.count_nonzero(values <= edge))
        if min(n_below - n_passed, len(values) - n_below) >= MIN_ROW_COUNT:
            edges.append(float(np.floor(edge) if is_integer else edge))
            n_passed = n_below
    return edges


def _format_bin_labels(edges: list[str]) -> list[str]:
    """Return the labels of the bins that `edges` delimit."""
    if not edges:
        return ["any value"]
    inner = [f"{low} to {high}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]}", *inner, f"over {edges[-1]}"]


def _format_bin_edge(number: float) -> str:
    """Format an edge, with thousands separators unless it could be a year."""
    return f"{number:,.0f}" if number.is_integer() and 1e4 <= abs(number) < 1e15 else format_number(number)


def _format_feature_bin_labels(feature: Feature, edges: list[float], distinct: np.ndarray) -> list[str]:
    def format_edge(number: float) -> str:
        scale = feature.time_scale
        return scale.text(number).removesuffix(" 00:00:00") if scale else _format_bin_edge(number)

    if edges and feature.kind == "integer" and len(distinct) == len(edges) + 1:  # codes, each shared by many rows
        return [format_edge(number) for number in distinct.tolist()]
    labels = _format_bin_labels([format_edge(edge) for edge in edges])
    if feature.is_integral and feature.kind not in _KINDS_IN_SECONDS:
        for bin_index, (low, high) in enumerate(pairwise(edges), start=1):
            first, last = format_edge(low + 1), format_edge(high)
            labels[bin_index] = last if low + 1 == high else f"{first} to {last}"
    if edges and feature.is_time and feature.kind != "duration":
        labels[-1] = f"after {format_edge(edges[-1])}"
    return labels


def _select_time_step(feature: Feature, seconds: np.ndarray) -> int | None:
    """Return a day, hour, minute or second as the step of a time in seconds, or None for any other feature."""
    if feature.kind not in _KINDS_IN_SECONDS or not len(seconds):
        return None
    return next((step for step in _TIME_STEPS_IN_SECONDS if np.ptp(seconds) >= _MIN_TIME_STEPS * step), 1)


def _bin_categories(feature: Feature, column: np.ndarray, n_bins: int) -> MapAxisBins:
    names = [*map(str, feature.categories), "(unknown)", "missing"]  # by code; that of a missing value is -1
    counts = pd.Series(column).value_counts()
    codes = sorted(counts[counts >= MIN_ROW_COUNT].index[:n_bins])
    labels = [names[int(code)] for code in codes]
    is_listed = np.isin(column, codes)
    bin_indices = np.where(is_listed, np.searchsorted(codes, column), len(codes))
    if not is_listed.all():
        labels.append("(all others)")
    return MapAxisBins(feature.name, labels, bin_indices, _sample_offsets(len(column), feature.name))


def _sample_offsets(n_rows: int, name: str) -> np.ndarray:
    """Sample offsets with a seed for each feature, since equal offsets would put the points on a diagonal."""
    return np.random.default_rng(zlib.crc32(ascii(name).encode())).uniform(size=n_rows)


class MapCellStyle(NamedTuple):
    """The appearance of a cell, and its description. Without a color it is hatched."""

    mark: str
    color: str
    description: str


class MapColorScale(ABC):
    """One scale for the maps of the model and of the rules.

    Attributes
    ----------
    explanation : str
        What a cell shows, to follow "Each square shows".
    legend : list of MapCellStyle
        It is empty if the marks need none.
    """

    explanation: str
    legend: list[MapCellStyle]

    @abstractmethod
    def compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        """Return the level of each prediction, or `_NO_PREDICTION_LEVEL`."""

    @abstractmethod
    def compute_style(self, fractions: dict[int, float]) -> MapCellStyle:
        """Return the style of a cell, given the `fractions` of its rows by ascending level, which sum to 1."""


class MajorityClassScale(MapColorScale):
    explanation = "the most common answer for its rows"

    def __init__(self, schema: Schema, predictions: np.ndarray, format_class: ClassFormatter) -> None:
        self._schema = schema
        classes = _list_level_names(schema, predictions, format_class)
        marks = build_class_marks(classes)
        self.legend = [
            MapCellStyle(marks[level], _compute_class_color(level), label) for level, label in enumerate(classes)
        ]

    @override
    def compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        return _compute_class_levels(self._schema, predictions)

    @override
    def compute_style(self, fractions: dict[int, float]) -> MapCellStyle:
        return self.legend[max(fractions, key=fractions.__getitem__)]


class MinorityRateScale(MapColorScale):
    """The rate of predictions other than the majority class. The mode of a cell would hide a rare class."""

    def __init__(self, schema: Schema, predictions: np.ndarray, format_class: ClassFormatter) -> None:
        self._schema = schema
        levels = self.compute_levels(predictions)
        self._majority_level = int(np.bincount(levels[levels != _NO_PREDICTION_LEVEL], minlength=1).argmax())
        classes = _list_level_names(schema, predictions, format_class)
        majority = self._majority_level
        self._event = f"“{classes[1 - majority]}”" if len(classes) == 2 else f"not “{classes[majority]}”"
        self.explanation = f"for what share of its rows the answer is {self._event}: the darker, the more"
        self.legend = []

    @override
    def compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        return _compute_class_levels(self._schema, predictions)

    @override
    def compute_style(self, fractions: dict[int, float]) -> MapCellStyle:
        fraction = sum(level_fraction for level, level_fraction in fractions.items() if level != self._majority_level)
        mark = f"{fraction:.0%}"
        if len(fractions) > 1 and self._majority_level in fractions:  # do not round to none or to all
            mark = {"0%": "<1%", "100%": ">99%"}.get(mark, mark)
        color = _compute_blue_shade(fraction**0.5)  # the square root makes small fractions visible
        return MapCellStyle(mark, color, f"{self._event} for {mark} of the rows")


class MedianScale(MapColorScale):
    explanation = "the middle answer (the median) for its rows, as a step from low to high"

    def __init__(self, predictions: np.ndarray) -> None:
        numbers = predictions.astype(np.float64)
        self._bin_edges = _compute_rounded_edges(numbers[~np.isnan(numbers)], _NUMERIC_LEVEL_COUNT, is_integer=False)
        labels = _format_bin_labels([_format_bin_edge(edge) for edge in self._bin_edges])
        intensities = np.linspace(0, 1, len(labels))
        self.legend = [
            MapCellStyle(str(step + 1), _compute_blue_shade(intensities[step]), label)
            for step, label in enumerate(labels)
        ]

    @override
    def compute_levels(self, predictions: np.ndarray) -> np.ndarray:
        numbers = predictions.astype(np.float64)
        return np.where(np.isnan(numbers), _NO_PREDICTION_LEVEL, np.searchsorted(self._bin_edges, numbers))

    @override
    def compute_style(self, fractions: dict[int, float]) -> MapCellStyle:
        median = np.searchsorted(np.cumsum(list(fractions.values())), 0.5)
        return self.legend[list(fractions)[median]]


def _list_color_scales(schema: Schema, predictions: np.ndarray, format_class: ClassFormatter) -> list[MapColorScale]:
    """Return the scales that apply to the target, in order of preference."""
    if schema.classes is None:
        return [MedianScale(predictions)]
    minority_scale = MinorityRateScale(schema, predictions, format_class)
    if len(schema.classes) == 2:
        return [minority_scale]
    return [MajorityClassScale(schema, predictions, format_class), minority_scale]


def _compute_class_levels(schema: Schema, predictions: np.ndarray) -> np.ndarray:
    """Return each prediction's class index. Classes outside the schema share one level, after all others."""
    is_covered = pd.notna(predictions)
    positions = encode_outputs(schema, predictions[is_covered])
    levels = np.full(len(predictions), _NO_PREDICTION_LEVEL)
    levels[is_covered] = np.where(positions == UNKNOWN_CLASS, len(schema.class_codes), positions)
    return levels


def _list_level_names(schema: Schema, predictions: np.ndarray, format_class: ClassFormatter) -> list[str]:
    names = [format_class(label) for label in schema.class_codes]
    return [*names, "(any other answer)"] if len(names) in _compute_class_levels(schema, predictions) else names


def build_class_marks(classes: list[Any]) -> list[str]:
    """Return the class names if all are very short, and otherwise letters, since numbers denote rules."""
    names = [str(label) for label in classes]
    if all(name.isalnum() and len(name) <= _MAX_MARK_LENGTH for name in names):
        return names
    return [_format_letter_index(position) for position in range(len(names))]


def _format_letter_index(position: int) -> str:
    """Return A to Z, then AA, AB and so on."""
    rounds, letter = divmod(position, len(ascii_uppercase))
    return (_format_letter_index(rounds - 1) if rounds else "") + ascii_uppercase[letter]


def _compute_class_color(position: int) -> str:
    return _format_hex_color(0.58 + position * _GOLDEN_ANGLE_FRACTION, _LIGHTNESSES[position % len(_LIGHTNESSES)])


def _compute_blue_shade(intensity: float) -> str:
    return _format_hex_color(0.58, 0.96 - 0.42 * intensity)


def _format_hex_color(hue: float, lightness: float) -> str:
    channels = colorsys.hls_to_rgb(hue % 1, lightness, 0.7)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


class MapPoint(NamedTuple):
    """A real row's position in its cell, in percent."""

    left: int
    bottom: int


class MapCell(NamedTuple):
    style: MapCellStyle | None  # None for too few rows
    points: list[MapPoint]


class MapPanel(NamedTuple):
    """One map. `rows` has the label and the cells of each row, from the top. `alt` is the text for screen readers."""

    title: str
    alt: str
    rows: list[tuple[str, list[MapCell]]]


@dataclass
class PredictionMaps:
    """The model's map, if there is a model, and that of the rules."""

    kind: ClassVar[str] = "maps"
    title: ClassVar[str] = "Where the answer changes"

    caption: str
    x_bins: MapAxisBins
    y_bins: MapAxisBins
    panels: list[MapPanel]
    legend: list[MapCellStyle]

    @property
    def is_crowded(self) -> bool:
        """Whether the labels under the cells must be rotated to fit on a phone."""
        longest_word = max(map(len, " ".join(self.x_bins.labels).split()), default=0)
        return len(self.x_bins.labels) * (longest_word + 1) > _MAX_AXIS_CHARACTERS


def build_prediction_maps(audit: Audit, rows_label: str, disclosure: Disclosure) -> PredictionMaps | None:
    """Return None if the maps would have one color, or if there are too few rows."""
    predictions = audit.predictions.get("predictor", audit.predictions["theory"])
    candidates = [bins for bins in _bin_candidate_features(audit) if bins.name not in disclosure.withheld_features]
    if not candidates:
        return None
    for color_scale in _list_color_scales(audit.theory.schema, predictions, disclosure.format_class):
        x_bins, y_bins = _select_axes(candidates, color_scale.compute_levels(predictions))
        builder = _MapBuilder(audit, color_scale, x_bins, y_bins, disclosure.show_rows)
        if builder.is_varied:
            return builder.build_maps(rows_label)
    return None


def _bin_candidate_features(audit: Audit) -> list[MapAxisBins]:
    """Bin each candidate feature, and drop those with a single bin."""
    theory = audit.theory
    n_bins = min(max(math.isqrt(len(audit.table) // _MEAN_ROWS_PER_CELL), 2), _MAX_BINS)
    names = theory.schema.usable if "predictor" in audit.predictions else theory.features  # a model may use any
    columns = encode_columns(theory.schema, audit.table, names)
    candidates = [
        _bin_feature(theory.schema[name], columns[name], n_bins, list_feature_thresholds(theory, name))
        for name in columns
    ]
    return [bins for bins in candidates if len(bins.labels) > 1]


def _select_axes(candidates: list[MapAxisBins], levels: np.ndarray) -> tuple[MapAxisBins, MapAxisBins]:
    """Select the two features that best separate the levels. The one with shorter labels is the x axis."""
    single_bin = _build_single_bin(len(levels))
    ranked = sorted(candidates, key=lambda bins: -_compute_purity(bins, single_bin, levels))
    if len(ranked) == 1:
        return ranked[0], single_bin
    pairs = combinations(ranked[:_MAX_PAIRED_FEATURES], 2)
    best_pair = max(pairs, key=lambda pair: _compute_purity(pair[0], pair[1], levels))
    x_bins, y_bins = sorted(best_pair, key=lambda bins: max(map(len, bins.labels)))
    return x_bins, y_bins


def _compute_purity(x_bins: MapAxisBins, y_bins: MapAxisBins, levels: np.ndarray) -> float:
    """Return the expected number of rows whose level matches another random row of their cell, if it is shown."""
    counts = np.zeros((len(x_bins.labels) * len(y_bins.labels), levels.max() - _NO_PREDICTION_LEVEL + 1))
    np.add.at(counts, (_assign_cells(x_bins, y_bins), levels - _NO_PREDICTION_LEVEL), 1)
    visible_counts = counts[counts.sum(axis=1) >= MIN_ROW_COUNT]
    return float(np.sum(visible_counts * (visible_counts - 1) / (visible_counts.sum(axis=1, keepdims=True) - 1)))


def _assign_cells(x_bins: MapAxisBins, y_bins: MapAxisBins) -> np.ndarray:
    """Return each row's cell. Cells are numbered in row-major order, from the bottom left."""
    return y_bins.bin_indices * len(x_bins.labels) + x_bins.bin_indices


class _MapBuilder:
    """The cells of two features, styled for the model and for the rules."""

    def __init__(
        self, audit: Audit, color_scale: MapColorScale, x_bins: MapAxisBins, y_bins: MapAxisBins, show_rows: bool
    ) -> None:
        self._audit = audit
        self._color_scale = color_scale
        self._x_bins = x_bins
        self._y_bins = y_bins
        self._show_rows = show_rows
        self._rows_by_cell = group_row_indices(_assign_cells(x_bins, y_bins), len(x_bins.labels) * len(y_bins.labels))
        reason = "the rules leave most rows to the model" if audit.theory.defers else "no rule fits most rows"
        if audit.theory.defers and not math.isclose(audit.coverage + audit.deferred, 1):
            reason += ", or none fits"
        self._uncovered_style = MapCellStyle("?", "", reason)
        self._cell_styles = {
            source: self._compute_cell_styles(audit.predictions[source])
            for source in _PANEL_TITLES
            if source in audit.predictions
        }

    @property
    def is_varied(self) -> bool:
        """Whether the first map has cells that differ."""
        first, *_ = self._cell_styles.values()
        return len(set(first) - {None}) > 1

    def build_maps(self, rows_label: str) -> PredictionMaps:
        legend = list(self._color_scale.legend)
        if self._uncovered_style in self._cell_styles["theory"]:
            legend.append(self._uncovered_style)
        panels = [self._build_panel(_PANEL_TITLES[source], styles) for source, styles in self._cell_styles.items()]
        return PredictionMaps(self._build_caption(rows_label), self._x_bins, self._y_bins, panels, legend)

    def _compute_cell_styles(self, predictions: np.ndarray) -> list[MapCellStyle | None]:
        levels = self._color_scale.compute_levels(predictions)
        return [
            self._compute_cell_style(rows, levels[rows]) if len(rows) >= MIN_ROW_COUNT else None
            for rows in self._rows_by_cell
        ]

    def _compute_cell_style(self, rows: np.ndarray, levels: np.ndarray) -> MapCellStyle | None:
        weights = {
            level: self._audit.compute_weight_fraction(rows[levels == level]) for level in np.unique(levels).tolist()
        }
        uncovered_weight = weights.pop(_NO_PREDICTION_LEVEL, 0)
        covered_weight = sum(weights.values())
        if uncovered_weight > covered_weight:
            return self._uncovered_style
        if np.count_nonzero(levels != _NO_PREDICTION_LEVEL) < MIN_ROW_COUNT:
            return None
        return self._color_scale.compute_style({level: weight / covered_weight for level, weight in weights.items()})

    def _build_points(self, rows: np.ndarray) -> list[MapPoint]:
        if not self._show_rows:
            return []
        plotted_rows = rows[rows % math.ceil(len(self._audit.table) / _MAX_POINTS) == 0]
        return [
            MapPoint(round(100 * self._x_bins.offsets[row]), round(100 * self._y_bins.offsets[row]))
            for row in plotted_rows
        ]

    def _build_panel(self, title: str, styles: list[MapCellStyle | None]) -> MapPanel:
        cells = [
            MapCell(style, self._build_points(rows)) for style, rows in zip(styles, self._rows_by_cell, strict=True)
        ]
        cell_rows = batched(cells, len(self._x_bins.labels), strict=True)
        labeled_rows = list(zip(self._y_bins.labels, map(list, cell_rows), strict=True))
        return MapPanel(title, f"{title}. {self._describe_largest_cells(styles)}", labeled_rows[::-1])

    def _describe_largest_cells(self, styles: list[MapCellStyle | None]) -> str:
        """Describe the largest cell of each of the styles that cover the most rows."""
        n_rows: Counter[MapCellStyle] = Counter()
        largest_cell: dict[MapCellStyle, int] = {}
        for cell in sorted(range(len(styles)), key=lambda cell: -len(self._rows_by_cell[cell])):
            if style := styles[cell]:
                n_rows[style] += len(self._rows_by_cell[cell])
                largest_cell.setdefault(style, cell)
        return " ".join(
            f"At {self._describe_cell(largest_cell[style])}: {style.description}." for style, _ in n_rows.most_common(5)
        )

    def _describe_cell(self, cell: int) -> str:
        row_index, column = divmod(cell, len(self._x_bins.labels))
        location = f"{self._x_bins.name} {self._x_bins.labels[column]}"
        return f"{location} and {self._y_bins.name} {self._y_bins.labels[row_index]}" if self._y_bins.name else location

    def _build_caption(self, rows_label: str) -> str:
        has_model = "predictor" in self._cell_styles
        columns = "the two columns that best tell" if self._y_bins.name else "the column that best tells"
        owner = "the model’s" if has_model else "the rules’"
        sentences = [
            f"From {rows_label}, sorted into squares by {columns} {owner} answers apart.",
            f"Each square shows {self._color_scale.explanation}.",
            "Other columns can matter too.",
        ]
        if has_model:
            sentences.append("Where the two maps differ, the rules depart from the model.")
        if len(self._audit.covered_rows) < len(self._audit.table):
            sentences.append("The map of the rules counts only the rows that they answer.")
        if None in self._cell_styles["theory"]:
            sentences.append(f"A square with fewer than {MIN_ROW_COUNT} rows is left blank.")
        if self._show_rows:
            sentences.append(f"Dots are real rows, {_MAX_POINTS} at most.")
        return " ".join(sentences)
