"""Feature preprocessing, and restating a theory in the original features.

The input columns are the *original features*, and a transformer's outputs are the *prepared columns*. `transformers`
builds a transformer, `probing` measures its effect on each feature, and `restating` rewrites the rules accordingly.
"""
