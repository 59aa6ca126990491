from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import psyke_ext as px

X = np.arange(20.0).reshape(10, 2)


def get_first_column(rows):
    return rows[:, 0]


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_batches_keep_their_order_and_are_counted(n_jobs):
    oracle = px.Oracle(get_first_column, batch_size=4, n_jobs=n_jobs)
    assert oracle.predict(X).tolist() == X[:, 0].tolist()
    assert (oracle.n_calls, oracle.n_queries) == (3, 10)


def test_the_budget_is_never_exceeded():
    oracle = px.Oracle(get_first_column, max_queries=15)
    oracle.predict(X)
    with pytest.raises(px.OracleError, match="max_queries=15"):
        oracle.predict(X)
    assert oracle.n_queries == 10


def test_a_predictor_cannot_change_the_table():
    def overwrite_input(rows):
        rows[:] = 0
        return rows[:, 0]

    px.Oracle(overwrite_input).predict(table := X.copy())
    assert np.array_equal(table, X)


@pytest.mark.parametrize(("task", "classes"), [(None, (0, 1, 2)), ("regression", None)])
def test_the_task_can_be_given(task, classes):
    assert px.extract(px.Oracle(lambda rows: rows[:, 0].astype(int) % 3, task), X).schema.classes == classes


PEOPLE = pd.DataFrame({"id": [7, 3, 9, 1, 5], "age": [50, 10, 40, 20, 30], "job": list("babab")})
INDEXES = {
    "default": pd.RangeIndex(5),
    "shuffled": pd.Index([3, 0, 4, 2, 1]),
    "reversed": pd.RangeIndex(4, -1, -1),
    "text": pd.Index(list("vwxyz")),
    "levels": pd.MultiIndex.from_arrays([list("qqppp"), [1, 0, 2, 1, 0]]),
}
AGE_READERS = {
    "sorted": lambda rows: rows.sort_values("age")["age"],
    "frame": lambda rows: rows.sort_values("age")[["age"]],
    "sorted by index": lambda rows: rows.sort_index()["age"],
    "grouped": lambda rows: rows.groupby("job")["age"].apply(lambda ages: ages),
    "indexed by a column": lambda rows: rows.groupby("id")["age"].max(),
    "fresh index": lambda rows: pd.Series(rows["age"].to_numpy()),
    "looked up": lambda rows: pd.Series(range(100)).loc[rows["age"]],
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("reader", AGE_READERS)
def test_predictions_are_aligned_to_rows_by_their_index(reader, index):
    predictions = px.Oracle(AGE_READERS[reader]).predict(PEOPLE.set_axis(INDEXES[index]))
    assert predictions.tolist() == [50, 10, 40, 20, 30]


def test_a_frame_made_of_an_array_is_matched_too():
    assert px.Oracle(lambda rows: pd.DataFrame(rows)[0][::-1]).predict(X).tolist() == X[:, 0].tolist()


def test_a_duplicate_index_is_accepted_only_in_the_original_order():
    rows = PEOPLE.set_axis([0, 1, 0, 1, 2])
    assert px.Oracle(lambda rows: rows["age"]).predict(rows).tolist() == [50, 10, 40, 20, 30]
    with pytest.raises(px.OracleError, match="another order"):
        px.Oracle(AGE_READERS["sorted"]).predict(rows)


def predict_age_probabilities(rows):
    return pd.DataFrame({"young": 1 - rows["age"] / 64, "old": rows["age"] / 64}).sort_values("old")


def test_probabilities_are_matched_by_index_and_by_column_name():
    model = SimpleNamespace(predict=None, predict_proba=predict_age_probabilities, classes_=["old", "young"])
    assert px.Oracle(model).predict_proba(PEOPLE)[:, 0].tolist() == (PEOPLE["age"] / 64).tolist()


def test_a_frames_columns_name_the_classes():
    oracle = px.Oracle(predict_age_probabilities, batch_size=2)
    assert oracle.predict(PEOPLE).tolist() == ["old", "young", "old", "young", "young"]
    assert (oracle.declared_task(), oracle.declared_classes()) == ("classification", ("young", "old"))
    assert oracle.has_probabilities
    assert oracle.predict_proba(PEOPLE, ["old", "young"])[:, 0].tolist() == (PEOPLE["age"] / 64).tolist()


@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba", "decision_function"])
def test_a_scoring_method_predicts_as_its_model(method):
    model = LogisticRegression().fit(X, list("aaabbbbccc"))
    assert px.CART(getattr(model, method)).extract(X).predict(X).tolist() == model.predict(X).tolist()


def test_raw_scores_are_classes_with_a_warning_unless_the_task_is_given():
    def predict_logits(rows):
        return np.column_stack([rows[:, 0], 17 - rows[:, 0]])

    with pytest.warns(px.PsykeWarning, match="not probabilities"):
        assert px.Oracle(predict_logits).predict(X).tolist() == [1] * 5 + [0] * 5
    oracle = px.Oracle(predict_logits, "classification")
    assert oracle.predict(X).tolist() == [1] * 5 + [0] * 5
    assert not oracle.has_probabilities


def test_several_outputs_are_not_mistaken_for_classes():
    halves = np.column_stack([X[:, 0] > 9, X[:, 0] < 9]).astype(int)  # its rows sum to 1, as probabilities do
    regressor = DecisionTreeRegressor().fit(X, halves)
    classifier = DecisionTreeClassifier().fit(X, halves)
    for predictor in (regressor, regressor.predict, classifier, px.Oracle(lambda rows: rows, "regression")):
        with pytest.raises(px.OracleError, match="2 outputs"):
            px.Oracle.of(predictor).predict(X)


def make_random_predictor():
    rng = np.random.default_rng(0)
    return lambda rows: rng.random(len(rows)) < 0.5


def test_duplicate_rows_with_different_predictions_warn():
    with pytest.warns(px.PsykeWarning, match="not deterministic"):
        px.Oracle(make_random_predictor(), max_queries=20).predict(np.vstack([X, X]))


@pytest.mark.parametrize(
    "predictor", [make_random_predictor(), lambda rows: np.sort(rows[:, 0])], ids=["random", "sorting"]
)
def test_check_repeatable_detects_changed_predictions(predictor):
    oracle = px.Oracle(predictor)
    oracle.predict(X)
    with pytest.warns(px.PsykeWarning, match="not deterministic"):
        oracle.check_repeatable()
    assert (oracle.n_calls, oracle.n_queries) == (1, 10)


@pytest.mark.parametrize(("max_queries", "expected_sizes"), [(None, [100, 32]), (1000, [100])])
def test_check_repeatable_allows_rounding_and_respects_a_budget(max_queries, expected_sizes):
    sizes = []

    def predict_with_rounding_noise(rows):
        sizes.append(len(rows))
        return rows[:, 0] * (1 + 1e-8 * len(rows))

    oracle = px.Oracle(predict_with_rounding_noise, max_queries=max_queries)
    oracle.predict(np.arange(100.0).reshape(-1, 1))
    oracle.check_repeatable()
    assert sizes == expected_sizes
