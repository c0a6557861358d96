"""The JSON in which a `Dataset` or a `Part` is kept for the jobs. Its table of files is parquet, in base64."""

import base64
import json
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar, get_type_hints

import pyarrow as pa
from pydantic import TypeAdapter

from trainready._errors import TrainreadyError
from trainready._sources.file_table import LABEL, FileTable
from trainready._sources.model import Dataset, Part, SourceFile

FORMAT_VERSION = 2

Stored = TypeVar("Stored", Dataset, Part)
_adapter = cache(TypeAdapter)


def dump(value: Dataset | Part) -> bytes:
    types = _field_types(type(value))
    plain = {name: _adapter(kind).dump_python(getattr(value, name), mode="json") for name, kind in types.items()}
    table = base64.b64encode(value.files.to_bytes()).decode()
    return json.dumps({"format_version": FORMAT_VERSION, **plain, "files": table}).encode()


def load(model: type[Stored], text: bytes) -> Stored:
    """What `dump` of this release or an earlier one wrote."""
    stored = json.loads(text)
    if stored.get("format_version", 1) > FORMAT_VERSION:
        raise TrainreadyError("This results folder was written by a newer trainready. Upgrade trainready to read it.")
    if "format_version" in stored:
        files = FileTable.from_bytes(base64.b64decode(stored["files"]))
    else:
        pieces = stored.get("pieces", [])
        files = _from_version_1(stored.get("files") or [piece["file"] for piece in pieces])
        stored |= {"kind": "folder" if files.are_images else "parquet", **(pieces[0] if pieces else {})}
    types = _field_types(model)
    return model(
        files=files, **{n: _adapter(kind).validate_python(stored[n]) for n, kind in types.items() if n in stored}
    )


def _field_types(model: type[Dataset | Part]) -> dict[str, Any]:
    hints = get_type_hints(model, localns={"FileTable": FileTable})
    return {field.name: hints[field.name] for field in fields(model) if field.name != "files"}


def _from_version_1(files: list[dict[str, Any]]) -> FileTable:
    """Version 1 had an object for each file, with a loose image's class among its constants."""
    if files[0]["image"]:
        return FileTable.of_files(map(_adapter(SourceFile).validate_python, files))
    columns = {name: [file[name] for file in files] for name in ("name", "split", "size", "mtime_ns")}
    labels = pa.array([dict(file["constants"]).get(LABEL) for file in files], pa.string())
    return FileTable(pa.table(columns | {"readable": [True] * len(files), LABEL: labels}))
