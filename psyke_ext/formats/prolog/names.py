"""Predicate and module names of an exported theory."""

import re
from importlib.resources import files

from psyke_ext.errors import ParameterError
from psyke_ext.rules.values import split_ascii_words

# The operators of SWI-Prolog, and the predicates that ISO Prolog, GNU Prolog or tuProlog refuse to redefine.
RESERVED_ATOMS = frozenset(files(__package__).joinpath("reserved.txt").read_text("ascii").split())
# SWI-Prolog's library modules whose names are plausible targets. It rejects a second module with the same name.
_RESERVED_MODULES = (
    *("aggregate", "apply", "assoc", "csv", "date", "debug", "edit", "error", "license", "lists", "main", "make"),
    *("pairs", "process", "prolog", "settings", "strings", "thread", "time", "toplevel", "uid", "uri", "url", "user"),
)
UNQUOTED_ATOM = re.compile(r"[a-z][A-Za-z0-9_]*")  # needs no quotes


def resolve_predicate_name(name: str | None, target: str) -> str:
    """Validate and return `name`, or derive a name from `target` if it is None."""
    if name is None:
        return _derive_predicate_name(target)
    if not isinstance(name, str) or not UNQUOTED_ATOM.fullmatch(name):
        raise ParameterError(f"name must be a lowercase letter followed by letters, digits or _; got {name!r}")
    if name in RESERVED_ATOMS:
        raise ParameterError(f"name must not be built into Prolog; got {name!r}")
    return name


def get_module_name(name: str) -> str:
    """Return the module name for the predicate `name`."""
    return f"{name}_theory" if name in _RESERVED_MODULES else name


def _derive_predicate_name(target: str) -> str:
    name = "_".join(split_ascii_words(target)).lower() or "output"
    if not name[0].isalpha():
        name = f"output_{name}"
    return f"{name}_of" if name in RESERVED_ATOMS else name
