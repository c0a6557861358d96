"""Opens whatever `data` names as a `Dataset`."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources import hub
from trainready._sources.card import Card, read_card
from trainready._sources.folders.classes import loose_files
from trainready._sources.listing import Listing, extension, list_files, split_glob
from trainready._sources.model import Dataset, Location
from trainready._sources.parquet.footers import Footer, read_footers, refuse
from trainready._sources.parquet.image_column import NoImageColumn
from trainready._sources.parquet.selection import Selection, check_shard_series, ignored, select_files
from trainready._sources.parquet.shards import Shards, describe_shards, plain_file
from trainready._sources.splits import canonical, split_order
from trainready._text.phrases import MIB, listed

_UNFINISHED = (".incomplete", ".part", ".crdownload", ".download", ".tmp", ".aria2")
_HINTS = {
    ".arrow": "Export Arrow files with Dataset.to_parquet.",
    ".tar": "Unpack the archives, or run img2dataset with --output_format parquet.",
    **dict.fromkeys((".zip", ".gz", ".tgz", ".7z"), "Unpack the archives first."),
}


@dataclass(frozen=True)
class ParquetFiles:
    """The chosen files and their footers, before anything is asked of their columns."""

    card: Card
    selection: Selection
    footers: list[Footer]


def source_name(data: str | Path) -> str:
    """What identifies a dataset, wherever the run is launched from."""
    text = os.path.expanduser(data)
    if hub.is_address(text):
        return text.rstrip("/")
    base, pattern = split_glob(text)
    # A Hub snapshot's files are links to blobs, whose names say nothing.
    return str(base.resolve() / (pattern or "") if base.is_dir() else base.parent.resolve() / base.name)


def list_source(data: str | Path, settings: SourceSettings) -> Listing:
    """List the files, fetching them first if they are on the Hub."""
    text = os.path.expanduser(data)
    return list_files(str(hub.fetch(text, settings) if hub.is_address(text) else hub.current_snapshot(text)))


def open_dataset(data: str | Path, settings: SourceSettings | None = None) -> Dataset:
    """Find the files, splits and columns, reading only footers and a few cells."""
    settings = settings or SourceSettings()
    listing = list_source(data, settings)
    image_root = os.path.abspath(settings.image_root) if settings.image_root else None
    if image_root and not os.path.isdir(image_root):
        raise DataError(f"image_root: {image_root} is not a folder. Set it to the folder that holds the images.")
    location = Location(str(listing.root), image_root, int(settings.max_image_mb * MIB))
    shards, subset = _open_parquet(listing, location, settings) if listing.parquet else (None, None)
    is_parquet = shards is not None
    if shards is None:
        if not listing.images:
            raise DataError(_nothing_found(listing))
        files, notes = loose_files(listing, settings)
        tables = [entry.name for entry in listing.parquet]
        notes += ignored(tables, "no column of images", "Nothing: the image files beside them are read.", "info")
        shards = Shards(files, notes=notes)
    order = {split: split_order(split) for split in {file.split for file in shards.files}}
    return Dataset(
        source=source_name(data),
        location=location,
        kind="parquet" if is_parquet else "folder",
        files=tuple(sorted(shards.files, key=lambda file: order[file.split])),
        class_lists=tuple(shards.class_lists),
        notes=tuple(shards.notes),
        subset=subset,
        revision=hub.snapshot_commit(listing.root),
    )


def open_tables(data: str | Path, settings: SourceSettings) -> Dataset:
    """Parquet files with or without images. The result can be described, but not read."""
    listing = list_source(data, settings)
    found = read_parquet_files(listing, settings)
    return Dataset(
        source=source_name(data),
        location=Location(str(listing.root), None, 0),
        kind="parquet",
        files=tuple(plain_file(footer, found.selection.splits[footer.entry.name]) for footer in found.footers),
        notes=tuple(found.selection.notes),
        subset=found.selection.subset,
        revision=hub.snapshot_commit(listing.root),
    )


def resolve_split(dataset: Dataset, name: str) -> str:
    """The dataset's name for a split that the user may have called `val`."""
    for candidate in (name, canonical(name)):
        if candidate in dataset.splits:
            return candidate
    raise DataError(f"{dataset.source} has no split {name!r}. Its splits are {listed(dataset.splits, 20)}.")


def read_parquet_files(listing: Listing, settings: SourceSettings) -> ParquetFiles:
    card = read_card(listing.root) if listing.is_whole_folder else Card()
    selection = select_files([entry.name for entry in listing.parquet], card, settings, listing.root.name)
    footers, problems = read_footers(listing.root, [e for e in listing.parquet if e.name in selection.splits])
    clashes, notes = check_shard_series(list(selection.splits), listing.is_whole_folder and not settings.splits)
    refuse(listing.root, problems + clashes)
    if not footers:
        names = listed(entry.name for entry in listing.parquet)
        raise DataError(f"{listing.root} has only hidden or temporary parquet files: {names}. Finish the export first.")
    unfinished = [name for name in listing.others if ".parquet" in name.lower() and name.endswith(_UNFINISHED)]
    selection.notes += notes + ignored(unfinished, "unfinished downloads", "Finish the download, or delete them.")
    footers.sort(key=lambda footer: split_order(selection.splits[footer.entry.name]))
    return ParquetFiles(card, selection, footers)


def _open_parquet(listing: Listing, location: Location, settings: SourceSettings) -> tuple[Shards | None, str | None]:
    """No shards when the parquet files only describe the loose images beside them."""
    found = read_parquet_files(listing, settings)
    features = found.card.features.get(found.selection.subset) or found.card.features.get(None) or {}
    try:
        shards = describe_shards(found.footers, found.selection.splits, location, settings, features)
    except NoImageColumn:
        rows = sum(footer.metadata.num_rows for footer in found.footers)
        if settings.image_column or len(listing.images) < max(2, rows / 2):
            raise
        return None, None
    shards.notes[:0] = found.selection.notes
    if len(listing.images) > 10 and not any(file.has_paths for file in shards.files):
        remedy = "Point data at their folder to read them instead."
        shards.notes += ignored([entry.name for entry in listing.images], "images beside the parquet", remedy, "info")
    return shards, found.selection.subset


def _nothing_found(listing: Listing) -> str:
    kinds = Counter(extension(name) or "no extension" for name in listing.others)
    holds = (
        f"It holds {listed(f'{count:,} {kind}' for kind, count in kinds.most_common())}." if kinds else "It is empty."
    )
    hint = next((hint for kind, hint in _HINTS.items() if kind in kinds), "Point data at parquet files or at images.")
    return f"{listing.root} has no parquet files and no images. {holds} {hint}"
