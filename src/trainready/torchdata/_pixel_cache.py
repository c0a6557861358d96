"""Decoded, centre-cropped pixels in one memory-mapped `.npy` file."""

import math
import mmap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from trainready._sources.cache import digest, ensure_file
from trainready._sources.rows.index import RowIndex
from trainready.progress import Progress

_VERSION = 1
_WAY_OUT = "Give `cache` a folder with room, lower image_size, or load without a cache."


def ensure_pixels(folder: Path, rows: RowIndex, size: int, decode: Callable[[], Iterable[np.ndarray]]) -> Path:
    """The file for these images at this size, built from `decode`'s batches unless it is there and whole."""
    path = folder / f"{rows.split.replace('.', '_')}-{rows.subject}.{digest(_VERSION, rows.stamp)}.{size}px.npy"
    shape = (len(rows), 3, size, size)

    def is_whole(path: Path) -> bool:
        try:
            pixels = np.lib.format.open_memmap(path, "r")
        except (ValueError, EOFError):
            return False
        return bool(pixels.shape == shape and pixels.dtype == np.uint8)

    # Written as a stream: through a mapping, a full disk would be a bus error.
    def write(stream: BinaryIO) -> None:
        np.lib.format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": shape})
        with Progress(len(rows), f"Caching {rows.split}", "images") as progress:
            for batch in decode():
                stream.write(batch.data)
                progress.advance(len(batch))

    ensure_file(path, math.prod(shape), is_whole, write, _WAY_OUT)
    return path


class CachedPixels:
    """The mapped file. Pickling it passes the path, where pickling a memory map would copy the pixels."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            np.lib.format.read_magic(stream)
            shape, _, _ = np.lib.format.read_array_header_1_0(stream)
            self._mapping, self._start = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), stream.tell()
        self.images = np.frombuffer(self._mapping, np.uint8, offset=self._start).reshape(shape)
        # A fault would otherwise read ahead into images that a shuffle does not want; `request` reads the right ones.
        self._mapping.madvise(mmap.MADV_RANDOM)

    def __reduce__(self) -> tuple[type["CachedPixels"], tuple[Path]]:
        return CachedPixels, (self.path,)

    def request(self, positions: np.ndarray) -> None:
        """Have the disk start on all of these images at once."""
        size = self.images.strides[0]
        if size > mmap.PAGESIZE:
            for start in (self._start + positions * size).tolist():
                self._mapping.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, size + start % mmap.PAGESIZE)
