"""Fidelity and performance of a theory: scores, stability, certification and drift monitoring."""
