"""Random annotations, on photos in all eight EXIF orientations, through a resize, every writer and its reader."""

import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from builders import encode, picture
from convert.converting import convert, stored
from PIL import Image
from pycocotools import mask
from workflow_runner import PROJECT

from trainready._annotations.columns import find_columns
from trainready._annotations.objects import read_objects
from trainready._sources.arrow_types import conform
from trainready._sources.opening import open_dataset
from trainready._sources.parts import split_into_parts
from trainready._sources.reader import carried_columns, read_batches

SIDE, CLASSES, IDS = 60, ["cat", "dog", "emu"], [3, 18, 44]
# What a camera does for each orientation: whether it mirrors x, mirrors y, and then swaps the two.
STORING = {1: "", 2: "x", 3: "xy", 4: "y", 5: "s", 6: "xs", 7: "xys", 8: "ys"}


class Photo:
    """Its `objects` are upright, and its `annotations` are COCO's, of the stored pixels. The first box is white."""

    def __init__(self, random, number, task):
        self.size, self.steps = random.integers(70, 150, 2), STORING[number % 8 + 1]
        self.objects = [
            self._draw(random, task, cell) for cell in random.permutation(4)[: random.integers(number < 8, 5)]
        ]
        self.annotations = [self._annotation(each) | {"image_id": number} for each in self.objects]
        pixels = np.asarray(picture(int(random.integers(2**31)), tuple(self.size))) // 3
        for each in self.objects[:1]:
            left, top, right, bottom = each["box"].round().astype(int)
            pixels[top:bottom, left:right] = 255
        exif = Image.Exif()
        exif[0x0112] = number % 8 + 1
        self.data = encode(Image.fromarray(self._stored_pixels(pixels)), random.choice(["JPEG", "PNG"]), exif=exif)
        width, height = self.size[:: -1 if "s" in self.steps else 1].tolist()
        self.entry = {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}

    def _draw(self, random, task, cell):
        """Each has a quarter of the photo, so that none is another drawn twice."""
        centre = (np.array(divmod(cell, 2)) + random.uniform(0.45, 0.55, 2)) * self.size / 2
        angles = np.linspace(0, 2 * np.pi, random.integers(3, 9), endpoint=False) + random.uniform(0, 1)
        points = centre + np.stack([np.cos(angles), np.sin(angles)], axis=1) * random.uniform(9, 14, (len(angles), 1))
        drawn = {"category": int(random.integers(3))}
        if task == "obb":
            along, across = np.array([[np.cos(angles[0]), np.sin(angles[0])], [-np.sin(angles[0]), np.cos(angles[0])]])
            sides = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * random.uniform(5, 10, 2)
            points = drawn["obb"] = centre + sides[:, :1] * along + sides[:, 1:] * across
        elif task == "segment" and random.random() < 0.3:
            points = points.round()
            (left, top), (right, bottom) = points.min(axis=0).astype(int), points.max(axis=0).astype(int)
            drawn["mask"] = np.zeros(self.size[::-1], np.uint8)
            drawn["mask"][top:bottom, left:right] = 1
        elif task == "segment":
            drawn["polygon"] = points
        elif task == "pose":
            visibility = np.array([2, *random.integers(3, size=2)])[:, None]
            drawn["keypoints"] = np.hstack([points[:3] * (visibility > 0), visibility])
        return drawn | {"box": np.concatenate([points.min(axis=0), points.max(axis=0)])}

    def _annotation(self, drawn):
        corners = self._stored_points(drawn["box"].reshape(2, 2))
        entry = {"category_id": IDS[drawn["category"]], "bbox": [*corners.min(axis=0), *np.ptp(corners, axis=0)]}
        if "obb" in drawn:
            first, second, third, _ = self._stored_points(drawn["obb"])
            sides = np.linalg.norm([second - first, third - second], axis=1)
            rotation = np.degrees(np.arctan2(*(second - first)[::-1])) % 360
            entry |= {"bbox": [*(first + third - sides) / 2, *sides], "attributes": {"rotation": rotation}}
        if "polygon" in drawn:
            entry["segmentation"] = [self._stored_points(drawn["polygon"]).ravel().tolist()]
        if "mask" in drawn:
            runs = mask.encode(np.asfortranarray(self._stored_pixels(drawn["mask"])))
            entry["segmentation"] = runs | {"counts": runs["counts"].decode()}
        if "keypoints" in drawn:
            # Who annotates a mirror image takes its left for right.
            points, visibility = np.hsplit(drawn["keypoints"][[0, 2, 1] if len(self.steps) % 2 else [0, 1, 2]], [2])
            entry["keypoints"] = (
                np.hstack([self._stored_points(points) * (visibility > 0), visibility]).ravel().tolist()
            )
        return entry

    def _stored_points(self, points):
        points = np.where(["x" in self.steps, "y" in self.steps], self.size - points, points)
        return points[:, ::-1] if "s" in self.steps else points

    def _stored_pixels(self, pixels):
        pixels = pixels[:: -1 if "y" in self.steps else 1, :: -1 if "x" in self.steps else 1]
        return pixels.swapaxes(0, 1) if "s" in self.steps else pixels


