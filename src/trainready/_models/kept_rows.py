"""The source's images that the conversion would keep, with the labels that it would give them, as a small file.

The job reads the source through it where `formats` has no parquet.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from trainready._errors import DataError
from trainready._models.spec import Task
from trainready._sources.rows.index import RowIndex, open_rows

_VERSION = 1


class KeptSplit(NamedTuple):
    source_split: str
    stamp: str
    """Changes with any of that split's files."""
    positions: np.ndarray
    labels: np.ndarray


def write_kept_rows(
    file: BinaryIO,
    data: str | Sequence[str],
    reading: Mapping[str, Any],
    of_annotations: Mapping[str, Any],
    classes: Sequence[str],
    splits: Mapping[str, KeptSplit],
) -> None:
    """`reading` and `of_annotations` are the settings that the source's images and its annotations are read with."""
    origins = {name: [split.source_split, split.stamp] for name, split in splits.items()}
    about = {"format_version": _VERSION, "data": data, "reading": reading, "annotations": of_annotations}
    rows: dict[str, Any] = {f"rows of {name}": np.stack([each.positions, each.labels]) for name, each in splits.items()}
    np.savez_compressed(file, about=json.dumps(about | {"classes": classes, "splits": origins}), **rows)


def open_kept_rows(path: Path, split: str, task: Task) -> tuple[RowIndex, dict[str, Any]]:
    """The split's rows, and the arguments with which a dataset reads the task's annotations for them."""
    with np.load(path) as stored:
        about = json.loads(stored["about"].item())
        if about["format_version"] > _VERSION:
            raise DataError(f"{path} was written by a newer trainready. Upgrade trainready to read it.")
        if split not in about["splits"]:
            raise DataError(f"{path} has no split {split!r}. It has {', '.join(about['splits'])}.")
        positions, labels = stored[f"rows of {split}"]
    source_split, stamp = about["splits"][split]
    rows = open_rows(about["data"], source_split, **about["reading"])
    if rows.stamp != stamp:
        raise DataError(f"{rows.source} has changed since {path} was written. Run the batching target again.")
    rows = rows.subset(positions)
    if task != "classification":
        return rows, about["reading"] | about["annotations"]
    rows.labels, rows.classes = labels, about["classes"]
    return rows, {}
