"""What `recheck` stores."""

from typing import NamedTuple

from trainready._engine.records import StageResult
from trainready._findings import Finding
from trainready._stages.semantic.result import CopyScore


class Left(NamedTuple):
    """The kept images that still have a flag."""

    images: int
    is_slight: bool = False
    """Whether they are too few for a warning."""


class RecheckResult(StageResult):
    judged: list[str]
    """The ids of the source's findings that were judged again. Any other holds of the repaired copy as it is."""
    remaining: list[Finding]
    """What the same rules find in the repaired copy."""
    flags_left: dict[str, Left]
    """For each flag whose finding another stage words."""
    score: CopyScore | None = None
    """The linear probe on the copy."""
