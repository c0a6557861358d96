"""A split's images by position."""

import copy
import json
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from trainready._errors import DataError, SettingsError, whole_number
from trainready._findings import Finding, Stop, raise_stops
from trainready._flags import UNLISTED
from trainready._pixels.decode import MAX_PIXELS, UnreadableImage, as_rgb, decode, read_header
from trainready._pixels.judging import further_pictures
from trainready._pixels.tally import kind_of
from trainready._settings.loading import parse_assignments
from trainready._settings.source import SourceSettings
from trainready._sources.cache import digest
from trainready._sources.containers.archive_reader import ARCHIVE, Members
from trainready._sources.labels import read_labels
from trainready._sources.model import Dataset, Sample, image_id
from trainready._sources.opening import open_dataset, resolve_split
from trainready._sources.parts import stamp
from trainready._sources.paths import read_image_file, read_loose
from trainready._sources.reader import small_values, whole_split
from trainready._sources.rows.entries import ENTRY, Kind, list_entries
from trainready._sources.splits import canonical
from trainready._sources.survey import survey
from trainready._system.files import cache_folder
from trainready._text.phrases import GIB, listed
from trainready.progress import Progress

# Listing a split's images touches each once, which is worth keeping for a split that is not read in a moment.
_KEEP_ENTRIES_FROM = GIB
# For all indexes of a process together: well under macOS's limit of 256, which a DataLoader's batches also draw on.
_MOST_OPEN_FILES = 64
_kept_open: set[int] = set()


class LoaderStop(Stop):
    """The workflow's words, with each way out as the keyword arguments of a loader."""

    def __str__(self) -> str:
        return self.worded(lambda words: ", ".join(f"{k}={v!r}" for k, v in parse_assignments(words).items()))


