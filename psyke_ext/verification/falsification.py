"""Black-box search for a counterexample. It works for any predictor, and can never prove a claim.

The search tries the real rows, then real rows that are *repaired* to lie in the claim's region, then rows on which a
theory predicts a violation, and finally hill climbing from the cases that came closest to refuting the claim.

Each variable has a *pool* of values: those of the real rows, and round numbers on both sides of each threshold. Repair
assigns another value from the pool to each variable that fails a condition.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from psyke_ext.errors import PsykeWarning
from psyke_ext.explainer.model import ExplainedModel
from psyke_ext.extractors.cart import CART
from psyke_ext.oracle import Oracle
from psyke_ext.predictors.base import Task
from psyke_ext.rules.premises import Condition, flatten_conditions, select_atomic_conditions
from psyke_ext.rules.rule import Rule
from psyke_ext.timeouts import Deadline
from psyke_ext.verification.claims import Claim, PremiseTuple
from psyke_ext.verification.counterexamples import ModelCounterexample, confirm_counterexample, query_points
from psyke_ext.verification.domain import VariableColumns

_SURROGATE_LEAF_COUNT = 24

_MAX_POOL_SIZE = 2000
_MAX_REPAIR_ROUNDS = 12  # one repair can undo another, as when it makes an earlier rule fire
_MAX_MUTATED_VARIABLES = 3  # in one mutation
_STEPS_PER_RANGE = 50  # a value within one step counts as close

_BATCH_SIZE = 500
_BATCH_SIZE_IF_INCONSISTENT = 100  # each row is then one call, and the deadline is tested between batches
_MIN_BATCHES = 8  # a small budget is divided into this many, so that each stage gets some
_INITIAL_BATCHES = 2
_GUIDED_BATCHES = 2
_HILL_CLIMBING_BATCHES = 20
_N_PARENTS = 25
_RESTART_FRACTION = 0.25  # of each hill-climbing batch comes from real rows, to escape local optima
_MAX_GUIDING_RULES = 20
_MAX_SCORED_CLASSES = 30  # the number of class transitions is quadratic in this
_MIN_PROBABILITY = 1e-9  # keeps logarithms finite
_MAX_CONFIRMATIONS = 5  # candidates of one batch whose rows are queried again, each alone


def fit_surrogate_rules(model: ExplainedModel) -> list[Rule]:
    """Fit a tree to the labeled real rows to guide a search. It needs no queries and no compiled code."""
    schema = model.schema
    outputs = model.real.outputs
    predictions = outputs if schema.classes is None else schema.to_label_array()[outputs.astype(int)]
    task: Task = "regression" if schema.classes is None else "classification"
    # With this budget, the only query is one batch of all the real rows.
    oracle = Oracle(lambda _: predictions, task, batch_size=len(predictions), max_queries=len(predictions), n_jobs=1)
    # The user never sees these rules, so warnings about their quality are irrelevant.
    with warnings.catch_warnings(action="ignore", category=PsykeWarning):
        extractor = CART(oracle, max_leaves=_SURROGATE_LEAF_COUNT, schema=schema, random_state=0)
        return list(extractor.extract(model.data.table).rules)


class CaseGenerator:
    """A generator of cases for one claim. The thresholds of `guide_conditions` extend the value pools."""

    def __init__(
        self, model: ExplainedModel, claim: Claim, rng: np.random.Generator, guide_conditions: Sequence[Condition] = ()
    ) -> None:
        self._claim = claim
        self._domain = claim.domain
        self._levels = model.levels
        self._rng = rng
        self._conditions = [*claim.conditions, *guide_conditions]
        self._pools: dict[VariableColumns, np.ndarray] = {}
        self._value_cache: dict[tuple[Condition, bool], np.ndarray] = {}

    def sample_real_cases(self, n_cases: int, within: PremiseTuple = ()) -> np.ndarray:
        """Return up to `n_cases` cases whose first rows also satisfy `within`, the least modified first."""
        real = self._domain.points
        n_failed = np.zeros(len(real))
        for premise in (*self._claim.premises, *within):
            n_failed += ~self._domain.evaluate_premise(premise, real)
        # The noise admits a different sample of more distant rows on each call.
        order = np.argsort(n_failed + self._rng.exponential(size=len(real)))
        source_row_indices = np.resize(order, n_cases)
        points = real[source_row_indices]
        self._mutate_points(points[len(real) :])  # a small table would only repeat itself
        points = self._repair_points(points, within)
        n_changes = (points != real[source_row_indices]).sum(axis=1)
        return self._build_cases(points[np.argsort(n_changes, kind="stable")])

    def sample_neighbors(self, parents: np.ndarray, n_cases: int) -> np.ndarray:
        """Return up to `n_cases` mutations of `parents`."""
        cases = parents[self._rng.integers(len(parents), size=n_cases)]
        first = cases[:, 0].copy()
        self._mutate_points(first)
        varied = list(self._claim.varied_columns)
        second_values = cases[:, -1, varied]
        cases[:] = self._repair_points(first)[:, np.newaxis]
        if varied:
            is_redrawn = self._rng.random(n_cases) < 1 / _MAX_MUTATED_VARIABLES
            second_values[is_redrawn] = self._resample_values(self._claim.varied_columns, second_values[is_redrawn])
            cases[:, 1, varied] = second_values
        return self._orient_and_filter_cases(cases)

    def _build_cases(self, points: np.ndarray) -> np.ndarray:
        cases = np.repeat(points[:, np.newaxis], self._claim.n_rows, axis=1)
        varied = self._claim.varied_columns
        if varied:
            cases[:, 1, varied] = self._resample_values(varied, points[:, varied])
        return self._orient_and_filter_cases(cases)

    def _orient_and_filter_cases(self, cases: np.ndarray) -> np.ndarray:
        """Order each pair so that its feature increases, and return the applicable cases."""
        column = self._claim.increasing_column
        if column is not None:
            is_decreasing = cases[:, 0, column] > cases[:, 1, column]
            cases[is_decreasing] = cases[is_decreasing, ::-1]
        return cases[self._claim.is_applicable(cases)]

    def _mutate_points(self, points: np.ndarray) -> None:
        variables = self._domain.variables
        selected = self._rng.integers(len(variables), size=(len(points), _MAX_MUTATED_VARIABLES))
        selected[:, 1:][self._rng.random((len(points), _MAX_MUTATED_VARIABLES - 1)) < 0.5] = -1
        for index in np.unique(selected[selected >= 0]):
            cells = np.ix_(np.flatnonzero((selected == index).any(axis=1)), variables[index])
            points[cells] = self._resample_values(variables[index], points[cells])

    def _resample_values(self, variable: VariableColumns, values: np.ndarray) -> np.ndarray:
        """Replace each value by a nearby, an extreme or a uniformly random value of the pool."""
        pool = self._get_pool(variable)
        if not len(pool):
            return values
        indices = self._rng.integers(len(pool), size=len(values))
        n_numbers = int((~np.isnan(pool[:, 0])).sum())  # missing values sort last
        if len(variable) == 1 and self._domain.features[variable[0]].is_number and n_numbers:
            radius = max(n_numbers // _STEPS_PER_RANGE, 1)
            steps = self._rng.integers(1, 3 * radius + 1, size=len(values)) * self._rng.choice([-1, 1], len(values))
            near_indices = np.clip(np.searchsorted(pool[:, 0], values[:, 0]) + steps, 0, n_numbers - 1)
            extreme_indices = self._rng.choice([0, n_numbers - 1, len(pool) - 1], len(values))
            strategies = self._rng.choice(3, len(values), p=[0.5, 0.35, 0.15])
            indices = np.choose(strategies, [indices, near_indices, extreme_indices])
        return pool[indices]

    def _repair_points(self, points: np.ndarray, within: PremiseTuple = ()) -> np.ndarray:
        """Modify `points` in place so that as many as possible lie in the region and satisfy `within`."""
        claim = self._claim
        for _ in range(_MAX_REPAIR_ROUNDS):
            for premise in (*within, *claim.premises):
                is_failing = ~self._domain.evaluate_premise(premise, points)
                self._enforce_random_condition(premise.members, True, points, is_failing)
            for body in claim.excluded:
                is_excluded = claim.evaluate_body(body, points)
                self._enforce_random_condition(flatten_conditions(body), False, points, is_excluded)
            if claim.compute_region_mask(points).all():
                break
        return points

    def _enforce_random_condition(
        self, conditions: Sequence[Condition], expected: bool, points: np.ndarray, mask: np.ndarray
    ) -> None:
        """Make one random condition evaluate to `expected` for each point in `mask`."""
        usable = [condition for condition in conditions if len(self._get_matching_values(condition, expected))]
        rows = np.flatnonzero(mask)
        if not usable or not len(rows):
            return
        selected = self._rng.integers(len(usable), size=len(rows))
        for index, condition in enumerate(usable):
            condition_rows = rows[selected == index]
            values = self._get_matching_values(condition, expected)
            variable = self._domain.get_variable(condition.feature)
            points[np.ix_(condition_rows, variable)] = values[self._rng.integers(len(values), size=len(condition_rows))]

    def _get_matching_values(self, condition: Condition, expected: bool) -> np.ndarray:
        key = (condition, expected)
        if key not in self._value_cache:
            variable = self._domain.get_variable(condition.feature)
            values = self._filter_values([condition], variable, self._get_pool(variable), expected)
            if not len(values) and condition in self._claim.conditions:
                # Only the claim itself can send the model a value that is unlike any real one.
                required = self._get_atomic_conditions(variable)
                unseen = self._filter_values(required, variable, self._generate_unseen_values(variable))
                if self._has_no_real_rows:
                    values = self._filter_values([condition], variable, unseen, expected)
            self._value_cache[key] = values
        return self._value_cache[key]

    @property
    def _has_no_real_rows(self) -> bool:
        return not self._claim.compute_region_mask(self._domain.points).any()

    def _get_pool(self, variable: VariableColumns) -> np.ndarray:
        """Return the sorted values, of shape (n_values, len(variable)), that satisfy the claim's conditions."""
        if variable not in self._pools:
            values = np.unique(self._domain.examples[:, variable], axis=0)
            if len(variable) == 1:
                values = self._subsample_with_boundary_values(variable[0], np.unique(values))[:, np.newaxis]
            required = self._get_atomic_conditions(variable)
            pool = self._filter_values(required, variable, values)
            if not len(pool):
                pool = self._filter_values(required, variable, self._generate_unseen_values(variable))
            self._pools[variable] = pool
        return self._pools[variable]

    def _subsample_with_boundary_values(self, position: int, values: np.ndarray) -> np.ndarray:
        feature = self._domain.features[position]
        if not feature.is_number or feature.name in self._levels or self._domain.is_categorical_dtype(position):
            return values
        numbers = values[~np.isnan(values)]
        indices = np.linspace(0, len(numbers) - 1, min(len(numbers), _MAX_POOL_SIZE)).astype(np.intp)
        low, high = self._domain.get_observed_range(position)
        boundary_values = [value for value in self._compute_boundary_values(position) if low <= value <= high]
        return np.unique([*numbers[indices], *boundary_values, *values[len(numbers) :]])

    def _compute_boundary_values(self, position: int) -> list[float]:
        """Return a round number near each end of each interval between the column's thresholds."""
        domain = self._domain
        name = domain.features[position].name
        conditions = [condition for condition in self._conditions if condition.feature == name]
        thresholds = [threshold for condition in conditions for threshold in condition.thresholds]
        lowest, highest = domain.get_storage_bounds(position)
        edges = np.unique(domain.floor_to_storable(position, np.array(thresholds, dtype=np.float64)))
        edges = edges[(lowest <= edges) & (edges < highest)]
        step = domain.get_range_width(position) / _STEPS_PER_RANGE
        boundary_values = []
        for low, high in zip([lowest, *domain.get_next_storable(position, edges)], [*edges, highest], strict=True):
            if low > lowest:
                boundary_values.append(domain.select_round_number(position, low, min(low + step, high), low))
            if high < highest:
                boundary_values.append(domain.select_round_number(position, max(high - step, low), high, high))
        return boundary_values

    def _generate_unseen_values(self, variable: VariableColumns) -> np.ndarray:
        """Return values that no real row has: out of range, missing, or an unseen category."""
        domain = self._domain
        if variable in domain.groups:
            assignments = domain.groups[variable].assignments
            return np.array([list(assignment.values()) for assignment in assignments], dtype=np.float64)
        (position,) = variable
        feature = domain.features[position]
        values: list[float] = (
            self._compute_boundary_values(position) if feature.is_number else list(range(len(feature.categories)))
        )
        if not self._claim.statement.seen_only:
            if feature.kind == "categorical":
                values.append(domain.allocate_unseen_code(position))
            values.append(domain.get_missing_code(position))
        return np.array(values, dtype=np.float64).reshape(-1, 1)

    def _get_atomic_conditions(self, variable: VariableColumns) -> list[Condition]:
        conditions = select_atomic_conditions(self._claim.premises)
        return [condition for condition in conditions if self._domain.get_variable(condition.feature) == variable]

    def _filter_values(
        self, conditions: Sequence[Condition], variable: VariableColumns, values: np.ndarray, expected: bool = True
    ) -> np.ndarray:
        if not conditions:
            return values
        points = self._domain.build_points(variable, values)
        return values[self._claim.evaluate_body(tuple(conditions), points) == expected]


