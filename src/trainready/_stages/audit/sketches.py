"""Holds what the scan kept of each picture for the search for copies, on disk once there are many."""

import os
import tempfile
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from trainready._stages.audit.tables import SKETCH_SIDE, TINT_SIDE, to_numpy

SKETCH = np.dtype(
    [
        ("grey", np.uint8, (SKETCH_SIDE, SKETCH_SIDE)),
        ("tint", np.int8, (2, TINT_SIDE, TINT_SIDE)),
        ("is_small", np.bool_),  # Whether the image is hardly larger than its sketch.
    ]
)
SKETCH_COLUMNS = ("sketch", "tint", "width", "height")

SMALL_SIDE = 48
"""A smaller image has little more detail than its sketch."""
_MOST_IN_MEMORY = 80_000


def sketches_in(scanned: pa.Table | pa.RecordBatch) -> np.ndarray:
    """A SKETCH for each row of a scan table, which needs the SKETCH_COLUMNS."""
    sketches = np.empty(scanned.num_rows, SKETCH)
    sketches["grey"] = to_numpy(scanned["sketch"]).view(np.uint8).reshape(-1, SKETCH_SIDE, SKETCH_SIDE)
    sketches["tint"] = to_numpy(scanned["tint"]).view(np.int8).reshape(-1, 2, TINT_SIDE, TINT_SIDE)
    sketches["is_small"] = np.minimum(to_numpy(scanned["width"]), to_numpy(scanned["height"])) < SMALL_SIDE
    return sketches


class Sketches:
    """Room for `count` sketches. `append` them in order, then index it by an array of positions, from any thread."""

    def __init__(self, count: int, folder: Path | None = None) -> None:
        self.folder = folder
        """Where temporary files go."""
        self._count = 0
        self._held = np.empty(count if count <= _MOST_IN_MEMORY else 0, SKETCH)
        # Read, and never mapped: a cluster counts the mapped pages toward the job's memory.
        self._file: IO[bytes] | None = None if count <= _MOST_IN_MEMORY else tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def append(self, sketches: np.ndarray) -> None:
        if self._file:
            self._file.write(sketches.tobytes())
            self._file.flush()
        else:
            self._held[self._count : self._count + len(sketches)] = sketches
        self._count += len(sketches)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not self._file:
            return self._held.take(rows)
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        runs = zip(np.diff(starts, append=len(rows)).tolist(), rows[starts].tolist(), strict=True)
        file, size = self._file.fileno(), SKETCH.itemsize
        return np.frombuffer(b"".join([os.pread(file, count * size, row * size) for count, row in runs]), SKETCH)
