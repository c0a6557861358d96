"""What can be wrong with an object, and what the repaired copy does about it."""

from typing import NamedTuple

BOX, POLYGON, POSE = ("box", "boxes"), ("outline", "outlines"), ("row of keypoints", "rows of keypoints")


class Fault(NamedTuple):
    nouns: tuple[str, str]
    phrase: str
    """Follows a count of `nouns`."""
    fix: str | None = None
    """As the list of changes words it; None where the copy keeps the fault."""
    is_loss: bool = False
    """Whether the image then lacks something that it shows, and so must not be trained on."""
    is_flagged: bool = True

    @property
    def reason(self) -> str:
        return f"{self.nouns[0]} {self.phrase}"


MALFORMED = Fault(BOX, "not four numbers", "removed", is_loss=True)
INVERTED = Fault(BOX, "inverted", "removed", is_loss=True)
NO_AREA = Fault(BOX, "with no area", "removed")
ONLY_MARK = Fault(BOX, "with no area, where nothing else marks the object", "removed", is_loss=True)
UNKNOWN_CLASS = Fault(BOX, "of an unknown class", "removed", is_loss=True)
OUTSIDE = Fault(BOX, "wholly outside the image", "removed", is_loss=True)
BROKEN_OBB = Fault(BOX, "oriented, but not four corners", "removed", is_loss=True)
OVERHANGING = Fault(BOX, "partly outside the image", "clipped")
AT_EDGE = Fault(BOX, "across the edge by a pixel at most, or around an oriented box", "clipped", is_flagged=False)
REPEATED = Fault(BOX, "drawn twice", "removed")
BOX_FROM_OUTLINE = Fault(BOX, "broken, with a valid outline", "box taken from the outline")
TINY = Fault(BOX, "smaller than 2 by 2 px")
RESCALED = Fault(BOX, "drawn on the image at another size", "rescaled")
WRONG_SIZE = Fault(BOX, "in a row that declares a wrong size", "declared size corrected")
OTHER_SIZE = Fault(BOX, "declared for an image of another size", is_loss=True)

EMPTY_POLYGON = Fault(POLYGON, "with a part that has no area", "part removed")
LOST_OUTLINE = Fault(POLYGON, "broken", "outline removed", is_loss=True)
UNUSED_OUTLINE = Fault(POLYGON, "broken, where most objects have none", "outline removed")
OVERHANGING_POLYGON = Fault(POLYGON, "partly outside the image", "outline clipped", is_flagged=False)
OFF_ITS_BOX = Fault(POLYGON, "far from the object's box")

BROKEN_KEYPOINTS = Fault(POSE, "of the wrong length, or with values that are no point", "keypoints removed")
KEYPOINT_OUTSIDE = Fault(POSE, "with a point outside the image", "point unlabelled")
KEYPOINT_AT_EDGE = Fault(POSE, "with a point across the edge by a pixel at most", "point clipped", is_flagged=False)
UNKNOWN_SIDES = Fault(POSE, "on a mirrored photo, with no flip order to exchange left and right", is_loss=True)

# Changes that the user asks for.
REMOVED_CLASS = Fault(BOX, "removed by class_map", "removed", is_flagged=False)
REMOVED, RELABELLED, MOVED, ADDED = (
    Fault(BOX, f"{fix} by an edit", fix, is_flagged=False) for fix in ("removed", "relabelled", "moved", "added")
)
