"""Two agents share knowledge. One learns rules in a greenhouse; the other has other terms, and only a reasoner."""

import subprocess
import sys
from pathlib import Path

from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import psyke_ext as px

ontology_directory = Path(__file__).parents[1] / "ontologies"
plants = px.read_individuals(ontology_directory / "greenhouse.ttl", "Plant", target="Plant")
X, X_held_out, y, _ = train_test_split(plants.X, plants.y, random_state=0)
encoder = make_column_transformer((OneHotEncoder(), ["growsIn"]), remainder="passthrough")
model = make_pipeline(encoder, RandomForestClassifier(random_state=0)).fit(X, y)

theory = px.CART(model, max_leaves=3, schema=plants.schema).extract(X).tested_on(X_held_out, model)
theory.save(ontology_directory / "greenhouse_rules.owl")
print(theory)

nursery = ontology_directory / "nursery.ttl"
alignment = ontology_directory / "alignment.ttl"
print(f"\nIn the nursery's terms:\n{theory.in_terms_of(nursery, alignment)}")

rules_path = ontology_directory / "nursery_rules.owl"
rules_path.write_text(theory.to_owl(graph=nursery, mapping=alignment), "utf-8")
receiver_command = [sys.executable, Path(__file__).with_name("receiving_agent.py"), rules_path]
receiver_output = subprocess.run(receiver_command, check=True, stdout=subprocess.PIPE, text=True).stdout
print(f"\nThe other agent concludes:\n{receiver_output}")
