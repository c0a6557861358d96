"""The words in the name of a file, a folder or a column, and what they commonly mean in image datasets."""

import re

IMAGE_WORDS = frozenset(
    {"image", "images", "img", "imgs", "jpegimages", "jpg", "jpgs", "jpeg", "png", "pngs", "photos", "pictures", "pics"}
)
MASK_WORDS = frozenset(
    {"mask", "masks", "seg", "segs", "segmentation", "segmentations", "label", "labels", "annotation", "annotations"}
    | {"annot", "ann", "gt", "ground", "truth", "groundtruth", "trimap", "trimaps", "matte", "mattes", "alpha"}
    | {"semantic", "instance", "instances", "panoptic", "manual"}
)
_CONTAINER_WORDS = IMAGE_WORDS | {"data", "dataset", "set", "files", "raw", "all", "folder", "final"}
_PART = re.compile(r"(?:^|[\W_])(?:part|batch|shard|chunk|fold|vol|volume)[\W_]?\d+$", re.IGNORECASE)
_CAMEL_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+")


def words_in(name: str) -> list[str]:
    """`TrainImages_2` has `train` and `images`."""
    return _WORD.findall(_CAMEL_EDGE.sub(" ", name).lower())


def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds images: `images`, `JPEGImages`, `images_001`."""
    words = words_in(name)
    return bool(words) and (_CONTAINER_WORDS.issuperset(words) or (is_part(name) and not IMAGE_WORDS.isdisjoint(words)))


def is_part(name: str) -> bool:
    """Whether a folder is named as one of several lots: `part_1`, `batch2`."""
    return _PART.search(name) is not None
