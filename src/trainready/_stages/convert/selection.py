"""Decides what becomes of each image, before any of them is read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._engine.job import Job
from trainready._sources.labels import UNLABELLED, Labels
from trainready._sources.model import image_id
from trainready._stages.audit.tables import read_scan
from trainready._stages.convert.drops import flagged_drops
from trainready._stages.convert.tables import SELECTION_SCHEMA, read_repairs, selection_path

_SCANNED = ("file", "row", "item", "status", "reason", "needs_repair", "bytes", "width", "height")


def write_selection(job: Job, labels: Labels) -> None:
    drop = job.settings.drop
    drops = flagged_drops(job.layout.images_table, drop, job.dataset.train_split) if drop else None
    start = 0
    with pa.ipc.new_file(str(selection_path(job)), SELECTION_SCHEMA) as writer:
        for part in job.plan.parts:
            scan = read_scan(job, part.name, _SCANNED)
            columns = {
                "id": _ids(scan),
                **_labels(scan, labels),
                **_reasons(scan, None if drops is None else drops.slice(start, len(scan))),
                **_as_converted(scan, read_repairs(job, part.name) if job.settings.formats else None),
            }
            table = pa.table(columns).select(SELECTION_SCHEMA.names).cast(SELECTION_SCHEMA)
            writer.write(pa.record_batch([column.combine_chunks() for column in table.columns], SELECTION_SCHEMA))
            start += len(scan)


def _ids(scan: pa.Table) -> pa.Array:
    places = (scan[name].to_pylist() for name in ("file", "row", "item"))
    return pa.array(list(map(image_id, *places)), pa.large_string())


def _labels(scan: pa.Table, labels: Labels) -> dict[str, np.ndarray]:
    given = labels.lookup(scan["file"].combine_chunks(), scan["row"].to_numpy())
    is_out_of_range = (given < UNLABELLED) | (given >= len(labels.classes))
    return {"label": np.where(is_out_of_range, UNLABELLED, given), "label_was_out_of_range": is_out_of_range}


def _reasons(scan: pa.Table, drops: pa.Table | None) -> dict[str, pa.ChunkedArray]:
    is_ok, nothing = pc.equal(scan["status"], "ok"), pa.scalar(None, pa.string())
    return {
        "reason": pc.if_else(is_ok, nothing if drops is None else drops["reason"], scan["status"]),
        "detail": pc.if_else(is_ok, nothing if drops is None else drops["detail"], scan["reason"]),
    }


def _as_converted(scan: pa.Table, repairs: pa.Table | None) -> dict[str, np.ndarray]:
    columns = {name: scan[name].fill_null(0).to_numpy().copy() for name in ("bytes", "width", "height")}
    columns |= {name: np.zeros(len(scan), bool) for name in ("repaired", "resized")}
    if repairs is not None:
        positions = repairs["position"].to_numpy()
        for name in ("bytes", "width", "height", "resized"):
            columns[name][positions] = repairs[name].to_numpy()
        columns["repaired"][positions] = scan["needs_repair"].to_numpy()[positions]
    return columns
