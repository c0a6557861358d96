"""The formats that have a file for each image, and the way that such a folder is written.

A write job's shard is a list of entries, with their images under numbers in a folder beside it. Names that are distinct
and a split's annotation file need every shard, so the publishing job lays the folder out. It moves the images, and so
each has one name on the disk: a trainer that rewrites one in place changes nothing else.
"""

import json
import os
import posixpath
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from trainready._annotations.leaves import Leaf, leaves_of
from trainready._findings import Choice, Finding, Severity
from trainready._formats.manifests import checksum_text, new_checksum
from trainready._text.phrases import counted, listed
from trainready._writers.file_names import distinct, image_name
from trainready._writers.tree_manifest import Tree, TreeManifest, TreeSplit, list_tree
from trainready._writers.writer import Contents, ListedFiles, Writer

_BATCH_BYTES = 4 * 2**20
_EXAMPLES = 5
_SCHEMA = pa.schema([("id", pa.string()), ("label", pa.int64()), ("image", pa.binary()), ("entry", pa.string())])


class Held(NamedTuple):
    """What a format holds of one row, besides its image."""

    text: str | None = ""
    """Its annotations, with a line for each object; None for an image that is left out."""
    losses: Sequence[str] = ()
    """A key of `TreeWriter.losses` for each thing that could not be held as it is."""
    size: Sequence[int] = ()
    keypoints: Sequence[Sequence[int]] = ()
    """Each class that has keypoints here, with their number."""


class StagedImage(NamedTuple):
    id: str
    label: int
    name: str
    held: Held
    file: str
    bytes: int
    checksum: str

    def move(self, tree: Tree, split: str, folder: str) -> None:
        tree.move_image(self.file, f"{folder}/{self.name}", split, self.id, self.bytes, self.checksum)


class Loss(NamedTuple):
    severity: Severity
    noun: str
    message: str
    """With `{}` for the count and the noun."""
    remedy: str = "clean/ has everything, if `formats` names parquet."
    choices: tuple[Choice, ...] = ()


class Survey:
    """What a first pass over the shards shows of the whole dataset."""

    def __init__(self, writer: "TreeWriter", shards: Mapping[str, Sequence[Path]]) -> None:
        self._shards = shards
        self.losses: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)
        self.keypoints: dict[int, int] = {}
        """The most that an object has, for each class that has any."""
        self.rows = dict.fromkeys(shards, 0)
        """The images that each split holds."""
        self._renamed: dict[str, str] = {}
        for split, own in shards.items():
            folders: dict[str, list[tuple[str, str]]] = defaultdict(list)
            for image in (image for shard in own for image in _staged(shard)):
                for loss in image.held.losses:
                    self.note(loss, image.id)
                for category, count in image.held.keypoints:
                    self.keypoints[category] = max(count, self.keypoints.get(category, 0))
                if image.held.text is not None:
                    self.rows[split] += 1
                    folders[writer.name_scope(image)].append((posixpath.splitext(image.name)[0], image.id))
            for stems, ids in (zip(*named, strict=True) for named in folders.values()):
                self._renamed |= {
                    id: new for id, old, new in zip(ids, stems, distinct(stems, ids), strict=True) if new != old
                }
        for id in self._renamed:
            self.note("renamed", id)

    def note(self, loss: str, example: str) -> None:
        self.losses[loss] += 1
        if len(examples := self.examples[loss]) < _EXAMPLES and example not in examples:
            examples.append(example)

    def images(self, split: str) -> Iterator[StagedImage]:
        """Those that the split holds, under their final names."""
        for image in (image for shard in self._shards[split] for image in _staged(shard)):
            if stem := self._renamed.get(image.id):
                yield image._replace(name=stem + posixpath.splitext(image.name)[1])
            elif image.held.text is not None:
                yield image