class RowIndex:
    """Where each image of a split lies. Safe in threads, after a fork, and pickled.

    It is a few arrays and no Python object for each image: reference counts would make every forked worker
    copy their pages.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        indices: np.ndarray | None = None,
        cache: Path | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.source, self.split = dataset.source, resolve_split(dataset, split)
        self.paths: list[str] = json.loads(dataset.source) if dataset.is_joined else [dataset.source]
        """What opens the dataset again."""
        self._location, self._max_pixels = dataset.location, max_pixels
        self.is_train = self.split == dataset.train_split and self.split not in ("validation", "test", UNLISTED)
        self.refuses_pages = False
        """Whether an image with further pictures raises `Stop`: the survey sees only some, and no setting chose."""
        part = whole_split(dataset, self.split)
        files = part.files
        self.subject = digest(self.source, self.split, dataset.subset, files[0].image)
        """Names these images, whatever their state."""
        self.stamp = stamp(part)
        """Changes with any of them."""
        self._names = pa.concat_arrays(files.table["name"].chunks)
        self._is_folder = files.are_images
        self._members = Members(dataset.location, files) if ARCHIVE in files.table.column_names else None
        self._copies: dict[int, str] = {}
        self._states = np.stack([files.numbers("size"), files.numbers("mtime_ns") // 10**9], axis=1)
        self._open: dict[str, int] = {}
        weakref.finalize(self, _close, self._open)
        labels = read_labels(dataset)
        self.classes, self.label_notes = labels.classes, list(labels.notes)
        if self._is_folder:
            self._entries = np.zeros(len(files), ENTRY)
            self._entries["item"], self._entries["size"] = -1, self._states[:, 0].clip(0, 2**31 - 1)
            self._file_of = np.arange(len(files), dtype=np.int32)
        else:
            keep, by_file = files.total_bytes >= _KEEP_ENTRIES_FROM, []
            with Progress(files.rows, f"Indexing {self.split}", "rows") as progress:
                for number in range(len(files)):
                    one = replace(part, files=files.slice(number, number + 1))
                    entries, copied = list_entries(one, cache or cache_folder(), keep, progress.advance)
                    by_file.append(entries)
                    if copied:
                        self._copies[number] = str(copied)
            self._entries = np.concatenate(by_file)
            self._file_of = np.repeat(np.arange(len(files), dtype=np.int32), [len(each) for each in by_file])
        self.labels = labels.at(dataset.files.span(self.split)[0] + self._file_of, self._entries["row"])
        if indices is not None:
            self._select(indices)
        # Arrow's allocator keeps what reading used, and every worker would inherit it.
        pa.default_memory_pool().release_unused()

    def __len__(self) -> int:
        return len(self._entries)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        weakref.finalize(self, _close, self._open)

    def subset(self, positions: Sequence[int] | np.ndarray) -> Self:
        chosen = copy.copy(self)
        chosen._select(np.asarray(positions, np.int64))
        return chosen

    @property
    def files(self) -> list[str]:
        """The files that an epoch reads, but for the images that rows point to."""
        numbers = np.unique(self._file_of).tolist()
        if self._members:
            return list(dict.fromkeys(self._members.path(number, self._name(number)) for number in numbers))
        return [self._copies.get(number) or self._path(number) for number in numbers]

    @property
    def data_bytes(self) -> int:
        """What an epoch reads from `files`."""
        return int(self._entries["size"].clip(0).sum(dtype=np.int64))

    @property
    def source_rows(self) -> np.ndarray:
        """Before any `subset`, each image's row in the split. A row may hold several."""
        return np.cumsum(self._entries["item"] <= 0) - 1

    def id(self, position: int) -> str:
        entry = self._entries[position]
        return image_id(self._name(self._file_of[position]), int(entry["row"]), int(entry["item"]))

    def read(self, position: int) -> bytes:
        """The encoded image. Raises DataError, naming the row, if there is none."""
        offset, size, row, item, kind = self._entries[position].item()
        number = int(self._file_of[position])
        if self._members:
            sample = self._members.read(number, self._name(number))
        elif self._is_folder:
            name = self._name(number)
            sample = read_image_file(self._location, self._path(number), Sample(name, row, item, None, name))
        elif kind == Kind.IN_PLACE and not 0 < size <= self._location.max_image_bytes:
            raise self._unreadable(position, "it is over max_image_mb" if size > 0 else "the cell is null or empty")
        else:
            content = self._read_at(number, offset, size)
            if kind == Kind.REASON:
                raise self._unreadable(position, content.decode())
            if kind != Kind.PATH:
                return content
            sample = read_loose(self._location, self._name(number), row, item, os.fsdecode(content))
        if sample.data is None:
            raise self._unreadable(position, sample.reason)
        return sample.data

    def pixels(self, position: int, data: bytes | None = None) -> np.ndarray:
        """The image as upright RGB, HWC. `data` is its bytes, if they have been read."""
        data = data or self.read(position)
        try:
            header = read_header(data)
            examines = self.refuses_pages and header.dropped_bands > 0
            pixels, _, contents = decode(data, header, self._max_pixels, self._location.rendering, examines)
        except UnreadableImage as error:
            raise self._unreadable(position, str(error)) from None
        if contents:
            _raise_stops(further_pictures([replace(kind_of(header, contents), examples=(self.id(position),))]))
        return as_rgb(pixels)

    def decoded(self, position: int, short_cut: Callable[[bytes, int], np.ndarray | None]) -> tuple[np.ndarray, bool]:
        """What `short_cut` makes of the bytes and the most pixels allowed, and True; or else `pixels`, and False."""
        data = self.read(position)
        with suppress(UnreadableImage):
            if (pixels := short_cut(data, self._max_pixels)) is not None:
                return pixels, True
        return self.pixels(position, data), False

    def _select(self, positions: np.ndarray) -> None:
        self._entries, self._file_of = self._entries[positions], self._file_of[positions]
        self.labels = self.labels[positions]
        chosen = xxhash.xxh3_64_hexdigest(positions.astype(np.int64).tobytes())
        self.subject, self.stamp = digest(self.subject, chosen), digest(self.stamp, chosen)

    def _name(self, number: int) -> str:
        return str(self._names[number].as_py())

    def _path(self, number: int) -> str:
        return os.path.join(self._location.root, self._name(number))

    def _read_at(self, number: int, offset: int, size: int) -> bytes:
        path = self._copies.get(number) or self._path(number)
        try:
            if (descriptor := self._open.get(path)) is None:
                descriptor = os.open(path, os.O_RDONLY)
            try:
                # Offsets into a file that was rewritten would give other images under these labels.
                status = os.fstat(descriptor)
                is_same = [status.st_size, status.st_mtime_ns // 10**9] == self._states[number].tolist()
                if not (is_same or number in self._copies):
                    raise DataError(f"{path} has changed since the dataset was opened. Open it again.")
                return os.pread(descriptor, size, offset)
            finally:
                if len(_kept_open) < _MOST_OPEN_FILES and self._open.setdefault(path, descriptor) == descriptor:
                    _kept_open.add(descriptor)
                if self._open.get(path) != descriptor:
                    os.close(descriptor)
        except OSError as error:
            raise DataError(f"{path} can no longer be read: {error.strerror}. Open the dataset again.") from error

    def _unreadable(self, position: int, reason: str | None) -> DataError:
        return DataError(
            f"The image {self.id(position)} of {self.source} can't be read: {reason}. "
            "Run trainready on this data, and load results/clean, which holds the valid images."
        )


Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | RowIndex


def open_rows(
    data: Source, split: str, skip: Sequence[int] | np.ndarray = (), fold: int | None = None, **source: Any
) -> RowIndex:
    """`source` are settings such as `image_column`. `skip` are positions to leave out.

    With `fold`, the split `validation` is that fold of train, and train is the rest.
    """
    if unknown := source.keys() - SourceSettings.model_fields.keys():
        known = ", ".join(name for name in SourceSettings.model_fields if name != "part_mb")
        raise TypeError(f"Unexpected argument {min(unknown)!r}. The settings for reading the data are {known}.")
    if isinstance(data, RowIndex):
        if fold is not None:
            raise TypeError("fold needs the data's path, and not rows that are open already.")
        rows, is_served = data, np.ones(len(data), bool)
    else:
        settings = SourceSettings(**source)
        paths = [os.fspath(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]
        dataset, doubts = survey(open_dataset(paths, settings), settings)
        _raise_stops([*dataset.notes, *doubts])
        is_held_out = fold is not None and canonical(split.lower()) == "validation"
        rows = RowIndex(dataset, dataset.train_split if is_held_out else split, max_pixels=settings.max_image_pixels)
        is_served = np.ones(len(rows), bool) if fold is None else _in_fold(dataset, rows, fold) == is_held_out
        rows.is_train &= not is_held_out
        _raise_stops(rows.label_notes)
        rows.refuses_pages = settings.bands is None
    if len(skip) and not 0 <= min(skip) <= max(skip) < len(rows):
        raise SettingsError(
            f"skip holds positions from {min(skip)} to {max(skip)}, and the split has {len(rows):,} images."
        )
    is_served[np.asarray(skip, int)] = False
    return rows if is_served.all() else rows.subset(np.flatnonzero(is_served))


def _in_fold(dataset: Dataset, rows: RowIndex, fold: int) -> np.ndarray:
    if rows.split != dataset.train_split:
        raise SettingsError(
            f"fold divides {dataset.train_split} into itself and validation. Leave it out for {rows.split}."
        )
    folds = small_values(whole_split(dataset, rows.split), ["fold"])["fold"]
    is_in = pc.equal(folds, str(whole_number("fold", fold, 0))).fill_null(False).to_numpy(zero_copy_only=False)
    if not is_in.any():
        known = sorted(folds.drop_null().unique().to_pylist(), key=lambda name: (len(name), name))
        way_out = (
            f"Its folds are {listed(known, 12)}." if known else "Convert it with the setting folds, such as folds=5."
        )
        raise SettingsError(f"{dataset.source} has no fold {fold}. {way_out}")
    return np.asarray(is_in[rows.source_rows])


@contextmanager
def stopping_with_keywords() -> Iterator[None]:
    try:
        yield
    except Stop as stop:
        raise LoaderStop(stop.findings) from None


def _raise_stops(findings: Iterable[Finding]) -> None:
    with stopping_with_keywords():
        raise_stops(findings)


def _close(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        _kept_open.discard(descriptor)
        os.close(descriptor)
