"""`study`: the experiment of the PRELIM paper, which compares generators on any data sets.

A study has a *trial* for each data set, training size, split and black box. A trial tunes the black box, and makes a
*run* for each pair of a generator and a white box. Runs that the checkpoint already holds are skipped.
"""

import copy
import logging
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from os import PathLike
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from psyke_ext.errors import ParameterError, PsykeError
from psyke_ext.extractors.prelim import PRELIM
from psyke_ext.extractors.white_boxes.base import WhiteBox
from psyke_ext.extractors.white_boxes.registry import resolve_white_box
from psyke_ext.generators.existing import SSL
from psyke_ext.generators.registry import GENERATORS, resolve_generator
from psyke_ext.model_selection.study_checkpoints import RunRecord, StudyCheckpoint, open_checkpoint
from psyke_ext.model_selection.study_results import RESULT_COLUMNS, RunPredictions, Study, score_run
from psyke_ext.model_selection.study_setup import (
    MIN_SPLIT_ROWS,
    NO_GENERATOR,
    StudyDataset,
    StudyEntry,
    StudyProtocol,
    build_black_box_search,
    build_entries,
    resolve_black_box,
    select_split_rows,
    train_black_box,
)
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.rules.encoding import take_rows
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import Choice, IntegerRange, validate_attributes

type _EntryPair = tuple[StudyEntry, StudyEntry]  # a generator and a white box

_CONSTRAINTS = {
    "n_splits": IntegerRange(),
    "n_samples": IntegerRange(optional=True),
    "n_candidates": IntegerRange(),
    "class_weight": Choice((None, "balanced")),
}
_SSL_ROWS = 10_000  # labeled and unlabeled together

type RunFilter = Callable[[str, str, str], bool]

log = logging.getLogger(__name__)


def run_trial(
    data: StudyDataset, size: int, split: int, black_box: Any, pairs: Sequence[_EntryPair], protocol: StudyProtocol
) -> list[dict[str, Any]]:
    """Return the scores of each pair of a generator and a white box, or its error message if it fails."""
    train, test = select_split_rows(len(data.y), size, split, protocol)
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn")  # a small fold often lacks a rare class
        try:
            oracle = train_black_box(black_box, data, train, protocol)
            predictions = oracle.predict(data.X)
        except PsykeError as error:
            return [{**_get_pair_keys(pair), "error": str(error)} for pair in pairs]
        trial = _StudyTrial(data, train, test, oracle, predictions, protocol, protocol.seed + split)
        return [{**_get_pair_keys(pair), **trial.run_pair(pair[0].value, pair[1].value)} for pair in pairs]


def _get_pair_keys(pair: _EntryPair) -> dict[str, str]:
    generator, white_box = pair
    return {"generator": generator.key, "white_box": white_box.key}


