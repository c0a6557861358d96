"""Finds and imports the `module:function` that a setting names.

The module is looked for in the working folder, then on Python's path. `folder/file.py:function` and
`/folder/module:function` work too.
"""

import importlib
import os
import sys
from collections.abc import Callable
from functools import reduce
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trainready._errors import SettingsError

TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")
"""The names of timm's models that have a colon, and are no function."""


def source_of(reference: str, setting: str) -> Path | None:
    """The module's source file, found without running any of it; None if it has none that can be found so."""
    if reference.startswith(TIMM_SOURCES):
        return None
    folder, module, _ = _split(reference, setting)
    top, *inner = module.split(".")
    try:
        spec = PathFinder.find_spec(top, [folder]) or find_spec(top)
    except ValueError:
        return None
    for name in inner:
        if spec is None:
            break
        if spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(name, list(spec.submodule_search_locations))
    if spec is None:
        raise SettingsError(
            f"{setting} is {reference!r}, but there is no module {module} in {folder} or on Python's path. "
            "Run from the folder that holds it, or install it."
        )
    return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None


def load_function(reference: str, setting: str) -> Callable[..., Any]:
    folder, module, function = _split(reference, setting)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        found: Any = reduce(getattr, function.split("."), importlib.import_module(module))
    except Exception as error:
        raise SettingsError(
            f"{setting} is {reference!r}, but importing it failed with {type(error).__name__}: {error}"
        ) from error
    if not callable(found):
        raise SettingsError(f"{setting} is {reference!r}, but {function} is not a function.")
    return found


def anchored_reference(reference: str, folder: Path) -> str:
    """The same function from any working folder, if its module is found from `folder`."""
    module, _, function = reference.rpartition(":")
    if reference.startswith(TIMM_SOURCES):
        return reference
    if module.endswith(".py"):
        return f"{os.path.normpath(folder / os.path.expanduser(module))}:{function}"
    top = module.partition(".")[0]
    is_here = top and "/" not in module and PathFinder.find_spec(top, [str(folder)])
    return f"{folder / module}:{function}" if is_here else reference


def _split(reference: str, setting: str) -> tuple[str, str, str]:
    """The folder to search first, the module and the function."""
    module, _, function = reference.rpartition(":")
    folder = os.getcwd()
    if module.endswith(".py"):
        path = Path(module).expanduser().absolute()
        folder, module = str(path.parent), path.stem
    elif os.path.isabs(module):
        folder, module = os.path.split(module)
    if "/" in module or not all(module.split(".")) or not all(name.isidentifier() for name in function.split(".")):
        raise SettingsError(
            f"{setting} is {reference!r}. Write your own as module:function or path/to/file.py:function."
        )
    return folder, module, function
