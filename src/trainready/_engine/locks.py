"""Locks that live with the results, and end with the process that holds them."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trainready._errors import TrainreadyError

_NO_LOCKING = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def run_lock(results: Path, path: Path) -> Iterator[None]:
    """Held by the one run that may change a results folder."""
    owner = f"process {os.getpid()} on {socket.gethostname()}"
    with path.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrainreadyError(
                f"Another run ({path.read_text() or 'just starting'}) is using {results}. "
                "Wait for it to end, or choose another results folder."
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKING:
                raise
        else:
            file.truncate(0)
            file.write(owner)
            file.flush()
            yield
            return
    with _lock_by_existence(results, path.with_suffix(".held"), owner):
        yield


@contextmanager
def job_lock(path: Path) -> Iterator[None]:
    """Waits for the same job of an earlier run, which can outlive that run on a cluster."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in _NO_LOCKING:
                raise
        yield


@contextmanager
def _lock_by_existence(results: Path, path: Path, owner: str) -> Iterator[None]:
    """For file systems mounted without locking, as Lustre often is."""
    try:
        with path.open("x") as file:
            file.write(owner)
    except FileExistsError:
        raise TrainreadyError(
            f"{results} is locked by {path.read_text()}. If that run has ended, delete {path} and run again."
        ) from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
