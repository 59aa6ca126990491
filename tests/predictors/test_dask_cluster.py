"""Extraction on a local Dask cluster of two processes."""

import os
import signal
from pathlib import Path

import joblib
import pytest
from distributed import Client, LocalCluster
from sklearn.tree import DecisionTreeClassifier

import psyke_ext as px
from psyke_ext.cli.main import main
from tests.support.tables import make_uniform_table, predict_corner


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def make_logging_model(directory, fatal_call=None):
    """Return a model that logs each unpickling and each call. Call number `fatal_call` kills its worker."""

    def log_event(name):
        with Path(directory, name).open("a") as file:
            file.write(f"{os.getpid()}\n")
        return len(Path(directory, name).read_text().split())

    class Model:
        def __init__(self):
            self.threshold = 0.5

        def __setstate__(self, state):
            vars(self).update(state)
            log_event("unpicklings")

        def predict(self, X):
            if fatal_call and log_event("calls") >= fatal_call and not Path(directory, "killed").exists():
                Path(directory, "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            log_event("workers")
            return (X["a"] * X["b"] > self.threshold / 2).to_numpy()

    return Model()


def test_the_model_is_sent_once_to_each_worker_and_results_equal_the_serial_ones(client, tmp_path):
    X = make_uniform_table()

    def run_extractions(model):
        theory = px.extract(px.Oracle(model, batch_size=2000), X)
        return theory, px.tune(px.CART, model, X).theory, px.compare(model, X, methods=["cart", "iter"]).theories

    model = make_logging_model(tmp_path)
    with joblib.parallel_config("dask"):
        cluster_results = run_extractions(model)
    workers = set(map(str, client.run(os.getpid).values()))
    assert set((tmp_path / "workers").read_text().split()) >= workers
    assert sorted(pid for pid in (tmp_path / "unpicklings").read_text().split() if pid in workers) == sorted(workers)
    assert cluster_results == run_extractions(model)


def test_the_commands_take_a_scheduler(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_uniform_table().assign(y=predict_corner).to_csv("t.csv", index=False)
    joblib.dump(DecisionTreeClassifier(random_state=0), "tree.joblib")  # tuning the default forest would take long
    for command in ("extract", "study --model tree.joblib --generators kde --sizes 50 --splits 2 --samples 500"):
        outputs = []
        for scheduler_flags in (["--scheduler", client.scheduler.address], []):
            assert main([*command.split(), "t.csv", "--target", "y", *scheduler_flags]) == 0
            outputs.append(capsys.readouterr().out)
        assert outputs[0] == outputs[1]
    task_count = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert (
        main(["compare", "t.csv", "--target", "y", "--methods", "cart", "--scheduler", client.scheduler.address]) == 0
    )
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > task_count


def test_a_killed_worker_does_not_change_the_result(client, tmp_path):
    model = make_logging_model(tmp_path, fatal_call=6)
    with joblib.parallel_config("dask"):
        theory = px.extract(px.Oracle(model, batch_size=1000), make_uniform_table())
    assert (tmp_path / "killed").exists()
    assert theory == px.extract(make_logging_model(tmp_path), make_uniform_table())
