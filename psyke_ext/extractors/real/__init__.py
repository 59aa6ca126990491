"""REAL, which generalizes single examples into rules."""

from psyke_ext.pickle_migration import build_class_loader

__getattr__ = build_class_loader("extractors.real.extractor")
