"""Turns a folder, a file or a glob into a list of files."""

import glob
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trainready._errors import DataError
from trainready._sources.model import STATE_FOLDER
from trainready._text.phrases import listed

PARQUET_EXTENSIONS = frozenset({".parquet", ".parq", ".pq"})
IMAGE_EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".ico", ".tga", ".qoi"}
)
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir"})
_DIGITS = re.compile(r"[0-9]+")


class Entry(NamedTuple):
    name: str
    size: int
    """-1 for a link that leads nowhere."""
    mtime_ns: int


@dataclass
class Listing:
    root: Path
    is_whole_folder: bool
    """False when the user picked the files, so that absent shards are no surprise."""
    parquet: list[Entry] = field(default_factory=list)
    images: list[Entry] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


def extension(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def natural_key(name: str) -> bytes:
    """Sorts `part.2` before `part.10`, and a folder's files together."""

    def with_length(number: re.Match[str]) -> str:
        digits = number[0].lstrip("0")
        return f"0{chr(min(len(digits), 120) + 2)}{digits}"

    return os.fsencode(_DIGITS.sub(with_length, name.casefold()).replace("/", "\x01") + "\x00" + name)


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
    elif base.is_dir():
        if (base / STATE_FOLDER).is_dir():
            raise DataError(f"{data} is a results folder, not a dataset. Its converted images are in {base / 'clean'}.")
        listing = Listing(base, is_whole_folder=True)
        _walk(listing, str(base), "", frozenset())
    else:
        listing = Listing(base.parent, is_whole_folder=False)
        (listing.images if extension(base.name) in IMAGE_EXTENSIONS else listing.parquet).append(
            _entry(str(base), base.name)
        )
    for entries in (listing.parquet, listing.images):
        entries.sort(key=lambda entry: natural_key(entry.name))
    listing.others.sort()
    _refuse_undecodable_names(listing)
    return listing


def _list_matches(data: str, base: Path, pattern: str) -> Listing:
    listing = Listing(base, is_whole_folder=False)
    walked: set[str] = set()
    for name in sorted({name.rstrip("/") for name in glob.glob(pattern, root_dir=base, recursive=True)}):
        parents = [parent.as_posix() for parent in Path(name).parents[:-1]]
        if any(parent in walked or _is_skipped(str(base / parent)) for parent in parents):
            continue
        if not (base / name).is_dir():
            _add(listing, str(base / name), name)
        elif not _is_skipped(str(base / name)):
            walked.add(name)
            _walk(listing, str(base / name), f"{name}/", frozenset())
    if listing.parquet or listing.images or listing.others:
        return listing
    if re.search(r"[*?\[]", pattern):
        raise DataError(f"No file matches {data}. Check the pattern; it is looked up in {base}.")
    if re.match(r"[a-z][a-z0-9+]*://", data):
        raise DataError(f"{data} is a URL, and only hf://datasets/OWNER/NAME is fetched. Download the files first.")
    hint = f" For a dataset on the Hub, write hf://datasets/{data}." if re.fullmatch(r"[\w-]+/[\w.-]+", data) else ""
    raise DataError(f"{base / pattern} does not exist. Set data to a folder, a file or a glob.{hint}")


def _is_skipped(folder: str) -> bool:
    """Litter, a Python environment, or our own results: none of them is ever data."""
    return os.path.basename(folder).lower() in _LITTER or any(
        os.path.exists(os.path.join(folder, marker)) for marker in (STATE_FOLDER, "pyvenv.cfg")
    )


def _walk(listing: Listing, folder: str, prefix: str, ancestors: frozenset[str]) -> None:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as scan:
            children = list(scan)
    except OSError as error:
        raise DataError(f"{folder} can't be listed: {error.strerror}. Check its permissions.") from error
    for child in children:
        if not child.is_dir():
            _add(listing, child.path, prefix + child.name)
        elif not child.name.startswith(".") and not _is_skipped(child.path):
            _walk(listing, child.path, f"{prefix}{child.name}/", ancestors | {real})


def _add(listing: Listing, path: str, name: str) -> None:
    leaf = name.rpartition("/")[2]
    kind = extension(leaf)
    if leaf.startswith("._") or leaf.lower() in _LITTER:
        return
    if kind in PARQUET_EXTENSIONS:
        listing.parquet.append(_entry(path, name))
    elif leaf.startswith("."):
        return
    elif kind in IMAGE_EXTENSIONS:
        listing.images.append(_entry(path, name))
    else:
        listing.others.append(name)


def _entry(path: str, name: str) -> Entry:
    try:
        status = os.stat(path)
    except OSError:
        return Entry(name, -1, 0)
    return Entry(name, status.st_size, status.st_mtime_ns)


def _refuse_undecodable_names(listing: Listing) -> None:
    names = [str(listing.root), *(entry.name for entry in listing.parquet + listing.images)]
    bad = [os.fsencode(name).decode(errors="backslashreplace") for name in names if re.search("[\udc80-\udcff]", name)]
    if bad:
        raise DataError(f"These names are not UTF-8, so they can't be stored as ids: {listed(bad)}. Rename them.")
