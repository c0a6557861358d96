"""Opens whatever `data` names as a `Dataset`, by offering its files to each opener in turn."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources import hub
from trainready._sources.accounting import account_for_rest, apply_exclude
from trainready._sources.joined import Member, join_datasets
from trainready._sources.listing import Listing, extension, list_files, split_glob
from trainready._sources.model import Dataset, Location, NoMatch
from trainready._sources.openers.archives import open_archives
from trainready._sources.openers.delta import open_delta
from trainready._sources.openers.found import Found
from trainready._sources.openers.loose_images import open_loose_images
from trainready._sources.openers.parquet_files import open_plain_tables, open_shards
from trainready._sources.openers.shard_sets import open_arrow, open_tfrecords, open_webdataset
from trainready._sources.openers.yolo_yaml import list_from_yaml
from trainready._sources.reader import READERS
from trainready._sources.splits import canonical
from trainready._text.phrases import MIB, listed

OPENERS: dict[str, Callable[[Listing, Location, SourceSettings], Found | None]] = {
    "delta": open_delta,
    "webdataset": open_webdataset,
    "tfrecord": open_tfrecords,
    "arrow": open_arrow,
    "archive": open_archives,
    "parquet": open_shards,
    "folder": open_loose_images,
}
"""By the name of their reader. Each gives None where the files are of another format."""

Data = str | Path | Sequence[str | Path]

_HINTS = {
    **dict.fromkeys((".gz", ".7z", ".rar"), "Unpack the archives first: only zip and tar are read as they are."),
    ".snapshot": "A tf.data snapshot is not read. Point data at the parquet in clean/, if trainready wrote it.",
}


def open_dataset(data: Data, settings: SourceSettings | None = None, may_download: bool = True) -> Dataset:
    """Find the files, splits and columns, reading only indexes, tables and a few images."""
    settings, paths = settings or SourceSettings(), _paths(data)
    if len(paths) == 1:
        return _open(paths[0], settings, may_download).dataset
    return join_datasets(source_name(data), _open_each(paths, settings, may_download), settings)


def _open_each(paths: Sequence[str | Path], settings: SourceSettings, may_download: bool) -> list[Member]:
    """A setting that names a column or a file need match only one of the datasets."""
    members, unmatched = [], []
    for path in paths:
        lacking: dict[str, NoMatch] = {}
        while True:
            unset = {key: SourceSettings.model_fields[key].default for key in lacking}
            try:
                members.append(_open(path, settings.model_copy(update=unset), may_download))
                break
            except NoMatch as error:
                if lacking.setdefault(error.setting, error) is not error:
                    raise
        unmatched.append(lacking)
    for key, refusal in unmatched[0].items():
        if all(key in lacking for lacking in unmatched):
            raise refusal
    return members


def _open(data: str | Path, settings: SourceSettings, may_download: bool) -> Member:
    listing = _list_source(data, settings, may_download)
    image_root = os.path.abspath(settings.image_root) if settings.image_root else None
    if image_root and not os.path.isdir(image_root):
        raise DataError(f"image_root: {image_root} is not a folder. Set it to the folder that holds the images.")
    location = Location(str(listing.root), image_root, int(settings.max_image_mb * MIB), settings.skip_damaged)
    if settings.splits and settings.split_column not in (None, "none"):
        raise DataError("split_column: splits gives the splits already. Set only one of them.")
    apply_exclude(listing, settings.exclude)
    for kind, opener in OPENERS.items():
        if found := opener(listing, location, settings):
            for name in ("layout", "label_table"):
                if getattr(settings, name) not in (None, (), ("none",)) and not found.files.are_images:
                    noun = READERS[kind].noun
                    raise DataError(
                        f"{name} applies to loose images, and {listing.root} holds {noun}s. Leave it unset."
                    )
            if settings.exclude and not listing.excluded:
                raise NoMatch("exclude", f"no file matches {listed(settings.exclude)}. Patterns are relative to data.")
            found.notes += listing.notes + account_for_rest(listing, found.unread, found.files.total_bytes, settings)
            missing = None if str(settings.missing_label).lower() == "none" else str(settings.missing_label)
            dataset, stated = _dataset(data, location, kind, found), {str(k): v for k, v in settings.read_as.items()}
            return Member(replace(dataset, missing_label=missing, read_as=stated), found)
    raise DataError(_nothing_found(listing))


def open_tables(data: str | Path, settings: SourceSettings) -> Dataset:
    """Parquet files with or without images. The result can be described, but not read."""
    listing = _list_source(data, settings, may_download=True)
    return _dataset(data, Location(str(listing.root), None, 0), "parquet", open_plain_tables(listing, settings))


def resolve_split(dataset: Dataset, name: str) -> str:
    """The dataset's name for a split that the user may have called `val`."""
    for candidate in (name, canonical(name)):
        if candidate in dataset.splits:
            return candidate
    raise DataError(f"{dataset.source} has no split {name!r}. Its splits are {listed(dataset.splits, 20)}.")


def source_name(data: Data) -> str:
    """What identifies a dataset, wherever the run is launched from. Several are a JSON list."""
    if len(paths := _paths(data)) > 1:
        return json.dumps(list(map(source_name, paths)), ensure_ascii=False)
    text = os.path.expanduser(paths[0])
    if hub.is_address(text):
        return text.rstrip("/")
    base, pattern = split_glob(text)
    # A Hub snapshot's files are links to blobs, whose names say nothing.
    return str(base.resolve() / (pattern or "") if os.path.isdir(base) else base.parent.resolve() / base.name)


def _paths(data: Data) -> Sequence[str | Path]:
    return [data] if isinstance(data, str | Path) else data


def _list_source(data: str | Path, settings: SourceSettings, may_download: bool) -> Listing:
    text = os.path.expanduser(data)
    if hub.is_address(text):
        return hub.fetch(text, settings, may_download)
    is_yaml = extension(text) in (".yaml", ".yml") and os.path.isfile(text)
    return list_from_yaml(Path(text).absolute()) if is_yaml else list_files(hub.current_snapshot(text))


def _dataset(data: str | Path, location: Location, kind: str, found: Found) -> Dataset:
    return Dataset(
        source=source_name(data),
        location=location,
        kind=kind,
        files=found.files,
        class_lists=found.class_lists,
        notes=tuple(found.notes),
        subset=found.subset,
        revision=hub.snapshot_commit(Path(location.root)),
        derivation=found.derivation,
    )


def _nothing_found(listing: Listing) -> str:
    kinds = Counter(extension(name) or "no extension" for name in listing.others.names)
    counts = [f"{count:,} {kind}" for kind, count in kinds.most_common()]
    counts += [f"{len(listing.hidden):,} images in hidden folders"] if listing.hidden else []
    counts += [f"{name} ({why})" for name, why in listing.unopenable.items()]
    holds = f"It holds {listed(counts)}." if counts else "It is empty."
    hint = next(
        (hint for kind, hint in _HINTS.items() if kind in kinds),
        "Point data at images, or at parquet, archives or shards of them.",
    )
    return f"{listing.root} has no parquet files and no images. {holds} {hint}"
