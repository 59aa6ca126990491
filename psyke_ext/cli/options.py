"""Typed options for the flags that say how to read a command's inputs.

A command parses them once, and shared code takes them in place of the `Namespace`. A field has the name of its flag,
and keeps its default in a command that lacks the flag.
"""

import shlex
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from psyke_ext.cli.flags import reject_flags
from psyke_ext.errors import ParameterError
from psyke_ext.io.dialect import DEFAULT_MISSING_MARKERS, PANDAS_MISSING_MARKERS, TableDialect


@dataclass(frozen=True)
class FlagGroup:
    """Base class of the options whose fields are the flags of the same names."""

    @classmethod
    def from_namespace(cls, args: Namespace, **overrides: Any) -> Self:
        values = {flag.name: getattr(args, flag.name) for flag in fields(cls) if flag.name in args}
        return cls(**values | overrides)


@dataclass(frozen=True)
class GraphOptions(FlagGroup):
    of_class: str | None = None
    derive: bool | None = None
    infer: bool = False


@dataclass(frozen=True)
class ColumnRoles(FlagGroup):
    """The roles of a table's columns. `ordered` maps a column to its categories as typed, in ascending order."""

    target: str | None = None
    task: Literal["classification", "regression"] | None = None
    group: str | None = None
    weight: str | None = None
    categorical: Sequence[str] = ()
    ordered: Mapping[str, list[str]] = field(default_factory=dict)
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()
    independent_rows: bool = False
    splits_by_group: bool = False  # the command has --groups, whose column is not a feature by default

    @property
    def categorical_names(self) -> list[str]:
        return [*self.categorical, *self.ordered]

    @property
    def names(self) -> list[str]:
        names = (self.target, *self.categorical_names, *self.numeric, *self.ignore, self.group, self.weight)
        return [name for name in names if name]

    def rename_columns(self, rename: Callable[[str], str]) -> Self:
        return replace(
            self,
            target=self.target and rename(self.target),
            group=self.group and rename(self.group),
            weight=self.weight and rename(self.weight),
            categorical=[rename(name) for name in self.categorical],
            ordered={rename(name): categories for name, categories in self.ordered.items()},
            numeric=[rename(name) for name in self.numeric],
            ignore=[rename(name) for name in self.ignore],
        )


@dataclass(frozen=True)
class ModelOptions(FlagGroup):
    path: Path | None = None  # --model
    trust: Sequence[str] = ()
    model_classes: Sequence[str] | None = None
    padding: Literal["keep", "strip"] | None = None
    max_queries: int | None = None

    def load_model(self) -> Any:
        """Return the --model, or None if there is none."""
        from psyke_ext.io.models import load_model  # imports scikit-learn

        return load_model(self.path, self.trust) if self.path else None


@dataclass(frozen=True)
class ResponseOptions(FlagGroup):
    cutoff: float | None = None
    positive: Any = None
    response: Any = None
    model_output: str | int | None = None

    def to_oracle_arguments(self) -> dict[str, Any]:
        return {
            "cutoff": self.cutoff,
            "positive": self.positive,
            "response": self.response,
            "output": self.model_output,
        }


@dataclass(frozen=True)
class InputOptions:
    dialect: TableDialect
    graph: GraphOptions
    roles: ColumnRoles
    model: ModelOptions
    response: ResponseOptions
    seed: int
    holdout: float

    @classmethod
    def from_namespace(cls, args: Namespace) -> Self:
        model = ModelOptions.from_namespace(args, path=getattr(args, "model", None))
        if model.path is None:
            reject_flags(args, ["trust", "model_classes", "padding", "model_output"], "without --model")
        orders = _parse_category_orders(getattr(args, "ordered", ()))
        roles = ColumnRoles.from_namespace(args, ordered=orders, splits_by_group="independent_rows" in args)
        dialect = TableDialect(
            encoding=args.encoding,
            separator=args.separator,
            decimal=args.decimal,
            missing=args.missing or (PANDAS_MISSING_MARKERS if model.path else DEFAULT_MISSING_MARKERS),
            dates=args.dates,
            sheet=args.sheet,
            literal_columns=[*roles.categorical_names, *roles.ignore],
            infers_units=model.path is None,  # a model may have been trained on the text
            percent=args.percent,
            has_header=not (args.no_header or args.columns),
            columns=args.columns,
        )
        graph = GraphOptions.from_namespace(args)
        response = ResponseOptions.from_namespace(args)
        seed = getattr(args, "seed", None) or 0
        return cls(dialect, graph, roles, model, response, seed, holdout=getattr(args, "holdout", None) or 0)


def split_items(text: str) -> list[str]:
    """Split a list such as `{a, 'b, c'}` into its values. The braces are optional."""
    lexer = shlex.shlex(text.removeprefix("{").removesuffix("}"), posix=True)
    lexer.whitespace = ","
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return [item.strip() for item in lexer]
    except ValueError as error:
        raise ParameterError(f"{text}: {str(error).lower()}") from error


def _parse_category_orders(assignments: Sequence[str]) -> dict[str, list[str]]:
    orders = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        categories = split_items(text)
        if not name or len(categories) < 2:
            raise ParameterError(
                f"--ordered must list 2 or more categories, lowest first, as in grade=low,mid,high; got {assignment!r}"
            )
        if name in orders:
            raise ParameterError(f"--ordered is given twice for {name!r}")
        orders[name] = categories
    return orders
