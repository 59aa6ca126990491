"""GInGER: a genetic search finds where a model of the progression of diabetes changes its slopes."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import psyke_ext as px

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
train, test, train_y, test_y = train_test_split(X, y.rename("progression"), random_state=0)
model = make_pipeline(StandardScaler(), SVR(C=50, gamma=0.03)).fit(train, train_y)

extractor = px.GInGER(model, features=["bmi", "s5"], max_slices=2, output="linear", max_rules=3)
theory = extractor.extract(train, train_y)
print(theory, theory.evaluate(test, test_y, predictor=model), sep="\n\n")
