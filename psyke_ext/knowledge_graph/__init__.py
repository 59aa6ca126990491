"""Read a knowledge graph as a table, merge rules into it, and align a theory with its vocabulary."""
