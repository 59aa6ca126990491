"""From labeled rows to rules: the parts that several methods share."""
