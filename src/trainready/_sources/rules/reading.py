"""Asks the rules each question about loose images in turn, and gathers the answers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from trainready._findings import Finding
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import Unread, ignored
from trainready._sources.annotations.labelmaps import LabelMap, read_labelmap
from trainready._sources.annotations.registry import AnnotationSet, annotation_sets
from trainready._sources.annotations.whereabouts import as_patterns
from trainready._sources.annotations.yolo_config import read_configs
from trainready._sources.card import read_card
from trainready._sources.model import Derivation
from trainready._sources.rules import folder_labels, leftovers, masks, split_rules, subsets, table_labels, tags, yolo
from trainready._sources.rules.class_lists import lists_of_these_classes
from trainready._sources.rules.evidence import (
    Evidence,
    Labels,
    Splits,
    complete_labels,
    complete_splits,
    labels_differ,
    splits_differ,
)
from trainready._sources.rules.places import places_of
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.resolver import Question, resolve
from trainready._sources.tables.finding import read_tables
from trainready._sources.tree import ImageTree, Values, is_set

LeftoverRule = Callable[[ImageTree, SourceSettings], Iterable[leftovers.Leftover]]

LEFTOVER_RULES: list[LeftoverRule] = [
    leftovers.training_runs,
    leftovers.second_copies,
    leftovers.side_folders,
    leftovers.figures,
]
SELECTION_RULES: list[LeftoverRule] = [leftovers.outside_layout, leftovers.outside_splits, subsets.other_subsets]
"""These are asked once the masks have been separated from the photos."""

SPLIT_RULES: list[Callable[[Evidence], Iterable[Proposal[Splits]]]] = [
    split_rules.by_settings,
    yolo.by_yaml,
    split_rules.by_card,
    split_rules.by_column,
    split_rules.by_lists,
    split_rules.by_annotation_files,
    split_rules.by_folders,
    split_rules.by_file_names,
    split_rules.by_sample_submission,
    split_rules.all_train,
]
LABEL_RULES: list[Callable[[Evidence], Iterable[Proposal[Labels]]]] = [
    folder_labels.by_layout,
    table_labels.by_columns,
    table_labels.by_one_hot,
    tags.by_tags,
    folder_labels.by_folders,
    folder_labels.no_labels,
    folder_labels.by_file_names,
]


@dataclass(frozen=True)
class Reading:
    """How loose images are read. An image whose split is None is no part of the dataset."""

    tree: ImageTree
    splits: Values
    labels: Labels
    columns: Mapping[pa.Field, pa.Array | pa.ChunkedArray]
    """What reaches the converted data beside each image."""
    derivation: Derivation
    subset: str | None
    unread: Unread
    notes: list[Finding]
    annotation_files: frozenset[str]
    """The files that the objects and captions were read from, with their lists of classes."""
    annotation_columns: frozenset[str]


def read_layout(whole: ImageTree, settings: SourceSettings) -> Reading:
    stated = settings.read_as
    is_described = settings.layout or leftovers.split_globs(settings)
    tree, _, notes = _set_aside(whole, [] if is_described else LEFTOVER_RULES, settings)
    mask_sets = resolve(masks.QUESTION, masks.proposals(tree, settings), stated)
    tree, subset, more = _set_aside(tree.without(mask_sets.value.is_mask), SELECTION_RULES, settings)
    sets, unparsed = annotation_sets(tree.listing, tree.names, settings)
    configs, broken = read_configs(tree.listing)
    unparsed += broken
    objects = resolve(_OBJECTS, _object_proposals(sets), stated)
    used = [each for each in sets if each is objects.value or each.kind != "objects"]
    notes += [replace(note, examples=note.examples[:10]) for note in unparsed]
    notes += more + mask_sets.notes + objects.notes + [note for each in used for note in each.notes]

    read = {name for each in sets for name in each.files} | {name for note in unparsed for name in note.examples}
    labelmap = read_labelmap(tree.listing, settings) if mask_sets.value.sets else LabelMap([], set(), [])
    read |= {config.file for config in configs} | labelmap.files
    places, card = places_of(tree, leftovers.split_globs(settings)), read_card(tree.listing)
    tables = read_tables(tree, tree.by_folder(places[folder].split for folder in tree.folders), read, settings)
    evidence = Evidence(tree, settings, places, card, configs, subset, mask_sets.value, used, tables)
    question = Question("splits", "each image's split comes from", partial(splits_differ, tree.names), complete_splits)
    splits = resolve(question, (each for rule in SPLIT_RULES for each in rule(evidence)), stated)
    placed, unplaced_notes = split_rules.place_the_rest(evidence, splits.value, splits.origin)

    places = {**places, **(splits.value.places or {})}
    places = {folder: places[folder] for folder in tree.folders_of(is_set(placed))}
    evidence = replace(evidence, places=places, splits=replace(splits.value, of_image=placed))
    question_of_labels = Question(
        "labels", "each image's label comes from", partial(labels_differ, tree.names), complete_labels
    )
    labels = resolve(question_of_labels, (each for rule in LABEL_RULES for each in rule(evidence)), stated)

    columns = masks.columns(evidence.masks, tree, labelmap.classes)
    for each in used:
        columns |= zip(each.columns.schema, each.columns.columns, strict=True)
    columns |= [labels.value.tags] if labels.value.tags else []
    for name, column in tables.columns.items():
        if name not in (splits.value.column, *labels.value.columns):
            while any(name == field.name for field in columns):
                name = f"source_{name}"
            columns[pa.field(name, column.values.type)] = column.values

    is_labelled = is_set(labels.value.of_image)
    has_targets = bool(used or evidence.masks.sets or labels.value.tags)
    lacks_labels = any(not is_labelled[placed == split].any() for split in {"train", "validation"} & set(placed))
    read |= tables.read | splits.files | labels.files | mask_sets.files
    read |= lists_of_these_classes(tables.unjoined, labels.value)
    unread = Unread(
        accounted=read | (set(whole.listing.others.names) - set(tree.listing.others.names)),
        failures=tables.failures,
        lacks_labels=lacks_labels and not has_targets and labels.name is not None,
        lacks_splits=set(placed) <= {"train", None} and not splits.value.lists_train and splits.name is not None,
    )
    notes += labelmap.doubts + card.notes + tables.notes + splits.notes + unplaced_notes + labels.notes
    origin = labels.origin if is_labelled.any() else None
    object_files = as_patterns(name for each in used if each.kind == "objects" for name in each.files)
    derivation = Derivation(splits.origin, origin, labels.value.are_folders, labels.name, object_files)
    files = frozenset(name for each in used for name in each.files) | {config.file for config in configs}
    names = frozenset(name for each in used for name in each.columns.column_names)
    return Reading(tree, placed, labels.value, columns, derivation, subset, unread, notes, files, names)


def _set_aside(
    tree: ImageTree, rules: Iterable[LeftoverRule], settings: SourceSettings
) -> tuple[ImageTree, str | None, list[Finding]]:
    """Leftovers are no rivals of each other: all are left out, unless that would leave nothing."""
    subset, notes = None, []
    for rule in rules:
        found = tree
        for leftover in rule(found, settings):
            images = tree.among(set(found.named(leftover.images)))
            if not images.all():
                prefixes = tuple(f"{folder}/" for folder in leftover.folders)
                others = [name for name in tree.listing.others.names if name.startswith(prefixes)]
                notes += ignored(tree.named(images) or others, leftover.why, leftover.remedy, leftover.severity)
                tree, subset = tree.without(images, set(others)), leftover.subset or subset
    return tree, subset, notes


def _objects_differ(first: AnnotationSet | None, second: AnnotationSet | None) -> str | None:
    return None if first and second and first.agrees_with(second) else ""


_OBJECTS = Question("annotations", "the objects come from", _objects_differ)


def _object_proposals(sets: Iterable[AnnotationSet]) -> Iterable[Proposal[AnnotationSet | None]]:
    yield Proposal(None, Strength.GUESS, "none", "no file")
    for each in (each for each in sets if each.kind == "objects"):
        files = sorted(each.files)
        origin = f"the {each.origin} file{'s, such as' * (len(files) > 1)} {files[0]}"
        yield Proposal(each, Strength.DECLARED, files[0], origin, setting=each.settings[0], files=tuple(files[:1]))
