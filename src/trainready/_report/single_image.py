"""Fetches one image of a run's source, and saves it."""

import io
import os
import re
from difflib import get_close_matches
from pathlib import Path

from trainready._engine.run import Run
from trainready._errors import DataError, TrainreadyError
from trainready._sources.model import Dataset, SourceFile, parse_image_id
from trainready._sources.reader import fetch
from trainready._sources.signatures import image_format
from trainready._system.files import write_if_changed
from trainready._text.phrases import counted, printable
from trainready._text.tables import typed_text

_LONGEST_STEM = 60


def save_image(run: Run, image_id: str, output: Path, decoded: bool) -> Path:
    """Write the image to `output`, or into it if that is a folder, and return the file's path."""
    image_id = _as_meant(run, image_id)
    data = _stored_bytes(run, image_id)
    if decoded:
        data = _as_png(data, image_id, run)
    path = output / _file_name(image_id, data) if output.is_dir() else output
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == data):
        raise TrainreadyError(f"{path} is already there, and holds something else. Give another name with --output.")
    try:
        write_if_changed(path, data)
    except OSError as error:
        raise TrainreadyError(
            f"{path} can't be written: {error.strerror}. Give another place with --output."
        ) from error
    return path


def _as_meant(run: Run, copied: str) -> str:
    """The id that was copied from a CSV file, which may guard it, or from a page, which spells out control codes."""
    name, _, place = typed_text(copied).rpartition("#")
    if not run.has_dataset or any(run.dataset.files.named([copied.rpartition("#")[0]])):
        return copied.rstrip()
    names = (each for (each,) in run.dataset.files.values("name"))
    return next((f"{each}#{place}" for each in names if name in (each, printable(each))), copied)


def _stored_bytes(run: Run, image_id: str) -> bytes:
    try:
        name, row, item = parse_image_id(image_id)
    except ValueError as error:
        raise TrainreadyError(f"{error}. The report and flagged.csv give each image's id.") from error
    if run.plan.synthetic and run.artifact("demo") is None:
        raise TrainreadyError(f"{run.layout.root} does not hold the demo's images yet. Run the workflow first.")
    file = _unchanged_file(run.dataset, name)
    if row >= (rows := file.first_rows[-1]):
        raise DataError(f"{name} has {counted(rows, 'row')}, numbered from 0, so it has no row {row}.")
    sample = fetch(run.dataset, [image_id]).get(image_id)
    if sample is None:
        example = f"{name}#{row}.0" if item != 0 and fetch(run.dataset, [f"{name}#{row}.0"]) else f"{name}#{row}"
        raise DataError(f"The dataset has no image {image_id}. The first image of that row is {example}.")
    if sample.data is None:
        raise DataError(f"{image_id} is {sample.status}, so there is nothing to save: {sample.reason}.")
    return sample.data


def _unchanged_file(dataset: Dataset, name: str) -> SourceFile:
    file = next(iter(dataset.files.named([name])), None)
    if file is None:
        nearest = get_close_matches(name, [file.name for file in dataset.files.slice(0, 10_000)], n=1, cutoff=0)[0]
        raise DataError(f"The dataset has no file {name}. An id starts with the file's whole path, such as {nearest}.")
    path = os.path.join(dataset.location.root, name)
    if file.fingerprint and not (os.path.isfile(path) and os.path.getsize(path) == file.size):
        raise DataError(f"{path} has changed or gone since the run, so its ids no longer hold. Run the workflow again.")
    return file


def _as_png(data: bytes, image_id: str, run: Run) -> bytes:
    from PIL import Image

    from trainready._pixels.decode import UnreadableImage, decode_rgb

    try:
        pixels = decode_rgb(data, run.plan.settings["max_image_pixels"], run.dataset.location.rendering)
    except UnreadableImage as error:
        raise DataError(f"{image_id} does not decode: {error}. Without --decoded, its bytes are saved.") from error
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()


def _file_name(image_id: str, data: bytes) -> str:
    stem = re.sub(r"\W+", "-", image_id.replace(".parquet#", "#"))[-_LONGEST_STEM:].strip("-")
    extension = (image_format(data) or "bin").lower()
    return f"{stem}.{'jpg' if extension == 'jpeg' else extension}"
