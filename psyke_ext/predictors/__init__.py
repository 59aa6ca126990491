"""Call each kind of predictor, and interpret its output.

An *adapter* gives a third-party model the part of scikit-learn's interface that the oracle and the command use. Each
library has a module, and `registry` selects the adapter. `outputs` validates what any predictor returns.
"""
