"""Keeps what a dataset's annotation files say, so that they are parsed again only when one changes."""

import json
import os
import time
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import TypeAdapter

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.annotations import stored_objects
from trainready._sources.annotations.sets import AnnotationSet
from trainready._sources.cache import CacheError, digest, ensure_file
from trainready._sources.file_table import POINTER
from trainready._sources.listing import Entry, Listing

Parsed = tuple[list[AnnotationSet], list[Finding]]

_KEEP_FROM_BYTES = 256 << 10
_FILE_COST = 4096
_UNUSED_SECONDS = 30 * 24 * 3600
_findings = cache(lambda: TypeAdapter(tuple[Finding, ...]))


class SetCache:
    def __init__(
        self, listing: Listing, names: Sequence[str], entries: Sequence[Entry], settings: SourceSettings
    ) -> None:
        self._listing, self._entries = listing, entries
        # One run may open the same folder twice, by two globs. Neither may replace the other's files.
        self.subject = digest(
            os.path.realpath(listing.root),
            _digest_of(chain(names, (entry.name for entry in entries))),
            settings.annotation_files,
            settings.box_format,
            settings.exclude,
        )
        self._states = self._file_states()
        self.state = digest(_code(), _digest_of(map(str, self._states)), xxhash.xxh3_64_hexdigest(listing.images.sizes))
        self._path = stored_objects.folder() / f"{self.subject}.{self.state}.sets"
        self._is_worth_keeping = sum(entry.size + _FILE_COST for entry in entries) >= _KEEP_FROM_BYTES

    def changed_files(self) -> list[str]:
        """Those that are no longer as `state` says."""
        pairs = zip(self._entries, self._states, self._file_states(), strict=True)
        return [entry.name for entry, before, now in pairs if before != now]

    def load(self) -> Parsed | None:
        try:
            with zipfile.ZipFile(self._path) as kept:
                header = json.loads(kept.read("header"))
                sets = [_set_from(plain, kept.read(str(number))) for number, plain in enumerate(header["sets"])]
            pointing = [field for each in sets for field in each.columns.schema if field.type == POINTER]
            paths = [self._path, *map(stored_objects.path_of, pointing)]
        except (OSError, KeyError, ValueError, zipfile.BadZipFile):
            return None
        if None in paths:
            return None
        for path in filter(None, paths):
            with suppress(OSError):
                os.utime(path)
        return sets, list(_findings().validate_python(header["findings"]))

    def save(self, parsed: Parsed) -> None:
        """A cache that can't be written only costs time."""
        sets, findings = parsed

        def write(stream: BinaryIO) -> None:
            header = {"sets": list(map(_plain, sets)), "findings": _findings().dump_python(tuple(findings))}
            with zipfile.ZipFile(stream, "w") as kept:
                kept.writestr("header", json.dumps(header), zipfile.ZIP_DEFLATED, compresslevel=1)
                for number, each in enumerate(sets):
                    kept.writestr(str(number), _as_bytes(each.columns.append_column("covered", [each.covered])))

        if self._is_worth_keeping:
            with suppress(CacheError, OSError):
                ensure_file(self._path, 0, lambda _: False, write, "")
                for path in self._path.parent.iterdir():
                    if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                        path.unlink()

    def _file_states(self) -> list[int]:
        def state(entry: Entry) -> object:
            try:
                status = os.stat(f"{self._listing.root}/{entry.name}")
            except OSError:
                return entry  # A member of an archive has the archive's time.
            # Unpacking or copying can give new content the old size and time, but not the old ctime.
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns

        return [xxhash.xxh3_64_intdigest(repr(state(entry)).encode()) for entry in self._entries]


def _digest_of(texts: Iterable[str]) -> str:
    running = xxhash.xxh3_128()
    for text in texts:
        running.update(f"{text}\0".encode())
    return running.hexdigest()


@cache
def _code() -> str:
    """Another release may read the same files differently."""
    package = Path(__file__).parent
    return _digest_of(path.read_text("utf-8") for path in sorted([*package.glob("*.py"), *package.parent.glob("*.py")]))


def _as_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def _plain(each: AnnotationSet) -> dict[str, Any]:
    plain = {
        field.name: getattr(each, field.name) for field in fields(each) if field.name not in ("columns", "covered")
    }
    return plain | {
        "files": list(each.files),
        "splits": {split: photos.tolist() for split, photos in each.splits.items()},
        "notes": _findings().dump_python(each.notes),
        "same_as": list(each.same_as),
    }


def _set_from(plain: dict[str, Any], stored: bytes) -> AnnotationSet:
    table = pa.ipc.open_stream(stored).read_all()
    rebuilt = {
        "files": set(plain["files"]),
        "columns": table.drop_columns("covered"),
        "covered": np.array(table["covered"].to_numpy(), bool),
        "splits": {split: np.array(photos, np.int64) for split, photos in plain["splits"].items()},
        "settings": tuple(plain["settings"]),
        "notes": _findings().validate_python(plain["notes"]),
        "same_as": frozenset(plain["same_as"]),
    }
    return AnnotationSet(**plain | rebuilt)
