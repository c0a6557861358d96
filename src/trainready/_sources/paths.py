"""Follows the image paths in a dataset's rows, but only inside the folders that the user named."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from trainready._sources.model import Location, Sample
from trainready._sources.signatures import URL
from trainready._text.phrases import byte_size


class NotFollowed(Exception):
    """Why a path leads to no image."""


def resolve(location: Location, file: str, path: str) -> str:
    """The real file that `path`, in a row of `file`, points to."""
    path = path.removeprefix("file://").removeprefix("file:")
    if URL.match(path):
        raise NotFollowed("a URL, which is never fetched")
    if "\0" in path:
        raise NotFollowed("not a file name")
    outside = False
    for candidate in _candidates(location, file, path):
        real = os.path.realpath(candidate)
        if not real.startswith(_allowed_folders(location)):
            outside = True
        elif os.path.isfile(real):
            return real
    raise NotFollowed("outside the dataset's folder and image_root" if outside else "no such file")


def read_loose(location: Location, file: str, row: int, item: int, path: str) -> Sample:
    """The image that a row points to."""
    try:
        return read_image_file(location, resolve(location, file, path), Sample(file, row, item, None, path))
    except NotFollowed as reason:
        return Sample(file, row, item, None, path, "missing", f"{path[:200]}: {reason}")


def read_image_file(location: Location, real: str, sample: Sample) -> Sample:
    try:
        with open(real, "rb", buffering=0) as stream:
            size = os.fstat(stream.fileno()).st_size
            if size > location.max_image_bytes:
                return too_large(sample, size)
            data = stream.readall()
    except OSError as error:
        return sample._replace(status="missing", reason=f"{sample.path}: {error.strerror}")
    return sample._replace(data=data) if data else sample._replace(status="missing", reason="the file is empty")


def too_large(sample: Sample, size: int) -> Sample:
    return sample._replace(data=None, status="too_large", reason=f"{byte_size(size)}, which is past max_image_mb")


def _candidates(location: Location, file: str, path: str) -> Iterator[str]:
    bases = [location.image_root, os.path.dirname(os.path.join(location.root, file)), location.root]
    for spelling in dict.fromkeys([path, path.replace("\\", "/")]):
        for base in dict.fromkeys(bases):
            if base:
                yield os.path.join(base, spelling)


@lru_cache(maxsize=8)
def _allowed_folders(location: Location) -> tuple[str, ...]:
    folders = [Path(folder).resolve() for folder in (location.root, location.image_root) if folder]
    # Every file of a Hub snapshot is a link into its repository's blobs.
    folders += [parent.parent / "blobs" for parent in folders[0].parents if parent.name == "snapshots"]
    return tuple(os.path.join(folder, "") for folder in folders)
