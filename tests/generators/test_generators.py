"""Each generator has a defining property, which is tested on all generators and must hold for it alone."""

import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

import psyke_ext as px
from psyke_ext.generators.registry import GENERATORS, resolve_generator
from tests.support.tables import make_mixed_table

RNG = np.random.default_rng(0)
CORRELATED = RNG.normal(size=(150, 2)) @ [[1, 0.9], [0, 0.3]] + np.repeat([[0, 0], [9, -5]], [100, 50], axis=0)
REAL = (CORRELATED - CORRELATED.mean(axis=0)) / CORRELATED.std(axis=0)
Y_TRUE = (REAL[:, 0] + RNG.normal(0, 0.15, 150) > -0.6).astype(int)
FOREST = RandomForestClassifier(5, max_depth=2, random_state=0).fit(REAL, Y_TRUE)
UNLABELED = RNG.normal(size=(70, 2))
LOW, HIGH, N_SAMPLES = REAL.min(axis=0), REAL.max(axis=0), 6000
NEIGHBORS = cdist(REAL, REAL).argsort(axis=1)[:, 1:]
SILVERMAN = 0.9 * np.minimum(1, stats.iqr(REAL, axis=0) / 1.349) / 150**0.2


def make_test_generator(name, unlabelled):
    parameters = {"ssl": {"unlabelled": unlabelled}, "gmm": {"max_components": 4}, "gmmal": {"max_components": 4}}
    return px.make_generator(name, **parameters.get(name, {}))


@cache
def get_sample(name):
    return make_test_generator(name, UNLABELED).fit(REAL, Y_TRUE, predictor=FOREST).sample(N_SAMPLES)


def has_same_distribution(rows, reference):
    """Run two-sample tests on the axes, the diagonals, and the distance to the real rows."""

    def compute_projections(points):
        return [*(points @ [[1, 0, 1, 1], [0, 1, 1, -1]]).T, cdist(points, REAL).min(axis=1)]

    pairs = zip(compute_projections(rows), compute_projections(np.clip(reference, LOW, HIGH)), strict=True)
    return (
        len(rows) == N_SAMPLES
        and min(stats.ks_2samp(a.round(9), b.round(9), method="asymp").pvalue for a, b in pairs) > 1e-4
    )


def sample_neighbor_pairs(rng, n_neighbors):
    source = rng.integers(150, size=N_SAMPLES)
    return REAL[source], REAL[NEIGHBORS[source, rng.integers(n_neighbors, size=N_SAMPLES)]]


def sample_mixture(covariance_types):
    fits = (
        GaussianMixture(k, covariance_type=s, random_state=0).fit(REAL) for s in covariance_types for k in range(1, 5)
    )
    return min(fits, key=lambda fit: fit.bic(REAL)).sample(N_SAMPLES)[0]


def sample_ball(rng):
    radius = np.sort(cdist(REAL, REAL))[:, 10].mean()
    square = rng.uniform(-radius, radius, (2 * N_SAMPLES, 2))
    return rng.choice(REAL, N_SAMPLES) + square[np.linalg.norm(square, axis=1) < radius][:N_SAMPLES]


def sample_smote(rng):
    source, neighbor = sample_neighbor_pairs(rng, 5)
    return source + rng.random((N_SAMPLES, 2)) * (neighbor - source)


def sample_munge(rng):
    source, neighbor = sample_neighbor_pairs(rng, 1)
    return np.where(rng.random((N_SAMPLES, 2)) < 0.5, rng.normal(neighbor, np.abs(source - neighbor) / 5), source)


def sample_leaves(rng):
    """Rejection-sample uniform rows that share a leaf with a real row."""
    pool, parts = rng.uniform(LOW, HIGH, (50_000, 2)), []
    for tree in FOREST.estimators_:
        reached = tree.apply(pool)
        parts += [rng.choice(pool[reached == leaf], 8) for leaf in tree.apply(REAL)]
    return np.concatenate(parts)


