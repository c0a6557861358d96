"""Writes a snapshot that `tf.data.Dataset.load` opens, as round-robin shards."""

import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Literal

from trainready._formats.manifests import Shard, StoredFile, checksum_text, new_checksum, stored_file
from trainready._formats.snapshot import protos
from trainready._formats.snapshot.layout import METADATA, RUN_ID, SPEC, SnapshotManifest, allow_open_shards, shard_file

_GZIP_LEVEL = 3
_GZIP_FRAMING = 16 + zlib.MAX_WBITS
_BUFFER_BYTES = 2**16


def write_snapshot(
    folder: Path,
    batches: Iterable[Sequence[bytes]],
    spec: bytes,
    dtypes: Sequence[int],
    num_shards: int,
    compression: Literal["GZIP"] | None = None,
    threads: int = 1,
) -> SnapshotManifest:
    """Write batches of rows, each row being the records of its components, and return the manifest to store."""
    allow_open_shards(num_shards)
    rows = 0
    with ExitStack() as stack:
        shards = []
        for name in (shard_file(RUN_ID, index) for index in range(num_shards)):
            (folder / name).parent.mkdir(parents=True)
            file = stack.enter_context(open(folder / name, "xb", buffering=_BUFFER_BYTES))
            shards.append(ShardWriter(name, file, compression))
        # Threads pay only for compression: the rest is copying.
        each = stack.enter_context(ThreadPoolExecutor(threads)).map if compression else map
        for batch in batches:
            turns = range(min(num_shards, len(batch)))
            takers = [shards[(rows + turn) % num_shards] for turn in turns]
            list(each(ShardWriter.write, takers, [batch[turn::num_shards] for turn in turns]))
            rows += len(batch)
        written = [shard.finish() for shard in shards]
    files = write_description(folder, spec, dtypes, rows)
    return SnapshotManifest(rows=rows, compression=compression, shards=written, files=files)


def write_description(folder: Path, spec: bytes, dtypes: Sequence[int], rows: int) -> list[StoredFile]:
    """Write the two files that TensorFlow reads before the shards."""
    (folder / SPEC).write_bytes(spec)
    (folder / METADATA).write_bytes(protos.metadata(RUN_ID, dtypes, rows))
    return [stored_file(folder, name) for name in (METADATA, SPEC)]


class ShardWriter:
    """Appends rows to one open shard."""

    def __init__(self, name: str, file: BinaryIO, compression: str | None) -> None:
        self._name = name
        self._file = file
        self._compressor = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_FRAMING) if compression else None
        self._checksum = new_checksum()
        self._rows = 0

    def write(self, rows: Sequence[bytes]) -> None:
        data = b"".join(rows)
        self._put(self._compressor.compress(data) if self._compressor else data)
        self._rows += len(rows)

    def finish(self) -> Shard:
        if self._compressor:
            self._put(self._compressor.flush())
        return Shard(path=self._name, rows=self._rows, bytes=self._file.tell(), checksum=checksum_text(self._checksum))

    def _put(self, data: bytes) -> None:
        self._checksum.update(data)
        self._file.write(data)
