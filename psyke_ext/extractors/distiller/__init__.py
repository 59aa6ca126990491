"""Distiller, which optimizes a whole ordered list of hypercubes."""

from psyke_ext.pickle_migration import build_class_loader

__getattr__ = build_class_loader("extractors.distiller.extractor")
