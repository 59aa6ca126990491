"""Export theories and tables as Prolog programs."""
