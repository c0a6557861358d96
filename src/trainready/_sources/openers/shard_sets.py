"""Opens tar shards, TFRecord files or Arrow files as one dataset: chooses their splits, images and labels."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from posixpath import basename
from typing import Any

import pyarrow as pa

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import MOST_FIGURES, Unread, ignored
from trainready._sources.arrow_types import plain_type, wider_type
from trainready._sources.card import Card, read_card
from trainready._sources.containers.arrow_reader import ArrowReader
from trainready._sources.containers.descriptions import Description, describe
from trainready._sources.containers.file_names import ARROW, TAR, TFRECORD
from trainready._sources.containers.index_cache import index_each
from trainready._sources.containers.loose_values import common_type, read_schema, schema_text
from trainready._sources.containers.shard_reader import ShardReader, damaged_shard
from trainready._sources.containers.streams import fingerprint, open_window
from trainready._sources.containers.tar_samples import WebDatasetReader
from trainready._sources.containers.tf_examples import TFRecordReader
from trainready._sources.file_table import FileTable
from trainready._sources.listing import Entry, Listing, natural_key
from trainready._sources.model import Derivation, Location, SourceFile
from trainready._sources.openers import recognition
from trainready._sources.openers.found import Found, asks_for_loose_images
from trainready._sources.parquet.footers import features_in, refuse
from trainready._sources.rules.image_column import NoImageColumn
from trainready._sources.rules.shard_columns import Shard, arrow_images, choose_shard_labels, record_images
from trainready._sources.rules.shard_files import Selection, check_shard_series, select_files
from trainready._sources.rules.split_columns import divide_files
from trainready._sources.splits import canonical, match_globs, name_splits, split_in_words, split_order
from trainready._text.phrases import counted, listed

_MAP_CACHE = re.compile(r"cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow")


def open_webdataset(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    if asks_for_loose_images(settings):
        return None  # These speak of files, so the tars are read as archives.
    return _open(WebDatasetReader(), recognition.webdataset_shards(listing), listing, location, settings)


def open_tfrecords(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    return _open(TFRecordReader(), recognition.tfrecord_shards(listing), listing, location, settings)


def open_arrow(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    return _open(ArrowReader(), recognition.arrow_shards(listing), listing, location, settings)


def unread(sentences: Sequence[str], remedy: str) -> list[Finding]:
    """The finding for parts of containers that were not read, from a sentence about each."""
    more = f" There are {len(sentences) - 3:,} more of these." if len(sentences) > 3 else ""
    return (
        [Finding("unread_files", "warn", len(sentences), " ".join(sentences[:3]) + more, remedy)] if sentences else []
    )


def select_shards(
    names: list[str], description: Description, card: Card, settings: SourceSettings, root_name: str
) -> Selection:
    """The shards of one subset, and the split of each: by the settings, the card, the writer, or their names."""
    selection = select_files(names, card, settings, root_name)
    if settings.splits or any(
        match_globs(names, {s: p for s, p in globs.items() if s}) for globs in card.subsets.values()
    ):
        return selection
    bare = {split: _without_ending(split) for split in selection.splits.values()}
    # `coco_train` is train, but `test_a` beside `test_b` stays.
    words = Counter(split_in_words(name) for name in set(bare.values()))
    guessed = {
        split: word if (word := split_in_words(name)) and words[word] == 1 else name for split, name in bare.items()
    }
    stated = name_splits({description.splits[name] for name in selection.splits if name in description.splits})
    selection.splits = {
        name: stated[description.splits[name]] if name in description.splits else guessed[split]
        for name, split in selection.splits.items()
    }
    if stated:
        selection.origin = "the files that describe the dataset"
    return selection


def _without_ending(split: str) -> str:
    """A split that was named after a file, without the file's extension and number."""
    stem = ARROW.sub("", TAR.sub("", TFRECORD.sub("", re.sub(r"_\d+_of_\d+$", "", split))))
    return split if stem == split else canonical(re.sub(r"[-_.]*\d*$", "", stem) or "unsorted")


