"""Readers and writers of table, model and theory files."""
