"""Saves any tf.data dataset as round-robin shards."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import tensorflow as tf

from trainready._errors import whole_number
from trainready._formats.manifests import MANIFEST
from trainready._formats.snapshot.layout import METADATA, SPEC
from trainready._formats.snapshot.records import record
from trainready._formats.snapshot.writer import write_snapshot
from trainready._system.files import PARTIAL_SUFFIX
from trainready._text.phrases import listed
from trainready.tfdata._common import DatasetExistsError, encode_spec, flat_specs, flat_tensors
from trainready.tfdata._snapshots import is_snapshot

# Fetching rows from TensorFlow one at a time would cost more than writing them.
_BATCH_BYTES = 8 * 2**20
_MOST_BATCH_ROWS = 256
_BATCH_ROWS_OF_UNKNOWN_SIZE = 16


def save(
    dataset: tf.data.Dataset,
    path: str | os.PathLike[str],
    num_shards: int = 8,
    *,
    compression: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a finite dataset so that row i is in shard i mod `num_shards`, with a manifest.

    The folder appears whole or not at all, and equal rows give equal bytes. `tf.data.Dataset.load` opens it too.

    Args:
        dataset: Its elements may be nested, ragged or sparse.
        path: A local folder that does not exist yet, or is empty.
        num_shards: It may exceed the number of rows.
        compression: "GZIP" or None.
        overwrite: Replace a saved dataset at `path`, once the new one is complete. Nothing else is ever replaced.

    Raises:
        DatasetExistsError: `path` is taken.
    """
    _check_arguments(dataset, path)
    num_shards = whole_number("num_shards", num_shards, 1)
    codec = _codec(compression)
    folder = Path(path).expanduser().resolve()
    _check_free(folder, overwrite)
    spec, dtypes = dataset.element_spec, [spec.dtype.as_datatype_enum for spec in flat_specs(dataset.element_spec)]
    work = folder.with_name(f".{folder.name}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
    new, old = work / "new", work / "old"
    try:
        write_snapshot(new, _rows(dataset), encode_spec(spec), dtypes, num_shards, codec).write(new)
        _check_free(folder, overwrite)
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(work, ignore_errors=True)


def _rows(dataset: tf.data.Dataset) -> Iterator[list[bytes]]:
    spec = dataset.element_spec

    def serialize(element: Any) -> tf.Tensor:
        return tf.stack([tf.io.serialize_tensor(tensor) for tensor in flat_tensors(spec, element)])

    # `map` spreads a plain tuple over the arguments, and passes anything else whole.
    serialized = dataset.map(lambda *element: serialize(element if type(spec) is tuple else element[0]))
    for batch in serialized.batch(_batch_rows(flat_specs(spec))).prefetch(1).as_numpy_iterator():
        yield [b"".join(map(record, row)) for row in batch.tolist()]


def _batch_rows(specs: list[tf.TensorSpec]) -> int:
    if any(spec.dtype in (tf.string, tf.variant) or not spec.shape.is_fully_defined() for spec in specs):
        return _BATCH_ROWS_OF_UNKNOWN_SIZE
    row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
    return max(min(_BATCH_BYTES // max(row_bytes, 1), _MOST_BATCH_ROWS), 1)


def _check_arguments(dataset: tf.data.Dataset, path: str | os.PathLike[str]) -> None:
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"save takes a tf.data.Dataset and then a path, and was given a {type(dataset).__name__}.")
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is not a local folder. Save to one, and copy it there.")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The dataset never ends, and would fill the disk. Save it before repeat(), or use take().")
    if not flat_specs(dataset.element_spec):
        raise ValueError("The dataset's elements hold no tensor, so there is nothing to save.")
    if any(isinstance(spec, tf.data.DatasetSpec) for spec in tf.nest.flatten(dataset.element_spec)):
        raise ValueError("The dataset's elements are datasets, which can't be stored. Use flat_map() or batch() first.")


def _codec(compression: str | None) -> Literal["GZIP"] | None:
    name = str(compression or "NONE").upper()
    if name not in ("GZIP", "NONE"):
        raise ValueError(f'compression is {compression!r}. Give "GZIP" or None.')
    return "GZIP" if name == "GZIP" else None


def _check_free(folder: Path, overwrite: bool) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not is_snapshot(folder):
        raise DatasetExistsError(f"{folder} exists, and is not a saved dataset. Give another path.")
    if not overwrite:
        raise DatasetExistsError(f"{folder} already holds a dataset. Pass overwrite=True to replace it.")
    names = (path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if not path.is_dir())
    if foreign := [name for name in names if not _is_part_of_snapshot(name)]:
        raise DatasetExistsError(
            f"Replacing {folder} would delete {listed(foreign)}, which no save wrote. Move that out first."
        )


def _is_part_of_snapshot(name: str) -> bool:
    return name in (MANIFEST, METADATA, SPEC) or bool(re.fullmatch(r"\d+/\d+\.shard/\d+\.snapshot", name))
