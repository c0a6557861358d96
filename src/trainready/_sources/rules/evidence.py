"""What the rules for loose images look at, and the values that they propose."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from trainready._settings.source import SourceSettings
from trainready._sources.annotations.registry import AnnotationSet
from trainready._sources.annotations.sheet import DECLARATION
from trainready._sources.annotations.yolo_config import YoloConfig
from trainready._sources.card import Card
from trainready._sources.rules.class_folders import ClassLevel, class_levels
from trainready._sources.rules.masks import Masks
from trainready._sources.rules.places import Place
from trainready._sources.splits import STANDARD
from trainready._sources.tables.finding import Tables
from trainready._sources.tables.merging import Column
from trainready._sources.tree import ImageTree, Mask, Values, is_set
from trainready._text.phrases import counted


@dataclass(frozen=True)
class Splits:
    of_image: Values
    lists_train: bool = False
    """Whether it names every train image, so that an image which it leaves out is not train."""
    is_complete: bool = False
    """Whether nothing else may add to it."""
    is_by_path: bool = False
    places: Mapping[str, Place] | None = None
    """Set where it gives whole folders to its splits, whose names are then no classes."""
    column: str | None = None

    @cached_property
    def names(self) -> set[str]:
        return set(self.of_image) - {None}

    @property
    def is_one_list(self) -> bool:
        """One list can't be at odds with another reading: where they overlap, evaluation keeps the image."""
        return len(self.names) == 1 and not self.is_complete


@dataclass(frozen=True)
class Labels:
    of_image: Values
    """A class's name, an id or None."""
    class_names: tuple[str, ...] = ()
    """The names of the ids."""
    is_complete: bool = False
    """Whether None means that the image has no label, and not only that this does not know it."""
    are_folders: bool = False
    columns: tuple[str, ...] = ()
    """The tables' columns that it is made of."""
    tags: tuple[pa.Field, pa.Array] | None = None
    """A column of several labels to an image, in the place of `of_image`."""

    @cached_property
    def texts(self) -> Values:
        """The labels in a form in which id 7 and the folder `007` are equal."""
        plain = {value: self._text(value) for value in set(self.of_image)}
        return np.fromiter(map(plain.__getitem__, self.of_image), object, len(self.of_image))

    def _text(self, value: object) -> str | None:
        is_named = isinstance(value, int) and 0 <= value < len(self.class_names)
        text = self.class_names[value] if isinstance(value, int) and is_named else str(value)
        return None if value is None else (text.lstrip("0") or "0") if text.isdecimal() else text.casefold()


@dataclass(frozen=True)
class Evidence:
    """The photos, what lies beside them, and the answers to the questions that were asked before."""

    tree: ImageTree
    settings: SourceSettings
    places: Mapping[str, Place]
    """Each folder's path, cut at the folder that names its split."""
    card: Card
    configs: Sequence[YoloConfig]
    subset: str | None
    masks: Masks
    annotations: Sequence[AnnotationSet]
    tables: Tables
    splits: Splits | None = None
    """Set once the labels are asked for."""

    @cached_property
    def class_levels(self) -> list[ClassLevel]:
        """The folders that could be classes, the likeliest first."""
        return [] if self.settings.layout else class_levels(self.places, self.tree.listing)

    @cached_property
    def label_columns(self) -> dict[str, Column]:
        """The tables' columns that may hold labels."""
        chosen, taken = set(self.tables.chosen), self.splits and self.splits.column
        columns = self.tables.columns.items()
        return {n: c for n, c in columns if n != taken and (not chosen or not chosen.isdisjoint(c.tables))}

    @property
    def has_targets(self) -> bool:
        """Whether this is detection or segmentation data."""
        return bool(self.masks.sets) or any(each.kind == "objects" for each in self.annotations)

    @property
    def object_classes(self) -> list[str]:
        fields = (field for each in self.annotations for field in each.columns.schema if field.name == "objects")
        return [name for field in fields for name in json.loads(field.metadata[DECLARATION])["classes"]]

    def folder_labels(self, level: ClassLevel) -> Labels:
        return Labels(self.tree.by_folder(map(level.classes.get, self.tree.folders)), are_folders=True)

    def in_split(self, split: str) -> Mask:
        assert self.splits is not None
        return np.asarray(self.splits.of_image == split)


