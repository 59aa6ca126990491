import contextlib
import itertools
import math
import random
import re
import warnings
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.formats.text.reader import from_text
from psyke_ext.formats.text.writer import to_text
from psyke_ext.rules.provenance import HeldOut, Provenance
from psyke_ext.rules.renaming import RuleRenamer
from psyke_ext.rules.response import Response
from tests.support.certified_theories import (
    attach_certificate,
    make_credit_theory,
    make_probability_theory,
    make_random_certified_theory,
)
from tests.support.discrete_theories import DISCRETE_VALUES, make_discrete_theory
from tests.support.theories import (
    find_matching_rules,
    make_loan_theory,
    make_price_theory,
    make_random_theory,
    make_visit_theory,
)
from tests.support.versioned_theories import (
    make_local_theory,
    make_shift_rows,
    make_shift_theory,
    make_shirt_theory,
    make_train_theory,
)

SAVED = Path(__file__).parents[2] / "saved"
THEORY_FACTORIES = [
    make_loan_theory,
    make_price_theory,
    make_visit_theory,
    make_shift_theory,
    make_shirt_theory,
    make_local_theory,
    make_train_theory,
]
THEORY_FACTORIES += [make_credit_theory, make_probability_theory]
FRAGMENTS = [
    *"'\"‘’“”#;,()[]{}<>=*+-\\ \n\t3é.",
    " and ",
    " then ",
    " or missing",
    "if ",
    " in {",
    " is missing",
    "a",
    "b",
]
FRAGMENTS += [
    "at least 1 of [",
    "ask the model",
    " <= 5",
    "1e5",
    "2024-01-01",
    "True",
    "[support 1 row]",
    "\r",
    "\u2028",
]


def load_text(text):
    return from_text(text.encode())


def load_edited(theory, old, new):
    rules, marker, record = to_text(theory).partition("--- psyke-ext")
    assert old in rules
    return load_text(rules.replace(old, new, 1) + marker + record)


def attach_provenance(theory):
    provenance = Provenance("Forest", 1000, HeldOut(0.912345678, 250))
    return replace(theory, provenance=provenance.bind_to_rules(theory.rules, theory.schema.response))


@pytest.mark.parametrize("make_theory", THEORY_FACTORIES)
def test_file_starts_with_the_printed_rules_and_round_trips(make_theory, tmp_path):
    theory = attach_provenance(make_theory())
    theory.save(tmp_path / "rules.txt")
    assert (tmp_path / "rules.txt").read_text("utf-8").startswith(f"{theory}\n\n")
    assert px.Theory.load(tmp_path / "rules.txt").to_json() == theory.to_json()


@pytest.mark.parametrize(("name", "make_theory"), [("credit", make_credit_theory), ("chance", make_probability_theory)])
def test_saved_files_load_without_loss(name, make_theory):
    assert px.Theory.load(SAVED / f"{name}-v1.txt").to_json() == attach_provenance(make_theory()).to_json()


def rename_with_edge_cases(theory, rng):
    def sample_names(old):
        new = []
        while len(new) < len(old):
            new = list(dict.fromkeys([*new, "".join(rng.choices(FRAGMENTS, k=rng.randint(0, 4)))]))
        return dict(zip(old, new, strict=True))

    def rename_values(values):
        return (
            sample_names(values) if values and isinstance(values[0], str) else {value: value for value in values or ()}
        )

    schema = theory.schema
    names = sample_names(schema.names)
    categories = {feature.name: rename_values(feature.categories) for feature in schema.features}
    labels = rename_values(schema.classes)
    features = [replace(f, name=names[f.name], categories=list(categories[f.name].values())) for f in schema.features]
    schema = replace(schema, features=features, target=sample_names("t")["t"], classes=list(labels.values()) or None)
    return px.Theory([RuleRenamer(names, categories, labels).rename_rule(rule) for rule in theory.rules], schema)


@pytest.mark.filterwarnings("ignore:(rule|the) .* (has|is|counts|speaks|concludes) ")  # the statistics are random
def test_generated_theories_round_trip():
    n_quoted = 0
    for seed in range(40):
        edge_case_theory = rename_with_edge_cases(make_random_theory(seed), random.Random(seed))
        for theory in (edge_case_theory, make_random_certified_theory(seed)):
            text = to_text(theory)
            assert load_text(text).to_json() == theory.to_json(), text
            n_quoted += not text.startswith(str(theory))
    assert 0 < n_quoted < 20


