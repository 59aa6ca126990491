"""From a random forest to a few rules, their scores on held-out rows, and a query in a Prolog engine."""

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import psyke_ext as px

wine = load_wine(as_frame=True)
X, y = wine.data, wine.target.map(dict(enumerate(wine.target_names))).rename("cultivar")
train, test, train_y, test_y = train_test_split(X, y, random_state=0)
forest = RandomForestClassifier(random_state=0).fit(train, train_y)

theory = px.extract(forest, train, train_y, max_rules=4)
print(f"A forest of 100 trees on the wine data, as rules:\n\n{theory}\n")
print(f"On held-out rows:\n{theory.evaluate(test, test_y, predictor=forest)}\n")

goal = f"cultivar({', '.join(map(str, test.iloc[0]))}, Cultivar)"
print(f"tuProlog is starting.\n?- {goal}.")
print("Cultivar =", px.PrologEngine(theory).query(goal)[0]["Cultivar"])
