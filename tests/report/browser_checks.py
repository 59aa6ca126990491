"""Checks of the page that is open in a browser. Each returns its violations as messages."""

import base64
import subprocess
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.print_page_options import PrintOptions

from tests.conftest import require_program, skip_or_fail

LAPTOP_WIDTH = 1280
PHONE_WIDTH = 360
A4_IN_CM = (21.0, 29.7)

# Records each control that gets the focus, and whether the focus is visible. Returns the number of controls.
TRACK_FOCUS_SCRIPT = """
const selector = "a, button, input, select, textarea, summary, [onclick], [tabindex='0']";
window.controls = [...document.querySelectorAll(selector)].filter((control) => control.checkVisibility());
window.showsFocus = new Map();
document.addEventListener("keyup", () => {
  const control = document.activeElement;
  const style = getComputedStyle(control);
  const hasOutline = style.outlineStyle !== "none" && parseFloat(style.outlineWidth) > 0;
  const box = control.getBoundingClientRect();
  const isOnScreen = box.width > 1 && box.right > 0 && box.left < innerWidth && style.opacity !== "0";
  showsFocus.set(control, showsFocus.get(control) || (hasOutline && isOnScreen));
});
const start = document.createElement("span");
start.tabIndex = -1;
document.body.prepend(start);
start.focus();
return controls.length;
"""
COUNT_UNFOCUSED_SCRIPT = "return controls.filter((control) => !showsFocus.has(control)).length"
FOCUS_VIOLATIONS_SCRIPT = """
return controls.filter((control) => !showsFocus.get(control)).map((control) => {
  return `${showsFocus.has(control) ? "no visible focus" : "not reached"}: ${control.outerHTML.slice(0, 60)}`;
});
"""
MAX_TAB_ITERATIONS = 20

RUN_AXE_SCRIPT = """
const done = arguments[0];
axe.run(document, {resultTypes: ["violations"], preload: false}).then(({violations}) => done(
  violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes.length} like ${nodes[0].html.slice(0, 120)}`)
), (error) => done([String(error)]));
"""
TEXT_CONTENT_SCRIPT = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"


def set_viewport_width(browser, width):
    """Set the width of the page itself, since a window cannot be as narrow as a phone."""
    if browser.name == "firefox":
        viewport = {"width": width, "height": 800}
        browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=viewport)
    else:
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    assert browser.execute_script("return innerWidth") == width


def find_layout_violations(browser):
    """Return the elements that overflow, are clipped, need horizontal scrolling or overlap."""
    return browser.execute_script(Path(__file__).with_name("layout.js").read_text("utf-8"))


def find_keyboard_violations(browser):
    """Return the links and controls that Tab does not reach, or that do not show the focus."""
    unfocused_count = browser.execute_script(TRACK_FOCUS_SCRIPT)
    # A date takes a press for each of its parts. Pressing too often would move the focus out of the page.
    for _ in range(MAX_TAB_ITERATIONS):
        if not unfocused_count:
            break
        ActionChains(browser).send_keys(Keys.TAB * unfocused_count).perform()
        unfocused_count = browser.execute_script(COUNT_UNFOCUSED_SCRIPT)
    return browser.execute_script(FOCUS_VIOLATIONS_SCRIPT)


@cache
def _read_axe_source():
    """Read axe-core from the npm package, which Node finds through NODE_PATH."""
    command = [require_program("node"), "-p", "require.resolve('axe-core/axe.min.js')"]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        skip_or_fail("axe-core")
    return Path(process.stdout.strip()).read_text("utf-8")


def find_accessibility_violations(browser):
    """Return the violations that axe-core rates serious or critical."""
    if not browser.execute_script("return 'axe' in window"):
        browser.execute_script(_read_axe_source())
    return browser.execute_async_script(RUN_AXE_SCRIPT)


def _normalize_text(text):
    """Remove white space, since lines can break anywhere, and expand ligatures."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def extract_printed_pages(browser):
    """Return the text of each A4 page, in drawing order."""
    options = PrintOptions()
    options.page_width, options.page_height = A4_IN_CM
    options.shrink_to_fit = False
    pdf = base64.b64decode(browser.print_page(options))
    command = [require_program("pdftotext"), "-raw", "-enc", "UTF-8", "-", "-"]
    return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode().split("\f")[:-1]


def find_print_violations(browser):
    """Return the cells and form texts that the PDF lacks, and the headings at the end of a page."""
    pages = extract_printed_pages(browser)
    printed = _normalize_text("".join(pages))
    # A cell that occurs five times must be printed five times, or one "50%" would match them all.
    cells = Counter(
        map(_normalize_text, browser.execute_script(TEXT_CONTENT_SCRIPT, "th, td, #row label, #row .menu span"))
    )
    violations = [f"not printed: {cell}" for cell, count in cells.items() if printed.count(cell) < count]
    headings = set(map(_normalize_text, browser.execute_script(TEXT_CONTENT_SCRIPT, "h1, h2, h3, h4, caption")))
    for page in pages[:-1]:
        lines = page.strip().splitlines()
        endings = {_normalize_text("".join(lines[start:])) for start in range(len(lines))}
        violations += [f"stranded: {heading}" for heading in headings & endings]
    return violations
