"""HEx: exceptions first, and then wider rules, for a forest that classifies wines."""

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import psyke_ext as px

X, y = load_wine(return_X_y=True, as_frame=True)
train, test, train_y, test_y = train_test_split(X, y.rename("cultivar"), random_state=0)
model = RandomForestClassifier(30, random_state=0).fit(train, train_y)

theory = px.HEx(model, max_rules=4).extract(train, train_y)
print(theory, theory.evaluate(test, test_y, predictor=model), sep="\n\n")
