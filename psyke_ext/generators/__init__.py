"""Generators of synthetic rows that resemble the real ones, on which the oracle is then queried.

`base` defines the interface, `source` the real rows that a generator is fitted on, and `registry` the names.
"""
