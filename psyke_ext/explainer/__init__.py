"""Explanations that are confirmed by querying the model: counterfactuals, reason codes and local rules."""
