"""Exact queries on a theory: explanations, counterfactuals, proofs and diffs."""
