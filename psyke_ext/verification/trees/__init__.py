"""Exact verification of tree ensembles.

`tree_model` finds the trees inside a predictor, and traces each feature through its pipeline. `cells` partitions each
variable into the finitely many sets of values that the trees distinguish. `goals` expresses a counterexample as
inequalities on the sum of the trees, `milp_encoding` turns those into a mixed-integer program (Kantchelian et al.
2016), `solver` solves it, and `prover` runs these steps.
"""
