"""Reads parquet footers, and explains the files that have none."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from trainready._errors import DataError
from trainready._sources.arrow_types import is_countable
from trainready._sources.listing import Entry
from trainready._sources.paths import is_transient, unreadable_now
from trainready._text.phrases import counted

_LARGEST_SMALL_CELL = 256
_BLOCK = 4096
_SAMPLED_BLOCKS = 4
_MOST_PROBLEMS_SHOWN = 50


@dataclass(frozen=True)
class Footer:
    entry: Entry
    path: Path
    metadata: pq.FileMetaData
    schema: pa.Schema
    fingerprint: str

    @property
    def features(self) -> dict[str, Any]:
        return features_in(self.schema)


def features_in(schema: pa.Schema) -> dict[str, Any]:
    """What Hugging Face `datasets` recorded about each column."""
    return _features((schema.metadata or {}).get(b"huggingface", b""))


def open_parquet(path: str | Path) -> pq.ParquetFile:
    """Open a file so that a column is read a page at a time, whatever its row group holds."""
    return pq.ParquetFile(pa.OSFile(str(path)), pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True)


def damaged(file: str, error: Exception, rows: str = "its rows") -> DataError:
    """The error for a file whose footer was read, and whose pages can't be."""
    if is_transient(error):
        return unreadable_now(file, error)
    cause = str(error).strip().splitlines()[0]
    return DataError(f"{file} is damaged inside, and {rows} can't be read ({cause}). Download or export it again.")


def read_footers(root: Path, entries: Sequence[Entry]) -> tuple[list[Footer], list[str]]:
    """The footers of the usable files, and a sentence for each of the others."""
    footers, problems = [], []
    for entry in entries:
        path = root / entry.name
        try:
            with open_parquet(path) as file:
                metadata, schema = file.metadata, file.schema_arrow
            fingerprint = _fingerprint(path, entry.size, metadata.serialized_size)
            footers.append(Footer(entry, path, metadata, schema, fingerprint))
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            problems.append(f"{entry.name} {_diagnose(path, error)}")
    return footers, problems


def refuse(root: Path, problems: Sequence[str]) -> None:
    """Report every problem at once."""
    if problems:
        lines = [f"  {problem}" for problem in problems[:_MOST_PROBLEMS_SHOWN]]
        if len(problems) > _MOST_PROBLEMS_SHOWN:
            lines.append(f"  ... and {len(problems) - _MOST_PROBLEMS_SHOWN:,} more.")
        raise DataError("\n".join([f"{counted(len(problems), 'problem')} with the files in {root}:", *lines]))


def _fingerprint(path: Path, size: int, footer_size: int) -> str:
    digest = xxhash.xxh3_64(str(size).encode())
    with path.open("rb", buffering=0) as file:
        for block in range(_SAMPLED_BLOCKS):
            file.seek(size * block // _SAMPLED_BLOCKS)
            digest.update(file.read(_BLOCK))
        file.seek(size - footer_size - 8)
        digest.update(file.read(footer_size))
    return digest.hexdigest()


def _diagnose(path: Path, error: Exception) -> str:
    if path.is_symlink() and not path.exists():
        return f"is a link to {os.readlink(path)}, which is gone. Download it again, or copy it with cp -L."
    try:
        with path.open("rb") as file:
            start = file.read(512)
            file.seek(max(0, path.stat().st_size - 4))
            end = file.read()
    except OSError as cause:
        return f"can't be opened: {cause.strerror}. Check its permissions."
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return "is empty (0 bytes). Download or export it again."
    if text.startswith(b"version https://git-lfs"):
        return 'is a Git LFS pointer, not the data. Run "git lfs pull" in its repository.'
    if text.startswith(b"<"):
        return "is an HTML page, not the data. Download it again from its raw (resolve/) link, logged in if need be."
    if start.startswith(b"PARE"):
        return "is encrypted. Export it without encryption."
    if start.startswith(b"PAR1"):
        if end != b"PAR1":
            return "is truncated: it begins as parquet, but its end is missing. Download or export it again."
        return f"has a damaged footer ({str(error).strip().splitlines()[0]}). Download or export it again."
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "is an Arrow file, not parquet. Export it with Dataset.to_parquet."
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")) or start[257:262] == b"ustar":
        return "is an archive, not parquet. Unpack it first."
    return f"is not parquet: it begins with {start[:40]!r}. Download or export it again."


@lru_cache(maxsize=16)
def _features(text: bytes) -> dict[str, Any]:
    try:
        stored = json.loads(text)
        features = stored.get("info", stored)["features"]
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
    return features if isinstance(features, dict) else {}


def is_small(metadata: pq.FileMetaData, schema: pa.Schema, name: str) -> bool:
    """Whether a column holds single values that are small enough to read all at once."""
    if schema.names.count(name) != 1 or not is_countable(schema.field(name).type):
        return False
    leaf = leaf_index(metadata, name, None)
    size = sum(metadata.row_group(g).column(leaf).total_uncompressed_size for g in range(metadata.num_row_groups))
    return bool(size <= min(_LARGEST_SMALL_CELL * metadata.num_rows + 4096 * metadata.num_row_groups, 128 << 20))


def leaf_index(metadata: pq.FileMetaData, column: str, struct_field: str | None) -> int:
    """The position, among parquet's flat columns, of a column's values or of one field of its structs."""
    paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    if struct_field is None and column in paths:
        return paths.index(column)
    ending = f".{struct_field}" if struct_field else ""
    return next(index for index, path in enumerate(paths) if path.startswith(f"{column}.") and path.endswith(ending))
