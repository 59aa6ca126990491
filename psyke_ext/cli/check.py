"""psyke-ext check: prove or refute a statement about a theory, or about a model, for all rows."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from psyke_ext.cli.flags import MODEL_QUERY_FLAGS, reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import print_notice, write_table
from psyke_ext.cli.row_loading import load_optional_theory
from psyke_ext.cli.statements import StatementOptions
from psyke_ext.errors import ParameterError
from psyke_ext.rules.theory import Theory

_EXIT_STATUS_BY_VERDICT = {"proved": 0, "refuted": 1, "unknown": 3}  # 2 is a usage error


def run(args: Namespace) -> int:
    options = InputOptions.from_namespace(args)
    statement = StatementOptions.from_namespace(args)
    theory, args.data = load_optional_theory(args.theory, args.data, options)
    if args.model:
        return _check_model(theory, statement, options, args)
    assert theory is not None
    if args.data:
        raise ParameterError("DATA is for --model; a statement about the rules needs no rows")
    reject_flags(args, ["rule", "all_rules", "time_limit", "positive", *MODEL_QUERY_FLAGS], "without --model")
    verdict = theory.check(
        **statement.build_arguments(theory.schema, options.dialect), answered_only=args.answered_only
    )
    print(verdict.with_caveat("add DATA --model FILE"))
    _write_counterexample(verdict.counterexample, args.output)
    return 0 if verdict else 1


def _check_model(theory: Theory | None, statement: StatementOptions, options: InputOptions, args: Namespace) -> int:
    from psyke_ext.cli.model_context import ModelContext  # imports scikit-learn

    reject_flags(statement, ["answered_only"], "with --model, which predicts every row")
    if args.data is None:
        raise ParameterError("--model needs real rows, such as those it was trained on; give DATA after the theory")
    if theory is None:
        reject_flags(statement, ["rule", "all_rules"], "without a theory; give THEORY before DATA")
    statement.validate_rule_check()
    explainer = ModelContext(theory, args.data, options).build_explainer("give more in DATA")
    verdict = explainer.check(**statement.build_model_arguments(explainer.schema, options.dialect), theory=theory)
    print(verdict)
    _write_counterexample(verdict.counterexample, args.output)
    return _EXIT_STATUS_BY_VERDICT[verdict.verdict]


def _write_counterexample(rows: pd.DataFrame | None, path: Path | None) -> None:
    if path is None:
        return
    if rows is None:
        print_notice(f"There is no counterexample, so {path} is not written.")
    else:
        write_table(path, rows)
