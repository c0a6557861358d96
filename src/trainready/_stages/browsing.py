"""Chooses the images, flagged or not, by which a person can browse each class."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.run import Run
from trainready._stages.annotations.result import upright_boxes

_USUAL_IMAGES = 600
_MOST_IMAGES = 3000
_LEAST_OF_A_CLASS = 3


def sample_of_classes(run: Run) -> list[int]:
    """Rows of the audit's table, spread over each class of the images or, without those, of the boxes."""
    with pq.ParquetFile(run.layout.images_table) as file:
        table = file.read(["label", "status"], use_threads=False)
    readable = np.flatnonzero(np.from_dlpack(pc.equal(table["status"], "ok").cast("uint8").combine_chunks()))
    rows, classes = readable, np.from_dlpack(table["label"].combine_chunks())[readable]
    if (classes < 0).all() and len(boxes := upright_boxes(run)):
        rows, classes = np.divmod(np.unique(boxes["category"].astype(np.int64) << 32 | boxes["row"]), 1 << 32)[::-1]
    order = np.argsort(classes, kind="stable")
    members = np.split(rows[order], np.flatnonzero(np.diff(classes[order])) + 1)
    share = _share([len(each) for each in members])
    chosen = np.intersect1d(np.concatenate([_spread(each, share) for each in members]), readable)
    # An image may stand for several classes of boxes, which leaves room for more.
    others = _spread(np.setdiff1d(readable, chosen), _USUAL_IMAGES - len(chosen))
    return list(_spread(np.union1d(chosen, others), _MOST_IMAGES).tolist())


def _share(sizes: Sequence[int]) -> int:
    """How many each class may have, where the large ones take what the small ones leave."""
    totals = np.minimum.outer(np.arange(_USUAL_IMAGES + 1), np.array(sizes[:_MOST_IMAGES])).sum(axis=1)
    least = max(min(_LEAST_OF_A_CLASS, _MOST_IMAGES // len(sizes)), 1)
    return max(int(np.searchsorted(totals, _USUAL_IMAGES, "right")) - 1, least)


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    return rows if len(rows) <= count else rows[np.linspace(0, len(rows) - 1, max(count, 0)).astype(int)]
