"""Selective rules that predict only where their fidelity is guaranteed, and defer the other rows to the model."""
