"""Writes annotation files beside tiny photos, and reads them back as plain values."""

import io
import json

from container_builders import write_files
from PIL import Image

from trainready._settings.assignments import parse_assignments
from trainready._settings.loading import load_settings
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.opening import open_dataset
from trainready._sources.reader import carried_columns, read_batches, whole_split

BOX = [24, 24, 48, 16]
YOLO_BOX = "0.5 0.5 0.5 0.25"
"""`BOX` in a photo of 96 by 64."""


def photo(orientation=1):
    exif, encoded = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.new("RGB", (96, 64)).save(encoded, "PNG", exif=exif)
    return encoded.getvalue()


PHOTO = photo()


def photos(folder, names):
    return {f"{folder}/{name}.png": PHOTO for name in names}


def voc(name="cat", named="", corners=(25, 25, 72, 40)):
    box = "".join(f"<{edge}>{at}</{edge}>" for edge, at in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
    listed = f"<object><name>{name}</name><bndbox>{box}</bndbox></object>"
    return f"<annotation><filename>{named}</filename>{listed}</annotation>"


def coco(objects, categories=("cat", "dog"), **more):
    """`objects` has each file name's annotations. Those are a cat in `BOX`, unless they say otherwise."""
    images = [{"id": number, "file_name": name, "width": 96, "height": 64} for number, name in enumerate(objects)]
    annotations = [
        {"image_id": number, "category_id": 1, "bbox": BOX} | each
        for number, listed in enumerate(objects.values())
        for each in listed
    ]
    listed = [{"id": number, "name": name} for number, name in enumerate(categories, 1)]
    return json.dumps({"images": images, "annotations": annotations, "categories": listed} | more)


def cats(names, **fields):
    return {f"{name}.png": [fields] for name in names}


def write(root, files):
    return write_files(root, {name: data.encode() if isinstance(data, str) else data for name, data in files.items()})


class Opened:
    """A dataset, with each photo's `objects` cell and split by its path."""

    def __init__(self, root, files=None, **settings):
        self.root = write(root, files) if files else root
        self.dataset = open_dataset(root, load_settings(settings))
        self.rows, self.splits = {}, {}
        for split in self.dataset.splits:
            for samples, other in read_batches(whole_split(self.dataset, split), other_columns=True):
                self.splits |= {sample.file: split for sample in samples}
                self.rows |= zip((each.file for each in samples), other.to_pylist() if other else (), strict=False)
        self.objects = {name: row.get("objects") for name, row in self.rows.items()}
        schema = carried_columns(self.dataset).schema
        self.declared = json.loads(schema.field("objects").metadata[DECLARATION]) if "objects" in schema.names else {}
        self.doubts = [note for note in self.dataset.notes if note.stops]
        self.warnings = " ".join(f"{n.id}: {n.message}" for n in self.dataset.notes if n.severity != "info")

    @property
    def classes(self):
        """Each photo's, by name; None where they are unknown."""
        names = [*self.declared["classes"], None]
        return {name: cell and [names[each] for each in cell["category"]] for name, cell in self.objects.items()}

    def boxes(self, name):
        """In pixels."""
        scale = (96, 64, 96, 64) if self.declared["format"].endswith("relative") else (1, 1, 1, 1)
        return [[round(n * by, 3) for n, by in zip(box, scale, strict=True)] for box in self.objects[name]["bbox"]]

    def after_each_choice(self):
        (doubt,) = self.doubts
        chosen = [Opened(self.root, **parse_assignments(choice.settings)) for choice in doubt.choices]
        assert not any(each.warnings for each in chosen), [each.warnings for each in chosen]
        return chosen
