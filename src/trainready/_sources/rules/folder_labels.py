"""Rules for labels that come from paths."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from trainready._findings import Finding
from trainready._sources.rules.class_folders import ClassLevel
from trainready._sources.rules.evidence import Evidence, Labels
from trainready._sources.rules.patterns import matched
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.splits import split_in_name
from trainready._sources.tree import ImageTree
from trainready._sources.vocabulary import CAMERA_WORDS, words_in
from trainready._text.phrases import counted, listed

_NAME_AND_NUMBER = re.compile(r"([^\W\d_][^\d/]*?)[-_. ]\(?\d[^/]*")


def by_layout(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    if "{label}" in (layout := evidence.settings.layout or ""):
        labels = Labels(
            matched(evidence.tree.names, layout, "label"), is_complete=True, are_folders="{label}/" in layout
        )
        yield Proposal(labels, Strength.SET, "layout", "the layout setting")


def no_labels(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    wanted = evidence.settings.label_column or ""
    is_set = wanted.lower() == "none" and wanted not in evidence.tables.columns
    labels, strength = Labels(evidence.tree.filled(), is_complete=True), Strength.SET if is_set else Strength.GUESS
    yield Proposal(labels, strength, "none", "nowhere", "the images have no labels", "label_column=none")


def by_folders(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    for level in evidence.class_levels:
        strength, why = Strength.GUESS if level.misgiving else Strength.CONVENTION, level.misgiving
        if evidence.has_targets and not _are_classes_of_targets(evidence, level):
            strength = Strength.POSSIBLE
            why = f"Beside boxes or masks, the folders {listed(level.names, 3)} are not taken for classes."
        notes = tuple(_numbering_notes(evidence.tree, level.names))
        yield Proposal(evidence.folder_labels(level), strength, level.name, level.origin, evidence=why, notes=notes)


def by_file_names(evidence: Evidence) -> Iterator[Proposal[Labels]]:
    """For images that are named like `cat.12.jpg` and `dog.7.jpg`."""
    if evidence.class_levels or evidence.settings.layout:
        return
    names, is_train = evidence.tree.names, evidence.in_split("train")
    counts: Counter[str | None] = Counter()
    for position in np.flatnonzero(is_train):
        counts[_prefix(names[position])] += 1
        if None in counts or len(counts) > 10_000:
            return
    classes = {n for n in counts if n and not (CAMERA_WORDS.issuperset(words_in(n)) or split_in_name(n))}
    if 1 < len(classes) <= counts.total() / 2:
        labels = Labels(np.array([name if name in classes else None for name in map(_prefix, names)], object))
        why = f"The names begin with what could be classes: {listed(sorted(classes))}."
        is_described = evidence.annotations or evidence.masks.sets
        strength = Strength.POSSIBLE if is_described else Strength.GUESS
        yield Proposal(labels, strength, "file_names", "the start of its name", evidence=why)


def _prefix(name: str) -> str | None:
    match = _NAME_AND_NUMBER.fullmatch(posixpath.basename(name))
    return match[1] if match else None


def _are_classes_of_targets(evidence: Evidence, level: ClassLevel) -> bool:
    """Whether something says that folders of annotated photos are classes, and not cameras, days or patients."""
    names = {name.casefold() for name in level.names}
    if objects := {name.casefold() for name in evidence.object_classes}:
        # Stanford Dogs files `Chihuahua` under `n02085620-Chihuahua`.
        return 2 * sum(name in objects or name.partition("-")[2] in objects for name in names) > len(names) > 1
    if any(re.search(r"\d", name) for name in names):
        return False
    masks = {photo: mask for paired in evidence.masks.sets.values() for photo, mask in paired.items()}
    with_masks = {level.classes.get(posixpath.dirname(photo)) for photo in masks}
    lie_together = all(posixpath.dirname(photo) == posixpath.dirname(mask.name) for photo, mask in masks.items())
    # A folder such as `good` or `normal` has nothing to mask.
    return lie_together or not with_masks.issuperset(level.names)


def _numbering_notes(tree: ImageTree, names: list[str]) -> Iterator[Finding]:
    """Where other tools would number the same folders in another way."""
    if all(name.isascii() and name.isdecimal() for name in names) and names != sorted(names, key=int):
        moved = next(i for i, (name, due) in enumerate(zip(names, sorted(names, key=int), strict=True)) if name != due)
        message = (
            f"The class folders are numbers, which sort as text, as in torchvision: {names[moved]} gets id {moved}."
        )
        remedy = "Look ids up in the list of classes, or pad the folders' names with zeros."
        yield Finding("classes_sort_as_text", "info", len(names), message, remedy)
    known = set(names)
    parts = (folder.split("/") for folder in tree.folders)
    homes = {"/".join(path[:depth]) for path in parts for depth, name in enumerate(path) if name in known}
    empty = [
        folder
        for folder in tree.listing.empty_folders
        if posixpath.dirname(folder) in homes and posixpath.basename(folder) not in known
    ]
    if empty:
        message = (
            f"{counted(len(empty), 'class folder')} without images: {listed(empty)}. An empty class gets no id, so "
            "the ids after it differ from those of tools that count folders, such as Keras."
        )
        remedy = "Fill the folder if its images were lost, or delete it."
        yield Finding("empty_class_folder", "warn", len(empty), message, remedy, tuple(empty[:10]))
