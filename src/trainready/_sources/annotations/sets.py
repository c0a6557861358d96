"""The readings of a dataset's annotation files, as the rest of `_sources` sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainready._findings import Finding
from trainready._settings.assignments import as_assignment
from trainready._sources.annotations.sheet import Layer
from trainready._text.phrases import counted, listed

_CAPTION_TYPES = {"captions": pa.list_(pa.string()), "text": pa.string()}


@dataclass(frozen=True, eq=False)
class AnnotationSet:
    """One reading of the annotations. Two of one kind are rivals."""

    kind: Literal["objects", "captions"]
    origin: str
    """The format's name; where several are joined, that of the most photos."""
    files: set[str]
    """The listing's names that it accounts for."""
    columns: pa.Table
    """A row for each photo. The cells of a large `objects` only point into the cache: see `stored_objects`."""
    covered: NDArray[np.bool_]
    """The photos that it speaks of."""
    splits: dict[str, NDArray[np.int64]]
    """The photos that the files named for each split list. A photo may be in several."""
    settings: tuple[str, ...]
    """The `KEY=VALUE` words that choose it alone."""
    notes: tuple[Finding, ...] = ()
    number: int = 0
    same_as: frozenset[int] = frozenset()
    """The `number` of each set that it agrees with."""

    def agrees_with(self, other: "AnnotationSet") -> bool:
        """Whether they are the same boxes and classes, exported twice. The earlier set then has all that either has."""
        return self is other or (self.kind == other.kind and other.number in self.same_as)


def set_of(
    kind: Literal["objects", "captions"],
    origin: str,
    layers: Sequence[Layer],
    columns: pa.Table,
    covered: NDArray[np.bool_],
    globs: Iterable[str],
) -> AnnotationSet:
    return AnnotationSet(
        kind,
        origin,
        {name for layer in layers for name in layer.files},
        columns,
        covered,
        splits_of(layers),
        (as_assignment("annotation_files", list(globs)),),
        _notes(list(dict.fromkeys(orphan for layer in layers for orphan in layer.orphans))),
    )


def splits_of(layers: Sequence[Layer]) -> dict[str, NDArray[np.int64]]:
    splits: dict[str, list[int]] = {}
    for layer in layers:
        for split, photos in layer.splits.items():
            splits.setdefault(split, []).extend(photos)
    return {split: np.unique(np.array(photos, np.int64)) for split, photos in splits.items() if photos}


def size_columns(layers: Sequence[Layer], photo_count: int) -> dict[str, pa.Array]:
    sizes = np.zeros((photo_count, 2), np.int64)
    for layer in reversed(layers):
        if layer.sizes:
            sizes[list(layer.sizes)] = list(layer.sizes.values())
    sides = zip(("width", "height"), sizes.T, strict=True)
    return {name: pa.array(side, mask=side == 0) for name, side in sides if side.any()}


def group_columns(layers: Sequence[Layer], photo_count: int) -> dict[str, pa.Array]:
    cells: dict[str, dict[int, str]] = {}
    for layer in layers:
        for name, own in layer.groups.items():
            cells[name] = own | cells.get(name, {})
    return {name: pa.array(map(own.get, range(photo_count)), pa.string()) for name, own in cells.items() if own}


def caption_columns(layers: Sequence[Layer], photo_count: int) -> dict[str, pa.Array]:
    cells: dict[str, dict[int, object]] = {}
    for layer in layers:
        for name, own in layer.captions.items():
            column = cells.setdefault(name, {})
            for photo, cell in own.items():
                earlier = column.get(photo)
                column[photo] = (
                    [*earlier, *(c for c in cell if c not in earlier)] if isinstance(earlier, list) else cell
                )
    return {
        name: pa.array(map(cells[name].get, range(photo_count)), kind)
        for name, kind in _CAPTION_TYPES.items()
        if cells.get(name)
    }


def _notes(orphans: Sequence[str]) -> tuple[Finding, ...]:
    if not orphans:
        return ()
    message = f"There are annotations for {counted(len(orphans), 'image')} that can't be found: {listed(orphans, 3)}."
    remedy = "Finish the download, or point data at the folder that holds both the images and their annotations."
    return (Finding("annotations_without_image", "warn", len(orphans), message, remedy, tuple(orphans[:10])),)