def write_photos(data, task, seed):
    random = np.random.default_rng(seed)
    photos = [Photo(random, number, task) for number in range(24)]
    for number, photo in enumerate(photos):
        (data / "train").mkdir(parents=True, exist_ok=True)
        (data / f"train/{number}.jpg").write_bytes(photo.data)
    posed = {"keypoints": ["nose", "left_eye", "right_eye"], "skeleton": [[1, 2]]} if task == "pose" else {}
    document = {
        "images": [photo.entry for photo in photos],
        "annotations": [{"id": id, **each} for id, each in enumerate(e for p in photos for e in p.annotations)],
        "categories": [{"id": id, "name": name, **posed} for id, name in zip(IDS, CLASSES, strict=True)],
    }
    (data / "instances_train.json").write_text(json.dumps(document))
    return photos


def read(folder):
    """Each photo's number, pixels and objects, as the package reads this folder for a source."""
    dataset = open_dataset(folder)
    assert not [note for note in dataset.notes if note.stops or note.severity != "info"]
    carried = carried_columns(dataset)
    columns = find_columns(carried)
    assert list(columns.boxes.classes) == CLASSES
    for samples, other in (batch for part in split_into_parts(dataset, 512) for batch in read_batches(part, True)):
        images = [Image.open(io.BytesIO(sample.data)) for sample in samples]
        table = pa.table(conform(other, carried.schema, len(samples)))
        objects = read_objects(table, columns.boxes, np.array([image.size for image in images])).by_image(len(table))
        yield from zip(
            (int(s.path.rpartition("/")[2].partition(".")[0]) for s in samples), images, objects, strict=True
        )


def hull(marked):
    ys, xs = np.nonzero(marked)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def assert_same(photo, image, objects, format):
    scale = np.divide(image.size, photo.size)
    assert min(image.size) == SIDE and abs(scale[0] - scale[1]) < 0.01 and image.getexif().get(0x0112, 1) == 1
    assert objects.categories.tolist() == [each["category"] for each in photo.objects]
    for place, drawn in enumerate(photo.objects):
        box = drawn["box"] * np.tile(scale, 2)
        assert np.allclose(objects.boxes[place], box, atol=1.01 if "mask" in drawn else 0.01)
        if not place:
            assert np.allclose(hull(np.asarray(image.convert("L")) > 170), box, atol=1.5)
        if "polygon" in drawn:
            assert np.allclose(objects.polygons[place], [(drawn["polygon"] * scale).ravel()], atol=0.01)
        if "mask" in drawn and format != "yolo":
            assert np.allclose(hull(mask.decode({"counts": objects.rle[place], "size": image.size[::-1]})), box, atol=1)
        if "keypoints" in drawn:
            assert np.allclose(objects.keypoints[place], (drawn["keypoints"] * [*scale, 1]).ravel(), atol=0.01)
        if "obb" in drawn:
            corners = objects.polygons[place][0] if format == "coco" else objects.obb[place]
            distances = np.linalg.norm(corners.reshape(4, 1, 2) - drawn["obb"] * scale, axis=2)
            assert distances.min(axis=0).max() < 0.01


@pytest.mark.parametrize(("seed", "task"), list(enumerate(["detect", "segment", "obb", "pose"])))
def test_each_format_gives_back_the_objects_that_were_drawn(tmp_path, seed, task):
    webdataset = pytest.importorskip("webdataset")
    photos, results = write_photos(tmp_path / "data", task, seed), tmp_path / "results"
    convert(tmp_path / "data", results, formats=["parquet", "webdataset", "yolo", "coco"], resize=SIDE)
    assert json.loads((results / "yolo/manifest.json").read_text())["task"] == task
    for format in ("clean", "yolo", "coco"):
        found = list(read(results / format))
        assert sorted(number for number, _, _ in found) == list(range(len(photos)))
        for number, image, objects in found:
            assert_same(photos[number], image, objects, format)
    shards = [str(path) for path in results.glob("webdataset/train/*.tar")]
    samples = webdataset.WebDataset(shards, shardshuffle=False).decode().to_tuple("jpg", "json")
    in_tars = {fields["id"]: (image, fields["objects"]) for image, fields in samples}
    assert in_tars == {row["id"]: (row["image"]["bytes"], row["objects"]) for row in stored(results)}


WITH_TENSORFLOW = """
import json, sys, trainready.tfdata
from convert.converting import convert
convert(sys.argv[1] + "/data", sys.argv[1] + "/results", formats="tfdata", resize=int(sys.argv[2]))
rows = trainready.tfdata.load(sys.argv[1] + "/results/tfdata/train").as_numpy_iterator()
print(json.dumps({row["id"].decode(): {key: value.tolist() for key, value in row["objects"].items()} for row in rows}))
"""


def test_tf_data_gives_back_the_boxes_and_keypoints_that_were_drawn(tmp_path):
    photos = write_photos(tmp_path / "data", "pose", seed=4)
    command = [sys.executable, "-c", WITH_TENSORFLOW, tmp_path, str(SIDE)]
    done = subprocess.run(command, cwd=PROJECT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert len(found) == len(photos)
    for number, photo in enumerate(photos):
        objects, scale = found[f"train/{number}.jpg#0"], (photo.size * SIDE / photo.size.min()).round() / photo.size
        assert objects["category"] == [drawn["category"] for drawn in photo.objects]
        for (x, y, width, height), points, drawn in zip(
            objects["bbox"], objects["keypoints"], photo.objects, strict=True
        ):
            assert np.allclose([x, y, x + width, y + height], drawn["box"] * np.tile(scale, 2), atol=0.01)
            assert np.allclose(np.ravel(points), (drawn["keypoints"] * [*scale, 1]).ravel(), atol=0.01)
