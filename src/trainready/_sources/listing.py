"""Turns a folder, a file or a glob into a listing: which files are there, and how to open one."""

import glob
import os
import re
import stat
from array import array
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._sources.model import RESULT_NAMES, STATE_FOLDER
from trainready._sources.paths import is_readable, unreadable_now
from trainready._sources.vocabulary import extension as extension
from trainready._sources.vocabulary import is_system_name
from trainready._text.phrases import listed

PARQUET_EXTENSIONS = frozenset({".parquet", ".parq", ".pq"})
IMAGE_EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".ico", ".tga", ".qoi", ".heic", ".heif", ".hif"}
)
MOST_LEVELS = 64
_DIGITS = re.compile(r"[0-9]+")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Entry(NamedTuple):
    name: str
    size: int
    """-1 for a link that leads nowhere."""
    mtime_ns: int
    readable: bool = True


class Entries:
    """Files as columns: of a million, only the names are Python objects."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.names: list[str] = []
        self.sizes, self.times, self.readable = array("q"), array("q"), array("b")
        for entry in entries:
            self.append(entry)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Entry]:
        return map(Entry, self.names, self.sizes, self.times, map(bool, self.readable))

    def __getitem__(self, position: int) -> Entry:
        return Entry(self.names[position], self.sizes[position], self.times[position], bool(self.readable[position]))

    def append(self, entry: Entry) -> None:
        self.names.append(entry.name)
        self.sizes.append(entry.size)
        self.times.append(entry.mtime_ns)
        self.readable.append(entry.readable)

    def with_extension(self, extensions: Collection[str]) -> list[Entry]:
        return [self[position] for position, name in enumerate(self.names) if extension(name) in extensions]

    def sorted(self) -> Self:
        """In natural order. The keys are packed, since a Python object for each would double the peak memory."""
        keys, ends = bytearray(), array("q", [0])
        for name in self.names:
            keys += natural_key(name)
            ends.append(len(keys))
        packed = pa.Array.from_buffers(pa.large_binary(), len(self), [None, pa.py_buffer(ends), pa.py_buffer(keys)])
        order = np.from_dlpack(pc.sort_indices(packed))
        del packed, keys, ends
        return type(self)(self[position] for position in map(int, order))


@dataclass
class Listing:
    """An archive's members make a subclass, which overrides `open`."""

    root: Path
    is_whole_folder: bool
    """False when the user picked the files, so that absent shards are no surprise."""
    is_one_file: bool = False
    images: Entries = field(default_factory=Entries)
    """The files that are named as images, in natural order."""
    others: Entries = field(default_factory=Entries)
    empty_folders: list[str] = field(default_factory=list)
    unopenable: dict[str, str] = field(default_factory=dict)
    """Why each of these is in neither list."""
    hidden: list[str] = field(default_factory=list)
    """The images in hidden folders."""
    elsewhere: dict[str, Path] = field(default_factory=dict)
    """Where a file lies that is listed here, and is outside `root`."""
    excluded: list[str] = field(default_factory=list)
    """What the `exclude` setting took out."""
    notes: list[Finding] = field(default_factory=list)

    def add(self, entry: Entry) -> None:
        """File it by its name, unless it is a hidden or system file."""
        folder, _, leaf = entry.name.rpartition("/")
        kind = extension(leaf)
        refuse_if_too_deep(folder)
        is_hidden = leaf.startswith(".") and kind not in PARQUET_EXTENSIONS and not _is_hidden_by_chance(leaf)
        if (is_hidden or is_system_name(leaf)) and not self.is_one_file:
            return
        if _is_hidden_folder(folder) and self.is_whole_folder:
            self.hidden += [_escaped(entry.name)] if kind in IMAGE_EXTENSIONS else []
        elif kind in IMAGE_EXTENSIONS:
            self.images.append(entry)
        elif kind not in PARQUET_EXTENSIONS and _UNDECODED.search(entry.name):
            self.unopenable[_escaped(entry.name)] = "its name is not UTF-8"
        else:
            self.others.append(entry)

    def finish(self) -> None:
        """Sort the files, once all are added."""
        for names in ([str(self.root)], self.images.names, self.others.names):
            if bad := [_escaped(name) for name in names if not name.isascii() and _UNDECODED.search(name)]:
                raise DataError(
                    f"These names are not UTF-8, so they can't be stored as ids: {listed(bad)}. Rename them."
                )
        self.images, self.others = self.images.sorted(), self.others.sorted()
        self.empty_folders.sort()

    def open(self, name: str) -> IO[bytes]:
        return open(self.elsewhere.get(name) or self.root / name, "rb")

    def read(self, name: str) -> bytes:
        try:
            with self.open(name) as stream:
                return stream.read()
        except OSError as error:
            raise unreadable_now(str(self.root / name), error) from error

    def readme(self) -> str:
        is_there = any(entry.name == "README.md" and entry.readable for entry in self.others.with_extension({".md"}))
        return self.read("README.md").decode("utf-8-sig", "replace") if is_there else ""


def refuse_if_too_deep(folder: str) -> None:
    if folder.count("/") >= MOST_LEVELS:
        raise DataError(
            f"{_escaped(folder)[:80]}… lies more than {MOST_LEVELS} folders deep, which is the limit. "
            "Move its files up, or point data at a folder further down."
        )


