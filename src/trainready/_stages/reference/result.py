"""What the `reference` stage stores."""

from trainready._engine.records import Record, StageResult
from trainready._stages.semantic.result import Shown


class Overlap(Record):
    """One reference dataset."""

    source: str
    images: int
    unreadable: int
    train_images: int
    """Those that have a copy in it."""


class ReferenceResult(StageResult):
    """Its side file, a parquet table, has a row for each train image and each reference that holds a copy of it."""

    references: list[Overlap]
    examples: list[list[Shown]]
    """A train image, and its copy."""
