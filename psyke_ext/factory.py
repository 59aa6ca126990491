"""Instantiate a registered class from a specification such as "kde(bandwidth=0.3)", without executing any code."""

import ast
import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from psyke_ext.errors import ParameterError
from psyke_ext.validation import Choice

KEYWORD_LITERALS = {"true": True, "false": False, "none": None}  # matched case-insensitively


def instantiate_by_name(
    parameter_name: str,
    specification: object,
    package: str,
    class_paths: Mapping[str, str],
    arguments: Mapping[str, Any],
) -> Any:
    """Instantiate the class that `class_paths` maps to a name. Letter case and hyphens in the name are ignored.

    `class_paths` are relative to `package`. `parameter_name` identifies `specification` in error messages.
    """
    name, inline_arguments = _parse_specification(parameter_name, str(specification))
    if duplicates := sorted(inline_arguments.keys() & arguments.keys()):
        raise ParameterError(f"{name} was given {duplicates[0]!r} twice")
    arguments = {**inline_arguments, **arguments}
    key = name.lower().replace("-", "")
    Choice(class_paths).validate(parameter_name, key)
    module, _, class_name = class_paths[key].rpartition(".")
    constructor = getattr(import_module(f"{package}.{module}"), class_name)
    parameters = inspect.signature(constructor).parameters
    if unknown := [argument for argument in arguments if argument not in parameters]:
        raise ParameterError(f"{key} has no parameter {unknown[0]!r}; it has {', '.join(parameters) or 'none'}")
    return constructor(**arguments)


def _parse_specification(parameter_name: str, text: str) -> tuple[str, dict[str, Any]]:
    """Return the name and the keyword arguments in `text`."""
    name, parenthesis, remainder = text.partition("(")
    if not parenthesis:
        return name.strip(), {}
    message = (
        f"{parameter_name} must have the form name(parameter=value, ...), with literal values and no repeated "
        f"parameter; got {text!r:.80}"
    )
    try:
        match ast.parse(f"name({remainder}".strip(), mode="eval").body:  # `name` itself may contain a hyphen
            case ast.Call(ast.Name(), [], keywords):
                arguments = {keyword.arg: _parse_literal(keyword.value) for keyword in keywords if keyword.arg}
                if len(arguments) == len(keywords):
                    return name.strip(), arguments
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise ParameterError(message) from error
    raise ParameterError(message)


def _parse_literal(node: ast.expr) -> Any:
    """Return the value of a literal. An identifier is an unquoted string, unless it is in `KEYWORD_LITERALS`."""
    if isinstance(node, ast.Name):
        return KEYWORD_LITERALS.get(node.id.lower(), node.id)
    return ast.literal_eval(node)
