"""Temporal thresholds, for formats that compare timestamps instead of their numeric encoding."""

import math

import pandas as pd

from psyke_ext.errors import TheoryError
from psyke_ext.rules.features import Feature

SECONDS_PER_DAY = 86_400
_SUBSECOND_UNITS = ("ms", "us", "ns")


def is_timestamp_feature(feature: Feature) -> bool:
    """Return whether `feature` is a date, datetime, time of day or period (given as any timestamp within it)."""
    return feature.is_time and feature.is_integral


def compute_first_second_above(feature: Feature, threshold: float) -> int:
    """Return the first second whose encoding exceeds `threshold`, since 1970 or, for a time of day, midnight.

    `day > 2024-01-31` becomes "from 2024-02-01 00:00:00 on", which is correct for noon on the 31st too.
    """
    count = math.floor(threshold) + 1
    if feature.kind == "date":
        return count * SECONDS_PER_DAY
    if feature.kind != "period":
        return count
    if feature.unit in _SUBSECOND_UNITS:
        raise TheoryError(
            f"the periods of {feature.name!r} must be a second or longer in this format; got {feature.unit!r}"
        )
    start = pd.Period(ordinal=count, freq=feature.unit).asfreq("s", how="start")
    return int(start.ordinal)
