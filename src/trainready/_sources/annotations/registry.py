"""Lists the formats of annotation files, and reads a dataset's files with all of them."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.annotations import (
    box_tables,
    captions,
    coco,
    cvat,
    dota,
    kitti,
    label_studio,
    labelme,
    via,
    voc,
    yolo,
)
from trainready._sources.annotations.collector import Collector
from trainready._sources.annotations.pixel_units import PixelUnits
from trainready._sources.annotations.readings import Material, Reading
from trainready._sources.annotations.rivals import agree, readings_of
from trainready._sources.annotations.set_cache import Parsed, SetCache
from trainready._sources.annotations.sets import AnnotationSet, caption_columns, group_columns, set_of, size_columns
from trainready._sources.annotations.sheet import Layer
from trainready._sources.annotations.spool import Spool
from trainready._sources.annotations.stored_objects import store
from trainready._sources.cache import CacheError
from trainready._sources.listing import Entry, Listing
from trainready._sources.model import NoMatch
from trainready._sources.splits import match_globs
from trainready._text.phrases import MIB, listed

__all__ = ["AnnotationSet", "annotation_sets"]

_MOST_INLINE_BYTES = 16 * MIB
"""So few objects travel with the dataset's table of files, and no job depends on the cache for them."""


class Format(NamedTuple):
    read: Callable[[Collector], None]
    extensions: tuple[str, ...]
    """Of every file that it may open."""


FORMATS = (
    Format(labelme.read, (".json", ".xml")),
    Format(label_studio.read, (".json", ".csv")),
    Format(via.read, (".json", ".csv")),
    Format(coco.read, (".json",)),
    Format(voc.read, (".xml",)),
    Format(cvat.read, (".xml",)),
    Format(kitti.read, (".txt",)),
    Format(dota.read, (".txt",)),
    Format(yolo.read, (".txt", ".yaml", ".yml", ".names", ".labels")),
    Format(box_tables.read, (".csv", ".tsv", ".txt")),
    Format(captions.read, (".txt",)),
)
"""A file belongs to the first that takes it."""


def annotation_sets(
    listing: Listing, names: Sequence[str], settings: SourceSettings
) -> tuple[list[AnnotationSet], list[Finding]]:
    """Every reading of the annotation files for the photos with these paths, the fullest first.

    The findings are doubts about files, and notes on files that are set aside. Their `examples` name all those files.
    """
    entries = listing.others.with_extension({extension for each in FORMATS for extension in each.extensions})
    if not names or settings.annotation_files == ("none",) or not (entries or settings.annotation_files):
        return [], []
    cache = SetCache(listing, names, entries, settings)
    sets, findings = cache.load() or _parse(
        listing, names, _chosen(entries, settings.annotation_files), settings, cache
    )
    if settings.annotation_files and not sets and not any(finding.stops for finding in findings):
        raise NoMatch(
            "annotation_files",
            f"{listed(settings.annotation_files)} matches no file that annotates these images in a "
            "known format. Patterns are relative to data.",
        )
    return sets, findings


def _chosen(entries: Sequence[Entry], globs: Sequence[str]) -> Sequence[Entry]:
    """As in `exclude`, a pattern without a slash matches at any depth."""
    if not globs:
        return entries
    patterns = [each if "/" in each.rstrip("/") else f"**/{each}" for each in globs]
    matched = match_globs([entry.name for entry in entries], {"": patterns})
    return [entry for entry in entries if entry.name in matched]


def _parse(
    listing: Listing, names: Sequence[str], entries: Sequence[Entry], settings: SourceSettings, cache: SetCache
) -> Parsed:
    with tempfile.SpooledTemporaryFile(_MOST_INLINE_BYTES) as scratch:
        collector = Collector(listing, names, entries, settings, Spool(scratch))
        for each in FORMATS:
            each.read(collector)
        collector.spool.finish()
        if changed := cache.changed_files():
            raise DataError(f"{listed(changed, 3)} changed while the annotations were read. Run the command again.")
        material = Material(collector.spool, len(names), PixelUnits(listing, names))
        captioned = [layer for layer in collector.layers if layer.captions]
        readings = readings_of([layer for layer in collector.layers if layer.photos or not layer.captions], material)
        agreeing = [(a, b) for a, b in combinations(range(len(readings)), 2) if agree(readings[a], readings[b])]
        sets = []
        for number, reading in enumerate(readings):
            columns = _object_columns(reading, cache if collector.spool.nbytes > _MOST_INLINE_BYTES else None)
            # Choosing among the boxes must not lose the captions.
            globs = dict.fromkeys(layer.glob for layer in [*reading.layers, *captioned])
            found = set_of("objects", reading.origin, reading.layers, columns, reading.covered, globs)
            same_as = frozenset(each for pair in agreeing if number in pair for each in pair)
            sets.append(replace(found, number=number, same_as=same_as))
    if captioned:
        sets += _caption_sets(captioned, len(names), is_alone=not sets)
    if not collector.has_read_error:
        cache.save((sets, collector.findings))
    return sets, collector.findings


def _object_columns(reading: Reading, cache: SetCache | None) -> pa.Table:
    """With a cache that can take them, the objects stay there."""
    field, column = reading.field, None
    if cache:
        with suppress(CacheError):
            field, column = store(field, reading.cells(), cache.subject, cache.state)
    others = size_columns(reading.layers, len(reading.covered)) | group_columns(reading.layers, len(reading.covered))
    schema = pa.schema([field, *(pa.field(name, values.type) for name, values in others.items())])
    column = pa.chunked_array(list(reading.cells())) if column is None else column
    return pa.Table.from_arrays([column, *others.values()], schema=schema)


def _caption_sets(layers: Sequence[Layer], photo_count: int, is_alone: bool) -> list[AnnotationSet]:
    if not (columns := caption_columns(layers, photo_count)):
        return []
    covered = np.any([column.is_valid().to_numpy(zero_copy_only=False) for column in columns.values()], axis=0)
    others = size_columns(layers, photo_count) | group_columns(layers, photo_count) if is_alone else {}
    table = pa.table(others | columns)
    return [set_of("captions", layers[0].origin, layers, table, covered, (layer.glob for layer in layers))]
