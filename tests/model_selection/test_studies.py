import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px
from psyke_ext.model_selection import studies
from psyke_ext.model_selection.study_setup import StudyProtocol, select_split_rows
from psyke_ext.plotting.figures import create_offscreen_axes
from tests.support.tables import make_mixed_table, make_uniform_table, predict_corner

OPTIONS = {"generators": ["kde", "unif"], "sizes": [40], "n_splits": 3, "n_samples": 1000, "n_candidates": 1}
OPTIONS["black_boxes"] = [KNeighborsClassifier(3)]  # much faster than a tuned forest
DATA = {"corner": (make_uniform_table("ab"), predict_corner(make_uniform_table("ab")))}


def test_training_sets_overlap_as_little_as_possible():
    splits = [select_split_rows(100, 20, split, StudyProtocol(5, None, 1, None, 0)) for split in range(5)]
    assert sorted(np.concatenate([train for train, _ in splits])) == list(range(100))
    assert all(sorted([*train, *test]) == list(range(100)) for train, test in splits)


def test_interrupted_study_resumes_without_repeating_trials(tmp_path, monkeypatch):
    started, run_trial = [], studies.run_trial

    def run_until_interrupted(data, size, split, *rest):
        started.append(split)
        if len(started) == 3:
            raise KeyboardInterrupt
        return run_trial(data, size, split, *rest)

    monkeypatch.setattr(studies, "run_trial", run_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        px.study(DATA, checkpoint=tmp_path / "runs", **OPTIONS)
    resumed = px.study(DATA, checkpoint=tmp_path / "runs", **OPTIONS)
    assert started == [0, 1, 2, 2]
    monkeypatch.undo()
    assert resumed.results.equals(px.study(DATA, n_jobs=2, **OPTIONS).results)

    accuracy = resumed.results.pivot(index="split", columns="generator", values="accuracy")
    assert resumed.wins().loc["kde", "wins"].item() == (accuracy["kde"] > accuracy["no"]).sum()
    assert resumed.wins().sum(axis=1).tolist() == [3, 3]
    assert f"{100 * accuracy['kde'].mean():.1f}" in [
        text.get_text().rstrip("*") for text in resumed.plot(ax=create_offscreen_axes((4, 4))).texts
    ]


def test_boosted_trees_subgroups_and_a_pair_that_cannot_run():
    X = make_mixed_table(200)
    options = {**OPTIONS, "generators": ["ssl"], "n_splits": 1, "black_boxes": ["bt"], "white_boxes": ["bi", "irep"]}
    study = px.study({"classes": (X, X["flag"]), "numbers": (X, X["single"])}, **options)
    runs = study.results.set_index(["data", "white_box", "generator"])
    assert runs.loc[("classes", "bi", "ssl"), "wracc"] == pytest.approx(0.25, abs=0.02)
    assert runs.loc[("classes", "irep", "ssl"), "balanced_accuracy"] == 0.5
    assert "IREP learns classes" in str(study)
    assert "IREP learns classes" in study._repr_html_()
    assert "<th>lead</th>" in study._repr_html_()


def test_study_accepts_dates_and_durations():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=80), "wait": pd.to_timedelta([5, 90] * 40, "min")})
    options = {**OPTIONS, "generators": ["smote"], "n_splits": 1, "black_boxes": ["bt"]}
    results = px.study({"waits": (X, X["wait"] > "1 hour")}, **options).results
    assert results["balanced_accuracy"].tolist() == [0.5, 0.5]
