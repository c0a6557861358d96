"""A results folder's recipe: the settings that the user has given it, which hold until they are named again."""

import os
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._engine.records import Launcher, LaunchRecord, Plan, read_record
from trainready._engine.released import released_recipe
from trainready._settings import Settings
from trainready._settings.assignments import Entries, as_assignment
from trainready._settings.loading import CONFIG_VERSION, SUBGROUPS, load_settings, merge, read_config_file
from trainready._settings.paths import anchored, moved
from trainready._system.files import write_if_changed

_OF_ONE_RUN = ("results", "replace", "fail_on", "gate")
"""They shape no result, so they are not remembered."""
_HEADING = """\
# The settings that shaped these results; all others are at their defaults. A run in this folder keeps each one that it
# does not name. To undo one, delete its line here, or give it with no value.
"""


@dataclass(frozen=True)
class Request:
    """The settings that a run was given. Each of these overrides those before it."""

    checkout: Path
    """The config/config.yaml beside the Snakefile."""
    files: Mapping[str, Any]
    """From --configfile, or the config of a module."""
    typed: Mapping[str, Any]
    launcher: Launcher

    def results(self) -> str:
        spelt = ({**read_config_file(self.checkout), **self.files, **self.typed}).get("results")
        return load_settings({"results": spelt}).results


class Recipe:
    """The settings of a run: those that it names, over those that its results folder remembers."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._layout = Layout(Path(request.results()).resolve())
        checkout = _values(read_config_file(request.checkout))
        before, self._listed = _remembered(self._layout)
        given = load_settings(merge(merge(_edited(checkout), request.files), request.typed))
        if _is_for_other_data(before, given, request.typed):
            before, self._listed = {key: before[key] for key in before if key == "data"}, {}
        named = merge(merge(self._named_in(str(request.checkout), checkout), self._named_in_files()), request.typed)
        joined = {
            key: {**before[key], **value}
            for key, value in named.items()
            if key in before and isinstance(value, Mapping if key in SUBGROUPS else Entries)
        }
        of_one_run = given.model_dump(mode="json", include={*_OF_ONE_RUN}, exclude_unset=True)
        values = anchored(_values(before | named | joined | of_one_run), Path.cwd())
        self.settings = load_settings(values)
        self._values = {key: value for key, value in values.items() if key not in _OF_ONE_RUN and value != {}}
        self._before = before
        self._named = named.keys() - joined.keys()

    def news(self) -> list[str]:
        """What the run keeps from the last one, and what it undoes."""
        before = _flat(self._before)
        now = _flat(self._values)
        kept = [key for key in before if now.get(key) == before[key] and key not in self._named]
        changed = [key for key in before if now.get(key) != before[key]]
        titles = (f"Keeping from {self._layout.recipe}", "No longer")
        return [
            f"{title}: {shlex.join(as_assignment(key, before[key]) for key in keys)}"
            for title, keys in zip(titles, (kept, changed), strict=True)
            if keys
        ]

    @property
    def record(self) -> LaunchRecord:
        launcher = self._request.launcher
        repeated = self.settings.model_dump(include={"fail_on", "gate"}, exclude_defaults=True)
        launcher = launcher.model_copy(update={"settings": launcher.settings | repeated})
        return LaunchRecord(folder=str(self._layout.root), recipe=self._values, listed=self._listed, launcher=launcher)

    def store(self) -> None:
        """The run lock must be held."""
        layout = self._layout
        # A file that says so already keeps the user's comments.
        if not layout.recipe.is_file() or _values(read_config_file(layout.recipe)) != self._values:
            stored = {"format_version": CONFIG_VERSION, **self._values}
            text = _HEADING + yaml.safe_dump(stored, sort_keys=False, allow_unicode=True, width=2**20)
            Ledger(layout, "recipe").write(layout.recipe, text.encode())
        write_if_changed(layout.launch, self.record.model_dump_json(indent=1).encode())

    def _named_in_files(self) -> Mapping[str, Any]:
        files = self._request.files
        if 2 * len(files) < len(Settings.model_fields):
            return files
        return merge(_edited(values := _values(files)), self._named_in("--configfile", values))

    def _named_in(self, source: str, listing: Mapping[str, Any]) -> dict[str, Any]:
        """A file that lists every setting names only those that have been changed in it since the last run here."""
        defaults = _defaults()
        named = _differing(defaults | dict(listing), merge(defaults, self._listed.get(source, {})))
        self._listed = {name: edits for name, edits in (self._listed | {source: _edited(listing)}).items() if edits}
        return named


def _remembered(layout: Layout) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The folder's recipe, and the changes that its last run found in files that list every setting."""
    if not layout.launch.is_file():
        return (released_recipe(read_record(layout.plan, Plan), layout) if layout.plan.is_file() else {}), {}
    record = read_record(layout.launch, LaunchRecord)
    recipe = record.recipe
    if layout.recipe.is_file():
        recipe = _values(read_config_file(layout.recipe), origin=layout.recipe)
    recipe = {key: value for key, value in recipe.items() if key not in _OF_ONE_RUN}
    return moved(recipe, Path(record.folder), layout.root), record.listed


def _is_for_other_data(recipe: Mapping[str, Any], given: Settings, typed: Collection[str]) -> bool:
    """Whether the run takes the folder over, from the demo or with `replace`, so that the old decisions don't apply."""
    keys = {"data", "subset"} & {*given.model_fields_set, *typed}
    named = anchored(given.model_dump(mode="json", include=keys), Path.cwd())
    if "data" not in recipe:
        return bool(named.get("data"))

    def identity(values: Mapping[str, Any]) -> object:
        paths = [values["data"]] if isinstance(values["data"], str) else values["data"] or []
        return [path if "://" in path else os.path.realpath(path) for path in paths], values.get("subset")

    return given.replace and identity({**recipe, **named}) != identity(recipe)


def _values(config: Mapping[str, Any], origin: Path | None = None) -> dict[str, Any]:
    """Checked, and in one spelling."""
    return load_settings(config, origin).model_dump(mode="json", exclude_unset=True)


def _defaults() -> dict[str, Any]:
    return Settings().model_dump(mode="json")


def _edited(listing: Mapping[str, Any]) -> dict[str, Any]:
    return _differing(listing, _defaults())


def _differing(values: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in values.items() if value != others.get(key)}
    inner = {key: _differing(found.pop(key), others[key]) for key in SUBGROUPS & found.keys()}
    return found | {key: value for key, value in inner.items() if value}


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    inner = {f"{key}.{name}": value for key in SUBGROUPS for name, value in values.get(key, {}).items()}
    return {key: value for key, value in values.items() if key not in SUBGROUPS} | inner
