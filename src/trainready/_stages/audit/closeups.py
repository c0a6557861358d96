"""Decodes the few images that need a closer look than their sketches allow, and holds them in a temporary file."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from trainready._errors import DataError
from trainready._pixels.decode import decode_bytes, decode_rgb, read_header
from trainready._pixels.jpeg import decode_reduced
from trainready._pixels.rendering import Rendering
from trainready._pixels.tones import upright
from trainready._sources.interface import in_batches
from trainready._sources.model import Dataset
from trainready._sources.reader import stream_images
from trainready._text.phrases import MIB

_SIDE = 224
_LARGE_BYTES = 64 * MIB
_one_at_a_time = threading.Lock()

ImageBatch = Sequence[tuple[int, bytes, Rendering]]
"""Positions, each with its encoded image and how to decode it."""
ImageReader = Callable[[np.ndarray], Iterable[ImageBatch]]
"""It is given positions that rise."""


def reader_of(dataset: Dataset, ids_at: Callable[[np.ndarray], list[str]]) -> ImageReader:
    def read(rows: np.ndarray) -> Iterator[ImageBatch]:
        positions = dict(zip(ids_at(rows), rows.tolist(), strict=True))
        for batch in in_batches(stream_images(dataset, positions)):
            if lost := next((sample for sample in batch if sample.data is None), None):
                raise DataError(
                    f"{lost.id} was read when it was scanned, and can't be now: {lost.reason}. Run the workflow again."
                )
            yield [(positions[sample.id], sample.data or b"", dataset.location.rendering) for sample in batch]

    return read


class Closeups:
    """`fetch` some positions, then index it by one of them, from any thread, for a small grey or BGR picture."""

    def __init__(self, read: ImageReader, folder: Path | None, pool: ThreadPoolExecutor) -> None:
        self._read, self._folder, self._pool = read, folder, pool
        self._file: IO[bytes] | None = None
        self._spans: dict[int, tuple[int, int]] = {}

    def fetch(self, rows: np.ndarray) -> None:
        missing = np.array([row for row in np.unique(rows).tolist() if row not in self._spans], np.int64)
        if not len(missing):
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        for batch in self._read(missing):
            positions, images, renderings = zip(*batch, strict=True)
            for row, closeup in zip(positions, self._pool.map(_closeup, images, renderings), strict=True):
                self._spans[row] = len(closeup), self._file.tell()
                self._file.write(closeup)
        self._file.flush()

    def __getitem__(self, row: int) -> np.ndarray:
        assert self._file
        stored = os.pread(self._file.fileno(), *self._spans[row])
        return np.asarray(cv2.imdecode(np.frombuffer(stored, np.uint8), cv2.IMREAD_UNCHANGED))

    def close(self) -> None:
        if self._file:
            self._file.close()


def _closeup(data: bytes, rendering: Rendering) -> bytes:
    """As a JPEG, since a fixed camera may have a million frames."""
    header = read_header(data)
    shorter = min(header.width, header.height) if header.format == "JPEG" else 0
    reduction = next((each for each in (8, 4, 2) if shorter >= each * _SIDE), None)
    with _one_at_a_time if decode_bytes(header) > _LARGE_BYTES else nullcontext():
        reduced = decode_reduced(data, header, reduction) if reduction else None
        pixels = decode_rgb(data, header.width * header.height, rendering) if reduced is None else reduced
        small = cv2.resize(pixels, [min(side, _SIDE) for side in pixels.shape[1::-1]], interpolation=cv2.INTER_AREA)
    if reduced is not None:
        small = upright(np.asarray(small, np.uint8), header.orientation)
    if small.ndim == 3:
        small = small[..., 0] if (small[..., :2] == small[..., 1:]).all() else small[..., ::-1]
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
