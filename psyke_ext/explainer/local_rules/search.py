"""The search for each row's local rule, and the construction of its theory and certificate."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from psyke_ext.data.binning import BinnedBox
from psyke_ext.data.targets import infer_classes
from psyke_ext.errors import ParameterError
from psyke_ext.explainer.batch_search import (
    ModelQuery,
    QueryBudgetError,
    QueryRows,
    RowResults,
    SearchCoroutine,
    run_searches,
)
from psyke_ext.explainer.local_rules.boxes import (
    AgreementRows,
    AnchorRow,
    BoxStatistics,
    CoverageCounts,
    PrecisionTest,
    compute_coverage_mask,
    iter_anchor_boxes,
)
from psyke_ext.explainer.local_rules.pools import LabeledBinnedRows, PoolSplit, SamplePools
from psyke_ext.explainer.model import ExplainedModel, PicklableLock
from psyke_ext.extractors.provenance import build_provenance
from psyke_ext.rules.certificate import Certificate, LocalEvidence, compute_fingerprint
from psyke_ext.rules.decimals import round_within_tolerance
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Label
from psyke_ext.rules.rule import Rule
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.theory import Theory
from psyke_ext.validation import OPEN_UNIT_INTERVAL, IntegerRange, NumberRange, validate_parameters

METHOD_NAME = "Explainer.rule"
_CONSTRAINTS = {"precision": OPEN_UNIT_INTERVAL, "confidence": OPEN_UNIT_INTERVAL, "max_features": IntegerRange()}
_ROUNDING_FRACTION = 0.02  # of the tolerance; the maximum rounding of a rule's number
_REFINEMENT_ROWS = 1_000  # labeled for the last search of a narrow rule

_TOLERANCE_STD_FRACTION = 0.5
_TOLERANCE_SLACK = 0.2  # the maximum relative rounding of the default tolerance


class AnchorPrediction(NamedTuple):
    """The model's prediction for the anchor row: as a rule's output, encoded, and with a schema that has it.

    `is_repeatable` is False if a repeated query of the row gave another prediction. No rule is then confirmed.
    """

    output: Output
    encoded: float
    tolerance: float | None
    schema: Schema
    is_repeatable: bool

    @classmethod
    def from_repeats(cls, model: ExplainedModel, repeats: np.ndarray, tolerance: float | None) -> AnchorPrediction:
        """Build it from the row's outputs in `ExplainedModel.requery_rows`, of shape (n_repeats,)."""
        schema = model.schema
        encoded = repeats[0]
        if tolerance is not None:
            number = round_within_tolerance(encoded, _ROUNDING_FRACTION * tolerance)
            is_repeatable = bool((np.abs(repeats - number) <= tolerance).all())
            return cls(Constant(number), number, tolerance, schema, is_repeatable)
        label = model.decode_output(encoded)
        if encoded >= len(schema.class_codes):  # a function need not have given this class to any real row
            schema = infer_classes(schema, np.concatenate([schema.to_label_array(), [label]]))
        return cls(Label(label), encoded, None, schema, bool((repeats == encoded).all()))

    def compute_agreement(self, rows: LabeledBinnedRows) -> AgreementRows:
        if self.tolerance is None:
            return AgreementRows(rows.codes, rows.outputs == self.encoded)
        return AgreementRows(rows.codes, np.abs(rows.outputs - self.encoded) <= self.tolerance)


