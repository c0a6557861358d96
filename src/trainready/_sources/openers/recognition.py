"""Decides which of a listing's files are shards of which format, and whether they are the dataset."""

import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from posixpath import basename

from trainready._errors import DataError
from trainready._formats.snapshot.records import HEADER_BYTES, is_header
from trainready._settings.source import SourceSettings
from trainready._sources.containers.descriptions import describer_of
from trainready._sources.containers.file_names import ARROW, BARE_SHARD, TAR, TFRECORD, archive_stem, is_numbered
from trainready._sources.containers.streams import Damage, Stream, Unusable, open_window
from trainready._sources.containers.tar_headers import tar_codec, walk_tar
from trainready._sources.containers.tar_samples import CLASS_SUFFIXES, is_ignorable_member, names_an_image, split_name
from trainready._sources.listing import PARQUET_EXTENSIONS, Entries, Entry, Listing, extension
from trainready._sources.model import Location
from trainready._sources.openers.parquet_files import open_shards
from trainready._sources.rules.image_column import NoImageColumn
from trainready._sources.splits import split_in_words

_MEMBERS_PROBED = 200
_TABLE = re.compile(r"\.(csv|tsv|jsonl?|txt|parquet)$", re.IGNORECASE)
_NOTES = re.compile(r"read_?me|licen[cs]e", re.IGNORECASE)


def webdataset_shards(listing: Listing) -> list[Entry]:
    """The tars that are runs of samples. The others are folders in an archive, whose paths and tables say more."""
    series = defaultdict(list)
    for entry in listing.others:
        if TAR.search(entry.name):
            series[re.sub(r"\d+", "0", entry.name)].append(entry)
    own_tables = shard_tables([entry.name for entries in series.values() for entry in entries])
    has_tables = any(
        _TABLE.search(name) and not (name in own_tables or describer_of(name) or _NOTES.search(basename(name)))
        for name in listing.others.names
    )
    is_sure, is_possible = False, set()
    for key, entries in series.items():
        name, members = entries[0].name, next(filter(None, (_first_members(listing, e) for e in entries[:4])), [])
        samples = [{s for _, s in group} for _, group in groupby(map(split_name, members), lambda pair: pair[0])]
        images = [suffixes for suffixes in samples if any(map(names_an_image, suffixes))]
        folders = {key.rpartition("/")[0] for key, _ in map(split_name, members)}
        has_own_splits = any(map(split_in_words, folders)) and not (is_numbered(name) or split_in_words(name))
        # Dots in file names would make a column of each file.
        has_dots = len(set().union(*images)) > max(len(max(images, key=len, default=())) + 2, len(images) / 2)
        if not members:
            is_possible.add(key)
        if 2 * len(images) <= len(samples) or has_own_splits or has_dots:
            continue
        has_classes = 2 * sum(not suffixes.isdisjoint(CLASS_SUFFIXES) for suffixes in images) > len(images)
        is_paired = 2 * sum(len(suffixes) > 1 for suffixes in images) > len(images)
        is_flat, is_alone = folders == {""}, sum(map(len, series.values())) == 1
        is_named = is_numbered(name) or bool(is_flat and (is_alone or split_in_words(archive_stem(name))))
        is_sure |= has_classes or (is_paired and is_numbered(name))
        is_sure |= not has_tables and (is_named if is_paired else is_flat and is_numbered(name))
        if has_classes or is_flat or (is_paired and is_named):
            is_possible.add(key)
    return [entry for key in series if key in is_possible for entry in series[key]] if is_sure else []


def tfrecord_shards(listing: Listing) -> list[Entry]:
    """By name or, where the name says nothing, by the first record's header."""
    sniffed: dict[str, bool] = {}

    def is_shard(entry: Entry) -> bool:
        if TFRECORD.search(entry.name):
            return True
        if not listing.is_one_file and not BARE_SHARD.search(entry.name):
            return False
        series = re.sub(r"\d+", "0", entry.name)
        sniffed[series] = sniffed.get(series) or _begins_as_records(listing, entry)
        return sniffed[series]

    named = {entry.name for entry in listing.others if is_shard(entry)}
    series = {key for key, is_records in sniffed.items() if is_records}
    return [e for e in listing.others if e.name in named or (series and re.sub(r"\d+", "0", e.name) in series)]


def arrow_shards(listing: Listing) -> list[Entry]:
    return [entry for entry in listing.others if ARROW.search(entry.name)]


def shard_tables(tars: Collection[str]) -> set[str]:
    """The names of the tables that img2dataset writes beside these shards."""
    return {f"{TAR.sub('', name)}.parquet" for name in tars}


def parquet_holds_images(
    listing: Listing, location: Location, settings: SourceSettings, shards: Collection[str]
) -> bool:
    """Whether parquet files beside these containers are the dataset, as they would be by themselves."""
    left_out = {*shards, *shard_tables(shards)}
    others = Entries(entry for entry in listing.others if entry.name not in left_out)
    if not any(extension(name) in PARQUET_EXTENSIONS for name in others.names):
        return False
    plain = settings.model_copy(update={"label_column": "none", "split_column": "none", "splits": None})
    try:
        return open_shards(replace(listing, others=others), location, plain) is not None
    except NoImageColumn:
        return False
    except DataError:
        return True  # Opening them again will say what is wrong.


def _first_members(listing: Listing, entry: Entry) -> list[str]:
    names: list[str] = []
    with open_window(str(listing.root / entry.name), entry.name) as window, suppress(Damage, Unusable):
        for member in islice(walk_tar(Stream(window, tar_codec(window))), _MEMBERS_PROBED):
            if member.kind == "file" and not is_ignorable_member(member.name):
                names.append(member.name)
    return names


def _begins_as_records(listing: Listing, entry: Entry) -> bool:
    if entry.size <= 0 or not entry.readable:
        return False
    with open_window(str(listing.root / entry.name), entry.name) as window, suppress(Damage):
        return is_header(Stream(window, "gzip" if window.at(0, 2) == b"\x1f\x8b" else None).read(HEADER_BYTES))
    return False
