"""The `scan_annotations` stage: keeps one part's annotations as a table, with numbers in the place of each mask."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.columns import OTHER_GEOMETRY, AnnotationColumns, find_columns
from trainready._annotations.conventions import AnnotatedRows
from trainready._annotations.leaves import values_at, with_values
from trainready._annotations.masks import measure_mask, open_mask, own_turn
from trainready._annotations.moving import Photos
from trainready._engine.job import Job
from trainready._engine.records import StageResult
from trainready._engine.run import Run
from trainready._pixels.decode import UnreadableImage
from trainready._sources.arrow_types import conform
from trainready._sources.reader import carried_columns, read_batches
from trainready._system.threads import map_in_threads
from trainready.progress import Progress

_INTEGERS = pa.list_(pa.int64())
_MASK = pa.struct(
    {
        "column": pa.int64(),  # A position among the columns of masks.
        "fault": pa.string(),  # Why it can't be read. The rest is then null.
        "size": _INTEGERS,
        "orientation": pa.int64(),
        "values": _INTEGERS,
        "pixels": _INTEGERS,
        "inner_pixels": _INTEGERS,
        "extent": pa.list_(pa.float64()),
    }
)
# A slash and a space set these apart from any column of the source's.
_OWN = pa.schema({"/ id": pa.string(), "/ photo": _INTEGERS, "/ masks": pa.list_(_MASK)})
_RUN_ROWS = 4096


class MeasuredRows(NamedTuple):
    split: str
    first: int
    """The position of the first among all of the dataset's images."""
    ids: list[str]
    rows: AnnotatedRows
    masks: list[list[dict[str, Any]]]


def run(job: Job) -> StageResult:
    carried = carried_columns(job.dataset)
    columns = find_columns(carried, roles=job.settings.column_roles)
    schema = pa.schema([carried.schema.field(name) for name in columns.names])
    stored = pa.schema([*_OWN, *schema], {"trainready_format_version": "1"})
    with (
        pa.ipc.new_file(str(job.output(".arrow")), stored) as writer,
        Progress(job.share.rows, f"scan_annotations {job.part_name}", "rows", job.console) as progress,
    ):
        for samples, other in read_batches(job.part, other_columns=True):
            table = conform(other, schema, len(samples))
            masks: list[list[dict[str, Any]]] = [[] for _ in samples]
            for number, leaf in enumerate(columns.masks):
                found = values_at(table, leaf)
                is_named = _has_path(table, leaf, len(found.rows))
                measured = map_in_threads(_measure, found.values.to_pylist(), job.threads)
                for row, figures, is_expected in zip(found.rows, measured, is_named, strict=True):
                    if figures or is_expected:
                        masks[row].append({"column": number, **(figures or {"fault": "its file can't be read"})})
                table = with_values(table, leaf, pa.nulls(len(found.rows), found.values.type))
            photos = np.column_stack(Photos.of([sample.data for sample in samples]))
            own = pa.table([[sample.id for sample in samples], list(photos), masks], schema=_OWN)
            writer.write(pa.Table.from_arrays([*own.columns, *table.columns], schema=stored))
            progress.advance(len(samples))
    return StageResult()


def measured_rows(run: Run) -> Iterator[MeasuredRows]:
    """Every part's table, in source order and a few thousand rows at a time."""
    first = 0
    for part in run.plan.jobs["scan_annotations"]:
        whole = pa.ipc.open_file(pa.memory_map(str(run.side_file("scan_annotations", ".arrow", part.name)))).read_all()
        for start, end in pairwise([*range(0, len(whole), _RUN_ROWS), len(whole)]):
            table = whole.slice(start, end - start).combine_chunks()
            ids, photos, masks = (table[name].to_pylist() for name in _OWN.names)
            facts = np.array(photos)
            first_masks: list[dict[str, Any]] = [
                each[0] if each and not each[0]["column"] and each[0]["size"] else {} for each in masks
            ]
            sizes = np.array([mask.get("size", (0, 0)) for mask in first_masks])
            extents = np.array([mask.get("extent", [np.nan] * 4) for mask in first_masks])
            rows = AnnotatedRows(table.drop_columns(_OWN.names), Photos(facts[:, :2], facts[:, 2]), sizes, extents)
            yield MeasuredRows(part.split, first, ids, rows, masks)
            first += len(table)


def without_false_masks(columns: AnnotationColumns, true: set[int]) -> AnnotationColumns:
    """`true` are positions among the masks. The other columns hold arrays, photos or paths, which can't be moved."""
    false = [leaf for number, leaf in enumerate(columns.masks) if number not in true]
    whole = [leaf[0] for leaf in false if leaf[1:] in ((), ("bytes",))]
    # A whole column is named alone, so that a cell counts whether it has bytes or only a path.
    others = [leaf[:1] if leaf[0] in whole else leaf for leaf in false]
    return columns.model_copy(
        update={
            "masks": tuple(leaf for leaf in columns.masks if leaf not in false),
            "not_understood": (*columns.not_understood, *others),
            "roles": columns.roles | dict.fromkeys(whole, OTHER_GEOMETRY),
        }
    )


def _has_path(table: pa.Table, leaf: tuple[str, ...], count: int) -> np.ndarray:
    kind = table.schema.field(leaf[0]).type
    if leaf[1:] != ("bytes",) or not pa.types.is_struct(kind) or "path" not in kind.names:
        return np.zeros(count, bool)
    return values_at(table, (leaf[0], "path")).values.is_valid().to_numpy(zero_copy_only=False)


def _measure(data: bytes | None) -> dict[str, Any] | None:
    if data is None:
        return None
    try:
        mask = open_mask(data)
    except UnreadableImage as error:
        return {"fault": str(error)}
    return {"size": mask.size, "orientation": own_turn(mask), **measure_mask(mask)._asdict()}