class CounterexampleSearch:
    """The search for a counterexample to one claim, within `max_queries`.

    Attributes
    ----------
    n_cases : int
        The number of evaluated cases.
    unconfirmed_count : int
        The cases that refuted the claim in a batch, none of which was then confirmed.
    is_truncated : bool
        Whether the time or the queries ran out.
    """

    def __init__(
        self, model: ExplainedModel, claim: Claim, rng: np.random.Generator, deadline: Deadline, max_queries: int | None
    ) -> None:
        self._model = model
        self._claim = claim
        self._rng = rng
        self._deadline = deadline
        self._case_generator = CaseGenerator(model, claim, rng)
        self._query_limit = None if max_queries is None else model.oracle.n_queries + max_queries
        self._uses_soft_labels = model.has_soft_labels and len(model.schema.classes or ()) <= _MAX_SCORED_CLASSES
        self._queries_per_case = claim.n_rows * model.count_queries_per_row(self._uses_soft_labels)
        self._batch_size = _BATCH_SIZE if model.is_consistent else _BATCH_SIZE_IF_INCONSISTENT
        if max_queries is not None:
            self._batch_size = min(self._batch_size, max(max_queries // self._queries_per_case // _MIN_BATCHES, 1))
        self._parents = np.empty((0, claim.n_rows, len(claim.domain.features)))
        self._parent_scores = np.empty(0)
        self._visited: set[bytes] = set()
        self.n_cases = 0
        self.unconfirmed_count = 0
        self.is_truncated = False

    def search_real_rows(self) -> ModelCounterexample | None:
        """Try the labeled real rows, and then real rows that are repaired to lie in the region."""
        claim = self._claim
        if claim.n_rows == 1:
            inside = claim.compute_region_mask(claim.domain.points)
            cases = claim.domain.points[inside, np.newaxis]
            outputs = self._model.real.outputs[inside, np.newaxis]
            self.n_cases += len(cases)
            if counterexample := self._confirm_candidates(cases, outputs):
                return counterexample
        for _ in range(_INITIAL_BATCHES):
            if counterexample := self._evaluate_cases(self._case_generator.sample_real_cases(self._batch_size)):
                return counterexample
        return None

    def search_with_rules(self, rules: Sequence[Rule]) -> ModelCounterexample | None:
        """Try rows covered by the `rules` that contradict the claim, or that test its varied feature."""
        guide_conditions = flatten_conditions(premise for rule in rules for premise in rule.conditions)
        self._case_generator = CaseGenerator(self._model, self._claim, self._rng, guide_conditions)
        violating_rules = [rule for rule in rules if self._may_violate_claim(rule)][:_MAX_GUIDING_RULES]
        for _ in range(_GUIDED_BATCHES if violating_rules else 0):
            n_per_rule = max(self._batch_size // len(violating_rules), 1)
            cases = np.concatenate(
                [self._case_generator.sample_real_cases(n_per_rule, rule.conditions) for rule in violating_rules]
            )
            if counterexample := self._evaluate_cases(cases):
                return counterexample
        return None

    def _may_violate_claim(self, rule: Rule) -> bool:
        claim = self._claim
        if claim.varied_columns:
            varied = {claim.schema.names[position] for position in claim.varied_columns}
            return not varied.isdisjoint([*rule.features, *rule.output.inputs])
        # The rules are least sure of the rows that they defer.
        is_uncertain = rule.output.defers or not rule.output.is_fixed or claim.equation is not None
        return is_uncertain or claim.statement.is_refuted_by(rule.output.plain)

    def run_hill_climbing(self) -> ModelCounterexample | None:
        """Mutate the highest-scoring cases. Without soft labels, scores are random and this is a random walk."""
        for _ in range(_HILL_CLIMBING_BATCHES):
            if self.is_truncated or not len(self._parents):
                break
            n_restarts = int(_RESTART_FRACTION * self._batch_size)
            children = self._case_generator.sample_neighbors(self._parents, self._batch_size - n_restarts)
            if counterexample := self._evaluate_cases(
                np.concatenate([children, self._case_generator.sample_real_cases(n_restarts)])
            ):
                return counterexample
        return None

    def _evaluate_cases(self, cases: np.ndarray) -> ModelCounterexample | None:
        cases = self._limit_to_budget(self._filter_unvisited(cases))
        if not len(cases):
            return None
        claim = self._claim
        result = query_points(self._model, claim.domain, cases.reshape(-1, cases.shape[-1]), self._uses_soft_labels)
        outputs = result.outputs.reshape(cases.shape[:2])
        self.n_cases += len(cases)
        self._update_parents(cases, self._score_cases(cases, outputs, result.soft_labels))
        return self._confirm_candidates(cases, outputs)

    def _confirm_candidates(self, cases: np.ndarray, outputs: np.ndarray) -> ModelCounterexample | None:
        """Return a confirmed counterexample from among the cases whose batch `outputs` refute the claim."""
        claim = self._claim
        refuting = np.flatnonzero(claim.is_refuted_by(cases, outputs))
        if not len(refuting):
            return None
        if claim.schema.classes is None:  # the largest violation first
            refuting = refuting[np.argsort(-claim.compute_violation(cases[refuting], outputs[refuting]), kind="stable")]
        counterexample = confirm_counterexample(self._model, claim, cases[refuting[:_MAX_CONFIRMATIONS]])
        if counterexample is None:
            self.unconfirmed_count += len(refuting)
        return counterexample

    def _filter_unvisited(self, cases: np.ndarray) -> np.ndarray:
        positions = {case.tobytes(): position for position, case in enumerate(cases)}
        new = sorted(position for key, position in positions.items() if key not in self._visited)
        self._visited.update(positions)
        return cases[new]

    def _limit_to_budget(self, cases: np.ndarray) -> np.ndarray:
        n_cases = 0 if self._deadline.has_passed else len(cases)
        if self._query_limit is not None:
            n_cases = min(n_cases, max(self._query_limit - self._model.oracle.n_queries, 0) // self._queries_per_case)
        self.is_truncated = self.is_truncated or n_cases < len(cases)
        return cases[:n_cases]

    def _score_cases(self, cases: np.ndarray, outputs: np.ndarray, soft_labels: np.ndarray | None) -> np.ndarray:
        """Return a score for each case that increases as it comes closer to refuting the claim."""
        claim = self._claim
        if claim.schema.classes is None:
            return claim.compute_violation(cases, outputs)
        if soft_labels is None or not claim.violating_classes:
            return self._rng.random(len(cases))
        log_probabilities = np.log(np.maximum(soft_labels, _MIN_PROBABILITY)).reshape(*outputs.shape, -1)
        violating = np.array(claim.violating_classes)
        if claim.n_rows == 1:
            max_log_probabilities = log_probabilities[:, 0].max(axis=1, keepdims=True)
            return (log_probabilities[:, 0, violating[:, 0]] - max_log_probabilities).max(axis=1)
        # To change from one class to another, each row must be on its side of the decision boundary between the two.
        first_margin = log_probabilities[:, 0, violating[:, 0]] - log_probabilities[:, 0, violating[:, 1]]
        second_margin = log_probabilities[:, 1, violating[:, 1]] - log_probabilities[:, 1, violating[:, 0]]
        shift = first_margin + second_margin
        return (np.minimum(first_margin, second_margin) + shift).max(axis=1)

    def _update_parents(self, cases: np.ndarray, scores: np.ndarray) -> None:
        cases = np.concatenate([cases, self._parents])
        scores = np.concatenate([scores, self._parent_scores])
        # Of cases that score alike only one is kept, and a new one at that, so that the search can cross a plateau.
        _, distinct = np.unique(-scores, return_index=True)
        self._parents = cases[distinct[:_N_PARENTS]]
        self._parent_scores = scores[distinct[:_N_PARENTS]]
