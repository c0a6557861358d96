"""Reads images that are members of zips and tars, and any loose ones beside them."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pydantic import TypeAdapter

from trainready._sources.arrow_types import distinct_values
from trainready._sources.containers.archive_members import Archive, MemberPlace, Opening, opened, prepare, read_member
from trainready._sources.containers.streams import Damage
from trainready._sources.file_table import CARRIED, MASK_FILE, STATE_COLUMNS, FileTable
from trainready._sources.folders.folder_reader import FolderReader
from trainready._sources.interface import Batch, Rows, Survey
from trainready._sources.model import Location, Part, Sample, SourceFile
from trainready._sources.paths import read_image_file, too_large

ARCHIVE = "archive"
"""The column that holds each image's `Archive` as JSON, or null for a loose one. Those of its `MemberPlace` follow.

A column of masks has the same columns, after its own name and a colon."""
PLACE_COLUMNS = tuple(f"member_{name}" for name in MemberPlace._fields)

_adapter = cache(TypeAdapter)


class ArchiveReader(FolderReader):
    """An image's name is the path that it would have after unpacking, and its time is its archive's."""

    def read(self, part: Part, other_columns: bool, rows: Rows | None) -> Iterator[Batch]:
        if rows is not None:
            part = replace(part, files=part.files.named(name for name in rows if 0 in rows[name]))
        return _PartReader(part).read(part, other_columns, None)

    def survey(self, location: Location, file: SourceFile) -> Survey:
        return Survey({}, "image files in archives")


class _PartReader(FolderReader):
    """Knows where one part's masks lie, since a mask is asked for by its name alone."""

    def __init__(self, part: Part) -> None:
        self._part = part

    def images(self, location: Location, files: FileTable) -> Iterator[Sample]:
        members = Members(location, files)
        for position, (name, size, mtime_ns, readable) in enumerate(files.values(*STATE_COLUMNS)):
            yield members.read(position, name, (size, mtime_ns) if readable else None)

    def read_mask(self, location: Location, mask: dict[str, Any]) -> bytes | None:
        members, position = self._masks[mask["name"]]
        return members.read(position, mask["name"], (mask["size"], mask["mtime_ns"]) if mask["readable"] else None).data

    @cached_property
    def _masks(self) -> dict[str, tuple["Members", int]]:
        files = self._part.files
        masks: dict[str, tuple[Members, int]] = {}
        for column in (field.name for field in files.table[CARRIED].type if field.type == MASK_FILE):
            members = Members(self._part.location, files, f"{column}:")
            names = pc.struct_field(files.table[CARRIED], [column, "name"]).to_pylist()
            masks |= {name: (members, position) for position, name in enumerate(names)}
        return masks


class Members:
    """A table's images by position. It holds arrays and no open file, so it is safe in threads, forks and pickles."""

    def __init__(self, location: Location, files: FileTable, prefix: str = "") -> None:
        self._location = location
        texts, codes = distinct_values(files.table[prefix + ARCHIVE])
        self._archives = [text and _adapter(Archive).validate_python(json.loads(text)) for text in texts]
        self._openings: list[Opening | None] = [archive and prepare(location, archive) for archive in self._archives]
        self._codes = codes.copy()
        self._places = np.stack([files.numbers(prefix + name) for name in PLACE_COLUMNS], axis=1)

    def path(self, position: int, name: str) -> str:
        """The file that reading the image opens."""
        opening = self._openings[self._codes[position]]
        return opening.path if opening else os.path.join(self._location.root, name)

    def read(self, position: int, name: str, listed_as: tuple[int, int] | None = None) -> Sample:
        code, sample = self._codes[position], Sample(name, 0, -1, None, name)
        if (opening := self._openings[code]) is None:
            return read_image_file(self._location, self.path(position, name), sample, listed_as)
        archive, place = self._archives[code], MemberPlace(*self._places[position].tolist())
        archive.path(self._location)
        if max(place.size, place.stored) > self._location.max_image_bytes:
            return too_large(sample, place.size)
        try:
            with opened(opening, archive.name) as window:
                data = read_member(window, place)
        except Damage as damage:
            return sample._replace(status="corrupt", reason=f"in {archive.name}, {damage}")
        return sample._replace(data=data) if data else sample._replace(status="missing", reason="the file is empty")
