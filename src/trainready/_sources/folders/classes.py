"""Reads a folder of loose images: `split/class/file`, `class/file` or flat."""

import os
from collections import Counter
from collections.abc import Sequence

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.listing import Listing, extension
from trainready._sources.model import SourceFile
from trainready._sources.parquet.selection import ignored, select_by_setting
from trainready._sources.splits import canonical, split_in_words
from trainready._text.phrases import counted, listed

LABEL = "label"
_UNREAD_IMAGES = frozenset({".heic", ".heif", ".jxl", ".dcm", ".svg", ".cr2", ".nef", ".arw", ".dng", ".exr"})
_WRAPPERS = frozenset({"images", "imgs", "img", "data"})


def loose_files(listing: Listing, settings: SourceSettings) -> tuple[list[SourceFile], list[Finding]]:
    if settings.subset:
        raise DataError(f"subset: {listing.root} is a folder of images, with no subsets. Point data at a subfolder.")
    names = [entry.name for entry in listing.images]
    notes = _notes_on_other_files(listing.others)
    if settings.splits:
        selection = select_by_setting(names, settings.splits)
        notes += selection.notes
        places = _places_in_given_splits(selection.splits)
    else:
        places = _guess_places(names)
    # img2dataset numbers its shard folders, and keeps statistics beside each.
    shard_folders = {
        name.removesuffix("_stats.json").rpartition("/")[2] for name in listing.others if "_stats." in name
    }
    constants = {
        label: ((LABEL, label),) if label and label not in shard_folders else () for _, label in set(places.values())
    }
    files = [
        SourceFile(name, places[name][0], size, mtime_ns, label_column=LABEL, constants=constants[places[name][1]])
        for name, size, mtime_ns in listing.images
        if name in places
    ]
    return files, notes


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


def _notes_on_other_files(others: Sequence[str]) -> list[Finding]:
    unread = [name for name in others if extension(name) in _UNREAD_IMAGES]
    notes = ignored(unread, "image formats that training loaders can't read", "Convert them to JPEG or PNG.")
    if rest := Counter(extension(name) or "no extension" for name in others if extension(name) not in _UNREAD_IMAGES):
        kinds = listed(f"{count:,} {kind}" for kind, count in rest.most_common())
        message = f"{counted(rest.total(), 'other file')} beside the images, not read: {kinds}."
        remedy = "Labels come from folder names. To use a table of labels, save it as parquet with a column of paths."
        notes.append(Finding("other_files", "info", rest.total(), message, remedy))
    return notes
