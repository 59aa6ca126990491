"""psyke-ext refit: re-estimate a saved theory's outputs and statistics from a model and a table."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.model_inputs import get_model_input_names
from psyke_ext.cli.options import InputOptions, ResponseOptions
from psyke_ext.cli.outputs import OutputOptions, write_theory
from psyke_ext.cli.parallel import configure_workers
from psyke_ext.cli.row_loading import compute_positive_weight_mask
from psyke_ext.cli.theory_inputs import build_theory_oracle, check_positive_flag
from psyke_ext.cli.training_data import (
    TrainingInputs,
    describe_training_inputs,
    read_table_with_roles,
    read_training_inputs,
)
from psyke_ext.data.sampling_units import split_table
from psyke_ext.errors import ParameterError
from psyke_ext.evaluation.held_out import record_held_out_scores
from psyke_ext.io.models import to_model_input
from psyke_ext.oracle import Oracle
from psyke_ext.rules.encoding import Table
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory


def run(args: Namespace) -> None:
    outputs = OutputOptions.from_namespace(args)
    options = InputOptions.from_namespace(args)
    reject_flags(args, ["ignore"], "to a saved theory, whose conditions stay as they are")
    if not args.model and not args.target:
        raise ParameterError("give the --model that the rules explain, or a --target to train boosted trees on")
    old_theory = Theory.load(args.theory)
    check_positive_flag(old_theory.schema, options)
    inputs = (_read_labeled_inputs if args.target else _read_unlabeled_inputs)(args.data, old_theory, options)

    def select_rows(indices: np.ndarray) -> tuple[Table, pd.Series | None]:
        X, y = inputs.select_rows(indices)
        return X, y if args.target else None

    with configure_workers(args.jobs, args.scheduler):
        X, y = select_rows(inputs.train_indices)
        weights = inputs.select_weights(inputs.train_indices)
        theory = old_theory.refit(
            inputs.oracle, X, y, weights, keep_outputs=args.keep_outputs, min_support=args.min_support
        )
    scores_text = ""
    if len(inputs.test_indices):
        scores = theory.evaluate(
            *select_rows(inputs.test_indices),
            inputs.build_unlimited_oracle(),
            inputs.select_weights(inputs.test_indices),
        )
        theory = record_held_out_scores(theory, scores)
        scores_text = (
            f"\n\nScores on {format_count(len(inputs.test_indices), 'row')} held out from refitting:\n{scores}"
        )
    write_theory(theory, outputs)
    action = "Scored" if args.keep_outputs else "Refitted"
    print(f"{action} on {describe_training_inputs(inputs, options)}. Those are now its training rows.")
    print(f"{_describe_output_changes(old_theory, theory)}\n\n{theory}{scores_text}")


def _get_fitted_schema(theory: Theory) -> Schema | None:
    """Return the schema, or None for a theory that was never fitted, whose schema may lack the model's columns."""
    has_ranges = any(feature.low is not None for feature in theory.schema.features)
    return theory.schema if theory.provenance or theory.method or has_ranges else None


def _read_labeled_inputs(path: Path, theory: Theory, options: InputOptions) -> TrainingInputs:
    """Read and split the rows as `extract` does, with the theory's response in place of the response flags."""
    response = theory.schema.response
    if response and not response.side:
        positive = options.response.positive or response.positive
        score = response.score if response.is_score else None
        options = replace(options, response=ResponseOptions(response.cutoff, positive, score, response.output))
    inputs = read_training_inputs(path, options, theory, _get_fitted_schema(theory))
    if response and response.side:  # the oracle's options depend on whether the model predicts numbers or the outcome
        return replace(inputs, oracle=Oracle.for_schema(inputs.oracle, theory.schema))
    return inputs


def _read_unlabeled_inputs(path: Path, theory: Theory, options: InputOptions) -> TrainingInputs:
    model = options.model.load_model()
    theory_schema = _get_fitted_schema(theory)
    data = read_table_with_roles(path, options, model, theory_schema)
    columns = theory_schema.names if theory_schema else [name for name in data.X if name != theory.schema.target]
    X = data.X[get_model_input_names(model, data.X) or list(columns)]
    weights = None
    if data.weights is not None:
        has_weight = compute_positive_weight_mask(data.weights, data.y.isna(), path)
        X = X[has_weight]
        weights = data.weights[has_weight].to_numpy(float)
    train, test = split_table(X, theory.schema, options.holdout, np.random.default_rng(options.seed))
    oracle = build_theory_oracle(theory, model, options, X)
    return TrainingInputs(
        to_model_input(oracle.predictor, X), data.y, train, test, theory.schema, oracle, None, weights
    )


def _describe_output_changes(old_theory: Theory, new_theory: Theory) -> str:
    changes = [
        f"Rule {number} now concludes {after.output}, not {before.output}."
        for number, (before, after) in enumerate(zip(old_theory.rules, new_theory.rules, strict=True), 1)
        if before.output.canonical.plain != after.output.canonical.plain
    ]
    return "\n".join(changes) or "No output has changed."
