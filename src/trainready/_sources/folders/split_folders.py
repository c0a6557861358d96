"""Finds the folders that are splits, and those that are subsets: several versions of a dataset, side by side."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from trainready._sources.accounting import uncertain
from trainready._sources.folders.draft import Draft
from trainready._sources.splits import STANDARD, canonical, name_splits, split_in_name, without_split
from trainready._sources.words import is_container, is_part, words_in
from trainready._text.phrases import listed

Parts = tuple[str, ...]
UNLABELLED_WORDS = frozenset(
    {"unlabeled", "unlabelled", "unknown", "unsup", "pred", "predict", "prediction", "predictions", "inference"}
)


class Place(NamedTuple):
    """A folder's path, cut at the folder that names its split."""

    split: str | None
    above: Parts
    below: Parts


def find_places(draft: Draft) -> dict[str, Place]:
    """The place of each folder. Either all have a split or none has."""
    paths = {folder: tuple(folder.split("/")) if folder else () for folder in draft.folders}
    found = _search(list(paths.values()), 0)
    is_placed = draft.by_folder((path in found for path in paths.values()), bool)
    if 2 * is_placed.sum() < len(draft) and len({place.split for place in found.values()}) < 2:
        found = {}
    if not found:
        return {folder: Place(None, (), path) for folder, path in paths.items()}
    classes = {name for place in found.values() for name in place.below[:1]}
    homes = {place.above[:depth] for place in found.values() for depth in range(len(place.above) + 1)}
    has_train = any(place.split == "train" for place in found.values())
    places = {}
    for folder, path in paths.items():
        depth = max(depth for depth in range(len(path) + 1) if path[:depth] in homes)
        if path in found:
            places[folder] = found[path]
        elif depth == len(path):
            places[folder] = Place("unsorted" if has_train else "train", path, ())
        elif not has_train and (path[depth] in classes or is_container(path[depth])):
            places[folder] = Place("train", path[:depth], path[depth:])
        else:
            places[folder] = Place(canonical(path[depth]), path[:depth], path[depth + 1 :])
    return places


def find_subsets(draft: Draft, places: Mapping[str, Place]) -> list[str]:
    """Folders that each hold a version of the same splits or classes, which must not be merged. `.` is the rest."""
    if any(place.split for place in places.values()):
        homes: dict[Parts, set[str | None]] = defaultdict(set)
        for place in places.values():
            if place.split in STANDARD and not all(map(_is_filler, place.below)):
                homes[place.above].add(place.split)
        are_lots = all(above and is_part(above[-1]) and "fold" not in above[-1].lower() for above in homes)
        overlap = sum(map(len, homes.values())) > len(set().union(*homes.values()))
        return ["/".join(above) or "." for above in homes] if overlap and not are_lots else []
    shared = tuple(os.path.commonprefix([list(place.below) for place in places.values() if place.below]))
    inside: dict[str, set[str]] = defaultdict(set)
    for place in places.values():
        if rest := place.below[len(shared) :]:
            inside[rest[0]].update(rest[1:][-1:])
    for top, names in inside.items():
        if len(names & inside.keys() - {top}) >= max(2, len(names) / 2):
            return [".", "/".join([*shared, top])]
    tops = ["/".join([*shared, top]) for top in inside]
    is_crossed = len(tops) > 1 and have_same_names(inside.values()) and not all(map(is_part, inside))
    # A few renderings hold many classes. Many folders that each hold the same few are rather the classes.
    is_crossed = is_crossed and len(tops) <= max(3, *map(len, inside.values()))
    return tops if is_crossed and _share_file_names(draft, tops) else []


def have_same_names(groups: Collection[set[str]]) -> bool:
    """Whether these folders have mostly the same subfolders, and those are named and not just numbered."""
    common = set.intersection(*groups)
    is_named = len({re.sub(r"\d+", "", name) for name in common}) > 1 or (
        len(common) > len(groups) and all(map(str.isdecimal, common))
    )
    return is_named and 2 * len(common) > max(map(len, groups))


