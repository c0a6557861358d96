"""Builds folders of loose images, and says how they are read."""

import itertools
import re
from dataclasses import dataclass

from builders import encode, jpegs
from PIL import Image

from trainready._settings.loading import merge, parse_assignments
from trainready._settings.source import SourceSettings
from trainready._sources.labels import read_labels
from trainready._sources.opening import open_dataset
from trainready._sources.reader import read_batches, whole_split

PHOTO = jpegs(1)[0]
MASK = encode(Image.linear_gradient("L").resize((64, 48)).point(lambda value: value // 100), "PNG")


def expand(pattern):
    """`a/{1,2}.jpg` as the shell expands it."""
    choices = [piece.split(",") if index % 2 else [piece] for index, piece in enumerate(re.split("[{}]", pattern))]
    return ["".join(pieces) for pieces in itertools.product(*choices)]


def tree(folder, *photos, files=None):
    """Each photo has bytes of its own. `files` gives other contents, as text or bytes."""
    contents = {name: PHOTO + name.encode() for pattern in photos for name in expand(pattern)}
    contents |= {name: content for pattern, content in (files or {}).items() for name in expand(pattern)}
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@dataclass
class Reading:
    places: dict
    """The split and class of each image."""
    classes: list
    findings: list
    dataset: object
    data: object
    settings: dict

    @property
    def summary(self):
        """Each split's classes in order, with `-` for none."""
        splits = {split: [] for split, _ in self.places.values()}
        for split, name in self.places.values():
            splits[split].append(name or "-")
        return {split: " ".join(names) for split, names in splits.items()}

    @property
    def warnings(self):
        return sorted({finding.id for finding in self.findings if finding.severity != "info"})

    @property
    def text(self):
        return " ".join(f"{finding.message} {finding.remedy}" for finding in self.findings)

    @property
    def doubts(self):
        return [finding for finding in self.findings if finding.stops]

    def settled(self, finding=None):
        """The reading that each choice of a finding gives, or of the only doubt."""
        [finding] = [finding] if finding else self.doubts
        words = (parse_assignments(choice.settings) for choice in finding.choices)
        return [read(self.data, **merge(self.settings, each)) for each in words]

    def carried(self, split="train"):
        batches = read_batches(whole_split(self.dataset, split), other_columns=True)
        return [row for batch in batches for row in batch.other.to_pylist()]


def read(data, **settings):
    dataset = open_dataset(data, SourceSettings(**settings))
    labels, places = read_labels(dataset), {}
    for split in dataset.splits:
        samples = [sample for batch in read_batches(whole_split(dataset, split)) for sample in batch.samples]
        ids = labels.lookup([sample.file for sample in samples], [sample.row for sample in samples])
        for sample, label in zip(samples, ids, strict=True):
            places[sample.id.removesuffix("#0")] = (split, labels.classes[label] if label >= 0 else None)
    return Reading(places, labels.classes, [*dataset.notes, *labels.notes], dataset, data, settings)
