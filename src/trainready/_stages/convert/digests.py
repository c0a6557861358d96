"""Gives each row of a table a 64-bit digest of its values, whatever their layout in memory."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from trainready._sources.arrow_types import is_binary, is_list, is_text

_ROWS_AT_ONCE = 2**16


def row_digests(columns: Iterable[pa.Array | pa.ChunkedArray], rows: int) -> np.ndarray:
    """One digest for each row of all these columns together."""
    digests = np.zeros(rows, np.uint64)
    for column in columns:
        for start in range(0, rows, _ROWS_AT_ONCE):
            piece = column.slice(start, _ROWS_AT_ONCE)
            values = _digests(piece.combine_chunks() if isinstance(piece, pa.ChunkedArray) else piece)
            digests[start : start + len(piece)] = mix(digests[start : start + len(piece)], values)
    return digests


def mix(first: np.ndarray, second: np.ndarray | int) -> np.ndarray:
    """Combine two digests with SplitMix64's finaliser, which is the same in every release of NumPy."""
    mixed = first * np.uint64(0x9E3779B97F4A7C15) + np.asarray(second, np.uint64) + np.uint64(1)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    result: np.ndarray = mixed ^ mixed >> np.uint64(31)
    return result


def _digests(array: pa.Array) -> np.ndarray:
    kind, rows = array.type, len(array)
    if array.null_count == rows:
        return np.zeros(rows, np.uint64)
    if pa.types.is_struct(kind):
        values = row_digests(array.flatten(), rows)
    elif is_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        ends = np.cumsum(lengths)
        positions = (np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)).astype(np.uint64)
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix(_digests(array.flatten()), positions))])
        values = sums[ends] - sums[ends - lengths]
    elif is_binary(kind) or is_text(kind):
        contents = array.cast(pa.large_binary()).to_pylist()
        values = np.fromiter((xxh3_64_intdigest(content or b"") for content in contents), np.uint64, rows)
    else:
        array = array.cast(pa.uint8()) if pa.types.is_boolean(kind) else array
        width = array.type.byte_width
        words = np.frombuffer(array.buffers()[1], f"u{min(width, 8)}", rows * max(width // 8, 1), array.offset * width)
        values = np.zeros(rows, np.uint64)
        for word in words.reshape(rows, -1).T:
            values = mix(values, word)
    return np.where(array.is_valid().to_numpy(zero_copy_only=False), mix(values, 1), np.uint64(0))
