"""The Prolog library: the .pl files of this package, rendered as parts of an exported program.

In those files every predicate starts with `theory_`, which is replaced by the theory's predicate name. A helper starts
with `theory__`, so that it clashes with no user predicate. An export includes only the code that its theory needs.
A line that starts with `%%` is a maintainer comment, and is omitted. So are the lines between `%% if TRAIT` and
`%% end`, unless the theory has that trait; an `%% else` starts the lines for theories without it. Sections may nest.
"""

import re
from collections.abc import Collection
from importlib.resources import files

from psyke_ext.formats.prolog.syntax import TIME_TERM_KINDS
from psyke_ext.rules.equations import Product
from psyke_ext.rules.one_hot import build_one_hot_domains
from psyke_ext.rules.theory import Theory

# The reasoning predicates that a module exports, without the prefix `NAME_`.
PUBLIC_PREDICATES = (
    *("predict/2", "why/5", "why_not/4", "change/5", "possible/4", "possible_outputs/2"),
    *("rule_info/5", "feature/2", "inputs/1", "outcomes/1"),
)

_NON_DIRECTIVE_LINES = r"(?:(?!%% (?:if \w+|else|end)\n).*\n)*"
_INNERMOST_SECTION = re.compile(
    rf"^%% if (?P<trait>\w+)\n(?P<lines>{_NON_DIRECTIVE_LINES})"
    rf"(?:%% else\n(?P<other_lines>{_NON_DIRECTIVE_LINES}))?%% end\n",
    re.MULTILINE,
)
_MAINTAINER_COMMENT = re.compile(r"^%%.*\n", re.MULTILINE)


def detect_traits(theory: Theory, reasoning: bool = True) -> set[str]:
    """Return the names of the theory's traits that need library code.

    The reasoning predicates accept rows with any column of the schema. The rules alone see only the columns they use.
    """
    schema = theory.schema
    features = schema.features if reasoning else [schema[name] for name in theory.features]
    kinds = {feature.kind for feature in features}
    listed_values = [*(schema.classes or ()), *(value for feature in features for value in feature.categories)]
    has_trait = {
        "m_of_n": any(not premise.is_atomic for rule in theory.rules for premise in rule.conditions),
        "equations": any(not rule.output.is_fixed for rule in theory.rules),
        "lookups": any(rule.output.input_lookups for rule in theory.rules),
        "products": any(isinstance(rule.output, Product) for rule in theory.rules),
        "bounds": any(rule.output != rule.output.unbounded for rule in theory.rules),
        "deferrals": theory.defers,
        "one_hot": bool(build_one_hot_domains(schema, theory.features)),
        "labels": schema.classes is not None,
        "numbers": reasoning or any(feature.is_number and feature.kind not in TIME_TERM_KINDS for feature in features),
        "booleans": "boolean" in kinds,
        "categories": "categorical" in kinds or schema.classes is not None,
        "number_categories": any(type(value) in (int, float) for value in listed_values),
        "times": not kinds.isdisjoint(TIME_TERM_KINDS),
        "times_of_day": "time" in kinds,
        "datetimes": "datetime" in kinds,
        "calendar": "date" in kinds or "datetime" in kinds,
        "clock": "time" in kinds or "datetime" in kinds,
    }
    return {trait for trait, is_present in has_trait.items() if is_present}


def select_prediction_files(traits: Collection[str], reasoning: bool) -> list[str]:
    """Return the files that the rule clauses call."""
    is_needed = {
        "counts.pl": "m_of_n" in traits,
        "fill_values.pl": "equations" in traits,
        "lookups.pl": "lookups" in traits,
        "powers.pl": "products" in traits,
        "times.pl": "times" in traits,
        "checks.pl": any(trait in traits for trait in ("numbers", "booleans", "categories", "times")),
        "sets.pl": reasoning or "categories" in traits,
        "bindings.pl": True,
    }
    return [file_name for file_name in is_needed if is_needed[file_name]]


def select_reasoning_files(traits: Collection[str]) -> list[str]:
    """Return the files for explanations, regions and counterfactuals."""
    file_names = ["explanations.pl", "regions.pl", "constraints.pl", "changes.pl"]
    file_names.append("equations.pl" if "equations" in traits else "constants.pl")
    if "one_hot" in traits:
        file_names.append("one_hot.pl")
    if "lookups" in traits:
        file_names.append("tables.pl")
    if "products" in traits:
        file_names.append("products.pl")
    if "lookups" in traits or ("one_hot" in traits and "equations" in traits):
        file_names.append("reach.pl")
    file_names.append("time_terms.pl" if "times" in traits else "no_times.pl")
    return [*file_names, "rows.pl", "errors.pl"]


def render_library_file(file_name: str, name: str, traits: Collection[str] = ()) -> str:
    """Return the code of one file for a theory with the predicate `name` and `traits`."""
    text = files(__package__).joinpath(file_name).read_text("utf-8")
    while _INNERMOST_SECTION.search(text):
        text = _INNERMOST_SECTION.sub(lambda section: _select_section_lines(section, traits), text)
    text = _MAINTAINER_COMMENT.sub("", text)
    return text.replace("theory_", f"{name}_").strip()


def _select_section_lines(section: re.Match[str], traits: Collection[str]) -> str:
    if section["trait"] in traits:
        return section["lines"]
    return section["other_lines"] or ""
