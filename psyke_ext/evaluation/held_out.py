"""Recording the held-out fidelity of a theory in its provenance."""

import math
from dataclasses import replace

from psyke_ext.errors import ParameterError
from psyke_ext.evaluation.scores import Scores, evaluate
from psyke_ext.extractors.provenance import FUNCTION_MODEL_NAME, get_model_type_name
from psyke_ext.oracle import Oracle
from psyke_ext.rules.provenance import HeldOut, Provenance
from psyke_ext.rules.response import Response
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, TableLike

_FIDELITY_TOLERANCE = 1e-3  # of a rule's recorded fidelity


def evaluate_held_out(
    theory: Theory, X: TableLike, predictor: Predictor, sample_weight: ColumnLike | None = None
) -> Theory:
    """Implement `Theory.tested_on`, which documents the parameters."""
    provenance = theory.provenance or Provenance()
    oracle = Oracle.for_schema(predictor, theory.schema)
    model_type = get_model_type_name(oracle)
    # A function may wrap any model.
    if provenance.model not in ("", FUNCTION_MODEL_NAME, model_type) and model_type != FUNCTION_MODEL_NAME:
        raise ParameterError(
            f"the theory explains {provenance.model}, not {model_type}; use evaluate for another model"
        )
    response = theory.schema.response or Response()
    predicts_decision = oracle.cutoff is None and response.is_decided_by(oracle.declared_classes())
    if oracle.cutoff != response.cutoff and not predicts_decision:
        raise ParameterError(f"the theory explains {response}, but the oracle has the cutoff {oracle.cutoff}")

    scores = evaluate(theory, X, predictor=oracle, sample_weight=sample_weight)
    if is_scored_on_training_rows(scores, theory):
        raise ParameterError("X must be held out; it reproduces the training statistics of every rule")
    provenance = replace(provenance, model=provenance.model or model_type)
    return record_held_out_scores(replace(theory, provenance=provenance), scores)


def record_held_out_scores(theory: Theory, scores: Scores) -> Theory:
    """Return `theory` with the fidelity of `scores` in its provenance. The scores must be from held-out rows."""
    if scores.fidelity is None or not math.isfinite(scores.fidelity):
        return theory
    held_out = HeldOut(scores.fidelity, scores.n_rows, scores.coverage, scores.is_weighted)
    provenance = replace(theory.provenance or Provenance(), held_out=held_out)
    return replace(theory, provenance=provenance.bind_to_rules(theory.rules, theory.schema.response))


def is_scored_on_training_rows(scores: Scores, theory: Theory) -> bool:
    """Return whether `scores` reproduce the training statistics of every rule."""
    n_training_rows = theory.provenance.n_rows if theory.provenance else None
    if scores.n_rows != (n_training_rows or sum(rule.support or 0 for rule in theory.rules)):
        return False
    per_rule = scores.per_rule.reindex(columns=["rows", "fidelity"])  # fidelity is NaN without a predictor
    for rule, count, fidelity in zip(theory.rules, per_rule["rows"], per_rule["fidelity"], strict=True):
        if rule.support not in (None, count):
            return False
        if count and rule.fidelity is not None and abs(rule.fidelity - fidelity) > _FIDELITY_TOLERANCE:
            return False
    return True
