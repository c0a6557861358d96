"""Opens a source's files as they were at launch, and follows paths only inside the folders that the user named."""

import errno
import os
import stat
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from trainready._errors import DataError
from trainready._sources.model import Location, Sample, SourceFile
from trainready._sources.signatures import URL
from trainready._text.phrases import byte_size

_LASTING = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENOTDIR)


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


def read_image_file(location: Location, real: str, sample: Sample, listed_as: tuple[int, int] | None = None) -> Sample:
    """`sample` with the file's bytes, or with why there are none. `listed_as` is its size and time at launch.

    Only what a part's name covers is a fact about the data: a file that is absent, or may not be read. Any other
    failure may pass, and raises DataError.
    """
    try:
        # A FIFO would wait for a writer.
        with open(real, "rb", buffering=0, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as stream:
            status = os.fstat(stream.fileno())
            if not stat.S_ISREG(status.st_mode) or (listed_as and not _is_unchanged(status, *listed_as)):
                raise _changed(real)
            if status.st_size > location.max_image_bytes:
                return too_large(sample, status.st_size)
            data = stream.readall()
    except (OSError, MemoryError) as error:
        if listed_as or not isinstance(error, OSError) or error.errno not in _LASTING:
            raise unreadable_now(real, error) from error
        return sample._replace(status="missing", reason=f"{sample.path}: {error.strerror}")
    return sample._replace(data=data) if data else sample._replace(status="missing", reason="the file is empty")


def refuse_if_changed(location: Location, file: SourceFile) -> str:
    """The file's path. Raises DataError unless it has the size and time that it had at launch."""
    path = os.path.join(location.root, file.name)
    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable_now(path, error) from error
    if not _is_unchanged(status, file.size, file.mtime_ns):
        raise _changed(path)
    return path


def pointed_state(location: Location, file: str, path: str) -> str:
    """Text that changes with the image that a row points to, and not when the dataset is moved."""
    try:
        real = resolve(location, file, path)
        status = os.stat(real)
    except NotFollowed as reason:
        return str(reason)
    except OSError as error:
        return str(error.strerror)
    return f"{status.st_size} {status.st_mtime_ns} {is_readable(real, status)}"


def is_readable(path: str, status: os.stat_result) -> bool:
    # Asking the system costs a round trip on a network file system, so it is asked only where the mode leaves doubt.
    return status.st_mode & 0o444 == 0o444 or os.access(path, os.R_OK)


def is_transient(error: BaseException) -> bool:
    """Whether an error comes from the machine, and not from what the file holds. Arrow's for damage have no errno."""
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno is not None)


def unreadable_now(path: str, error: BaseException) -> DataError:
    number = getattr(error, "errno", None)
    if number == errno.ENOENT:
        return DataError(f"{path} has gone since the dataset was opened. Put it back, or run again without it.")
    cause = os.strerror(number) if number else "there is too little memory"
    return DataError(f"{path} can't be read just now: {cause}. The file may be fine: run again once it can be read.")


def _is_unchanged(status: os.stat_result, size: int, mtime_ns: int) -> bool:
    # Whole seconds: the nodes of a cluster may not see a file's time to the same precision.
    return status.st_size == size and (not mtime_ns or status.st_mtime_ns // 10**9 == mtime_ns // 10**9)


def _changed(path: str) -> DataError:
    return DataError(
        f"{path} has changed since the dataset was opened. Run again once the source has stopped changing."
    )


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
