"""psyke-ext predict: stream one prediction for each row of a table."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice, write_text
from psyke_ext.cli.row_loading import is_graph_path, read_row_chunks, read_rows
from psyke_ext.engines.prolog.engine import PROLOG_ENGINES, PrologEngine
from psyke_ext.io.writers import format_csv
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import NO_RULE
from psyke_ext.rules.theory import Theory

# The values of the column answered_by, and their descriptions in the summary.
_SOURCE_DESCRIPTIONS = {
    "rules": "answered by the rules",
    "model": "answered by the model",
    "deferred": "deferred, and left blank for the model (see --model)",
    "no rule": "matched by no rule",
}

type FallbackPredictor = Callable[[pd.DataFrame], np.ndarray]


def run(args: Namespace) -> None:
    options = InputOptions.from_namespace(args)
    theory = Theory.load(args.theory)
    if args.model:
        table, fallback_predictor = _load_rows_and_model(args.data, theory, options)
        writer = _PredictionWriter(theory, args, fallback_predictor)
        tables: Iterable[pd.DataFrame] = [table]
    else:
        reject_flags(args, ["positive"], "without --model")
        writer = _PredictionWriter(theory, args, fallback_predictor=None)
        tables = read_row_chunks(args.data, theory, options)
    write_text(args.output, writer.generate_csv_chunks(tables))
    if writer.shows_source:
        print_notice(writer.format_summary())


def _load_rows_and_model(path: Path, theory: Theory, options: InputOptions) -> tuple[pd.DataFrame, FallbackPredictor]:
    """Read the full table, since the form in which a model takes a column can depend on all its values."""
    from psyke_ext.cli.theory_inputs import build_theory_oracle, check_positive_flag  # imports scikit-learn
    from psyke_ext.evaluation.certification.hybrid import Hybrid
    from psyke_ext.io.models import to_model_input

    schema = theory.schema
    check_positive_flag(schema, options)
    model = options.model.load_model()
    used_features = [schema[name] for name in theory.features]
    table = read_rows(path, schema, options, model, keep_blank_rows=True, used_features=used_features)
    oracle = build_theory_oracle(theory, model, options, table)
    hybrid = Hybrid(oracle, theory)
    model = oracle.predictor
    to_model_input(model, table)  # fits the category codes on all rows, not only on the deferred ones
    return table, lambda rows: hybrid.predict(to_model_input(model, rows, is_first=False))


class _PredictionWriter:
    """A writer of CSV chunks that counts the source of each prediction."""

    def __init__(self, theory: Theory, args: Namespace, fallback_predictor: FallbackPredictor | None) -> None:
        self.theory = theory
        self.args = args
        self.fallback_predictor = fallback_predictor
        self.engine = _create_engine(theory, args)
        self.shows_source = theory.defers or fallback_predictor is not None
        self.source_counts: Counter[str] = Counter()

    def generate_csv_chunks(self, tables: Iterable[pd.DataFrame]) -> Iterator[str]:
        for index, table in enumerate(tables):
            yield format_csv(self._build_prediction_table(table), header=index == 0)

    def format_summary(self) -> str:
        parts = [
            f"{self.source_counts[source]:,} {description}"
            for source, description in _SOURCE_DESCRIPTIONS.items()
            if self.source_counts[source]
        ]
        return f"Of {format_count(self.source_counts.total(), 'row')}: {'; '.join(parts)}."

    def _build_prediction_table(self, table: pd.DataFrame) -> pd.DataFrame:
        predictions = self.engine.predict(table)
        is_uncovered = pd.isna(predictions)
        if self.fallback_predictor is not None and is_uncovered.any():
            predictions[is_uncovered] = self.fallback_predictor(table[is_uncovered])
        schema = self.theory.schema
        is_score = schema.response is not None and schema.response.is_score
        result = pd.DataFrame({schema.output_text if is_score else schema.target: predictions})
        add_column = partial(result.insert, allow_duplicates=True)

        if self.shows_source or self.args.show_rule:
            rule_indices = self.engine.apply(table)
            if self.args.show_rule:
                add_column(1, "rule", pd.Series(rule_indices + 1, dtype="Int64").mask(rule_indices == NO_RULE))
            if self.shows_source:
                add_column(1, "answered_by", self._record_sources(is_uncovered, rule_indices))
        if is_graph_path(self.args.data):
            add_column(0, "individual", table.index)
        return result

    def _record_sources(self, is_uncovered: np.ndarray, rule_indices: np.ndarray) -> list[str]:
        fallback = "model" if self.fallback_predictor else np.where(rule_indices == NO_RULE, "no rule", "deferred")
        sources = np.where(is_uncovered, fallback, "rules").tolist()
        self.source_counts.update(sources)
        return sources


def _create_engine(theory: Theory, args: Namespace) -> Any:
    """Return the --engine, which has `predict` and `apply`."""
    if args.engine == "python":
        return theory
    if args.engine in PROLOG_ENGINES:
        return PrologEngine(theory, args.engine, timeout=args.timeout)
    from psyke_ext.engines.owl_reasoner import OwlReasoner

    return OwlReasoner(theory, args.engine, timeout=args.timeout)
