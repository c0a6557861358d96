"""Tells, without reading an artifact, whether the report's files are up to date."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainready._engine.layout import INTERNAL, Layout
from trainready._system.files import write_if_changed

_PACKAGE = Path(__file__).parent
_SHARED_CODE = ("_text/phrases.py", "_text/tables.py")


class Freshness:
    """For each of the report's files, a stamp of what it was made from and of the file as it was written."""

    def __init__(self, layout: Layout) -> None:
        self._path = layout.state / "report.json"
        try:
            self._stamps: dict[str, str] = dict(json.loads(self._path.read_bytes())["stamps"])
        except (OSError, ValueError, KeyError, TypeError):
            self._stamps = {}

    def holds(self, output: Path, inputs: str) -> bool:
        return self._stamps.get(output.name) == _stamp(output, inputs)

    def record(self, outputs: dict[Path, str]) -> None:
        stamps = {output.name: _stamp(output, inputs) for output, inputs in outputs.items()}
        write_if_changed(self._path, json.dumps({"format_version": 1, "stamps": stamps}).encode())


def stamp_of_run(layout: Layout) -> str:
    """Changes with the plan, any artifact, failure or published folder, and the report's own code."""
    folders = (layout.stage_folder("any").parent, layout.failure("any").parent)
    files = [file for folder in folders for file in _files_in(folder)]
    published = sorted(path.name for path in layout.root.iterdir() if path.is_dir() and path.name not in INTERNAL)
    code = [*_files_in(_PACKAGE), *(_PACKAGE.parent / name for name in _SHARED_CODE)]
    return _digest([layout.plan.read_bytes(), *map(_status, files), *published, *map(Path.read_bytes, code)])


def stamp_of_flagged(layout: Layout, audit_key: str) -> str:
    """Changes with the audit and the code that writes the CSV, but not with the page's template."""
    code = (_PACKAGE / "flagged.py", _PACKAGE.parent / "_text/tables.py")
    return _digest([audit_key, _status(layout.images_table), *map(Path.read_bytes, code)])


def _stamp(output: Path, inputs: str) -> str:
    # Not the file's time, which Snakemake sets after the job that wrote it.
    return _digest([inputs, str(output.stat().st_size) if output.exists() else ""])


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", "cache"))
        yield from (Path(parent, name) for name in sorted(names))


def _status(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{path.name} {status.st_size} {status.st_mtime_ns}"


def _digest(pieces: Iterable[str | bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece if isinstance(piece, bytes) else os.fsencode(piece))
        digest.update(b"\0")
    return digest.hexdigest()
