"""Proof or refutation of statements about the model.

A *case* is a potential counterexample: one row, or a pair of rows that differ in one feature. `falsification` searches
for one by querying the model, `trees` decides exactly whether one exists, and `checker` runs them in turn.
"""
