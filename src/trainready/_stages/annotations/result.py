"""What the `annotations` stage stores, and how other stages read it."""

from typing import Any

from trainready._engine.records import Record, StageResult
from trainready._engine.run import Run

WHOLE = "dataset"
"""The name of the stage's one job."""


class AnnotatedSplit(Record):
    images: int = 0
    annotated: int = 0
    """Images with a box, a mask, a caption or a tag."""
    boxes: int = 0
    masks: int = 0
    captions: int = 0
    boxes_by_class: list[int] = []
    images_by_tag: list[int] = []
    masks_by_value: dict[int, int] = {}
    """How many masks hold each value that is a class."""


class Overlay(Record):
    """An image with its annotations drawn on it."""

    id: str
    split: str
    note: str
    caption: str = ""
    """Its classes, its tags or its first caption."""
    jpeg_base64: str | None = None


class AnnotationsResult(StageResult):
    columns: dict[str, Any]
    """`AnnotationColumns`, with all that the data could settle."""
    kinds: list[str]
    described: list[tuple[str, str]]
    """How each kind was read."""
    object_classes: list[str]
    tag_classes: list[str]
    splits: dict[str, AnnotatedSplit]
    box_sides: list[int]
    """Boxes by the root of their area at `image_size`: under 2 px, 2 to 4, 4 to 8 and so on."""
    mask_shares: list[int]
    """Masks by the tenth of the image that they mark."""
    image_size: int
    overlays: dict[str, list[Overlay]]
    """By flag, and under `sample` and `turned`."""


def annotations_of(run: Run) -> AnnotationsResult | None:
    """None for a dataset that has none, or before the stage has run."""
    return run.optional_result("annotations", AnnotationsResult, WHOLE)


def annotation_flags(run: Run) -> dict[str, Any]:
    """For each flag, its images' positions among all of the dataset's. Empty for a dataset without annotations."""
    if not run.plan.jobs.get("annotations"):
        return {}
    import numpy as np

    with np.load(run.side_file("annotations", ".npz", WHOLE)) as stored:
        return dict(stored)
