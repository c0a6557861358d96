"""Settles a dataset's `Rendering` when it is opened, so that every job and loader turns samples into the same pixels.

The headers of a few images show whether there is anything to settle. The audit checks the outcome against all images.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._pixels.decode import UnreadableImage, decode, decode_bytes, read_header
from trainready._pixels.judging import pixel_findings
from trainready._pixels.ranges import scale_for
from trainready._pixels.rendering import BACKGROUNDS, Range, Rendering
from trainready._pixels.tally import Kind, count, joint_range, kind_of, merged
from trainready._settings.source import SourceSettings
from trainready._sources.cache import CacheError, digest, ensure_file
from trainready._sources.model import Dataset, Part, Sample
from trainready._sources.parts import stamp
from trainready._sources.reader import read_samples, whole_split
from trainready._system.files import cache_folder
from trainready._system.machine import usable_cores
from trainready._system.threads import map_in_threads
from trainready._text.phrases import GIB, MIB
from trainready.progress import Progress

_VERSION = 1
"""Raise it with any change to what an image is found to hold, since a cached survey outlives the code."""
_FEWEST_IMAGES = 8
_MOST_THREADS = 4
_DECODED_ALONE, _NOT_DECODED = 256 * MIB, 2 * GIB
_HIDDEN_SHARE = 0.1
"""White stays the background unless it hides more than this share of the transparent images."""

_adapter = cache(TypeAdapter)
_one_at_a_time = threading.Lock()


class _Budget(NamedTuple):
    bytes: int
    images: int
    places: int
    """In files of rows, where an image can't be read by itself: the row groups that the rest is divided among."""


_GLANCE = _Budget(8 * MIB, 1024, 4)
_FOR_A_SCALE = _Budget(4 * GIB, 100_000, 1024)


class _Seen(NamedTuple):
    images: int
    kinds: list[Kind]


class Surveyed(NamedTuple):
    dataset: Dataset
    """With its rendering in `location`."""
    doubts: list[Finding]
    """Those of the audit's stops that the surveyed images show."""


def survey(dataset: Dataset, settings: SourceSettings) -> Surveyed:
    backgrounds = tuple(name for name in BACKGROUNDS if settings.alpha in (None, f"over_{name}"))
    stated = Rendering(
        _as_range(settings.integer_range),
        _as_range(settings.float_range),
        backgrounds,
        settings.bands or "first",
    )
    seen = _look(_spread(dataset, _GLANCE), stated, settings.max_image_pixels)
    if any(kind.scale and not (stated.float_range if kind.is_float else stated.integer_range) for kind in seen.kinds):
        seen = _look_further(dataset, stated, settings.max_image_pixels)
    rendering = Rendering(
        stated.integer_range or _scale(seen.kinds, is_float=False),
        stated.float_range or _scale(seen.kinds, is_float=True),
        _best_first(stated.backgrounds, seen.kinds),
        stated.bands,
    )
    scales = rendering.integer_range, rendering.float_range
    kinds = [replace(kind, scale=kind.scale and scales[kind.is_float]) for kind in seen.kinds]
    doubts = [finding for finding in pixel_findings(kinds, seen.images, settings) if finding.stops]
    return Surveyed(replace(dataset, location=replace(dataset.location, rendering=rendering)), doubts)


def _as_range(ends: tuple[float, ...] | None) -> Range | None:
    return (ends[0], ends[1]) if ends else None


def _scale(kinds: list[Kind], is_float: bool) -> Range | None:
    ends = joint_range(kind for kind in kinds if kind.is_float == is_float)
    return scale_for(ends, is_float) if ends else None


def _best_first(backgrounds: tuple[str, ...], kinds: list[Kind]) -> tuple[str, ...]:
    hidden = {name: count(kind for kind in kinds if name in kind.hidden_by) for name in backgrounds}
    if hidden.get("white", 0) <= _HIDDEN_SHARE * count(kind for kind in kinds if kind.background):
        return backgrounds
    best = min(backgrounds, key=hidden.__getitem__)
    return tuple(sorted(backgrounds, key=best.__ne__))


