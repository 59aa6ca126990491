"""Seeded fuzzing of the library's own parsers. Any input must parse, or raise a PsykeError."""

import json
import random
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.cli.extractor_parameters import parse_parameter_value
from psyke_ext.cli.report_options import CheckFile
from psyke_ext.cli.statements import parse_condition_flag
from psyke_ext.cli.value_parsing import parse_bounds_flags, parse_desired_outcome
from psyke_ext.engines.prolog.model_host import ModelHost
from psyke_ext.formats.prolog.syntax import Compound
from psyke_ext.formats.text.reader import from_text
from psyke_ext.formats.text.writer import to_text
from psyke_ext.io.cells import CellReader
from psyke_ext.io.dialect import TableDialect

pytestmark = pytest.mark.filterwarnings("ignore::psyke_ext.PsykeWarning")  # mutated input is often suspicious

CASE_COUNT = 150
SAVED_FILES = sorted((Path(__file__).parent / "saved").glob("*.json"))
TOKEN = re.compile(r"\d+|\w+|\s+|.", re.DOTALL)
EDGE_TOKENS = [
    *"()[]{}'\"\\,.:;=<>-+*/%#^ \t\n\r\0",
    *["", "0", "-0", "00", "13", "32", "60", "9999", "1e999", "-1e999", "1e-999", "1e308", "1e18", "0.5", "nan", "inf"],
    *["9" * 20, "9" * 400, "9" * 5000, "(" * 3000, "-" * 3000, "1+" * 3000, "[" * 3000],
    *[
        "\N{SUPERSCRIPT TWO}",
        "\N{ARABIC-INDIC DIGIT THREE}",
        "\N{NO-BREAK SPACE}",
        "\N{MINUS SIGN}",
        "\ufeff",
        "\u0130",
    ],
    *["missing", "None", "true", "..", " and ", " or ", " not ", " in ", " is ", " of ", "\\u", "\\ud800", "Z", "T"],
]
EDGE_VALUES = [
    *[None, True, False, 0, 1, -1, 2, 0.5, 1e308, -1e308, 10**30, 10**400, float("inf"), float("nan")],
    *["", "x", "\0", "\ud800", "1", [], [[]], [None], ["x"], [1, 1], {}, {"x": 1}],
]
CELLS = {
    "number": ["1,234.50", "-1.5e-3", "12%", "$3.50", "(7)", "1 234,5", "187 mm", "NA"],
    "day": ["2024-02-29", "01/02/2023", "13.02.23", "3 March 2021", "Mar 3, 2021"],
    "instant": ["2024-02-29 13:05:09.25", "2024-02-29T13:05:09+01:00", "01/02/2023 1:05 PM"],
    "clock": ["13:05", "1:05:09 PM"],
    "wait": ["1 days 02:03:04", "02:03:04", "P1DT2H"],
    "month": ["2024-02"],
    "flag": ["true", "no"],
    "size": ["small", "large"],
    "job": ["clerk", "'a, b'"],
    "age": ["30", "18.0"],
}


@cache
def build_theory_texts():
    """Return each saved theory as a text file with its record, and as printed."""
    theories = [px.Theory.load(path) for path in SAVED_FILES]
    return [write(theory) for theory in theories for write in (to_text, str)]


@cache
def build_schema():
    """Return a schema with one feature for each key of `CELLS`."""
    instants = pd.Series(pd.date_range("2024-01-01 10:30", periods=40, freq="25h"))
    table = pd.DataFrame({
        "number": [index / 7 for index in range(40)],
        "day": instants.dt.date,
        "instant": instants,
        "clock": instants.dt.time,
        "wait": instants - instants[0],
        "month": instants.dt.to_period("M"),
        "flag": [True, False] * 20,
        "size": pd.Categorical(["small", "large"] * 20, ["small", "large"], ordered=True),
        "job": ["clerk", "a, b"] * 20,
        "age": [18, 30, 45, 90] * 10,
    })  # fmt: skip
    return px.Schema(px.Schema.infer(table).features, "price")


def mutate_text(text, rng):
    """Return `text` with up to three tokens replaced, inserted or deleted, or with its end removed."""
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        index = rng.randrange(len(tokens) + 1)
        replacement = rng.choice(tokens if tokens and rng.random() < 0.3 else EDGE_TOKENS)
        tokens[index : index + rng.choice([0, 1, 1, 1, 2, 1000])] = [replacement]
    return "".join(tokens)


def list_entries(node):
    """Return the (container, key) pair of every value under a JSON node."""
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else []
    return [entry for key in keys for entry in [(node, key), *list_entries(node[key])]]


def generate_cell(name, rng):
    cell = rng.choice(CELLS[name])
    return mutate_text(cell, rng) if rng.random() < 0.8 else cell


