"""The fullest reading of the annotation files among loose images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.annotations.registry import annotation_sets
from trainready._sources.annotations.yolo_config import read_configs
from trainready._sources.listing import Listing


class AnnotationFiles(NamedTuple):
    columns: pa.Table
    splits: list[str | None] | None
    accounted: set[str]
    notes: list[Finding]


def read_annotations(
    listing: Listing, names: Sequence[str], settings: SourceSettings | None = None
) -> AnnotationFiles | None:
    sets, findings = annotation_sets(listing, names, settings or SourceSettings())
    findings += read_configs(listing)[1]
    chosen = list({each.kind: each for each in reversed(sets)}.values())[::-1]
    if not chosen and not findings:
        return None
    splits = {photo: split for each in chosen for split, photos in each.splits.items() for photo in photos.tolist()}
    return AnnotationFiles(
        pa.Table.from_arrays(
            [column for each in chosen for column in each.columns.columns],
            schema=pa.schema([field for each in chosen for field in each.columns.schema]),
        ),
        [splits.get(row) for row in range(len(names))] if splits else None,
        {name for each in chosen for name in each.files} | {name for each in findings for name in each.examples},
        [replace(each, examples=each.examples[:10]) for each in findings] + [n for each in chosen for n in each.notes],
    )
