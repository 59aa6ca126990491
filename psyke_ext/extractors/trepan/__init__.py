"""TREPAN, which grows a tree of M-of-N splits on queries."""

from psyke_ext.pickle_migration import build_class_loader

__getattr__ = build_class_loader("extractors.trepan.extractor")
