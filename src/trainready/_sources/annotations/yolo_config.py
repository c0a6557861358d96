"""Reads the YAML file in which Ultralytics describes a dataset."""

import posixpath
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import yaml

from trainready._findings import Finding, doubt
from trainready._sources.listing import Listing
from trainready._text.phrases import MIB
from trainready._text.yaml_text import load_yaml

MOST_CLASSES = 100_000
_MOST_BYTES = 16 * MIB
_SPLITS = ("train", "val", "validation", "valid", "test")
_NULLS = ("", "~", "null", "Null", "NULL", "None")
_KEY = re.compile(rb"""^[\s{]*["']?(\w+)["']?\s*:""", re.MULTILINE)
_NO_PATH = re.compile(r"\d*\.\d+|\d+%|true|false|yes|no", re.IGNORECASE)
_TRAINING_KEYS = frozenset({"epochs", "lr0", "backbone"})
"""Of Ultralytics' args.yaml, hyp.yaml and models, which have `val` or `nc` too."""


@dataclass(frozen=True)
class YoloConfig:
    file: str
    names: tuple[str, ...] = ()
    """By id. They are the ids themselves where it has only `nc`."""
    path: str | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)
    """The entries of `train`, `val` and `test`, as they are written."""
    kpt_shape: tuple[int, int] | None = None
    flip_idx: tuple[int, ...] | None = None
    kpt_names: tuple[str, ...] | None = None
    task: str | None = None


def read_configs(listing: Listing) -> tuple[list[YoloConfig], list[Finding]]:
    """The YAML files that have `names`, `nc` or the paths of splits, and a doubt for each damaged one."""
    parsed = []
    for entry in listing.others.with_extension({".yaml", ".yml"}):
        if entry.readable and entry.size <= _MOST_BYTES:
            with listing.open(entry.name) as file:
                parsed.append(_parse(entry.name, file.read()))
    configs = [each for each in parsed if isinstance(each, YoloConfig)]
    return configs, [each for each in parsed if isinstance(each, Finding)]


@lru_cache(maxsize=8)
def _parse(name: str, content: bytes) -> YoloConfig | Finding | None:
    """Cached, since the rules for subsets, classes and splits each ask for it. None is for any other YAML."""
    try:
        # Plain text throughout, so that a class called "no" or "007" keeps its name.
        document = load_yaml(content, yaml.BaseLoader)
        if isinstance(document, dict) and (_describes_dataset(set(document)) or _has_only_paths(document)):
            return _config(name, document)
    except (yaml.YAMLError, ValueError) as error:
        keys = {key.decode() for key in _KEY.findall(content.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe"))}
        if posixpath.basename(name).lower() in ("data.yaml", "dataset.yaml") or _describes_dataset(keys):
            message = f"{name} describes a YOLO dataset, and can't be read: {_cause(error)}."
            return doubt(message, "Fix the file.", examples=[name])
    return None


def _describes_dataset(keys: set[str]) -> bool:
    is_training_run = not keys.isdisjoint(_TRAINING_KEYS) and not {"names", "train"} <= keys
    return not keys.isdisjoint({"names", "nc"}) and not is_training_run


def _has_only_paths(document: dict[str, Any]) -> bool:
    """A `train` that is a list may be a list of images, and one that is a number a share."""
    train = document.get("train")
    is_path = isinstance(train, str) and train not in _NULLS and not _NO_PATH.fullmatch(train)
    return is_path and not document.keys().isdisjoint({*_SPLITS[1:], "path"}) and _TRAINING_KEYS.isdisjoint(document)


def _cause(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        return f"{error.problem}: line {mark.line + 1} column {mark.column + 1}"
    return " ".join(str(error).split())


def _config(file: str, document: dict[str, Any]) -> YoloConfig:
    given = {key: value for key, value in document.items() if value not in _NULLS and value != []}
    splits = {
        key[:3] if key.startswith("val") else key: _texts(given, key) for key in reversed(_SPLITS) if key in given
    }
    shape = _whole_numbers(given, "kpt_shape")
    if shape and (len(shape) != 2 or shape[0] < 1 or shape[1] not in (2, 3)):
        raise ValueError("kpt_shape is not [keypoints, 2] or [keypoints, 3]")
    by_class = given.get("kpt_names")
    kpt_names = next(iter(by_class.values()), None) if isinstance(by_class, dict) else by_class
    return YoloConfig(
        file,
        _names(given),
        _texts(given, "path")[0] if "path" in given else None,
        dict(reversed(splits.items())),
        (shape[0], shape[1]) if shape else None,
        _whole_numbers(given, "flip_idx"),
        tuple(map(str, kpt_names)) if isinstance(kpt_names, list) else None,
        str(given["task"]) if "task" in given else None,
    )


def _texts(given: dict[str, Any], key: str) -> list[str]:
    values = given[key] if isinstance(given[key], list) else [given[key]]
    if not all(isinstance(value, str) for value in values):
        raise ValueError(f"{key} is neither text nor a list of texts")
    return values


def _whole_numbers(given: dict[str, Any], key: str) -> tuple[int, ...] | None:
    if key not in given:
        return None
    if not all(text.isdecimal() for text in _texts(given, key)):
        raise ValueError(f"{key} holds something other than whole numbers")
    return tuple(map(int, _texts(given, key)))


def _names(given: dict[str, Any]) -> tuple[str, ...]:
    names = given.get("names")
    if isinstance(names, dict):
        ids = _whole_numbers({"the keys of names": list(names)}, "the keys of names") or ()
        by_id = dict(zip(ids, _texts({"names": list(names.values())}, "names"), strict=True))
    else:
        # YOLOv3's `names` is the path of a list, which is found by its own name.
        by_id = dict(enumerate(_texts(given, "names"))) if isinstance(names, list) else {}
    count = max(by_id) + 1 if by_id else (_whole_numbers(given, "nc") or (0,))[0]
    if count > MOST_CLASSES:
        raise ValueError(f"it has {count:,} classes, and at most {MOST_CLASSES:,} are read")
    return tuple(by_id.get(number, str(number)) for number in range(count))


def config_text(config: YoloConfig, task: str) -> str:
    """It has no `path`, so Ultralytics looks for the folders beside the file, wherever that is."""
    document: dict[str, Any] = {key: folder for key, (folder,) in config.splits.items()}
    document |= {"task": task, "nc": len(config.names), "names": dict(enumerate(config.names))}
    if config.kpt_shape:
        document["kpt_shape"] = list(config.kpt_shape)
    if config.flip_idx:
        document["flip_idx"] = list(config.flip_idx)
    if config.kpt_names:
        document["kpt_names"] = {category: list(config.kpt_names) for category in document["names"]}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=2**20)
