"""Makes the paths among settings mean the same from any folder. Settings are given and returned as JSON values."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trainready._system.user_code import anchored_reference

_DATASETS = ("data", "reference")
_FILES = ("edits", "image_root", "predictions")
_MODELS = ("model", "encoder", "transform")
_TIMM_FOLDER = "local-dir:"


def anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """With `folder` put before each path that is relative to it."""

    def absolute(key: str, value: str) -> str:
        path = os.path.normpath(folder / os.path.expanduser(value))
        if key in _DATASETS:
            # What is neither there nor a glob stays as it was typed, for the error's sake.
            is_path = "://" not in value and (os.path.lexists(path) or re.search(r"[*?\[]", value))
        elif key == "label_table":
            data = settings.get("data")
            is_path = os.path.isfile(path) and not (isinstance(data, str) and os.path.isfile(folder / data / value))
        elif key in _MODELS and value.startswith(_TIMM_FOLDER):
            return _TIMM_FOLDER + absolute(key, value.removeprefix(_TIMM_FOLDER))
        elif key in _MODELS and ":" in value:
            return anchored_reference(value, folder)
        elif key in _MODELS:
            is_path = value not in ("auto", "none") and os.path.isfile(os.path.join(path, "config.json"))
        else:
            is_path = True
        return path if is_path else value

    return _with_paths(settings, absolute)


def moved(settings: Mapping[str, Any], old: Path, new: Path) -> dict[str, Any]:
    """After a results folder has moved from `old` to `new`: a path that is gone may have moved along with it."""

    def followed(key: str, value: str) -> str:
        if old == new or not os.path.isabs(value) or os.path.lexists(_fixed_part(value)):
            return value
        path = os.path.normpath(new / os.path.relpath(value, old))
        return path if os.path.lexists(_fixed_part(path)) else value

    return _with_paths(settings, followed)


def _fixed_part(path: str) -> str:
    """The path, or the folder of a glob or a function."""
    start = re.split(r"[*?:]", path)[0]
    return path if start == path else os.path.dirname(start)


def _with_paths(settings: Mapping[str, Any], change: Callable[[str, str], str]) -> dict[str, Any]:
    changed = dict(settings)
    for key in (*_DATASETS, *_FILES, *_MODELS, "label_table"):
        if value := settings.get(key):
            changed[key] = change(key, value) if isinstance(value, str) else [change(key, each) for each in value]
    return changed
