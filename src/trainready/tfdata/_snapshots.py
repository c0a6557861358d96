"""Opens a snapshot's folder: finds its shards, and checks them before TensorFlow can pass over a loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from trainready._formats.manifests import MANIFEST, DamagedDatasetError, FormatVersionError
from trainready._formats.snapshot import protos
from trainready._formats.snapshot.layout import (
    METADATA,
    RUN_ID,
    SPEC,
    SnapshotManifest,
    allow_open_shards,
    rows_in_turn,
    shard_file,
)
from trainready._formats.snapshot.records import compression_of, count_records
from trainready._text.phrases import counted, listed
from trainready.tfdata._common import flat_specs, read_spec

# Counting costs a read for each record. Past this many, a loss shows at the end of the first epoch instead.
_MOST_RECORDS_COUNTED = 200_000
# Handing a smaller row from one thread to another costs more than reading it.
_ROW_BYTES_WORTH_A_THREAD = 8 * 2**10
_GZIP_RATIO = 4


@dataclass(frozen=True)
class Snapshot(ABC):
    """Its shards are read in turn, a row from each."""

    folder: Path
    element_spec: Any
    compression: str | None
    files: Sequence[str]
    rows: int
    is_round_robin: bool
    """Whether row i is known to be in shard i mod their number."""

    @abstractmethod
    def checked_rows(self, shards: Sequence[int]) -> int:
        """The rows of these shards. Raises DamagedDatasetError if some are lost."""

    def row_bytes(self, shards: Sequence[int]) -> float:
        """A rough mean for a row in memory, from these shards' files alone."""
        files = [self.folder / self.files[shard] for shard in shards]
        size = sum(file.stat().st_size for file in files if file.exists()) * (_GZIP_RATIO if self.compression else 1)
        return size * len(self.files) / max(self.rows * len(shards), 1)

    def read(self, shards: Sequence[int]) -> tf.data.Dataset:
        allow_open_shards(len(shards))
        folders = tf.constant([str((self.folder / self.files[shard]).parent) for shard in shards], tf.string)
        in_threads = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": True}
        options = in_threads if self.row_bytes(shards) >= _ROW_BYTES_WORTH_A_THREAD else {}
        # One shard goes this way too: a reader made outside a function breaks when the graph is optimised.
        return tf.data.Dataset.from_tensor_slices(folders).interleave(self._read_shard, max(len(shards), 1), **options)

    def _read_shard(self, shard_folder: tf.Tensor) -> tf.data.Dataset:
        # `Dataset.load` globs its path, and so finds no rows under a name like run[1]. This op takes it as it is.
        specs = flat_specs(self.element_spec)
        variant = tf.raw_ops.SnapshotDatasetReader(
            shard_dir=shard_folder,
            start_index=tf.constant(0, tf.int64),
            output_types=[spec.dtype for spec in specs],
            output_shapes=[spec.shape for spec in specs],
            version=protos.SNAPSHOT_VERSION,
            compression=self.compression or "",
        )
        return tf.data.experimental.from_variant(variant, self.element_spec)


@dataclass(frozen=True)
class ListedSnapshot(Snapshot):
    """One that trainready wrote, with a manifest."""

    manifest: SnapshotManifest

    def checked_rows(self, shards: Sequence[int]) -> int:
        chosen = [self.manifest.shards[shard] for shard in shards]
        _refuse(self.folder, [(shard.path, shard.size_fault(self.folder)) for shard in chosen])
        return sum(shard.rows for shard in chosen)


@dataclass(frozen=True)
class PlainSnapshot(Snapshot):
    """One that `Dataset.save` wrote, which records only the total of its rows."""

    def checked_rows(self, shards: Sequence[int]) -> int:
        is_whole = len(shards) == len(self.files)
        is_quick = not self.compression and self.rows * len(flat_specs(self.element_spec)) <= _MOST_RECORDS_COUNTED
        if self.is_round_robin:
            expected = {shard: rows_in_turn(self.rows, len(self.files), shard) for shard in shards}
            self._refuse([(shard, self._fault(shard, rows, is_quick)) for shard, rows in expected.items() if rows])
            return sum(expected.values())
        self._refuse([(shard, self._fault(shard, None, False)) for shard in shards])
        if is_whole and not is_quick:
            return self.rows
        counts = {shard: self._count(shard) for shard in shards}
        self._refuse([(shard, "is cut short") for shard, rows in counts.items() if rows is None])
        found = sum(rows or 0 for rows in counts.values())
        if is_whole and found != self.rows:
            raise DamagedDatasetError(
                f"{self.folder} was saved with {counted(self.rows, 'row')}, and its shards hold {found:,}: "
                "a shard is missing or cut short. Restore it from a copy, or save it again."
            )
        return found

    def _refuse(self, faults: Sequence[tuple[int, str | None]]) -> None:
        _refuse(self.folder, [(self.files[shard], fault) for shard, fault in faults])

    def _fault(self, shard: int, rows: int | None, count: bool) -> str | None:
        path = self.folder / self.files[shard]
        if not path.is_file():
            return "is missing"
        if rows and not path.stat().st_size:
            return "is empty"
        if rows and count and self._count(shard) != rows:
            return f"is cut short: it should hold {counted(rows, 'row')}"
        return None

    def _count(self, shard: int) -> int | None:
        if self.compression:
            try:
                return int(self.read([shard]).reduce(tf.constant(0, tf.int64), lambda count, _: count + 1))
            except tf.errors.DataLossError:
                return None
        records = count_records(self.folder / self.files[shard])
        rows, rest = divmod(records or 0, len(flat_specs(self.element_spec)))
        return None if records is None or rest else rows


