import itertools
import random
import subprocess
import sys
import warnings
from typing import NamedTuple

import pandas as pd
import pytest

import psyke_ext as px
from psyke_ext.knowledge_graph.tables import read_graph_rows
from psyke_ext.rdf.parsing import RdfGraph
from psyke_ext.rdf.swrl import read_implications
from psyke_ext.rules.features import Origin
from tests.support.swrl_documents import PREFIXES, build_swrl_document, run_pellet

BASE = "https://example.org/people#"
XSD = "http://www.w3.org/2001/XMLSchema#"
ADULT = "Person(?p) ^ age(?p, ?a) ^ greaterThanOrEqual(?a, 18) -> Adult(?p)\n"
CHILD = "Person(?p) ^ age(?p, ?a) ^ greaterThan(18, ?a) -> Child(?p)\n"


def import_rules(rules, axioms="", base=BASE):
    """Return the imported theory, and its warnings as one string."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        theory = px.Theory.from_owl(build_swrl_document(rules, axioms, base), "turtle")
    assert all(warning.category is px.PsykeWarning for warning in caught)
    return theory, "\n".join(str(warning.message) for warning in caught)


def format_rules(theory):
    return [str(rule) for rule in theory.rules]


class Case(NamedTuple):
    rules: str
    expected_rules: list[str]
    facts: list[list[str]]  # an individual has one choice from each list, in Turtle
    axioms: str = ""
    warning: str = ""


def build_assertions(name, *terms):
    return ["", *(f":{name} {term}" for term in terms)]


def format_dates(datatype, *texts):
    return [f'"{text}"^^xsd:{datatype}' for text in texts]


PERSON = ["a :Person"]
AGES = build_assertions("age", 17, 18, 19, 64, 65, 66)
CASES = {
    "numbers": Case(
        """Person(?p) ^ weight(?p, ?w) ^ lessThan(?w, 0) -> band(?p, "wrong")
        Person(?p) ^ weight(?p, ?w) ^ lessThanOrEqual(0, ?w) ^ lessThan(?w, 18.5) ^ notEqual(?w, 7) -> band(?p, "low")
        Person(?p) ^ weight(?p, ?w) ^ equal(?w, 18.5) -> band(?p, "edge")""",
        [
            "if weight < 0 then 'wrong'",
            "if 0 <= weight < 7 then 'low'",
            "if 7 < weight < 18.5 then 'low'",
            "if weight = 18.5 then 'edge'",
        ],
        [PERSON, build_assertions("weight", -1, 0, 6.9, 7, 7.0, 18.4, 18.5, 19)],
    ),
    "integers": Case(
        """Person(?p) ^ age(?p, ?a) ^ greaterThan(?a, 17) ^ notEqual(?a, 65) -> fare(?p, 2.5)
        Person(?p) ^ age(?p, ?a) ^ lessThan(?a, 18) -> fare(?p, "1.1"^^xsd:float)
        Person(?p) ^ age(?p, 65) -> fare(?p, 0.0)""",
        ["if 17 < age < 65 then 2.5", "if age > 65 then 2.5", "if age < 18 then 1.1", "if age = 65 then 0"],
        [PERSON, AGES],
        ":age rdfs:range xsd:integer .",
    ),
    "strings_and_booleans": Case(
        """Person(?p) ^ job(?p, "clerk") ^ smokes(?p, true) -> insured(?p, false)
        Person(?p) ^ job(?p, ?j) ^ equal("clerk", ?j) ^ smokes(?p, ?s) ^ notEqual(?s, true) -> insured(?p, true)
        Person(?p) ^ job(?p, ?j) ^ notEqual(?j, "clerk") ^ notEqual(?j, "it's") -> insured(?p, true)""",
        [
            "if job = 'clerk' and smokes = True then False",
            "if job = 'clerk' and smokes = False then True",
            """if job not in {'clerk', "it's"} then True""",
        ],
        [PERSON, build_assertions("job", '"clerk"', '"pilot"', '"it\'s"'), build_assertions("smokes", "true", "false")],
    ),
    "individuals": Case(
        """Person(?p) ^ livesIn(?p, :rome) -> hasRisk(?p, :low)
        Person(?p) ^ livesIn(?p, ?c) ^ sameAs(?c, :oslo) -> hasRisk(?p, :high)
        Person(?p) ^ livesIn(?p, ?c) ^ differentFrom(?c, :rome) ^ differentFrom(:oslo, ?c) -> hasRisk(?p, :some)""",
        ["if livesIn = 'rome' then 'low'", "if livesIn = 'oslo' then 'high'", "if livesIn = 'lima' then 'some'"],
        [PERSON, build_assertions("livesIn", ":rome", ":oslo", ":lima", ":roma")],
        """[] a owl:AllDifferent ; owl:distinctMembers (:rome :oslo :lima) . :rome a :City . :oslo a :City .
        :lima a :City . :roma a :City . :low a :Risk . :high a :Risk . :some a :Risk .
        :City a owl:Class . :Risk a owl:Class .""",
    ),
    "dates": Case(
        """Person(?p) ^ born(?p, ?d) ^ greaterThanOrEqual(?d, "2000-03-01"^^xsd:date) -> Young(?p)
        Person(?p) ^ born(?p, ?d) ^ lessThan(?d, "2000-03-01"^^xsd:date) ^ joined(?p, ?y) """
        """^ lessThanOrEqual(?y, "2010"^^xsd:gYear) -> Founder(?p)""",
        ["if born >= 2000-03-01 then 'Young'", "if born < 2000-03-01 and joined <= 2010 then 'Founder'"],
        [
            PERSON,
            build_assertions("born", *format_dates("date", "2000-02-29", "2000-03-01", "2000-03-02")),
            build_assertions("joined", *format_dates("gYear", "2010", "2011")),
        ],
    ),
    "instants": Case(
        """Person(?p) ^ came(?p, ?t) ^ greaterThanOrEqual(?t, "2024-03-01T09:00:00"^^xsd:dateTime) -> Late(?p)""",
        ["if came >= 2024-03-01 09:00:00 then 'Late'"],
        [PERSON, build_assertions("came", *format_dates("dateTime", "2024-03-01T08:59:59", "2024-03-01T09:00:00"))],
    ),
    "classes": Case(
        """Student(?p) ^ Person(?p) ^ Member(?p) -> fare(?p, 1)
        Person(?p) ^ Retired(?p) -> fare(?p, 2)""",
        ["if is a Student = True and is a Member = True then 1", "if is a Retired = True then 2"],
        [PERSON, ["", "a :Student", "a :Freshman", "a :Retired"], ["", "a :Member"]],
        """:Student rdfs:subClassOf :Person ; owl:disjointWith :Retired .
        :Freshman a owl:Class ; rdfs:subClassOf :Student .""",
    ),
    "one_step": Case(
        """Car(?c) ^ owner(?c, ?o) ^ Person(?o) ^ age(?o, ?a) ^ lessThan(?a, 25) ^ job(?o, "pilot") -> Risky(?c)
        Car(?c) ^ owner(?c, ?o) ^ age(?o, ?a) ^ greaterThanOrEqual(?a, 25) -> Safe(?c)""",
        ["if owner.age < 25 and owner.job = 'pilot' then 'Risky'", "if owner.age >= 25 then 'Safe'"],
        [["a :Car"], build_assertions("owner", ":ann", ":bob", ":cy", ":di")],
        """:owner a owl:FunctionalProperty ; rdfs:range :Person . :ann a :Person ; :age 24 ; :job "pilot" .
        :bob a :Person ; :age 24 . :cy a :Person ; :age 25 . :di a :Person .""",
    ),
    "some_of_a_class": Case(
        "Molecule(?m) ^ hasAtom(?m, ?a) ^ Carbon(?a) ^ hasAtom(?m, ?b) ^ Oxygen(?b) -> Organic(?m)",
        ["if hasAtom some Carbon = True and hasAtom some Oxygen = True then 'Organic'"],
        [["a :Molecule"], build_assertions("hasAtom", ":c", ":c14"), build_assertions("hasAtom", ":o")],
        ":c a :Carbon . :o a :Oxygen . :c14 a :Heavy . :Heavy a owl:Class ; rdfs:subClassOf :Carbon .",
    ),
    "several_values": Case(
        """Person(?p) ^ hasSymptom(?p, :fever) -> Feverish(?p)
        Feverish(?p) ^ hasSymptom(?p, :cough) ^ pulse(?p, ?b) ^ greaterThan(?b, 90) ^ hasChild(?p, ?c) -> Urgent(?p)""",
        [
            "if hasSymptom has fever = True and hasSymptom has cough = True and max of pulse > 90 "
            "and count of hasChild >= 1 then 'Urgent'"
        ],
        [
            PERSON,
            build_assertions("hasSymptom", ":fever", ":fever, :cough", ":cough"),
            build_assertions("pulse", "80, 90", "80, 91"),
            build_assertions("hasChild", ":ann, :bob"),
        ],
        ":ann a :Person ; :pulse 60, 70 . :bob a :Person . :fever a :Sign . :cough a :Sign . :Sign a owl:Class .",
    ),
    "chains": Case(
        ADULT
        + CHILD
        + """Person(?p) ^ job(?p, "clerk") -> status(?p, "employed")
        Person(?p) ^ job(?p, "pilot") -> status(?p, "employed")
        Person(?p) ^ job(?p, "none") -> status(?p, "idle")
        Adult(?x) ^ status(?x, "employed") -> Granted(?x)
        Adult(?x) ^ status(?x, ?s) ^ notEqual(?s, "employed") -> Denied(?x)
        Child(?x) -> Denied(?x)""",
        [
            "if age >= 18 and job = 'clerk' then 'Granted'",
            "if age >= 18 and job = 'pilot' then 'Granted'",
            "if age >= 18 and job = 'none' then 'Denied'",
            "if age < 18 then 'Denied'",
        ],
        [PERSON, AGES, build_assertions("job", '"clerk"', '"pilot"', '"none"')],
        ":Adult rdfs:subClassOf :Person . :Child rdfs:subClassOf :Person . :Granted rdfs:subClassOf :Person .",
    ),
    "chain_through_a_link_and_a_superclass": Case(
        ADULT + "Car(?c) ^ owner(?c, ?o) ^ Voter(?o) -> Insurable(?c)",
        [
            "if owner some Person = True and owner.age >= 18 then 'Insurable'",
            "if owner some Voter = True then 'Insurable'",
        ],
        [["a :Car"], build_assertions("owner", ":ann", ":bob", ":cy")],
        """:owner a owl:FunctionalProperty . :Adult rdfs:subClassOf :Voter .
        :ann a :Person ; :age 18 . :bob a :Person ; :age 17 . :cy a :Voter .""",
    ),
    "a_helper_that_is_also_asserted": Case(
        ADULT + "Person(?p) ^ Adult(?p) -> mayVote(?p, true)",
        ["if age >= 18 then True", "if is a Adult = True then True"],
        [PERSON, AGES, ["", "a :Adult"]],
        ":ann a :Adult .",
    ),
    "subclass_first": Case(
        ADULT + CHILD + "Adult(?p) ^ age(?p, ?a) ^ greaterThanOrEqual(?a, 65) -> Senior(?p)",
        ["if age >= 65 then 'Senior'", "if age >= 18 then 'Adult'", "if age < 18 then 'Child'"],
        [PERSON, AGES],
        ":Senior rdfs:subClassOf :Adult .",
    ),
    "several_heads": Case(
        """Person(?p) ^ age(?p, ?a) ^ greaterThan(?a, 64) -> Old(?p) ^ fare(?p, 0)
        Person(?p) ^ age(?p, ?a) ^ lessThanOrEqual(?a, 64) -> fare(?p, 3)""",
        ["if age > 64 then 0", "if age <= 64 then 3"],
        [PERSON, AGES],
        warning="the theory is for fare, since no other has more rules. Left out: Old (rule 'r1')",
    ),
    "a_cycle": Case(
        ADULT + "Adult(?p) ^ job(?p, ?j) -> Worker(?p)\nWorker(?p) -> Adult(?p)\nWorker(?p) -> taxed(?p, true)",
        ["if age >= 18 and job is not missing then True"],
        [PERSON, AGES, build_assertions("job", '"clerk"')],
        ":job rdfs:range xsd:string .",
        "the SWRL rules 'r2', 'r3' depend on each other in a cycle",
    ),
    "data_ranges": Case(
        "Person(?p) ^ age(?p, ?a) ^ _range(?a) -> Working(?p)",
        ["if 18 <= age < 65 then 'Working'"],
        [PERSON, AGES],
        """:age rdfs:range xsd:integer . _:_range a rdfs:Datatype ; owl:onDatatype xsd:integer ;
        owl:withRestrictions ([xsd:minInclusive 18] [xsd:maxExclusive 65]) .""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rules_print_as_they_were_written(name):
    case = CASES[name]
    theory, messages = import_rules(case.rules, case.axioms)
    assert format_rules(theory) == case.expected_rules
    assert case.warning in messages if case.warning else not messages
    assert px.Theory.from_json(theory.to_json()) == theory


