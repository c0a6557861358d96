"""The settings that an earlier release had. Stored config files and results folders still name them."""

from typing import Any

_TIMED_ANYWAY = "Leave it out: the usual values are always timed."

REMOVED = {
    "timing_tag": "To measure again, add `--forcerun memory batching`.",
    "batch_sizes": "Leave it out: half and twice `batch_size` are always timed.",
    "prefetch_factors": _TIMED_ANYWAY,
    "n_distractors": _TIMED_ANYWAY,
    "slurm_gpus": "Set `device=cuda` to ask SLURM for a GPU.",
}
"""Each with what to do in its place."""


def without_removed(stored: dict[str, Any]) -> dict[str, Any]:
    """The same settings in today's terms."""
    current = {key: value for key, value in stored.items() if key not in REMOVED}
    asks_for_gpus = str(stored.get("slurm_gpus")).isdecimal() and int(stored["slurm_gpus"]) > 0
    return current | {"device": "cuda"} if asks_for_gpus and stored.get("device") in (None, "auto") else current
