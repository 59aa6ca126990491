"""Distiller: fidelity for each number of rules, and the smallest theory that reaches a target fidelity."""

from pathlib import Path

from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor

import psyke_ext as px

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = GradientBoostingRegressor(random_state=0).fit(X, y)

front = px.Distiller(model, max_rules=6).front(X, y.rename("progression"))
theory = front.smallest(fidelity=0.7)
print(front, theory, sep="\n\n")

(Path(__file__).parents[1] / "theories/diabetes_distiller.pl").write_text(theory.to_prolog(library=False), "utf-8")