def make_random_case(seed):
    """Return layers of dependent rules, whose last layer concludes one class."""
    rng = random.Random(seed)
    comparisons = ["equal", "notEqual", "lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual"]

    def build_condition(index):
        return rng.choice(
            [
                f"age(?p, ?a) ^ {rng.choice(comparisons)}(?a, {rng.choice([18, 19, 64])})",
                f'job(?p, ?j) ^ {rng.choice(comparisons[:2])}(?j, "{rng.choice(["clerk", "pilot"])}")',
                "Member(?p)",
                *(f"Layer{earlier}(?p)" for earlier in range(index)),
            ]
        )

    rules = [f"Person(?p) ^ {build_condition(0)} -> Layer0(?p)"]
    for index in (0, 1, 1, 2, 2):
        rules.append(
            f"Person(?p) ^ {f'Layer{index - 1}(?p)' if index else ''} ^ {build_condition(index)} -> Layer{index}(?p)"
        )
    facts = [
        PERSON,
        build_assertions("age", 18, 19, 65),
        build_assertions("job", '"clerk"', '"cook"'),
        ["", "a :Member"],
    ]
    return Case("\n".join(rules), [], facts, ":age a owl:DatatypeProperty . :job a owl:DatatypeProperty .")


def format_individuals(case):
    statements = (" ; ".join(filter(None, choice)) for choice in itertools.product(*case.facts))
    return "\n".join(f":row{index} a owl:NamedIndividual ; {text} ." for index, text in enumerate(statements))


