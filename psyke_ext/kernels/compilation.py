"""The compilation of kernels, and an intrinsic for the one instruction that numba has no public function for."""

from collections.abc import Callable
from typing import Any

from numba import njit, types
from numba.extending import intrinsic


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call. It releases the GIL, so that threads can search in parallel."""
    try:
        return njit(function, cache=True, nogil=True)
    except RuntimeError:
        # numba found no writable cache directory, as in many containers. Each process then recompiles.
        return njit(function, nogil=True)


def _define_trailing_zeros(typing_context: Any, word_type: Any) -> Any:
    """Define the intrinsic that returns the index of an integer's lowest set bit: 2 for 0b1100."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero_is_undefined = context.get_constant(types.boolean, False)
        return builder.cttz(arguments[0], zero_is_undefined)

    return word_type(word_type), generate_code


count_trailing_zeros: Any = intrinsic(_define_trailing_zeros)
