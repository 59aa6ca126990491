import base64
import math

import numpy as np
import pandas as pd

import psyke_ext as px
from psyke_ext.evaluation.audits import Audit
from psyke_ext.formats.workbook.writer import to_workbook
from tests.support.tables import make_uniform_table, predict_corner

INJECTION_STRINGS = [
    "<script>window.hit=1</script>",
    "=1+1",
    "'). halt. %",
    '</script><img src=x onerror="window.hit=1">$\\x$',
]


def test_a_report_escapes_text_fetches_nothing_and_fits_a_phone(open_page, swipl):
    X = make_uniform_table(INJECTION_STRINGS[:2]).assign(**{INJECTION_STRINGS[2]: np.resize(INJECTION_STRINGS, 400)})

    def model(rows):
        return np.where(
            rows[INJECTION_STRINGS[2]] == INJECTION_STRINGS[3],
            INJECTION_STRINGS[2],
            np.where(rows[INJECTION_STRINGS[0]] > rows[INJECTION_STRINGS[1]], *INJECTION_STRINGS[:2]),
        )

    theory = px.extract(model, X, pd.Series(model(X), name=INJECTION_STRINGS[3]), max_rules=4)
    page = open_page(theory.to_html(X, model(X), model, group=INJECTION_STRINGS[2]))
    text = page.find_element("tag name", "body").text
    assert all(name in text for name in INJECTION_STRINGS)
    assert page.execute_script(
        "return [window.hit, document.scripts.length, performance.getEntriesByType('resource')]"
    ) == [None, 2, []]
    assert len(page.find_elements("css selector", ".picture [role=img]")) == 3
    assert page.find_element("id", "overall").text == f"{np.mean(theory.predict(X) == model(X)):.1%}"
    prolog, owl, saved, sql, workbook = (
        base64.b64decode(a.get_attribute("href").split(",")[1])
        for a in page.find_elements("css selector", "[download]")
    )
    published = px.Theory.from_json(saved)
    assert published.rules == theory.rules
    assert sql.decode() == theory.to_sql()
    assert workbook == to_workbook(published)
    assert prolog.decode() == published.to_prolog()
    assert px.Theory.from_owl(owl) == published
    assert np.array_equal(px.PrologEngine(theory, "swi").predict(X), theory.predict(X))
    page.execute_cdp_cmd(
        "Emulation.setDeviceMetricsOverride", {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    )
    assert page.execute_script("return document.documentElement.scrollWidth") <= 360
    page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_the_worst_error_region_is_the_planted_one():
    def model(X):
        return np.where((X["a"] < 0.2) & (X["c"] > 0.8), "in", predict_corner(X))

    region = Audit(
        px.CART(predict_corner).extract(make_uniform_table()), make_uniform_table(n_rows=3000), predictor=model
    ).find_error_regions()[0]
    assert [(c.feature, round(c.high if math.isinf(c.low) else c.low, 1)) for c in region.conditions] == [
        ("a", 0.2),
        ("c", 0.8),
    ]
    assert (region.typical_output, region.fidelity < 0.1, region.error_fraction > 0.6) == ("in", True, True)


def test_notebook_html_escapes_text():
    X = make_uniform_table(INJECTION_STRINGS[:3])
    theory = px.CART(predict_corner).extract(X)
    other = px.CART(predict_corner, max_rules=2).extract(X)
    for result in (
        theory,
        theory.evaluate(X, predictor=predict_corner),
        theory.explain(X.iloc[0] * 0),
        theory.diff(other, X),
    ):
        assert "&lt;script&gt;" in result._repr_html_()
        assert "<script>" not in result._repr_html_()
