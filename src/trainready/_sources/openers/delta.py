"""Reads a Delta table: of the parquet files in its folder, those that its log says are current."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored
from trainready._sources.listing import PARQUET_EXTENSIONS, Entries, Listing, extension
from trainready._sources.model import Location
from trainready._sources.openers.found import Found
from trainready._sources.openers.parquet_files import open_shards
from trainready._sources.paths import is_transient, unreadable_now
from trainready._sources.splits import partitions
from trainready._text.phrases import listed

LOG = "_delta_log"

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_HARMLESS_FEATURES = frozenset(
    {"timestampNtz", "vacuumProtocolCheck", "typeWidening", "variantType", "v2Checkpoint"}
    | {"deletionVectors", "columnMapping"}  # Refused where they are in use.
)


class _NotRead(Exception):
    """Why a table is refused."""


def open_delta(listing: Listing, location: Location, settings: SourceSettings) -> Found | None:
    """None where no folder is a Delta table, or where the user named one file."""
    tables = {name.partition(f"{LOG}/")[0] for name in listing.others.names if f"/{LOG}/" in f"/{name}"}
    tables |= {""} if (listing.root / LOG).is_dir() and not listing.is_one_file else set()
    if not tables:
        return None
    current = {table + name for table in tables for name in _current_files(listing.root / table)}
    if listing.is_whole_folder and (absent := sorted(current - set(listing.others.names))):
        raise DataError(f"The Delta log lists {listed(absent, 3)}, which {listing.root} lacks. Copy the whole table.")
    inside = [name for name in listing.others.names if name.startswith(tuple(tables)) and name not in current]
    logs = {name for name in inside if f"/{LOG}/" in f"/{name}"}
    past = [name for name in inside if name not in logs and extension(name) in PARQUET_EXTENSIONS]
    left_out = logs.union(past)
    kept = Entries(entry for entry in listing.others if entry.name not in left_out)
    if not current.intersection(kept.names):
        raise DataError(f"The Delta table in {listing.root} has no rows at its latest version. Restore an earlier one.")
    if (found := open_shards(replace(listing, others=kept), location, settings)) is None:
        raise DataError(f"The Delta table in {listing.root} holds no images. Point data at the folder of images.")
    found.unread = replace(found.unread, accounted=found.unread.accounted | left_out)
    found.notes += ignored(past, "no part of the Delta table's latest version", "Nothing.", "info")
    return found


def _current_files(table: Path) -> list[str]:
    files: dict[str, dict[str, Any]] = {}
    latest: dict[str, Any] = {}
    try:
        for actions in _versions(table / LOG):
            for action in actions:
                if action.get("sidecar"):
                    raise _NotRead("its checkpoint has sidecar files")
                if removed := action.get("remove"):
                    files.pop(unquote(removed["path"]), None)
                latest |= {key: action[key] for key in ("protocol", "metaData") if action.get(key)}
            # One version may remove a file and add it again, in either order.
            files |= {unquote(action["add"]["path"]): action["add"] for action in actions if action.get("add")}
        _check_readable(files, latest["protocol"], latest["metaData"])
    except (_NotRead, OSError, ValueError, LookupError, TypeError, AttributeError, pa.ArrowException) as error:
        if is_transient(error):
            raise unreadable_now(str(table / LOG), error) from error
        why = error if isinstance(error, _NotRead) else f"its log is damaged ({type(error).__name__}: {error})"
        raise DataError(f"The Delta table {table} is not read: {why}. Export it as plain parquet.") from error
    return list(files)


def _versions(log: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the last whole checkpoint, and of each commit after it."""
    names = sorted(os.listdir(log))
    commits = {int(match[1]): match[0] for match in map(_COMMIT.fullmatch, names) if match}
    pieces = defaultdict(list)
    for match in filter(None, map(_CHECKPOINT.fullmatch, names)):
        pieces[int(match[1]), int(match[2] or 1)].append(match[0])
    first, count = max((key for key, found in pieces.items() if len(found) == key[1]), default=(-1, 0))
    for name in pieces[first, count]:
        with pq.ParquetFile(pa.OSFile(str(log / name))) as file:
            kinds = [kind for kind in ("add", "protocol", "metaData", "sidecar") if kind in file.schema_arrow.names]
            yield from (batch.to_pylist() for batch in file.iter_batches(4096, columns=kinds))
    for version in range(first + 1, max(commits, default=first) + 1):
        if version not in commits:
            raise _NotRead(f"its log lacks version {version}")
        yield [json.loads(line) for line in (log / commits[version]).read_bytes().splitlines() if line.strip()]


def _check_readable(files: dict[str, dict[str, Any]], protocol: dict[str, Any], metadata: dict[str, Any]) -> None:
    if (unknown := set(protocol.get("readerFeatures") or ()) - _HARMLESS_FEATURES) or protocol["minReaderVersion"] > 3:
        raise _NotRead(f"it needs {listed(sorted(unknown)) or 'a newer reader'}")
    if dict(metadata.get("configuration") or ()).get("delta.columnMapping.mode", "none") != "none":
        raise _NotRead("it maps its columns to other names")
    for name, added in files.items():
        if added.get("deletionVector"):
            raise _NotRead("it deletes rows by deletion vectors")
        if ":/" in name or name.startswith(("/", "../")):
            raise _NotRead("its files lie outside its folder")
        if _filled(dict(added.get("partitionValues") or ()).items()) != _filled(partitions(name).items()):
            raise _NotRead("its folders are not named for its partitions")


def _filled(pairs: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    return {key: value for key, value in pairs if value}
