"""Imports of the libraries that have no build for every supported Python version."""

import warnings
from importlib import import_module
from importlib.util import find_spec

from tests.conftest import skip_or_fail


def import_optional(name):
    """Import the library `name`. If it is not installed, skip the test, or fail it in CI."""
    if find_spec(name) is None:
        skip_or_fail(name)
    return import_module(name)


def convert_to_onnx(model, *arguments, **options):
    """Convert a scikit-learn model, for a test that then runs it in onnxruntime."""
    import_optional("onnxruntime")
    with warnings.catch_warnings():
        # skl2onnx itself uses these deprecated names of scikit-learn.
        warnings.filterwarnings("ignore", ".*enable_iterative_imputer", UserWarning)
        warnings.filterwarnings("ignore", "Attribute `prob[AB]_` was deprecated", FutureWarning)
        return import_optional("skl2onnx").to_onnx(model, *arguments, **options)
