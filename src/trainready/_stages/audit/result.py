"""What `scan` and `audit` store. Only the lists of classes grow with the dataset."""

from typing import Any

from pydantic import Field

from trainready._engine.records import Record, StageResult
from trainready._pixels.tally import Kind


class ScanResult(StageResult):
    """One part's totals. Its numbers for each image are in the table that `tables.read_scan` opens."""

    images: int
    sound: int
    """How many images are valid."""
    bytes: int
    """The encoded size of the valid images."""
    needs_repair: int
    kinds: list[Kind] = []
    """What the images that are not plain hold."""
    workers_lost: int = 0
    """How often a decoder crashed or hung."""


class Distribution(Record):
    """One quantity over a split's valid images."""

    minimum: float
    p5: float
    median: float
    p95: float
    maximum: float
    mean: float
    edges: list[float]
    """The histogram's bin edges, evenly spaced on a log scale and the same in every split."""
    counts: list[int]
    """One fewer than `edges`."""


class SizeCount(Record):
    width: int
    height: int
    count: int


class SplitAudit(Record):
    """One split. Everything below `class_counts` is over its valid images."""

    name: str
    images: int
    status: dict[str, int]
    """Images of each status; every status is present."""
    flags: dict[str, int]
    """Images with each flag; those that none has are left out."""
    class_counts: list[int]
    """Valid images of each class, by class id."""
    formats: dict[str, int]
    """By Pillow's name for the format, commonest first."""
    modes: dict[str, int]
    """By Pillow's name for the mode, commonest first."""
    width: Distribution | None
    """None, like the next three, when no image is valid."""
    height: Distribution | None
    aspect: Distribution | None
    """Width over height."""
    bytes: Distribution | None
    distinct_sizes: int
    common_sizes: list[SizeCount]
    """The ten commonest, commonest first."""
    size_sample: list[SizeCount]
    """For a plot of width against height: every size, or the extremes and a seeded sample if there are over 600."""
    pixels: int
    enlarged: int
    """Images whose shorter side is under `image_size`."""
    pixel_mean: list[float] | None
    """RGB, 0 to 1, over all pixels."""
    pixel_std: list[float] | None


class Example(Record):
    """An image to show."""

    id: str
    split: str
    file: str
    row: int
    label: int
    """An index into `AuditResult.classes`, -1 for none, or out of range."""
    width: int | None = None
    height: int | None = None
    note: str = ""
    """Why it is here, in a few words: `brightness 0.04`, `cut off`, `similarity 0.97`."""
    thumbnail: str | None = None
    """A JPEG of at most 160 px on a side, in base64. None for an image that can't be read."""


class DuplicateGroup(Record):
    """Copies of one picture, to show side by side."""

    group: int
    """Its `duplicate_group` in images.parquet."""
    size: int
    exact: bool
    """Whether all members have the same pixels."""
    leak: bool
    label_conflict: bool
    similarity: float
    """The lowest among the pairs that hold it together; 1 for exact copies."""
    members: list[Example]
    """At most four, chosen to show its different splits, labels and pictures."""


class Duplicates(Record):
    groups: int
    exact_groups: int
    """Sets of images with the same pixels."""
    near_groups: int
    """Groups whose members are not all the same in pixels."""
    leak_groups: int
    conflict_groups: int
    redundant: int
    """Images beyond the first of each group."""
    largest_group: int
    examples: list[DuplicateGroup]
    """At most 24: leaks first, then conflicting labels, exact copies and near copies."""


class Grouping(Record):
    """One thing that the data says of which images belong together."""

    title: str
    """What the members of a group share: `the name before .rf.`."""
    groups: int
    """0 for a grouping that is not used."""
    images: int
    largest: int
    likeness: float | None
    """The share of unrelated pairs of one class that look less alike than its typical pair; None if not measured."""
    basis: str
    """Why it is used, or is not."""


class AuditResult(StageResult):
    images: int
    classes: list[str]
    has_labels: bool
    train_split: str
    image_size: int
    splits: list[SplitAudit]
    pixel_mean: list[float] | None
    """The train split's; None when it has no valid image."""
    pixel_std: list[float] | None
    needs_repair: int
    """Valid images that the conversion re-encodes."""
    stops_pillow: int
    """Valid images on which stock Pillow raises."""
    stops_tensorflow: int
    """Valid images on which `tf.io.decode_image` raises, or returns four dimensions."""
    normal_flags: list[str]
    """Flags so common here that they describe the dataset, and are no fault."""
    examples: dict[str, list[Example]]
    """At most 8 of the worst cases of each status but `ok`, and of each flag that is not about copies or normal."""
    duplicates: Duplicates
    groupings: list[Grouping] = Field(default_factory=list)
    pixels: dict[str, Any] | None = None
    """The scales, backgrounds and bands by which images become 8-bit RGB; None if all of them are that."""
