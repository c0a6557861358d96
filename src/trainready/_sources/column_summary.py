"""What is known of a small column's values."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ColumnSummary:
    """One column of one split."""

    name: str
    kind: Literal["categories", "boolean", "other"]
    """`other` has too many values, or values too large, to count."""
    rows: int
    nulls: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    """For `categories`: rows for each value, the most common first."""
    true_ratio: float | None = None
    """For `boolean`: the share of true among the values that are not null."""
