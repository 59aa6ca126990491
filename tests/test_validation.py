import math

import numpy as np
import pytest

import psyke_ext as px
from psyke_ext.validation import (
    FINITE_NUMBER,
    OPEN_UNIT_INTERVAL,
    AnyOf,
    Choice,
    InstanceOf,
    IntegerRange,
    NumberRange,
    validate_parameters,
)


@pytest.mark.parametrize(
    ("constraint", "valid_values", "invalid_values", "description"),
    [
        (IntegerRange(1, 12), [1, np.int8(12)], [0, 13, 2.0, True, None], "an integer in [1, 12]"),
        (IntegerRange(0, optional=True), [0, 10**30, None], [-1, "1"], "an integer >= 0"),
        (NumberRange(), [0, 0.5, math.inf], [-1e-9, math.nan, False, 10**400], "a number >= 0"),
        (NumberRange(0, closed="neither"), [1e-9], [0, math.inf], "a finite number > 0"),
        (NumberRange(0, 1, "right"), [1], [0], "a number in (0, 1]"),
        (OPEN_UNIT_INTERVAL, [np.float32(0.5)], [0, 1], "a number in (0, 1)"),
        (FINITE_NUMBER, [-5], [-math.inf, math.nan], "a finite number"),
        (Choice(("log", None)), ["log", None], ["Log", np.zeros(2)], "one of 'log', None"),
        (AnyOf((IntegerRange(), InstanceOf(str))), [1, "all"], [0], "an integer >= 1 or an instance of str"),
    ],
)
def test_error_names_parameter_constraint_and_value(constraint, valid_values, invalid_values, description):
    for value in valid_values:
        validate_parameters({"depth": constraint}, depth=value)
    for value in invalid_values:
        with pytest.raises(px.ParameterError) as error:
            validate_parameters({"depth": constraint}, depth=value)
        assert str(error.value) == f"depth must be {description}; got {repr(value)[:60]}"
