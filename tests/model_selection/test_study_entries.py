import threading

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.model_selection import studies
from psyke_ext.model_selection.study_checkpoints import compute_fingerprint
from psyke_ext.model_selection.study_setup import StudyProtocol, select_split_rows

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
Y = pd.Series(np.where(X["a"] + X["b"] > 0.5, "bad", "good"))
OPTIONS = {"sizes": [40], "n_splits": 1, "n_samples": 300, "generators": ["kde"], "black_boxes": [LinearSVC()]}
TRAIN, TEST = select_split_rows(200, 40, 0, StudyProtocol(1, None, 1, None, 0))


def run_study(y=Y, **options):
    return px.study({"rows": (X, y)}, **OPTIONS | options)


def test_user_models_receive_original_columns_and_labels_of_training_rows_only():
    only_a = make_column_transformer(("passthrough", ["a"]))
    model = make_pipeline(only_a, LogisticRegression(class_weight={"bad": 9})).fit(X, Y)
    results = run_study(black_boxes={"mine": model, "wrong": LinearRegression()}).results.set_index("black_box")
    run = results.loc["mine"].iloc[0]
    expected = model.fit(X.iloc[TRAIN], Y[TRAIN]).score(X.iloc[TEST], Y[TEST])
    naive = np.mean(Y[TEST] == "good")
    assert run["plain_black_box_accuracy"] == pytest.approx(expected)
    assert run["accuracy"] == run["accuracy_gain"] == pytest.approx(run["plain_accuracy"] - naive)
    assert results.loc["wrong", "error"].str.contains("is a regressor").all()


def test_regression_has_columns_of_r2():
    y = X["a"] ** 3
    result = run_study(y, black_boxes=[LinearRegression()])
    run = result.results.iloc[0]
    predictions = LinearRegression().fit(X.iloc[TRAIN], y[TRAIN]).predict(X.iloc[TEST])
    assert run["plain_black_box_r2"] == pytest.approx(metrics.r2_score(y[TEST], predictions))
    naive = metrics.r2_score(y[TEST], np.full(160, y[TRAIN].mean()))
    assert run["accuracy"] == run["r2_gain"] == pytest.approx(run["plain_r2"] - naive)
    assert np.isnan(run["plain_accuracy"])


def test_parameter_variants_get_distinct_names():
    generators = ["kde(bandwidth=3)", px.make_generator("kde", bandwidth=3), "kde", KernelDensity(), KernelDensity()]
    result = run_study(
        generators=generators, white_boxes={"stump": DecisionTreeClassifier(max_depth=1), "tree": "cart"}
    )
    names = ["kde(bandwidth=3)", "KDE(bandwidth=3)", "kde", "KernelDensity", "KernelDensity #2"]
    assert set(result.means().index) == {"no", *names}
    assert len(result.wins()) == len(result.summary()) - 2 == 10
    fidelity = result.means("plain_fidelity")[40, "tree", "LinearSVC"]
    assert fidelity[names[0]] == fidelity[names[1]] != fidelity["kde"]
    assert result.means("size")[40, "stump", "LinearSVC"].max() == 2


def test_subgroup_targets_the_positive_class():
    boxes = {label: f"bi(positive={label}, max_features=1)" for label in ("bad", "good", "ugly")}
    runs = run_study(white_boxes=boxes).results.set_index("white_box")
    assert (runs.loc[["bad", "good"], "wracc"] > 0.05).all()
    assert runs.loc["ugly", "error"].str.contains(r"positive must be one of \['bad', 'good'\]").all()


def test_checkpoint_keys_depend_on_content_and_not_on_names(tmp_path, monkeypatch):
    pair_counts, run_trial = [], studies.run_trial
    monkeypatch.setattr(
        studies, "run_trial", lambda *arguments: pair_counts.append(len(arguments[4])) or run_trial(*arguments)
    )

    def resume_study(name, generator, strength):
        models = {"mine": LogisticRegression(alpha=strength)}
        return run_study(generators={name: generator}, black_boxes=models, checkpoint=tmp_path / "runs").results

    first = resume_study("wide", "kde(bandwidth=2)", 1)
    renamed = resume_study("other", px.make_generator("kde", bandwidth=2), 1)
    assert (pair_counts, renamed["generator"].tolist()) == ([2], ["no", "other"])
    assert renamed["fidelity"].equals(first["fidelity"])
    resume_study("wide", "kde(bandwidth=3)", 1)
    resume_study("wide", "kde(bandwidth=3)", 0.1)
    assert pair_counts == [2, 1, 2]


def test_fingerprint_depends_on_user_code():
    def fingerprint_version(factor):
        scope = {"__name__": "__main__"}
        exec(f"def helper(n): return n * {factor}\nclass Own:\n    def sample(self, n): return helper(n)", scope)
        return compute_fingerprint(scope["Own"](), "it")

    assert fingerprint_version(2) == fingerprint_version(2) != fingerprint_version(3)
    with pytest.raises(px.ParameterError, match="cannot be pickled"):
        compute_fingerprint(threading.Lock(), "it")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"black_boxes": [len]}, "refitted on each split"),
        ({"generators": {"no": "kde"}}, "names the baseline"),
        ({"generators": ["kde(width=1)"]}, "no parameter 'width'"),
        ({"white_boxes": []}, "must be one of"),
    ],
)
def test_invalid_entries_are_rejected_before_any_trial(options, message):
    with pytest.raises(px.ParameterError, match=message):
        run_study(**options)
