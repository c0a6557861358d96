"""Distinguishes a full disk or quota from other faults, whatever a library has made of it."""

import errno
import os
import tempfile
from pathlib import Path

_FULL = (errno.ENOSPC, errno.EDQUOT)
_PROBE_BYTES = 2**17


def full_disk_message(folder: Path) -> str:
    return f"The disk or quota that holds {folder} is full. Free some space, and run the same command again."


def folder_that_filled(error: BaseException, results: Path) -> Path | None:
    """None unless this error, or one that led to it, is for lack of space."""
    cause: BaseException | None = error
    while cause:
        if getattr(cause, "errno", None) in _FULL or any(os.strerror(code) in str(cause) for code in _FULL):
            file = getattr(cause, "filename", None)
            is_elsewhere = isinstance(file, str) and not Path(file).absolute().is_relative_to(results)
            return Path(str(file)).absolute().parent if is_elsewhere else results
        cause = cause.__cause__ or cause.__context__
    return None


def is_full(folder: Path) -> bool:
    """Found by writing, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return error.errno in _FULL
    return False
