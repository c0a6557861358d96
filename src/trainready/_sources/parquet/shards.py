"""Describes parquet files as one dataset, reconciling their columns where that is safe."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored
from trainready._sources.card import Card, class_names, read_card
from trainready._sources.file_table import FileTable
from trainready._sources.interface import Found
from trainready._sources.listing import PARQUET_EXTENSIONS, Entry, Listing
from trainready._sources.model import Derivation, ImageColumn, Location, SourceFile
from trainready._sources.parquet.footers import Footer, leaf_index, read_footers, refuse
from trainready._sources.parquet.image_column import NoImageColumn, find_image_column, match_name
from trainready._sources.parquet.label_column import can_be_label, is_usual_label, label_candidates
from trainready._sources.parquet.selection import Selection, check_shard_series, select_files
from trainready._sources.splits import partitions, split_order
from trainready._text.phrases import counted, listed

_UNFINISHED = (".incomplete", ".part", ".crdownload", ".download", ".tmp", ".aria2")


@dataclass
class _Shards:
    files: list[SourceFile] = field(default_factory=list)
    class_lists: dict[tuple[str, ...], int] = field(default_factory=dict)
    notes: list[Finding] = field(default_factory=list)


@dataclass
class _Family:
    """Files with the same columns."""

    footers: list[Footer]
    columns: dict[str, pa.DataType]
    """All but the images, folder partitions included."""
    image: ImageColumn
    label: str | None = None

    @property
    def example(self) -> str:
        return self.footers[0].entry.name


def open_shards(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    """None without parquet files, or when they only describe the loose images beside them."""
    if not _parquet_entries(listing):
        return None
    card, selection, footers = _choose_files(listing, settings)
    features = card.features.get(selection.subset) or card.features.get(None) or {}
    try:
        shards = _describe_shards(footers, selection.splits, location, settings, features)
    except NoImageColumn:
        rows = sum(footer.metadata.num_rows for footer in footers)
        if settings.image_column or len(listing.images) < max(2, rows / 2):
            raise
        return None
    notes = selection.notes + shards.notes
    if len(listing.images) > 10 and not any(file.has_paths for file in shards.files):
        remedy = "Point data at their folder to read them instead."
        notes += ignored(listing.images.names, "images beside the parquet", remedy, "info")
    label = next((f"column {file.label_column}" for file in shards.files if file.label_column), None)
    files, accounted = FileTable.of_files(shards.files), {entry.name for entry in _parquet_entries(listing)}
    derivation = Derivation("the file's name", label)
    return Found(files, derivation, accounted, tuple(shards.class_lists), notes, selection.subset)


def open_plain_tables(listing: Listing, settings: SourceSettings) -> Found:
    """The parquet files, with nothing asked of their columns."""
    _, selection, footers = _choose_files(listing, settings)
    files = FileTable.of_files(_plain_file(footer, selection.splits[footer.entry.name]) for footer in footers)
    return Found(files, Derivation("the file's name", None), notes=selection.notes, subset=selection.subset)


def _parquet_entries(listing: Listing) -> list[Entry]:
    """One file that is given by itself is tried whatever its name."""
    return list(listing.others) if listing.is_one_file else listing.others.with_extension(PARQUET_EXTENSIONS)


def _choose_files(listing: Listing, settings: SourceSettings) -> tuple[Card, Selection, list[Footer]]:
    entries = _parquet_entries(listing)
    card = read_card(listing.root) if listing.is_whole_folder else Card()
    selection = select_files([entry.name for entry in entries], card, settings, listing.root.name)
    footers, problems = read_footers(listing.root, [entry for entry in entries if entry.name in selection.splits])
    clashes, notes = check_shard_series(list(selection.splits), listing.is_whole_folder and not settings.splits)
    refuse(listing.root, problems + clashes)
    if not footers:
        names = listed(entry.name for entry in entries)
        raise DataError(f"{listing.root} has only hidden or temporary parquet files: {names}. Finish the export first.")
    unfinished = [name for name in listing.others.names if ".parquet" in name.lower() and name.endswith(_UNFINISHED)]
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
    families = _families(filled, location, settings.image_column, shards.notes)
    _choose_labels(families, settings.label_column, card_features, shards.notes)
    shards.notes += _differences(families)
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


def _families(footers: Sequence[Footer], location: Location, wanted: str | None, notes: list[Finding]) -> list[_Family]:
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
        families.append(_Family(members, {name: kind for name, kind in key if name != image.name}, image))
        other_images.update(dict.fromkeys(others))
    # A table beside the shards is left out; a shard without images is an error.
    series = {re.sub(r"\d+", "0", footer.entry.name) for family in families for footer in family.footers}
    for name, reason in without_images:
        if not families:
            raise reason
        if re.sub(r"\d+", "0", name) in series:
            raise DataError(f"The shards disagree: {families[0].example} holds images, but {name} does not. {reason}")
    notes += ignored([name for name, _ in without_images], "no column of images", "Set image_column if they have one.")
    if other_images:
        message = f"The images are read from {families[0].image.name}; {listed(other_images)} also holds images."
        remedy = "Set image_column to audit another column. The others are copied unchecked."
        notes.append(Finding("other_image_columns", "info", len(other_images), message, remedy))
    return families


def _choose_labels(
    families: list[_Family], wanted: str | None, card_features: Mapping[str, Any], notes: list[Finding]
) -> None:
    candidates = [label_candidates(f.columns, {**card_features, **f.footers[0].features}) for f in families]
    if wanted is not None:
        reference = next((family for family in families if match_name(wanted, list(family.columns))), None)
        if reference is None:
            if wanted.lower() == "none":
                return
            columns = listed(families[0].columns, 30) or "the images alone"
            raise DataError(f"label_column: {families[0].example} has no column {wanted!r}. It has {columns}.")
    else:
        reference, ranked = next(((f, c) for f, c in zip(families, candidates, strict=True) if c), (None, []))
        if reference is None:
            notes += _unusable_labels(families[0])
            return
        if len(ranked) > 1:
            message = f"Labels are read from {ranked[0]}; {listed(ranked[1:])} could be labels too."
            remedy = f"Set label_column={ranked[1]} if that is what you train on."
            notes.append(Finding("other_label_columns", "info", len(ranked) - 1, message, remedy))
    chosen = wanted or ranked[0]
    for family, own in zip(families, candidates, strict=True):
        # "labels" may stand in for "label", but coarse_label, which the reference also has, not for fine_label.
        renamed = [name for name in own[:1] if not wanted and is_usual_label(name) and name not in reference.columns]
        family.label = match_name(chosen, list(family.columns)) or next(iter(renamed), None)
        if family.label and not can_be_label(family.columns[family.label]):
            raise DataError(
                f"Column {family.label!r} of {family.example} is {family.columns[family.label]}, not one label for "
                "each row. Set label_column to a column of ids or names, or to none."
            )


def _unusable_labels(family: _Family) -> list[Finding]:
    names = [f"{name} ({kind})" for name, kind in family.columns.items() if is_usual_label(name)]
    message = f"{listed(names)} is not one label for each row, so the images count as unlabelled. The column is kept."
    remedy = "Set label_column if another column holds a class for each image."
    return [Finding("labels_not_classes", "info", len(names), message, remedy)] if names else []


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
    leaf = leaf_index(footer.metadata, image.name, image.data_field)
    chunks = (footer.metadata.row_group(group).column(leaf) for group in range(footer.metadata.num_row_groups))
    return any(not (s := chunk.statistics) or not s.has_null_count or s.null_count > 0 for chunk in chunks)
