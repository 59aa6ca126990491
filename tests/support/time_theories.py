"""Random theories on every kind of time, and rows on and beside their thresholds."""

import math
import random

import numpy as np
import pandas as pd

import psyke_ext as px
from psyke_ext.rules.premises import flatten_conditions
from tests.support.theories import add_random_m_of_n

TIME_THRESHOLDS = {
    px.Feature("day", "date"): [-3000, 0, 19722.5, 19723, 40000],
    px.Feature("seen", "datetime"): [-1, 1_700_000_000, 1_700_000_001.5, 2**31 + 7],
    px.Feature("start", "time"): [0, 3599, 17 * 3600, 86_399],
    px.Feature("wait", "duration", unit="hours"): [0, 0.1, 1.5, 100],
    px.Feature("month", "period", unit="M"): [-1, 648, 649.5],
    px.Feature("quarter", "period", unit="Q-MAR"): [3, 216, 217],
    px.Feature("hour", "period", unit="h"): [5, 470_000, 470_001],
}


def make_random_time_theory(seed):
    """Return a theory in which each feature starts one rule, whose output is the rule's number."""
    rng = random.Random(seed)

    def make_condition(feature):
        low, high = sorted(rng.sample([-math.inf, *TIME_THRESHOLDS[feature], math.inf], 2))
        return px.Interval(feature.name, low, high, rng.random() < 0.3)

    features = rng.sample(list(TIME_THRESHOLDS), len(TIME_THRESHOLDS))
    rules = []
    for number, feature in enumerate(features, 1):
        rule = px.Rule([make_condition(feature), make_condition(rng.choice(features))], px.Constant(number))
        rules.append(add_random_m_of_n(rng, rule, [make_condition(other) for other in rng.sample(features, 3)]))
    return px.Theory(rules, px.Schema(features, "bonus"))


def make_time_rows(theory, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    conditions = [condition for rule in theory.rules for condition in flatten_conditions(rule.conditions)]
    columns = {}
    for feature in theory.schema.features:
        thresholds = [
            threshold
            for condition in conditions
            if condition.feature == feature.name
            for threshold in condition.thresholds
        ]
        step = 1 if feature.is_integral else 1 / 3600
        counts = [math.nan, *(threshold + offset for threshold in thresholds for offset in (-step, 0, step))]
        columns[feature.name] = feature.time_scale.decode_column(rng.choice(counts, n_rows))
    return pd.DataFrame(columns)
