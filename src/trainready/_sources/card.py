"""Reads the YAML header of a Hub dataset card."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from trainready._errors import DataError
from trainready._findings import Finding, doubt
from trainready._sources.listing import Listing
from trainready._text.yaml_text import TooLarge, load_yaml

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


@dataclass(frozen=True)
class Card:
    subsets: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each configuration, the globs of each split. The split `""` is to be guessed."""
    default_subset: str | None = None
    features: dict[str | None, dict[str, Any]] = field(default_factory=dict)
    """For each configuration, or for None, the description of each column."""
    notes: list[Finding] = field(default_factory=list)


def read_card(listing: Listing) -> Card:
    return parse_card(listing.readme() if listing.is_whole_folder else "")


@lru_cache(maxsize=1)
def parse_card(readme: str) -> Card:
    """Cached, since several rules ask for the card, and one that names 20,000 classes is slow to parse."""
    header = _HEADER.match(readme.replace("\r\n", "\n"))
    try:
        # The base loader keeps every scalar as typed: a class named "no" or "007" stays that.
        stored = load_yaml(f"\n{header[1]}", getattr(yaml, "CBaseLoader", yaml.BaseLoader)) if header else None
    except TooLarge as error:
        raise DataError(f"The header of README.md is not read: {error}. Correct it, or move the file away.") from error
    except yaml.YAMLError as error:
        if not (header and re.search(r"^\s*(configs|data_files):", header[1], re.MULTILINE)):
            return Card()
        message = f"The header of README.md gives splits, but it can't be parsed: {' '.join(str(error).split())}."
        return Card(notes=[doubt(message, "Correct the file.", (), ["README.md"])])
    if not isinstance(stored, dict):
        return Card()
    configs = {str(config.get("config_name", "default")): config for config in _mappings(stored.get("configs"))}
    marked = [name for name, config in configs.items() if str(config.get("default")).lower() == "true"]
    return Card(
        subsets={name: _split_globs(config) for name, config in configs.items()},
        default_subset=marked[0] if marked else None,
        features={
            info.get("config_name"): {str(column.get("name")): column for column in _mappings(info.get("features"))}
            for info in _mappings(stored.get("dataset_info"))
            if isinstance(info.get("config_name"), str | None)
        },
    )


def class_names(feature: Any) -> tuple[str, ...] | None:
    """The names in a ClassLabel feature, as either a parquet footer or a card spells it."""
    for key in ("dtype", "class_label"):
        if isinstance(feature, dict) and isinstance(feature.get(key), dict):
            feature = feature[key]
    names = feature.get("names") if isinstance(feature, dict) else None
    if isinstance(names, dict) and set(names) == {str(number) for number in range(len(names))}:
        names = [names[str(number)] for number in range(len(names))]
    return tuple(str(name) for name in names) if isinstance(names, list) and names else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _mappings(value: Any) -> list[dict[str, Any]]:
    return [item for item in _as_list(value) if isinstance(item, dict)]


def _split_globs(config: dict[str, Any]) -> dict[str, list[str]]:
    folder = f"{str(config['data_dir']).strip('/')}/" if config.get("data_dir") else ""
    globs: dict[str, list[str]] = {}
    for item in _as_list(config.get("data_files")) or ["**"]:
        if not isinstance(item, dict):
            item = {"": item}
        elif "path" in item:
            item = {str(item.get("split", "")): item["path"]}
        for split, paths in item.items():
            globs.setdefault(split, []).extend(folder + str(path) for path in _as_list(paths))
    return globs
