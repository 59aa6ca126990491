"""Turn any trained predictor into a few rules that people can read and logic engines can run."""

import lazy_loader

from psyke_ext import pickle_migration

__version__ = "0.1.0"

# The public names are listed in __init__.pyi. They load on first use, so that reading a theory never imports
# scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

pickle_migration.register_moved_modules()
