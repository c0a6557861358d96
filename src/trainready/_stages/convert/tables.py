"""The tables that the conversion's stages hand to each other."""

import json
from itertools import pairwise

import numpy as np
import pyarrow as pa

from trainready._annotations.columns import AnnotationColumns
from trainready._engine.job import Job
from trainready._engine.run import Run

_VERSION = {"trainready_format_version": "1"}
_HASH = pa.binary(16)

REPAIRS_SCHEMA = pa.schema(
    [
        ("position", pa.int64()),  # Among the part's samples.
        ("offset", pa.int64()),  # In the part's file of re-encoded images; -1 for one that only loses its location.
        ("bytes", pa.int64()),
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("resized", pa.bool_()),
        ("hash", _HASH),
    ],
    metadata=_VERSION,
)
"""One row for each image of a part that does not keep its bytes."""

SELECTION_SCHEMA = pa.schema(
    [
        ("id", pa.large_string()),
        ("source_bytes", pa.int64()),
        ("source_hash", _HASH),  # As the scan stored it.
        ("split", pa.int32()),  # A position among `SelectResult.splits`.
        ("place", pa.int64()),  # Its position in that split as stored; -1 for an image that is dropped.
        ("streamed_place", pa.int64()),  # The same in a format that is streamed, where train is always shuffled.
        ("block", pa.int32()),  # See `order.cut_blocks`.
        ("label", pa.int64()),
        ("group", pa.int64()),  # As in the clean data, where a lone image has a number too.
        ("fold", pa.int64()),  # -1 outside train, and without `folds`.
        ("relabelled", pa.bool_()),  # An edit gave it a label other than the source's.
        ("vouched", pa.bool_()),  # An edit says to keep it.
        ("label_cleared", pa.bool_()),  # Its label named no class, and became -1.
        ("repaired", pa.bool_()),
        ("resized", pa.bool_()),
        ("stripped", pa.bool_()),
        # The image as converted.
        ("offset", pa.int64()),
        ("bytes", pa.int64()),
        ("width", pa.int64()),
        ("height", pa.int64()),
        ("hash", _HASH),
        ("digest", pa.uint64()),  # Changes with anything that is stored for this row.
    ],
    metadata=_VERSION,
)
"""What becomes of each of the source's images, in source order."""


def write_repairs(job: Job, rows: list[tuple[int, int, int, int, int, bool, bytes]]) -> None:
    with pa.ipc.new_file(str(job.output(".arrow")), REPAIRS_SCHEMA) as writer:
        if rows:
            writer.write(pa.record_batch([list(column) for column in zip(*rows, strict=True)], REPAIRS_SCHEMA))


def read_repairs(run: Run, part: str) -> pa.Table:
    with pa.OSFile(str(run.side_file("repair", ".arrow", part))) as file:
        return pa.ipc.open_file(file).read_all()


def write_selection(
    job: Job,
    columns: dict[str, pa.Array | np.ndarray],
    edges: list[int],
    rows: pa.Schema,
    annotations: AnnotationColumns,
) -> None:
    """`edges` are where the parts begin and end, and `rows` is the schema of the converted rows."""
    schema = SELECTION_SCHEMA.with_metadata(
        {**_VERSION, "edges": json.dumps(edges), "annotations": annotations.model_dump_json()}
    )
    with pa.ipc.new_file(str(job.output(".arrow")), schema) as writer:
        writer.write(pa.record_batch([columns[name] for name in schema.names], schema=schema))
    job.output(".schema").write_bytes(rows.serialize())


class Selection:
    """The table of `select`. It is mapped, so unread columns cost nothing."""

    def __init__(self, run: Run) -> None:
        reader = pa.ipc.open_file(pa.memory_map(str(run.side_file("select", ".arrow"))))
        self.table = reader.get_batch(0)
        edges = json.loads(reader.schema.metadata[b"edges"])
        self.parts = {part.name: range(*ends) for part, ends in zip(run.plan.parts, pairwise(edges), strict=True)}
        """Each part's rows of the table."""
        self.schema = pa.ipc.read_schema(pa.py_buffer(run.side_file("select", ".schema").read_bytes()))
        """Of the converted rows."""
        self.annotations = AnnotationColumns.model_validate_json(reader.schema.metadata[b"annotations"])
        """As the source has them."""

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.table[name].to_numpy(zero_copy_only=False)

    def id(self, row: int) -> str:
        return str(self.table["id"][int(row)].as_py())

    def stored_order(self, split: int, is_streamed: bool = False) -> np.ndarray:
        """The kept rows of a split, in the order in which they are stored."""
        rows = np.flatnonzero((self["split"] == split) & (self["place"] >= 0))
        ordered = np.empty_like(rows)
        ordered[self["streamed_place" if is_streamed else "place"][rows]] = rows
        return ordered


def within(rows: np.ndarray, span: range) -> np.ndarray:
    """Those of some sorted rows that lie in `span`."""
    return rows[np.searchsorted(rows, span.start) : np.searchsorted(rows, span.stop)]