def _open(
    reader: ShardReader, entries: list[Entry], listing: Listing, location: Location, settings: SourceSettings
) -> Found | None:
    """None where parquet files or loose images beside the shards are the dataset."""
    names = {entry.name for entry in entries}
    if not names or recognition.parquet_holds_images(listing, location, settings, names):
        return None
    description = describe(listing, names)
    past = description.superseded | {n for n in names if _MAP_CACHE.fullmatch(basename(n)) and not listing.is_one_file}
    card = read_card(listing)
    current = sorted(names - past, key=natural_key) or sorted(names, key=natural_key)
    selection = select_shards(current, description, card, settings, listing.root.name)
    notes = selection.notes + ignored(sorted(names - set(current)), "caches of `datasets`", "Nothing.", "info")
    shards, problems = index_each(
        [entry for entry in entries if entry.name in selection.splits],
        lambda entry: _index(reader, listing, entry, selection.splits[entry.name]),
    )
    rows = sum(shard.file.rows for shard in shards)
    has_loose = len(listing.images) > max(MOST_FIGURES, rows / 2)
    is_loose_wanted = listing.images and asks_for_loose_images(settings)
    if is_loose_wanted or (has_loose and not isinstance(reader, ArrowReader)):
        return None
    notes += _check_whole(shards, problems, description, listing, location, settings)
    notes += ignored(
        [s.file.name for s in shards if not s.file.rows], "no rows", "Nothing, unless they should hold rows.", "info"
    )
    shards = sorted(
        (s for s in shards if s.file.rows), key=lambda s: (split_order(s.file.split), natural_key(s.file.name))
    )
    try:
        if not shards:
            raise NoImageColumn(f"{listed(selection.splits, 3)} in {listing.root}: no rows at all. Export again.")
        if isinstance(reader, ArrowReader):
            notes += arrow_images(shards, reader, location, settings.image_column)
        else:
            notes += record_images(shards, settings.image_column)
    except NoImageColumn:
        if len(listing.images) < max(2, rows / 2) or settings.image_column:
            raise
        return None
    points = any(shard.file.has_paths for shard in shards)
    if has_loose and not points:
        return None
    features = card.features.get(selection.subset) or card.features.get(None) or {}
    class_lists, labels = choose_shard_labels(shards, reader, location, settings, description, features)
    notes += labels.notes + _strays(shards) + ([] if points else _loose_pictures(listing, reader))
    by_name = {shard.file.name: shard for shard in shards}
    splits = divide_files(
        [shard.file for shard in shards],
        selection.origin,
        lambda file: by_name[file.name].other_names(),
        lambda file, column: reader.column(location, file, column),
        settings.split_column or ("none" if description.is_converted or settings.splits else None),
        settings.read_as,
    )
    shards = [replace(by_name[file.name], file=file) for file in splits.value]
    files = _with_extras(shards, description, wider_type if isinstance(reader, ArrowReader) else common_type)
    accounted = names | description.accounted
    if all("url" in shard.schema.names for shard in shards):
        accounted |= recognition.shard_tables(names)  # Each sample repeats its row.
    label = next((f"column {file.label_column}" for file in files if file.label_column), None)
    derivation = Derivation(splits.origin, label, label_reading=None if description.is_converted else labels.name)
    return Found(
        FileTable.of_files(files), derivation, Unread(accounted), class_lists, notes + splits.notes, selection.subset
    )


def _index(reader: ShardReader, listing: Listing, entry: Entry, split: str) -> Shard:
    path = str(listing.root / entry.name)
    with open_window(path, entry.name) as window:
        facts = reader.index(path, window, []).facts
        groups = tuple((rows, size) for rows, size in facts["groups"])
        file = SourceFile(entry.name, split, entry.size, entry.mtime_ns, fingerprint(window), groups)
    return Shard(file, read_schema(facts["schema"]), facts)


