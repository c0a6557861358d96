"""Rules for the splits of loose images."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from trainready._errors import DataError
from trainready._findings import Choice, Finding
from trainready._flags import UNLISTED
from trainready._sources.accounting import ignored
from trainready._sources.arrow_types import distinct_values, is_countable, is_list
from trainready._sources.listing import natural_key
from trainready._sources.model import NoMatch
from trainready._sources.rules.evidence import Evidence, Splits
from trainready._sources.rules.leftovers import split_globs
from trainready._sources.rules.patterns import matched
from trainready._sources.rules.places import places_under
from trainready._sources.rules.proposals import Proposal, Strength
from trainready._sources.rules.shard_files import select_by_setting
from trainready._sources.rules.split_columns import MOST_SPLITS, column_proposals, is_split_name
from trainready._sources.rules.tags import one_hot_columns
from trainready._sources.splits import (
    STANDARD,
    canonical,
    match_globs,
    name_splits,
    split_in_name,
    split_in_words,
    split_order,
    without_split,
)
from trainready._sources.tables.joining import Joined
from trainready._sources.tree import Values, is_set
from trainready._sources.vocabulary import extension, is_container, match_name, stem
from trainready._text.phrases import counted, listed

Positions = NDArray[np.int64]


def from_lists(
    evidence: Evidence,
    lists: Sequence[tuple[str, Positions]],
    name: str,
    origin: str,
    files: Sequence[str] = (),
    lists_train: bool = True,
) -> Proposal[Splits]:
    """From a source that lists the images of each split. One that is in two stays in the evaluation split."""
    tree, notes = evidence.tree, []
    splits, is_train = tree.filled(), np.zeros(len(tree), bool)
    for split, positions in sorted(lists, key=lambda pair: split_order(pair[0]), reverse=True):
        if split == "train":
            is_train[positions] = True
        else:
            if moved := [p for p in positions[is_set(splits[positions])].tolist() if splits[p] != split]:
                notes.append(
                    _in_two_evaluation_splits(origin, split, set(splits[moved]), [tree.names[p] for p in moved])
                )
            splits[positions] = split
    is_twice = is_train & is_set(splits)
    others, names = listed(sorted(set(splits[is_twice]))), tree.named(is_twice)
    if names and len(names) == is_train.sum():
        is_twice[:] = False
        message = f"By {origin}, every train image is in {others} too, so a score on that is a score on train."
        choice = Choice("a tenth of train is to be held out", ('holdout={"validation": 0.1}',))
        remedy = "They are all read as train. Hold some out, or list other images."
        notes.append(Finding("validation_is_train", "fail", len(names), message, remedy, tuple(names[:10]), (choice,)))
    elif names:
        message = f"By {origin}, train and {others} share {counted(len(names), 'image')}: {listed(names, 3)}."
        remedy = "Nothing: they are read as evaluation images, and are not trained on."
        notes.append(Finding("listed_twice", "warn", len(names), message, remedy, tuple(names[:10])))
    splits[is_train & ~is_twice] = "train"
    value = Splits(splits, lists_train=lists_train and bool(is_train.any()))
    return Proposal(value, Strength.DECLARED, name, origin, files=tuple(files), notes=tuple(notes))


def _in_two_evaluation_splits(origin: str, split: str, others: set[str], names: list[str]) -> Finding:
    losers = listed(sorted(others))
    message = f"By {origin}, {split} and {losers} share {counted(len(names), 'image')}: {listed(names, 3)}."
    remedy = f"Nothing: they are read as {split} only, so {losers} has fewer images than it lists."
    return Finding("listed_in_two_splits", "info", len(names), message, remedy, tuple(names[:10]))


def from_patterns(evidence: Evidence, globs: Mapping[str, Sequence[str]], name: str, origin: str) -> Proposal[Splits]:
    """The same for patterns of images, of folders, and of lists that stand for their images."""
    tree, stored, lists = evidence.tree, name_splits(globs), []
    for split, patterns in globs.items():
        tables = match_globs((table.name for table in evidence.tables.joined), {"": patterns})
        # A folder holds its images, whichever others a table in it names.
        tables_named = [t for t in evidence.tables.joined if t.name in tables and any(map(extension, patterns))]
        lists += [(stored[split], table.positions) for table in tables_named]
        lists.append((stored[split], np.flatnonzero(tree.among(match_globs(tree.names, {"": patterns})))))
    proposal = from_lists(evidence, lists, name, origin)
    return proposal.with_value(replace(proposal.value, places=places_under(tree, globs)))


def by_settings(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    settings, names = evidence.settings, evidence.tree.names
    if "{split}" in (settings.layout or ""):
        splits = Splits(matched(names, settings.layout or "", "split"), is_complete=True)
        yield Proposal(splits, Strength.SET, "layout", "the layout setting")
    elif globs := split_globs(settings):
        given = select_by_setting(names, globs).splits
        splits = Splits(np.array([given[name] for name in names], object), is_complete=True)
        yield Proposal(splits, Strength.SET, "splits", "the splits setting")
    elif settings.splits:
        proposal = from_patterns(evidence, settings.splits, "splits", "the splits setting")
        yield proposal.with_value(replace(proposal.value, is_complete=True), strength=Strength.SET)


def by_card(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    for subset, globs in evidence.card.subsets.items():
        if evidence.subset in (None, subset) or evidence.subset not in evidence.card.subsets:
            proposal = from_patterns(
                evidence, {s: p for s, p in globs.items() if s}, f"README.md: {subset}", "README.md"
            )
            if proposal.value.names:
                is_default = evidence.card.default_subset in (None, subset) or evidence.subset == subset
                yield proposal if is_default else replace(proposal, strength=Strength.POSSIBLE)


def by_column(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    columns, wanted = evidence.tables.columns, evidence.settings.split_column
    names = sorted(columns.keys() - {evidence.settings.label_column}, key=lambda name: (not is_split_name(name), name))
    if wanted:
        if (chosen := match_name(wanted, names)) is None and wanted != "none":
            has = f"Their tables have {listed(columns, 30)}." if columns else "No table lies beside them."
            raise NoMatch("split_column", f"the images have no column {wanted!r}. {has}")
        names = [chosen] if chosen else []
    one_hot = one_hot_columns(columns)
    # `train` is a class beside `bus` and `car`, and a split beside `test`.
    classes = [] if wanted or all(split_in_name(each) or is_split_name(each) for each in one_hot) else one_hot
    for name in names:
        cells, images = columns[name].values, np.arange(len(evidence.tree))
        # An image that has a row for each of two splits has a list.
        if is_list(cells.type):
            cells, images = cells.flatten(), np.asarray(pc.list_parent_indices(cells))
        values, codes = distinct_values(cells) if is_countable(cells.type) else ([], images)
        if not 0 < len(values) <= MOST_SPLITS:
            if wanted:
                raise DataError(f"split_column: {name} is not a column of at most {MOST_SPLITS} names. Choose another.")
            continue
        texts = [None if value is None else str(value) for value in values]
        origin = f"column {name} of {listed(columns[name].tables, 3)}"
        counts = dict(zip(texts, np.bincount(codes).tolist(), strict=True))
        for each in column_proposals(name, counts, origin, bool(wanted)):
            each = replace(each, strength=min(each.strength, Strength.GUESS)) if name in classes else each
            lists = [(each.value[text], images[codes == code]) for code, text in enumerate(texts) if text]
            listing = from_lists(evidence, lists, name, origin, lists_train=False)
            splits = replace(listing.value, column=name, is_complete=each.strength == Strength.GUESS)
            yield each.with_value(splits, notes=listing.notes)


def by_lists(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    """Tables that are named for splits. Those that belong together, as train1.txt and test1.txt, are one reading."""
    tables = [table for table in evidence.tables.joined if table.split]
    series: dict[tuple[str, str, str], list[Joined]] = defaultdict(list)
    for table in tables:
        series[posixpath.dirname(table.name), without_split(stem(table.name)), extension(table.name)].append(table)
    proposals = []
    for members in series.values():
        plain = name_splits(stem(table.name) for table in members if canonical(stem(table.name)) in STANDARD)
        named = _without_unions({t.name: plain.get(stem(t.name)) or str(t.split) for t in members}, tables)
        if names := sorted(named, key=lambda name: split_order(named[name])):
            lists = [(named[table.name], table.positions) for table in members if table.name in named]
            origin = f"the list{'s' * (len(names) > 1)} {listed(names, 3)}"
            # A table of labels may lack a row. A bare list is there to say which images are train.
            proposal = from_lists(
                evidence, lists, names[0], origin, names, not any(t.has_header and t.columns for t in members)
            )
            # `train.csv` is often all the labelled images, which a column of it then divides.
            is_divided = any(is_split_name(name) for table in members for name in table.columns)
            strength = Strength.CONVENTION if is_divided else proposal.strength
            proposals.append(replace(proposal, strength=strength))
    return iter(sorted(proposals, key=lambda p: (-is_set(p.value.of_image).sum(), len(p.name), natural_key(p.name))))


def by_annotation_files(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    for each in evidence.annotations:
        if named := _without_unions({split: split for split in each.splits}, ()):
            lists = [(split, np.asarray(each.splits[name], np.int64)) for name, split in named.items()]
            name = f"{each.origin} {each.kind}".lower().replace(" ", "_")
            yield from_lists(evidence, lists, name, f"the name of its {each.origin} file", lists_train=False)


def by_folders(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    tree, layout = evidence.tree, evidence.settings.layout
    splits = Splits(tree.by_folder(evidence.places[folder].split for folder in tree.folders), is_by_path=True)
    if layout:
        # A layout that says nothing of splits must not merge them, but may call their folders classes.
        labels = set(matched(tree.names, layout, "label")) - {None}
        if len(splits.names) < 2 or any(map(split_in_words, labels)):
            return
    if splits.names:
        yield Proposal(splits, Strength.CONVENTION, "folders", "its folder")
    elif named := {f: split for f in tree.folders if (split := _evaluation_split(posixpath.basename(f)))}:
        places = {folder: evidence.places[folder]._replace(split=named[folder], below=()) for folder in named}
        splits = Splits(tree.by_folder(named.get(f, "train") for f in tree.folders), is_by_path=True, places=places)
        # `train` is a vehicle and `test` may be a class, but `test_images` is neither.
        is_clear = all(is_container(without_split(posixpath.basename(folder))) for folder in named)
        why = f"{listed(named, 3)} lies among class folders, but is named as a split."
        strength = Strength.CONVENTION if is_clear else Strength.GUESS
        yield Proposal(splits, strength, "folders", "its folder", f"{listed(named, 3)} is a split", evidence=why)


def _evaluation_split(name: str) -> str | None:
    rest = without_split(name)
    return split if (split := split_in_name(name)) in STANDARD[1:] and (not rest or is_container(rest)) else None


def by_file_names(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    tree = evidence.tree
    is_described = evidence.settings.layout or any(place.split for place in evidence.places.values())
    if not is_described and all(split_in_words(posixpath.basename(name)) for name in tree.names):
        of_image = np.array([split_in_words(posixpath.basename(name)) for name in tree.names], object)
        splits = Splits(of_image, is_by_path=True)
        if len(tree.folders) == 1 or len(splits.names) > 1:
            yield Proposal(splits, Strength.CONVENTION, "file_names", "its name")


def by_sample_submission(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    """A competition's test images are those that only its form names."""
    for form in evidence.tables.forms if evidence.tables.joined else ():
        splits = evidence.tree.filled()
        splits[form.positions] = "test"
        for table in evidence.tables.joined:
            splits[table.positions] = None
        if is_set(splits).any():
            yield Proposal(Splits(splits), Strength.CONVENTION, form.name, form.name)


