"""What the `annotations` stage stores, and how other stages read it."""

from typing import TYPE_CHECKING, Any, NamedTuple

from trainready._engine.records import Record, StageResult
from trainready._engine.run import Run
from trainready._findings import Finding

if TYPE_CHECKING:
    import numpy as np

WHOLE = "dataset"
"""The name of the stage's one job."""
FLAGS = ("bad_box", "bad_mask", "empty_caption", "unannotated", "broken_annotation")
DETECTOR_SIZE = 640
PLACES = 10
LEAST_SIDE = 8
"""In pixels at the model's input: one cell of the finest map in most detectors."""
BOX_RECORD = [("row", "i4"), ("category", "i4"), ("corners", "f4", 4)]


class AnnotatedSplit(Record):
    images: int = 0
    annotated: int = 0
    """Images with a box, a mask, a caption or a tag."""
    boxes: int = 0
    masks: int = 0
    captions: int = 0
    boxes_by_class: list[int] = []
    images_by_box_count: list[int] = []
    """Those with none, 1, 2 or 3, 4 to 7 and so on. An image whose boxes are unknown is not among them."""
    box_sides: list[int] = []
    """Boxes by the root of their area, with the image's longer side at DETECTOR_SIZE: under 2 px, 2 to 4 and so on."""
    box_places: list[int] = []
    """Boxes by the cell that holds their centre, in a grid of PLACES by PLACES over the image, row by row."""
    images_by_tag: list[int] = []
    masks_by_value: dict[int, int] = {}
    """How many masks hold each value that is a class."""


class DrawnObject(NamedTuple):
    number: int
    """Its place among its image's boxes, as the edits file counts."""
    bbox: list[float] | None
    """x, y, width and height; None where the source's is not four numbers."""
    name: str
    category: int
    fault: str = ""
    lines: str = ""
    """An SVG path of its outlines and its skeleton."""
    dots: str = ""
    """An SVG path of its keypoints."""
    is_crowd: bool = False


class Marks(Record):
    """An image's annotations, as a page draws them over its picture. Lengths are in pixels of the upright source."""

    size: list[int]
    objects: list[DrawnObject] = []
    mask: str | None = None
    """A PNG in base64, clear where nothing is marked."""
    words: str = ""
    """Its classes, its tags or its first caption."""
    file: str = ""
    """Where its objects are stated, if one has a fault."""

    @property
    def faults(self) -> str:
        """What is wrong with its objects, and in which file."""
        faults = [f"Box {each.number} ({each.name}), {each.fault}" for each in self.objects if each.fault]
        more = f", and {len(faults) - 3:,} more" * (len(faults) > 3)
        return f"{'. '.join(faults[:3])}{more}. In {self.file}" if faults else ""


class Overlay(Record):
    """An image that the report shows with its annotations."""

    id: str
    split: str
    note: str
    jpeg_base64: str | None = None
    marks: Marks | None = None


class AnnotationsResult(StageResult):
    columns: dict[str, Any]
    """`AnnotationColumns`, with all that the data could settle."""
    kinds: list[str]
    described: list[tuple[str, str]]
    """How each kind was read."""
    object_classes: list[str]
    tag_classes: list[str]
    splits: dict[str, AnnotatedSplit]
    input_size: int | None = None
    """The longer side at which nearly all boxes are LEAST_SIDE wide and high, or else as large as in the source."""
    small_boxes: dict[int, int] = {}
    """For some lengths of the longer side, how many boxes would be under LEAST_SIDE wide or high."""
    imbalance: float = 10
    """The threshold that the classes were judged by."""
    mask_names: dict[int, str] = {}
    mask_shares: list[int]
    """Masks by the tenth of the image that they mark."""
    overlays: dict[str, list[Overlay]]
    """By flag, and under `sample`, `turned` and `readings`."""


class AnnotationsInCopy(Record):
    """The annotations of the images that the conversion keeps, after `class_map`, the edits and the fixes."""

    judged: list[str]
    """The ids of the findings that are judged anew."""
    remaining: list[Finding]
    flags_left: dict[str, int]
    object_classes: list[str]
    boxes_by_class: dict[str, list[int]]
    """By split."""
    changes: list[tuple[str, str, int]]
    """What was done, why, and how often."""


def annotations_of(run: Run) -> AnnotationsResult | None:
    """None for a dataset that has none, or before the stage has run."""
    return run.optional_result("annotations", AnnotationsResult, WHOLE)


def annotation_flags(run: Run) -> dict[str, Any]:
    """For each flag, its images' positions among all of the dataset's. Empty for a dataset without annotations."""
    if not run.plan.jobs.get("annotations"):
        return {}
    import numpy as np

    with np.load(run.side_file("annotations", ".npz", WHOLE)) as stored:
        return {flag: stored[flag] for flag in FLAGS if flag in stored}


def upright_boxes(run: Run) -> "np.ndarray":
    """A BOX_RECORD for each valid box, by rising row. Its corners are shares of the upright image's sides."""
    import numpy as np

    if run.plan.jobs.get("annotations") and (path := run.side_file("annotations", ".boxes", WHOLE)).stat().st_size:
        return np.memmap(path, BOX_RECORD, "r")
    return np.empty(0, BOX_RECORD)


def annotations_in_copy(run: Run) -> AnnotationsInCopy | None:
    """None for a dataset that has none, or before `select` has run."""
    path = run.side_file("select", ".annotations") if run.artifact("select") else None
    return AnnotationsInCopy.model_validate_json(path.read_bytes()) if path and path.is_file() else None
