"""Each method as a pair of factories with the same parameters: ours, and PSyKE 1.0.4's. Each takes a `SplitCase`."""

from collections.abc import Callable
from typing import NamedTuple

from psyke import Clustering, Extractor
from psyke.extraction.hypercubic import FeatureRanker, Grid, HyperCube
from psyke.extraction.hypercubic.strategy import AdaptiveStrategy
from psyke.utils import Target

import psyke_ext as px

LEVELS = [(0.7, 2)]
GRID_PARAMETERS = {"min_examples": 50, "threshold": 0.1}
CLUSTERING_PARAMETERS = {"depth": 3, "error_threshold": 0.1, "gauss_components": 3}
NEIGHBOR_PARAMETERS = {"k": 5, "patience": 15, "close_to_center": True}
GENETIC_PARAMETERS = {"sigmas": [0.1, 0.1], "max_slices": 2, "n_gen": 10, "n_pop": 20}


class MethodPair(NamedTuple):
    make_psyke_ext: Callable
    make_psyke: Callable
    supports_classification: bool = True  # in PSyKE
    supports_regression: bool = True
    is_clustering: bool = False


def _get_output_type(split):
    return Target.CONSTANT if split.is_regression else Target.CLASSIFICATION


def _rank_features(split):
    return FeatureRanker(split.train.columns).fit(split.model, split.train).rankings()


def _select_top_features(split):
    """Select the features that GInGER splits: the two that PSyKE ranks highest."""
    return [name for name, _ in sorted(_rank_features(split), key=lambda rank: -rank[1])[:2]]


def _make_psyke_hex(split):
    grid = Grid(2, AdaptiveStrategy(_rank_features(split), LEVELS))
    return Extractor.hex(split.model, grid, output=_get_output_type(split), seed=split.seed, **GRID_PARAMETERS)


def _make_psyke_ginger(split):
    scoring = {"metric": "R2" if split.is_regression else "ACC", "output": _get_output_type(split)}
    return Extractor.ginger(split.model, _select_top_features(split), seed=split.seed, **scoring, **GENETIC_PARAMETERS)


def _make_psyke_ext_cosmik(split):
    return px.COSMiK(split.model, max_components=4, **NEIGHBOR_PARAMETERS)


def _make_psyke_cosmik(split):
    return Extractor.cosmik(split.model, max_components=4, seed=split.seed, **NEIGHBOR_PARAMETERS)


def _make_patched_psyke_cosmik(split):
    """Patch PSyKE's COSMiK, which fails on any cube since it reads the surrounding cube before creating it."""
    cosmik = _make_psyke_cosmik(split)
    cosmik._surrounding = HyperCube.create_surrounding_cube(split.train.assign(target=split.y))
    return cosmik


PAIRS = {
    "HEx": MethodPair(
        lambda split: px.HEx(split.model, depth=2, strategy=px.Adaptive(LEVELS), **GRID_PARAMETERS), _make_psyke_hex
    ),
    "GInGER": MethodPair(
        lambda split: px.GInGER(split.model, features=_select_top_features(split), **GENETIC_PARAMETERS),
        _make_psyke_ginger,
    ),
    "CReEPy": MethodPair(
        lambda split: px.CReEPy(split.model, clustering="exact", **CLUSTERING_PARAMETERS),
        lambda split: Extractor.creepy(split.model, Clustering.exact, seed=split.seed, **CLUSTERING_PARAMETERS),
    ),
    "DiViNE": MethodPair(
        lambda split: px.DiViNE(split.model, **NEIGHBOR_PARAMETERS),
        lambda split: Extractor.divine(split.model, seed=split.seed, **NEIGHBOR_PARAMETERS),
        supports_regression=False,
    ),
    "COSMiK": MethodPair(_make_psyke_ext_cosmik, _make_psyke_cosmik, supports_classification=False),
    "COSMiK-mended": MethodPair(_make_psyke_ext_cosmik, _make_patched_psyke_cosmik, supports_classification=False),
    "ExACT": MethodPair(
        lambda split: px.ExACT(**CLUSTERING_PARAMETERS),
        lambda split: Clustering.exact(output=Target.CLASSIFICATION, seed=split.seed, **CLUSTERING_PARAMETERS),
        is_clustering=True,
    ),
    "CREAM": MethodPair(
        lambda split: px.CREAM(**CLUSTERING_PARAMETERS),
        lambda split: Clustering.cream(output=Target.CLASSIFICATION, seed=split.seed, **CLUSTERING_PARAMETERS),
        is_clustering=True,
    ),
}