class _SplitEvaluator:
    """One half of the rows, compared with the anchor's prediction."""

    def __init__(self, model: ExplainedModel, split: PoolSplit, prediction: AnchorPrediction) -> None:
        self.model = model
        self.unlabeled = split.unlabeled
        self.prediction = prediction
        self.real = prediction.compute_agreement(split.real)
        self.generated = prediction.compute_agreement(split.generated)

    def evaluate_box(self, box: BinnedBox) -> BoxStatistics:
        return BoxStatistics(box, self.real.count_coverage(box), self.generated.count_coverage(box))

    def select_unlabeled_rows(self, box: BinnedBox, n_required: int) -> np.ndarray:
        """Return the positions of the first unlabeled rows in `box`, using at most half of any budget."""
        if self.model.remaining_queries is not None:
            n_required = min(n_required, self.model.remaining_queries // 2)
        if n_required <= 0:
            return np.zeros(0, dtype=np.intp)
        return np.flatnonzero(compute_coverage_mask(box, self.unlabeled.codes))[:n_required]

    def query_rows(self, rows: np.ndarray) -> SearchCoroutine[AgreementRows]:
        query = ModelQuery(self.unlabeled.points[rows], source_row_indices=self.unlabeled.source_row_indices[rows])
        return (yield from _query_agreement(query, self.unlabeled.codes[:, rows], self.prediction))


def _query_agreement(
    query: ModelQuery, codes: np.ndarray, prediction: AnchorPrediction
) -> SearchCoroutine[AgreementRows]:
    """Label the rows of `query`, whose bins are `codes`. Return no rows if they exceed the budget."""
    if len(query.points):
        with suppress(QueryBudgetError):
            result = yield query
            return prediction.compute_agreement(LabeledBinnedRows(codes, result.outputs))
    return AgreementRows(codes[:, :0], np.zeros(0, dtype=bool))


class _BoxTestResult(NamedTuple):
    """The validation of one box. `n_generated` counts the rows drawn for it, whether covered or not."""

    statistics: BoxStatistics
    n_generated: int
    confirmed_on: str | None


class LocalRuleSearch:
    """A search that selects boxes around one row on one half of the rows, and validates them on the other."""

    def __init__(
        self,
        pools: SamplePools,
        point: np.ndarray,
        prediction: AnchorPrediction,
        test: PrecisionTest,
        max_features: int,
    ) -> None:
        self.pools = pools
        self.point = point
        self.prediction = prediction
        self.test = test
        self.max_features = max_features
        self.anchor = AnchorRow(pools.bins, point)
        self.selection = _SplitEvaluator(pools.model, pools.selection, prediction)
        self.validation = _SplitEvaluator(pools.model, pools.validation, prediction)
        self.has_misrepresenting_box = False

    def find_rule(self) -> SearchCoroutine[Theory]:
        candidates = yield from self._find_candidates()
        first, *wider = yield from self._test_boxes(self.test.order_candidates(candidates))
        if not first.confirmed_on:
            return self._build_theory(first)
        passed = takewhile(lambda result: result.confirmed_on, wider)
        return self._build_theory([first, *passed][-1])

    # Selection

    def _find_candidates(self) -> SearchCoroutine[list[BoxStatistics]]:
        """Return boxes from up to three searches. Most rows need only the first, which makes no queries."""
        candidates = self._search_boxes(BinnedBox())
        if any(map(self.test.is_promising, candidates)) and not self.has_misrepresenting_box:
            return candidates
        # That search may have followed other rows' reasons for the same prediction, and missed this row's.
        crossover_box = yield from self._find_crossover_box()
        if crossover_box:
            crossover_statistics = self.selection.evaluate_box(crossover_box)
            candidates += [crossover_statistics, *self._search_boxes(crossover_box)]
            if all(
                candidate.net_agreement <= 0 for candidate in candidates
            ):  # almost no pooled row has this prediction
                return [crossover_statistics]
        if any(map(self.test.is_promising, candidates)):
            return candidates
        return (yield from self._refine_candidates(candidates))

    def _search_boxes(self, start: BinnedBox) -> list[BoxStatistics]:
        rows = self.selection.real.concatenate(self.selection.generated)
        boxes = list(iter_anchor_boxes(self.anchor, rows, self.max_features, self.test.max_error, start))
        valid_boxes = [box for box in boxes if not self.anchor.is_misrepresented(box, rows)]
        self.has_misrepresenting_box |= len(valid_boxes) < len(boxes)
        return [self.selection.evaluate_box(box) for box in valid_boxes or [start]]

    def _find_crossover_box(self) -> SearchCoroutine[BinnedBox]:
        """Return the most precise box on crossovers of the row with real rows."""
        points, codes = self.pools.build_crossovers(self.point, self.anchor.codes)
        crossovers = yield from _query_agreement(ModelQuery(points), codes, self.prediction)
        boxes = iter_anchor_boxes(self.anchor, crossovers, self.max_features, self.test.max_error, BinnedBox())
        return min(boxes, key=lambda box: crossovers.count_coverage(box).error_rate)

    def _refine_candidates(self, candidates: Sequence[BoxStatistics]) -> SearchCoroutine[list[BoxStatistics]]:
        """Search again with more labeled rows inside a slightly too wide box, as a narrow rule requires."""
        selection = self.selection
        unlabeled_per_generated = len(selection.unlabeled.points) / max(len(selection.generated.agrees), 1)
        narrow = [box for box in candidates if box.generated.n_covered * unlabeled_per_generated <= _REFINEMENT_ROWS]
        most_precise = min(candidates, key=lambda candidate: candidate.error_rate)
        outer = max(narrow, key=lambda candidate: candidate.net_agreement, default=most_precise)
        additional = yield from selection.query_rows(selection.select_unlabeled_rows(outer.box, _REFINEMENT_ROWS))
        selection.generated = selection.generated.concatenate(additional)
        return [selection.evaluate_box(candidate.box) for candidate in candidates] + self._search_boxes(outer.box)

    # Validation

    def _test_boxes(self, ordered: Sequence[BoxStatistics]) -> SearchCoroutine[list[_BoxTestResult]]:
        """Test each box. Boxes that cover too few generated rows get unlabeled ones, all in one query."""
        validation = self.validation
        all_statistics = [validation.evaluate_box(candidate.box) for candidate in ordered]
        n_required = self.test.required_generated_rows
        rows_by_box = [
            validation.select_unlabeled_rows(statistics.box, n_required - statistics.generated.n_covered)
            for statistics in all_statistics
        ]
        queried_rows = np.unique(np.concatenate(rows_by_box))
        additional = yield from validation.query_rows(queried_rows)

        results = []
        for candidate, statistics, rows in zip(ordered, all_statistics, rows_by_box, strict=True):
            n_generated = len(validation.generated.agrees)
            if len(rows) and len(additional.agrees):
                agrees = additional.agrees[np.searchsorted(queried_rows, rows)]
                statistics = statistics._replace(generated=statistics.generated + CoverageCounts.from_agreement(agrees))
                n_generated += int(rows[-1]) + 1
            results.append(self._test_box(candidate, statistics, n_generated))
        return results

    def _test_box(self, selection: BoxStatistics, statistics: BoxStatistics, n_generated: int) -> _BoxTestResult:
        n_covered, n_errors = statistics.real
        if n_covered > n_errors and self.pools.is_validation_row(self.point):
            # The anchor is not independent evidence.
            statistics = statistics._replace(real=CoverageCounts(n_covered - 1, n_errors))
        if not (self.prediction.is_repeatable and self.test.accepts_box(selection, statistics)):
            return _BoxTestResult(statistics, n_generated, None)
        return _BoxTestResult(statistics, n_generated, "real" if self.test.uses_real_rows(selection) else "generated")

    # The result

    def _build_theory(self, result: _BoxTestResult) -> Theory:
        box = result.statistics.box
        schema = self.prediction.schema
        n_covered, n_errors = self.selection.real.count_coverage(box) + self.validation.real.count_coverage(box)
        # A rule's own fidelity for numbers is an R², which says nothing of a tolerance.
        fidelity = 1 - n_errors / n_covered if n_covered and schema.classes is not None else None
        rule = Rule(tuple(self.anchor.decode_box(box)), self.prediction.output, n_covered, fidelity)
        certificate = replace(self._build_certificate(result), fingerprint=compute_fingerprint([rule], schema.response))
        model = self.pools.model
        return Theory((rule,), schema, METHOD_NAME, certificate, build_provenance(model.oracle, model.real))

    def _build_certificate(self, result: _BoxTestResult) -> Certificate:
        statistics = result.statistics
        n_real = len(self.validation.real.agrees)
        counts = {"real": (n_real, *statistics.real), "generated": (result.n_generated, *statistics.generated)}
        n_rows, n_covered, n_errors = counts[result.confirmed_on] if result.confirmed_on else (max(n_real, 1), 0, 0)
        evidence = LocalEvidence(result.confirmed_on, *statistics.real, *statistics.generated)
        guarantee = (self.test.precision, self.test.confidence)
        return Certificate(*guarantee, n_rows, n_covered, n_errors, self.prediction.tolerance, local=evidence)


class LocalRuleFinder:
    """The local rule search of one model. The shared pools are labeled on the first call."""

    def __init__(self, model: ExplainedModel, rng: np.random.Generator) -> None:
        self._model = model
        self._rng = rng
        self._pools: SamplePools | None = None
        self._pools_lock = PicklableLock()

    def find_rules(
        self,
        rows: QueryRows,
        precision: float,
        confidence: float,
        max_features: int,
        tolerance: float | None,
        progress: bool | None,
    ) -> RowResults[Theory]:
        """Return a one-rule theory for each row. `Explainer.rule` documents the parameters."""
        validate_parameters(_CONSTRAINTS, precision=precision, confidence=confidence, max_features=max_features)
        tolerance = self._resolve_tolerance(tolerance)
        test = PrecisionTest(float(precision), float(confidence))
        model = self._model
        repeats = model.requery_rows(rows.table)  # first, since they matter most to a small budget
        pools = self._get_pools()

        def create_search(position: int) -> SearchCoroutine[Theory]:
            prediction = AnchorPrediction.from_repeats(model, repeats[:, position], tolerance)
            return LocalRuleSearch(pools, rows.points[position], prediction, test, int(max_features)).find_rule()

        theories = run_searches(rows, create_search, progress)
        return RowResults(theories, rows.index, ([_build_rule_record(theory, len(model.real))] for theory in theories))

    def _get_pools(self) -> SamplePools:
        with self._pools_lock:
            if self._pools is None:  # the copy keeps the seed for a retry after an error or an interrupt
                self._pools = SamplePools(self._model, copy.deepcopy(self._rng))
            return self._pools

    def _resolve_tolerance(self, requested: float | None) -> float | None:
        if self._model.schema.classes is not None:
            if requested is not None:
                raise ParameterError(f"tolerance must be None for a predictor of classes; got {requested!r}")
            return None
        if requested is not None:
            NumberRange(0, closed="neither").validate("tolerance", requested)
            return float(requested)
        outputs = self._model.real.outputs
        if not np.ptp(outputs):
            return 0.0
        tolerance = _TOLERANCE_STD_FRACTION * float(outputs.std())
        return round_within_tolerance(tolerance, _TOLERANCE_SLACK * tolerance)


def _build_rule_record(theory: Theory, n_real: int) -> dict[str, Any]:
    (rule,) = theory.rules
    certificate = theory.certificate
    assert certificate and certificate.local and rule.support is not None
    evidence = certificate.local
    return {
        "rule": " and ".join(map(str, rule.conditions)) or "always",
        "output": rule.output.plain,
        **({} if certificate.tolerance is None else {"tolerance": certificate.tolerance}),
        "coverage": rule.support / n_real,
        "precision": np.nan if evidence.precision is None else evidence.precision,
        "confirmed": certificate.confirmed,
        "confirmed_on": evidence.confirmed_on,
        "n_real": evidence.n_real,
        "n_generated": evidence.n_generated,
    }