def are_in_neighbor_boxes(rows):
    corners = np.array([np.repeat(REAL, 5, axis=0), REAL[NEIGHBORS[:, :5].ravel()]])
    inside = (rows[:300, None] > corners.min(axis=0)) & (rows[:300, None] < corners.max(axis=0))
    return inside.all(axis=2).any(axis=1).all()


def are_on_lines_between_classes(rows):
    predictions = FOREST.predict(REAL)
    ones, zeros = REAL[predictions == 1], REAL[predictions == 0]
    slack = cdist(rows[:50], ones)[:, :, None] + cdist(rows[:50], zeros)[:, None] - cdist(ones, zeros)
    return slack.min(axis=(1, 2)).max() < 1e-12 and cdist(rows, REAL).min() > 0


def are_in_sparse_regions(rows):
    sparseness = np.sort(cdist(REAL, REAL))[:, 5]
    return sparseness[cdist(rows, REAL).argmin(axis=1)].mean() > 1.3 * sparseness.mean()


def sample_local(rng):
    """Perturb normal scores with the second moments of the offsets to 15 neighbors."""
    scores = stats.norm.ppf((stats.rankdata(REAL, axis=0) - 0.5) / 150)
    offsets = scores[cdist(scores, scores).argsort(axis=1)[:, 1:16]] - scores[:, None]
    perturbed = np.concatenate(
        [rng.multivariate_normal(s, o.T @ o / 15, 40) for s, o in zip(scores, offsets, strict=True)]
    )
    return np.column_stack(
        [np.quantile(x, p, method="hazen") for x, p in zip(REAL.T, stats.norm.cdf(perturbed.T), strict=True)]
    )


REFERENCES = {
    "local": sample_local,
    "unif": lambda rng: rng.uniform(LOW, HIGH, (N_SAMPLES, 2)),
    "norm": lambda rng: rng.normal(size=(N_SAMPLES, 2)),
    "gmm": lambda rng: sample_mixture(["full", "tied", "diag", "spherical"]),
    "gmmal": lambda rng: sample_mixture(["diag"]),
    "kdem": lambda rng: rng.normal(np.column_stack([rng.choice(column, N_SAMPLES) for column in REAL.T]), SILVERMAN),
    "kde": lambda rng: KernelDensity(bandwidth=SILVERMAN.mean()).fit(REAL).sample(N_SAMPLES, 0),
    "kdeb": sample_ball,
    "cmm": sample_leaves,
    "smote": sample_smote,
    "munge": sample_munge,
}
PROPERTIES = {
    "dummy": lambda rows: np.array_equal(rows, REAL),
    "rerx": lambda rows: np.array_equal(rows, REAL[FOREST.predict(REAL) == Y_TRUE]),
    "ssl": lambda rows: np.array_equal(rows, UNLABELED),
    "vva": are_on_lines_between_classes,
    "adasyn": lambda rows: are_in_neighbor_boxes(rows) and are_in_sparse_regions(rows),
}


