from functools import partial

import numpy as np
import pytest

from spectraplex.core import validation
from spectraplex.core.exceptions import InputError

NOT_NUMBERS = [True, np.True_, "1", None, [1], np.ones(2), 1j, np.nan, np.inf]


@pytest.mark.parametrize(
    ("check", "valid", "invalid"),
    [
        (validation.check_integer, [1, np.uint8(3), 10**30], [0, 1.0, *NOT_NUMBERS]),
        (partial(validation.check_integer, lower=-2, upper=0), [-2, 0], [-3, 1]),
        (partial(validation.check_integer, allow=["auto", None]), ["auto", None, 2], ["Auto", 0]),
        (validation.check_number, [0, 0.5, np.float32(2)], [-1e-300, 10**400, *NOT_NUMBERS]),
        (partial(validation.check_number, upper=1, strict=True), [1e-300, 0.99], [0, 1]),
        (partial(validation.check_number, allow=[False]), [False, 1], [True]),
        (validation.check_boolean, [True, np.False_, 0, 1], [2, 1.0, "yes", None, [True]]),
        (partial(validation.check_choice, choices=["a", None]), ["a", None], ["b", 0, ["a"]]),
    ],
)
def test_valid_values_pass_and_invalid_ones_are_reported(check, valid, invalid):
    for value in valid:
        check("name", value)
    for value in invalid:
        with pytest.raises(InputError) as caught:
            check("name", value)
        assert caught.value.parameter == "name"
        assert caught.value.value is value


def test_message_states_the_range_and_the_special_values():
    with pytest.raises(InputError) as caught:
        validation.check_integer("size", 0, upper=1000, allow=["auto"])
    assert (
        str(caught.value) == 'size=0 is invalid; it must be an integer from 1 to 1,000, or "auto"'
    )


def test_generators_are_seeded_or_shared():
    generator = np.random.default_rng(3)
    assert validation.create_generator(generator) is generator
    assert validation.create_generator(3).random() == generator.random()
    first, second = (validation.create_generator(np.random.RandomState(3)) for _ in range(2))
    assert first.random() == second.random()
    for random_state in (-1, 0.5, "seed"):
        with pytest.raises(InputError, match="random_state="):
            validation.create_generator(random_state)