@dataclass
class _StudyTrial:
    """One split with its black box. `train` and `test` index `data`; `black_box_predictions` has all its rows."""

    data: StudyDataset
    train: np.ndarray
    test: np.ndarray
    oracle: Oracle
    black_box_predictions: np.ndarray
    protocol: StudyProtocol
    seed: int

    def run_pair(self, generator: Any, white_box: WhiteBox) -> dict[str, Any]:
        unlabeled_rows, test = np.split(self.test, [self._count_unlabeled_rows(generator)])
        try:
            extractor = PRELIM(
                self.oracle,
                generator=generator,
                white_box=self._adapt_white_box(white_box),
                n_samples=self._count_generated_rows(white_box),
                unlabelled=take_rows(self.data.X, unlabeled_rows) if len(unlabeled_rows) else None,
                class_weight=self.protocol.class_weight,
                schema=self.data.schema,
                random_state=self.seed,
            )
            theory = extractor.extract(take_rows(self.data.X, self.train), self.data.y[self.train])
            return self._score_theory(theory, test, white_box)
        except PsykeError as error:
            return {"error": str(error)}

    def _adapt_white_box(self, white_box: WhiteBox) -> WhiteBox:
        """Return a copy, so that runs share no state, with `positive` converted to a class index."""
        from psyke_ext.extractors.white_boxes.subgroups import BI, PRIM  # loads numba

        if isinstance(white_box, PRIM | BI) and white_box.cutoff is not None:
            raise ParameterError("a white box's cutoff must be None in a study; pass y >= cutoff as y instead")
        white_box = copy.deepcopy(white_box)
        if isinstance(white_box, PRIM | BI) and white_box.positive is not None and self.data.has_classes:
            white_box.positive = self.data.get_class_index(white_box.positive)
        return white_box

    def _count_unlabeled_rows(self, generator: Any) -> int:
        """Return the number of test rows that ssl uses as unlabeled data and is not scored on; at most half."""
        if not isinstance(generator, SSL) or generator.unlabelled is not None:
            return 0
        n_required = max(_SSL_ROWS - len(self.train), 1)
        return min(n_required, len(self.test) // 2)

    def _count_generated_rows(self, white_box: WhiteBox) -> int:
        """Return the number of rows that fills the white box's sample size, and at least the number of real rows."""
        n_real = len(self.train)
        n_total = white_box.default_samples
        if self.protocol.n_samples is not None:
            n_total = min(n_total, self.protocol.n_samples)
        return max(n_total - n_real, n_real)

    def _score_theory(self, theory: Theory, test: np.ndarray, white_box: WhiteBox) -> dict[str, Any]:
        from psyke_ext.extractors.white_boxes.subgroups import BI, PRIM  # loads numba

        X = take_rows(self.data.X, test)
        y = self.data.y[test]
        rows = RunPredictions(y, theory.predict(X), self.black_box_predictions[test])
        size = len(theory.rules)
        if isinstance(white_box, PRIM | BI):
            subgroup = theory.rules[0]
            if self.data.has_classes:
                targets = y == subgroup.output.plain
            else:
                targets = (-y if white_box.positive == "low" else y) / (y.std() or 1)
            rows = rows._replace(is_inside=theory.apply(X) == 0, targets=targets)
            size = len(subgroup.features)
        scores = score_run(rows, self.data.y[self.train], self.data.has_classes)
        return {**scores, "size": size, "n_test_rows": len(test)}


class _StudyTask(NamedTuple):
    """The arguments of one trial. In a tuple, the data is sent with the task, and so outlives a Dask worker."""

    key: str  # in a checkpoint
    data_name: str
    data: StudyDataset
    size: int
    split: int
    black_box: StudyEntry
    pairs: list[_EntryPair]
    protocol: StudyProtocol


def study(
    data: Mapping[str, tuple[Any, Any]],
    *,
    generators: Sequence[Any] | Mapping[str, Any] = tuple(GENERATORS),
    white_boxes: Sequence[Any] | Mapping[str, Any] = ("cart",),
    black_boxes: Sequence[Any] | Mapping[str, Any] = ("rf",),
    sizes: Sequence[int] = (100, 400),
    n_splits: int = 25,
    n_samples: int | None = None,
    n_candidates: int = 10,
    class_weight: str | None = None,
    task: Task | None = None,
    only: RunFilter | None = None,
    checkpoint: str | PathLike[str] | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
) -> Study:
    """Train on a few rows of each data set, test on the rest, and compare each generator with none.

    Parameters
    ----------
    data : mapping of a name to (X, y)
    generators : sequence, or mapping of names, optional
        Names that `make_generator` takes, strings such as "kde(bandwidth=0.3)", or objects with `fit` and `sample`. By
        default, all names. A mapping sets their names in the tables.
    white_boxes : sequence, or mapping of names, default=("cart",)
        Likewise for `make_white_box`; or scikit-learn decision trees, or objects with `learn`.
    black_boxes : sequence, or mapping of names, default=("rf",)
        "rf" is a tuned random forest, and "bt" XGBoost's boosted trees. Your own estimator is cloned and trained on
        each split, with your columns. A `random_state` of None is set.
    sizes : sequence of int, default=(100, 400)
        The numbers of training rows.
    n_splits : int, default=25
        The training sets for each data set and size.
    n_samples : int, optional
        The maximum number of rows that a white box learns from.
    n_candidates : int, default=10
        The number of random candidates over which boosted trees are tuned.
    class_weight : {None, "balanced"}
        Applies to the black boxes and the white boxes.
    task : {"classification", "regression"}, optional
        By default, it is inferred from each `y`.
    only : function of (generator, white_box, black_box), optional
        Whether to run that combination. It gets their names.
    checkpoint : path, optional
        An SQLite file that keeps each finished split. A later call with the same arguments runs only the rest.
        A model, generator or white box that has changed runs again.
    n_jobs : int, optional
        Splits to run at once, through joblib.
    random_state : int, default=0

    Returns
    -------
    Study

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"age": [10, 15, 30, 45] * 10})
    >>> data = {"adults": (X, X["age"] >= 18)}
    >>> study = px.study(data, generators=["kde"], sizes=[20], n_splits=1, n_samples=100)
    >>> study.results["generator"].tolist()
    ['no', 'kde']
    """
    has_checkpoint = bool(checkpoint)
    generator_entries = build_entries("generator", generators, resolve_generator, has_checkpoint)
    white_box_entries = build_entries("white_box", white_boxes, resolve_white_box, has_checkpoint)
    models = build_entries("black_box", black_boxes, resolve_black_box, has_checkpoint)
    for size in sizes or [0]:  # an empty sequence gets the same error
        IntegerRange(MIN_SPLIT_ROWS).validate("each of sizes", size)
    IntegerRange(0).validate("random_state", random_state)
    protocol = StudyProtocol(n_splits, n_samples, n_candidates, class_weight, random_state)
    validate_attributes(_CONSTRAINTS, protocol)

    datasets = {name: StudyDataset.from_table(name, X, y, max(sizes), task) for name, (X, y) in data.items()}
    _validate_study(datasets.values(), models, protocol)
    pairs = {model.name: _select_pairs(generator_entries, white_box_entries, model, only) for model in models}
    tasks = _plan_tasks(datasets, sizes, models, pairs, protocol)
    with open_checkpoint(checkpoint) as checkpoint_store:
        _run_pending_tasks(tasks, checkpoint_store, n_jobs)
        return Study(_collect_results(tasks, checkpoint_store))


def _validate_study(
    datasets: Collection[StudyDataset], black_boxes: Sequence[StudyEntry], protocol: StudyProtocol
) -> None:
    if not datasets:
        raise ParameterError("data must hold at least one data set; got none")
    if protocol.class_weight and not all(data.has_classes for data in datasets):
        raise ParameterError(f"class_weight must be None for regression data; got {protocol.class_weight!r}")
    for black_box, data in product(black_boxes, datasets):
        if isinstance(black_box.value, str):
            build_black_box_search(black_box.value, data, protocol)  # fails now if XGBoost is absent


def _select_pairs(
    generators: list[StudyEntry], white_boxes: list[StudyEntry], black_box: StudyEntry, only: RunFilter | None
) -> list[_EntryPair]:
    """Return the pairs to run with `black_box`, preceded by the baseline of each of their white boxes."""
    selected = []
    for white_box, generator in product(white_boxes, generators):
        if only is None or only(generator.name, white_box.name, black_box.name):
            selected.append((generator, white_box))
    baselines = {white_box.name: (NO_GENERATOR, white_box) for _, white_box in selected}
    return [*baselines.values(), *selected]


def _plan_tasks(
    datasets: Mapping[str, StudyDataset],
    sizes: Sequence[int],
    black_boxes: list[StudyEntry],
    pairs: Mapping[str, list[_EntryPair]],
    protocol: StudyProtocol,
) -> list[_StudyTask]:
    """Return the tasks, ordered by split. `pairs` maps each black box name to the pairs to run."""
    digests = {name: _hash_dataset(data, protocol) for name, data in datasets.items()}
    tasks = {}
    for split, name, size, black_box in product(range(protocol.n_splits), datasets, sizes, black_boxes):
        key = f"{digests[name]} {size} {split} {black_box.key}"
        task = _StudyTask(key, name, datasets[name], size, split, black_box, pairs[black_box.name], protocol)
        tasks[key, black_box.name] = task  # deduplicates data sets, since a copy is not independent
    return list(tasks.values())


def _hash_dataset(data: StudyDataset, protocol: StudyProtocol) -> str:
    return str(joblib.hash((data.X, data.y, data.labels, repr(data.frame_dtypes), repr(protocol))))


def _build_run_key(task: _StudyTask, pair: _EntryPair) -> tuple[str, str, str]:
    generator, white_box = pair
    return task.key, generator.key, white_box.key


def _run_pending_tasks(tasks: list[_StudyTask], checkpoint_store: StudyCheckpoint, n_jobs: int | None) -> None:
    saved_runs = checkpoint_store.load_runs()
    jobs = []
    for task in tasks:
        missing_pairs = [pair for pair in task.pairs if _build_run_key(task, pair) not in saved_runs]
        if missing_pairs:
            jobs.append(joblib.delayed(_run_study_task)(task._replace(pairs=missing_pairs)))
    n_done = len(tasks) - len(jobs)
    for key, runs in joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)(jobs):
        checkpoint_store.save_runs(key, runs)
        n_done += 1
        log.info("%s of %s splits are done", f"{n_done:,}", f"{len(tasks):,}")


def _run_study_task(task: _StudyTask) -> tuple[str, list[RunRecord]]:
    runs = run_trial(task.data, task.size, task.split, task.black_box.value, task.pairs, task.protocol)
    return task.key, runs


def _collect_results(tasks: list[_StudyTask], checkpoint_store: StudyCheckpoint) -> pd.DataFrame:
    runs = checkpoint_store.load_runs()
    rows = []
    for task in tasks:
        configuration = {"data": task.data_name, "n_rows": task.size, "split": task.split}
        for generator, white_box in task.pairs:
            names = {"black_box": task.black_box.name, "generator": generator.name, "white_box": white_box.name}
            rows.append({**runs[_build_run_key(task, (generator, white_box))], **configuration, **names})
    return pd.DataFrame(rows).reindex(columns=RESULT_COLUMNS)