def generate_term(rng, depth=0):
    atoms = ["age", "job", "clerk", "grant", "missing", "open", "true", "", 0, 1, -1, 30, 0.5, 1e30, 10**400, None]
    if depth > 2 or rng.random() < 0.3 * (depth + 1):
        return rng.choice([*atoms, float("inf"), float("nan")])
    arguments = [generate_term(rng, depth + 1) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
    functors = ["fixed", "only_up", "bounds", "one_of", "count", "margin", "wanted", "between", "at_least", "text"]
    functor = rng.choice([*functors, "precision", "max_features", "tolerance", None, None, None])
    return arguments if functor is None else Compound(functor, tuple(arguments))


def fuzz_theory_json(rng):
    document = json.loads(rng.choice(SAVED_FILES).read_bytes())
    entries = list_entries(document)
    container, key = rng.choice(entries)
    other_container, other_key = rng.choice(entries)
    replacements = [*EDGE_VALUES, *[json.loads(json.dumps(other_container[other_key]))] * 5]
    if rng.random() < 0.1:
        del container[key]
    else:
        container[key] = rng.choice(replacements)
    text = json.dumps(document)
    theory = px.Theory.from_json(mutate_text(text, rng) if rng.random() < 0.1 else text)
    return str(theory), theory.to_json().encode()


def fuzz_theory_text(rng):
    lines = rng.choice(build_theory_texts()).split("\n")
    index = rng.randrange(len(lines))
    lines[index] = mutate_text(lines[index], rng)
    theory = from_text("\n".join(lines).encode())
    return str(theory), theory.to_json().encode()


def fuzz_cells(rng):
    name = rng.choice(list(CELLS))
    dialect = TableDialect(
        decimal=rng.choice([None, ","]), dates=rng.choice([None, "dmy", "ymd"]), percent=rng.choice([None, "fraction"])
    )
    cells = pd.Series([CELLS[name][0]] * rng.choice([0, 20]) + [generate_cell(name, rng)])
    return CellReader(dialect).parse_column(name, cells, rng.choice([None, build_schema()[name]]))


def generate_condition(rng):
    name = rng.choice(list(CELLS))
    first, second = generate_cell(name, rng), rng.choice(CELLS[name])
    forms = [f"{name} {operator} {first}" for operator in ("<", ">=", "=", "!=")]
    condition = rng.choice([*forms, f"{name} in {{{first}, {second}}}", f"{first} < {name} <= {second}"])
    return mutate_text(condition, rng) if rng.random() < 0.3 else condition


def fuzz_conditions(rng):
    return parse_condition_flag(build_schema(), generate_condition(rng), TableDialect())


def fuzz_ranges(rng):
    name = rng.choice(list(CELLS))
    text = f"{generate_cell(name, rng)}..{rng.choice([*CELLS[name], ''])}"
    if name == "number":
        with suppress(px.PsykeError):
            parse_desired_outcome(build_schema(), text)
    return parse_bounds_flags(build_schema(), [f"{name}={text}"], TableDialect())


def fuzz_check_file(rng):
    lines = [
        f'--when "{generate_condition(rng)}" --then 1..5 --tolerance 0.5',
        "--when 'age > 30' --then 10.. --time-limit 5",
        "--never-falls age --tolerance 0.5  # a comment",
        "--ignores job --seen-only",
        "--rule 2 --time-limit 5",
    ]
    line = rng.choice(lines)
    path = Path("checks.txt")
    path.write_text(mutate_text(line, rng) if rng.random() < 0.7 else line, encoding="utf-8")
    CheckFile(path, TableDialect()).check_compatibility(build_schema(), has_model=True)


def fuzz_parameter_values(rng):
    return parse_parameter_value(
        mutate_text(rng.choice(["[1, a]", "Fixed(3)", "kde(bandwidth=0.5)", "-1.5", "(1, 2)"]), rng)
    )


@cache
def build_model_host():
    table = pd.DataFrame({"age": range(18, 78), "job": ["none", "clerk", "owner"] * 20})
    theory = px.Theory(
        [px.Rule([], px.Label("deny"))], px.Schema(px.Schema.infer(table).features, "loan", ("deny", "grant"))
    )
    return ModelHost(theory, lambda rows: (rows["age"] > 25).map({True: "grant", False: "deny"}), table, 0)


def fuzz_goal_terms(rng):
    """Return the host's reply. It turns a PsykeError into a Prolog exception, so this must not raise at all."""
    query = rng.choice(["predict", "reasons", "rule", "change", Compound("change", (generate_term(rng),))])
    values = {"age": 22, "job": "clerk"}
    options = [generate_term(rng)]
    if rng.random() < 0.3:
        values[rng.choice(list(values))] = generate_term(rng, 2)
        options = []
    elif rng.random() < 0.3:
        options = [Compound("bounds", ("age", generate_term(rng, 3), generate_term(rng, 3)))]
    pairs = [Compound("=", pair) for pair in values.items()]
    reply = build_model_host()(Compound("ask", (query, pairs, options)))
    if reply.startswith("error("):
        raise px.ParameterError(reply)


FUZZERS = [
    fuzz_theory_json,
    fuzz_theory_text,
    fuzz_cells,
    fuzz_conditions,
    fuzz_ranges,
    fuzz_check_file,
    fuzz_parameter_values,
    fuzz_goal_terms,
]


@pytest.mark.parametrize("fuzzer", FUZZERS)
def test_parser_raises_only_library_errors(fuzzer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rejected_count = 0
    for seed in range(CASE_COUNT):
        try:
            fuzzer(random.Random(seed))
        except px.PsykeError:
            rejected_count += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0 < rejected_count < CASE_COUNT  # the inputs reach both outcomes