def natural_key(name: str) -> bytes:
    """Sorts `part.2` before `part.10`, and a folder's files together."""
    return os.fsencode(_DIGITS.sub(_with_length, name.casefold()).replace("/", "\x01") + "\x00" + name)


def split_glob(data: str) -> tuple[Path, str | None]:
    """The longest part of `data` that exists, and the pattern after it. Brackets in real names stay literal."""
    path = Path(os.path.abspath(data))
    if os.path.lexists(path):
        return path, None
    base = next(parent for parent in path.parents if parent.exists())
    return base, path.relative_to(base).as_posix()


def list_files(data: str) -> Listing:
    base, pattern = split_glob(data)
    if pattern is not None:
        listing = _list_matches(data, base, pattern)
    elif os.path.isdir(base):
        if (base / STATE_FOLDER).is_dir():
            raise DataError(f"{data} is a results folder, not a dataset. Its converted images are in {base / 'clean'}.")
        listing = Listing(base, is_whole_folder=True)
        _walk(listing, str(base), "", frozenset())
    else:
        listing = Listing(base.parent, is_whole_folder=False, is_one_file=True)
        _add(listing, str(base), base.name)
    listing.finish()
    return listing


def _with_length(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"0{chr(min(len(digits), 120) + 2)}{digits}"


def _escaped(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _list_matches(data: str, base: Path, pattern: str) -> Listing:
    listing = Listing(base, is_whole_folder=False)
    walked: set[str] = set()
    for name in sorted({name.rstrip("/") for name in glob.glob(pattern, root_dir=base, recursive=True)}):
        parents = [parent.as_posix() for parent in Path(name).parents[:-1]]
        if any(parent in walked or _is_skipped(str(base / parent)) for parent in parents):
            continue
        if not os.path.isdir(base / name):
            _add(listing, str(base / name), name)
        elif not _is_skipped(str(base / name)):
            walked.add(name)
            _walk(listing, str(base / name), f"{name}/", frozenset())
    if listing.images or listing.others or listing.unopenable:
        return listing
    if re.search(r"[*?\[]", pattern):
        raise DataError(f"No file matches {data}. Check the pattern; it is looked up in {base}.")
    if re.match(r"[a-z][a-z0-9+]*://", data):
        raise DataError(f"{data} is a URL, and only hf://datasets/OWNER/NAME is fetched. Download the files first.")
    hint = f" For a dataset on the Hub, write hf://datasets/{data}." if re.fullmatch(r"[\w-]+/[\w.-]+", data) else ""
    raise DataError(f"{base / pattern} does not exist. Set data to a folder, a file or a glob.{hint}")


def _is_skipped(folder: str) -> bool:
    """A system folder, a Python environment, or what the workflow wrote: none of them is ever data."""
    return is_system_name(os.path.basename(folder)) or os.path.exists(f"{folder}/pyvenv.cfg") or _is_ours(folder)


def _is_ours(path: str) -> bool:
    """Anything else in a results folder is the user's."""
    folder, name = os.path.split(path)
    return name in RESULT_NAMES and os.path.isdir(os.path.join(folder, STATE_FOLDER))


def _is_hidden_by_chance(name: str) -> bool:
    """As `.22 LR` is."""
    return name[1:2].isdecimal()


@lru_cache(maxsize=1024)
def _is_hidden_folder(folder: str) -> bool:
    return any(name.startswith(".") and not _is_hidden_by_chance(name) for name in folder.split("/"))


def _walk(listing: Listing, folder: str, prefix: str, ancestors: frozenset[str]) -> None:
    refuse_if_too_deep(prefix[:-1])
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    before, subfolders = len(listing.images) + len(listing.others), []
    try:
        with os.scandir(folder) as children:
            for child in children:
                if not (os.path.isdir(child) if child.is_symlink() else child.is_dir()):
                    _add(listing, child.path, prefix + child.name)
                elif not _is_skipped(child.path):
                    subfolders.append(child.name)
    except OSError as error:
        raise DataError(f"{_escaped(folder)} can't be listed: {error.strerror}. Check its permissions.") from error
    for name in subfolders:
        _walk(listing, os.path.join(folder, name), f"{prefix}{name}/", ancestors | {real})
    is_empty = not subfolders and len(listing.images) + len(listing.others) == before
    if prefix and is_empty and not _is_hidden_folder(prefix) and not os.path.isdir(f"{folder}/{STATE_FOLDER}"):
        listing.empty_folders.append(_escaped(prefix[:-1]))


def _add(listing: Listing, path: str, name: str) -> None:
    if name.rpartition("/")[2] in RESULT_NAMES and _is_ours(path) and not listing.is_one_file:
        return
    try:
        status = os.stat(path)
    except OSError:
        listing.add(Entry(name, -1, 0, readable=False))
        return
    if stat.S_ISREG(status.st_mode):
        listing.add(Entry(name, status.st_size, status.st_mtime_ns, is_readable(path, status)))
    elif not name.rpartition("/")[2].startswith("."):
        listing.unopenable[_escaped(name)] = "it is a pipe, a socket or a device"
