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
    """The copies to write: `parquet`, `tfdata`, `webdataset`, `folders`, `yolo`, `coco`, or `source` for the source's
    own kind among the last three. With `[]`, the source itself is measured."""
    drop: SetOf[str] = ()
    """Flags whose images leave train besides those that do by default, such as `[blurry, near_duplicate]`."""
    keep: SetOf[str] = ()
    """Flags whose images stay in train after all, such as `[unlabelled]`. It overrules `drop`."""
    edits: PathText | None = None
    """A CSV of `id,action,value` that drops, keeps, relabels or moves single images and boxes."""
    holdout: Annotated[dict[str, float], BeforeValidator(_as_mapping), AfterValidator(_as_shares)] = Field(default={})
    """Splits to cut from train, with the share of each class that they take, such as `{validation: 0.1}`."""
    resplit: bool = False
    """Pool the source's labelled splits, and cut them anew with each group whole. Without `holdout` or `folds`,
    each split gets the share that it had."""
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Divide train into this many folds, with each group whole, and write them to the column `fold`."""
    strip_location: bool = True
    """Remove GPS tags from the converted images, without re-encoding them."""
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
