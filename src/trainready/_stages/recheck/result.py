"""What `recheck` stores."""

from trainready._engine.records import StageResult
from trainready._findings import Finding


class RecheckResult(StageResult):
    judged: list[str]
    """The ids of the source's findings that were judged again. Any other holds of the repaired copy as it is."""
    remaining: list[Finding]
    """What the same rules find in the repaired copy."""
    flags_left: dict[str, int]
    """For each flag whose finding another stage words, how many of the kept images have it."""