def is_snapshot(folder: Path) -> bool:
    return (folder / METADATA).is_file() or SnapshotManifest.is_in(folder)


def open_snapshot(folder: Path, element_spec: Any, round_robin_shards: int | None = None) -> Snapshot:
    """`round_robin_shards` is for a snapshot with no manifest whose writer is known to have spread rows round-robin."""
    if not (SnapshotManifest.is_in(folder) or ((folder / MANIFEST).exists() and (folder / RUN_ID).is_dir())):
        return _open_plain(folder, element_spec, round_robin_shards)
    manifest = SnapshotManifest.read(folder)
    used = {METADATA, SPEC} if element_spec is None else {METADATA}
    if element_spec is None:
        element_spec = read_spec(folder / SPEC)
    # `Dataset.save` over this folder would leave our shards and manifest in place, with the old rows.
    _refuse(folder, [(file.path, file.fault(folder)) for file in manifest.files if file.path in used])
    _check_fit(element_spec, _read_metadata(folder), folder)
    files = [shard.path for shard in manifest.shards]
    return ListedSnapshot(folder, element_spec, manifest.compression, files, manifest.rows, True, manifest)


def _open_plain(folder: Path, element_spec: Any, round_robin_shards: int | None) -> Snapshot:
    metadata = _read_metadata(folder)
    if element_spec is None:
        element_spec = read_spec(folder / SPEC)
    _check_fit(element_spec, metadata, folder)
    run = folder / metadata.run_id
    if round_robin_shards is not None:
        numbers: Sequence[int] = range(round_robin_shards)
    else:
        found = run.iterdir() if run.is_dir() else ()
        numbers = sorted(int(path.stem) for path in found if path.suffix == ".shard" and path.stem.isdecimal())
    files = [shard_file(metadata.run_id, number) for number in numbers]
    if metadata.rows and not files:
        raise DamagedDatasetError(f"The shards in {run} are missing. Restore them from a copy, or save it again.")
    filled = (folder / name for name in files if (folder / name).is_file() and (folder / name).stat().st_size)
    compression = next(map(compression_of, filled), None)
    return PlainSnapshot(folder, element_spec, compression, files, metadata.rows, round_robin_shards is not None)


def _refuse(folder: Path, faults: Sequence[tuple[str, str | None]]) -> None:
    if found := [f"{folder / name} {fault}" for name, fault in faults if fault]:
        raise DamagedDatasetError(
            f"{listed(found, 3)}. Restore it from a copy, or write the dataset again: "
            "in a results folder, delete the file and run the workflow."
        )


def _read_metadata(folder: Path) -> protos.Metadata:
    path = folder / METADATA
    try:
        metadata = protos.parse_metadata(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        state = "is not the metadata of `Dataset.save`" if path.exists() else "is missing"
        raise DamagedDatasetError(f"{path} {state}. Restore it from a copy, or save the dataset again.") from error
    if metadata.version != protos.SNAPSHOT_VERSION:
        raise FormatVersionError(
            f"{path} has the unknown format version {metadata.version}, and only version {protos.SNAPSHOT_VERSION} "
            "can be read. Load it with the TensorFlow that wrote it, and save it again."
        )
    if not metadata.finalized:
        raise DamagedDatasetError(f"The save to {folder} never finished. Wait for it, or save the dataset again.")
    return metadata


def _check_fit(element_spec: Any, metadata: protos.Metadata, folder: Path) -> None:
    """With too few or too many components, TensorFlow would regroup the records into wrong rows."""
    given, stored = [spec.dtype for spec in flat_specs(element_spec)], list(map(tf.as_dtype, metadata.dtypes))
    if given != stored:
        raise ValueError(
            f"element_spec has the components {[dtype.name for dtype in given]}, and {folder} holds "
            f"{[dtype.name for dtype in stored]}. Give the spec that it was saved with, or none."
        )
