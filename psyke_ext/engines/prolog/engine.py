"""Run a theory in a Prolog engine."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from psyke_ext.engines.prolog.host import HostCallback, UncaughtPrologError
from psyke_ext.errors import EngineError, EngineTimeout, ParameterError
from psyke_ext.formats.prolog import syntax
from psyke_ext.formats.prolog.library import detect_traits, render_library_file
from psyke_ext.formats.prolog.names import resolve_predicate_name
from psyke_ext.formats.prolog.writer import format_unchecked_rules
from psyke_ext.rules.encoding import encode_columns, to_table
from psyke_ext.rules.features import Feature
from psyke_ext.rules.theory import Theory, get_fired_labels
from psyke_ext.type_aliases import Predictor, RandomState, TableLike
from psyke_ext.validation import Choice, InstanceOf, IntegerRange, NumberRange, validate_parameters

if TYPE_CHECKING:
    from psyke_ext.engines.prolog.model_host import ModelHost

PROLOG_ENGINES = ("tuprolog", "swi")
_CONSTRAINTS = {
    "theory": InstanceOf(Theory),
    "engine": Choice(PROLOG_ENGINES),
    "timeout": NumberRange(0.001, 1e6),  # seconds; tuProlog's resolution is one millisecond
    "limit": IntegerRange(1, optional=True),
}
_UNSEEN_TERM = "text(unseen)"  # a term that equals no category

log = logging.getLogger(__name__)


class _PrologBackend(Protocol):
    """A Prolog engine with a loaded program."""

    batch_size: int  # rows per call of `match_rows`

    def match_rows(self, predicate: str, rows: Sequence[str]) -> list[tuple[int, float]]:
        """Return, per row, the number of the first matching rule (0 for none) and its numeric output.

        A row is the Prolog text of its arguments, each followed by a comma.
        """

    def solve_goal(self, goal: str, limit: int | None) -> list[dict[str, Any]]:
        """Return up to `limit` solutions, each mapping variables to values (see formats/prolog/syntax.py)."""


class PrologEngine:
    """A theory loaded into Prolog. Each call starts from the same clauses, whatever an earlier goal asserted.

    Parameters
    ----------
    theory : Theory
    engine : {"tuprolog", "swi"}
        tuProlog comes with the package. SWI-Prolog must be installed, and is about a thousand times faster.
    name : str, optional
        The predicate's name, as in `Theory.to_prolog`.
    clauses : str
        Additional Prolog clauses, loaded after the theory.
    timeout : float
        The seconds allowed for one query, including calls to the model, or for one batch of rows.
    predictor : fitted model, function or Oracle, optional
        Adds `NAME_model_predict(Row, Output)`, which queries the model for the output that the theory explains.
    data : DataFrame or array of shape (n_rows, n_features), optional
        Real rows, as for `Explainer`. With them, `NAME_model_change`, `NAME_model_rule` and `NAME_model_reasons` give
        the results of `Explainer.counterfactuals`, `rule` and `reasons`.
    random_state : int, Generator or None, default=0
        Seeds that explainer.

    Examples
    --------
    >>> import psyke_ext as px
    >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)), px.Rule([], px.Constant(12))]
    >>> theory = px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
    >>> px.PrologEngine(theory, "swi", clauses="cheap(Age) :- fare(Age, 6).").query("cheap(9)")
    [{}]
    >>> def predict_fare(rows):
    ...     return [6 if age < 16 else 12 for age in rows["age"]]
    >>> engine = px.PrologEngine(theory, "swi", predictor=predict_fare)
    >>> engine.query("fare_predict([age = 17], Rules), fare_model_predict([age = 17], Model)")
    [{'Rules': 6, 'Model': 12}]
    """

    def __init__(
        self,
        theory: Theory,
        engine: str = "tuprolog",
        *,
        name: str | None = None,
        clauses: str = "",
        timeout: float = 60,
        predictor: Predictor | None = None,
        data: TableLike | None = None,
        random_state: RandomState = 0,
    ) -> None:
        validate_parameters(_CONSTRAINTS, theory=theory, engine=engine, timeout=timeout)
        self.theory = theory
        self.engine = engine
        self.name = resolve_predicate_name(name, theory.schema.target)
        program = f"{theory.to_prolog(self.name)}\n{format_unchecked_rules(theory, self.name)}\n"
        self._host: ModelHost | None = None
        if predictor is not None:
            from psyke_ext.engines.prolog.model_host import ModelHost  # loads scikit-learn

            self._host = ModelHost(theory, predictor, data, random_state)
            program += f"\n{render_library_file('model.pl', self.name, detect_traits(theory))}\n"
        elif data is not None:
            raise ParameterError("data requires predictor; got predictor=None")
        self._clauses = clauses
        self._backend = _create_backend(engine, f"{program}\n{clauses}\n", timeout, self._host)

    def predict(self, X: TableLike) -> np.ndarray:
        """Compute the result of `Theory.predict` in the engine.

        Parameters
        ----------
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features)
            Columns are matched by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_rows,)
            Classes in the predictor's own type, or numbers; None or NaN where a rule defers, or none fires.

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)), px.Rule([], px.Constant(12))]
        >>> theory = px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
        >>> px.PrologEngine(theory, "swi").predict([[9], [40]]).tolist()
        [6.0, 12.0]
        """
        fired, numbers = self._evaluate_rows(X)
        return numbers if self.theory.schema.classes is None else get_fired_labels(self.theory, fired)

    def apply(self, X: TableLike) -> np.ndarray:
        """Compute the result of `Theory.apply` in the engine.

        Parameters
        ----------
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features)
            Columns are matched by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_rows,)
            An index in `theory.rules`, or -1 where no rule fires.

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)), px.Rule([], px.Constant(12))]
        >>> theory = px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
        >>> px.PrologEngine(theory, "swi").apply([[9], [40]]).tolist()
        [0, 1]
        """
        fired, _ = self._evaluate_rows(X)
        return fired

    def query(self, goal: str, limit: int | None = None) -> list[dict[str, Any]]:
        """Return the solutions of a goal.

        Parameters
        ----------
        goal : str
            Prolog text, with or without `?-` and the final period. It runs with the privileges of this process.
        limit : int, optional
            The maximum number of solutions.

        Returns
        -------
        list of dict
            For each solution, the value of each variable; an empty list if there is none. Atoms are str, lists are
            list, and other terms have `functor` and `args`. Variables that stay unbound, or whose names start with an
            underscore, are omitted.

        Raises
        ------
        OracleError
            If the model fails, and the goal does not catch `error(resource_error(model), _)`.
        EngineError
            For any other error in the goal. A timeout raises its subclass `EngineTimeout`.

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)), px.Rule([], px.Constant(12))]
        >>> theory = px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
        >>> px.PrologEngine(theory, "swi").query("fare(40, Fare)")
        [{'Fare': 12}]
        """
        validate_parameters(_CONSTRAINTS, limit=limit)
        text = goal.strip().removeprefix("?-").removesuffix(".").strip()
        if not text:
            raise ParameterError(f"goal must not be empty; got {goal!r}")
        try:
            solutions = self._backend.solve_goal(text, limit)
        except EngineError as error:
            self._raise_model_error(error, text)
            raise
        return [_filter_bindings(solution) for solution in solutions]

    def _raise_model_error(self, error: EngineError, goal: str) -> None:
        if self._host and isinstance(error, UncaughtPrologError):
            self._host.raise_original_error(error.detail)
        predicates = [f"{self.name}_model_{suffix}" for suffix in ("predict", "change", "rule", "reasons")]
        calls_model = any(predicate in source for predicate in predicates for source in (goal, self._clauses))
        if calls_model and not self._host and not isinstance(error, EngineTimeout):
            raise EngineError(f"the goal calls a model predicate, which requires predictor= (--model). {error}")

    def _evaluate_rows(self, X: TableLike) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's rule index and numeric output, both of shape (n_rows,).

        Class labels are looked up by rule index, since engines convert atoms such as `true` and `[]` to other types.
        """
        table = to_table(X)
        schema = self.theory.schema
        columns = encode_columns(schema, table, self.theory.features)
        results = []
        for start in range(0, len(table), self._backend.batch_size):
            stop = min(start + self._backend.batch_size, len(table))
            terms = [_format_column_terms(schema[name], values[start:stop]) for name, values in columns.items()]
            endings = [""] * (stop - start)  # so that a comma follows each row's last argument too
            rows = [", ".join(arguments) for arguments in zip(*terms, endings, strict=True)]
            results += self._backend.match_rows(f"{self.name}__rule", rows)
            log.info("Prolog has answered %s of %s rows", f"{stop:,}", f"{len(table):,}")
        rule_numbers, outputs = np.array(results).T
        return rule_numbers.astype(np.intp) - 1, outputs


def _create_backend(engine: str, program: str, timeout: float, host: HostCallback | None) -> _PrologBackend:
    """Import only the selected backend, since importing tuProlog starts a JVM."""
    if engine == "swi":
        from psyke_ext.engines.prolog.swi import SwiPrologBackend

        return SwiPrologBackend(program, timeout, host)

    from psyke_ext.engines.prolog.tuprolog import TuPrologBackend

    return TuPrologBackend(program, timeout, host)


def _filter_bindings(solution: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in solution.items() if value is not None and not name.startswith("_")}


def _format_column_terms(feature: Feature, values: np.ndarray) -> list[str]:
    """Format an encoded column of shape (n_rows,) as Prolog terms."""
    if feature.is_number:
        return [
            syntax.MISSING if math.isnan(value) else syntax.format_numeric_literal(value) for value in values.tolist()
        ]
    # An unseen category has the code len(categories), and a missing value has the code -1.
    by_code = [*map(syntax.format_category, feature.categories), _UNSEEN_TERM, syntax.MISSING]
    return [by_code[code] for code in values.astype(int).tolist()]
