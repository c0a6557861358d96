"""Photos with one bright object, whose annotations can be held against the pixels."""

import io
import json

import numpy as np
import pyarrow as pa
from builders import IMAGE_TYPE, encode, write_table
from convert.converting import convert
from PIL import Image

from trainready._annotations.columns import find_columns
from trainready._annotations.conventions import AnnotatedRows, settle
from trainready._annotations.photos import Photos
from trainready._sources.interface import Carried
from trainready._stages.annotations.result import annotation_flags, annotations_of

# What a camera does to the upright picture, for each EXIF orientation.
_STORING = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.T,
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).T,
    8: lambda pixels: np.rot90(pixels, -1),
}


class Scene:
    """`box` is the upright left, top, right and bottom. The annotations refer to the stored pixels unless `upright`."""

    def __init__(self, box=(40, 10, 90, 30), size=(96, 64), orientation=1, upright=False, shade=20):
        marked = np.zeros(size[::-1], np.uint8)
        marked[box[1] : box[3], box[0] : box[2]] = 1
        exif = Image.Exif()
        exif[0x0112] = orientation
        stored = _STORING[orientation](marked)
        self.photo = encode(Image.fromarray(stored * 200 + shade).convert("RGB"), "PNG", exif=exif)
        self.marked = marked if upright else stored
        self.height, self.width = self.marked.shape
        self.corners = extent(self.marked)

    def box(self, box_format="xywh"):
        return from_corners(self.corners, box_format, (self.width, self.height))

    def polygon(self):
        left, top, right, bottom = map(float, self.corners)
        return [left, top, right, top, right, bottom, left, bottom]

    def mask(self, value=1):
        return encode(Image.fromarray(self.marked * value), "PNG")


def extent(marked):
    ys, xs = np.nonzero(marked)
    return [int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1]


def pixels(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)))


def object_in(encoded):
    """The corners of the bright object, and the image's size."""
    grey = np.asarray(Image.open(io.BytesIO(encoded)).convert("L"))
    return extent(grey > 120), grey.shape[::-1]


def from_corners(corners, box_format, size):
    left, top, right, bottom = np.divide(corners, np.tile(size, 2) if "relative" in box_format else 1).tolist()
    return {
        "xyxy": [left, top, right, bottom],
        "yxyx": [top, left, bottom, right],
        "xywh": [left, top, right - left, bottom - top],
        "cxcywh": [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top],
    }[box_format.removesuffix("_relative")]


def to_corners(box, box_format, size):
    box = np.take(box, [1, 0, 3, 2]) if box_format.startswith("yxyx") else box
    a, b, c, d = np.multiply(box, np.tile(size, 2) if "relative" in box_format else 1)
    return {
        "xyxy": [a, b, c, d],
        "yxyx": [a, b, c, d],
        "xywh": [a, b, a + c, b + d],
        "cxcywh": [a - c / 2, b - d / 2, a + c / 2, b + d / 2],
    }[box_format.removesuffix("_relative")]


def is_near(first, second):
    return np.abs(np.subtract(first, second)).max() <= 1


def pictures(encoded):
    return pa.array([data and {"bytes": data, "path": None} for data in encoded], IMAGE_TYPE)


def write_scenes(folder, scenes, **columns):
    write_table(folder / "train.parquet", {"image": pictures([scene.photo for scene in scenes]), **columns})
    return folder


def write_coco(folder, scenes, name="instances_train.json", categories=("cat", "dog"), **more):
    """Each scene's one object is a dog, with its polygon."""
    images, annotations = [], []
    folder.mkdir(parents=True, exist_ok=True)
    for number, scene in enumerate(scenes):
        (folder / f"{number}.png").write_bytes(scene.photo)
        images.append({"id": number, "file_name": f"{number}.png", "width": scene.width, "height": scene.height})
        shape = {"bbox": scene.box(), "segmentation": [scene.polygon()], "area": int(scene.marked.sum())}
        annotations.append({"id": number, "image_id": number, "category_id": 18, "iscrowd": 0, **shape, **more})
    listed = [{"id": 17 + place, "name": text} for place, text in enumerate(categories)]
    (folder / name).write_text(json.dumps({"images": images, "annotations": annotations, "categories": listed}))
    return folder


def settled(table, size=(96, 64), box_format=None, declared=None, orientation=1):
    """The table's columns and its photos, as the `annotations` stage would settle them for images of one size."""
    if declared:
        table = table.cast(table.schema.set(0, table.field(0).with_metadata({"trainready": json.dumps(declared)})))
    photos = Photos(np.tile(size, (len(table), 1)), np.full(len(table), orientation))
    rows = AnnotatedRows(table, photos, np.zeros((len(table), 2)), np.full((len(table), 4), np.nan))
    return settle(find_columns(Carried(table.schema, {}), box_format), [rows]), photos


def reviewed(data, **settings):
    """The `annotations` stage's result, its findings by id, and the flagged rows."""
    run = convert(data, data.with_name(f"{data.name}-results"), "annotations", **settings)
    result = annotations_of(run)
    flags = {flag: rows.tolist() for flag, rows in annotation_flags(run).items() if len(rows)}
    return result, {finding.id: finding for finding in result.findings}, flags
