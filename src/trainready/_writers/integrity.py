"""Checks converted data against its manifests. It needs nothing else: no source, no plan and no TensorFlow."""

from pathlib import Path

from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._errors import DataError
from trainready._formats.manifests import MANIFEST, DamagedDatasetError
from trainready._system.threads import map_in_threads
from trainready._writers.registry import FORMATS, Format
from trainready._writers.writer import ListedFiles, Writer
from trainready.progress import Progress


def check(path: Path, threads: int) -> list[ListedFiles]:
    """Read every listed file under a results folder, one of its converted folders, or one snapshot."""
    listings = _listings(path)
    if not listings:
        state = "holds no converted data" if path.is_dir() else "is not a folder"
        raise DataError(f"{path} {state}. Give a results folder in which the convert target has run.")
    with Progress(sum(listing.count for listing in listings), "verify", "files") as progress:
        for listing in listings:
            faults = map_in_threads(lambda entry: (*entry, entry[1].fault(entry[0])), listing.every_file(), threads)
            for folder, file, fault in faults:
                if fault:
                    listing.damage.append(f"{folder / file.path} {fault}.")
                progress.advance()
    return listings


def list_folder(folder: Path, writer: type[Writer]) -> ListedFiles:
    listing = ListedFiles(folder)
    try:
        writer.list_files(listing)
    except DamagedDatasetError:
        listing.add_lost_manifest(folder)
    return listing


def _was_written(results: Path, format: Format) -> bool:
    """The ledgers, if present, show the loss of a whole folder, and distinguish ours from a user's of that name."""
    layout, folder = Layout(results), results / format.folder
    if not layout.ledger(format.stage).parent.is_dir():
        return folder.is_dir()
    return (folder / MANIFEST).is_file() or f"{format.folder}/{MANIFEST}" in Ledger(layout, format.stage).files


def _listings(path: Path) -> list[ListedFiles]:
    for writer in (format.writer_class() for format in FORMATS):
        if writer.is_in(path):
            return [list_folder(path, writer)]
    listings = [list_folder(path / each.folder, each.writer_class()) for each in FORMATS if _was_written(path, each)]
    if not listings and (path / MANIFEST).is_file():
        listings = [ListedFiles(path)]
        listings[0].add_lost_manifest(path)
    return listings
