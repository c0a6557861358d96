"""Builds the settings from config files and `--config`, with errors that name the key."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._text.yaml_text import load_yaml

_UNSET = ("", "null", "None", "~")
_MOST_LEVELS = 2
_MAPPINGS = {
    name
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, BaseModel) or str(field.annotation).startswith("dict[")
}


def read_config_file(path: Path) -> dict[str, Any]:
    try:
        # Given bytes, the parser follows a byte-order mark, UTF-16's included.
        stored = load_yaml(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except OSError as error:
        raise SettingsError(f"{path} can't be read: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise SettingsError(
            f"{path} is not valid YAML: {error}\nSave it as UTF-8, indent with spaces, and put paths in single quotes."
        ) from error
    if not isinstance(stored, dict | None):
        raise SettingsError(f'{path} holds no settings. Write one to a line, as in "batch_size: 64".')
    return stored or {}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words. A dotted key reaches into a mapping, and `{...}` is read as YAML."""
    config: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise SettingsError(f"{assignment!r} is not a setting. Write KEY=VALUE.")
        outer, dot, inner = key.strip().partition(".")
        value: Any = text
        if text.startswith("{") and outer in _MAPPINGS:
            try:
                value = load_yaml(text, yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise SettingsError(f"{key}: {text!r} is not a mapping. Write {{name: value, name: value}}.") from error
        config = merge(config, {outer: {inner: value} if dot else value})
    return config


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`overrides` win; single thresholds are replaced without losing the others."""
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = {**base[key], **value} if is_nested else value
    return merged


def load_settings(config: Mapping[str, Any]) -> Settings:
    # Snakemake has parsed --configfile already, and a few nested aliases in it can stand for a billion values.
    if nested := [key for key, value in config.items() if _nests_deeper(value, _MOST_LEVELS)]:
        raise SettingsError(
            f"{nested[-1]}: its value has lists or mappings more than {_MOST_LEVELS} levels deep, which no setting "
            "takes. Write the values out, without YAML aliases. docs/settings.md lists every setting."
        )
    try:
        return Settings.model_validate(_without_unset(config, Settings))
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem) for problem in error.errors())
        raise SettingsError("\n".join([*problems, "docs/settings.md lists every setting."])) from None


def _nests_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return not levels or any(_nests_deeper(item, levels - 1) for item in items)


def _without_unset(config: Mapping[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """An empty value means the default, except that an empty list is a value of its own."""
    given = {}
    for key, value in config.items():
        field = model.model_fields.get(key)
        if field and isinstance(field.default, BaseModel) and isinstance(value, Mapping):
            given[key] = _without_unset(value, type(field.default))
        elif field is None or not (value is None or value in _UNSET):
            given[key] = value
    return given


def _explain(problem: Mapping[str, Any]) -> str:
    path = [step for step in problem["loc"] if isinstance(step, str)]
    key, value = ".".join(path), problem["input"]
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting {key!r}. The nearest valid one is {_nearest(path[-1], _valid_keys(path[:-1]))!r}."
    message = f"{key}: {value!r} is not valid. {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].split("'")[1::2]
        message += f" The nearest is {_nearest(str(value), choices)!r}." if choices else ""
    return message


def _valid_keys(parents: list[str]) -> list[str]:
    """The keys at one level, and the dotted keys below it."""
    model: Any = Settings
    for parent in parents:
        model = model.model_fields[parent].annotation
    keys = list(model.model_fields)
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{inner}" for inner in type(field.default).model_fields]
    return keys


def _nearest(word: str, choices: list[str]) -> str:
    def likeness(choice: str) -> float:
        return difflib.SequenceMatcher(None, word.lower(), choice.rpartition(".")[2]).ratio()

    return max(choices, key=likeness)
