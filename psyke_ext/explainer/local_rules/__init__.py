"""Local rules: the widest short rule around one row on which the model's prediction is constant."""
