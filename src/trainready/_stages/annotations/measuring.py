"""The `scan_annotations` stage: keeps one part's annotations as a table, with numbers in the place of each mask."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.boxes import read_boxes
from trainready._annotations.columns import OTHER_GEOMETRY, AnnotationColumns, MaskForm, find_columns
from trainready._annotations.conventions import AnnotatedRows
from trainready._annotations.leaves import Leaf, leaves_of, values_at, with_values
from trainready._annotations.masks import measure_mask, open_mask, own_rotation, values_in_form
from trainready._annotations.photos import Photos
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
        "colours": _INTEGERS,
        "pixels": _INTEGERS,
        "inner_pixels": _INTEGERS,
        "extent": pa.list_(pa.float64()),
        "digest": pa.uint64(),
    }
)
# A slash and a space set these apart from any column of the source's.
_OWN = pa.schema({"/ id": pa.string(), "/ photo": _INTEGERS, "/ masks": pa.list_(_MASK)})
_RUN_ROWS = 4096
_RUN_BYTES = 4 * 2**20


class ScanResult(StageResult):
    lists: list[tuple[Leaf, int]] = []
    """For each other field that holds lists: the rows where it has an item for each box, less those where not."""


class MeasuredRows(NamedTuple):
    split: str
    first: int
    """The position of the first among all of the dataset's images."""
    ids: list[str]
    rows: AnnotatedRows
    masks: list[list[dict[str, Any]]]


def run(job: Job) -> ScanResult:
    carried = carried_columns(job.dataset)
    columns = find_columns(carried, roles=job.settings.column_roles)
    schema = pa.schema([carried.schema.field(name) for name in columns.names])
    stored = pa.schema([*_OWN, *schema], {"trainready_format_version": "2"})
    lists = dict.fromkeys(_other_lists(carried.schema, columns), 0)
    with (
        pa.ipc.new_file(str(job.output(".arrow")), stored) as writer,
        Progress(job.share.rows, f"scan_annotations {job.part_name}", "rows", job.console) as progress,
    ):
        for samples, other in read_batches(job.part, other_columns=True):
            table = conform(other, schema, len(samples))
            if lists and columns.boxes and other is not None:
                counts = np.bincount(read_boxes(table, columns.boxes).rows, minlength=len(table))
                for leaf in (leaf for leaf in lists if leaf[0] in other.column_names):
                    whole = conform(other, pa.schema([carried.schema.field(leaf[0])]), len(samples))
                    own = np.bincount(values_at(whole, leaf, max(columns.boxes.depth, 1)).rows, minlength=len(table))
                    lists[leaf] += int(np.where(own == counts, 1, -1)[own > 0].sum())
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
            facts = pa.table([[sample.id for sample in samples], list(photos), masks], schema=_OWN)
            table = pa.Table.from_arrays([*facts.columns, *table.columns], schema=stored)
            writer.write_table(table, max(len(table) * _RUN_BYTES // max(table.nbytes, 1), 1))
            progress.advance(len(samples))
    return ScanResult(lists=list(lists.items()))


def measured_rows(run: Run, forms: Sequence[MaskForm] = ()) -> Iterator[MeasuredRows]:
    """Every part's table, in source order and in runs of bounded size. With `forms`, the masks' values are in those."""
    first = 0
    for part in run.plan.jobs["scan_annotations"]:
        for table in _runs(str(run.side_file("scan_annotations", ".arrow", part.name))):
            ids, photos, masks = (table[name].to_pylist() for name in _OWN.names)
            for mask in (mask for own in masks for mask in own if forms and not mask["fault"]):
                mask["values"] = values_in_form(mask["values"], mask["colours"], forms[mask["column"]])
            facts = np.array(photos)
            first_masks: list[dict[str, Any]] = [
                each[0] if each and not each[0]["column"] and each[0]["size"] else {} for each in masks
            ]
            sizes = np.array([mask.get("size", (0, 0)) for mask in first_masks])
            extents = np.array([mask.get("extent", [np.nan] * 4) for mask in first_masks])
            rows = AnnotatedRows(table.drop_columns(_OWN.names), Photos(facts[:, :2], facts[:, 2]), sizes, extents)
            yield MeasuredRows(part.split, first, ids, rows, masks)
            first += len(table)


def with_other_fields(run: Run, columns: AnnotationColumns) -> AnnotationColumns:
    """With those lists that have an item for each box in most rows, such as `scores`."""
    votes: Counter[Leaf] = Counter()
    for part in run.plan.jobs["scan_annotations"] if columns.boxes else ():
        votes.update(dict(run.result("scan_annotations", ScanResult, part.name).lists))
    boxes = columns.boxes and columns.boxes.model_copy(update={"other_fields": tuple(sorted(+votes))})
    return columns.model_copy(update={"boxes": boxes})


def _other_lists(schema: pa.Schema, columns: AnnotationColumns) -> Iterator[Leaf]:
    """Captions and tags are the image's, even where it has as many boxes."""
    for each in leaves_of(schema) if columns.boxes else ():
        assert columns.boxes
        is_candidate = each.lists >= max(columns.boxes.depth, 1) and columns.roles.get(each.leaf[0]) != "omit"
        is_beside = each.leaf[0] == columns.boxes.coordinates[0][0]
        if is_candidate and (is_beside or each.leaf not in (columns.captions, columns.tags)):
            yield from [each.leaf] * (each.leaf not in columns.boxes.leaves or each.leaf == columns.boxes.keypoints)


def _runs(path: str) -> Iterator[pa.Table]:
    """The file is not mapped, or all of it would come to count as this process's memory."""
    batches, rows, size = [], 0, 0
    with pa.OSFile(path) as file:
        reader = pa.ipc.open_file(file)
        for number in range(reader.num_record_batches):
            batches.append(batch := reader.get_batch(number))
            rows, size = rows + len(batch), size + batch.nbytes
            if rows and (rows >= _RUN_ROWS or size >= _RUN_BYTES or number + 1 == reader.num_record_batches):
                yield pa.Table.from_batches(batches).combine_chunks()
                batches, rows, size = [], 0, 0


def without_false_masks(columns: AnnotationColumns, true: set[int]) -> AnnotationColumns:
    """`true` are positions among the masks. The other columns hold arrays, photos or paths, which can't be moved."""
    false = [leaf for number, leaf in enumerate(columns.masks) if number not in true]
    whole = [leaf[0] for leaf in false if leaf[1:] in ((), ("bytes",))]
    # A whole column is named alone, so that a cell counts whether it has bytes or only a path.
    others = [leaf[:1] if leaf[0] in whole else leaf for leaf in false]
    return columns.model_copy(
        update={
            "masks": tuple(leaf for leaf in columns.masks if leaf not in false),
            "mask_forms": tuple(form for number, form in enumerate(columns.mask_forms) if number in true),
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
    return {"size": mask.size, "orientation": own_rotation(mask), **measure_mask(mask)._asdict()}