def test_rounded_and_unprinted_values_are_preserved():
    schema = px.Schema([px.Feature("day", "date"), px.Feature("size"), px.Feature("at", "datetime")])
    rules = [
        px.Rule([px.Interval("day", low=19722.5)], px.Linear(3)),
        px.Rule([px.Interval("at", -1e13, 1e13)], px.Linear(1, [px.Term("size", 2, fill=7)])),
        px.Rule([], px.Linear(2, [px.Term("size", 2, fill=9)])),
    ]
    theory = px.Theory(rules, schema)
    assert load_text(to_text(theory)) == theory
    assert [rule.output for rule in load_edited(theory, "day >", "day <").rules[1:]] == [
        rules[1].output,
        rules[2].output,
    ]
    assert load_edited(theory, "1 + 2 * size", "5 * size").rules[1].output == px.Linear(0, [px.Term("size", 5, fill=7)])


def uppercase_keywords(text):
    return re.sub(r"\b(if|and|then|or missing|otherwise|ask the model|where a missing)\b", lambda m: m[0].upper(), text)


@pytest.mark.parametrize(
    "make_theory", [make_credit_theory, make_probability_theory, make_visit_theory, make_shift_theory]
)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: re.sub(r'"(.*?)"', r"“\1”", re.sub(r"'(\w+)'", r"‘\1’", text)).encode(),
        lambda text: re.sub(r"'(\w+)'", r"'\1’", text).encode(),
        lambda text: re.sub(r"'(\w+)'", r"\1", text).encode(),
        lambda text: uppercase_keywords(text).encode(),
        lambda text: re.sub(r"(?m)^\d\. ", "", text).encode(),
        lambda text: re.sub(r"(?m)^\d\. (.*)", r"# it's so\n\n\t77)  \1  # if a > 1 then b", text).encode(),
        lambda text: re.sub(r"(?m)^\d\..*", lambda m: re.sub(r" ([<>=*+]+) ", r"\1", m[0]), text).encode(),
        lambda text: re.sub(r"(?m)^\d\..*", lambda m: m[0].replace(" ", " \u00a0"), text).encode(),
        lambda text: text.replace(" then ", "\nthen\n").replace("= -", "= −").encode(),
    ],
)
def test_editor_reformatting_does_not_change_the_theory(make_theory, encode):
    theory = attach_provenance(make_theory())
    assert from_text(encode(to_text(theory))).to_json() == theory.to_json()


def test_non_unicode_file_is_rejected():
    with pytest.raises(px.TheoryError, match="line 2: .* save the file as UTF-8"):
        from_text(to_text(make_loan_theory()).replace("'none'", "‘none’").encode("cp1252"))


@pytest.mark.parametrize(
    ("condition_text", "passing"),
    [
        ("age >= 25", [25, 26]),
        ("age < 25", [24]),
        ("age == 25", [25]),
        ("24 ≤ age < 26", [24, 25]),
        ("26 >= age > 24", [25, 26]),
        ("'age' > 25 or missing", [26, None]),
        ("age is missing", [None]),
        ("at least 1 of [age < 25; age > 25]", [24, 26]),
    ],
)
def test_comparison_operators(condition_text, passing):
    theory = load_edited(make_loan_theory(), "job = 'none' and age <= 25", condition_text)
    ages = [24, 25, 26, None]
    fired = theory.apply([{"age": age, "income": 0, "job": "none", "has home": True} for age in ages])
    assert list(itertools.compress(ages, fired == 0)) == passing


def test_times_accept_other_units_and_closed_bounds():
    assert load_edited(make_shift_theory(), "1.5 hours", "90 Minutes") == make_shift_theory()
    assert load_edited(make_shift_theory(), "17:00:00", "17:00") == make_shift_theory()
    assert load_edited(make_shift_theory(), "month > 2024-01", "month >= 2024-01").apply(make_shift_rows()).tolist()[
        2:5
    ] == [2, 2, 2]


