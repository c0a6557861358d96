"""Reads a folder of loose images: `split/class/file`, `class/file` or flat."""

import os
from collections.abc import Sequence

import pyarrow as pa

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored
from trainready._sources.file_table import LABEL, FileTable
from trainready._sources.interface import Found
from trainready._sources.listing import PARQUET_EXTENSIONS, Listing
from trainready._sources.model import Derivation, Location
from trainready._sources.parquet.selection import select_by_setting
from trainready._sources.splits import canonical, split_in_words, split_order

_WRAPPERS = frozenset({"images", "imgs", "img", "data"})


def open_loose_images(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    if not listing.images:
        return None
    if settings.subset:
        raise DataError(f"subset: {listing.root} is a folder of images, with no subsets. Point data at a subfolder.")
    images = listing.images
    tables = [entry.name for entry in listing.others.with_extension(PARQUET_EXTENSIONS)]
    notes = ignored(tables, "no column of images", "Nothing: the image files beside them are read.", "info")
    if settings.splits:
        selection = select_by_setting(images.names, settings.splits)
        notes += selection.notes
        places = _places_in_given_splits(selection.splits)
    else:
        places = _guess_places(images.names)
    # img2dataset numbers its shard folders, and keeps statistics beside each.
    shard_folders = {
        name.removesuffix("_stats.json").rpartition("/")[2] for name in listing.others.names if "_stats." in name
    }
    splits, labels = zip(*(places.get(name, (None, None)) for name in images.names), strict=True)
    columns = {
        "name": images.names,
        "split": splits,
        "size": images.sizes,
        "mtime_ns": images.times,
        "readable": list(map(bool, images.readable)),
        LABEL: pa.array([None if label in shard_folders else label for label in labels], pa.string()),
    }
    in_order = sorted({split for split in splits if split}, key=split_order)
    order = [position for wanted in in_order for position, split in enumerate(splits) if split == wanted]
    return Found(
        FileTable(pa.table(columns)).take(order), Derivation("its folder", "its folder"), set(tables), notes=notes
    )


def _guess_places(names: Sequence[str]) -> dict[str, tuple[str, str | None]]:
    """The split and class of each image."""
    folders = {folder: folder.split("/") if folder else [] for folder in {name.rpartition("/")[0] for name in names}}
    depth = _split_depth(list(folders.values()))
    if depth is None:
        by_name = [split_in_words(name.rpartition("/")[2]) for name in names] if len(folders) == 1 else [None]
        if all(by_name):
            return {name: (split or "train", None) for name, split in zip(names, by_name, strict=True)}
        split_of = dict.fromkeys(folders, "train")
    else:
        split_of = {
            folder: (split_in_words(parts[depth]) or canonical(parts[depth])) if len(parts) > depth else "unsorted"
            for folder, parts in folders.items()
        }
    class_of = _classes(folders, split_of, 0 if depth is None else depth + 1)
    if depth and not any(class_of.values()):
        # class/split/file
        above = {folder: parts[depth - 1] if len(parts) > depth else None for folder, parts in folders.items()}
        class_of = above if len(set(above.values()) - {None}) > 1 else class_of
    place_of = {folder: (split_of[folder], class_of[folder]) for folder in folders}
    return {name: place_of[name.rpartition("/")[0]] for name in names}


def _places_in_given_splits(splits: dict[str, str]) -> dict[str, tuple[str, str | None]]:
    guessed = _guess_places(list(splits))
    folders_by_split: dict[str, set[str]] = {}
    for name, split in splits.items():
        folders_by_split.setdefault(split, set()).add(name.rpartition("/")[0])
    tops = {split: {folder.split("/")[0] for folder in folders} for split, folders in folders_by_split.items()}
    if len(tops) == 1 or any(len(top) > 1 for top in tops.values()):
        return {name: (split, guessed[name][1]) for name, split in splits.items()}
    # Each split has a top folder of its own, which is therefore no class.
    split_of = {folder: split for split, folders in folders_by_split.items() for folder in folders}
    class_of = _classes({folder: folder.split("/") for folder in split_of}, split_of, 1)
    return {name: (split, class_of[name.rpartition("/")[0]]) for name, split in splits.items()}


def _split_depth(folders: list[list[str]]) -> int | None:
    """The level whose folders are splits. Among `bus`, `car` and `train`, that is a class."""
    for depth in range(max(map(len, folders))):
        level = {parts[depth] for parts in folders if len(parts) > depth}
        named = {name for name in level if split_in_words(name)}
        hold_classes = any(len(parts) > depth + 1 and parts[depth] in named for parts in folders)
        if named and (named == level or (len(level) <= 2 * len(named) + 1 and (hold_classes or len(named) > 1))):
            return depth
        if len(level) > 1 and not named:
            below = {parts[depth + 1] for parts in folders if len(parts) > depth + 1}
            if not below or not all(split_in_words(name) for name in below):
                return None
    return None


def _classes(folders: dict[str, list[str]], split_of: dict[str, str], start: int) -> dict[str, str | None]:
    """Each folder's class: the first level below its split at which that split's folders differ."""
    classes: dict[str, str | None] = {}
    for split in set(split_of.values()):
        below = {folder: parts[start:] for folder, parts in folders.items() if split_of[folder] == split}
        shared = len(os.path.commonprefix([parts for parts in below.values() if parts]))
        for folder, parts in below.items():
            if len(parts) > shared or not parts:
                classes[folder] = parts[shared] if parts else None
            else:
                classes[folder] = None if parts[-1].lower() in _WRAPPERS else parts[-1]
    return classes