def get_pellet_predictions(world, individual, theory):
    """Return Pellet's conclusions about the target. Of a class and its subclass, keep the subclass."""
    origin = theory.schema.origin
    if origin.target_property:
        return [getattr(value, "name", value) for value in world[origin.target_property][individual]]
    classes = [world[iri] for _, iri, _ in origin.terms if world[iri] in individual.INDIRECT_is_a]
    return [
        owl_class.name
        for owl_class in classes
        if not any(other is not owl_class and owl_class in other.ancestors() for other in classes)
    ]


def test_predictions_equal_those_of_pellet(monkeypatch, tmp_path):
    cases = CASES | {f"random{seed}": make_random_case(seed) for seed in range(8)}
    bases = {name: f"https://example.org/{name}#" for name in cases}
    documents = [
        build_swrl_document(case.rules, case.axioms + format_individuals(case), bases[name])
        for name, case in cases.items()
    ]
    world = run_pellet(documents, monkeypatch)
    for name, case in cases.items():
        theory, _ = import_rules(case.rules, case.axioms, bases[name])
        (tmp_path / "rows.ttl").write_text(
            f"{PREFIXES} @prefix : <{bases[name]}> . {case.axioms} {format_individuals(case)}"
        )
        rows = read_graph_rows(theory, tmp_path / "rows.ttl")
        rows = rows[rows.index.str.contains("#row")]
        predictions = [[] if pd.isna(prediction) else [prediction] for prediction in theory.predict(rows).tolist()]
        assert len(predictions) == len(format_individuals(case).splitlines()), name
        assert predictions == [get_pellet_predictions(world, world[iri], theory) for iri in rows.index], name
        if name in CASES:
            assert set(theory.apply(rows)) >= set(range(len(theory.rules))), name
            assert any(predictions), name


