"""Run Prolog goals on a theory and, optionally, its model."""
