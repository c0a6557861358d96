"""The order in which a split is stored, where its files may end, and putting rows into that order through the disk."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

BUCKET_BYTES = 64 * 2**20
BLOCK_BYTES = 384 * 2**20
"""The most that a block weighs. None that was cut weighs less than a third of this."""

# So that a million tiny images are not one file.
_ROW_WEIGHT = 4096
# Nor may a file of resized images stand for a source that takes one job hours to read.
_MOST_SHRINKAGE = 8


def shuffle_keys(rows: int, seed: int) -> np.ndarray:
    """Rows are stored in the order of these. A permutation from NumPy could differ in its next release."""
    salt = f"{seed}:".encode()
    return np.fromiter((xxhash.xxh3_64_intdigest(b"%b%d" % (salt, row)) for row in range(rows)), np.uint64, rows)


def streamed_order(marks: np.ndarray, is_stored: np.ndarray, is_gap: np.ndarray) -> np.ndarray:
    """The stored rows, shuffled by their marks, for a format whose reader can't shuffle.

    The last rows fill the gaps that edits left, so that no other row moves to another file.
    """
    rows = np.flatnonzero(is_stored | is_gap)
    rows = rows[np.argsort(marks[rows], kind="stable")]
    order, tail = np.split(rows, [is_stored.sum()])
    order[~is_stored[order]] = tail[is_stored[tail]]
    return order


def weights(stored_bytes: np.ndarray, source_bytes: np.ndarray) -> np.ndarray:
    """The work of writing each row, in bytes."""
    work: np.ndarray = np.maximum(stored_bytes, source_bytes // _MOST_SHRINKAGE) + _ROW_WEIGHT
    return work


def cut_blocks(weights: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Number the rows' blocks: runs of about 256 MiB, each of which becomes one clean file.

    A run that is too heavy is cut in its middle third, at the row with the least mark. The marks are digests of the
    ids, so an image that is added to the source seldom moves an edge.
    """
    totals = np.concatenate([[0], np.cumsum(weights)])
    starts_block = np.zeros(len(weights), np.int32)
    pending = [(0, len(weights))]
    while pending:
        start, end = pending.pop()
        weight = totals[end] - totals[start]
        if weight > BLOCK_BYTES and end - start > 1:
            thirds = np.searchsorted(totals, totals[start] + weight * np.array([1, 2]) // 3)
            low, high = np.clip(thirds, start + 1, end - 1)
            cut = int(low + np.argmin(marks[low : high + 1]))
            starts_block[cut] = 1
            pending += [(start, cut), (cut, end)]
    return np.cumsum(starts_block, dtype=np.int32)


def reorder(
    tables: Iterable[pa.Table], order: np.ndarray, sizes: np.ndarray, scratch: Path, bucket_bytes: int = BUCKET_BYTES
) -> Iterator[pa.Table]:
    """Give the rows in `order`, holding a few buckets' worth of them at a time. `sizes` are their bytes, roughly."""
    places = np.argsort(order)
    buckets = ((np.cumsum(sizes[order]) - sizes[order]) // bucket_bytes)[places]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        start, schema = 0, None
        for table in gathered(tables, bucket_bytes):
            schema, of_rows = table.schema, buckets[start : start + len(table)]
            for bucket, rows in rows_by_bucket(of_rows):
                with open(Path(folder, str(bucket)), "ab") as file:
                    for batch in table.take(rows).to_batches():
                        file.write(batch.serialize())
            start += len(table)
        for bucket, rows in rows_by_bucket(buckets):
            path = Path(folder, str(bucket))
            with pa.OSFile(str(path)) as file:
                batches = [
                    pa.ipc.read_record_batch(message, schema) for message in pa.ipc.MessageReader.open_stream(file)
                ]
            path.unlink()
            yield pa.Table.from_batches(batches).take(np.argsort(places[rows]))


def gathered(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Larger tables mean fewer, longer writes to each bucket."""
    held: list[pa.Table] = []
    held_bytes = 0
    for table in tables:
        held.append(table)
        held_bytes += table.nbytes
        if held_bytes >= size:
            whole, held, held_bytes = pa.concat_tables(held).combine_chunks(), [], 0
            yield whole
    if held:
        yield pa.concat_tables(held).combine_chunks()


def rows_by_bucket(buckets: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    rows = np.argsort(buckets, kind="stable")
    names, starts = np.unique(buckets[rows], return_index=True)
    return zip(names.tolist(), np.split(rows, starts[1:]), strict=False)
