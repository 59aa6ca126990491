"""CART: a tree of three leaves for a nearest-neighbor classifier of irises."""

from pathlib import Path

from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px

iris = load_iris(as_frame=True)
X, y = iris.data, iris.target.map(dict(enumerate(iris.target_names))).rename("species")
train, test, train_y, test_y = train_test_split(X, y, test_size=0.5, random_state=0)
model = KNeighborsClassifier(9).fit(train, train_y)

theory = px.CART(model, max_leaves=3).extract(train, train_y)
print(theory, theory.evaluate(test, test_y, predictor=model), sep="\n\n")

root = Path(__file__).parents[1]
(root / "theories/iris_cart.pl").write_text(theory.to_prolog(library=False), "utf-8")
(root / "theories/iris_module.pl").write_text(theory.to_prolog(module=True), "utf-8")
(root / "theories/iris_rows.pl").write_text(px.to_facts(test[:5], theory), "utf-8")
theory.save(root / "ontologies/iris_cart.owl")
theory.save(root / "ontologies/iris_cart.rq")
(root / "ontologies/iris_rows.ttl").write_text(px.to_individuals(test[:5], theory, format="turtle"), "utf-8")
