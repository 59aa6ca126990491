"""The report: one self-contained HTML page with its style, script, charts and downloads.

For each section, a module of this package computes the content, and a template renders it.
"""

import base64
import hashlib
import math
from collections.abc import Iterable, Sized
from datetime import date
from importlib.resources import files
from typing import Any, NamedTuple, cast

from jinja2 import Environment, PackageLoader, StrictUndefined

from psyke_ext import __version__
from psyke_ext.errors import ParameterError, TheoryError, warn_caller
from psyke_ext.evaluation.audits import Audit
from psyke_ext.formats.prolog.names import resolve_predicate_name
from psyke_ext.formats.registry import ExportOptions, find_format
from psyke_ext.report import assessment, form
from psyke_ext.report.assessment import (
    DEFAULT_ROWS_DESCRIPTION,
    compute_scenario_statistics,
    identify_split,
    is_clustering,
    summarize_model,
)
from psyke_ext.report.cases import build_cases_section, resolve_fixed_features
from psyke_ext.report.changes import build_changes_section
from psyke_ext.report.charts import build_charts
from psyke_ext.report.checks import build_check_cards
from psyke_ext.report.disclosure import Disclosure, has_small_counts
from psyke_ext.report.formatting import (
    OutputFormatter,
    PremiseFormatter,
    describe_equation,
    describe_response,
    format_output_name,
    isolate_direction,
)
from psyke_ext.report.rule_cards import build_rule_cards, describe_reference
from psyke_ext.report.subgroups import build_groups_section, list_error_regions
from psyke_ext.rules.common_values import is_small_count
from psyke_ext.rules.decimals import format_approximate, format_number
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, TableLike

# The extension, the title, and the purpose.
_DOWNLOAD_FORMATS = (
    (".pl", "Prolog", "to query in a logic engine"),
    (".owl", "OWL", "an ontology, for a reasoner or Protégé"),
    (".json", "JSON", "to open in psyke-ext"),
    (".sql", "SQL", "a query that runs the rules in SQLite"),
    (".xlsx", "Spreadsheet", "the rules as a table, with formulas that answer rows you paste in"),
)

_NAN_PLACEHOLDER = "–"


class Download(NamedTuple):
    """The theory in one format, as a data URI, or the `error_message` if that format cannot represent it."""

    title: str
    purpose: str
    file_name: str = ""
    uri: str = ""
    error_message: str = ""


def build_downloads(disclosure: Disclosure) -> list[Download]:
    """Return the published theory in each format. The file names say if it differs from the complete theory."""
    suffix = "_redacted" if disclosure.changes_rules else ""
    stem = resolve_predicate_name(None, disclosure.theory.schema.target) + suffix
    return [
        _build_download(disclosure.published, stem + extension, title, purpose)
        for extension, title, purpose in _DOWNLOAD_FORMATS
    ]


