"""Distinguishes geometry that can't be moved, such as keypoints, from columns that don't depend on the pixels."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._annotations.leaves import Leaf, LeafType, is_number, leaf_words
from trainready._sources.arrow_types import is_binary, is_text

_AMONG_WORDS = r"(.*_)?({})(_.*)?"
_ALWAYS = re.compile(
    _AMONG_WORDS.format(
        "key_?points?|kpts?|landmarks?|b_?box(es)?|boxes|bounding_?box(es)?|polygons?|segmentations?|rle|encoded_?pixels"
        "|[xy]_?m(in|ax)|mask_(path|file|file_?name)|prediction_string"
    )
)
_IN_BULK = re.compile(
    _AMONG_WORDS.format(
        "masks?|box|obb|rects?|joints|points?|polys?|contours?|quads?|vertices|corners|coords|rois?|pose|depth|disparity"
        "|flow|normals?|intrinsics|seg|seg_?maps?|label_?maps?|trimaps?|mattes?|heat_?maps?|density_map"
    )
)
_PICTURES = re.compile(_AMONG_WORDS.format("semantic|panoptic|instances?|alpha|parsing|saliency"))
_NO_GEOMETRY = re.compile(_AMONG_WORDS.format("(num|count|score|id)s?|confidences?"))
_X = re.compile(r"(?P<before>.*_)?(?P<centre>c?)x(?P<after>c|_?\d+|_[a-z]+)?")
# `label_x` is what pandas makes of a column that two joined tables have.
_NO_PLACE = re.compile(_AMONG_WORDS.format("res|resolution|dpi|spacing|scale|accel|gyro|umap|tsne|pca|label|class|id"))
_VAGUE = re.compile(
    _AMONG_WORDS.format(
        "annotations?|objects?|regions?|shapes?|labels?|targets?|gt|ground_truth|json|meta|metadata|masks?|seg|box|points?"
        "|coords|coordinates|landmarks?|segmentations?"
    )
)
_NUMBER = r"-?\d+(\.\d+)?"
_WRITTEN_GEOMETRY = (
    r"""(?i)["'](b?box(es)?|points|all_points_x|polygons?|quad|segmentation|keypoints|x_?min|c?x[01]?)["']\s*:[\s\[]*-?\d"""
    rf"|{_NUMBER}([\s,;\[\]()]+{_NUMBER}){{3}}[\s\])]*$|\.(png|gif|bmp|tiff?|npy)$"
)


def geometric_leaves(leaves: Sequence[LeafType], boxes: Leaf | None) -> list[Leaf]:
    """Those whose names and types say that they are geometry. `boxes` is the first leaf of the boxes' coordinates."""
    numbers = {leaf_words(each.leaf) for each in leaves if is_number(each.kind)}
    named = [each for each in leaves if _is_named_so(each, boxes)]
    # One number alone, such as `landmark` or `n_boxes`, is no place.
    if len(lone := [each for each in named if is_number(each.kind) and not each.lists]) == 1:
        named.remove(lone[0])
    xs = [each for each in leaves if is_number(each.kind) and _y_of(leaf_words(each.leaf)) in numbers]
    return list(dict.fromkeys(each.leaf for each in [*named, *xs]))


def texts_to_watch(leaves: Sequence[LeafType]) -> list[Leaf]:
    """Text under a name such as `annotations` may be a class or a remark, or else shapes or the name of a mask."""
    return [each.leaf for each in leaves if is_text(each.kind) and _VAGUE.fullmatch(leaf_words(each.leaf))]


def are_written_geometry(texts: pa.Array) -> np.ndarray:
    """Which of these texts are shapes in JSON, end in four numbers, or name a picture."""
    found = pc.match_substring_regex(texts.cast(pa.large_string()), _WRITTEN_GEOMETRY)
    return np.asarray(found.fill_null(False))


def _is_named_so(each: LeafType, boxes: Leaf | None) -> bool:
    name = leaf_words(each.leaf)
    if pa.types.is_boolean(each.kind) or pa.types.is_null(each.kind) or _NO_GEOMETRY.fullmatch(name):
        return name.endswith("segmentation_counts")
    if is_text(each.kind):
        return bool(_ALWAYS.fullmatch(name)) and "landmark" not in name
    # A whole number for each box is a class, as the `pose` of a face is.
    is_of_each_box = boxes is not None and _parent(each.leaf) == _parent(boxes) != "" and each.lists == 1
    if is_of_each_box and name.endswith("pose") and not pa.types.is_floating(each.kind):
        return False
    is_bulk = is_binary(each.kind) or (each.lists > 0 and is_number(each.kind))
    is_picture = is_binary(each.kind) or (each.lists > 1 and is_number(each.kind))
    return bool(
        _ALWAYS.fullmatch(name) or (is_bulk and _IN_BULK.fullmatch(name)) or (is_picture and _PICTURES.fullmatch(name))
    )


def _parent(leaf: Leaf) -> str:
    return "/".join(leaf).rpartition("/")[0]


def _y_of(name: str) -> str | None:
    """`nose_y` for `nose_x`; None for a name that is not the x of a place."""
    if (match := _X.fullmatch(name)) and not _NO_PLACE.fullmatch(name):
        return f"{match['before'] or ''}{match['centre']}y{match['after'] or ''}"
    return None
