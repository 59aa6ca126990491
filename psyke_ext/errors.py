"""The library's exception and warning classes."""

import functools
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

# A frame of functools lies between two of this package wherever a cached property is read.
_INTERNAL_FILE_PREFIXES = (os.path.dirname(__file__) + os.sep, functools.__file__)


class PsykeError(Exception):
    """Base class of the exceptions that the library raises."""


class DataError(PsykeError, ValueError):
    """Raised when a table, row or file is invalid."""


class ParameterError(PsykeError, ValueError):
    """Raised when a parameter is invalid or exceeds a resource limit."""


class OracleError(PsykeError):
    """Raised when the predictor fails, returns invalid output or exhausts the query budget."""


class TheoryError(PsykeError, ValueError):
    """Raised when a theory, or a file that should contain one, is malformed."""


class EngineError(PsykeError):
    """Raised when a logic engine is not installed or reports an error."""


class EngineTimeout(EngineError, TimeoutError):
    """Raised when a logic engine exceeds its timeout."""


class PsykeWarning(UserWarning):
    """Issued when an operation completes, but its result may differ from the expected one."""


def warn_caller(message: str) -> None:
    """Issue a `PsykeWarning` attributed to the innermost stack frame outside this package."""
    warnings.warn(message, PsykeWarning, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an ImportError in the block to a PsykeError that names the optional dependency `extra`."""
    try:
        yield
    except ImportError as error:
        package = error.name or extra
        advice = f"install it with: pip install '.[{extra}]' in psyke-ext's directory, or pip install {package}"
        raise PsykeError(f"this needs {package}; {advice}") from error
