import numpy as np
import pytest

from psyke_ext.data import binning

VALUES = np.append(np.random.default_rng(0).permutation(100) + 0.5, np.nan)


def test_threshold_belongs_to_the_lower_bin():
    values = np.array([10, np.nextafter(10, 11), 20, 21, np.nan])
    assert binning.compute_bin_indices(values, np.array([10.0, 20.0]), missing_index=-1).tolist() == [0, 1, 1, 2, -1]


def test_uniform_thresholds_have_no_rounding_noise():
    assert binning.compute_uniform_thresholds(np.array([0.1, np.nan, 0.5]), 4).tolist() == [0.2, 0.3, 0.4]


def test_quantile_thresholds_give_equal_bin_counts():
    assert binning.compute_quantile_thresholds(VALUES, 4).tolist() == [25, 50, 75]


def test_supervised_thresholds_lie_where_the_target_changes():
    assert binning.compute_supervised_thresholds(VALUES, (VALUES > 13) & (VALUES < 61), 3).tolist() == [13, 61]


@pytest.mark.parametrize("values", [np.array([3.0, 3.0]), np.array([np.nan, np.nan])])
def test_column_with_fewer_than_two_values_has_no_threshold(values):
    assert not len(binning.compute_uniform_thresholds(values, 4))
    assert not len(binning.compute_quantile_thresholds(values, 4))
    assert not len(binning.compute_supervised_thresholds(values, np.array([0, 1]), 4))
    assert not len(binning.compute_rounded_quantile_thresholds(values, 4, is_integer=True))


def test_rounded_threshold_never_equals_an_observed_fraction():
    values = np.arange(11) / 10
    thresholds = binning.compute_rounded_uniform_thresholds(values, 0, 1, 5, is_integer=False)
    assert not np.isin(thresholds, values).any()
    assert np.bincount(np.searchsorted(thresholds, values)).tolist() == [3, 2, 2, 2, 2]
