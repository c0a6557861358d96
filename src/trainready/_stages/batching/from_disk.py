"""Checks one loader's batches, and times it with the page cache cold and then warm. It knows no framework."""

import ctypes
import mmap
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from trainready._stages.batching.result import LoaderTiming
from trainready._stages.batching.stopwatch import Queue, Stream, time_stream

PRELOAD_BYTES = 256 * 2**20
"""Data up to this size is warmed by reading all of it."""

# Opening every file of a larger image folder would take longer than the timing.
_MOST_FILES_TO_EVICT = 100_000

Pair = tuple[Any, Any]
# Of 255. Decoders and resizers round differently.
_TOLERANCE = 6
CAN_EVICT = hasattr(os, "posix_fadvise")

_LIBC = ctypes.CDLL(None)
_MAPS = Path("/proc/self/maps")


@dataclass(frozen=True)
class Subject:
    """A loader to time. Its batches are pairs of images and labels that NumPy can view."""

    make: Callable[[], Iterable[Pair]]
    """Every loader that it makes has the same order."""
    images: int
    batch_size: int
    queue: Queue
    files: Sequence[Path]
    data_bytes: int

    def stream(
        self,
        consume: Callable[[Pair], int],
        before_epoch: Callable[[], None] = lambda: None,
        synchronize: Callable[[], None] = lambda: None,
    ) -> Stream[Pair]:
        return Stream(self.make(), -(-self.images // self.batch_size), consume, before_epoch, synchronize)

    @property
    def can_be_cold(self) -> bool:
        return CAN_EVICT and len(self.files) <= _MOST_FILES_TO_EVICT


def read_batch(batch: Pair) -> int:
    """Read every byte, on one thread, so that a view or a mapping is not credited with bytes that never moved."""
    images = np.asarray(batch[0])
    (images.view(np.uint8) if images.flags.c_contiguous else images).max()
    return len(images)


def time_from_disk(
    blank: LoaderTiming, subject: Subject, seconds: float, check: Callable[[Pair], None]
) -> LoaderTiming:
    """`check` is given the first batch, and raises ValueError if it is wrong."""
    is_cold = subject.can_be_cold

    def before_epoch() -> None:
        if is_cold:
            evict(subject.files)

    started = time.perf_counter()
    stream = subject.stream(read_batch, before_epoch)
    first = stream.draw()
    first_batch_seconds = stream.now() - started
    check(first)
    batch_bytes = np.asarray(first[0]).nbytes
    del first

    # Data this small is seldom judged cold, so the warm pass gets most of the time.
    is_small = subject.data_bytes <= PRELOAD_BYTES
    cold_seconds = seconds * (0.3 if is_small else 0.5)
    unwarmed = time_stream(stream, cold_seconds, subject.queue, fewest_repeats=2 if is_small else 3)
    is_cold, most_batches = False, None
    if is_small:
        preload(subject.files)
    else:
        # Reading it all would take too long, or not fit. What was just read is warm, so that is read again.
        most_batches = stream.batches if stream.batches < stream.batches_per_epoch else None
        del stream
        stream = subject.stream(read_batch)
        stream.draw()
        if most_batches is None:
            preload(subject.files)
    cpu_seconds, images = _cpu_seconds(), stream.images
    warm = time_stream(stream, seconds - cold_seconds, subject.queue, most_batches)
    return blank.model_copy(
        update={
            "cold": unwarmed if subject.can_be_cold else None,
            "warm": warm,
            "first_batch_seconds": first_batch_seconds,
            "cpu_seconds_per_image": (_cpu_seconds() - cpu_seconds) / (stream.images - images),
            "batch_bytes": batch_bytes,
            "images": subject.images,
        }
    )


def _cpu_seconds() -> float:
    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:2])
    return seconds


def check_batch(batch: tuple[Any, Any], shape: tuple[int, ...], known_labels: np.ndarray) -> None:
    """`shape` is that of the images, or only their number where a user's transform decides the rest."""
    images, labels = (np.asarray(part) for part in batch)
    if images.shape[: len(shape)] != shape or labels.shape != shape[:1]:
        raise ValueError(f"a batch has images of {images.shape} and labels of {labels.shape}, not {shape}")
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise ValueError("a batch holds values that are not finite")
    if not np.isin(labels, known_labels).all():
        raise ValueError("a batch holds labels that the split does not")


def check_pixels(images: np.ndarray, labels: np.ndarray, expected: Sequence[tuple[Image.Image, int]]) -> None:
    """Compare the start of an unshuffled, centre-cropped uint8 NHWC batch with Pillow's crops of the originals."""
    differences = []
    for pixels, label, (original, expected_label) in zip(images, labels, expected, strict=False):
        if label != expected_label:
            raise ValueError(f"an image has the label {label} in place of {expected_label}")
        crops = _centre_crops(original.convert("RGB"), len(pixels))
        differences.append(min(np.abs(np.asarray(crop, np.int16) - pixels).mean() for crop in crops))
    if (difference := np.median(differences)) > _TOLERANCE:
        raise ValueError(f"its pixels differ from Pillow's by a mean of {difference:.0f} of 255")


def _centre_crops(image: Image.Image, size: int) -> list[Image.Image]:
    """Cropped before resizing, and after. The two round the box differently, which a sharp picture shows."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    before = image.crop((left, top, left + side, top + side)).resize((size, size), Image.Resampling.BILINEAR)
    edges = []
    for length in image.size:
        resized = int(size * length / side)
        start = round((resized - size) / 2)
        edges.append((start * length / resized, min((start + size) * length / resized, length)))
    (x0, x1), (y0, y1) = edges
    return [before, image.resize((size, size), Image.Resampling.BILINEAR, (x0, y0, x1, y1))]


def evict(paths: Iterable[Path]) -> None:
    """A file on tmpfs stays, having no other place to be."""
    mappings = _read_only_mappings()
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            # A page that is mapped can't be evicted. The mapping stays valid, and faults it in again.
            for start, end in mappings.get(os.fstat(descriptor).st_ino, ()):
                _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)


def flush(paths: Iterable[Path]) -> None:
    """Write out files that were made a moment ago: a dirty page can't be evicted."""
    for path in paths:
        # A read-only file system may refuse, and has nothing to write.
        with suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())


def preload(paths: Iterable[Path]) -> None:
    buffer = bytearray(2**20)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _read_only_mappings() -> dict[int, list[tuple[int, int]]]:
    """This process's shared, read-only address ranges, by the inode of their file."""
    mappings: dict[int, list[tuple[int, int]]] = {}
    for line in _MAPS.read_bytes().splitlines() if _MAPS.exists() else ():
        if b" r--s " in line:
            addresses, _, _, _, inode = line.split()[:5]
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            mappings.setdefault(int(inode), []).append((start, end))
    return mappings
