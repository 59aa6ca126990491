"""Options of the HTML report, including the --checks file, which has one `psyke-ext check` on each line."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, override

from psyke_ext.cli import flags
from psyke_ext.cli.flags import reject_flags
from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.outputs import is_html_path
from psyke_ext.cli.statements import StatementOptions
from psyke_ext.cli.value_parsing import resolve_feature
from psyke_ext.errors import ParameterError, PsykeError
from psyke_ext.io.dialect import TableDialect
from psyke_ext.reasoning.statements import Statement
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory

if TYPE_CHECKING:
    from psyke_ext.cli.training_data import TrainingInputs
    from psyke_ext.explainer.explainer import Explainer


class _CheckLineParser(ArgumentParser):
    @override
    def error(self, message: str) -> NoReturn:
        raise ParameterError(message)


class CheckFile:
    """A --checks file, parsed eagerly so that an invalid line is rejected before extraction."""

    def __init__(self, path: Path, dialect: TableDialect) -> None:
        self.path = path
        self.dialect = dialect
        parser = _CheckLineParser(allow_abbrev=False, add_help=False)
        flags.add_statement(parser)
        flags.add_time_limit(parser)
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ParameterError(f"{path}: the file is not valid UTF-8") from None
        self.statements: dict[int, StatementOptions] = {}  # by line number
        for line_number, line in enumerate(text.split("\n"), 1):
            with self._add_line_to_errors(line_number):
                if arguments := _split_arguments(line):
                    args = parser.parse_args(arguments)
                    flags.validate_flag_values(args)
                    self.statements[line_number] = StatementOptions.from_namespace(args)
        if not self.statements:
            raise ParameterError(f"{path}: it holds no check; write one on each line, such as --ignores sex")

    @contextmanager
    def _add_line_to_errors(self, line_number: int) -> Iterator[None]:
        try:
            yield
        except PsykeError as error:
            raise ParameterError(f"{self.path}, line {line_number}: {error}") from None

    def check_compatibility(self, schema: Schema, has_model: bool) -> None:
        """Raise ParameterError if a line names an unknown column or class, or requires an absent model."""
        for line_number, statement in self.statements.items():
            with self._add_line_to_errors(line_number):
                if statement.is_rule_check:
                    if not has_model:
                        raise ParameterError(
                            "--rule and --all-rules are about the model, so they need DATA and --model"
                        )
                    statement.validate_rule_check()
                    continue
                arguments = statement.build_arguments(schema, self.dialect)
                Statement.from_arguments(schema, **arguments, answered_only=statement.answered_only)
                # Checking any theory rejects unsatisfiable conditions.
                Theory((Rule((), Defer()),), schema).check(arguments["when"], then=Defer())

    def run_checks(self, theory: Theory, explainer: Explainer | None) -> list[Any]:
        """Return each line's verdict on the theory and then on the model, where the line applies to them."""
        verdicts: list[Any] = []
        for line_number, statement in self.statements.items():
            with self._add_line_to_errors(line_number):
                arguments = statement.build_arguments(theory.schema, self.dialect)
                if not statement.is_rule_check:
                    verdicts.append(theory.check(**arguments, answered_only=statement.answered_only))
                if explainer is None or statement.answered_only or isinstance(arguments.get("then"), Defer):
                    continue
                verdicts.append(
                    explainer.check(**statement.build_model_arguments(theory.schema, self.dialect), theory=theory)
                )
        return verdicts


def _split_arguments(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise ParameterError(str(error).lower()) from None


@dataclass(frozen=True)
class ReportOptions:
    """The report's flags, with their files loaded. Inputs have names but no paths, since a report is shared."""

    model_name: str | None
    data_name: str | None
    show_rows: bool
    fixed: Sequence[str]
    check_file: CheckFile | None
    baseline_theory: Theory | None
    seed: int

    @classmethod
    def from_namespace(cls, args: Namespace, options: InputOptions) -> Self:
        checks_path = getattr(args, "checks", None)
        baseline_path = getattr(args, "older", None)
        if baseline_path is None and any(map(is_html_path, args.output)):
            baseline_path = getattr(args, "start_from", None)
        return cls(
            model_name=options.model.path.name if options.model.path else None,
            data_name=args.data.name if args.data else None,
            show_rows=args.show_rows,
            fixed=getattr(args, "fixed", ()),
            check_file=CheckFile(checks_path, options.dialect) if checks_path else None,
            baseline_theory=Theory.load(baseline_path) if baseline_path else None,
            seed=options.seed,
        )

    def check_compatibility(self, schema: Schema, has_model: bool) -> None:
        """Raise an error if an option is incompatible with the features or classes of `schema`."""
        if not has_model:
            reject_flags(self, ["fixed"], "without DATA and --model, which the example cases need")
        self._resolve_fixed_features(schema)
        if self.check_file:
            self.check_file.check_compatibility(schema, has_model)
        if self.baseline_theory and (self.baseline_theory.schema.classes is None) != (schema.classes is None):
            raise ParameterError("of the older theory and this one, one gives classes and the other numbers")

    def check_input_compatibility(self, inputs: TrainingInputs) -> None:
        """Call `check_compatibility` before extraction, with the classes that the model predicts."""
        schema = inputs.schema
        if self.check_file or self.baseline_theory:
            from psyke_ext.data.dataset import Dataset  # imports scikit-learn

            data = Dataset.from_table(*inputs.select_rows(inputs.train_indices), schema)
            schema = data.label_rows(data.build_oracle(inputs.build_unlimited_oracle())).schema
        self.check_compatibility(schema, has_model=True)

    def _resolve_fixed_features(self, schema: Schema) -> list[str]:
        return [resolve_feature(schema, name).name for name in self.fixed]

    def build_parameters(
        self, theory: Theory, oracle: Any = None, real_rows: Any = None, row_count: int | None = None
    ) -> dict[str, Any]:
        """Run the checks, and return the keyword arguments of `to_html`.

        `row_count` is the size of DATA, for a report whose statistics come from other rows or from a subset.
        """
        verdicts = []
        if self.check_file:
            from psyke_ext.explainer.explainer import build_explainer_for_schema  # imports scikit-learn

            explainer = (
                None if oracle is None else build_explainer_for_schema(theory.schema, oracle, real_rows, self.seed)
            )
            verdicts = self.check_file.run_checks(theory, explainer)
        data_name = self.data_name if row_count is None else f"{self.data_name}, with {format_count(row_count, 'row')}"
        return {
            "model_name": self.model_name,
            "data_name": data_name,
            "show_rows": self.show_rows,
            "fixed": self._resolve_fixed_features(theory.schema),
            "checks": verdicts,
            "older": self.baseline_theory,
        }
