"""Checks converted data against its manifests. It needs nothing else: no source, no plan and no TensorFlow."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._errors import DataError
from trainready._formats.manifests import MANIFEST, DamagedDatasetError, Manifest, StoredFile
from trainready._formats.snapshot.layout import SnapshotManifest, SplitsManifest
from trainready._stages.convert.in_threads import map_in_threads
from trainready._stages.convert.manifest import CARD, CleanManifest
from trainready.progress import Progress


@dataclass
class Checked:
    """One folder of converted data."""

    folder: Path
    rows: int = 0
    shards: int = 0
    files: list[tuple[Path, StoredFile]] = field(default_factory=list)
    """Each with the folder that its path is relative to."""
    damage: list[str] = field(default_factory=list)
    """Sentences, each of which names a file."""

    @property
    def bytes(self) -> int:
        return sum(file.bytes for _, file in self.files)


def check(path: Path, threads: int) -> list[Checked]:
    """`path` is a results folder, its clean/ or tfdata/, or one snapshot. Every listed file is read in full."""
    folders = list(_listings(path))
    if not folders:
        state = "holds no converted data" if path.is_dir() else "is not a folder"
        raise DataError(f"{path} {state}. Give a results folder in which the convert target has run.")
    with Progress(sum(len(checked.files) for checked in folders), "verify", "files") as progress:
        for checked in folders:
            faults = map_in_threads(lambda entry: entry[1].fault(entry[0]), checked.files, threads)
            for (folder, file), fault in zip(checked.files, faults, strict=True):
                if fault:
                    checked.damage.append(f"{folder / file.path} {fault}.")
                progress.advance()
    return folders


def _listings(path: Path) -> Iterator[Checked]:
    own: list[tuple[type[Manifest], Callable[[Path, Checked], None]]] = [
        (CleanManifest, _list_clean),
        (SplitsManifest, _list_splits),
        (SnapshotManifest, _list_snapshot),
    ]
    layout = Layout(path)
    # The ledgers, where they came along, show the loss of a whole folder.
    inside = [(layout.clean, "assemble", _list_clean), (layout.tfdata, "pack", _list_splits)]
    wanted = [(path, lister) for model, lister in own if model.is_in(path)] or [
        (folder, lister) for folder, stage, lister in inside if folder.is_dir() or _was_published(layout, stage, folder)
    ]
    if not wanted and (path / MANIFEST).is_file():
        wanted = [(path, _list_snapshot)]
    for folder, lister in wanted:
        checked = Checked(folder)
        try:
            lister(folder, checked)
        except DamagedDatasetError:
            checked.damage.append(_lost_manifest(folder))
        yield checked


def _was_published(layout: Layout, stage: str, folder: Path) -> bool:
    return f"{folder.name}/{MANIFEST}" in Ledger(layout, stage).files


def _list_clean(folder: Path, checked: Checked) -> None:
    shards = [shard for split in CleanManifest.read(folder).splits.values() for shard in split.shards]
    checked.rows, checked.shards = sum(shard.rows for shard in shards), len(shards)
    checked.files += [(folder, shard) for shard in shards]
    checked.damage += _unlisted(folder, ".parquet", shards)
    if not (folder / CARD).is_file():
        checked.damage.append(f"{folder / CARD} is missing.")


def _list_splits(folder: Path, checked: Checked) -> None:
    listed: dict[Path, StoredFile | None]
    try:
        listed = {folder / Path(file.path).parent: file for file in SplitsManifest.read(folder).splits.values()}
    except DamagedDatasetError:
        checked.damage.append(_lost_manifest(folder))
        listed = dict.fromkeys(sorted(manifest.parent for manifest in folder.glob(f"*/{MANIFEST}")))
    for split, manifest in listed.items():
        try:
            _list_snapshot(split, checked)
            checked.files += [(folder, manifest)] if manifest else []
        except DamagedDatasetError:
            checked.damage.append(_lost_manifest(split))


def _list_snapshot(folder: Path, checked: Checked) -> None:
    manifest = SnapshotManifest.read(folder)
    checked.rows += manifest.rows
    checked.shards += len(manifest.shards)
    checked.files += [(folder, file) for file in (*manifest.shards, *manifest.files)]
    checked.damage += _unlisted(folder, ".snapshot", manifest.shards)


def _lost_manifest(folder: Path) -> str:
    if not folder.is_dir():
        return f"{folder} is missing."
    return f"{folder / MANIFEST} is {'damaged' if (folder / MANIFEST).exists() else 'missing'}."


def _unlisted(folder: Path, suffix: str, listed: Sequence[StoredFile]) -> list[str]:
    """Loaders that glob would take such a file for data."""
    found = {Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name.endswith(suffix)}
    strays = sorted(path for path in found - {folder / file.path for file in listed} if not path.name.startswith("."))
    return [f"{path} is not in the manifest, and would be read as data." for path in strays]
