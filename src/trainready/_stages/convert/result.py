"""What the conversion's stages report."""

from pydantic import Field

from trainready._engine.records import Record, StageResult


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
    """A status other than `ok`, or a flag in `drop`."""
    detail: str | None = None
    """What the decoder said, or which image this is a copy of."""


class AssembledSplit(Record):
    images: int
    """Always `kept + dropped`."""
    kept: int
    dropped: int
    dropped_by_reason: dict[str, int]
    """Each dropped image counts under one reason."""
    dropped_examples: list[DroppedImage]
    """The first few for each reason. results/dropped.csv lists them all."""
    repaired: int
    """Kept images that were re-encoded because a stock decoder would refuse or misread them."""
    resized: int
    """Kept images that were made smaller."""
    unchanged: int
    """Kept images that have the source's bytes."""
    unlabelled: int
    """Kept images whose label is -1, those that were out of range included."""
    image_bytes: int
    """The encoded size of the kept images."""
    files: int = 0
    """Parquet files in results/clean; 0 when `formats` omits parquet."""
    bytes: int = 0
    """The size of those files."""


class AssembleResult(StageResult):
    formats: list[str]
    """The setting. With none, the counts say what a conversion would keep, and nothing is repaired."""
    classes: list[str]
    """Names by id."""
    train_split: str
    """The split that `drop` and `shuffle_seed` apply to."""
    splits: dict[str, AssembledSplit]
    """In source order."""
    drop: list[str]
    resize: int | None
    shuffle_seed: int | None
    renamed_columns: dict[str, str] = Field(default_factory=dict)
    """Source columns whose names clash with `image`, `label` or `id`, and their names in results/clean."""

    def shuffle_seed_of(self, split: str) -> int | None:
        return self.shuffle_seed if split == self.train_split else None


class PackedSplit(Record):
    rows: int
    shards: int
    bytes: int
    smallest_shard_bytes: int = 0
    largest_shard_bytes: int = 0


class PackResult(StageResult):
    splits: dict[str, PackedSplit]
    """Each is a snapshot in results/tfdata/<split>."""
    tensor_size: int | None
    """The side of the stored uint8 tensors; None where `image` holds encoded bytes."""
    compression: str | None
    """`GZIP`, as `tf.data.Dataset.load` has to be told, or None."""


class VerifiedSplit(Record):
    clean_rows: int | None = None
    """Rows of results/clean whose order, id, label and bytes are right; None without parquet."""
    tfdata_rows: int | None = None
    """The same for results/tfdata, as TensorFlow reads it; None without tfdata."""
    same_as_source: int
    """Images that were found to have the source's own bytes."""
    decoded: int | None = None
    """Images that TensorFlow decoded to the right size; None without tfdata, or where it holds tensors."""


class VerifyResult(StageResult):
    """A row that differs from the source fails the job. An image that TensorFlow can't decode is a finding."""

    splits: dict[str, VerifiedSplit]
    tensorflow_version: str | None
    """None when `formats` omits tfdata."""
