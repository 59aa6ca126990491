"""`Theory`, the ordered rule list that every extractor returns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, override

import numpy as np
import pandas as pd

from psyke_ext.errors import TheoryError, warn_caller
from psyke_ext.rules import serialization
from psyke_ext.rules.boxes import make_rules_disjoint
from psyke_ext.rules.certificate import Certificate, compute_fingerprint
from psyke_ext.rules.common_values import restrict_feature
from psyke_ext.rules.consistency import warn_about_inconsistencies
from psyke_ext.rules.display import format_html
from psyke_ext.rules.encoding import Columns, read_numeric_columns, to_float64, to_table
from psyke_ext.rules.m_of_n import MAX_BOX_COUNT, Conjunction
from psyke_ext.rules.outputs import Defer
from psyke_ext.rules.premises import Premise, flatten_conditions
from psyke_ext.rules.provenance import Provenance
from psyke_ext.rules.rendering import (
    build_rule_frame,
    drop_unreachable_bounds,
    format_heading_with_note,
    format_theory,
)
from psyke_ext.rules.rule import NO_RULE, Rule, find_first_match, group_row_indices
from psyke_ext.rules.scenarios import migrate_scenario
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.simplification import simplify_rules
from psyke_ext.rules.values import set_fields
from psyke_ext.type_aliases import ClassLabel, ColumnLike, Predictor, RandomState, RowLike, TableLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from psyke_ext.evaluation.monitoring.result import Monitoring
    from psyke_ext.evaluation.scores import Scores
    from psyke_ext.evaluation.stability import Stability
    from psyke_ext.extractors.base import Extractor
    from psyke_ext.knowledge_graph.alignment.correspondences import MappingSource
    from psyke_ext.reasoning.counterfactuals import Counterfactual
    from psyke_ext.reasoning.diffs import Difference
    from psyke_ext.reasoning.explanations import Explanation, WhyNot
    from psyke_ext.reasoning.possibilities import Possibilities
    from psyke_ext.reasoning.proofs import Verdict
    from psyke_ext.reasoning.revisions import Revision
    from psyke_ext.verification.verdicts import ModelVerdict

type OutcomeLike = ClassLabel | tuple[float | None, float | None] | Defer  # a class, a number or a closed range


@dataclass(frozen=True, repr=False)
class Theory:
    """An immutable, ordered list of rules. The first rule that matches a row determines its prediction.

    Parameters
    ----------
    rules : sequence of Rule
    schema : Schema
        The theory stores the name and the kind of an ignored column, but not its categories or its range.
    method : str
        The name of the extraction method. Equality ignores it.
    certificate : Certificate, optional
        The guarantee from `certify`. It is dropped, with a warning, if the rules differ from the certified ones.
    provenance : Provenance, optional
        The kind of `model` that it explains, the `n_rows` of extraction, and any fidelity on `held_out` rows, which is
        dropped if the rules differ from the scored ones. Equality ignores it.

    Examples
    --------
    >>> import psyke_ext as px
    >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
    >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
    >>> px.Theory(rules, schema)
    2 rules for loan; the first that matches gives the answer.
    1. if age > 25 then loan = 'grant'
    2. otherwise loan = 'deny'
    """

    rules: tuple[Rule, ...]
    schema: Schema
    method: str = field(default="", compare=False)
    certificate: Certificate | None = None
    provenance: Provenance | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        rules = tuple(self.rules)
        if not rules:
            raise TheoryError("a theory needs at least one rule; got none")
        if len(rules) > MAX_BOX_COUNT:
            raise TheoryError(f"a theory must have at most {MAX_BOX_COUNT:,} rules; got {len(rules):,}")
        self.schema.check_one_hot_groups()
        for number, rule in enumerate(rules, 1):
            try:
                rule.check_schema(self.schema)
            except TheoryError as error:
                raise TheoryError(f"rule {number} is invalid: {error}") from None
        conditions = flatten_conditions(premise for rule in rules for premise in rule.conditions)
        has_foreign_order = any(getattr(condition, "order", ()) for condition in conditions)  # from another schema
        if has_foreign_order or any(feature.is_time or feature.ordered for feature in self.schema.features):
            rules = tuple(rule.apply_display_units(self.schema) for rule in rules)
        set_fields(self, rules=rules, schema=_remove_ignored_values(self.schema))
        set_fields(self, **migrate_scenario(self))
        if self.certificate and self.certificate.fingerprint != compute_fingerprint(rules, self.schema.response):
            warn_caller(
                "the rules or the response differ from those that were certified, so the certificate is dropped; "
                "certify them again"
            )
            set_fields(self, certificate=None)
        if self.provenance:
            set_fields(self, provenance=self.provenance.drop_stale_score(rules, self.schema.response))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrate an older pickle, since unpickling skips `__post_init__`."""
        vars(self).update(state, schema=_remove_ignored_values(state["schema"]))
        set_fields(self, **migrate_scenario(self))

    @property
    def features(self) -> tuple[str, ...]:
        """The features that conditions or equations use, in column order."""
        used = {name for rule in self.rules for name in (*rule.features, *rule.output.inputs)}
        return tuple(name for name in self.schema.names if name in used)

    @property
    def defers(self) -> bool:
        """Whether any rule defers its rows to the model."""
        return any(rule.output.defers for rule in self.rules)

    def apply(self, X: TableLike) -> np.ndarray:
        """Return the index of the rule that fires on each row.

        Parameters
        ----------
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features)
            Columns are matched by name, and an array's by position.

        Returns
        -------
        ndarray of shape (n_rows,)
            An index in `rules`, or -1 where no rule fires.

        Examples
        --------
        >>> import psyke_ext as px
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> px.Theory([adults], px.Schema([px.Feature("age")])).apply([[40], [9]]).tolist()
        [0, -1]
        """
        rule_indices, _ = self._match_rules(X)
        return rule_indices

    def predict(self, X: TableLike) -> np.ndarray:
        """Predict a class or a number for each row.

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
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> px.Theory([adults], px.Schema([px.Feature("age")])).predict([{"age": 40}, {"age": 9}]).tolist()
        [12.0, nan]
        """
        rule_indices, columns = self._match_rules(X)
        if self.schema.classes is None:
            return self._predict_numbers(rule_indices, columns)
        return get_fired_labels(self, rule_indices)

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the class distribution of the rule that fires on each row.

        This is how often the predictor *chooses* each class on the rule's rows, and is not a calibrated probability.
        Where the predictor gives every row a probability of 0.55, the value is 1. `evaluate(X, y, predictor).per_rule`
        has the mean probability and the observed rate, and `Oracle(predictor, response="probability")` gives rules for
        the probability itself.

        Parameters
        ----------
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of `schema.classes`; NaN where a rule defers, or none fires.

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], classes=["deny", "grant"])
        >>> px.Theory([px.Rule([], px.Label("grant", (0.2, 0.8)))], schema).predict_proba([[40]]).tolist()
        [[0.2, 0.8]]
        """
        classes = self.schema.classes
        if classes is None:
            raise TheoryError("predict_proba needs a classification theory; got a regression theory")
        distributions = [rule.output.get_class_distribution(classes) for rule in self.rules]
        unmatched_distribution = (np.nan,) * len(classes)  # last, so that the index NO_RULE selects it
        return np.array([*distributions, unmatched_distribution])[self.apply(X)]

    def _match_rules(self, X: TableLike) -> tuple[np.ndarray, Columns]:
        table = to_table(X)
        columns = read_numeric_columns(self.schema, table, self.features)
        bodies = [rule.conditions for rule in self.rules]
        return find_first_match(bodies, self.schema, columns, len(table)), columns

    def _predict_numbers(self, rule_indices: np.ndarray, columns: Columns) -> np.ndarray:
        """Look up the constants for all rows at once, then evaluate each equation on its own rows."""
        outputs = [rule.output for rule in self.rules]
        constants = [output.plain if output.is_fixed else np.nan for output in outputs]
        predictions = np.array([*constants, np.nan], dtype=np.float64)[rule_indices]
        if all(output.is_fixed for output in outputs):
            return predictions
        for output, rows in zip(outputs, group_row_indices(rule_indices, len(outputs)), strict=True):
            if not output.is_fixed:
                inputs = {name: to_float64(name, columns[name][rows]) for name in output.inputs}
                predictions[rows] = output.predict_encoded(inputs, len(rows), self.schema)
        return predictions

    def simplify(self) -> Theory:
        """Return an equivalent theory with no redundant condition or rule, as extracted theories already are.

        Returns
        -------
        Theory

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)),
        ...          px.Rule([px.Interval("age", 17, 25)], px.Constant(6)), px.Rule([], px.Constant(12))]
        >>> print(px.Theory(rules, px.Schema([px.Feature("age")])).simplify().rules[0])
        if age <= 25 then 6
        """
        return self._replace_rules(simplify_rules(self.rules, self.schema))

    def disjoint(self) -> Theory:
        """Return an equivalent theory whose rules do not overlap, so that each can be read alone.

        Returns
        -------
        Theory

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)), px.Rule([], px.Constant(12))]
        >>> print(px.Theory(rules, px.Schema([px.Feature("age")])).disjoint().rules[1])
        if (age > 17 or missing) then 12
        """
        return self._replace_rules(make_rules_disjoint(self.rules, self.schema))

    def _replace_rules(self, rules: list[Rule]) -> Theory:
        """Return the theory with the equivalent `rules`, keeping its certificate and provenance valid."""
        # `rules` is empty if no rule can fire, but a theory needs at least one.
        new_rules = tuple(rules) or self.rules[:1]
        certificate = self.certificate.bind_to_rules(new_rules, self.schema.response) if self.certificate else None
        provenance = self.provenance.bind_to_rules(new_rules, self.schema.response) if self.provenance else None
        return replace(self, rules=new_rules, certificate=certificate, provenance=provenance)

    def to_frame(self) -> pd.DataFrame:
        """Return the rules as a table.

        Returns
        -------
        DataFrame
            A row for each rule, numbered from 1 as in the text, with its conditions, output and statistics.
            Those are from the training rows; `evaluate(...).per_rule` has them for other rows.
            Regression adds `mean_error`, `relative_error`, and the predictor's range, `model_low` to `model_high`.

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("age", high=17)], px.Constant(6)), px.Rule([], px.Constant(12))]
        >>> px.Theory(rules, px.Schema([px.Feature("age")])).to_frame()["conditions"].tolist()
        ['age <= 17', 'otherwise']
        """
        return build_rule_frame(drop_unreachable_bounds(self.rules, self.schema))

    def to_json(self) -> str:
        """Serialize the theory in the current version of the JSON format, as `save` does for a .json file.

        Returns
        -------
        str

        Examples
        --------
        >>> import json, psyke_ext as px
        >>> json.loads(px.Theory([px.Rule([], px.Constant(12))], px.Schema()).to_json())["rules"][0]["output"]
        {'type': 'constant', 'value': 12.0}
        """
        return serialization.to_json(self.rules, self.schema, self.method, self.certificate, self.provenance)

    @classmethod
    def from_json(cls, text: str | bytes) -> Theory:
        """Parse a theory from any version of the JSON format.

        Parameters
        ----------
        text : str or bytes

        Returns
        -------
        Theory

        Warns
        -----
        PsykeWarning
            If a rule's statistics contradict it, as they can after a manual edit.

        Examples
        --------
        >>> import psyke_ext as px
        >>> theory = px.Theory([px.Rule([], px.Constant(12))], px.Schema())
        >>> px.Theory.from_json(theory.to_json()) == theory
        True
        """
        rules, schema, method, certificate, provenance = serialization.from_json(text)
        theory = cls(tuple(rules), schema, method, certificate, provenance)
        warn_about_inconsistencies(theory.rules, schema, theory.certificate)
        return theory

    @override
    def __str__(self) -> str:
        text = format_theory(self.rules, self.schema, self.certificate, self.method)
        return text if self.certificate is None else f"{text}\n{self.certificate}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        table = self.to_frame().drop(columns="n_conditions").dropna(axis=1, how="all")
        table["output"] = [str(rule.output) for rule in drop_unreachable_bounds(self.rules, self.schema)]
        if self.schema.classes is None:
            table = table.drop(
                columns=["fidelity", "mean_error", "relative_error", "model_low", "model_high"], errors="ignore"
            )
        if any(rule.figures for rule in self.rules):
            table["mean error"] = [rule.figures.error_text if rule.figures else "" for rule in self.rules]
            table["model gives"] = [rule.figures.range_text if rule.figures else "" for rule in self.rules]
        heading = format_heading_with_note(self.rules, self.schema, self.certificate)
        return format_html(f"{heading}\n{self.certificate}" if self.certificate else heading, table)

    # The methods below delegate to higher layers. Each imports its layer on first use, so that loading a theory never
    # imports scikit-learn, matplotlib or rdflib.

    def evaluate(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        predictor: Predictor | None = None,
        sample_weight: ColumnLike | None = None,
    ) -> "Scores":
        """Score the theory on `X` against the predictor (fidelity), against `y` (performance), or both.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            Use held-out rows for scores that generalize to new data.
        y : array of shape (n_rows,), optional
            The true outputs, as the predictor was trained on them.
        predictor : model, function or Oracle, optional
            It is queried for the theory's response, such as the decision at a cutoff. Unless it has a query budget, it
            is also queried for its probabilities.
        sample_weight : array of shape (n_rows,), optional
            An integer weight gives the same scores as repeating the row.

        Returns
        -------
        Scores

        Warns
        -----
        PsykeWarning
            If the rules misclassify most rows of some predicted class, or their fidelity is significantly below their
            certificate.

        Examples
        --------
        >>> import psyke_ext as px
        >>> def model(rows):
        ...     return rows[:, 0] > 2
        >>> theory = px.CART(model).extract([[1], [2], [3], [4]])
        >>> scores = theory.evaluate([[0], [9]], y=[True, True], predictor=model)
        >>> scores.fidelity, scores.performance
        (1.0, 0.5)
        """
        from psyke_ext.evaluation.scores import evaluate

        return evaluate(self, X, y, predictor, sample_weight)

    def tested_on(self, X: TableLike, predictor: Predictor, sample_weight: ColumnLike | None = None) -> Theory:
        """Return the theory with its held-out fidelity recorded in `provenance`, which JSON and OWL store.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            Rows that were not used to extract or select the theory. The training table is rejected, but a partial
            overlap with it is not detected.
        predictor : model, function or Oracle
            The model that the theory explains.
        sample_weight : array of shape (n_rows,), optional

        Returns
        -------
        Theory
            The recorded value is `evaluate(X, predictor=predictor).fidelity`. A change to the rules drops it.

        Examples
        --------
        >>> import psyke_ext as px
        >>> def model(rows):
        ...     return rows[:, 0] > 2.9
        >>> theory = px.CART(model).extract([[1], [2], [4], [5]])
        >>> theory.tested_on([[0], [2.5], [7], [8], [9]], model).provenance
        Explains function on 4 training rows. Fidelity 0.800 on 5 held-out rows.
        """
        from psyke_ext.evaluation.held_out import evaluate_held_out

        return evaluate_held_out(self, X, predictor, sample_weight)

    def refit(
        self,
        predictor: Predictor,
        X: TableLike,
        y: ColumnLike | None = None,
        sample_weight: ColumnLike | None = None,
        *,
        keep_outputs: bool = False,
        min_support: int | None = None,
    ) -> Theory:
        """Refit the outputs, statistics, risks and provenance to `predictor` on `X`, keeping the conditions.

        Each rule gets the class, the number or the coefficients that fit its rows best, unless its current output fits
        equally well. An equation keeps its bounds and fill values, and gains no feature. A rule that defers still does,
        and a scenario keeps its outcome. `X` becomes the theory's training rows, also with `keep_outputs`; `evaluate`
        scores held-out rows.

        Parameters
        ----------
        predictor : model, function or Oracle
            It is queried for the theory's response, such as the decision at a cutoff. An oracle's options override it.
        X : DataFrame or array of shape (n_rows, n_features)
            The predictor's input. The schema gets its columns, ranges and new categories.
        y : array of shape (n_rows,), optional
            The true outputs. They give risks their observed rates, and fit an unfitted predictor.
        sample_weight : array of shape (n_rows,), optional
            As in `extract`.
        keep_outputs : bool
            Recompute only the statistics, and keep each rule's output.
        min_support : int, optional
            Warn about each rule that fires on fewer of these rows. Integer weights count as rows.

        Returns
        -------
        Theory
            It has no certificate and no held-out fidelity; `certify` and `tested_on` give new ones.

        Warns
        -----
        PsykeWarning
            If a rule has too few rows for a new output or for `min_support`, a category looks misspelled, or a
            certificate is dropped.

        Examples
        --------
        >>> import psyke_ext as px
        >>> rules = [px.Rule([px.Interval("x0", high=2)], px.Constant(0)), px.Rule([], px.Constant(0))]
        >>> theory = px.Theory(rules, px.Schema([px.Feature("x0")], target="fare"))
        >>> theory.refit(lambda rows: 1.5 * rows[:, 0], [[1], [1], [4], [4]])
        2 rules for fare; the first that matches gives the answer. Rule statistics are from training rows.
        1. if x0 <= 2 then fare = 1.5  [support 2 rows, mean error 0, model gives 1.5]
        2. otherwise fare = 6  [support 2 rows, mean error 0, model gives 6]
        """
        from psyke_ext.extractors.refitting import refit

        return refit(self, predictor, X, y, sample_weight, keep_outputs=keep_outputs, min_support=min_support)

    def by_group(
        self,
        X: TableLike,
        group: str | ColumnLike,
        y: ColumnLike | None = None,
        predictor: Predictor | None = None,
        sample_weight: ColumnLike | None = None,
    ) -> pd.DataFrame:
        """Compute scores and outcome rates for each group of rows, to compare the groups.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        group : str or array of shape (n_rows,)
            A column name, or a value for each row. More than 10 distinct numbers or times are binned at their
            quartiles. Categories beyond the 50 most frequent are pooled.
        y : array of shape (n_rows,), optional
            The true outputs.
        predictor : model, function or Oracle, optional
        sample_weight : array of shape (n_rows,), optional
            An integer weight gives the same table as repeating the row.

        Returns
        -------
        DataFrame
            One row for each group: its `rows`; with a predictor, the `fidelity` and its 95% interval from `low` to
            `high`; with `y`, the `performance`; and the proportion of each class, or the mean, for the theory and for
            the predictor. If the theory defers, the table has the `deferred` fraction, and the scores are those of the
            covered rows: `answered_fidelity` and `answered_performance`.

            For regression, `fidelity` and `performance` divide a group's squared error by the variance of all rows, so
            that the groups average to the overall score. The group's own R² is `r2_to_model` or `r2_to_truth`, and its
            mean absolute error is `mae_to_model` or `mae_to_truth`.

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], "loan", classes=["grant", "refuse"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("refuse"))]
        >>> X = pd.DataFrame({"age": [20, 30, 40, 50], "town": ["Bari", "Bari", "Pisa", "Pisa"]})
        >>> px.Theory(rules, schema).by_group(X, "town")["theory: grant"].to_dict()
        {'Bari': 0.5, 'Pisa': 1.0}
        """
        from psyke_ext.evaluation.audits import evaluate_by_group

        return evaluate_by_group(self, X, group, y, predictor, sample_weight)

    def monitor(
        self,
        X: TableLike,
        model: Predictor | None = None,
        *,
        sample_weight: ColumnLike | None = None,
        significance: float = 0.05,
    ) -> "Monitoring":
        """Detect drift by testing the rules' statistics on new rows against those that the theory records.

        `X` alone gives each rule's coverage, values outside the training range, new categories and new missing values.
        `model` adds the fidelity, and whether a certificate still holds.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            New rows, drawn independently of each other.
        model : model, function or Oracle, optional
            The current model. It is queried for the theory's response, such as the decision at a cutoff.
        sample_weight : array of shape (n_rows,), optional
            Of the same kind as in extraction. An integer weight counts as that many independent rows.
        significance : float
            The family-wise error rate: the maximum probability that any test reports a change where there is none.

        Returns
        -------
        Monitoring
            It prints as a report. `changed` is the verdict, and `certificate` is "stands", "broken", "unknown" or None.
            `to_frame()` has every statistic with its interval, and the source rows of its recorded value.

        Examples
        --------
        >>> import numpy as np, pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": np.random.default_rng(0).uniform(18, 80, 1000)})
        >>> def model(rows):
        ...     return rows["age"] > 60
        >>> theory = px.CART(model).extract(X[:500])
        >>> theory.monitor(X[500:], model).changed
        False
        >>> theory.monitor(X[500:], lambda rows: rows["age"] > 50).changed
        True
        """
        from psyke_ext.evaluation.monitoring.drift import monitor

        return monitor(self, X, model, sample_weight=sample_weight, significance=significance)

    def stability(
        self,
        X: TableLike,
        model: Predictor | None = None,
        *,
        y: ColumnLike | None = None,
        extractor: "Extractor | Callable[..., Theory] | None" = None,
        n_resamples: int = 10,
        tolerance: float | None = None,
        sample_weight: ColumnLike | None = None,
        random_state: RandomState = 0,
    ) -> "Stability":
        """Measure how often extraction from bootstrap resamples of `X` recovers each rule, by its covered rows.

        It runs `n_resamples` extractions, each of which queries the model. CART needs a few more to find the tree size.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
            The rows that the theory was extracted from, or as many like them.
        model : model, function or Oracle
            The explained model. An unfitted one is fitted on each resample, so that its own variance is included.
        y : array of shape (n_rows,), optional
            The true outputs, for an unfitted model or a method that needs them.
        extractor : Extractor or function, optional
            Replaces `model`: an extractor with its own predictor and parameters, or a function from rows to a Theory.
            By default the theory's own method runs, at its size and with otherwise default parameters.
        n_resamples : int
        tolerance : float, optional
            For regression, the maximum difference between predictions that counts as equal. The default is a quarter of
            the standard deviation of the theory's predictions.
        sample_weight : array of shape (n_rows,), optional
            As in extraction. The overlaps are weighted too.
        random_state : int, numpy generator, RandomState or None
            Draws the resamples, and seeds each extraction.

        Returns
        -------
        Stability
            It prints as a table, which `to_frame()` returns. `theories` has the theory of each resample.

        Examples
        --------
        >>> import numpy as np, pandas as pd, psyke_ext as px
        >>> X = pd.DataFrame({"age": np.random.default_rng(0).uniform(18, 80, 500)})
        >>> def model(rows):
        ...     return rows["age"] > 60
        >>> px.CART(model).extract(X).stability(X, model, n_resamples=3).to_frame()["found"].tolist()
        [1.0, 1.0]
        """
        from psyke_ext.evaluation.stability import measure_stability

        return measure_stability(
            self,
            X,
            model,
            y=y,
            extractor=extractor,
            n_resamples=n_resamples,
            tolerance=tolerance,
            sample_weight=sample_weight,
            random_state=random_state,
        )

    def explain(self, row: RowLike) -> "Explanation":
        """Explain the prediction for one row.

        Parameters
        ----------
        row : dict, Series, sequence of values, or table of one row
            With named columns, it needs only the features that the rules use.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> theory = px.Theory(rules, schema)
        >>> theory.explain({"age": 40})
        loan = 'grant', by rule 1.
        It holds that age > 25, since age is 40.
        This is about the rules alone. To ask the model, use px.Explainer(model, X).rule(row).
        """
        from psyke_ext.reasoning.explanations import explain_prediction

        return explain_prediction(self, row)

    def why_not(self, row: RowLike, wanted: OutcomeLike) -> "WhyNot":
        """Explain why a row does not get the outcome `wanted`.

        A rule that is unsatisfiable, because it needs two active columns of a one-hot group, is omitted.

        Parameters
        ----------
        row : dict, Series, sequence of values, or table of one row
            With named columns, it needs only the features that the rules use.
        wanted : class, number, (low, high) or Defer
            A range is closed, with None for an open end. A row that the rules defer gets only `Defer()`.

        Returns
        -------
        WhyNot

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> theory = px.Theory(rules, schema)
        >>> theory.why_not({"age": 22}, "grant")
        The row does not get loan = 'grant': loan = 'deny'.
        Rule 1 needs age > 25, but age is 22.
        This is about the rules alone. To ask the model, use px.Explainer(model, X).reasons(row, wanted=wanted).
        """
        from psyke_ext.reasoning.explanations import explain_why_not

        return explain_why_not(self, row, wanted)

    def possible(self, known: Mapping[str, Any] | None = None) -> "Possibilities":
        """List the outputs that are possible when only some features are known, and the region of each.

        An unknown feature takes the kinds of value seen in training. Columns of a one-hot group are mutually exclusive.

        Parameters
        ----------
        known : dict, Series or DataFrame of one row, optional
            The values of some features. None or NaN is a value that is known to be missing.

        Returns
        -------
        Possibilities

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> theory = px.Theory(rules, schema)
        >>> theory.possible()
        loan = 'grant' is possible:
          if age > 25 (rule 1)
        loan = 'deny' is possible:
          if age <= 25 (rule 2)
        >>> theory.possible({"age": 40}).outputs
        ('grant',)
        """
        from psyke_ext.reasoning.possibilities import list_possible_outputs

        return list_possible_outputs(self, known)

    def counterfactual(self, row: RowLike, wanted: OutcomeLike, fixed: Iterable[str] = ()) -> "Counterfactual | None":
        """Find the minimum-cost changes to a row that give it the outcome `wanted`.

        The columns of a one-hot group change together. A change never proposes a missing value or an unseen category.
        It reaches a rule that defers only if `wanted` is `Defer()`, although the model might give the outcome there.

        Parameters
        ----------
        row : dict, Series, sequence of values, or table of one row
            With named columns, it needs only the features that the rules use.
        wanted : class, number, (low, high) or Defer
            A range is closed, with None for an open end. A row that the rules defer gets only `Defer()`.
        fixed : str or iterable of str
            Features that must keep their values. An active one-hot column fixes its entire group; an inactive one only
            excludes its own category.

        Returns
        -------
        Counterfactual or None
            None if no change reaches the outcome.

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> theory = px.Theory(rules, schema)
        >>> theory.counterfactual({"age": 22}, "grant")
        Change age from 22 to 26 to get loan = 'grant', by rule 1.
        This is about the rules alone. To ask the model, use px.Explainer(model, X).counterfactual(row, wanted).
        >>> print(theory.counterfactual({"age": 22}, "grant", fixed="age"))
        None
        """
        from psyke_ext.reasoning.counterfactuals import find_counterfactual

        return find_counterfactual(self, row, wanted, fixed)

    def diff(self, other: Theory, X: TableLike | None = None, tolerance: float = 0.0) -> "Difference":
        """Find the regions where `other` predicts differently, as the pairs of rules that fire there.

        Each pair fires on a feasible row: the columns of a one-hot group of either theory are mutually exclusive.
        Deferring where the other theory predicts is a difference. If the two explain different responses, such as the
        decisions at two cutoffs, the result says so.

        Parameters
        ----------
        other : Theory
            It may use other columns and categories. A duration or a period that both use must have the same unit.
        X : DataFrame, list of dicts, or array of shape (n_rows, n_features), optional
            Rows to count for each pair.
        tolerance : float
            The maximum difference between two numeric predictions that counts as equal.

        Returns
        -------
        Difference

        Examples
        --------
        >>> import psyke_ext as px
        >>> def fares(oldest_child):
        ...     rules = [px.Rule([px.Interval("age", high=oldest_child)], px.Constant(6)), px.Rule([], px.Constant(12))]
        ...     return px.Theory(rules, px.Schema([px.Feature("age")], target="fare"))
        >>> old, new = fares(17), fares(25)
        >>> old.diff(new)
        The theories disagree in 1 pair of rules.
        1. Rule 2 of the first theory, and rule 1 of the second:
           if 17 < age <= 25
           fare goes from 12 to 6
        """
        from psyke_ext.reasoning.diffs import diff_theories

        return diff_theories(self, other, X, tolerance)

    def changes_from(self, old: Theory) -> "Revision":
        """Classify the rules as kept, moved, changed, added or dropped relative to the theory `old`.

        A rule is kept if its conditions and its output are the same, and moved if its rank among such rules differs.
        It is changed if it resembles an old rule. This compares syntax; `diff` finds the rows whose predictions differ.

        Parameters
        ----------
        old : Theory

        Returns
        -------
        Revision
            It prints a line for each rule, and has `kept`, `moved`, `changed`, `added`, `dropped` and `to_frame()`.

        Examples
        --------
        >>> import psyke_ext as px
        >>> def tariff(age):
        ...     rules = [px.Rule([px.Interval("age", high=age)], px.Constant(6)), px.Rule([], px.Constant(12))]
        ...     return px.Theory(rules, px.Schema([px.Feature("age")]))
        >>> tariff(20).changes_from(tariff(17))
        Rules against the earlier theory: 1 kept, 1 changed.
        1. changed: if age <= 20 then 6
           was rule 1: if age <= 17 then 6
        2. kept
        """
        from psyke_ext.reasoning.revisions import compute_revision

        return compute_revision(self, old)

    def check(
        self,
        when: Premise | Iterable[Premise | Conjunction] = (),
        then: OutcomeLike | None = None,
        *,
        ignores: str | None = None,
        never_falls: str | None = None,
        never_rises: str | None = None,
        order: Sequence[ClassLabel] | None = None,
        tolerance: float = 0.0,
        seen_only: bool = False,
        answered_only: bool = False,
    ) -> "Verdict":
        """Prove or refute one statement for all possible rows. It concerns the theory, not the predictor.

        Give exactly one of `then`, `ignores`, `never_falls` and `never_rises`.

        On a row that the rules defer, the model may predict anything. A statement about such rows is therefore not
        proved: unless the other rows refute it, the verdict is "unknown".

        Parameters
        ----------
        when : Interval, OneOf, AtLeast, or an iterable of them
            The statement applies to the rows that satisfy all of these. They may be combined with `&` and `~`.
        then : class, number, (low, high) or Defer
            The required output. A range is closed, with None for an open end.
        ignores : str
            Changing this feature alone never changes the output. A column of a one-hot group cannot change alone, so it
            represents the entire group.
        never_falls, never_rises : str
            The output is monotonic in this number or ordered category. A 0/1 column of a one-hot group increases from
            any other category.
        order : sequence, optional
            The classes in ascending order. By default the `positive` class is the higher of two, and other classes are
            sorted. More than two text classes require it.
        tolerance : float
            For regression, the maximum deviation or change that is ignored.
        seen_only : bool
            Exclude categories that were not seen in training, and missing values in features that had none.
        answered_only : bool
            Exclude the rows that the rules defer, and those that no rule matches.

        Returns
        -------
        Verdict

        Raises
        ------
        ParameterError
            If no possible row satisfies `when`, since any statement would then hold vacuously.

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age", "integer")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> theory = px.Theory(rules, schema)
        >>> theory.check(px.Interval("age", low=30), then="grant").statement
        "whenever age > 30, loan = 'grant'"
        >>> theory.check(never_falls="age").holds
        True
        >>> theory.check(~px.Interval("age", 20, 60), then="deny").holds
        False
        """
        from psyke_ext.reasoning.proofs import check_theory

        return check_theory(
            self,
            when,
            then,
            ignores=ignores,
            never_falls=never_falls,
            never_rises=never_rises,
            order=order,
            tolerance=tolerance,
            seen_only=seen_only,
            answered_only=answered_only,
        )

    def plot(
        self,
        X: TableLike,
        predictor: Predictor | None = None,
        features: Sequence[str] | None = None,
        ax: "Axes | Sequence[Axes] | None" = None,
    ) -> "Axes | Sequence[Axes]":
        """Plot the rules as numbered regions over two features, with a sample of rows as points.

        The other features are fixed at the values of one typical row, which a note under the plot lists. If features
        are correlated, that plane can miss most of the predictor's outputs. In the predictor's panel they then take the
        values of the nearest row, and a note says so. The region of a rule that defers is hatched.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features)
        predictor : model, function or Oracle, optional
            Its own decision regions are drawn first, beside the theory's. It is queried for the theory's response, such
            as the decision at a cutoff.
        features : sequence of str, optional
            One or two features. By default, the two that matter most to the rules.
        ax : matplotlib axes, optional
            A pair of them if there is a predictor. By default, those of a new pyplot figure.

        Returns
        -------
        matplotlib axes
            A pair if there is a predictor.

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> from matplotlib.figure import Figure
        >>> X = pd.DataFrame({"age": [20, 30, 40, 50], "income": [10, 40, 20, 30]})
        >>> schema = px.Schema([px.Feature("age"), px.Feature("income")], "limit")
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Constant(900)), px.Rule([], px.Constant(300))]
        >>> ax = px.Theory(rules, schema).plot(X, ax=Figure().subplots())
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('age', 'income')
        """
        from psyke_ext.report.decision_regions import plot_regions

        return plot_regions(self, X, predictor, features, ax)

    def plot_rules(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each rule's training support, and its fidelity or mean error. For other rows, use `Scores.plot`.

        Parameters
        ----------
        ax : matplotlib axes, optional
            By default, those of a new pyplot figure.

        Returns
        -------
        matplotlib axes

        Examples
        --------
        >>> import pandas as pd
        >>> import psyke_ext as px
        >>> from matplotlib.figure import Figure
        >>> theory = px.CART(lambda rows: rows["age"] >= 18).extract(pd.DataFrame({"age": range(60)}))
        >>> ax = theory.plot_rules(Figure().subplots())
        >>> sorted(int(bar.get_width()) for bar in ax.patches)
        [18, 42]
        """
        from psyke_ext.plotting.theories import plot_supports

        return plot_supports(self, ax)

    def to_html(
        self,
        X: TableLike | None = None,
        y: ColumnLike | None = None,
        predictor: Predictor | None = None,
        group: str | ColumnLike | None = None,
        rows_are: str = "the rows given",
        sample_weight: ColumnLike | None = None,
        *,
        model_name: str | None = None,
        data_name: str | None = None,
        show_rows: bool = False,
        fixed: str | Iterable[str] = (),
        checks: "Iterable[Verdict | ModelVerdict]" = (),
        older: Theory | None = None,
    ) -> str:
        """Render a self-contained HTML report for a reviewer to read and sign.

        It identifies the model and the rows, and shows the rules' fidelity, where it is lowest, and example cases.
        Unless `show_rows` is set, the page and its downloads contain no category, extreme value or statistic of fewer
        than five rows, so that it can be shared.

        Parameters
        ----------
        X : DataFrame or array of shape (n_rows, n_features), optional
            The rows to score on, which should be held out. Without them, the page shows the training statistics.
        y : array of shape (n_rows,), optional
            Their true outputs. They give the model's own accuracy and, for classes or a probability, each rule's
            observed rate.
        predictor : model, function or Oracle, optional
            Adds the fidelity, each rule's mean probability, and a plot of the predictor's outputs. It is queried for
            the theory's response, such as the decision at a cutoff.
        group : str or array of shape (n_rows,), optional
            Adds the table of `by_group`.
        rows_are : str, default="the rows given"
            The role of `X`, which the page states beside every statistic: "held-out", "training" or "calibration". Any
            other text describes rows that the page calls "given", and assumes to be held out unless they match the
            training rows.
        sample_weight : array of shape (n_rows,), optional
            An integer weight gives the same statistics as repeating the row. The plotted points are not weighted.
        model_name, data_name : str, optional
            The displayed names of the model and the table, such as their file names.
        show_rows : bool, default=False
            Disable the privacy filter. The page then shows real rows as points and as cases, rare categories, and the
            rules and groups of fewer than five rows, and its downloads are the complete theory.
        fixed : str or iterable of str
            Features that the example cases must not change. The column that `group` names is never changed.
        checks : iterable of Verdict or ModelVerdict
            Results of this theory's `check` and of `Explainer.check`, which the page shows in non-technical language.
        older : Theory, optional
            An earlier theory. The page shows which rules have changed, and how many predictions have.

        Returns
        -------
        str
            The page's HTML.

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], "loan", classes=["grant", "refuse"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("refuse"))]
        >>> "<b>age</b> is above 25" in px.Theory(rules, schema).to_html()
        True
        """
        from psyke_ext.report.page import to_html

        return to_html(
            self,
            X,
            y,
            predictor,
            group,
            rows_are,
            sample_weight,
            model_name=model_name,
            data_name=data_name,
            show_rows=show_rows,
            fixed=fixed,
            checks=checks,
            older=older,
        )

    def to_prolog(
        self, name: str | None = None, reasoning: bool = True, *, library: bool = True, module: bool = False
    ) -> str:
        """Export the theory as a self-contained program for SWI-Prolog, tuProlog, GNU Prolog and Tau Prolog.

        Parameters
        ----------
        name : str, optional
            The predicate `name(F1, ..., Fn, Output)`, and the prefix of every other predicate's name. The default is
            derived from the target's name.
        reasoning : bool
            Whether to add the predicates that explain a row, find regions and search for changes.
        library : bool
            False gives the rules alone, in ISO Prolog and in few lines: `name` and `name_rule`, and the checks of their
            arguments. There is then no reasoning, and the theory's metadata appears only in comments.
        module : bool
            Whether the text is a module, for SWI-Prolog or Tau Prolog, that exports only the documented predicates.

        Returns
        -------
        str

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> print(px.Theory(rules, schema).to_prolog(library=False).split("\\n\\n")[1])
        loan_rule(_, Age, Loan) :- loan__check(age, number, Age), loan__label(Loan), fail.  % Input check.
        loan_rule(1, Age, grant) :- number(Age), Age > 25.
        loan_rule(2, _, deny).
        """
        from psyke_ext.formats.prolog.writer import to_prolog

        return to_prolog(self, name, reasoning, library=library, module=module)

    def to_owl(
        self,
        base: str | None = None,
        format: str = "xml",
        rules: str = "swrl",
        *,
        graph: str | PathLike[str] | None = None,
        mapping: "MappingSource" = None,
        of_class: str | None = None,
    ) -> str:
        """Export the theory as an OWL 2 ontology.

        Parameters
        ----------
        base : str, optional
            The base IRI of the ontology's own terms. The default is `urn:psyke-ext:TARGET#`.
        format : {"xml", "turtle", "json-ld", "nt"}
        rules : {"swrl", "classes"}
            "classes" gives class definitions in place of SWRL rules, for reasoners without built-ins, such as HermiT.
            That form cannot state equations, and `from_owl` does not read it.
        graph : str or path, optional
            A knowledge graph. The result is then that graph plus the rules, in its own terms, with the assertions that
            a reasoner needs to classify each individual. Every triple is kept: if the rules contradict an asserted
            target value, they conclude only terms of their own, with a warning. The file itself is not changed.
        mapping, of_class
            As for `in_terms_of`, if the graph has another vocabulary than the theory.

        Returns
        -------
        str

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
        >>> theory = px.Theory([px.Rule([px.Interval("age", low=25)], px.Label("grant"))], schema)
        >>> text = theory.to_owl("https://example.org/bank", "turtle")
        >>> print(text[text.index("model:Rule1 a") :].partition("\\n\\n")[0])
        model:Rule1 a owl:Class ;
            rdfs:label "rule 1" ;
            rdfs:comment "if age > 25 then 'grant'" .
        """
        from psyke_ext.knowledge_graph.owl_export import to_owl

        return to_owl(self, base, format, rules, graph=graph, mapping=mapping, of_class=of_class)

    def to_sparql(self, base: str | None = None, *, materialized: bool = False) -> str:
        """Export the theory as a SPARQL CONSTRUCT query that infers the same triples as the rules of `to_owl`.

        Parameters
        ----------
        base : str, optional
            The base IRI of the query's own terms, as in `to_owl`.
        materialized : bool
            For a theory of individuals that were read with `infer=True`: state that the queried graph holds the
            inferred facts, as the result of `to_owl(graph=)` does.

        Returns
        -------
        str

        Raises
        ------
        TheoryError
            If a `Product` has a factor for a number, since SPARQL 1.1 has no powers. Also if the theory tests inferred
            facts and `materialized` is False, since a query infers nothing.

        Examples
        --------
        >>> import psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
        >>> theory = px.Theory([px.Rule([px.Interval("age", low=25)], px.Label("grant"))], schema)
        >>> print(theory.to_sparql("https://example.org/bank"))  # doctest: +ELLIPSIS
        PREFIX model: <https://example.org/bank#>
        CONSTRUCT { ?x a ?_rule . ?x a ?_answer }
        ...
            IF(?age > 25.0e0, model:Rule1, ?_none)
        ...
        """
        from psyke_ext.formats.owl.sparql import to_sparql

        return to_sparql(self, base, materialized=materialized)

    def to_sql(self, table: str = "rows", dialect: str = "sqlite", *, keys: str | Sequence[str] = ()) -> str:
        """Export the theory as a SELECT statement that gives each row of a table the output of `predict`.

        Parameters
        ----------
        table : str
            The table or view, whose columns are named as the features are. A dot separates it from its schema, as in
            `sales.rows`; put a name that holds a dot in double quotes.
        dialect : str
            "sqlite", "duckdb", "postgres", "mysql", "mariadb", "clickhouse" or "spark", in which the export is tested,
            or another of sqlglot's dialects, such as "tsql", "oracle", "bigquery" or "snowflake".
        keys : str or sequence of str
            Columns of the table to copy into the result, such as an identifier. SQL does not guarantee row order.

        Returns
        -------
        str
            A query with no semicolon, for use in a view or as a subquery. Its columns are the keys, the output under
            the target's name, and `rule`, the 1-based number of the rule that fires. The output is NULL where that
            rule defers, and both are NULL where no rule fires.

        Raises
        ------
        TheoryError
            If the dialect cannot express a feature, a name or a value exactly, such as a time of day in Oracle.

        Examples
        --------
        >>> import sqlite3, psyke_ext as px
        >>> schema = px.Schema([px.Feature("age")], target="loan", classes=["deny", "grant"])
        >>> rules = [px.Rule([px.Interval("age", low=25)], px.Label("grant")), px.Rule([], px.Label("deny"))]
        >>> database = sqlite3.connect(":memory:")
        >>> _ = database.execute("CREATE TABLE people AS SELECT 'A7' AS id, 40 AS age")
        >>> database.execute(px.Theory(rules, schema).to_sql("people", keys="id")).fetchall()
        [('A7', 'grant', 1)]
        >>> database.close()
        """
        from psyke_ext.formats.sql.writer import to_sql

        return to_sql(self, table, dialect, keys=keys)

    def in_terms_of(
        self, graph: str | PathLike[str], mapping: "MappingSource" = None, of_class: str | None = None
    ) -> Theory:
        """Translate the theory to another knowledge graph's vocabulary, to run, compare and check it there.

        A term that the graph uses is kept. Any other is mapped through `owl:equivalentProperty`, `owl:equivalentClass`
        and `owl:sameAs`, symmetrically and transitively. A term that came from a table is matched by name.

        Parameters
        ----------
        graph : str or path
            A file that `read_individuals` reads. It may hold the equivalences itself.
        mapping : dict, str or path, optional
            An RDF file of equivalences; or pairs, as a dict, a .json object or a .csv table of two columns. A pair maps
            the IRI, local name or name of a feature, category, class or target to an IRI, a local name, a label or a
            literal's text. `"soil=sand"` names a category of one feature alone. Pairs take precedence.
        of_class : str, optional
            The class of the rows in the graph. The default is the equivalent of the theory's class or, for a theory of
            a table, the only class that has individuals with values.

        Returns
        -------
        Theory
            Its features, categories and classes have the names that `read_individuals` gives them. It keeps its
            statistics, certificate and provenance, and loses the features that no rule uses and the graph lacks. Where
            the graph has no term for an output, the rules keep their own.

        Raises
        ------
        DataError
            If a term that a rule needs has no equivalent, has several, or has another datatype there; or if a pair
            matches nothing. The message names each.

        Examples
        --------
        >>> import pathlib, tempfile, psyke_ext as px
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> theory = px.Theory([adults], px.Schema([px.Feature("age")]))
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "gente.ttl")
        ...     _ = path.write_text("@prefix : <urn:gente#> . :ana a :Persona ; :edad 34 .")
        ...     there = theory.in_terms_of(path, {"age": "edad"})
        >>> print(there.rules[0], there.schema["edad"].origin.iri)
        if edad > 17 then 12 urn:gente#edad
        """
        from psyke_ext.knowledge_graph.alignment.theories import in_terms_of

        return in_terms_of(self, graph, mapping, of_class)

    @staticmethod
    def from_owl(text: str | bytes, format: str = "xml") -> Theory:
        """Parse a theory from an ontology's SWRL rules.

        The rules may be those that `to_owl` of any release has written. They may also be another tool's, in RDF or
        OWL/XML; those that have another target, or that no theory can express, are skipped with a warning.

        Parameters
        ----------
        text : str or bytes
            Its imports are never fetched.
        format : {"xml", "turtle", "json-ld", "nt"}

        Returns
        -------
        Theory

        Raises
        ------
        TheoryError
            If a SWRL rule cannot be read, or an edit makes it inconsistent with the others. The message names the rule.

        Warns
        -----
        PsykeWarning
            If a rule's statistics contradict it, as they can after a manual edit. Also if the rules are no longer those
            that were certified: the theory then has no certificate.

        Examples
        --------
        >>> import psyke_ext as px
        >>> adults = px.Rule([px.Interval("age", low=17)], px.Constant(12))
        >>> text = px.Theory([adults], px.Schema([px.Feature("age")])).to_owl(format="turtle")
        >>> print(px.Theory.from_owl(text.replace("17.0e0", "20.0e0"), "turtle").rules[0])
        if age > 20 then 12
        """
        from psyke_ext.formats.owl.reader import from_owl

        return from_owl(text, format)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the theory to a file atomically.

        Parameters
        ----------
        path : str or path
            The extension selects the format. `load` reads .json, .txt (the printed rules, which are editable), and OWL
            as .owl, .rdf, .ttl, .jsonld or .nt. For export only, there are .pl (Prolog), .rq (SPARQL), .sql, .xlsx,
            .pmml and .html (a report).

        Returns
        -------
        None

        Raises
        ------
        ParameterError
            If the extension names no format. Nothing is written.

        Examples
        --------
        >>> import pathlib, tempfile, psyke_ext as px
        >>> theory = px.Theory([px.Rule([], px.Constant(12))], px.Schema(target="price"))
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "price.txt")
        ...     theory.save(path)
        ...     print(path.read_text().splitlines()[1])
        1. always price = 12
        """
        from psyke_ext.io.theories import save_theory

        save_theory(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Theory:
        """Read a theory from a file that any release has saved.

        Parameters
        ----------
        path : str or path
            A file of 50 MB at most. It holds printed rules if its extension is .txt, OWL if that is .owl, .owx, .rdf,
            .ttl, .jsonld or .nt, and otherwise JSON. Printed rules may have been edited, or written manually;
            statistics that an edit has invalidated are dropped.

        Returns
        -------
        Theory

        Raises
        ------
        TheoryError
            If the file is malformed, or its format is for export only. An error in printed rules names its line.

        Warns
        -----
        PsykeWarning
            If a rule's statistics contradict it, as they can after a manual edit, or an edit voids the certificate.

        Examples
        --------
        >>> import tempfile, psyke_ext as px
        >>> theory = px.Theory([px.Rule([], px.Constant(12))], px.Schema(target="price"))
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     theory.save(f"{directory}/price.json")
        ...     px.Theory.load(f"{directory}/price.json") == theory
        True
        """
        from psyke_ext.io.theories import load_theory

        return load_theory(path)


def _remove_ignored_values(schema: Schema) -> Schema:
    """Return `schema` without the categories and ranges of its ignored columns, so that no format can save them."""
    if len(schema.usable) == len(schema.features):
        return schema
    features = [restrict_feature(feature, ()) if feature.ignored else feature for feature in schema.features]
    return replace(schema, features=tuple(features))


def get_fired_labels(theory: Theory, rule_indices: np.ndarray) -> np.ndarray:
    """Return the label of each rule in `rule_indices`, in the predictor's dtype unless one is None."""
    labels = [rule.output.plain for rule in theory.rules]
    if theory.defers or rule_indices.min() == NO_RULE:
        return np.array([*labels, None], dtype=object)[rule_indices]
    return np.array(labels, dtype=theory.schema.label_dtype)[rule_indices]