def note_classes_named_as_splits(draft: Draft) -> None:
    """`train` is a vehicle, but a class called `test` is more likely a split that was not recognised."""
    if odd := sorted(name for name in set(draft.labels) if name and canonical(name) in STANDARD[1:]):
        message = f"{listed(odd)} is read as a class, like the folders beside it, but is named as a split."
        draft.label_doubts.append(
            uncertain(message, 'If it is a split, set splits. If not, set layout="**/{label}/*".', odd)
        )


def _search(paths: list[Parts], depth: int) -> dict[Parts, Place]:
    """The places of those among these paths, which agree up to `depth`, that pass through a split's folder."""
    children: dict[str, list[Parts]] = defaultdict(list)
    for path in paths:
        if len(path) > depth:
            children[path[depth]].append(path)
    level = _split_level(
        {name: {path[depth + 1] for path in ps if len(path) > depth + 1} for name, ps in children.items()}
    )
    found: dict[Parts, Place] = {}
    for name, members in children.items():
        inner = _search(members, depth + 1)
        if name not in level or len({place.split for place in inner.values()}) > 1:
            found |= inner
        else:
            split, joined = level[name]
            found |= {path: Place(split, path[:depth], (*joined, *path[depth + 1 :])) for path in members}
    return found


def _split_level(children: Mapping[str, set[str]]) -> dict[str, tuple[str, Parts]]:
    """Given sibling folders and their subfolders: the split of each that is one, and the class in its name, if any."""
    named = {name: split for name in children if (split := split_in_name(name))}
    others = [name for name in children if name not in named and not _is_filler(name)]
    rests = {name: "" if _is_filler(rest := without_split(name)) else rest for name in named}
    by_split = defaultdict(set)
    for name, split in named.items():
        by_split[split].add(rests[name])
    holds_classes = any(children[name] for name in named)
    repeats_siblings = any(len(children[name] & children.keys() - {name}) > 1 for name in named)
    is_clear = repeats_siblings or (holds_classes and len(by_split) > 1 and not any(rests.values()))
    if not named or (len(others) > len(named) + 1 and not is_clear):
        return {}
    # Among `bus` and `train`, or as in `test_negative` and `test_positive`, the word belongs to a class's name.
    if len(by_split) == 1 and not holds_classes and (others or len(set(rests.values())) > 1):
        return {}
    if len(by_split) > 1 and all(rests.values()) and len(set.intersection(*by_split.values())) > 1:
        return {name: (split, (rests[name],)) for name, split in named.items()}
    # `test_easy` and `test_hard` are two splits, as are `dev` and `validation`.
    plain = name_splits(name for name in named if canonical(name) in STANDARD)
    apart = {name: canonical(name) for name, split in named.items() if rests[name] and len(by_split[split]) > 1}
    if "train" not in by_split:
        named = {name: "train" if split.startswith("train_") else split for name, split in named.items()}
        apart = apart if len(by_split) > 1 else {}
    apart = {name: split for name, split in apart.items() if named[name] != "train" or "" in by_split["train"]}
    return {name: ((plain | apart).get(name, split), ()) for name, split in named.items()}


def _is_filler(name: str) -> bool:
    """Whether a name says nothing of a class."""
    words = words_in(name)
    return not words or is_container(name) or is_part(name) or not UNLABELLED_WORDS.isdisjoint(words)


def _share_file_names(draft: Draft, tops: Iterable[str]) -> bool:
    """Whether two of these folders have mostly the same names of files in the same subfolders."""
    seen: set[int] = set()
    for top in tops:
        names = (draft.images.names[position] for position in np.flatnonzero(draft.under(top)).tolist())
        own = {hash(posixpath.splitext(name)[0].removeprefix(top)) for name in names}
        if 2 * len(own & seen) > len(own):
            return True
        seen |= own
    return False
