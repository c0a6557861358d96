"""flagged.csv: the images worth a look."""

from collections.abc import Iterator
from pathlib import Path

from trainready._stages.audit.result import AuditResult
from trainready._text.tables import write_csv

_COLUMNS = ("id", "split", "file", "row", "label", "status", "flags", "reason", "duplicate_group", "width", "height")
_HEADER = (*_COLUMNS[:5], "class", *_COLUMNS[5:])


def write_flagged(images_table: Path, audit: AuditResult, path: Path) -> None:
    """A row for each image that is not `ok`, or has a flag that is not normal for the dataset, in source order."""
    normal = set(audit.normal_flags)
    is_clean = all(split.status["ok"] == split.images and normal.issuperset(split.flags) for split in audit.splits)
    write_csv(path, _HEADER, () if is_clean else _rows(images_table, audit))


def _rows(images_table: Path, audit: AuditResult) -> Iterator[list[object]]:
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
            rows = zip(*(chosen[name].to_pylist() for name in _COLUMNS), strict=True)
            for *place, label, status, flags, reason, group, width, height in rows:
                name = audit.classes[label] if 0 <= label < len(audit.classes) else None
                yield [*place, label, name, status, " ".join(flags), reason, group, width, height]
