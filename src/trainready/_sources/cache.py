"""Files that are made from a dataset once, and kept in a cache folder."""

import errno
import fcntl
import os
import re
import shutil
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import psutil
import xxhash

from trainready._errors import TrainreadyError
from trainready._system.files import PARTIAL_SUFFIX
from trainready._text.phrases import byte_size

_ABANDONED_AFTER_SECONDS = 3600


class CacheError(TrainreadyError):
    """The cache folder can't take a file."""


def digest(*values: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(values).encode())


def ensure_file(
    path: Path, size: int, is_whole: Callable[[Path], bool], write: Callable[[BinaryIO], None], way_out: str
) -> None:
    """Make `path` unless it is whole. Of several processes that ask at once, one writes and the rest wait.

    Its name is `<subject>.<version>.<rest>`. Other versions of the subject are deleted, as are abandoned files.
    """
    if path.is_file() and is_whole(path):
        return
    subject, version, _ = path.name.split(".", 2)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path.parent / f".{subject}.lock", "a") as lock:
            # Some cluster file systems have no locks, or locks that hold on one node only. Several processes then
            # write a file each, and the last one stays.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            for unfinished in path.parent.glob(f".{subject}.*{PARTIAL_SUFFIX}"):
                with suppress(OSError):
                    if _is_abandoned(unfinished):
                        unfinished.unlink()
            if path.is_file() and is_whole(path):
                return
            for other in path.parent.glob(f"{subject}.*"):
                if not other.name.startswith(f"{subject}.{version}."):
                    other.unlink(missing_ok=True)
            if (free := shutil.disk_usage(path.parent).free) < size:
                raise OSError(errno.ENOSPC, f"it needs {byte_size(size)}, and {byte_size(free)} is free")
            _write_whole(path, write)
    except OSError as error:
        raise CacheError(f"The cache in {path.parent} can't be written: {error.strerror}. {way_out}") from error


def _write_whole(path: Path, write: Callable[[BinaryIO], None]) -> None:
    writer = f"{digest(socket.gethostname())}-{os.getpid()}-{os.urandom(4).hex()}"
    unfinished = path.with_name(f".{path.name}.{writer}{PARTIAL_SUFFIX}")
    try:
        with unfinished.open("wb") as stream:
            write(stream)
            stream.flush()
            os.fsync(stream.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _is_abandoned(unfinished: Path) -> bool:
    """Holding the lock does not show it. Of another node's writer, only a long silence does."""
    on_this_node = re.search(rf"\.{digest(socket.gethostname())}-(\d+)-", unfinished.name)
    if on_this_node and not psutil.pid_exists(int(on_this_node[1])):
        return True
    return time.time() - unfinished.stat().st_mtime > _ABANDONED_AFTER_SECONDS