@pytest.mark.parametrize(
    ("make_theory", "old", "new", "message"),
    [
        (
            make_loan_theory,
            "income > 50.5",
            "incme > 50.5",
            "line 3: there is no feature 'incme'; did you mean 'income'",
        ),
        (make_loan_theory, "has home", "Has Home", "line 4: .* did you mean 'has home'"),
        (make_loan_theory, "'none'", "'nome'", "line 2: 'job' has no category 'nome'; did you mean 'none'"),
        (
            make_loan_theory,
            "   then loan = 'grant'",
            "then loan = 'grnat'",
            "line 5: .* class 'grnat'; did you mean 'grant'",
        ),
        (make_loan_theory, "then loan", "then lone", "line 2: the rules conclude loan, not 'lone'"),
        (make_loan_theory, "50.5", "50,5", "line 3: expected a number, but found '50,5'; write a point"),
        (make_loan_theory, "50.5", "1e999", "line 3: the number 1e999 is too large"),
        (make_loan_theory, "50.5 then", "50.5 or age > 3 then", "line 3: .* write two rules"),
        (make_loan_theory, "50.5 then", "50.5", "line 3: expected 'and' or 'then'"),
        (make_loan_theory, "'none'", "'none", "line 2: expected a value .*quote"),
        (make_loan_theory, "job =", "job >", "line 2: 'job' is categorical, so it takes ="),
        (make_loan_theory, "age <= 25", "age != 25", "line 2: 'age' is integer, so it takes <"),
        (make_loan_theory, "age <= 25", "30 < age <= 25", "line 2: no value of 'age' lies between 30 and 25"),
        (make_loan_theory, "age <= 25", "20 < age > 25", "line 2: .* have the same direction"),
        (make_loan_theory, "age <= 25", "age <= 25 and age > 30", "line 2: no value of 'age' passes"),
        (make_loan_theory, "age <= 25", "note = 'x'", "line 2: 'note' is a column that the rules must not use"),
        (make_loan_theory, "2. if", "Ann says:\n2. if", "line 3: expected a rule .* a comment starts with #"),
        (make_visit_theory, "least 2", "least 4", "line 2: the count of an M-of-N must be an integer in .1, 3.; got 4"),
        (make_visit_theory, "2023-12-31", "2023", "line 2: 'day' needs a date such as 2024-12-31; got '2023'"),
        (make_visit_theory, "2023-12-31", "2023-02-30", "line 2: 'day' needs a date"),
        (make_shift_theory, "1.5 hours", "1.5", "line 2: 'wait' needs a duration such as 3 hours"),
        (make_price_theory, "* size", "* city", "line 2: its equation uses 'city', which is not a number"),
        (make_price_theory, "12.5", "1,500", "line 4: expected a number, but found '1,500'"),
        (make_price_theory, "where a missing size counts as 80", "", "line 2: 'size' can be missing"),
        (make_credit_theory, ">= 0.15", ">= 0.2", "line 1: the rules were made for credit, decided by"),
    ],
)
def test_errors_name_their_line_and_cause(make_theory, old, new, message):
    with pytest.raises(px.TheoryError, match=message):
        load_edited(make_theory(), old, new)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version 1", "version 2", "line 9: the record has version 2"),
        ("\nend\n", "\n", "line 20: the record is truncated"),
        ("\nend\n", "\nend\n5. otherwise loan = 'deny'", "line 22: .* rules go above line 9"),
        ('"integer"', '"whole"', "line 13: the record's feature is invalid .*kind of feature .* must be one of"),
        ('"support": 10', '"support": ten', "line 17: the record's line is invalid"),
    ],
)
def test_corrupt_record_is_rejected(old, new, message):
    with pytest.raises(px.TheoryError, match=message):
        load_text(to_text(make_loan_theory()).replace(old, new))


def test_unprintable_certificate_is_rejected():
    with pytest.raises(px.TheoryError, match="the record's certificate is invalid"):
        load_text(to_text(make_credit_theory()).replace('"tolerance": null', '"tolerance": "x"'))


def test_a_rule_added_below_the_default_gets_a_warning():
    with pytest.warns(px.PsykeWarning, match="line 7 never fires: the rule on line 6"):
        load_edited(make_loan_theory(), "A missing", "if age > 80 then loan = deny\nA missing")


def test_edit_drops_the_certificate_the_held_out_score_and_only_affected_statistics():
    theory = attach_provenance(make_credit_theory())
    with pytest.warns(px.PsykeWarning, match="certificate is dropped"):
        relabeled = load_edited(theory, "credit = 'bad'", "credit = 'good'")
    assert relabeled.rules == (px.Rule(theory.rules[0].conditions, px.Label("good")), *theory.rules[1:])
    assert (relabeled.certificate, relabeled.provenance) == (None, Provenance("Forest", 1000))

    bodies = [[px.Interval("age", high=20)], [px.Interval("age", low=60)], [px.OneOf("job", ["none"])], []]
    ages = px.Theory([px.Rule(body, px.Label("deny"), 5) for body in bodies], make_loan_theory().schema)
    assert [rule.support for rule in load_edited(ages, "<= 20", "<= 30").rules] == [None, 5, None, None]
    assert [rule.support for rule in load_edited(ages, "<= 20", "<= 70").rules] == [None] * 4


