"""Build an extractor's parameters from --set and from the flags that correspond to some of them."""

import ast
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from psyke_ext.cli.flags import EQUATION_FLAGS, list_specified_flags
from psyke_ext.cli.options import FlagGroup
from psyke_ext.cli.training_data import TrainingInputs
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.hypercube.strategies import Adaptive, Fixed
from psyke_ext.extractors.registry import METHODS, get_extractor_class
from psyke_ext.extractors.white_boxes.registry import WHITE_BOXES, make_white_box, resolve_white_box
from psyke_ext.factory import KEYWORD_LITERALS
from psyke_ext.generators.registry import GENERATORS, make_generator
from psyke_ext.model_selection.default_models import infer_target_task
from psyke_ext.oracle import Oracle
from psyke_ext.validation import Choice

_RESERVED_PARAMETERS = (  # the command sets these
    *("predictor", "schema", "max_rules", "random_state", "unlabelled"),
    *("start_from", "keep", "steps", "never_falls", "never_rises", "order"),
)
_METHOD_FLAGS = ("generator", "white_box", "class_weight", "unlabelled")  # only some methods have these parameters
_STRATEGIES = {"Fixed": Fixed, "Adaptive": Adaptive}


@dataclass(frozen=True)
class MethodOptions(FlagGroup):
    set: Sequence[str] = ()
    min_support: int | None = None
    generator: str | None = None
    white_box: str | None = None
    class_weight: str | None = None
    unlabelled: Path | None = None
    linear: bool = False
    link: str | None = None
    bounds: tuple[float | None, float | None] | None = None


def build_extractor_parameters(method: type, options: MethodOptions) -> dict[str, Any]:
    """Return the keyword arguments that `options` specifies for the extractor class `method`."""
    parameter_names = inspect.signature(method).parameters
    settable = [name for name in parameter_names if name not in _RESERVED_PARAMETERS]
    parameters = build_equation_parameters(method, options)
    if options.min_support is not None:
        parameters["min_support"] = options.min_support
    for name in _METHOD_FLAGS:
        text = getattr(options, name)
        if text is None:
            continue
        if name not in parameter_names:
            raise ParameterError(f"{method.__name__} takes no --{name.replace('_', '-')}; try --method prelim")
        if name in settable:
            parameters[name] = parse_parameter_value(text)
    for assignment in options.set:
        name, equals, text = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or name not in settable:
            choices = ", ".join(settable)
            raise ParameterError(f"--set must be NAME=VALUE, where {method.__name__} has {choices}; got {assignment!r}")
        parameters[name] = parse_parameter_value(text.strip())
    return parameters


def can_fit_equations(method: type) -> bool:
    return "max_terms" in inspect.signature(method).parameters


def build_equation_parameters(method: type, options: MethodOptions) -> dict[str, Any]:
    """Return the keyword arguments for --linear, --link and --bounds, each of which enables equations."""
    specified_flags = list_specified_flags(options, EQUATION_FLAGS)
    if not specified_flags:
        return {}
    if not can_fit_equations(method):
        others = ", ".join(name for name in METHODS if can_fit_equations(get_extractor_class(name)))
        raise ParameterError(
            f"{method.__name__} fits no equations, so it takes no {specified_flags[0]}; these do: {others}"
        )
    parameters = {name: getattr(options, name) for name in ("link", "bounds") if getattr(options, name) is not None}
    may_fit_constants = "output" in inspect.signature(method).parameters
    return {"output": "linear", **parameters} if may_fit_constants else parameters


def parse_parameter_value(text: str) -> Any:
    """Parse a literal, a word, or a call such as Fixed(3) or kde(bandwidth=0.5), without running other code."""
    if text.lower().replace("-", "") in GENERATORS:  # Python would read re-rx as a subtraction
        return text
    try:
        return _evaluate_node(ast.parse(text.strip(), mode="eval").body)
    except ParameterError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise ParameterError(f"{text} is not a number, a word, a list such as [a,b] or a strategy") from error


def _evaluate_node(node: ast.expr) -> Any:
    match node:
        case ast.Name(word):
            return KEYWORD_LITERALS.get(word.lower(), word)
        case ast.List(items):
            return [_evaluate_node(item) for item in items]
        case ast.Call(ast.Name(name), arguments, []) if name in _STRATEGIES:
            return _STRATEGIES[name](*map(_evaluate_node, arguments))
        case ast.Call(ast.Name(name), [], keywords) if name.lower() in GENERATORS | WHITE_BOXES:
            factory = make_generator if name.lower() in GENERATORS else make_white_box
            return factory(name, **{str(keyword.arg): _evaluate_node(keyword.value) for keyword in keywords})
    return ast.literal_eval(node)


def move_positive_to_white_box(inputs: TrainingInputs, parameters: dict[str, Any]) -> None:
    """Move `--positive low` or `high` from the oracle, which accepts only classes, to PRIM or BI."""
    oracle = inputs.oracle
    if oracle.positive is None or "white_box" not in parameters:
        return
    is_numeric_target = (oracle.task or infer_target_task(inputs.y)) == "regression" and oracle.response is None
    is_decision_label = oracle.cutoff is not None and str(oracle.positive).lower() in ("true", "false")
    white_box = resolve_white_box(parameters["white_box"])
    white_box_parameters = white_box.get_params()
    if not is_numeric_target or is_decision_label or "positive" not in white_box_parameters:
        return
    Choice(("high", "low")).validate("--positive", oracle.positive)
    if white_box_parameters["positive"] is not None:
        raise ParameterError("both --positive and --white-box say what is positive; give only one")
    parameters["white_box"] = white_box.set_params(positive=oracle.positive)
    response = oracle.response_options
    response["positive"] = None if oracle.cutoff is None else oracle.positive == "high"
    inputs.oracle = Oracle(oracle.predictor, oracle.task, max_queries=oracle.max_queries, **response)
