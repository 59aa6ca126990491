"""The columns for classes, links, multivalued properties and dates."""

import pandas as pd
import pytest

import psyke_ext as px
from tests.support.graph_generators import PREFIXES

TRAINS = """
:Closed rdfs:subClassOf :Car . :Open rdfs:subClassOf :Car . :Express rdfs:subClassOf :Item .
:t1 a :Express ; :car :c1, :c2, :c3 ; :driver :d1 ; :east true .
:t2 a :Item ; :car :c4 ; :driver :d2 ; :east false ; :follows :t1 .
:t3 a :Item ; :east true ; :follows :t2 .
:c1 a :Closed ; :load 3 ; :colour "red" . :c2 a :Closed ; :load 7 . :c3 a :Open .
:c4 a :Open ; :load 5 ; :colour "red" .
:d1 :born "1980"^^xsd:gYear . :d2 :born "1975"^^xsd:gYear .
"""


@pytest.fixture
def read_graph(tmp_path):
    def read_graph(text, *arguments, **options):
        (tmp_path / "g.ttl").write_text(PREFIXES.format("g") + text, "utf-8")
        return px.read_individuals(tmp_path / "g.ttl", "Item", *arguments, **options)

    return read_graph


def to_columns(X):
    return X.astype(object).where(X.notna(), None).to_dict("list")


def test_each_kind_of_feature_has_the_values_that_the_graph_gives(read_graph):
    """No column leaks the target `east`, or duplicates another on the same link."""
    assert to_columns(read_graph(TRAINS, "east").X) == {
        "driver": ["d1", "d2", None],
        "follows": [None, "t1", "t2"],
        "is a Express": [True, False, False],
        "count of car": [3, 1, 0],
        "car some Car": [True, True, False],
        "car some Closed": [True, False, False],
        "count of car Closed": [2, 0, 0],
        "min of car.load": [3, 5, None],
        "max of car.load": [7, 5, None],
        "driver.born": [1980, 1975, None],
        "follows some Item": [False, True, True],
        "follows some Express": [False, True, False],
        "follows.driver": [None, "d1", "d2"],
        "follows.follows": [None, None, "t1"],
    }


@pytest.mark.parametrize(
    ("ignored", "excluded_column"),
    [("car", "count of car"), ("Closed", "car some Closed"), ("load", "max of car.load"), ("is a Express",) * 2],
)
def test_a_property_a_class_or_a_column_can_be_ignored(read_graph, ignored, excluded_column):
    X = read_graph(TRAINS, "east", ignore=ignored, derive=True).X
    assert (excluded_column in X, "driver.born" in X) == (False, True)


def test_derived_columns_are_not_added_to_single_valued_properties_by_default(read_graph, caplog):
    text = ":Big rdfs:subClassOf :Item . :a a :Big ; :size 3 . :b a :Item ; :size 1 ."
    assert list(read_graph(text).X) == ["size"]
    assert "derive=True (--derive) would add 1 more column, such as 'is a Big'" in caplog.text
    assert list(read_graph(text, derive=True).X) == ["size", "is a Big"]


def test_several_numbers_are_an_error_unless_they_are_aggregated(read_graph):
    text = ":a a :Item ; :mark 3, 4, 4.0 . :b a :Item ; :mark 1 ."
    with pytest.raises(px.DataError, match="values of 'mark'.*derive=True"):
        read_graph(text)
    assert to_columns(read_graph(text, derive=True).X) == {
        "count of mark": [2, 1],
        "min of mark": [3, 1],
        "max of mark": [4, 1],
    }
    with pytest.raises(px.DataError, match="values of 'mark'"):
        read_graph(f"{text} :mark a owl:FunctionalProperty .", derive=True)


@pytest.mark.parametrize(
    ("literal", "kind", "value"),
    [
        ('"2024-03-01-08:00"^^xsd:date', "date", pd.Timestamp("2024-03-01")),
        ('"2024-03-01T00:00:00"^^xsd:dateTime', "datetime", pd.Timestamp("2024-03-01")),
        ('"2024-03-01T01:30:00.7+02:00"^^xsd:dateTime', "datetime", pd.Timestamp("2024-02-29 23:30")),
        ('"1987Z"^^xsd:gYear', "integer", 1987),
    ],
)
def test_dates_and_years_get_their_feature_kind(read_graph, literal, kind, value):
    X, _, schema = read_graph(f":a a :Item ; :made {literal} . :b a :Item .")
    assert (schema["made"].kind, to_columns(X)) == (kind, {"made": [value, None]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (':a a :Item ; :made "1 May 2024"^^xsd:date .', "malformed value"),
        (':a a :Item ; :made "2024-02-30"^^xsd:date .', "malformed value"),
        (':a a :Item ; :made "2024-02-03"^^xsd:date . :b a :Item ; :made "2024"^^xsd:gYear .', "different kinds"),
    ],
)
def test_malformed_date_is_rejected(read_graph, text, message):
    with pytest.raises(px.DataError, match=message):
        read_graph(text)


def test_inference_on_an_inconsistent_graph_raises(read_graph):
    with pytest.raises(px.EngineError, match="inconsistent"):
        read_graph(":A a owl:Class ; owl:disjointWith :Item . :a a :Item, :A .", infer=True)