def _check_whole(
    shards: list[Shard],
    problems: list[str],
    description: Description,
    listing: Listing,
    location: Location,
    settings: SourceSettings,
) -> list[Finding]:
    """Refuses damage unless it is to be skipped, and names the shards that are absent."""
    is_whole = listing.is_whole_folder and not settings.splits
    damaged, refusals = [], []
    for shard in shards:
        name, rows = shard.file.name, shard.file.rows
        if shard.facts["damage"]:
            row, cause = shard.facts["damage"][0]
            damaged.append(f"{name} is damaged at row {row:,}: {cause}.")
            refusals.append(str(damaged_shard(name, row, cause)))
        elif (written := description.rows.get(name, rows)) != rows:
            damaged.append(f"{name} has {counted(rows, 'row')}, and was written with {written:,}.")
            refusals.append(f"{damaged[-1]} Download it again, or set skip_damaged=true to read it as it is.")
    clashes, notes = check_shard_series([shard.file.name for shard in shards], is_whole and not problems)
    refuse(listing.root, clashes + ([] if location.skip_damaged and shards else problems + refusals))
    notes += unread(problems + damaged, "Download them again: how many images the damage took is not known.")
    present = set(listing.others.names)
    if is_whole and (absent := [name for name in description.splits if name not in present]):
        message = f"The files that describe the dataset list {listed(absent, 3)}, which {listing.root} lacks."
        remedy = "Download the rest, unless you meant to use a part of the dataset."
        notes.append(Finding("missing_shards", "warn", len(absent), message, remedy, tuple(absent[:10])))
    return notes


def _strays(shards: list[Shard]) -> list[Finding]:
    sentences = [
        f"{shard.file.name} has {counted(count, 'member')} of no sample: {listed(shard.facts['stray_examples'], 3)}."
        for shard in shards
        if (count := shard.facts.get("strays"))
    ]
    return unread(sentences, "A sample's members must follow each other. Write the shard again, with tar --sort=name.")


def _loose_pictures(listing: Listing, reader: ShardReader) -> list[Finding]:
    names = listing.images.names
    may_be_data = len(names) > MOST_FIGURES or any(split_in_words(name.rpartition("/")[0]) for name in names)
    remedy = "Point data at their folder to read them instead."
    return ignored(names, f"images beside the {reader.noun}s", remedy, "warn" if may_be_data else "info")


def _with_extras(
    shards: list[Shard], description: Description, widen: Callable[[pa.DataType, pa.DataType], pa.DataType]
) -> list[SourceFile]:
    """The files, each with the one schema in which all of them give their other columns."""
    types: dict[str, pa.DataType] = {}
    features: dict[str, list[Any]] = {}
    for shard in shards:
        for name in shard.other_names():
            kind = plain_type(shard.schema.field(name).type)
            types[name] = widen(types.get(name, kind), kind)
            if (feature := features_in(shard.schema).get(name)) not in features.setdefault(name, []):
                features[name].append(feature)
    agreed = {name: found[0] for name, found in features.items() if len(found) == 1 and found[0]}
    for name, names in description.class_names(shards[0].file.name).items():
        kind, feature = types.get(name, pa.null()), {"names": list(names), "_type": "ClassLabel"}
        if pa.types.is_integer(kind) or kind == pa.list_(pa.int64()):
            agreed[name] = {"feature": feature, "_type": "Sequence"} if pa.types.is_list(kind) else feature
    schema = schema_text(pa.schema(types, {"huggingface": json.dumps({"features": agreed})}))
    files = []
    for shard in shards:
        other_bytes = sum(shard.facts["bytes"].get(name, 0) for name in shard.other_names())
        extra = {"codec": shard.facts["codec"], "starts": shard.facts["starts"], "other_bytes": other_bytes}
        files.append(replace(shard.file, extra=json.dumps(extra | {"schema": schema})))
    return files
