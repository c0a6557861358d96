"""fixed_annotations.csv: a line for each change to an object or a mask."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from trainready._annotations.faults import ADDED
from trainready._annotations.revising import Revised
from trainready._stages.annotations.mask_faults import OTHER_SIZE
from trainready._stages.annotations.measuring import MeasuredRows
from trainready._text.tables import write_csv

CHANGES = "fixed_annotations.csv"

_HEADER = ("id", "split", "box", "change", "reason", "class_before", "class_after", "before", "after")
_PENDING = pa.schema([(name, pa.int64() if name in ("split", "box") else pa.string()) for name in _HEADER])
"""Until the images' fates are known, `split` holds the image's position."""


class ChangeList:
    """The lines wait in a file, since a dataset may have millions."""

    def __init__(self, pending: Path) -> None:
        self._pending = pending

    def __enter__(self) -> Self:
        self._writer = pa.ipc.new_stream(str(self._pending), _PENDING)
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def add_masks(self, run: MeasuredRows, rows: np.ndarray) -> None:
        def line(row: int) -> tuple[object, ...]:
            sizes = ["{} by {} px".format(*each[row]) for each in (run.rows.mask_sizes, run.rows.photos.sizes)]
            return run.ids[row], run.first + row, None, "rescaled", f"mask {OTHER_SIZE}", None, None, *sizes

        self._add(list(map(line, rows.tolist())))

    def add_objects(self, run: MeasuredRows, revised: Revised, classes: Sequence[str]) -> None:
        """`classes` are the copy's."""
        source, objects = revised.source, revised.objects
        is_readable = run.rows.photos.orientations[source.rows] > 0
        changes = [
            (index, fault)
            for fault, which in revised.faults.items()
            for index in (np.flatnonzero(which & is_readable).tolist() if fault.fix else ())
        ]
        lines = []
        for index, fault in sorted(changes, key=lambda change: change[0]):
            row, was, stays = int(source.rows[index]), fault != ADDED, bool(revised.is_kept[index])
            lines.append(
                (
                    *(run.ids[row], run.first + row, int(revised.numbers[index]), fault.fix, fault.reason),
                    _name(revised.columns.classes, source.categories[index]) if was else None,
                    _name(classes, objects.categories[index]) if stays else None,
                    _numbers(source.boxes[index]) if was else None,
                    _numbers(objects.boxes[index]) if stays else None,
                )
            )
        self._add(lines)

    def write(self, path: Path, splits: Sequence[str], split: np.ndarray) -> Counter[tuple[str, str]]:
        """`split` is -1 for an image that is dropped. Returns the kept images' changes, by change and reason."""
        counts: Counter[tuple[str, str]] = Counter()

        def lines() -> Iterator[tuple[object, ...]]:
            with pa.OSFile(str(self._pending)) as file:
                for batch in pa.ipc.open_stream(file):
                    for image, row, box, change, reason, *rest in zip(*batch.to_pydict().values(), strict=True):
                        counts[change, reason] += int(split[row] >= 0)
                        yield image, splits[split[row]] if split[row] >= 0 else None, box, change, reason, *rest

        write_csv(path, _HEADER, lines())
        return +counts

    def _add(self, lines: Sequence[tuple[object, ...]]) -> None:
        if lines:
            self._writer.write(pa.record_batch([list(column) for column in zip(*lines, strict=True)], _PENDING))


def _name(classes: Sequence[str], category: int) -> str | None:
    return classes[category] if 0 <= category < len(classes) else None


def _numbers(corners: np.ndarray) -> str | None:
    """As an edit takes a box. In brackets, a leading minus sign is no formula to a spreadsheet."""
    left, top, right, bottom = corners.tolist()
    numbers = (f"{round(value, 2) + 0:.10g}" for value in (left, top, right - left, bottom - top))
    return f"[{', '.join(numbers)}]" if np.isfinite(corners).all() else None
