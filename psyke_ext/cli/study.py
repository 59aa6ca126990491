"""psyke-ext study: run the PRELIM paper's experiment on the user's tables."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import write_plot, write_table
from psyke_ext.cli.parallel import configure_workers
from psyke_ext.cli.training_data import read_labeled_table
from psyke_ext.cli.value_parsing import apply_category_orders
from psyke_ext.errors import ParameterError
from psyke_ext.io.models import load_model
from psyke_ext.model_selection.default_models import infer_target_task
from psyke_ext.model_selection.studies import study
from psyke_ext.model_selection.study_setup import resolve_black_box
from psyke_ext.predictors.base import Adapter
from psyke_ext.rules.schema import Schema

_PARAMETER_NAMES = ("generators", "white_boxes", "sizes", "n_splits", "n_samples", "class_weight", "checkpoint")


def run(args: Namespace) -> None:
    # --model is repeatable here, and any one of its values selects the dialect for a model.
    options = InputOptions.from_namespace(Namespace(**vars(args) | {"model": next(iter(args.model), None)}))
    black_boxes = _load_black_boxes(args)
    tables = {str(path): _read_study_table(path, options) for path in args.data}
    _, last_target = tables[str(args.data[-1])]
    task = args.task or infer_target_task(last_target)
    parameters = {name: getattr(args, name) for name in _PARAMETER_NAMES if getattr(args, name) is not None}
    with configure_workers(args.jobs, args.scheduler):
        result = study(tables, black_boxes=black_boxes, task=task, random_state=args.seed, **parameters)
    print(result)
    if args.output:
        write_table(args.output, result.results)
    if args.plot:
        from psyke_ext.plotting.comparisons import compute_study_figure_size

        write_plot(args.plot, compute_study_figure_size(result.means()), lambda axes: result.plot(ax=axes))


def _load_black_boxes(args: Namespace) -> dict[str, Any]:
    """Return the models of --black-boxes and --model; by default, a random forest."""
    black_boxes = {name: name for name in args.black_boxes or ()}
    for path in args.model:
        model = load_model(path, args.trust)
        try:
            estimator = resolve_black_box(getattr(model, "model", model) if isinstance(model, Adapter) else model)
        except ParameterError as error:
            raise ParameterError(f"{path}: {error}") from error
        black_boxes[str(path)] = estimator
    return black_boxes or {"rf": "rf"}


def _read_study_table(path: Path, options: InputOptions) -> tuple[pd.DataFrame, pd.Series]:
    data = read_labeled_table(path, options)
    X = data.X.drop(columns=list(data.roles.ignore), errors="ignore")
    categorical: dict[str, Any] = {name: "category" for name in data.roles.categorical_names if name in X}
    orders = data.roles.ordered
    if orders:
        schema = apply_category_orders(Schema.infer(X, categorical=categorical), orders, X)
        ordered = [feature for feature in schema.features if feature.ordered]
        categorical |= {feature.name: pd.CategoricalDtype(feature.categories, ordered=True) for feature in ordered}
    return X.astype(categorical), data.y
