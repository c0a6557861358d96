"""Describes parquet files as one dataset, reconciling their columns where that is safe."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.assignments import quoted
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import MOST_FIGURES, Unread, ignored
from trainready._sources.card import Card, class_names, read_card
from trainready._sources.file_table import FileTable
from trainready._sources.listing import PARQUET_EXTENSIONS, Entry, Listing, extension
from trainready._sources.model import Derivation, ImageColumn, Location, Part, SourceFile
from trainready._sources.openers.found import Found, asks_for_loose_images
from trainready._sources.parquet.footers import (
    Footer,
    damaged,
    is_small,
    leaf_index,
    open_parquet,
    read_footers,
    refuse,
)
from trainready._sources.parquet.offsets import may_have_nulls
from trainready._sources.parquet.parquet_reader import pointed_paths
from trainready._sources.paths import NotFollowed, resolve
from trainready._sources.rules.image_column import NoImageColumn, find_image_column, note_other_images
from trainready._sources.rules.label_columns import ColumnSet, choose_label_column
from trainready._sources.rules.shard_files import Selection, check_shard_series, select_files
from trainready._sources.rules.split_columns import divide_files
from trainready._sources.splits import partitions, split_in_name, split_order
from trainready._text.phrases import counted, listed

_UNFINISHED = (".incomplete", ".part", ".crdownload", ".download", ".tmp", ".aria2")


@dataclass
class _Shards:
    files: list[SourceFile] = field(default_factory=list)
    class_lists: dict[tuple[str, ...], int] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)
    label_reading: str | None = None


@dataclass(kw_only=True)
class _Family(ColumnSet):
    """Files with the same columns. `columns` includes those of `key=value` folders."""

    footers: list[Footer]
    image: ImageColumn


def open_shards(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    """None without parquet files, or when they only describe the loose images beside them."""
    if not _parquet_entries(listing) or (listing.images and asks_for_loose_images(settings)):
        return None
    if listing.is_one_file and extension(listing.others.names[0]) in (".csv", ".tsv", ".json", ".jsonl"):
        name = listing.others.names[0]
        word = quoted("label_table", name)
        raise DataError(f"{name} is a table, not parquet. Point data at the folder of the images, and set {word}.")
    card, selection, footers = _choose_files(listing, settings)
    features = card.features.get(selection.subset) or card.features.get(None) or {}
    try:
        shards = _describe_shards(footers, selection.splits, location, settings, features)
    except NoImageColumn:
        rows = sum(footer.metadata.num_rows for footer in footers)
        if settings.image_column or len(listing.images) < max(2, rows / 2):
            raise
        return None
    by_name = {footer.entry.name: footer for footer in footers}
    # The converted data's splits are settled, whatever its carried columns say.
    wanted = settings.split_column or ("none" if _is_converted(footers[0]) or settings.splits else None)
    splits = divide_files(
        shards.files,
        selection.origin,
        lambda file: by_name[file.name].schema.names,
        lambda file, column: _read_small(by_name[file.name], column),
        wanted,
        settings.read_as,
    )
    files, accounted = FileTable.of_files(splits.value), {entry.name for entry in _parquet_entries(listing)}
    accounted.update(name for name in listing.others.names if _is_unfinished(name))
    notes = selection.notes + shards.notes + splits.notes + _unread_images(listing, location, files)
    label = next((f"column {file.label_column}" for file in splits.value if file.label_column), None)
    derivation = Derivation(splits.origin, label, label_reading=shards.label_reading)
    return Found(files, derivation, Unread(accounted), tuple(shards.class_lists), notes, selection.subset)


def open_plain_tables(listing: Listing, settings: SourceSettings) -> Found:
    """The parquet files, with nothing asked of their columns."""
    _, selection, footers = _choose_files(listing, settings)
    files = FileTable.of_files(_plain_file(footer, selection.splits[footer.entry.name]) for footer in footers)
    return Found(files, Derivation(selection.origin, None), notes=selection.notes, subset=selection.subset)


def _parquet_entries(listing: Listing) -> list[Entry]:
    """One file that is given by itself is tried whatever its name."""
    return list(listing.others) if listing.is_one_file else listing.others.with_extension(PARQUET_EXTENSIONS)


def _is_converted(footer: Footer) -> bool:
    return b"trainready_format_version" in (footer.schema.metadata or {})


def _is_unfinished(name: str) -> bool:
    return name.endswith(_UNFINISHED) and ".parquet" in name.lower()


def _choose_files(listing: Listing, settings: SourceSettings) -> tuple[Card, Selection, list[Footer]]:
    entries = _parquet_entries(listing)
    card = read_card(listing)
    selection = select_files([entry.name for entry in entries], card, settings, listing.root.name)
    footers, problems = read_footers(listing.root, [entry for entry in entries if entry.name in selection.splits])
    clashes, notes = check_shard_series(list(selection.splits), listing.is_whole_folder and not settings.splits)
    refuse(listing.root, problems + clashes)
    if not footers:
        names = listed(entry.name for entry in entries)
        raise DataError(f"{listing.root} has only hidden or temporary parquet files: {names}. Finish the export first.")
    unfinished = [name for name in listing.others.names if _is_unfinished(name)]
    selection.notes += notes + ignored(unfinished, "unfinished downloads", "Finish the download, or delete them.")
    footers.sort(key=lambda footer: split_order(selection.splits[footer.entry.name]))
    return card, selection, footers


def _describe_shards(
    footers: Sequence[Footer],
    splits: Mapping[str, str],
    location: Location,
    settings: SourceSettings,
    card_features: Mapping[str, Any],
) -> _Shards:
    shards = _Shards()
    filled = [footer for footer in footers if footer.metadata.num_rows]
    if not filled:
        raise NoImageColumn(
            f"{listed((f.entry.name for f in footers), 3)} in {location.root}: no rows at all. Export again."
        )
    empty = [footer.entry.name for footer in footers if not footer.metadata.num_rows]
    shards.notes += ignored(empty, "no rows", "Nothing, unless they should hold rows.", "info")
    families = _families(filled, location, settings.image_column, card_features, shards.notes)
    # The converted data's labels are settled, whatever its carried columns say.
    is_unlabelled = _is_converted(filled[0]) and "label" not in filled[0].schema.names
    labels = choose_label_column(
        families, settings.label_column or ("none" if is_unlabelled else None), settings.read_as
    )
    shards.notes += labels.notes + _differences(families)
    shards.label_reading = None if _is_converted(filled[0]) else labels.name
    family_of = {footer.entry.name: family for family in families for footer in family.footers}
    for footer in filled:
        if (family := family_of.get(footer.entry.name)) is None:
            continue
        label = family.label or ""
        names = class_names(footer.features.get(label)) or class_names(card_features.get(label))
        shards.files.append(
            replace(
                _plain_file(footer, splits[footer.entry.name]),
                image=family.image,
                label_column=family.label,
                class_list=shards.class_lists.setdefault(names, len(shards.class_lists)) if names else None,
                has_paths=_has_paths(footer, family.image),
            )
        )
    return shards


def _plain_file(footer: Footer, split: str) -> SourceFile:
    """A file with no image or label column chosen."""
    groups = (footer.metadata.row_group(group) for group in range(footer.metadata.num_row_groups))
    return SourceFile(
        footer.entry.name,
        split,
        footer.entry.size,
        footer.entry.mtime_ns,
        fingerprint=footer.fingerprint,
        row_groups=tuple((group.num_rows, group.total_byte_size) for group in groups),
        constants=tuple(_constants(footer).items()),
    )


def _constants(footer: Footer) -> dict[str, str | None]:
    pairs = partitions(footer.entry.name).items()
    return {key: value for key, value in pairs if key.lower() != "split" and key not in footer.schema.names}


def _families(
    footers: Sequence[Footer],
    location: Location,
    wanted: str | None,
    card_features: Mapping[str, Any],
    notes: list[Finding],
) -> list[_Family]:
    by_columns = defaultdict(list)
    for footer in footers:
        columns = [(column.name, column.type) for column in footer.schema]
        by_columns[(*columns, *((name, pa.string()) for name in _constants(footer)))].append(footer)
    families, without_images, other_images = [], [], {}
    for key, members in by_columns.items():
        try:
            image, others = find_image_column(members, location, wanted)
        except NoImageColumn as error:
            without_images += [(footer.entry.name, error) for footer in members]
            continue
        first, types = members[0], {name: kind for name, kind in key if name != image.name}
        features = {**card_features, **first.features}
        families.append(
            _Family(first.entry.name, types, features, partial(_read_small, first), footers=members, image=image)
        )
        other_images.update(dict.fromkeys(others))
    # A table beside the shards is left out; a shard without images is an error.
    series = {re.sub(r"\d+", "0", footer.entry.name) for family in families for footer in family.footers}
    for name, reason in without_images:
        if not families:
            raise reason
        if re.sub(r"\d+", "0", name) in series:
            raise DataError(f"The shards disagree: {families[0].example} holds images, but {name} does not. {reason}")
    notes += ignored([name for name, _ in without_images], "no column of images", "Set image_column if they have one.")
    notes += note_other_images(families[0].image.name, list(other_images))
    return families


def _read_small(footer: Footer, name: str) -> pa.ChunkedArray | None:
    return _read_column(footer, name) if is_small(footer.metadata, footer.schema, name) else None


def _read_column(footer: Footer, name: str) -> pa.ChunkedArray:
    try:
        with open_parquet(footer.path) as parquet:
            return parquet.read([name], use_threads=False)[name]
    except (OSError, pa.ArrowException) as error:
        raise damaged(footer.entry.name, error, f"its column {name}") from error


def _unread_images(listing: Listing, location: Location, files: FileTable) -> list[Finding]:
    """Loose images that no row points to. A few outside any split's folder are a README's figures."""
    names = listing.images.names
    if any(file.has_paths for file in files):
        names = names if len(names) > files.rows else []
        pointed = set()
        for file, path in pointed_paths(Part("", "", location, "parquet", files)) if names else ():
            with suppress(NotFollowed):
                pointed.add(resolve(location, file, path))
        names = [name for name in names if os.path.realpath(listing.root / name) not in pointed]
    are_figures = len(names) <= MOST_FIGURES and not any(split_in_name(name.rpartition("/")[0]) for name in names)
    remedy = "To read the image files, with the parquet as their table, set label_table to it."
    return ignored(names, "images that no row of the parquet points to", remedy, "info" if are_figures else "warn")


def _differences(families: list[_Family]) -> list[Finding]:
    first, details = families[0], []
    for family in families[1:]:
        changes = [f"lacks {name}" for name in first.columns if name not in family.columns]
        changes += [f"has {name} as {kind}" for name, kind in family.columns.items() if first.columns.get(name) != kind]
        if family.image != first.image:
            changes.append(f"keeps its images in {family.image.name} as {family.image.storage}")
        if changes:
            details.append((len(family.footers), f"{family.example} {listed(changes, 3)}"))
    if not details:
        return []
    count = sum(files for files, _ in details)
    examples = "; ".join(detail for _, detail in details[:3])
    message = f"The columns of {counted(count, 'file')} differ from {first.example}'s: {examples}."
    remedy = (
        "They are reconciled: absent columns are null, and types are widened. Check that the files belong together."
    )
    return [Finding("schemas_differ", "info", count, message, remedy)]


def _has_paths(footer: Footer, image: ImageColumn) -> bool:
    if image.storage == "path" or image.path_field is None:
        return image.storage == "path"
    return may_have_nulls(footer.path, footer.metadata, leaf_index(footer.metadata, image.name, image.data_field))