def test_features_and_outputs_keep_the_terms_of_the_graph():
    def get_origins(name):
        schema = import_rules(CASES[name].rules, CASES[name].axioms)[0].schema
        return schema.origin, {feature.name: (feature.kind, feature.origin) for feature in schema.features}

    assert get_origins("classes")[1]["is a Student"] == ("boolean", Origin(f"{BASE}Student", measure="member"))
    carbon = Origin(f"{BASE}Carbon", measure="member", via=f"{BASE}hasAtom")
    assert get_origins("some_of_a_class")[1]["hasAtom some Carbon"] == ("boolean", carbon)
    assert get_origins("one_step")[1]["owner.age"] == ("numeric", Origin(f"{BASE}age", via=f"{BASE}owner"))
    assert get_origins("dates")[1] == {
        "born": ("date", Origin(f"{BASE}born", (f"{XSD}date",))),
        "joined": ("integer", Origin(f"{BASE}joined", (f"{XSD}gYear",))),
    }
    risks = tuple((name, BASE + name, "iri") for name in ("low", "high", "some"))
    assert get_origins("individuals")[0] == Origin(f"{BASE}Person", terms=risks, target_property=f"{BASE}hasRisk")
    assert get_origins("numbers")[0].terms[0] == ("wrong", "wrong", f"{XSD}string")


