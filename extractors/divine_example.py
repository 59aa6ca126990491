"""DiViNE: cubes grown where a nearest-neighbor classifier of irises is confident."""

from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import psyke_ext as px

iris = load_iris(as_frame=True)
species = iris.target.map(dict(enumerate(iris.target_names))).rename("species")
train, test, train_y, test_y = train_test_split(iris.data, species, random_state=0)
model = KNeighborsClassifier(9).fit(train, train_y)

theory = px.DiViNE(model, k=5, patience=15).extract(train, train_y)
print(theory, theory.evaluate(test, test_y, predictor=model), sep="\n\n")
