"""Manifests: the JSON files that say what converted data should hold, and the checks of files against them."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import xxhash
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator

from trainready._errors import DataError

MANIFEST = "manifest.json"
CARD = "README.md"
FORMAT_VERSION = 1

_BLOCK = 2**20


class FormatVersionError(DataError):
    """The data is in a format version that this release does not know."""


class DamagedDatasetError(DataError):
    """A shard is missing or has lost rows, or a file that describes the shards is damaged."""


AnnotationSummary = Annotated[dict[str, Any] | None, Field(exclude_if=lambda value: value is None)]
"""The kinds of annotation, the boxes' format and their classes. A manifest of plain data has no such key."""
PixelSummary = AnnotationSummary
"""The scales, backgrounds and bands by which the source's images became 8-bit RGB. Plain data has no such key."""


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class StoredFile(Entry):
    path: str
    """Relative to the manifest's folder."""
    bytes: NonNegativeInt
    checksum: str

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        if path.startswith("/") or ".." in path.split("/"):  # pathlib is slow for 100,000 files.
            raise ValueError("leaves the manifest's folder")
        return path

    def size_fault(self, folder: Path) -> str | None:
        """What the file's size shows to be wrong, as words that follow its name."""
        try:
            size = os.stat(f"{folder}/{self.path}").st_size
        except (FileNotFoundError, NotADirectoryError):
            return "is missing"
        if size == self.bytes:
            return None
        state = "is empty" if not size else "is cut short" if size < self.bytes else "has grown"
        return f"{state}: it has {size:,} bytes, and was written with {self.bytes:,}"

    def fault(self, folder: Path) -> str | None:
        """The same after reading all of it."""
        try:
            if fault := self.size_fault(folder):
                return fault
            return (
                None if file_checksum(f"{folder}/{self.path}") == self.checksum else "has changed: its checksum differs"
            )
        except OSError as error:
            return f"can't be read: {error.strerror}"


class Shard(StoredFile):
    rows: NonNegativeInt


class Origin(Entry):
    """A source file or, for loose images, all those of a split under the name `*`."""

    name: str
    bytes: int
    fingerprint: str


class Manifest(Entry):
    """Stored with its kind, its format version and a checksum of its own content."""

    kind: ClassVar[str]

    def write(self, folder: Path) -> None:
        content = {"format": self.kind, "format_version": FORMAT_VERSION, **self.model_dump(mode="json")}
        text = json.dumps({**content, "checksum": _content_checksum(content)}, indent=1, ensure_ascii=False)
        (folder / MANIFEST).write_bytes(f"{text}\n".encode())

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        """Whether the folder has a manifest that claims to be of this kind, however damaged the rest of it is."""
        try:
            with open(folder / MANIFEST, "rb") as file:
                return f'"{cls.kind}"'.encode() in file.read(_BLOCK)
        except OSError:
            return False

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] != FORMAT_VERSION:
                raise FormatVersionError(
                    f"{path} has the unknown format version {content['format_version']!r}, and this trainready "
                    f"reads version {FORMAT_VERSION}. Upgrade trainready."
                )
            if content.pop("checksum") != _content_checksum(content) or content["format"] != cls.kind:
                raise ValueError("not what was written")
            return cls.model_validate(content)
        except FileNotFoundError as error:
            raise DamagedDatasetError(f"{path} is missing. Restore it from a copy, or write the data again.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedDatasetError(f"{path} is damaged. Restore it from a copy, or write the data again.") from error


def new_checksum(data: bytes = b"") -> xxhash.xxh3_128:
    return xxhash.xxh3_128(data)


def checksum_text(checksum: xxhash.xxh3_128) -> str:
    return f"xxh128:{checksum.hexdigest()}"


def file_checksum(path: Path | str) -> str:
    checksum = new_checksum()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK):
            checksum.update(block)
    return checksum_text(checksum)


def stored_file(folder: Path, path: str) -> StoredFile:
    return StoredFile(path=path, bytes=(folder / path).stat().st_size, checksum=file_checksum(folder / path))


def _content_checksum(content: dict[str, Any]) -> str:
    return checksum_text(new_checksum(json.dumps(content, sort_keys=True).encode()))