def test_disabled_rule_is_skipped():
    theory, messages = import_rules(f"{ADULT}off {CHILD}off Person(?p) -> Adult(?p)")
    assert (format_rules(theory), messages) == (["if age >= 18 then 'Adult'"], "")


UNSUPPORTED_BODIES = {
    "age(?p, ?a) ^ add(?b, ?a, 1) ^ lessThan(?b, 5)": "it uses the built-in add",
    'job(?p, ?j) ^ contains(?j, "a")': "it uses the built-in contains",
    "age(?p, ?a) ^ height(?p, ?h) ^ lessThan(?a, ?h)": "it compares two variables",
    "age(?p, ?a) ^ height(?p, ?a)": "it compares two properties",
    'job(?p, ?j) ^ lessThan(?j, "m")': "it applies < to texts",
    'age(?p, "seven")': "it compares age, which holds numbers, with texts such as 'seven'",
    'age(?p, "NaN"^^xsd:double)': "it compares with nan",
    "owner(?c, ?p)": "it follows owner backwards",
    "hasParent(?p, ?q) ^ hasParent(?q, ?r) ^ Person(?r)": "it follows more than one link",
    "Person(?p) ^ Person(?q)": "it refers to a second individual",
    "livesIn(?p, ?c) ^ equal(?c, :rome)": "it gives an individual to a built-in",
    "Person(?p) ^ sameAs(?p, :ann)": "it compares something that is not the value of a property",
    "_anonymous(?p)": "it uses a class expression",
    "height(?p, ?h) ^ _range(?h)": "it tests a data range",
    "hasChild(?p, ?c) ^ Pilot(?c) ^ job(?c, ?j)": "it has several tests on one value of the multivalued property",
    "pulse(?p, ?b) ^ notEqual(?b, 7)": "pulse has several values",
    "age(?p, ?a) ^ greaterThan(?a, 3) ^ lessThan(?a, 4)": "its body is unsatisfiable",
}
AXIOMS = """:age rdfs:range xsd:int . :ann :hasChild :bob, :cy ; :pulse 60, 70 .
_:_anonymous owl:complementOf :Person . _:_range owl:onDatatype xsd:integer ."""


@pytest.mark.parametrize(("body", "reason"), UNSUPPORTED_BODIES.items())
def test_unsupported_rule_is_omitted_with_a_warning(body, reason):
    theory, messages = import_rules(f"{ADULT}{CHILD}{body} -> Odd(?p)", AXIOMS)
    assert format_rules(theory) == ["if age >= 18 then 'Adult'", "if age < 18 then 'Child'"]
    assert messages.startswith(f"the SWRL rule 'r3' is left out: {reason}")
    assert "reasoner" not in messages

    _, messages = import_rules(f"{ADULT}{CHILD}{body} -> Child(?p)", AXIOMS)
    assert "It concludes Child, so a reasoner may give other outputs" in messages
    with pytest.raises(px.TheoryError, match=f"the SWRL rule 'r1' cannot be read: {reason}"):
        import_rules(f"{body} -> Odd(?p)", AXIOMS)


def test_well_formed_rules_are_all_returned_as_implications():
    text = build_swrl_document("\n".join(f"{body} -> Odd(?p)" for body in UNSUPPORTED_BODIES), AXIOMS)
    assert len(read_implications(RdfGraph(text, "turtle"))) == len(UNSUPPORTED_BODIES)


@pytest.mark.parametrize(
    ("rules", "axioms", "expected_message"),
    [
        ("Car(?c) ^ age(?c, ?a) ^ lessThan(?a, 0) -> Planned(?c)", "", "Left out: Planned (rule 'r3')"),
        ("Person(?p) ^ height(?p, ?h) ^ greaterThan(?h, 2) -> Tall(?p)", "", "theory is for Adult or Child, since"),
        ("Person(?p) ^ age(?p, ?a) ^ greaterThan(?a, 64) -> Senior(?p)", "", "Left out: Senior (rule 'r3')"),
        ("age(?p, ?a) -> years(?p, ?a)", "", "'r3' is left out: it concludes a variable"),
        ("Person(?p) -> Adult(:ann)", "", "'r3' is left out: its conclusion is about one named individual"),
        ("owner(?c, ?p) -> sameAs(?c, ?p)", "", "'r3' is left out: it concludes neither a class nor"),
        ("Adult(?p) ^ Child(?p) -> ", "", "'r3' is left out: it concludes nothing"),
        ("months(?p, ?m) ^ add(?a, ?m, 1) -> age(?p, ?a)", "", "The theory takes age as given"),
        ("", ":years rdfs:subPropertyOf :age .", "the ontology's axioms say more of age"),
        ("", ":Adult owl:equivalentClass :Grown .", "the ontology's axioms say more of Adult"),
        ("", ":votesFor rdfs:domain :Voter . :Voter rdfs:subClassOf :Adult .", "axioms say more of Adult"),
    ],
)
def test_warning_names_what_a_reasoner_would_add(rules, axioms, expected_message):
    theory, messages = import_rules(ADULT + CHILD + rules, axioms)
    assert format_rules(theory) == ["if age >= 18 then 'Adult'", "if age < 18 then 'Child'"]
    assert expected_message in messages


