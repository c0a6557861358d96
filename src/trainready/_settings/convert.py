"""Settings of the conversion."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from trainready._settings.fields import Group, PathText, SetOf


def _as_mapping(value: Any) -> Any:
    if isinstance(value, str) and (pairs := re.fullmatch(r"\s*\{(.*)\}\s*", value)):
        value = dict(re.split(r"\s*:\s*", pair.strip(), maxsplit=1) for pair in pairs[1].split(",") if pair.strip())
    if not isinstance(value, dict):
        raise ValueError("Give each split's name and share, as in {validation: 0.1}")
    return value


def _as_shares(shares: dict[str, float]) -> dict[str, float]:
    if not all(re.fullmatch(r"\w{1,100}", name) and name.lower() not in ("train", "all") for name in shares):
        raise ValueError("A split's name takes letters, digits and underscores, and is neither train nor all")
    if min(shares.values(), default=1) <= 0 or sum(shares.values()) >= 1:
        raise ValueError("Shares are above 0 and together under 1: write 0.1 for 10%")
    return dict(sorted(shares.items()))


class ConvertSettings(Group):
    """The conversion."""

    formats: SetOf[str] = ("parquet", "source", "tfdata")
    """The formats to write: `parquet`, `tfdata`, `webdataset`, `folders`, `yolo` or `coco`. `source` is whichever of
    the last three matches the input. With `[]`, no copy is written."""
    drop: SetOf[str] = ()
    """Flags whose images are also dropped from train, such as `[blurry, near_duplicate]`. Leaks, exact duplicates and
    invalid labels are dropped by default."""
    keep: SetOf[str] = ()
    """Flags whose images are not dropped from train, such as `[unlabelled]`. It overrides `drop` and the defaults."""
    edits: PathText | None = None
    """A CSV of `id,action,value` that drops, keeps, relabels or moves single images and boxes."""
    holdout: Annotated[dict[str, float], BeforeValidator(_as_mapping), AfterValidator(_as_shares)] = Field(default={})
    """New splits to take from train, each with its share of every class, such as `{validation: 0.1}`."""
    resplit: bool = False
    """Pool the source's labelled splits and split them again, keeping each group together. Without `holdout` or
    `folds`, each split keeps its share."""
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Divide train into this many folds, keeping each group together, and write them to the column `fold`."""
    strip_location: bool = True
    """Remove GPS tags from the converted images. A JPEG or PNG is not re-encoded for this."""
    resize: PositiveInt | None = None
    """Shrink every larger image until its shorter side has this many pixels."""
    shuffle_seed: NonNegativeInt | None = None
    """Store train shuffled with this seed in every format. If unset, only tf.data and WebDataset are shuffled."""
    num_shards: PositiveInt | None = None
    """tf.data and WebDataset shards for each split; from the data's size if unset."""
    yolo_task: Literal["detect", "segment", "obb", "pose"] | None = None
    """What the labels in `yolo/` hold; if unset, the first of `pose`, `obb`, `segment` and `detect` that fits."""
    tensor_size: PositiveInt | None = None
    """Store square uint8 tensors of this side in tf.data, in place of encoded images."""
    compression: Annotated[Literal["none", "gzip"], BeforeValidator(lambda value: str(value).lower())] = "none"
    """`gzip` compresses the tf.data shards, which pays only with `tensor_size`."""
