"""Theories that use the additions of format versions 2 to 5. They are stored in tests/saved, so must not change."""

import datetime

import pandas as pd

import psyke_ext as px
from psyke_ext.rules.certificate import Certificate, LocalEvidence
from psyke_ext.rules.features import Origin
from psyke_ext.rules.figures import Figures

SHIFT_RULES_FIRED = [0, 1, 2, 3, 4, 3]
SHIRT_RULES_FIRED = [1, 0, 2]


def make_shift_theory():
    features = [
        px.Feature("wait", "duration", unit="hours", missing=True),
        px.Feature("start", "time"),
        px.Feature("month", "period", unit="M"),
        px.Feature("day", "date"),
    ]
    conditions = [
        px.Interval("wait", low=1.5),
        px.Interval("start", low=17 * 3600),
        px.Interval("month", low=54 * 12),  # January 2024
        px.Interval("day", low=19723, missing=True),  # 1 January 2024
    ]
    rules = [px.Rule([condition], px.Constant(bonus)) for bonus, condition in enumerate(conditions, 1)]
    return px.Theory([*rules, px.Rule([], px.Constant(0))], px.Schema(features, "bonus"))


def make_shift_rows():
    """Return rows of which row i exceeds threshold i by one step and equals the others. The last is all missing."""
    starts = [datetime.time(17), datetime.time(17, 0, 1), *[datetime.time(17)] * 3, None]
    return pd.DataFrame(
        {
            "wait": pd.to_timedelta(["01:30:01", *["01:30:00"] * 4, None]),
            "start": starts,
            "month": pd.PeriodIndex(["2024-01", "2024-01", "2024-02", "2024-01", "2024-01", None], freq="M"),
            "day": pd.to_datetime([*["2024-01-01"] * 3, "2024-01-02", "2024-01-01", None]),
        }
    )


def make_shirt_theory():
    sizes = ("size_s", "size_m", "size_l")
    schema = px.Schema(
        [px.Feature(size, "boolean") for size in sizes], "shelf", ("low", "high"), one_hot_groups=[sizes]
    )
    rules = [
        px.Rule([px.OneOf("size_m", [True])], px.Label("high")),
        px.Rule([px.OneOf("size_l", [False])], px.Label("low")),
        px.Rule([], px.Label("high")),
    ]
    return px.Theory(rules, schema)


def make_shirt_rows():
    return pd.get_dummies(pd.DataFrame({"size": ["s", "m", "l"]}))


def make_local_theory():
    rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant"), support=610, fidelity=0.99)]
    certificate = Certificate(0.95, 0.95, 500, 300, 3, local=LocalEvidence("real", 300, 3, 4800, 60))
    schema = px.Schema([px.Feature("age")], "loan", ["deny", "grant"])
    return px.Theory(rules, schema, "Explainer.rule", certificate.bind_to_rules(rules))


TRAIN_NAMESPACE = "https://example.org/trains#"
XSD_NAMESPACE = "http://www.w3.org/2001/XMLSchema#"


def make_train_theory():
    cities = [(city, TRAIN_NAMESPACE + city, "iri") for city in ("oslo", "paris", "rome")]
    features = [
        px.Feature(
            "pulls some Tank",
            "boolean",
            origin=Origin(TRAIN_NAMESPACE + "Tank", measure="member", via=TRAIN_NAMESPACE + "pulls"),
        ),
        px.Feature(
            "count of pulls Flat",
            "integer",
            origin=Origin(TRAIN_NAMESPACE + "Flat", measure="count", via=TRAIN_NAMESPACE + "pulls"),
        ),
        px.Feature("built", "date", origin=Origin(TRAIN_NAMESPACE + "built", [XSD_NAMESPACE + "date"])),
        px.Feature(
            "depot.city",
            "categorical",
            ["oslo", "paris", "rome"],
            origin=Origin(TRAIN_NAMESPACE + "city", terms=cities, via=TRAIN_NAMESPACE + "depot"),
        ),
    ]
    speeds = [(speed, speed, XSD_NAMESPACE + "string") for speed in ("<=80", ">80")]
    origin = Origin(TRAIN_NAMESPACE + "Train", terms=speeds, target_property=TRAIN_NAMESPACE + "speed")
    rules = [
        px.Rule(
            [px.OneOf("pulls some Tank", [True]), px.Interval("built", high=10_000, missing=True)], px.Label("<=80")
        ),
        px.Rule([px.Interval("count of pulls Flat", 2, 9), px.OneOf("depot.city", ["oslo", "rome"])], px.Label("<=80")),
        px.Rule([], px.Label(">80")),
    ]
    return px.Theory(rules, px.Schema(features, "speed", ["<=80", ">80"], origin=origin))


def make_premium_theory():
    features = [
        px.Feature("age", "integer", low=18, high=80, missing=True),
        px.Feature("income", low=0, high=200_000),
        px.Feature("smoker", "boolean"),
        px.Feature("region", "categorical", ["east", "north", "south"], missing=True),
        px.Feature("cover", "categorical", ["low", "mid", "high"], ordered=True),
    ]
    region = px.Lookup("region", {"north": 20, "south": -35.5}, if_missing=5)
    linear = px.Linear(-100, [px.Term("age", 9, fill=70)], low=0, lookups=[region])
    factors = [px.Factor("age", 1.03, origin=40), px.Factor("income", 0.98, origin=50_000, step=10_000)]
    product = px.Product(200, factors, high=900, lookups=[px.Lookup("smoker", {True: 1.3}, other=1)])
    lookup_only_product = px.Product(150, lookups=[px.Lookup("cover", {"low": 0.8}, other=1, if_missing=1.05)])
    rules = [
        px.Rule([px.Interval("age", low=60)], linear, 40, 0.9, figures=Figures(12.5, 420, 640, 0.024)),
        px.Rule([px.OneOf("cover", ["mid", "high"])], product, 110, 0.95, figures=Figures(4, 90, 510)),
        px.Rule([], lookup_only_product),
    ]
    return px.Theory(rules, px.Schema(features, "premium"), "Distiller")
