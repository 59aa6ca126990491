"""Selection of methods and parameters: `tune`, `compare` and `study`."""
