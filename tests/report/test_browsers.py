"""The report in Chromium and Firefox: on a laptop, on a phone and on paper."""

import pytest

from tests.report.browser_checks import (
    LAPTOP_WIDTH,
    PHONE_WIDTH,
    find_accessibility_violations,
    find_keyboard_violations,
    find_layout_violations,
    find_print_violations,
    set_viewport_width,
)
from tests.report.sample_pages import SAMPLE_PAGE_BUILDERS
from tests.report.test_form import FILL_FORM_SCRIPT
from tests.support.theories import make_visit_theory

# Opens all details elements, and triggers the form's warnings.
EXPAND_PAGE_SCRIPT = """
for (const details of document.querySelectorAll("details")) details.open = true;
const form = document.getElementById("row");
form.querySelector("input[type=number]").value = "-123456789";
form.dispatchEvent(new Event("input"));
"""


@pytest.fixture(scope="module", params=SAMPLE_PAGE_BUILDERS)
def report(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    path.write_text(request.param(), "utf-8")
    return path.as_uri()


@pytest.fixture(params=["browser", "firefox"], ids=["chromium", "firefox"])
def each_browser(request):
    browser = request.getfixturevalue(request.param)
    yield browser
    if browser.name != "firefox":
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})  # other tests share it


def test_a_report_can_be_read_used_and_printed(report, each_browser):
    each_browser.get(report)
    violations = find_print_violations(each_browser)
    each_browser.execute_script(EXPAND_PAGE_SCRIPT)
    assert each_browser.find_element("css selector", "#result .form-warning").text
    for width in (PHONE_WIDTH, LAPTOP_WIDTH):
        set_viewport_width(each_browser, width)
        for check in (find_layout_violations, find_keyboard_violations, find_accessibility_violations):
            violations += [f"at {width} px, {violation}" for violation in check(each_browser)]
    assert not violations, "\n".join(violations)


def test_the_form_reads_dates_and_half_typed_numbers(each_browser, tmp_path):
    path = tmp_path / "page.html"
    path.write_text(make_visit_theory().to_html(), "utf-8")
    each_browser.get(path.as_uri())
    results = each_browser.execute_script(FILL_FORM_SCRIPT, [["2024-01-01", "80", "1"], ["2023-12-31", "80", "1"]])
    assert [result["rule"] for result in results] == ["1", "2"]
    each_browser.find_element("css selector", "input[type=number]").send_keys("e")
    assert each_browser.find_element("id", "result").text == "Complete or clear pulse."


WIDE_TABLE = "<table><tr>" + "".join(f"<td>column{index}</td>" for index in range(30)) + "</table>"
LONG_TEXT = "A text that is too long for its box"
BROKEN_PAGES = [
    (find_layout_violations, f"<p>{'w' * 90}", ["scrolls sideways", "overflows"]),
    (find_layout_violations, f'<div style="overflow: auto">{WIDE_TABLE}</div>', ["scrolls sideways", "overflows"]),
    (find_layout_violations, f'<p style="width: 5em; white-space: nowrap; overflow: hidden">{LONG_TEXT}', ["clipped"]),
    (find_layout_violations, f'<p style="width: 5em; height: 1em; overflow: hidden">{LONG_TEXT}', ["clipped"]),
    (find_layout_violations, f'<select style="width: 5em"><option>{LONG_TEXT}</select>', ["clipped"]),
    (find_layout_violations, '<input type="date" value="2024-12-31" style="width: 5em">', ["clipped"]),
    (find_layout_violations, '<input type="number" value="123456789012345" style="width: 5em">', ["clipped"]),
    (find_layout_violations, '<div>One text</div><div style="margin-top: -1em">on another</div>', ["overlaps"]),
    (find_keyboard_violations, '<a href="#" style="outline: none">Link</a>', ["no visible focus"]),
    (find_accessibility_violations, '<input><p style="color: #ccc">Pale', ["color-contrast", "label"]),
    (find_print_violations, f'<div style="overflow: auto">{WIDE_TABLE}</div>', ["not printed"]),
    (find_print_violations, '<h2>Heading</h2><p style="break-before: page">Its text', ["stranded"]),
    (find_keyboard_violations, '<button tabindex="-1">Button</button><a href="#">Link</a>', ["not reached"]),
]


def test_each_check_finds_the_violation_in_a_broken_page(each_browser, tmp_path):
    set_viewport_width(each_browser, PHONE_WIDTH)
    for index, (check, body, expected) in enumerate(BROKEN_PAGES):
        path = tmp_path / f"{index}.html"
        path.write_text(f'<!doctype html><html lang="en"><title>Broken</title>{body}', "utf-8")
        each_browser.get(path.as_uri())
        assert {violation.partition(":")[0] for violation in check(each_browser)} == set(expected), body
