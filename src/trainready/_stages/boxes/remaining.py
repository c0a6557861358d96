"""How many of the flagged boxes and masks the repaired copy still holds, with no decision on them.

The report calls this, and no job does: a job that read these tables would make every conversion wait for them.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.run import Run
from trainready._formats.edits import REJECT, Edit, read_edits
from trainready._stages.boxes.annotated import overlaps
from trainready._stages.boxes.result import KINDS, SUSPECT_MASK, WARN_SHARE, BoxesResult
from trainready._stages.convert.tables import Selection
from trainready._stages.recheck.result import Left

_CURES = {"missing_box": "add_box", "wrong_class": "relabel_box", "loose_box": "move_box"}


def boxes_left(run: Run) -> dict[str, Left]:
    """By finding. A proposal is settled by an edit that accepts or rejects it, and a mask by one that keeps it."""
    result, selection, left = run.result("boxes", BoxesResult), Selection(run), dict[str, Left]()
    ids, is_kept = _read(run.layout.images_table, ["id"])["id"], selection["place"] >= 0
    if any(map(result.flagged.get, KINDS)):
        edits = defaultdict(list)
        for edit in read_edits(run.settings.edits, with_rejections=True) if run.settings.edits else ():
            edits[edit.id].append(edit)
        flagged = _flagged(run, "boxes", ids.filter(is_kept)).to_pylist()
        for kind in KINDS:
            own = [row["id"] for row in flagged if row["kind"] == kind and not _is_settled(row, edits[row["id"]])]
            left[kind] = Left(len(set(own)), is_slight=len(own) < WARN_SHARE * result.boxes)
    if result.flagged.get(SUSPECT_MASK):
        count = len(_flagged(run, "masks", ids.filter(is_kept & ~selection["vouched"])))
        left[SUSPECT_MASK] = Left(count, is_slight=count < WARN_SHARE * result.masks)
    return left


def _is_settled(row: dict[str, object], edits: list[Edit]) -> bool:
    kind = str(row["kind"])
    boxes = [
        edit.box
        for edit in edits
        if edit.action in (_CURES[kind], "remove_box") or (edit.action, edit.value) == (REJECT, kind)
    ]
    proposed = _corners(row["bbox"])
    return str(row["box"]) in boxes or any(overlaps(_corners(box), proposed).max(initial=0) >= 0.5 for box in boxes)


def _corners(bbox: object) -> np.ndarray:
    """One row, or none for a box that is named by its number."""
    try:
        x, y, width, height = map(float, str(bbox).strip("[]() ").replace(",", " ").split())
    except ValueError:
        return np.empty((0, 4))
    return np.array([[x, y, x + width, y + height]])


def _flagged(run: Run, name: str, among: pa.ChunkedArray) -> pa.Table:
    table = _read(run.layout.root / "semantic" / f"{name}.parquet", None)
    return table.filter(pc.and_(table["flagged"], pc.is_in(table["id"], among.combine_chunks())))


def _read(path: Path, columns: list[str] | None) -> pa.Table:
    # As Snakemake exits, no thread can be started.
    with pq.ParquetFile(path) as file:
        return file.read(columns, use_threads=False)