def test_recursion_along_a_property_warns():
    theory, messages = import_rules('title(?p, "duke") -> Noble(?p)\nhasParent(?p, ?q) ^ Noble(?q) -> Noble(?p)')
    assert format_rules(theory) == ["if title = 'duke' then 'Noble'", "if hasParent.title = 'duke' then 'Noble'"]
    assert "'r2' depends on itself; the theory does not unfold the cycle, so a reasoner may infer more" in messages


def test_cycle_without_a_base_case_is_rejected():
    with pytest.raises(px.TheoryError, match="rules 'r1', 'r2' depend on each other in a cycle"):
        import_rules("Hen(?x) ^ age(?x, 1) -> Egg(?x)\nEgg(?x) ^ age(?x, 1) -> Hen(?x)")


def test_unfolding_has_a_limit():
    helpers = [f"size{index}(?p, {value}) -> Step{index}(?p)" for index in range(30) for value in (1, 2)]
    theory, messages = import_rules(
        "\n".join([*helpers, " ^ ".join(f"Step{index}(?p)" for index in range(30)) + " -> Done(?p)"])
    )
    assert "'r61' is left out: with the rules that it depends on, it unfolds into more than 1,000 rules" in messages
    assert len(theory.rules) == 2


def test_two_tests_of_one_linked_individual_need_a_functional_link():
    _, messages = import_rules(CASES["one_step"].rules)
    assert "only where an individual has one value of owner" in messages


def test_disjoint_classes_behind_a_functional_link_exclude_each_other():
    rules = "owner(?c, ?o) ^ Firm(?o) -> Fleet(?c)\nowner(?c, ?o) ^ Person(?o) -> Private(?c)"
    assert import_rules(rules, ":Firm owl:disjointWith :Person .")[0].schema.classes == ("Fleet",)
    theory, messages = import_rules(rules, ":Firm owl:disjointWith :Person . :owner a owl:FunctionalProperty .")
    assert (theory.schema.classes, messages) == (("Fleet", "Private"), "")


def test_two_target_values_for_one_individual_warn():
    theory, messages = import_rules("Student(?p) -> fare(?p, 1)\nRetired(?p) -> fare(?p, 2)")
    assert theory.predict([{"is a Student": True, "is a Retired": True}]).tolist() == [1]
    assert "two outputs from the SWRL rules 'r1', 'r2'. A reasoner concludes both" in messages


@pytest.mark.parametrize(
    ("rules", "axioms"),
    [
        (ADULT + CHILD.replace("18", "20"), ""),
        (ADULT + ADULT.replace("18", "65").replace("Adult", "Senior"), ":Adult owl:disjointWith :Senior ."),
        (ADULT.replace("Adult(?p)", "fare(?p, 1)") + "Person(?p) ^ age(?p, 18) -> fare(?p, 2)", ""),
    ],
)
def test_contradictory_rules_are_rejected_by_name(rules, axioms):
    with pytest.raises(px.TheoryError, match="'r1' and 'r2' give different outputs"):
        import_rules(rules, axioms)


def test_rules_that_owlready_wrote():
    script = """
import sys, owlready2 as o
onto = o.get_ontology("https://example.org/people#")
with onto:
    Person = type("Person", (o.Thing,), {})
    for name in ("Adult", "Child"): type(name, (Person,), {})
    type("age", (o.DataProperty,), {"range": [int]})
    for text in ("greaterThanOrEqual(?a, 18) -> Adult(?p)", "greaterThan(18, ?a) -> Child(?p)"):
        o.Imp().set_as_rule("Person(?p), age(?p, ?a), " + text)
onto.save(sys.stdout.buffer)"""
    theory = px.Theory.from_owl(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert theory.predict([[17], [18], [None]]).tolist() == ["Child", "Adult", None]
    assert theory.schema["age"].kind == "integer"
