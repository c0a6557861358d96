"""What `placement`, `patches` and `boxes` store."""

from typing import Literal

from trainready._engine.records import StageResult

Kind = Literal["missing_box", "wrong_class", "loose_box"]
KINDS: tuple[Kind, ...] = ("missing_box", "wrong_class", "loose_box")
SUSPECT_MASK = "suspect_mask"
MISPLACED = "boxes_off_objects"
MISPAIRED = "masks_off_objects"
UNJUDGED = "boxes_not_judged"
SWAPPED = "box_classes_differ"

LEAST_IMAGES = 30
"""Fewer teach a network nothing."""
WARN_SHARE = 0.02
"""Of the boxes or the masks. With as many flagged in one way, that finding is a warning."""


class PatchesResult(StageResult):
    """One part's totals. Its side file says where in the cache each image's features lie."""

    measured: int
    """How many images were not in the cache."""
    identity: str
    """A digest of the weights and the input size."""
    has_patches: bool = True
    """False for an encoder that gives one vector for a whole image."""


class PlacementResult(StageResult):
    misplaced: list[int] = []
    """The positions of the splits whose boxes lie on no objects."""
    images: int = 0
    """How many were looked at."""


class BoxesResult(StageResult):
    judge: str
    """The encoder, or the file of predictions."""
    has_predictions: bool = False
    images: int = 0
    boxes: int = 0
    masks: int = 0
    """These three count what was judged."""
    found: float | None = None
    """The share of the boxes that a detection overlaps by half."""
    flagged: dict[str, int] = {}
