"""The base class and field types that every group of settings shares."""

import os
from contextlib import suppress
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

from trainready._text.yaml_text import load_flow

T = TypeVar("T")


class Group(BaseModel):
    """Related settings. A field's docstring is its description in the manual."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _is_no_stray_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        # YAML reads "yes" and "on" as true, which pydantic would take for 1.
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation is not bool:
            raise ValueError("This setting is not a switch. If you mean the word, put it in quotes")
        return value


def as_list(value: Any) -> Any:
    """Text is split at its commas, unless it is a list in JSON or YAML, where quotes keep an item whole."""
    if value is None:
        return []
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple | set) else [value]
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        with suppress(yaml.YAMLError):
            if isinstance(items := load_flow(text), list) and all(isinstance(item, str) for item in items):
                return [item for item in items if item]
        # Globs without quotes, as in [*.txt, *.csv], are no YAML.
        text = text[1:-1]
    return [item for item in (each.strip(" '\"") for each in text.split(",")) if item]


def _in_stable_order(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(sorted(set(values)))


def _expand_home(value: Any) -> Any:
    return os.path.expanduser(os.fspath(value).strip()) if isinstance(value, str | os.PathLike) else value


Many = Annotated[tuple[T, ...], BeforeValidator(as_list)]
"""A list, also given as one value or as `a,b`."""

SetOf = Annotated[Many[T], AfterValidator(_in_stable_order)]
"""A list whose order means nothing, sorted so that reordering it reruns nothing."""

PathText = Annotated[str, BeforeValidator(_expand_home)]
