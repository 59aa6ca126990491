"""Warnings about low recall, which a high fidelity hides if the class is rare."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.data.weights import count_weighted_rows
from psyke_ext.errors import warn_caller
from psyke_ext.rules.rule import Rule, group_row_indices
from psyke_ext.rules.values import Value

LOW_RECALL_THRESHOLD = 0.5
MIN_RECALL_ROWS = 10  # the recall of a class with fewer says little
_MAX_RARE_CLASS_FRACTION = 0.2
_MIN_RARE_CLASS_ROWS = 30  # for a warning about a class that the user has not named


@dataclass(frozen=True)
class TrainingRecall:
    """The rules' recall of each of the predictor's classes on the training rows.

    Attributes
    ----------
    recalls : dict of class to float
        Of the rows to which the predictor gives a class, the fraction to which the rules give it too.
    counts : dict of class to int
        The rows to which the predictor gives each class. Both are empty for a regression.
    """

    recalls: dict[Value, float] = field(default_factory=dict)
    counts: dict[Value, int] = field(default_factory=dict)

    @classmethod
    def from_rules(cls, rules: Sequence[Rule], real: Sample) -> Self:
        codes = real.schema.class_codes
        if not codes:
            return cls()
        rule_codes = np.array([*(codes.get(rule.output.plain, -1) for rule in rules), -1])  # the last is for no rule
        is_recalled = rule_codes[real.find_first_match([rule.conditions for rule in rules])] == real.outputs
        recalls = {}
        counts = {}
        for label, rows in zip(codes, group_row_indices(real.outputs, len(codes)), strict=True):
            if len(rows):
                recalls[label] = float(np.average(is_recalled[rows], weights=real.get_weights(rows)))
                counts[label] = count_weighted_rows(real.weights, rows)
        return cls(recalls, counts)

    def find_rare_classes(self) -> list[Value]:
        """Return the rarer of two classes, if fidelity hides its errors and it has enough rows to learn from."""
        if len(self.counts) != 2:
            return []
        max_count = _MAX_RARE_CLASS_FRACTION * sum(self.counts.values())
        return [label for label, count in self.counts.items() if _MIN_RARE_CLASS_ROWS <= count <= max_count]

    def warn_if_low(self, labels: Collection[Value]) -> None:
        """Warn once if the rules find under half of the rows of any of these classes that has enough of them."""
        monitored_recalls = {label: self.recalls[label] for label in labels if label in self.recalls}
        warn_if_recall_low(monitored_recalls, self.counts, "the training rows")


def warn_if_recall_low(recalls: Mapping[Value, float], counts: Mapping[Value, int], rows_description: str) -> None:
    """Warn of low recall on the rows that `rows_description` names. The mappings are as in `TrainingRecall`."""
    low_recall_classes = [
        label for label, recall in recalls.items() if recall < LOW_RECALL_THRESHOLD and counts[label] >= MIN_RECALL_ROWS
    ]
    if not low_recall_classes:
        return
    worst = min(low_recall_classes, key=recalls.__getitem__)
    others = (
        f" (and under half for {len(low_recall_classes) - 1} more of the classes)"
        if len(low_recall_classes) > 1
        else ""
    )
    warn_caller(
        f"on {rows_description}, the rules find only {recalls[worst]:.0%} of the {counts[worst]:,} rows "
        f"to which the model gives {worst!r}{others}; to raise that recall, allow more rules, or make those rows "
        'count for more with class_weight="balanced" (px.extract, Distiller and PRELIM) or with sample_weight'
    )
