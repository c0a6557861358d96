"""The `scan` stage: decode each image of one part once, and store numbers."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_128_digest

from trainready._engine.job import Job
from trainready._pixels.tally import Kind, merged
from trainready._sources.interface import in_batches
from trainready._sources.model import Sample, image_id
from trainready._sources.reader import image_count, read_samples
from trainready._stages.audit.measures import Entry, ScanStatus
from trainready._stages.audit.result import ScanResult
from trainready._stages.audit.tables import REPETITIVE_COLUMNS, SCAN_SCHEMA
from trainready._stages.audit.workers import Workers, reuse_freed_memory
from trainready._system.files import atomic_path
from trainready.progress import Progress

_BATCH_BYTES = 2 << 20
_BATCH_IMAGES = 512
_BYTES_IN_FLIGHT = 256 << 20
_GROUP_ROWS = 4096
_GROUP_BATCHES = 64


Columns = dict[str, Any]


def run(job: Job) -> ScanResult:
    reuse_freed_memory()
    totals: Counter[str] = Counter()
    kinds: list[Kind] = []
    settings, rendering = job.settings, job.part.location.rendering
    with (
        closing(Workers(job.threads, settings.max_image_pixels, settings.decode_timeout, rendering)) as workers,
        Progress(image_count(job.part), f"scan {job.part_name}", "images", job.console) as progress,
        atomic_path(job.output(".parquet")) as path,
        pq.ParquetWriter(
            path, SCAN_SCHEMA, compression="none", use_dictionary=REPETITIVE_COLUMNS, write_statistics=False
        ) as writer,
    ):
        waiting: list[Columns] = []
        for columns in _examined(read_samples(job.part), workers, job.threads):
            progress.advance(len(columns["row"]))
            kinds = merged([*kinds, *_named_kinds(columns)])
            waiting.append(columns)
            if len(waiting) == _GROUP_BATCHES or len(waiting) * len(columns["row"]) >= _GROUP_ROWS:
                totals.update(_write(writer, waiting))
                waiting.clear()
        if waiting:
            totals.update(_write(writer, waiting))
    print(f"{totals['valid']:,} of {totals['images']:,} images are valid; {workers.lost} workers were lost.")
    return ScanResult(
        images=totals["images"],
        sound=totals["valid"],
        bytes=totals["bytes"],
        needs_repair=totals["needs_repair"],
        kinds=kinds,
        workers_lost=workers.lost,
        provisional=totals["short_of_memory"] > 0,
    )


def _examined(samples: Iterable[Sample], workers: Workers, threads: int) -> Iterator[Columns]:
    """Each batch's columns, in order, reading only a little ahead of the workers."""
    pending: deque[tuple[Future[Columns], Columns, int]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for batch in in_batches(samples, _BATCH_BYTES, _BATCH_IMAGES):
            files, rows, items, images, names, *_ = zip(*batch, strict=True)
            sizes = [len(data) if data else 0 for data in images]
            entries: list[Entry] = list(zip(images, names, strict=True))
            for position in (position for position, data in enumerate(images) if data is None):
                entries[position] = (
                    ScanStatus(batch[position].status or "missing", batch[position].reason or ""),
                    None,
                )
            hashes = np.frombuffer(b"".join([xxh3_128_digest(data) if data else bytes(16) for data in images]), "V16")
            places = {"file": files, "row": rows, "item": items, "path": names, "bytes": sizes, "byte_hash": hashes}
            pending.append((pool.submit(workers.examine, entries), places, sum(sizes)))
            while len(pending) > 4 * threads or sum(size for _, _, size in pending) > _BYTES_IN_FLIGHT:
                future, places, _ = pending.popleft()
                yield places | future.result()
        for future, places, _ in pending:
            yield places | future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _named_kinds(columns: Columns) -> Iterator[Kind]:
    for row, kind in columns["kinds"].items():
        yield replace(kind, examples=(image_id(*(columns[name][row] for name in ("file", "row", "item"))),))


def _write(writer: pq.ParquetWriter, batches: list[Columns]) -> dict[str, int]:
    """Write one row group, and return its totals."""
    columns = {name: _joined([batch[name] for batch in batches]) for name in SCAN_SCHEMA.names}
    writer.write_batch(pa.record_batch([_array(columns[f.name], f.type) for f in SCAN_SCHEMA], schema=SCAN_SCHEMA))
    sizes = [size for size, status in zip(columns["bytes"], columns["status"], strict=True) if status == "ok"]
    totals = {name: int(np.sum(columns[name])) for name in ("needs_repair", "short_of_memory")}
    return {"images": len(columns["row"]), "valid": len(sizes), "bytes": sum(sizes), **totals}


def _joined(pieces: list[Any]) -> Any:
    return np.concatenate(pieces) if isinstance(pieces[0], np.ndarray) else list(chain.from_iterable(pieces))


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    if pa.types.is_fixed_size_binary(kind):
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.tobytes())])
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(values.ravel(), type=kind)
    return pa.array(values, kind)
