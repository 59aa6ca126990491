"""CReEPy: nested hypercubes, the innermost first, for a nearest-neighbor model of the cultivar of a wine."""

from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import psyke_ext as px

X, y = load_wine(return_X_y=True, as_frame=True)
train, test, train_y, test_y = train_test_split(X, y.rename("cultivar"), random_state=0)
model = make_pipeline(StandardScaler(), KNeighborsClassifier(7)).fit(train, train_y)

theory = px.CReEPy(model, depth=3, error_threshold=0.1).extract(train, train_y)
print(theory, theory.evaluate(test, test_y, predictor=model), sep="\n\n")
