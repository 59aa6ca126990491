"""COSMiK: an equation for each cluster of patients, for a support-vector model of the progression of diabetes."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import psyke_ext as px

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
train, test, train_y, test_y = train_test_split(X, y.rename("progression"), random_state=0)
model = make_pipeline(StandardScaler(), SVR(C=50, gamma=0.03)).fit(train, train_y)

extractor = px.COSMiK(model, max_components=4, output="linear", max_terms=4, max_rules=3)
theory = extractor.extract(train, train_y)
print(theory, theory.evaluate(test, test_y, predictor=model), sep="\n\n")
