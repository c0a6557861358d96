"""Opens whatever `data` names as a `Dataset`, by offering its files to each reader in turn."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources import hub
from trainready._sources.accounting import EXCLUDED, account_for_rest, apply_exclude
from trainready._sources.interface import Found
from trainready._sources.listing import Listing, extension, list_files, split_glob
from trainready._sources.model import Dataset, Location
from trainready._sources.parquet.shards import open_plain_tables
from trainready._sources.reader import READERS
from trainready._sources.splits import canonical
from trainready._text.phrases import MIB, listed

_HINTS = {
    **dict.fromkeys((".gz", ".7z", ".rar"), "Unpack the archives first: only zip and tar are read as they are."),
    ".snapshot": "A tf.data snapshot is not read. Point data at the parquet in clean/, if trainready wrote it.",
}


def open_dataset(data: str | Path, settings: SourceSettings | None = None, may_download: bool = True) -> Dataset:
    """Find the files, splits and columns, reading only indexes, tables and a few images."""
    settings = settings or SourceSettings()
    listing = _list_source(data, settings, may_download)
    image_root = os.path.abspath(settings.image_root) if settings.image_root else None
    if image_root and not os.path.isdir(image_root):
        raise DataError(f"image_root: {image_root} is not a folder. Set it to the folder that holds the images.")
    location = Location(str(listing.root), image_root, int(settings.max_image_mb * MIB), settings.skip_damaged)
    if settings.splits and settings.split_column not in (None, "none"):
        raise DataError("split_column: splits gives the splits already. Set only one of them.")
    listing.notes += apply_exclude(listing, settings.exclude)
    for kind, reader in READERS.items():
        if found := resolve_name(reader.opener)(listing, location, settings):
            for name in ("layout", "label_table"):
                if getattr(settings, name) not in (None, (), ("none",)) and not found.files.are_images:
                    raise DataError(
                        f"{name} applies to loose images, and {listing.root} holds {reader.noun}s. Leave it unset."
                    )
            found.notes += listing.notes + account_for_rest(listing, found, bool(settings.label_table))
            if settings.exclude and not any(EXCLUDED in note.message for note in found.notes):
                raise DataError(f"exclude: no file matches {listed(settings.exclude)}. Patterns are relative to data.")
            missing = str(settings.missing_label)
            dataset = _dataset(data, location, kind, found)
            return replace(dataset, missing_label=None if missing.lower() == "none" else missing)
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


def source_name(data: str | Path) -> str:
    """What identifies a dataset, wherever the run is launched from."""
    text = os.path.expanduser(data)
    if hub.is_address(text):
        return text.rstrip("/")
    base, pattern = split_glob(text)
    # A Hub snapshot's files are links to blobs, whose names say nothing.
    return str(base.resolve() / (pattern or "") if os.path.isdir(base) else base.parent.resolve() / base.name)


def _list_source(data: str | Path, settings: SourceSettings, may_download: bool) -> Listing:
    text = os.path.expanduser(data)
    return hub.fetch(text, settings, may_download) if hub.is_address(text) else list_files(hub.current_snapshot(text))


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
    counts += [f"{name} ({why})" for name, why in listing.unopenable.items()]
    holds = f"It holds {listed(counts)}." if counts else "It is empty."
    hint = next(
        (hint for kind, hint in _HINTS.items() if kind in kinds),
        "Point data at images, or at parquet, archives or shards of them.",
    )
    return f"{listing.root} has no parquet files and no images. {holds} {hint}"