def _build_download(theory: Theory, file_name: str, title: str, purpose: str) -> Download:
    theory_format = find_format(file_name)
    assert theory_format is not None
    try:
        content = theory_format.write(theory, ExportOptions())
    except TheoryError as error:
        return Download(title, purpose, error_message=str(error))
    data = content.encode() if isinstance(content, str) else content
    return Download(title, purpose, file_name, encode_data_uri("application/octet-stream", data))


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def to_html(
    theory: Theory,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    predictor: Predictor | None = None,
    group: str | ColumnLike | None = None,
    rows_are: str = DEFAULT_ROWS_DESCRIPTION,
    sample_weight: ColumnLike | None = None,
    *,
    model_name: str | None = None,
    data_name: str | None = None,
    show_rows: bool = False,
    fixed: str | Iterable[str] = (),
    checks: Any = (),
    older: Theory | None = None,
) -> str:
    """Implement `Theory.to_html`, which documents the parameters."""
    for name, value in {"y": y, "predictor": predictor, "group": group, "sample_weight": sample_weight}.items():
        if X is None and value is not None:
            raise ParameterError(f"{name} requires X; got X=None")
    fixed = resolve_fixed_features(theory.schema, fixed, group)
    audit = None if X is None else Audit(theory, X, y, predictor, sample_weight)
    if audit and audit.certificate_violation:
        warn_caller(audit.certificate_violation)
    has_too_few_rows = audit is not None and not show_rows and is_small_count(audit.n_rows)
    if has_too_few_rows:
        audit = X = None
    disclosure = Disclosure(theory, audit, show_rows)
    split = identify_split(audit, rows_are)
    has_zero_weights = audit is not None and len(audit.table) < len(cast(Sized, X))  # the audit omits those rows
    scored_table = audit.table if audit and has_zero_weights else X
    script = _read_template_file("form.js")
    template = _build_environment(disclosure).get_template("page.html")
    return template.render(
        theory=theory,
        disclosure=disclosure,
        has_too_few_rows=has_too_few_rows,
        target=isolate_direction(format_output_name(theory.schema)),
        has_classes=theory.schema.classes is not None,
        response=describe_response(theory.schema),
        model=summarize_model(theory, predictor, audit, model_name),
        data_name=data_name,
        audit=audit,
        split=split,
        rows_label=split.rows_label,
        reference=describe_reference(audit),
        is_weighted=sample_weight is not None,
        show_rows=show_rows,
        is_scenario=is_scenario(theory),
        is_clustering=is_clustering(theory),
        scenario=compute_scenario_statistics(audit, disclosure),
        assessment=None if is_scenario(theory) else assessment.assess_theory(audit, disclosure),
        deferred=_compute_training_deferral_rate(theory) if audit is None else audit.deferred,
        cards=build_rule_cards(disclosure, audit, split),
        error_regions=[] if is_scenario(theory) else list_error_regions(audit, disclosure),
        groups=None if audit is None or group is None else build_groups_section(audit, group, disclosure),
        fields=form.build_form_fields(disclosure.published),
        program=form.build_form_program(disclosure),
        charts=build_charts(disclosure, audit, split.rows_label),
        checks=build_check_cards(disclosure, checks, scored_table, predictor),
        cases=build_cases_section(disclosure, scored_table, predictor, fixed),
        changes=build_changes_section(disclosure, older, X, sample_weight),
        downloads=build_downloads(disclosure),
        script=script,
        script_hash=_compute_csp_hash(script),
        today=date.today(),
        version=__version__,
    )


def _compute_training_deferral_rate(theory: Theory) -> float:
    """Return the fraction of the rules' support that is deferred, or NaN if a support is unknown."""
    supports = [rule.support for rule in theory.rules if rule.support is not None]
    if len(supports) < len(theory.rules) or not sum(supports):
        return math.nan
    return sum(rule.support or 0 for rule in theory.rules if rule.output.defers) / sum(supports)


def _build_environment(disclosure: Disclosure) -> Environment:
    theory = disclosure.theory
    environment = Environment(
        loader=PackageLoader("psyke_ext.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        describe_premise=PremiseFormatter(theory.schema),
        output=OutputFormatter(theory.schema),
        class_name=disclosure.format_class,
        isolate=isolate_direction,
        describe_equation=describe_equation,
        with_noun=format_count,
        percent=_format_percent,
        r2=_format_r2,
        number=format_number,
        approximate=_format_statistic,
    )
    environment.tests["not_nan"] = lambda number: not math.isnan(number)
    environment.tests["small_sample"] = has_small_counts
    environment.globals.update(thresholds=assessment, published_formatter=PremiseFormatter(disclosure.published.schema))
    return environment


def _format_percent(fraction: float, decimals: int = 1) -> str:
    return _NAN_PLACEHOLDER if math.isnan(fraction) else f"{fraction:.{decimals}%}"


def _format_r2(score: float) -> str:
    return _NAN_PLACEHOLDER if math.isnan(score) else f"{score:.3f}"


def _format_statistic(number: float) -> str:
    return _NAN_PLACEHOLDER if math.isnan(number) else format_approximate(number)


def _read_template_file(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _compute_csp_hash(script: str) -> str:
    """Compute the hash by which the page's content security policy allows `script`, and no other."""
    digest = hashlib.sha256(script.encode()).digest()
    return base64.b64encode(digest).decode()
