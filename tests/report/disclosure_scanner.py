"""A staff table with planted rare values, and a scanner of everything that a report contains."""

import base64
import html
import io
import json
import re
import zipfile

import numpy as np
import pandas as pd

import psyke_ext as px
from psyke_ext.evaluation.audits import Audit
from psyke_ext.report.checks import build_check_cards
from psyke_ext.report.disclosure import Disclosure

TOP_SALARY = 1_873_421
RARE_DIAGNOSIS = "kuru"
ROW_COUNT = 600
LIBRARY_CONSTANTS = {"xlsx": {"1048576"}, "pl": {"1000000.0"}}  # a worksheet's last row, and a search step


def build_staff_table(seed=0, has_outliers=True):
    """Return 600 rows. Row 0 has the top salary, row 1 the rare diagnosis, and all others earn under 100,000."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(20, 65, ROW_COUNT),
            "salary": rng.uniform(25_000, 95_000, ROW_COUNT).round(),
            "diagnosis": rng.choice(["none", "asthma", "diabetes"], ROW_COUNT),
            "manager": rng.choice([f"boss{index}@corp.example" for index in range(30)], ROW_COUNT),
        }
    )
    if has_outliers:
        table.loc[0, "salary"] = TOP_SALARY
        table.loc[1, "diagnosis"] = RARE_DIAGNOSIS
    return table


def predict_class(table):
    is_reviewed = (table["age"] > 50) | (table["diagnosis"] == RARE_DIAGNOSIS) | (table["salary"] > 500_000)
    return np.where(is_reviewed, "review", "pass")


def predict_cost(table):
    surcharge = table["diagnosis"].map({"asthma": 9_000, RARE_DIAGNOSIS: 777_000}).fillna(0)
    return (table["salary"] + surcharge + 20_000 * (table["age"] > 50)).to_numpy(float)


def infer_schema(table):
    return px.Schema.infer(table, "outcome", ignore=["manager"])


def build_checks(theory, verdicts, X, predictor, show_rows):
    audit = None if X is None else Audit(theory, X, predictor=predictor)
    return build_check_cards(Disclosure(theory, audit, show_rows), verdicts, X, predictor)


def decode_downloads(page):
    """Return the bytes of each download by its file name."""
    links = re.findall(r'download="([^"]+)" href="data:[^,]+,([^"]+)"', page)
    return {name: base64.b64decode(content) for name, content in links}


def load_download(page):
    (content,) = (content for name, content in decode_downloads(page).items() if name.endswith(".json"))
    return px.Theory.from_json(content)


def decode_text(content):
    """Return a file as text, with a workbook unzipped."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content.decode()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return "\n".join(archive.read(name).decode() for name in archive.namelist() if "theme" not in name)


def extract_texts(page):
    """Return the page without its style and code, the form's data, and each download, by name."""
    program = re.search(r'<script type="application/json" id="program">(.*?)</script>', page, re.DOTALL)[1]
    markup = re.sub(r'<(style|script)\b.*?</\1>|href="data:[^"]*"|content="[^"]*"', "", page, flags=re.DOTALL)
    texts = {"page": html.unescape(markup), "form": json.dumps(json.loads(program), ensure_ascii=False)}
    return texts | {name: decode_text(content) for name, content in decode_downloads(page).items()}


def find_numbers(text, low, high):
    tokens = re.findall(r"(?<![\w.#])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:[eE]\+?\d\d?)?(?!\w)", text)
    return {token for token in tokens if low <= float(token.replace(",", "")) <= high}


def find_leaks(page):
    """Return, by part, the planted words and every number so large that it derives from a planted row alone.

    The mean of five rows with the top salary is about 460,000.
    """
    leaks = {}
    for name, text in extract_texts(page).items():
        matches = {word for word in (RARE_DIAGNOSIS, "corp.example") if word in text.lower()}
        matches |= find_numbers(text, 500_000, 2_500_000) - LIBRARY_CONSTANTS.get(name.rpartition(".")[2], set())
        if matches:
            leaks[name] = matches
    return leaks
