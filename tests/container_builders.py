"""Small archives and files of records for the tests."""

import io
import tarfile
import zipfile

from trainready._formats.snapshot.records import record
from trainready._settings.source import SourceSettings
from trainready._sources.containers.tf_examples import _example_class
from trainready._sources.labels import read_labels
from trainready._sources.opening import open_dataset
from trainready._sources.parts import split_into_parts
from trainready._sources.reader import read_batches


def write_tar(path, members, compression=""):
    """`members` are pairs of a name and its bytes, or a mapping."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def samples_of(images, start=0):
    """WebDataset members, with labels that cycle through three classes."""
    return {
        f"{start + row:06d}.{suffix}": data
        for row, image in enumerate(images)
        for suffix, data in (("cls", b"%d" % (row % 3)), ("jpg", image))
    }


def example_records(rows):
    """TFRecord bytes. tests/tensorflow_side reads what TensorFlow itself writes."""
    records = []
    for row in rows:
        example = _example_class()()
        for name, value in row.items():
            values = value if isinstance(value, list) else [value]
            kind = {bytes: "bytes", int: "int64", float: "float"}[type(values[0])]
            getattr(example.features.feature[name], f"{kind}_list").value.extend(values)
        records.append(record(example.SerializeToString()))
    return b"".join(records)


class Read:
    """All of a dataset, read part by part."""

    def __init__(self, data, **settings):
        settings = SourceSettings(**settings)
        self.dataset = open_dataset(data, settings)
        self.parts = split_into_parts(self.dataset, settings.part_mb)
        labels = read_labels(self.dataset)
        self.classes, self.samples, self.other, self.images, self.labels = labels.classes, [], [], {}, {}
        for part in self.parts:
            for samples, other in read_batches(part, other_columns=True):
                ids = labels.lookup([sample.file for sample in samples], [sample.row for sample in samples])
                self.samples += samples
                self.other += other.to_pylist() if other else []
                self.images.setdefault(part.split, []).extend(sample.data for sample in samples)
                self.labels.setdefault(part.split, []).extend(labels.classes[i] if i >= 0 else None for i in ids)
        self.counts = {split: len(images) for split, images in self.images.items()}
        self.warnings = " ".join(f"{n.id}: {n.message}" for n in self.dataset.notes if n.severity != "info")
