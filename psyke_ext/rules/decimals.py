"""Round numbers to short decimals, and format numbers exactly."""

import math

_DOUBLE_DIGITS = 16
_MAX_DECIMAL_PLACES = 308  # the smallest normal double is about 1e-308
_MIN_DIGITS_SAVED = 2
_ROUND_TRIP_DIGITS = 15  # no two numbers of this many digits are adjacent doubles


def find_shortest_decimal(low: float, high: float, near: float) -> float:
    """Return the number in [low, high] with the fewest digits. Ties go to the one nearest to `near`."""
    low, high = float(low), float(high)
    near = min(max(float(near), low), high)
    if low <= 0 <= high:
        return 0.0
    coarsest = -math.floor(math.log10(max(abs(low), abs(high))))
    for decimals in range(coarsest, min(coarsest + _DOUBLE_DIGITS, _MAX_DECIMAL_PLACES)):
        rounded = round(near, decimals)
        if low <= rounded <= high:
            return rounded
        rounded_opposite = round(rounded + math.copysign(10.0**-decimals, near - rounded), decimals)
        if low <= rounded_opposite <= high:
            return rounded_opposite
    return near


def round_within_tolerance(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits within `tolerance` of `value`."""
    return find_shortest_decimal(value - tolerance, value + tolerance, value)


def round_exponential(logarithm: float, tolerance: float) -> float:
    """Return the shortest number whose logarithm is within `tolerance` of `logarithm`."""
    number = math.exp(logarithm)
    return round_within_tolerance(number, -number * math.expm1(-tolerance))


def select_threshold(below: float, above: float, is_integral: bool) -> float:
    """Return a short threshold t with below <= t < above, at a distance from both values if possible.

    It lies in the middle half of the interval, unless a number nearer to a bound saves two digits: between 9.9 and
    11.3 that is 10, and not 10.6.
    """
    distance = above - below
    if is_integral and distance <= 2:
        return float(below)
    threshold = find_shortest_decimal(below + distance / 4, above - distance / 4, below + distance / 2)
    shorter = find_shortest_decimal(below + distance / 100, above - distance / 100, threshold)
    if shorter != threshold and _count_digits(shorter) + _MIN_DIGITS_SAVED <= _count_digits(threshold):
        threshold = shorter
    if is_integral:
        threshold = float(math.floor(threshold))
    return threshold if below <= threshold < above else float(below)


def _count_digits(value: float) -> int:
    """Return the length of the formatted mantissa, without trailing zeros."""
    mantissa, _, _ = f"{value:.15e}".partition("e")
    return len(mantissa.rstrip("0"))


def get_previous_float(value: float) -> float:
    """Return the threshold t for which `x > t` means `x >= value`, and `x <= t` means `x < value`."""
    return math.nextafter(value, -math.inf)


def find_shorter_successor(value: float) -> float | None:
    """Return the next double after `value` if it is a shorter decimal: 18 for 17.999999999999996."""
    successor = math.nextafter(value, math.inf) + 0.0  # adding zero turns -0.0 into 0.0
    is_short = math.isfinite(successor) and float(f"{successor:.{_ROUND_TRIP_DIGITS}g}") == successor
    return successor if is_short and len(format_number(successor)) < len(format_number(value)) else None


def format_number(value: float) -> str:
    """Return the shortest text that parses to the same double."""
    value = float(value)
    return str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)


def format_approximate(value: float) -> str:
    """Format a score or a mean with about four digits. The numbers of a rule are never rounded for display."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
