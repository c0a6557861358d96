"""What the readers of annotation files share: finding the photo that a file speaks of, and building the columns."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from trainready._findings import Finding
from trainready._sources.listing import IMAGE_EXTENSIONS, extension
from trainready._sources.splits import split_in_words
from trainready._text.phrases import counted, listed

DECLARATION = b"trainready"
"""The key in a column's metadata under which JSON declares its `format`, `frame` and `classes`."""
UNKNOWN_CLASS = -1
MALFORMED_BOX = [float("nan")] * 4

_NUMBERS = pa.list_(pa.float64())
_OBJECT_FIELDS = {
    "bbox": _NUMBERS,
    "category": pa.int64(),
    "category_id": pa.int64(),
    "segmentation": pa.list_(_NUMBERS),
    "rle": pa.string(),
    "area": pa.float64(),
    "iscrowd": pa.int64(),
    "difficult": pa.int64(),
    "truncated": pa.int64(),
    "keypoints": _NUMBERS,
}
_COLUMN_TYPES = {"width": pa.int64(), "height": pa.int64(), "captions": pa.list_(pa.string()), "text": pa.string()}


split_of_folder = lru_cache(maxsize=4096)(split_in_words)


class Mention(NamedTuple):
    """How an annotation file names an image."""

    reference: str
    """The file's own name, where that is what names the image."""
    file: str


@dataclass
class Sheet:
    """What the annotation files say of each photo, by its position among `names`."""

    names: Sequence[str]
    objects: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    declaration: dict[str, Any] = field(default_factory=dict)
    cells: dict[str, dict[int, Any]] = field(default_factory=lambda: defaultdict(dict))
    splits: dict[int, str] = field(default_factory=dict)
    accounted: set[str] = field(default_factory=set)
    orphans: list[str] = field(default_factory=list)
    """The images that are annotated and not there."""

    def __post_init__(self) -> None:
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._by_stem[stem(name)].append(position)

    def photos(self, mentions: Iterable[Mention]) -> dict[Mention, int]:
        """The photo that each names. One is left out if it fits none, or two as well, or another fits its photo better.

        So the annotations of a photo that is missing do not go to its namesake in another folder.
        """
        found = {mention: photo for mention in mentions if (photo := self._photo(mention)) is not None}
        claims = defaultdict(list)
        for mention, photo in found.items():
            claims[photo].append(mention)
        for photo, rivals in claims.items():
            if len(rivals) > 1:
                best = max(rivals, key=lambda mention: _nearness(self.names[photo], mention))
                for mention in set(rivals) - {best}:
                    del found[mention]
        return found

    def has_photo_like(self, name: str) -> bool:
        """Whether a photo has this file's name, whichever file it takes its annotations from."""
        return self._photo(Mention(name, name)) is not None

    def _photo(self, mention: Mention) -> int | None:
        reference = mention.reference.replace("\\", "/")
        is_named_as_image = extension(reference) in IMAGE_EXTENSIONS or mention.reference == mention.file
        candidates = self._by_stem.get(stem(reference) if is_named_as_image else posixpath.basename(reference), [])
        if len(candidates) > 1:
            ranked = sorted((_nearness(self.names[each], mention), each) for each in candidates)
            candidates = [ranked[-1][1]] if ranked[-1][0] > ranked[-2][0] else []
        if not candidates:
            return None
        # Splits often number their images alike, so a name in another split is another image.
        splits = {split_of_folder(posixpath.dirname(name)) for name in (self.names[candidates[0]], mention.file)}
        return candidates[0] if len(splits - {None}) < 2 else None

    def columns(self) -> pa.Table:
        everyone = range(len(self.names))
        fields, arrays = [], []
        if self.objects:
            used = {key for objects in self.objects.values() for each in objects for key in each} | {"bbox", "category"}
            lists = {
                key: pa.array(
                    [[each.get(key) for each in self.objects.get(row, ())] for row in everyone], pa.list_(kind)
                )
                for key, kind in _OBJECT_FIELDS.items()
                if key in used
            }
            arrays.append(pa.StructArray.from_arrays(list(lists.values()), list(lists)))
            fields.append(pa.field("objects", arrays[0].type, metadata={DECLARATION: json.dumps(self.declaration)}))
        for name, kind in _COLUMN_TYPES.items():
            if cells := self.cells.get(name):
                arrays.append(pa.array([cells.get(row) for row in everyone], kind))
                fields.append(pa.field(name, kind))
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))

    def notes(self) -> list[Finding]:
        if not self.orphans:
            return []
        message = f"There are annotations for {counted(len(self.orphans), 'image')} that can't be found: "
        remedy = "Finish the download, or point data at the folder that holds both the images and their annotations."
        examples = tuple(self.orphans[:10])
        message += f"{listed(self.orphans, 3)}."
        return [Finding("annotations_without_image", "warn", len(self.orphans), message, remedy, examples)]


def stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _nearness(photo: str, mention: Mention) -> tuple[int, ...]:
    """Greater for a photo whose path ends as the reference does, and then for one that lies near the file."""
    *folders, leaf = photo.split("/")
    *named, named_leaf = mention.reference.replace("\\", "/").split("/")
    around = mention.file.split("/")[:-1]
    return (
        len(posixpath.commonprefix([folders[::-1], named[::-1]])),
        len(set(folders) & set(around)),
        sum(folder in stem(mention.file) for folder in folders),
        split_of_folder("/".join(folders)) == split_of_folder(mention.file),
        leaf == named_leaf,
    )