def _look_further(dataset: Dataset, rendering: Rendering, max_pixels: int) -> _Seen:
    """Kept in the user's cache until a file changes. Of several ranks that ask at once, one decodes."""

    def look() -> _Seen:
        with Progress(None, "Finding the range of the pixels", "images") as progress:
            return _look(_spread(dataset, _FOR_A_SCALE), rendering, max_pixels, progress)

    def stored(path: Path) -> _Seen | None:
        try:
            return _Seen(*_adapter(_Seen).validate_json(path.read_bytes()))
        except (OSError, ValueError):
            return None

    def write(stream: BinaryIO) -> None:
        stream.write(_adapter(_Seen).dump_json(look()))

    stamps = [stamp(whole_split(dataset, split)) for split in dataset.splits]
    name = f"{digest(dataset.source, dataset.subset, rendering)}.{digest(_VERSION, max_pixels, stamps)}.json"
    path = cache_folder() / "surveys" / name
    with suppress(CacheError):
        ensure_file(path, 0, lambda path: stored(path) is not None, write, "")
    return stored(path) or look()


def _look(samples: Iterable[Sample], rendering: Rendering, max_pixels: int, progress: Progress | None = None) -> _Seen:
    images, kinds = 0, []
    threads = min(usable_cores(), _MOST_THREADS) if progress else 1
    for is_valid, kind in map_in_threads(partial(_examine, rendering, max_pixels), samples, threads):
        images += is_valid
        kinds += [kind] if kind else []
        if progress:
            progress.advance()
    return _Seen(images, merged(kinds))


def _examine(rendering: Rendering, max_pixels: int, sample: Sample) -> tuple[bool, Kind | None]:
    """Whether the image seems valid, and its kind unless it is plain. What is wrong with one is for the scan to say."""
    try:
        header = read_header(sample.data or b"")
        if header.is_plain or decode_bytes(header) > _NOT_DECODED:
            return True, None
        with _one_at_a_time if decode_bytes(header) > _DECODED_ALONE else nullcontext():
            contents = decode(sample.data or b"", header, max_pixels, rendering, examines=True).contents
    except (UnreadableImage, MemoryError):
        return False, None
    assert contents
    # Each image's own scale means nothing here, and would make a kind of each.
    return True, replace(kind_of(header, contents), scale=contents.scale and (0, 1), examples=(sample.id,))


def _spread(dataset: Dataset, budget: _Budget) -> Iterator[Sample]:
    """Images from all over the dataset; all of them, if they are within the budget."""
    files = dataset.files
    whole = Part("", "", dataset.location, dataset.kind, files)
    if files.are_images:
        wanted = min(budget.images, max(budget.bytes * len(files) // max(files.total_bytes, 1), _FEWEST_IMAGES))
        parts = [replace(whole, files=files.take(_evenly(len(files), wanted)))]
    else:
        parts = []
        for number in (numbers := _evenly(len(files), budget.places)):
            groups = np.flatnonzero(files[number].group_rows)
            for group in groups[_evenly(len(groups), budget.places // len(numbers))].tolist():
                parts.append(
                    replace(whole, files=files.slice(number, number + 1), first_group=group, end_group=group + 1)
                )
    size, images = budget.bytes, budget.images
    for left, part in zip(range(len(parts), 0, -1), parts, strict=True):
        until_size, until_images = size - size // left, images - images // left
        with suppress(DataError):
            for sample in read_samples(part):
                yield sample
                size, images = size - len(sample.data or b""), images - 1
                if not files.are_images and (size <= until_size or images <= until_images):
                    break


def _evenly(total: int, wanted: int) -> list[int]:
    """One position in each of so many equal stretches. An even step would miss a kind of image that alternates."""
    if total <= wanted:
        return list(range(total))
    edges = np.arange(wanted + 1) * total // wanted
    return [int(position) for position in edges[:-1] + np.arange(wanted) * 2654435761 // 256 % np.diff(edges)]