def test_support_retained_after_an_edit_is_correct():
    values = {**DISCRETE_VALUES, "a": [0, 2, 4, 6, 8, None], "b": [1, 4, 7], "colour": ["red", "-", None]}
    rows = [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]

    def compute_supports(theory):
        fired = [find_matching_rules(theory, row)[:1] for row in rows]
        return [fired.count([index]) for index in range(len(theory.rules))]

    n_retained = n_dropped = 0
    for seed in range(40):
        rng = random.Random(seed)
        theory = make_discrete_theory(seed, classes=("x", "y", "z"))
        rules = [replace(rule, support=n) for rule, n in zip(theory.rules, compute_supports(theory), strict=True)]
        record = "".join(to_text(replace(theory, rules=rules)).partition("--- psyke-ext")[1:])
        other = make_discrete_theory(seed + 100, classes=("x", "y", "z")).rules[0]
        moved = rules.pop(rng.randrange(len(rules)))
        for rule in rng.choice([[moved], [other], [moved, other], [] if rules else [other]]):
            rules.insert(rng.randint(0, len(rules)), rule)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the rule on line")
            loaded = load_text(f"{replace(theory, rules=rules)}\n{record}")
        for rule, true_support in zip(loaded.rules, compute_supports(loaded), strict=True):
            assert rule.support in (None, true_support), seed
            n_retained += rule.support is not None
            n_dropped += rule.support is None
    assert min(n_retained, n_dropped) > 30


@pytest.mark.parametrize("make_theory", THEORY_FACTORIES)
def test_bare_rules_load_without_statistics(make_theory):
    theory = make_theory()
    bare = load_text(str(theory))
    assert bare.rules == tuple(px.Rule(rule.conditions, rule.output.canonical) for rule in theory.rules)
    assert (bare.schema.response, bare.schema.output_text) == (theory.schema.response, theory.schema.output_text)
    assert bare.certificate is None


def test_bare_generated_rules_keep_their_conditions():
    for seed in range(40):
        theory = make_random_theory(seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the rule on line")
            bare = load_text(str(theory))
        for actual, expected in zip(bare.rules, theory.rules, strict=True):
            assert list(map(str, actual.conditions)) == list(map(str, expected.conditions))
            assert actual.output.inputs == expected.output.inputs


@pytest.mark.parametrize(
    "response",
    [Response("decision", 1, -0.5), Response(cutoff=3), Response(output="late"), Response("probability", 1, 0.2, 0)],
)
def test_heading_without_record_gives_the_response(response):
    theory = px.Theory([px.Rule([], px.Label(1))], px.Schema(classes=(0, 1), response=response))
    assert load_text(str(theory)).schema.response == response


def test_a_file_of_the_first_release_loads():
    theory = px.Theory.load(SAVED / "price-0.1.0.txt")
    assert theory.predict(pd.DataFrame({"size": [100, math.nan, 1], "city": ["Oslo", "Oslo", "Rome"]})).tolist() == [
        21.5,
        16.5,
        12.5,
    ]


def test_rules_without_record_match_array_columns_by_position():
    theory = load_text("- if x2>1 then y = True\n- if x0 in (1, 2) then y = true\n- else y = False")
    assert theory.predict([[0, 0, 2], [2, 0, 0], [0, 9, 0]]).tolist() == [True, True, False]


def test_random_corruption_gives_a_theory_or_a_theory_error():
    texts = [
        text
        for make_theory in THEORY_FACTORIES
        for text in (to_text(attach_certificate(make_theory())), str(make_theory()))
    ]
    n_loaded = 0
    for seed in range(800):
        rng = random.Random(seed)
        content = rng.choice(texts).encode()
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(content))
            copied = content[rng.randrange(len(content)) :][:30]
            patch = rng.choice([b"", rng.randbytes(1), rng.choice(FRAGMENTS).encode(), b"9" * 400, b"null", copied])
            content = content[:start] + patch + content[start + rng.choice([0, 1, 1, 5, 40]) :] or b"#"
        with warnings.catch_warnings(), contextlib.suppress(px.TheoryError):
            warnings.simplefilter("ignore", px.PsykeWarning)
            theory = from_text(content)
            assert str(theory) and theory.to_json()
            n_loaded += 1
    assert 50 < n_loaded < 700


@pytest.mark.parametrize(("first", "second"), [("'x'", "'z'"), ("x", "z"), ("2 * b", "3 * b"), ("1", "2")])
def test_a_default_may_follow_on_the_same_line(first, second):
    assert load_text(f"if a > 1 then y = {first} else y = {second}") == load_text(
        f"if a > 1 then y = {first}\nelse y = {second}"
    )


def test_ambiguous_comma_is_rejected():
    with pytest.raises(px.TheoryError, match="line 1: 1,5 has a comma"):
        load_text("if a = 1,5 then y = 1")


def test_invisible_characters_are_normalized_or_rejected_in_names():
    text = str(make_credit_theory()) + "\n"
    assert load_text(text.replace(" ", "\u00a0")) == load_text(text)
    assert load_text("if has\u00a0home = True then y = 1").features == ("has home",)
    with pytest.raises(px.TheoryError, match="line 1: .* control character"):
        load_text("always y = grant\0")
