"""The report's maps and bars: their accuracy, their disclosure control and their layout on a phone."""

import re

import numpy as np
import pandas as pd
import pytest
from jinja2 import Environment, PackageLoader, StrictUndefined

import psyke_ext as px
from psyke_ext.evaluation.audits import Audit
from psyke_ext.report.charts import build_charts
from psyke_ext.report.disclosure import Disclosure
from tests.support.certified_theories import make_credit_theory
from tests.support.tables import make_uniform_table, predict_corner, predict_slope

LONG = "Kraftfahrzeughaftpflichtversicherungsbeitragsrückerstattung"
SCRIPTS = [
    LONG,
    "Ασφάλιση αυτοκινήτου",
    "Страхование ответственности",
    "تأمين المسؤولية",
    "机动车责任保险",
    "じどうしゃ保険",
]
PAGE = """<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">
<style>{% include "page.css" %}{% include "charts.css" %}</style>{% include "charts.html" %}"""
# Texts that leave the page or that overlap.
FIND_OVERLAPS_SCRIPT = """
const boxes = [];
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
while (walker.nextNode()) {
  const node = walker.currentNode;
  if (!node.data.trim() || !node.parentElement.closest("[role=img], ul")) continue;
  const range = document.createRange();
  range.selectNode(node);
  boxes.push(...[...range.getClientRects()].map((box) => ({node, box})));
}
const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
  && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
return boxes.filter(({node, box}) => box.left < 0 || box.right > document.documentElement.clientWidth
  || boxes.some((other) => other.node !== node && meet(box, other.box))).map(({node}) => node.data);
"""


def build_held_out_charts(theory, X, model, weights=None, show_rows=False):
    audit = Audit(theory, X, None, model, weights)
    return build_charts(Disclosure(theory, audit, show_rows), audit, "held-out rows")


def render_charts(charts):
    environment = Environment(loader=PackageLoader("psyke_ext.report"), autoescape=True, undefined=StrictUndefined)
    return environment.from_string(PAGE).render(charts=charts)


def list_marks(panel):
    return [cell.style.mark for _, cells in panel.rows for cell in cells if cell.style]


def compute_bin_mask(column, label):
    """Return the mask of the rows in the bin that `label` describes."""
    bounds = [float(number) for number in re.findall(r"-?[\d.]+", label)]
    if label.startswith("up to"):
        return column <= bounds[0]
    return column > bounds[0] if label.startswith("over") else column.between(*bounds, inclusive="right")


def build_multiclass_problem(n_classes, n_rows=1500):
    """Build a problem whose class names differ only at their end, and depend on a date and a category."""
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2021-03-04 05:06:07")
    timestamps = start + pd.to_timedelta(rng.integers(0, 900 * 86400, n_rows), unit="s")
    X = pd.DataFrame({f"{LONG} Datum": timestamps, "Вид страхования 保险种类": rng.choice(SCRIPTS, n_rows)})
    names = np.array([f"{SCRIPTS[index % 6]} {SCRIPTS[index % 6]} {index}" for index in range(n_classes)])

    def model(rows):
        periods = (rows.iloc[:, 0] - start).dt.days.clip(0, 899) // 180
        return names[(6 * periods + rows.iloc[:, 1].map(SCRIPTS.index)).to_numpy(int) % n_classes]

    return px.CART(model).extract(X), X, model


