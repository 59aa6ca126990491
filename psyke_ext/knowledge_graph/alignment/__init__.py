"""Align a theory with the vocabulary of another graph.

A *source* term belongs to the theory. Its *counterpart* is the corresponding term in the graph.
"""
