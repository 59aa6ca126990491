"""REAL: rules generalized from single examples, on binned columns, and then restated in centimeters."""

from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px

iris = load_iris(as_frame=True)
X, y = iris.data, iris.target.map(dict(enumerate(iris.target_names))).rename("species")
bins = px.prepare(X, y, discretize="supervised", n_bins=3)
model = KNeighborsClassifier(9).fit(bins.transform(X), y)

on_bins = px.REAL(model, max_rules=4).extract(bins.transform(X), y)
theory = px.restate(on_bins, bins, X)
print(on_bins, theory, sep="\n\n")

(Path(__file__).parents[1] / "theories/iris_real.pl").write_text(theory.to_prolog(library=False), "utf-8")
