"""What the `reference` stage stores."""

from typing import Any

from trainready._engine.records import Record, StageResult
from trainready._engine.run import Run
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


def copies_in_references(run: Run, images: int) -> Any:
    """Whether each of the source's images has a copy in a reference. Any of them may end in train, by an edit."""
    import numpy as np

    return np.load(run.side_file("reference", ".npy")) if run.is_on("reference") else np.zeros(images, bool)