def all_train(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    splits = Splits(evidence.tree.filled("train"), is_complete=True)
    yield Proposal(splits, Strength.GUESS, "none", "nothing names a split", "all images are train")


def place_the_rest(evidence: Evidence, splits: Splits, origin: str) -> tuple[Values, list[Finding]]:
    """Each image's split. An image that nothing places is not train, unless nothing says which images are."""
    tree, placed = evidence.tree, splits.of_image.copy()
    is_left = ~is_set(placed)
    if evidence.settings.splits:
        return placed, ignored(tree.named(is_left), "they are in no list in splits", "Add their list.", "info")
    if "train" not in splits.names and splits.names <= set(STANDARD):
        placed[is_left] = "train"
        return placed, []
    notes = []
    if objects := [each.covered for each in evidence.annotations if each.kind == "objects"]:
        # Beside annotated splits, a folder of another name with no annotations is where the photos came from.
        for split in sorted(splits.names - {*STANDARD, *placed[objects[0]]} if splits.is_by_path else ()):
            notes += ignored(tree.named(placed == split), "they have no annotations, and no split", "Nothing.", "info")
            placed[placed == split] = None
    if not is_left.any():
        return placed, notes
    # What lies in the dataset's folders may have been left off its lists. Other folders are no part of it.
    used = [folder.split("/") for folder in tree.folders_of(~is_left)]
    depth = len(posixpath.commonprefix([path[:-1] for path in used])) + 1
    is_beside = is_left & tree.under(*{"/".join(path[:depth]) for path in used if path != [""]})
    is_beside |= is_left & tree.by_folder((not folder and [""] in used for folder in tree.folders), bool)
    placed[is_beside] = UNLISTED
    notes += ignored(tree.named(is_left & ~is_beside), f"{origin} names nothing in their folders", "Nothing.", "info")
    if names := tree.named(is_beside):
        message = f"No split is given for {counted(len(names), 'image')} by {origin}: {listed(names, 3)}."
        remedy = f"They are kept apart from train, as a split called {UNLISTED}. List them, if they are data."
        notes.append(Finding("files_without_rows", "warn", len(names), message, remedy, tuple(names[:10])))
    return placed, notes


def _without_unions(splits: Mapping[str, str], tables: Sequence[Joined]) -> dict[str, str]:
    """`trainval` is no split beside `train`, and is the train split without it."""
    has_train = "train" in splits.values() or any(table.split == "train" for table in tables)
    unions = {name for name, split in splits.items() if split.startswith("train_")}
    return {n: "train" if n in unions else split for n, split in splits.items() if not (has_train and n in unions)}