@pytest.mark.parametrize("name", GENERATORS)
def test_a_defining_property_holds_for_its_generator_alone(name):
    reference = REFERENCES[name](np.random.default_rng(1)) if name in REFERENCES else None
    has_property = PROPERTIES.get(name, lambda rows: has_same_distribution(rows, reference))
    assert [other for other in GENERATORS if has_property(get_sample(other))] == [name]


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("columns", [slice(None), slice(3)], ids=["mixed", "no numbers"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_rows_are_valid_and_seeded(name, columns, task):
    X = make_mixed_table(120).iloc[:, columns]
    oracle = px.Oracle(lambda rows: rows["flag"].astype(int), task)
    rows, repeated_rows = (
        make_test_generator(name, make_mixed_table(seed=1)).fit(X, predictor=oracle).sample(400) for _ in range(2)
    )
    assert rows.equals(repeated_rows)
    assert 100 < len(rows) <= 400
    assert rows.dtypes.equals(X.dtypes)
    assert set(rows.columns[rows.isna().any()]) <= set(X.columns[X.isna().any()])
    assert set(rows["text"]) <= set(X["text"])
    assert "count" not in X or (rows["count"].isna().any() and rows["count"].dropna().between(0, 9).all())


def test_integer_valued_float_column_stays_integer_valued():
    rows = px.make_generator("kde").fit(pd.DataFrame({"n": np.arange(30.0), "same": 2.5})).sample(200)
    assert (rows["n"] % 1 == 0).all()
    assert (rows["same"] == 2.5).all()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: px.make_generator("gan"), "generator must be one of"),
        (lambda: px.make_generator("kde", width=1), "it has bandwidth"),
        (lambda: px.make_generator("vva").fit(REAL), "requires predictor or y"),
        (lambda: px.make_generator("kde").fit(REAL).sample(10**9), "n_rows must be at most 100,000,000 for 2 features"),
    ],
)
def test_invalid_arguments_are_rejected(action, message):
    with pytest.raises(px.ParameterError, match=message):
        action()


def make_encoded_table(dtype):
    """Return a complete one-hot group, one without its first category, a column of codes, and a number."""
    rng = np.random.default_rng(0)
    sizes = pd.get_dummies(rng.choice(["s", "m", "l"], 120, p=[0.7, 0.2, 0.1]), prefix="size", dtype=dtype)
    towns = pd.get_dummies(rng.choice(["a", "b", "c"], 120), prefix="town", dtype=dtype, drop_first=True)
    return pd.concat([sizes, towns], axis=1).assign(plan=rng.choice([1, 2, 3, 10], 120), x=rng.random(120))


def assert_valid_encoding(rows):
    assert set(rows.filter(like="size_").sum(axis=1)) == {1}
    assert set(rows.filter(like="town_").sum(axis=1)) == {0, 1}
    assert set(rows["plan"]) <= {1, 2, 3, 10}


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("dtype", [bool, int])
def test_one_hot_groups_and_codes_stay_valid(name, dtype):
    X = make_encoded_table(dtype)
    assert_valid_encoding(make_test_generator(name, X).fit(X, X["x"] > 0.5).sample(500))


def test_third_party_generator_gives_valid_rows():
    X = make_encoded_table(int)
    assert_valid_encoding(resolve_generator(KernelDensity(bandwidth=0.5)).fit(X).sample(500))


@pytest.mark.parametrize("dtype", [bool, int])
def test_unif_is_uniform_over_a_one_hot_group(dtype):
    rows = px.make_generator("unif").fit(make_encoded_table(dtype)).sample(3000)
    assert rows.filter(like="size_").mean().tolist() == pytest.approx([1 / 3] * 3, abs=0.04)


def test_a_polars_table_reaches_the_predictor_as_polars():
    def model(rows):
        return rows.select(pl.col("x") > 1).to_series()

    X = pl.DataFrame({"x": [0.5, 1.5, 2.5]})
    rows = px.make_generator("rerx").fit(X, [False, True, False], predictor=model).sample(3)
    assert rows["x"].tolist() == [0.5, 1.5]


def measure_peak_memory_ratio(name):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 100)))
    generator = px.make_generator(name).fit(X, X[0] > 0)
    tracemalloc.start()
    rows = generator.sample(10_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / rows.memory_usage().sum()


def test_peak_memory_is_under_three_times_the_sampled_rows():
    names = ["local", "kde", "kdeb", "kdem", "smote", "munge", "cmm", "vva", "unif", "norm"]
    # In a subprocess, since stopping tracemalloc can crash a thread of the JVM that other tests have started.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        peaks = dict(zip(names, process.map(measure_peak_memory_ratio, names), strict=True))
    assert {name: peak for name, peak in peaks.items() if peak >= 3} == {}
