"""The types of the settings that say what the source's pixels mean."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt

from trainready._settings.fields import Many


def _rising(ends: tuple[float, ...]) -> tuple[float, ...]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("Give the value that is black and then the higher one that is white, as in [0, 4095]")
    return ends


def _first_or_numbers(value: Any) -> Any:
    words = value if isinstance(value, list | tuple) else str(value).strip("[] ").split(",")
    if value != "first" and not (1 <= len(words) <= 3 and all(str(word).strip().isdecimal() for word in words)):
        raise ValueError("Give first, or one to three band numbers counted from 1, as in [4, 3, 2]")
    return value


SampleRange = Annotated[Many[float], AfterValidator(_rising)]
Bands = Annotated[
    Literal["first"] | Many[PositiveInt], Field(union_mode="left_to_right"), BeforeValidator(_first_or_numbers)
]
Alpha = Literal["over_white", "over_black", "over_grey", "band"]
