"""Splits that ScalarStop saved. Their pickles are never opened: TensorFlow's own files say the same."""

import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from trainready._formats.manifests import DamagedDatasetError, FormatVersionError
from trainready._formats.snapshot.layout import METADATA
from trainready.tfdata._common import ShardSelectionError
from trainready.tfdata._snapshots import Snapshot, open_snapshot

_FORMATS = (1, 2, 3)


class Split(NamedTuple):
    snapshot: Snapshot
    is_numbered: bool
    """From format 2, each row is stored as (its number, the element)."""


def is_split(folder: Path) -> bool:
    is_marked = (folder / "element_spec.pickle").is_file() or (folder.parent / "metadata.json").is_file()
    return is_marked and (folder / "tfdata" / METADATA).is_file()


def open_split(folder: Path, element_spec: Any, selects_shards: bool) -> Split:
    version, num_shards = _read_format(folder.parent / "metadata.json")
    if version == 1:
        if selects_shards:
            raise ShardSelectionError(
                f"{folder} is in ScalarStop's format 1, which has no shards to select. "
                "Load all of it, or use rank and world_size."
            )
        return Split(open_snapshot(folder / "tfdata", element_spec), False)
    if version == 2:
        warnings.warn(
            f"{folder} is in ScalarStop's format 2, which ScalarStop itself read in another order, one that depended "
            "on the machine's CPU count. The rows come here in the order in which they were saved.",
            stacklevel=3,
        )
    numbered_spec = None if element_spec is None else (tf.TensorSpec((), tf.int64), element_spec)
    return Split(open_snapshot(folder / "tfdata", numbered_spec, num_shards), True)


def _read_format(path: Path) -> tuple[int, int]:
    try:
        metadata = json.loads(path.read_bytes())
        # Format 1 is older than both keys.
        version, num_shards = metadata.get("save_load_version", 1), int(metadata.get("num_shards", 1))
    except (FileNotFoundError, ValueError, AttributeError, TypeError) as error:
        raise DamagedDatasetError(
            f"{path}, which gives ScalarStop's format and number of shards, is "
            f"{'damaged' if path.exists() else 'missing'}. Copy it from beside the original split."
        ) from error
    if version not in _FORMATS:
        raise FormatVersionError(
            f"{path} has ScalarStop's unknown format version {version!r}, and only 1, 2 and 3 can be read. "
            "Load it with ScalarStop, and save it with trainready.tfdata.save."
        )
    return version, num_shards
