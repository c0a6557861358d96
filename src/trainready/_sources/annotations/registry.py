"""Lists the formats of annotation files, and reads a dataset's files with all of them."""

import tempfile
from collections.abc import Callable, Sequence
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
from trainready._sources.annotations.sets import AnnotationSet, caption_columns, set_of, size_columns
from trainready._sources.annotations.sheet import Layer
from trainready._sources.annotations.spool import Spool
from trainready._sources.listing import Entry, Listing
from trainready._sources.splits import match_globs
from trainready._text.phrases import MIB, listed

__all__ = ["AnnotationSet", "annotation_sets"]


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
    sets, findings = _parse(listing, names, _chosen(entries, settings.annotation_files), settings)
    if settings.annotation_files and not sets and not any(finding.stops for finding in findings):
        raise DataError(
            f"annotation_files: {listed(settings.annotation_files)} matches no file that annotates these images in a "
            "known format. Patterns are relative to data."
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
    listing: Listing, names: Sequence[str], entries: Sequence[Entry], settings: SourceSettings
) -> tuple[list[AnnotationSet], list[Finding]]:
    with tempfile.SpooledTemporaryFile(64 * MIB) as scratch:
        collector = Collector(listing, names, entries, settings, Spool(scratch))
        for each in FORMATS:
            each.read(collector)
        material = Material(collector.spool, len(names), PixelUnits(listing, names))
        captioned = [layer for layer in collector.layers if layer.captions]
        readings = readings_of([layer for layer in collector.layers if layer.photos or not layer.captions], material)
        sets = [_objects(reading, captioned) for reading in readings]
        agreeing = [(a, b) for a, b in combinations(range(len(sets)), 2) if agree(readings[a], readings[b])]
    sets = [
        replace(each, number=number, same_as=frozenset(n for pair in agreeing if number in pair for n in pair))
        for number, each in enumerate(sets)
    ]
    if columns := caption_columns(captioned, len(names)):
        covered = np.any([column.is_valid().to_numpy(zero_copy_only=False) for column in columns.values()], axis=0)
        columns = ({} if sets else size_columns(captioned, len(names))) | columns
        globs = [layer.glob for layer in captioned]
        sets.append(set_of("captions", captioned[0].origin, captioned, pa.table(columns), covered, globs))
    return sets, collector.findings


def _objects(reading: Reading, captioned: Sequence[Layer]) -> AnnotationSet:
    sizes = size_columns(reading.layers, len(reading.covered))
    field, column = reading.field, pa.chunked_array(list(reading.cells()))
    schema = pa.schema([field, *(pa.field(name, pa.int64()) for name in sizes)])
    table = pa.Table.from_arrays([column, *sizes.values()], schema=schema)
    # Choosing among the boxes must not lose the captions.
    globs = dict.fromkeys(layer.glob for layer in [*reading.layers, *captioned])
    return set_of("objects", reading.origin, reading.layers, table, reading.covered, globs)