class TreeWriter(Writer):
    """It has to give `title`, `manifest`, `name`, `hold` and `arrange`."""

    suffix = ".jsonl"
    manifest: ClassVar[type[TreeManifest]]
    carries_columns = False
    name: ClassVar[str]
    """Of its folder, and the first word of its findings' ids."""
    losses: ClassVar[Mapping[str, Loss]] = {
        "renamed": Loss(
            "info",
            "image",
            "adds a mark to the names of {}, which are not distinct within their folder.",
            "Its manifest.files has the id of each file.",
        )
    }
    label_cache: ClassVar[str | None] = None
    """Where Ultralytics keeps what it has read of the split `{}`."""

    @abstractmethod
    def hold(self, rows: pa.Table, sizes: np.ndarray) -> list[Held]:
        """One for each converted row."""

    @abstractmethod
    def arrange(self, tree: Tree, survey: Survey, contents: Contents) -> tuple[dict[str, Any], list[Finding]]:
        """Put the images and all other files in place. Returns the manifest's own keys, and findings."""

    def name_scope(self, image: StagedImage) -> str:
        """The images of a split that give the same answer need distinct stems."""
        return image.name.rpartition(".")[2].lower()

    def leaves_held(self) -> set[Leaf]:
        """Those of the source's other columns and their fields that the format has a place for."""
        return set()

    def row_bytes(self, images: np.ndarray, other: int) -> np.ndarray:
        # Each file takes whole blocks.
        return super().row_bytes(images + 4096, other)

    def stored(self, rows: pa.Table, sizes: np.ndarray) -> pa.Table:
        images, paths = (column.to_pylist() for column in rows["image"].flatten())
        held = self.hold(rows, sizes)
        named = zip(rows["id"].to_pylist(), paths, images, held, strict=True)
        entries = [json.dumps([image_name(id, path, image), each]) for id, path, image, each in named]
        images = [None if each.text is None else image for image, each in zip(images, held, strict=True)]
        return pa.table([rows["id"], rows["label"], images, entries], schema=_SCHEMA)

    def write(self, path: Path, tables: Iterable[pa.Table]) -> None:
        folder = images_of(path)
        folder.mkdir()
        rows = (row for table in tables for row in zip(*(each.to_pylist() for each in table.columns), strict=True))
        with open(path, "w", encoding="utf-8") as entries:
            for number, (id, label, image, entry) in enumerate(rows):
                if image is not None:
                    with open(f"{folder}/{number}", "wb") as file:
                        file.write(image)
                head = [id, label, len(image or b""), image and checksum_text(new_checksum(image))]
                entries.write(f"{json.dumps(head)}\t{entry}\n")

    def read(self, path: Path, rows: int) -> Iterator[pa.Table]:
        batch, size = [], 0
        for file, (id, label, _, checksum), entry in _lines(path):
            image = None
            if checksum:
                with open(file, "rb", buffering=0) as opened:
                    image = opened.readall()
                if checksum_text(new_checksum(image)) != checksum:
                    raise ValueError(f"the image of {id} has changed since it was written")
            batch.append((id, label, image, entry))
            size += len(image or b"") + len(entry)
            if size >= _BATCH_BYTES:
                yield pa.table(list(map(list, zip(*batch, strict=True))), schema=_SCHEMA)
                batch, size = [], 0
        if batch:
            yield pa.table(list(map(list, zip(*batch, strict=True))), schema=_SCHEMA)

    def lay_out(
        self, folder: Path, shards: Mapping[str, Sequence[Path]], contents: Contents
    ) -> tuple[TreeManifest, list[Finding]]:
        """Make the whole folder of each split's shards, which lose their images to it."""
        survey = Survey(self, shards)
        with Tree(folder) as tree:
            own, findings = self.arrange(tree, survey, contents)
        splits = {
            name: TreeSplit(
                rows=survey.rows[name],
                left_out=split.rows - survey.rows[name],
                bytes=tree.image_bytes[name],
                dropped=split.dropped,
                source=split.source,
            )
            for name, split in contents.splits.items()
        }
        manifest = self.manifest(splits=splits, files=tree.file_list(), pixels=contents.pixels, **own)
        manifest.write(folder)
        return manifest, [*findings, *self._findings(survey)]

    def _findings(self, survey: Survey) -> Iterator[Finding]:
        for key, count in survey.losses.items():
            severity, noun, message, remedy, choices = self.losses[key]
            message = f"{self.name}/ {message.format(counted(count, noun))}"
            yield Finding(f"{self.name}_{key}", severity, count, message, remedy, tuple(survey.examples[key]), choices)
        held = self.leaves_held()
        wholes = {leaf[0] for leaf in held}
        lost = (each.leaf for each in leaves_of(self.other_columns) if each.leaf not in held)
        if columns := list(dict.fromkeys(".".join(leaf) if leaf[0] in wholes else leaf[0] for leaf in lost)):
            message = f"{self.name}/ has no place for {counted(len(columns), 'column')}: {listed(columns)}."
            remedy = Loss._field_defaults["remedy"]
            yield Finding(f"{self.name}_columns", "info", len(columns), message, remedy, tuple(columns[:_EXAMPLES]))

    @classmethod
    def list_files(cls, listing: ListedFiles) -> None:
        list_tree(listing, cls.manifest.read(listing.folder))

    def sweep(self, folder: Path, splits: Iterable[str]) -> None:
        """Delete what has outlived an earlier copy, and would mislead a trainer about the next.

        Some releases of Ultralytics trust their cache while the files' sizes stay, as they do when a class id changes.
        """
        if self.label_cache:
            for split in splits:
                (folder / self.label_cache.format(split)).unlink(missing_ok=True)
        for path in [*folder.glob("*/*/"), *folder.glob("*/"), folder]:
            with suppress(OSError):
                os.rmdir(path)


def images_of(shard: Path) -> Path:
    return shard.with_suffix(".images")


def _lines(shard: Path) -> Iterator[tuple[str, list[Any], str]]:
    folder = str(images_of(shard))
    with open(shard, encoding="utf-8") as lines:
        for number, line in enumerate(lines):
            head, entry = line[:-1].split("\t")
            yield f"{folder}/{number}", json.loads(head), entry


def _staged(shard: Path) -> Iterator[StagedImage]:
    for file, (id, label, size, checksum), entry in _lines(shard):
        name, held = json.loads(entry)
        yield StagedImage(id, label, name, Held(*held), file, size, checksum)
