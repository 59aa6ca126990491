"""Read the rows of a table or a knowledge graph for a known schema, with their weights."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.cli.options import InputOptions
from psyke_ext.cli.value_parsing import check_category_orders
from psyke_ext.errors import DataError, TheoryError
from psyke_ext.formats.registry import TEXT, find_format
from psyke_ext.io.dialect import normalize_column_name
from psyke_ext.io.tables import read_chunks, read_table
from psyke_ext.io.theories import is_text_theory_file
from psyke_ext.rdf.media_types import RDF_EXTENSIONS
from psyke_ext.rules.features import Feature
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory


def is_graph_path(path: Path) -> bool:
    return path.suffix.lower() in RDF_EXTENSIONS


def is_theory_file(path: Path, options: InputOptions) -> bool:
    """Return whether a command's only file holds a theory rather than rows. With --target, a graph holds rows."""
    if is_graph_path(path):
        return not options.roles.target
    theory_format = find_format(path)
    if theory_format is TEXT:  # a table can be a .txt too
        return is_text_theory_file(path)
    return theory_format is not None and theory_format.read is not None


def load_optional_theory(
    path: Path, data_path: Path | None, options: InputOptions
) -> tuple[Theory | None, Path | None]:
    """Return the theory and the path of DATA. With --model, a single file that holds rows is DATA."""
    if data_path is not None or is_theory_file(path, options):
        return Theory.load(path), data_path
    if options.model.path:
        return None, path
    try:
        return Theory.load(path), None
    except TheoryError as error:
        raise TheoryError(f"{error}. If it holds rows and no theory, put one before it, or add --model FILE") from error


def read_rows(
    path: Path,
    source: Schema | Theory,
    options: InputOptions,
    model: Any = None,
    *,
    extra: Sequence[Feature] = (),
    required: Sequence[str] = (),
    keep_blank_rows: bool = False,
    used_features: Sequence[Feature] = (),
) -> pd.DataFrame:
    """Return the rows at `path`, with the schema's columns and, for a table, the `extra` and `required` ones.

    The file must have the features that a Theory tests, or the usable features of a Schema; any other is filled with
    missing values. A `model` needs all columns, which are converted to the forms that it was trained on.
    See `read_table` for the last two parameters.
    """
    if is_graph_path(path):
        from psyke_ext.knowledge_graph.tables import read_graph_rows

        theory = source if isinstance(source, Theory) else Theory((Rule((), Defer()),), source)
        return read_graph_rows(theory, path, options.graph.of_class, all_features=theory is not source)

    schema, tested_names = (source.schema, source.features) if isinstance(source, Theory) else (source, source.usable)
    check_category_orders(schema, options.roles.ordered)
    features: dict[str, Feature] = {}
    input_names = []
    if model is not None:
        from psyke_ext.cli.model_inputs import convert_for_model, get_text_features  # imports scikit-learn

        features = {feature.name: feature for feature in get_text_features(model, schema.names)}
        input_names = list(schema.names)
    features |= {name: Feature(name, "numeric") for name in options.roles.numeric}
    features |= {name: schema[name] for name in tested_names}
    features |= {feature.name: feature for feature in extra}
    table = read_table(
        path,
        options.dialect,
        [*input_names, *required],
        features.values(),
        include_other_columns=False,
        keep_blank_rows=keep_blank_rows,
        used_features=used_features,
        keep_padding=model is not None,
    )
    if model is not None:
        raw_columns = table.attrs.pop("padded")
        converted = convert_for_model(
            model, table[input_names], raw_columns, features, options.roles.categorical, options.model.padding, schema
        )
        table[input_names] = converted
        table.attrs = converted.attrs
    return table.reindex(columns=list(dict.fromkeys([*schema.names, *(feature.name for feature in extra), *required])))


def read_row_chunks(path: Path, theory: Theory, options: InputOptions) -> Iterator[pd.DataFrame]:
    """Yield the result of `read_rows` in chunks, including blank rows."""
    if is_graph_path(path):
        yield read_rows(path, theory, options)
        return
    for chunk in read_chunks(path, options.dialect, [theory.schema[name] for name in theory.features]):
        yield chunk.reindex(columns=list(theory.schema.names))


def check_weight_column(name: str, input_names: Iterable[str], other_roles: Iterable[str | None]) -> None:
    """Raise DataError if the --weight column `name` is an input or has another role."""
    if normalize_column_name(name) in map(normalize_column_name, input_names):
        raise DataError(f"{name!r} is an input of the model or the theory, so it cannot be the --weight; add a copy")
    if normalize_column_name(name) in [normalize_column_name(other) for other in other_roles if other]:
        raise DataError(f"--weight {name} cannot also be the --target, the --group or --categorical")


def compute_positive_weight_mask(weights: pd.Series, is_used: pd.Series, path: Path) -> pd.Series:
    """Return the mask of the used rows with a positive weight. Each used row must have a valid weight."""
    if weights.dtype.kind not in "biuf":
        raise DataError(f"{path}: the weights in column {weights.name!r} must be numbers")
    values = weights.to_numpy(float, na_value=np.nan)
    for is_invalid, problem in (
        (np.isnan(values), "missing"),
        (np.isinf(values), "infinite"),
        (values < 0, "negative"),
    ):
        invalid_rows = np.flatnonzero(is_invalid & is_used)
        if len(invalid_rows):
            raise DataError(
                f"{path}: the weight {weights.name!r} is {problem} in row {invalid_rows[0] + 1:,} of the data"
            )
    has_weight = is_used & (values > 0)
    if not has_weight.any():
        raise DataError(f"{path}: every weight in column {weights.name!r} is zero")
    return has_weight
