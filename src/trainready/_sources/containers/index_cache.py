"""Keeps each container's index in the cache folder, so that only the first launch reads the container through."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from trainready._sources.cache import CacheError, digest, ensure_file
from trainready._sources.containers.streams import Unusable, Window, fingerprint
from trainready._system.files import CACHE_VARIABLE, cache_folder
from trainready.progress import Progress

_VERSION = 1
"""Raise it with any change in what an index holds."""
_KEEP_FROM_BYTES = 256 << 10
_THREADS = 4

Item = TypeVar("Item")
Result = TypeVar("Result")


class Index(NamedTuple):
    table: pa.Table
    """A row for each member or record."""
    facts: dict[str, Any]
    """What is known of the whole, as JSON can hold it."""


def kept_index(
    path: str, window: Window, purpose: str, build: Callable[[], Index], columns: Sequence[str] | None = None
) -> Index:
    """The index of the file at `path`, which is open as `window`: from the cache, or else from `build`.

    The table may be limited to `columns`.
    """
    if window.size < _KEEP_FROM_BYTES:
        return build()
    kept = cache_path("indexes", path, window, purpose)
    with (
        suppress(OSError, pa.ArrowException, KeyError, ValueError),
        pq.ParquetFile(pa.OSFile(str(kept)), page_checksum_verification=True) as file,
    ):
        wanted = None if columns is None else [name for name in columns if name in file.schema_arrow.names]
        return Index(file.read(wanted, use_threads=False), json.loads(file.metadata.metadata[b"facts"]))
    index = build()

    def write(stream: BinaryIO) -> None:
        table = index.table.replace_schema_metadata({"facts": json.dumps(index.facts)})
        pq.write_table(table, stream, compression="zstd", write_statistics=False, write_page_checksum=True)

    try:
        ensure_file(kept, 0, lambda _: False, write, f"Set {CACHE_VARIABLE}, or every job indexes the data again.")
    except CacheError as error:
        _say_once(str(error))
    return index


def cache_path(folder: str, path: str, window: Window, purpose: object) -> Path:
    """Where something that is made from a file is kept. The place changes with the file."""
    state = digest(_VERSION, os.fstat(window.descriptor).st_mtime_ns // 10**9, fingerprint(window))
    return cache_folder() / folder / f"{digest(os.path.realpath(path), purpose)}.{state}.kept"


def index_each(items: Sequence[Item], index: Callable[[Item], Result]) -> tuple[list[Result], list[str]]:
    """What `index` gives for each usable file, in order, and a sentence for each of the others."""
    results, problems = [], []
    # Threads hide the waits of a network file system, and decompress side by side.
    pool = ThreadPoolExecutor(_THREADS)
    progress = Progress(len(items), "Indexing", "files")
    try:
        for future in [pool.submit(index, item) for item in items]:
            try:
                results.append(future.result())
            except Unusable as error:
                problems.append(str(error))
            progress.advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        progress.close()
    return results, problems


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)
