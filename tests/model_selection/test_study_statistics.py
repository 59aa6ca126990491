import numpy as np
import pandas as pd
import pytest
from scipy import stats

from psyke_ext.model_selection.study_results import Study, apply_holm_correction, estimate_mean
from psyke_ext.plotting.figures import create_offscreen_axes

CONFIGURATION = {"n_rows": 100, "black_box": "rf", "white_box": "cart", "n_test_rows": 400}


def build_study(scores):
    """Build a study from each generator's scores, of shape (n_datasets, n_splits)."""
    runs = [
        {**CONFIGURATION, "data": data, "split": split, "generator": name, "accuracy": score, "accuracy_gain": score}
        for name, table in scores.items()
        for (data, split), score in np.ndenumerate(table)
    ]
    return Study(pd.DataFrame(runs).assign(error=None))


def test_data_sets_are_the_observations_and_the_plot_marks_significant_results():
    base, noise, unchanged = np.random.default_rng(0).normal(0.2, 0.01, size=(3, 6, 4))
    study = build_study({"no": base, "$kde$": noise + 0.1, "unif": unchanged})
    row = study.summary().loc["$kde$"].iloc[0]
    expected = stats.ttest_rel(noise.mean(axis=1) + 0.1, base.mean(axis=1))
    assert (row["p_value"], row["p_adjusted"]) == pytest.approx((expected.pvalue, 2 * expected.pvalue))
    assert (row["lead_low"], row["lead_high"]) == pytest.approx(expected.confidence_interval())
    assert (row["low"], row["high"]) == pytest.approx(
        stats.ttest_1samp(noise.mean(axis=1) + 0.1, 0).confidence_interval()
    )
    assert "one mean for each data set" in str(study)

    axes = study.plot(ax=create_offscreen_axes((5, 4)))
    assert [text.get_text().endswith("*") for text in axes.texts] == [True, False, False]
    assert axes.get_title() == "Mean gain in accuracy, in points"
    assert "no generator" in axes.figure.axes[1].get_ylabel()


def test_one_data_set_gets_the_correction_of_nadeau_and_bengio():
    differences = np.array([[0.01, 0.03, 0.02, 0.06]])
    row = build_study({"no": 0 * differences, "kde": differences}).summary().loc["kde"].iloc[0]
    naive = stats.ttest_1samp(differences[0], 0).statistic
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(naive / np.sqrt(1 + 4 * 400 / 100), 3))


def test_one_split_gives_no_test():
    study = build_study({"no": [[0.1]], "kde": [[0.3]]})
    assert study.summary()[["low", "p_value"]].isna().all(axis=None)
    assert "need two splits" in str(study)


def test_holm_correction():
    adjusted = apply_holm_correction(pd.Series([0.01, 0.04, np.nan, 0.03, 0.005]))
    assert adjusted.tolist() == pytest.approx([0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True)


def test_shared_test_rows_keep_false_alarms_low_and_power_high():
    rng = np.random.default_rng(0)
    naive, corrected, detected = [], [], []
    for _ in range(150):
        values = rng.normal(0, 0.005) + rng.normal(0, 0.01, size=25)  # shared and per-split noise
        runs = pd.DataFrame({"data": "one", "value": values, "se": 0.005, "n_rows": 100, "n_test_rows": 10_000})
        naive.append(stats.ttest_1samp(values, 0).pvalue < 0.05)
        corrected.append(estimate_mean(runs).compute_p_value() < 0.05)
        detected.append(estimate_mean(runs.assign(value=values + 0.03)).compute_p_value() < 0.05)
    assert np.mean(corrected) <= 0.05 < 0.25 < np.mean(naive)
    assert np.mean(detected) > 0.9