def splits_differ(names: Sequence[str], first: Splits, second: Splits) -> str | None:
    if first.is_one_list or second.is_one_list:
        return None
    ours, theirs = first.of_image, second.of_image
    return _examples(names, is_set(ours) & is_set(theirs) & (ours != theirs), ours, theirs)


def complete_splits(first: Splits, second: Splits) -> Splits | None:
    ours, theirs = first.of_image, second.of_image
    is_evaluated = (theirs == STANDARD[1]) | (theirs == STANDARD[2])
    if first.is_complete or (not second.is_by_path and splits_differ((), first, second) is not None):
        return None
    is_added = ~is_set(ours) & (is_evaluated if first.lists_train and second.is_by_path else is_set(theirs))
    is_train = ours == "train"
    if (first.is_one_list or second.is_one_list) and (is_train & ~is_evaluated).any():
        is_added |= is_train & is_evaluated
    if not is_added.any():
        return None
    places = first.places and {**(second.places or {}), **first.places}
    lists_train = first.lists_train or second.lists_train
    return replace(first, of_image=np.where(is_added, theirs, ours), places=places, lists_train=lists_train)


def labels_differ(names: Sequence[str], first: Labels, second: Labels) -> str | None:
    """Two sets of names for the same classes are one reading. The same names for other images are not."""
    has_ours, has_theirs = is_set(first.of_image), is_set(second.of_image)
    if (first.tags is None) != (second.tags is None):
        return ""
    if (first.is_complete and (has_theirs & ~has_ours).any()) or (
        second.is_complete and (has_ours & ~has_theirs).any()
    ):
        return ""
    shared = has_ours & has_theirs
    if share_classes(first, second):
        # Two columns of ids, each for other images, need not count the same thing.
        if first.columns and second.columns and not shared.any():
            return ""
        return _examples(names, shared & (first.texts != second.texts), first.of_image, second.of_image)
    return None if not (has_theirs & ~has_ours).any() and is_renaming(first.of_image, second.of_image) else ""


def complete_labels(first: Labels, second: Labels) -> Labels | None:
    is_added = ~is_set(first.of_image) & is_set(second.of_image)
    if not is_added.any() or not share_classes(first, second) or labels_differ((), first, second) is not None:
        return None
    spelling = {Labels(np.array([name], object)).texts[0]: id for id, name in enumerate(first.class_names)}
    spelling |= dict(zip(first.texts, first.of_image, strict=True))
    are_ids = not first.class_names and isinstance(first.of_image[is_set(first.of_image)][0], int)
    labels = first.of_image.copy()
    for position in np.flatnonzero(is_added).tolist():
        text, value = second.texts[position], second.of_image[position]
        own = second.class_names[value] if isinstance(value, int) and 0 <= value < len(second.class_names) else value
        labels[position] = spelling.get(text, int(text) if are_ids and text.isdecimal() else own)
    return replace(first, of_image=labels, are_folders=first.are_folders or second.are_folders)


def share_classes(first: Labels, second: Labels) -> bool:
    ours, theirs = set(first.texts) - {None}, set(second.texts) - {None}
    return 2 * len(ours & theirs) >= min(len(ours), len(theirs)) > 0


def is_renaming(first: Values, second: Values) -> bool:
    """Whether two sets of labels put the images that have both into the same classes."""
    shared = is_set(first) & is_set(second)
    pairs = set(zip(first[shared], second[shared], strict=True))
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})


def _examples(names: Sequence[str], differs: Mask, first: Values, second: Values) -> str | None:
    if not differs.any():
        return None
    at = int(differs.argmax())
    example = f", such as {names[at]} ({first[at]}, or {second[at]})" if names else ""
    return f"They differ for {counted(int(differs.sum()), 'image')}{example}."
