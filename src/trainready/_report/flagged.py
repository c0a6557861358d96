"""flagged.csv: the images worth a look."""

from collections.abc import Iterator
from pathlib import Path

from trainready._stages.audit.result import AuditResult
from trainready._text.tables import write_csv

_COLUMNS = (
    *("id", "split", "file", "row", "label", "class", "status", "flags", "reason"),
    *("duplicate_group", "width", "height", "path"),
)


def write_flagged(images_table: Path, audit: AuditResult, path: Path) -> None:
    """A row for each image that is not `ok`, or has a flag that is not normal for the dataset, in source order."""
    normal = set(audit.normal_flags)
    is_clean = all(split.status["ok"] == split.images and normal.issuperset(split.flags) for split in audit.splits)
    write_csv(path, _COLUMNS, () if is_clean else _rows(images_table, audit))


def _rows(images_table: Path, audit: AuditResult) -> Iterator[tuple[object, ...]]:
    # Importing these is most of the time that a small dataset's report takes.
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    normal = pa.array(audit.normal_flags, pa.string())
    with pq.ParquetFile(images_table) as file:
        for batch in file.iter_batches(columns=list(_COLUMNS), use_threads=False):
            is_fault = pc.invert(pc.is_in(pc.list_flatten(batch["flags"]), normal))
            flagged = pc.list_parent_indices(batch["flags"]).filter(is_fault)
            unreadable = pc.indices_nonzero(pc.not_equal(batch["status"], "ok"))
            chosen = batch.take(pa.array(sorted({*flagged.to_pylist(), *unreadable.to_pylist()}), pa.int64()))
            columns = {name: chosen[name] for name in _COLUMNS} | {"flags": pc.binary_join(chosen["flags"], " ")}
            yield from zip(*(column.to_pylist() for column in columns.values()), strict=True)
