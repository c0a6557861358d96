"""Errors that the user can act on."""

import operator
from typing import SupportsIndex


class TrainreadyError(Exception):
    """A problem whose message names the thing, the cause and the way out.

    The workflow and the command line print the message without a traceback.
    """


class DataError(TrainreadyError):
    """Source or converted data that can't be read as it is."""


class SettingsError(TrainreadyError, ValueError):
    """An unknown setting, or a value that a setting can't take."""


def whole_number(name: str, value: SupportsIndex, least: int, error: type[TrainreadyError] = SettingsError) -> int:
    """`value` as an int, also where it is NumPy's or a tensor."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise error(f"{name} is {value!r}, which is not a whole number.")
    if number < least:
        raise error(f"{name} is {number}, and can't be {'negative' if number else 'zero'}. Give {least} or more.")
    return number
