"""Builds the settings from config files and `--config`, with errors that name the key."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._settings.assignments import UNSET
from trainready._settings.assignments import parse_assignments as parse_assignments
from trainready._text.yaml_text import load_yaml

CONFIG_VERSION = 1
"""Of the config.yaml in a results folder, which may also be given as a config file."""
SUBGROUPS = {name for name, field in Settings.model_fields.items() if isinstance(field.default, BaseModel)}

_MOST_LEVELS = 2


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
    refuse_repeated_keys(path)
    return stored or {}


def refuse_repeated_keys(path: Path) -> None:
    """YAML's readers keep the last of them, in silence."""
    with suppress(yaml.YAMLError):
        root = yaml.compose(path.read_bytes(), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        levels = [root, *(value for _, value in root.value)] if isinstance(root, yaml.MappingNode) else []
        for level in (level for level in levels if isinstance(level, yaml.MappingNode)):
            lines: dict[str, int] = {}
            for key in (key for key, _ in level.value if isinstance(key, yaml.ScalarNode)):
                line = key.start_mark.line + 1
                if key.value in lines:
                    raise SettingsError(
                        f"{path} gives {key.value} twice, on lines {lines[key.value]} and {line}. Give it once."
                    )
                lines[key.value] = line


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`overrides` win; a mapping's entries are replaced without losing the others, but `splits` is one whole."""
    merged = dict(base)
    for key, value in overrides.items():
        is_nested = key != "splits" and isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = {**base[key], **value} if is_nested else value
    return merged


def load_settings(config: Mapping[str, Any], origin: Path | None = None) -> Settings:
    """`origin` is the file to name in an error, where the user did not give it to this run."""
    config = dict(config)
    if config.pop("format_version", CONFIG_VERSION) != CONFIG_VERSION:
        raise SettingsError(f"{origin or 'A config file'} was written by a newer trainready. Upgrade to read it.")
    # Snakemake has parsed --configfile already, and a few nested aliases in it can stand for a billion values.
    if nested := [key for key, value in config.items() if _nests_deeper(value, _MOST_LEVELS)]:
        raise SettingsError(
            f"{nested[-1]}: its value has lists or mappings more than {_MOST_LEVELS} levels deep, which no setting "
            "takes. Write the values out, without YAML aliases. docs/settings.md lists every setting."
        )
    try:
        return Settings.model_validate(_without_unset(config, Settings))
    except ValidationError as error:
        problems = dict.fromkeys(f"{origin}: " * bool(origin) + _explain(problem) for problem in error.errors())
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
        elif field is None or not (value is None or value in UNSET):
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
