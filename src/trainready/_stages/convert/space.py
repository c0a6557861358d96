"""Checks for disk space before it is needed."""

import shutil
from collections.abc import Mapping

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._text.phrases import byte_size, listed

_BYTES_BESIDE_AN_IMAGE = 160
"""Its id, label and framing."""


def stored_bytes(image_bytes: int, rows: int, tensor_size: int | None = None) -> int:
    """An estimate for one copy of a split, uncompressed."""
    return (rows * tensor_size**2 * 3 if tensor_size else image_bytes) + rows * _BYTES_BESIDE_AN_IMAGE


def require_space(job: Job, needs: Mapping[str, int], to_be_freed: int = 0) -> str:
    """Say what is needed and what is free, or raise TrainreadyError if that is too little."""
    total, free = sum(needs.values()), shutil.disk_usage(job.scratch).free + to_be_freed
    shares = listed(f"{byte_size(size)} for {name}" for name, size in needs.items() if size)
    message = f"Converting needs about {byte_size(total)} of disk ({shares or 'no images'}); {byte_size(free)} is free."
    if total > free:
        raise TrainreadyError(
            f"{message} Free some space in {job.layout.root}, put results on a larger disk, "
            "or write less with formats or resize."
        )
    return message
