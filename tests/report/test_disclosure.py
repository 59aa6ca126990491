"""Without `show_rows`, a report and its downloads hold no category, extreme or statistic of fewer than five rows."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.cli.main import main
from psyke_ext.evaluation.audits import Audit
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.formats.registry import FORMATS, ExportOptions
from psyke_ext.report.disclosure import Disclosure, select_suppressed
from psyke_ext.rules.certificate import compute_fingerprint
from psyke_ext.rules.common_values import CommonValues
from psyke_ext.rules.provenance import Provenance
from tests.report.disclosure_scanner import (
    RARE_DIAGNOSIS,
    TOP_SALARY,
    build_staff_table,
    decode_downloads,
    decode_text,
    extract_texts,
    find_leaks,
    infer_schema,
    load_download,
    predict_class,
    predict_cost,
)
from tests.report.test_form import FILL_FORM_SCRIPT
from tests.support.loan_review import extract_section, extract_text

STAFF = build_staff_table()
HELD_OUT = build_staff_table(seed=1, has_outliers=False)
SCHEMA = infer_schema(STAFF)
CLASS_SCHEMA = replace(SCHEMA, classes=("pass", "review"))
OVER_50 = px.Interval("age", low=50)
IS_RARE = px.OneOf("diagnosis", [RARE_DIAGNOSIS])


def extract_theory(method, predictor, table=STAFF, schema=SCHEMA):
    return method(predictor, schema=schema, random_state=0).extract(table)


def build_fitted_theory(rules, schema=SCHEMA, table=STAFF):
    """Return the rules with the supports and the provenance that an extraction from `table` would give them."""
    fired = px.Theory(rules, schema).apply(table)
    counted = [replace(rule, support=int((fired == index).sum())) for index, rule in enumerate(rules)]
    measured = px.CART(predict_cost, schema=replace(schema, classes=None), max_rules=2).extract(table).provenance
    return px.Theory(counted, schema, "CART", provenance=measured)


def get_page_text(page, name):
    return extract_text(extract_section(page, name))


METHODS_AND_TASKS = [
    (name, predictor)
    for name in METHODS
    for predictor in (predict_class, predict_cost)
    if (name != "gridrex" if predictor is predict_class else not get_extractor_class(name).needs_classes)
]


@pytest.mark.parametrize(("name", "predictor"), METHODS_AND_TASKS)
def test_no_method_publishes_a_planted_value(name, predictor):
    theory = extract_theory(get_extractor_class(name), predictor)
    published = Disclosure(theory, None, show_rows=False).published
    assert str(TOP_SALARY) in theory.to_json()
    assert not re.search(rf"{RARE_DIAGNOSIS}|(?<![\w.])(\d{{7}}|[5-9]\d{{5}})\.0", published.to_json())
    assert all(rule.support is None or rule.support not in range(1, 5) for rule in published.rules)
    is_ordinary = HELD_OUT["age"].between(22, 62) & HELD_OUT["salary"].between(28_000, 92_000)
    table = HELD_OUT[is_ordinary]
    table = table[[theory.rules[index].support >= 5 for index in theory.apply(table)]]
    assert published.predict(table).tolist() == pytest.approx(theory.predict(table).tolist())


@pytest.mark.parametrize(
    ("method", "predictor", "table"),
    [
        (px.TREPAN, predict_class, STAFF),
        (px.COSMiK, predict_cost, STAFF),
        (px.GridREx, predict_cost, HELD_OUT),
        (px.CART, predict_cost, None),
    ],
)
def test_the_page_and_its_downloads_hold_no_planted_value(method, predictor, table):
    theory = px.Theory.from_json(extract_theory(method, predictor).to_json())
    rows = () if table is None else (table, predictor(table), predictor, "diagnosis")
    page = theory.to_html(*rows, older=extract_theory(px.CART, predictor))
    assert len(decode_downloads(page)) == 5
    assert find_leaks(page) == {}
    assert "They omit 1 category name" in get_page_text(page, "about")


def test_show_rows_withholds_nothing_and_the_scanner_detects_it():
    theory = extract_theory(px.CART, predict_cost)
    page = theory.to_html(show_rows=True)
    leaks = find_leaks(page)
    assert leaks.keys() == extract_texts(page).keys()
    assert {RARE_DIAGNOSIS, "1873421.0"} <= leaks["outcome.json"]
    assert load_download(page).to_json() == theory.to_json()
    assert "withheld" not in extract_text(extract_texts(page)["page"]).lower()


def test_the_command_publishes_no_planted_value(tmp_path):
    data, saved, page = (tmp_path / name for name in ("staff.csv", "theory.json", "page.html"))
    STAFF.assign(outcome=predict_class(STAFF)).to_csv(data, index=False)
    flags = ["--target", "outcome", "--ignore", "manager", "--group", "diagnosis", "--holdout", "0", "--method", "cart"]
    assert main(["report", str(data), *flags, "-o", str(saved), "-o", str(page)]) == 0
    assert find_leaks(page.read_text("utf-8")) == {}
    assert "corp.example" not in saved.read_text("utf-8")
    assert main(["report", str(saved), "--show-rows", "-o", str(page)]) == 0
    assert RARE_DIAGNOSIS in find_leaks(page.read_text("utf-8"))["outcome.json"]


@pytest.mark.parametrize("theory_format", FORMATS, ids=lambda theory_format: theory_format.name)
def test_no_format_saves_the_values_of_an_ignored_column(theory_format):
    schema = px.Schema.infer(STAFF, "outcome", ignore=["manager", "salary"])
    theory = extract_theory(px.CART, predict_class, schema=schema)
    content = theory_format.write(theory, ExportOptions())
    text = content if isinstance(content, str) else decode_text(content)
    assert "age" in text
    assert not re.search(r"corp\.example|1\.?873421", text)


def test_a_pickle_loses_the_values_of_an_ignored_column():
    theory = extract_theory(px.CART, predict_class)
    assert b"corp.example" not in pickle.dumps(theory)
    vars(theory)["schema"] = CLASS_SCHEMA  # as earlier releases stored it
    assert b"corp.example" in pickle.dumps(theory)
    assert "corp.example" not in pickle.loads(pickle.dumps(theory)).to_json()


@pytest.mark.parametrize("extension", [".json", ".txt"])
def test_a_saved_theory_records_its_common_values(tmp_path, extension):
    extract_theory(px.CART, predict_class).save(tmp_path / f"theory{extension}")
    common_values = px.Theory.load(tmp_path / f"theory{extension}").provenance.common_values
    salaries = sorted(STAFF["salary"])
    assert common_values.ranges["salary"] == (salaries[4], salaries[-5])
    assert common_values.categories == {"diagnosis": ("asthma", "diabetes", "none")}


def test_a_malformed_record_is_an_error():
    document = json.loads(extract_theory(px.CART, predict_class).to_json())
    document["provenance"]["common_values"]["ranges"]["age"] = [9, 1]
    with pytest.raises(px.TheoryError, match="provenance is malformed: a common range"):
        px.Theory.from_json(json.dumps(document))


@pytest.mark.parametrize("rows", [(), (HELD_OUT,)], ids=["no rows", "held-out rows"])
def test_a_theory_without_a_record_publishes_only_what_is_proved_common(rows):
    theory = replace(extract_theory(px.COSMiK, predict_cost), provenance=None)
    page = theory.to_html(*rows)
    assert find_leaks(page) == {}
    assert "do not record how many training rows" in get_page_text(page, "about")
    assert len(load_download(page).rules) == sum(rule.support >= 5 for rule in theory.rules)


def test_a_small_default_rule_is_not_revealed_by_the_rule_before_it():
    rules = [px.Rule([px.Interval("salary", high=1e6)], px.Constant(6e4)), px.Rule([], px.Constant(TOP_SALARY))]
    theory = build_fitted_theory(rules)
    for provenance in (theory.provenance, None):
        published = Disclosure(replace(theory, provenance=provenance), None, show_rows=False).published
        assert published.rules == (px.Rule([], px.Constant(6e4)),)


@pytest.mark.parametrize(
    "output",
    [
        px.Linear(777_000, lookups=[px.Lookup("diagnosis", dict.fromkeys(["asthma", "diabetes", "none"], -770_000))]),
        px.Product(700_000, lookups=[px.Lookup("diagnosis", dict.fromkeys(["asthma", "diabetes", "none"], 0.1), 1)]),
        px.Linear(0, [px.Term("salary", 1)], low=0, high=TOP_SALARY),
    ],
    ids=["rare reference level of a sum", "rare reference level of a product", "bound"],
)
def test_an_equation_keeps_its_common_predictions_and_loses_the_rare_ones(output):
    theory = build_fitted_theory([px.Rule([], output)])
    published = Disclosure(theory, None, show_rows=False).published
    assert published.predict(HELD_OUT) == pytest.approx(theory.predict(HELD_OUT))
    assert not re.search(r"\b(7\d{5}|1873421)\b", published.to_json())


def test_an_m_of_n_loses_its_rare_members():
    premise = px.AtLeast(2, [OVER_50, ~IS_RARE, px.Interval("salary", low=1e6), px.Interval("salary", low=6e4)])
    theory = build_fitted_theory([px.Rule([premise], px.Constant(1)), px.Rule([], px.Constant(0))])
    published = Disclosure(theory, None, show_rows=False).published
    assert published.rules[0].conditions == (px.AtLeast(1, [OVER_50, px.Interval("salary", low=6e4)]),)


def test_a_rare_category_is_withheld_as_a_one_hot_column():
    table = pd.get_dummies(STAFF.drop(columns="manager"))

    def predict(rows):
        return rows["age"] * 100.0 + 777_000 * rows[f"diagnosis_{RARE_DIAGNOSIS}"] + 900 * rows["diagnosis_asthma"]

    theory = px.GridREx(predict, random_state=0).extract(table)
    assert f"diagnosis_{RARE_DIAGNOSIS}" in theory.features
    page = theory.to_html(table, predictor=predict)
    assert find_leaks(page) == {}
    assert load_download(page).predict(table[2:]) == pytest.approx(theory.predict(table[2:]))


def test_a_rare_ordered_category_is_not_a_range_bound():
    order = ["none", RARE_DIAGNOSIS, "asthma", "diabetes"]
    table = STAFF.assign(diagnosis=pd.Categorical(STAFF["diagnosis"], order, ordered=True))
    schema = infer_schema(table)
    condition = px.OneOf.between(schema["diagnosis"], RARE_DIAGNOSIS)
    fitted = build_fitted_theory([px.Rule([condition], px.Constant(1)), px.Rule([], px.Constant(0))])
    page = replace(fitted, schema=schema).to_html()
    assert find_leaks(page) == {}
    assert "diagnosis is “asthma” or higher" in get_page_text(page, "rules")


def test_a_rare_class_is_withheld():
    def predict(rows):
        return rows["diagnosis"].to_numpy(object)

    theory = extract_theory(px.CART, predict)
    assert RARE_DIAGNOSIS in theory.schema.classes
    older = px.Theory([px.Rule([], px.Label("none"))], theory.schema)
    page = theory.to_html(STAFF, predict(STAFF), predict, "age", older=older)
    assert find_leaks(page) == {}
    assert load_download(page).schema.classes == ("asthma", "diabetes", "none")


@pytest.mark.parametrize(
    ("row_counts", "withheld", "expected"),
    [
        ({"a": 90, "b": 5, "c": 0}, (), set()),
        ({"a": 90, "b": 20, "c": 1, "d": 0}, (), {"b", "c"}),
        ({"a": 90, "b": 3, "c": 2}, (), {"b", "c"}),
        ({"a": 90, "b": 20, "c": 4}, {"a"}, {"a", "c"}),
    ],
)
def test_suppressed_cells_have_no_rows_or_at_least_five(row_counts, withheld, expected):
    assert select_suppressed(row_counts, withheld) == expected


def test_subtraction_from_the_totals_reveals_no_small_rule():
    rules = [
        px.Rule([IS_RARE], px.Label("review")),
        px.Rule([OVER_50], px.Label("review")),
        px.Rule([], px.Label("pass")),
    ]
    theory = build_fitted_theory(rules, CLASS_SCHEMA)
    page = theory.to_html(STAFF, predictor=predict_class, rows_are="held-out")
    default_support = theory.rules[2].support
    assert [rule.support for rule in load_download(page).rules] == [None, default_support]
    counts = re.findall(r"(?<!than )\b(\d+) (?:training|held-out) rows?", get_page_text(page, "rules"))
    assert counts == [str(default_support)] * 2
    assert "How much each rule decides" not in page


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["a"] * 500 + ["b"] * 99 + ["c"], {"a": 500, "(other)": 100}),
        (["a"] * 500 + ["b"] * 99 + [None], {"a": 500, "(other)": 100}),
        (["a"] * 595 + ["b"] * 3 + ["c"] * 2, {"a": 595, "(other)": 5}),
        ([*range(10)] * 30 + [10] * 299 + [TOP_SALARY], {"up to 4": 150, "above 4, up to 9": 150, "above 9": 300}),
    ],
)
def test_every_group_has_five_rows(values, expected):
    audit = Audit(px.Theory([px.Rule([], px.Constant(1))], SCHEMA), STAFF)
    assert audit.build_group_table(pd.Series(values), anonymous=True)["rows"].to_dict() == expected


def test_a_group_with_one_covered_row_shows_no_mean():
    rules = [px.Rule([OVER_50], px.Linear(0, [px.Term("salary", 1)])), px.Rule([], px.Defer())]
    table = STAFF.assign(age=np.where(STAFF.index == 0, 60, STAFF["age"]))
    site = pd.Series(np.where((table["age"] > 50) & (table.index > 0), "north", "south"), name="site")
    assert find_leaks(build_fitted_theory(rules, table=table).to_html(table, group=site)) == {}


def test_fewer_than_five_rows_give_no_statistics():
    page = extract_theory(px.CART, predict_cost).to_html(STAFF[:2], predict_cost(STAFF[:2]), predict_cost, "diagnosis")
    assert find_leaks(page) == {}
    assert "Fewer than five rows were given" in get_page_text(page, "about")


def test_a_page_can_withhold_every_rule(open_page):
    theory = px.CART(lambda rows: rows["salary"]).extract(STAFF[["salary", "diagnosis"]][:4])
    page = theory.to_html()
    assert find_leaks(page) == {}
    assert open_page(page).find_element("id", "result").text == "No rule fits."


def test_the_form_runs_the_downloads_under_the_complete_theorys_numbers(open_page):
    rules = [px.Rule([IS_RARE], px.Constant(777_000)), px.Rule([OVER_50], px.Constant(2)), px.Rule([], px.Constant(1))]
    browser = open_page(build_fitted_theory(rules).to_html())
    browser.execute_script(FILL_FORM_SCRIPT, [["30"]])
    assert browser.find_element("id", "result").text.splitlines()[0] == "outcome is 1, by rule 3."
    assert "Rule 2 does not fit" in browser.find_element("id", "result").text


@pytest.mark.parametrize("names_rare_value", [False, True])
def test_the_fingerprint_and_the_certificate_match_the_downloads(names_rare_value):
    conditions = [px.Interval("age", high=50), *[~IS_RARE] * names_rare_value]
    fitted = build_fitted_theory([px.Rule(conditions, px.Label("pass")), px.Rule([], px.Label("review"))], CLASS_SCHEMA)
    theory = px.certify(predict_class, STAFF, calibration=HELD_OUT, theory=fitted, random_state=0)
    assert theory.certificate.confirmed
    page = theory.to_html()
    download = load_download(page)
    assert f'id="fingerprint">{compute_fingerprint(download.rules, None)}<' in page
    assert (download.certificate is None) == ("The downloads do not carry it" in page) == names_rare_value
    assert (theory.certificate.fingerprint in "".join(extract_texts(page).values())) != names_rare_value
    assert all("_redacted." in name for name in decode_downloads(page)) == names_rare_value


def test_restating_measures_the_original_columns():
    table = STAFF[["age", "salary"]]
    transformer = px.prepare(table, scale="minmax")
    theory = px.CART(lambda rows: rows["age"] > 0.4).extract(transformer.transform(table))
    restated = px.restate(theory, transformer, table)
    assert not Disclosure(restated, None, show_rows=False).changes_rules


def test_an_integer_weight_counts_as_rows():
    schema = px.Schema([px.Feature("x"), px.Feature("job", "categorical", ["a", "b"])])
    columns = {"x": np.array([1, 2, 3, np.nan]), "job": np.array([0, 1, 1, -1.0])}
    common_values = CommonValues.from_columns(schema, columns, np.array([5, 3, 1, 9]))
    assert common_values == CommonValues({"job": (None, "a")}, {"x": (1, 1)})
    assert Provenance(common_values=common_values) == Provenance()


@pytest.mark.parametrize("rows", [(), (STAFF, None, predict_cost)], ids=["no rows", "rows"])
def test_a_counterexample_holds_no_planted_value(rows):
    theory = extract_theory(px.GridREx, predict_cost)
    explainer = px.Explainer(predict_cost, STAFF, SCHEMA, random_state=0)
    checks = [
        theory.check(then=(0, 200_000)),
        theory.check(px.Interval("salary", high=90_000), then=(0, 200_000)),
        explainer.check(then=(0, 200_000)),
        explainer.check(px.OneOf("diagnosis", ["none", "asthma", "diabetes"]), then=(0, 200_000)),
    ]
    assert [check.verdict for check in checks] == ["refuted"] * 4
    assert find_leaks(theory.to_html(*rows, checks=checks)) == {}


def test_a_counterexample_does_not_locate_a_withheld_rule():
    theory = extract_theory(px.COSMiK, predict_cost)
    page = theory.to_html(checks=[theory.check(px.Interval("salary", high=90_000), then=(0, 200_000))])
    assert find_leaks(page) == {}
    assert "they would reveal a withheld rule" in get_page_text(page, "checks")
