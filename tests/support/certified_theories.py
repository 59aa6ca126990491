"""Theories with deferring rules, bounded equations, responses, risks and certificates."""

import math
import random
from dataclasses import replace

import pandas as pd

import psyke_ext as px
from psyke_ext.rules.certificate import Certificate
from psyke_ext.rules.response import Response
from psyke_ext.rules.risk import Risk
from tests.support.theories import make_random_theory

CREDIT_PREDICTIONS = ["bad", None, None, "good", "good"]
PROBABILITY_PREDICTIONS = [0.0, 0.0, 0.25, 1.0, 1.0, 0.5, None, 0.125]


def attach_certificate(theory, tolerance=None):
    candidates = [(300, 1, True), (700, 14, True), (1000, 90, False)]
    certificate = Certificate(0.95, 0.9, 1000, 700, 14, tolerance, candidates=candidates)
    return replace(theory, certificate=certificate.bind_to_rules(theory.rules, theory.schema.response))


def make_credit_theory():
    """Return a certified decision at a cutoff, with a risk for each rule."""
    features = [px.Feature("debt", low=0, high=100, missing=True), px.Feature("job", "categorical", ("clerk", "none"))]
    response = Response("probability", "bad", 0.15)
    schema = px.Schema(features, "credit", ("good", "bad"), response=response)
    borderline = px.Interval("debt", low=30.5, missing=True)
    rules = [
        px.Rule([px.Interval("debt", low=60.5)], px.Label("bad", (0.02, 0.98)), 200, 0.98, Risk("bad", 0.41, 0.4, 200)),
        px.Rule([borderline, px.OneOf("job", ["none"])], px.Defer(), 300, risk=Risk("bad", 0.16)),
        px.Rule([], px.Label("good", (0.97, 0.03)), 500, 0.97, Risk("bad", 0.05, 0.06, 500)),
    ]
    return attach_certificate(px.Theory(rules, schema, "certify"))


def make_credit_rows():
    return pd.DataFrame({"debt": [61, 60.5, None, 30.5, 40], "job": ["none", "none", "none", "none", "pilot"]})


def make_probability_theory():
    """Return a theory of a probability, whose equation exceeds both 0 and 1 unless it is clipped."""
    features = [px.Feature("debt", low=0, high=100, missing=True), px.Feature("job", "categorical", ("clerk", "none"))]
    schema = px.Schema(features, "credit", response=Response("probability", "bad"))
    equation = px.Linear(-0.25, [px.Term("debt", 0.015625, fill=48)], low=0, high=1)
    rules = [
        px.Rule([px.OneOf("job", ["none"])], equation, 400, 0.9),
        px.Rule([px.Interval("debt", low=50.5)], px.Defer(), 100),
        px.Rule([], px.Constant(0.125), 500, 0.8),
    ]
    return px.Theory(rules, schema, "Distiller")


def make_probability_rows():
    """Return rows below, on, between and above the bounds, with a missing value, and for the other rules."""
    return pd.DataFrame({"debt": [0, 16, 32, 80, 99, None, 70, 20], "job": ["none"] * 6 + ["clerk"] * 2})


def make_random_certified_theory(seed):
    """Return a random theory in which some rules defer and most equations have one or two bounds."""
    rng = random.Random(seed)
    theory = make_random_theory(seed)
    classes = theory.schema.classes
    rules = []
    for rule in theory.rules:
        low, high = sorted(rng.sample([-math.inf, -2.5, 0, 1e-7, 7.5, math.inf], 2))
        output = px.Defer() if rng.random() < 0.3 else rule.output.clip_to_range(low, high)
        risk = Risk(rng.choice(classes), rng.random(), rng.random(), 12.5) if classes else None
        fidelity = None if output.defers else rule.fidelity
        rules.append(replace(rule, output=output, fidelity=fidelity, risk=risk))
    response = Response("probability", rng.choice(classes), rng.random()) if classes else Response(output="a\nb")
    modified_theory = px.Theory(rules, replace(theory.schema, response=response))
    return attach_certificate(modified_theory, tolerance=None if classes else 0.1)