def build_correlated_problem():
    """Build a model of twelve nearly equal features, so that no two of them alone can change its prediction."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(600, 1)) + rng.normal(0, 0.01, (600, 12)), columns=list("abcdefghijkl"))

    def model(rows):
        return np.array(["small", "middling", "large"])[np.digitize(rows.median(axis=1), [0.33, 0.66])]

    return px.CART(model).extract(X), X, model


def test_each_cell_has_the_weighted_fraction_of_the_rows_in_its_bins():
    X = make_uniform_table()
    weights = np.arange(len(X)) % 3 + 1

    def model(rows):
        return np.where(rows["a"] + rows["b"] > 1.3, "bad", "good")

    theory = px.CART(model, max_rules=3).extract(X)
    maps, chart = build_held_out_charts(theory, X, model, weights)
    for panel, predictions in zip(maps.panels, [model(X), theory.predict(X)], strict=True):
        for row_label, cells in panel.rows:
            for label, cell in zip(maps.x_bins.labels, cells, strict=True):
                rows = compute_bin_mask(X[maps.y_bins.name], row_label) & compute_bin_mask(X[maps.x_bins.name], label)
                assert (cell.style is None) == (rows.sum() < 5)
                if cell.style:
                    fraction = np.average(predictions[rows] == "bad", weights=weights[rows])
                    assert float(cell.style.mark[:-1]) == pytest.approx(100 * fraction, abs=0.51)
    for bar in chart.bars:
        rows = theory.apply(X) == bar.number - 1
        assert bar.n_rows == weights[rows].sum()
        assert bar.agreement == pytest.approx(np.average((theory.predict(X) == model(X))[rows], weights=weights[rows]))


def test_a_regression_cell_has_the_level_of_its_median():
    X = make_uniform_table()
    maps, _ = build_held_out_charts(px.CART(predict_slope).extract(X), X, predict_slope)
    for row_label, cells in maps.panels[0].rows:
        for label, cell in zip(maps.x_bins.labels, cells, strict=True):
            predictions = pd.Series(predict_slope(X))[
                compute_bin_mask(X[maps.y_bins.name], row_label) & compute_bin_mask(X[maps.x_bins.name], label)
            ]
            if cell.style:
                medians = [predictions.quantile(0.5, side) for side in ("lower", "higher")]
                assert compute_bin_mask(pd.Series(medians), cell.style.description).any()


def test_correlated_features_show_every_class():
    maps, _ = build_held_out_charts(*build_correlated_problem())
    assert set(list_marks(maps.panels[0])) == {"A", "B", "C"}


@pytest.mark.parametrize("n_rare", [1, 2])
def test_rare_classes_are_visible(n_rare):
    X = make_uniform_table()

    def model(rows):
        return np.where((rows["a"] > 0.97) & (rows["b"] > 0.3), 1 + (rows["b"] > 0.6) % n_rare, 0)

    maps, *_ = build_held_out_charts(px.CART(model).extract(X), X, model)
    assert len(set(list_marks(maps.panels[0]))) > 1


def test_individual_rows_require_show_rows():
    X = make_uniform_table(["a", "b"]).assign(name=["Ann", "Bob"] * 199 + ["Ann", "Zebedee"])

    def model(rows):
        return (rows["a"] > 0.5) & (rows["name"] == "Ann")

    theory = px.CART(model).extract(X)
    html = render_charts(build_held_out_charts(theory, X, model))
    assert "Bob" in html
    assert "Zebedee" not in html
    assert "<i " not in html
    with_outlier = X.assign(a=X["a"].where(X["a"] < X["a"].max(), 1234.5))
    assert render_charts(build_held_out_charts(theory, with_outlier, model)) == html
    assert render_charts(build_held_out_charts(theory, X, model, show_rows=True)).count("<i ") == len(
        X
    )  # half of them, on two maps


def test_captions_avoid_jargon_and_name_the_rows():
    X = make_uniform_table()
    theory = px.CART(predict_corner).extract(X)
    charts = build_held_out_charts(theory, X, predict_corner)
    assert not re.search(r"(?i)theory|predictor|fidelity|\d{7}", render_charts(charts).split("</style>")[1])
    assert ["held-out rows" in item.caption for item in charts] == [True, True]
    assert all(panel.alt.startswith(f"{panel.title}. At ") for panel in charts[0].panels)
    (chart,) = build_charts(Disclosure(theory, None, show_rows=False), None, "held-out rows")
    assert "training rows" in chart.caption


def test_deferred_cells_are_hatched_and_explained():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"debt": rng.uniform(0, 100, 300), "job": rng.choice(make_credit_theory().schema["job"].categories, 300)}
    )
    maps, chart = build_held_out_charts(make_credit_theory(), X, None)
    assert "?" in list_marks(maps.panels[0])
    assert maps.legend[-1] == ("?", "", "the rules leave most rows to the model")
    assert chart.bars[1].text.endswith("left to the model")


def test_a_class_outside_the_schema_differs_from_no_prediction():
    theory, X, model = build_correlated_problem()
    maps, _ = build_held_out_charts(theory, X, lambda rows: np.where(rows["a"] > 0.8, "huge", model(rows)))
    assert maps.legend[-1].description == "(any other answer)"
    assert set(list_marks(maps.panels[0])) == {"A", "B", "C", "D"}


def test_a_uniform_map_is_omitted():
    X = make_uniform_table()
    theory = px.CART(predict_corner).extract(X)
    assert [item.kind for item in build_held_out_charts(theory, X[:4], predict_corner, show_rows=True)] == ["bars"]
    assert [item.kind for item in build_held_out_charts(theory, X.assign(a=0.0, b=0.0), predict_corner)] == ["bars"]


@pytest.mark.parametrize("n_classes", [16, 30])
def test_many_long_names_and_dates_are_legible(open_page, n_classes):
    theory, X, model = build_multiclass_problem(n_classes)
    charts = build_held_out_charts(theory, X, model)
    legend = charts[0].legend
    assert [style.description for style in legend] == list(theory.schema.classes)
    assert len({style.mark for style in legend}) == len({style.color for style in legend}) == n_classes
    assert re.fullmatch(r"2021-\d\d-\d\d to 2021-\d\d-\d\d", charts[0].x_bins.labels[1])
    page = open_page(render_charts(charts))
    try:
        for width in (360, 700, 1280):
            screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            assert page.execute_script(FIND_OVERLAPS_SCRIPT) == []
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
