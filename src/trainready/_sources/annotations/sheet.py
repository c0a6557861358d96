"""The terms in which every format states what it has read."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

DECLARATION = b"trainready"
"""The key in a column's metadata under which JSON declares its `format`, `frame` and `classes`."""
UNKNOWN_CLASS = -1
MALFORMED_BOX = [float("nan")] * 4
BLOCK_PHOTOS = 1024
"""The objects of so many photos are held in memory at once."""

_NUMBERS = pa.list_(pa.float64())
OBJECT_FIELDS = {
    "bbox": _NUMBERS,
    "category": pa.int64(),
    "category_id": pa.int64(),
    "segmentation": pa.list_(_NUMBERS),
    "rle": pa.string(),
    "obb": _NUMBERS,
    "area": pa.float64(),
    "iscrowd": pa.int64(),
    "difficult": pa.int64(),
    "truncated": pa.int64(),
    "keypoints": _NUMBERS,
    "attributes": pa.string(),
}

Object = dict[str, Any]
"""Some of `OBJECT_FIELDS`, and always `bbox` (x, y, width, height) and `category`. A format gives the category as a
name, as a key of its layer's `categories`, or as None."""


class Page(NamedTuple):
    """What a file says of one image."""

    objects: Sequence[Object]
    size: Sequence[float] | None = None
    """The width and height that it declares."""
    reference: str | None = None
    """How it names the image."""


class Category(NamedTuple):
    name: str
    id: int | None = None


@dataclass(eq=False)
class Layer:
    """Annotations that were made together: one file of many images, or one folder with a file for each."""

    number: int
    origin: str
    """The format's name."""
    glob: str
    """Matches its files."""
    unit: str = "pixels"
    """Or `relative`: shares of the image's sides."""
    frame: str = "stored"
    """Or `upright`: which pixels of a photo with an EXIF rotation the format refers to."""
    box_formats: tuple[str, ...] = ()
    """Where only the images can show the convention: those that may apply. `bbox` then holds the file's numbers."""
    counts_from_one: bool = False
    """Whether the corners count from 1 and include the last pixel."""
    adds_up: bool = False
    """Whether another file of the format may hold further objects of the same photos."""
    categories: dict[Hashable, Category] = field(default_factory=dict)
    """The declared classes, in order. Where there are none, each object's `category` is a name."""
    declared: dict[str, Any] = field(default_factory=dict)
    """Further keys of the column's declaration, such as `keypoint_names`."""
    files: set[str] = field(default_factory=set)
    photos: set[int] = field(default_factory=set)
    """Those whose objects it gives, even if they have none."""
    background: set[int] = field(default_factory=set)
    """Those that have no objects because it does not mention them."""
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)
    splits: dict[str, list[int]] = field(default_factory=dict)
    captions: dict[str, dict[int, Any]] = field(default_factory=dict)
    """Cells of the columns `captions` and `text`."""
    groups: dict[str, dict[int, str]] = field(default_factory=dict)
    """Cells of columns such as `patient_id` and `video_id`, which keep their images in one split."""
    orphans: list[str] = field(default_factory=list)
    """The images that it names, and that can't be found."""
    codes: dict[Hashable, int] = field(default_factory=dict)
    """A number for each `category` that its objects have."""
    fields: set[str] = field(default_factory=set)
    """Those that any of its objects has."""
    object_count: int = 0

    def set_size(self, photo: int, size: Sequence[float] | None) -> None:
        if size and all(0 < side < 2**31 for side in size):
            self.sizes[photo] = round(size[0]), round(size[1])


def objects_type(fields: Sequence[str]) -> pa.StructType:
    return pa.struct({name: pa.list_(OBJECT_FIELDS[name]) for name in fields})
