"""Reads the files in which a writer describes its shards: their splits, their lengths and the names of the classes.

A file that makes no sense is left out of `accounted`, and so is reported as unread.
"""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import basename, dirname, join
from typing import Any

from trainready._errors import DataError
from trainready._sources.listing import Listing
from trainready._sources.paths import unreadable_now

ANY_LABEL = ""
"""In place of a column's name, for a list of classes that does not say which column it names."""

_LARGEST = 64 << 20
_TFDS_SHARD = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-(?P<index>\d+)-of-\d+")
_NUMBERED_NAME = re.compile(r"(\d+):(.+)")


@dataclass
class Description:
    splits: dict[str, str] = field(default_factory=dict)
    """The split of each shard that is named, present or not, as its writer spells it."""
    rows: dict[str, int] = field(default_factory=dict)
    """How many rows each was written with."""
    classes: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    """For a folder and all below it, each column's class names."""
    superseded: set[str] = field(default_factory=set)
    """Shards that are no part of the dataset."""
    accounted: set[str] = field(default_factory=set)
    is_converted: bool = False
    """Whether trainready wrote the shards. Their splits are then settled, whatever their columns say."""

    def class_names(self, shard: str) -> dict[str, tuple[str, ...]]:
        folders = sorted(folder for folder in self.classes if shard.startswith(join(folder, "")))
        return {column: names for folder in folders for column, names in self.classes[folder].items()}


Describer = Callable[[Description, str, str, Collection[str]], object]
"""Takes the description so far, a file's name and text, and the shards' names."""


def describe(listing: Listing, shards: Collection[str]) -> Description:
    description = Description()
    above = {"/".join(name.split("/")[:depth]) for name in shards for depth in range(name.count("/") + 1)}
    for entry in listing.others:
        if dirname(entry.name) in above and entry.size <= _LARGEST and (describer := describer_of(entry.name)):
            try:
                with listing.open(entry.name) as file:
                    data = file.read()
            except OSError as error:
                raise unreadable_now(str(listing.root / entry.name), error) from error
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                describer(description, entry.name, data.decode("utf-8-sig"), shards)
                description.accounted.add(entry.name)
    return description


def describer_of(name: str) -> Describer | None:
    leaf = basename(name)
    return next((describer for pattern, describer in _DESCRIBERS if re.fullmatch(pattern, leaf)), None)


def _timm_info(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    for split, info in json.loads(text)["splits"].items():
        names = [join(dirname(name), shard) for shard in info["filenames"]]
        # timm lists a shard again under a split that only takes other labels from it.
        description.splits |= {shard: split for shard in names if shard not in description.splits}
        description.rows |= dict(zip(names, map(int, info.get("shard_lengths", ())), strict=False))


def _own_manifest(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    manifest = json.loads(text)
    if manifest["format"] != "trainready.webdataset":
        raise ValueError("another program's")
    for split, listed in manifest["splits"].items():
        for shard in listed["shards"]:
            description.splits[join(dirname(name), shard["path"])] = split
            description.rows[join(dirname(name), shard["path"])] = int(shard["rows"])
    _set_classes(description, name, ANY_LABEL, manifest["classes"])
    description.is_converted = True


def _dataset_info(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    """TFDS's, or that of `datasets`, whose features are in each Arrow file too."""
    info = json.loads(text)
    if isinstance(splits := info.get("splits"), list):
        lengths = {split["name"]: split.get("shardLengths", []) for split in splits}
        for shard in shards:
            if dirname(shard) == dirname(name) and (match := _TFDS_SHARD.fullmatch(basename(shard))):
                description.splits[shard] = match["split"]
                with suppress(LookupError):
                    description.rows[shard] = int(lengths[match["split"]][int(match["index"])])
    elif isinstance(splits, dict):
        for shard in shards:
            for split in splits:
                if dirname(shard) == dirname(name) and re.search(rf"-{re.escape(split)}(-\d+-of-\d+)?\.arrow$", shard):
                    description.splits[shard] = split


def _saved_state(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    state, folder = json.loads(text), dirname(name)
    if state.get("_indices_data_files"):
        raise DataError(f"{name} selects rows by a file of indices. Load the dataset, and save it again.")
    names = {join(folder, file["filename"]) for file in state["_data_files"]}
    description.superseded |= {shard for shard in shards if dirname(shard) == folder and shard not in names}
    if not folder and re.fullmatch(r"\w+", state.get("_split") or ""):
        description.splits |= dict.fromkeys(names, state["_split"])


def _saved_splits(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    folders = {join(dirname(name), split): split for split in json.loads(text)["splits"]}
    description.splits |= {shard: folders[dirname(shard)] for shard in shards if dirname(shard) in folders}
    filled = {dirname(shard) for shard in shards}
    description.splits |= {join(folder, "*.arrow"): split for folder, split in folders.items() if folder not in filled}


def _tfds_labels(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    column = re.sub("[-.]", "/", basename(name).removesuffix(".labels.txt"))
    _set_classes(description, name, column, [line.strip() for line in text.split("\n") if line.strip()])


def _class_lines(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    _set_classes(description, name, ANY_LABEL, [line.strip() for line in text.strip().split("\n")])


def _slim_labels(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    """`0:daisy`."""
    matches: list[Any] = [_NUMBERED_NAME.fullmatch(line.strip()) for line in text.strip().split("\n")]
    names = {int(match[1]): match[2] for match in matches}
    _set_classes(description, name, ANY_LABEL, [names[number] for number in range(len(names))])


def _bookkeeping(description: Description, name: str, text: str, shards: Collection[str]) -> None:
    """It holds no image, label or split."""


def _set_classes(description: Description, file: str, column: str, names: list[str]) -> None:
    if names:
        description.classes.setdefault(dirname(file), {})[column] = tuple(map(str, names))


_DESCRIBERS: tuple[tuple[str, Describer], ...] = (
    (r"_?info\.json", _timm_info),
    (r"manifest\.json", _own_manifest),
    (r"dataset_info\.json", _dataset_info),
    (r"state\.json", _saved_state),
    (r"dataset_dict\.json", _saved_splits),
    (r".+\.labels\.txt", _tfds_labels),
    (r"class_?names\.txt|classes\.txt", _class_lines),
    (r"labels\.txt", _slim_labels),
    (
        r"features\.json|.+\.image\.json|.+_stats\.json|nshards\.txt|sizes\.json|.+\.(tfrecord|tar)\S*\.(idx|index)",
        _bookkeeping,
    ),
)
