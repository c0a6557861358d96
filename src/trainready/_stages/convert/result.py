"""What the conversion's stages report."""

from typing import Any

from pydantic import Field

from trainready._engine.records import Record, StageResult
from trainready._formats.manifests import Origin


class RepairResult(StageResult):
    """One part. The re-encoded images are in its side files."""

    repaired: int
    """Images re-encoded because a stock decoder would refuse or misread them."""
    resized: int
    """Images made smaller. One image can be both repaired and resized."""
    bytes: int
    """The size of all re-encoded images."""


class DroppedImage(Record):
    id: str
    reason: str
    """A status other than `ok`, a flag, `edit` or `class_map`."""
    detail: str | None = None
    """What the decoder said, or which image this is a copy of."""


class SelectedSplit(Record):
    images: int
    """The source's images in this split. Always `kept + dropped + moved_out - moved_in`."""
    kept: int
    """The rows of the converted split."""
    dropped: int
    dropped_by_reason: dict[str, int]
    """Each dropped image counts under one reason."""
    dropped_examples: list[DroppedImage]
    """The first few for each reason. results/dropped.csv lists them all."""
    moved_in: int
    """Kept images that `holdout` or an edit brought from another split."""
    moved_out: int
    relabelled: int
    """Kept images whose label an edit changed."""
    repaired: int
    """Kept images that were re-encoded because a stock decoder would refuse or misread them."""
    resized: int
    """Kept images that were made smaller."""
    stripped: int
    """Kept images that lost their location, and were not re-encoded."""
    unchanged: int
    """Kept images that have the source's bytes."""
    unlabelled: int
    """Kept images whose label is -1, those that were out of range included."""
    image_bytes: int
    """The encoded size of the kept images."""
    other_bytes: int
    """An estimate of what the source's other columns hold for one row."""
    source: list[Origin]
    """The files of the splits that its images come from."""


class SelectResult(StageResult):
    """With no `formats`, the counts say what a conversion would keep, and nothing is repaired."""

    classes: list[str]
    """Names by id."""
    train_split: str
    """The split that `drop`, `holdout` and `shuffle_seed` apply to."""
    splits: dict[str, SelectedSplit]
    """In source order, and then those of `holdout`."""
    drop: list[str]
    """The flags that take images out of train, by default or by the setting."""
    resize: int | None
    shuffle_seed: int | None
    image_formats: list[str] = Field(default_factory=list)
    """The encodings among the kept images, as converted, such as `JPEG`."""
    edits_applied: int = 0
    renamed_columns: dict[str, str] = Field(default_factory=dict)
    """Source columns whose names clash with the copy's own, and their names in the converted data."""
    holdout: dict[str, float] = Field(default_factory=dict)
    """The splits that were cut, by `holdout` or by `resplit` alone, with the shares that were asked for."""
    pooled: list[str] = Field(default_factory=list)
    """The source's splits whose images `resplit` put into train first."""
    folds: list[int] = Field(default_factory=list)
    """The images of each fold."""

    @property
    def written_splits(self) -> dict[str, SelectedSplit]:
        """All but those that `resplit` has done away with."""
        is_gone = {name: not self.splits[name].kept and name not in self.holdout for name in self.pooled}
        return {name: split for name, split in self.splits.items() if not is_gone.get(name)}


class SpoolResult(StageResult):
    rows: int


class WrittenFile(Record):
    bytes: int
    checksum: str
    mtime_ns: int


class WriteResult(StageResult):
    files: dict[str, WrittenFile]
    """By their names in the stage's cache."""
    rewritten: int
    """How many of them were not there already."""


class CheckedFile(Record):
    checksum: str
    undecoded: list[str] | None
    """The ids of the images that the format's own library does not decode; None where it has no decoder."""
    reader: str | None
    """The library that read it back."""


class CheckResult(StageResult):
    """Digests of the rows that it read, from its files and from its share of the source, are in its side files."""

    files: dict[str, CheckedFile]


class PublishedSplit(Record):
    rows: int
    """Each of them has the source's id, label, image and other columns, and is in its place."""
    shards: int
    bytes: int
    shard_rows: tuple[int, int]
    """The fewest and the most."""
    shard_bytes: tuple[int, int]
    decoded: int | None
    """Images that the format's own library decoded to the right size; None where it has no decoder."""


class PublishResult(StageResult):
    """One format's folder. A row that differs from the source fails the job, and nothing is published."""

    title: str
    note: str
    settings: dict[str, Any]
    """Those that its writer was given."""
    splits: dict[str, PublishedSplit]
    reader: str | None
    undecoded: list[str]


class VerifyResult(StageResult):
    files: int
    """How many published files were found whole."""
