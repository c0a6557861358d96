"""Finds the folders that could be classes, below the splits and among levels that only hold images."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from trainready._sources.listing import Listing
from trainready._sources.rules.places import Parts, Place, have_same_names
from trainready._sources.splits import split_in_name
from trainready._sources.vocabulary import IMAGE_WORDS, PAIR_WORDS, UNLABELLED_WORDS, is_container, is_part, words_in
from trainready._text.phrases import listed


class ClassLevel(NamedTuple):
    name: str
    origin: str
    classes: Mapping[str, str | None]
    """The class of each folder."""
    misgiving: str = ""
    """A sentence on why they may be no classes."""

    @property
    def names(self) -> list[str]:
        return sorted({name for name in self.classes.values() if name})


def class_levels(places: Mapping[str, Place], listing: Listing) -> list[ClassLevel]:
    paths = _class_paths(places)
    if not any(paths.values()):
        # class/split/file
        above = {folder: _without_containers(place.above)[-1:] for folder, place in places.items()}
        homes = Counter(split for split, _ in {(places[folder].split, name) for folder, name in above.items() if name})
        paths = above if max(homes.values(), default=0) > 1 else paths
    # img2dataset numbers its shard folders, and keeps statistics beside each.
    shards = {posixpath.basename(n).removesuffix("_stats.json") for n in listing.others.names if "_stats." in n}
    levels = _levels({folder: () if shards.intersection(path) else path for folder, path in paths.items()}, places)
    return [each._replace(misgiving=each.misgiving or _misgiving(each, places)) for each in levels if each.names]


def _misgiving(level: ClassLevel, places: Mapping[str, Place]) -> str:
    names = level.names
    if len(names) > 1 and all(is_part(name) or set(words_in(name) or [""]) <= PAIR_WORDS for name in names):
        return f"The folders {listed(names)} are named as parts of one set, or as halves of pairs."
    pairs = {(name, places[folder].split) for folder, name in level.classes.items() if name}
    is_in_one = len(names) == len(pairs) > 1 and len({split for _, split in pairs}) > 1
    if is_in_one and len(set(map(_unnumbered, names))) == 1:
        return f"The folders {listed(names, 3)} are only numbered and no two splits share one, as with patients."
    return ""


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _class_paths(places: Mapping[str, Place]) -> dict[str, Parts]:
    """Each folder's path below its split, without the levels that distinguish no classes."""
    by_split: dict[str | None, dict[str, Parts]] = defaultdict(dict)
    for folder, place in places.items():
        by_split[place.split][folder] = place.below
    own = {split: _distinguishing_levels(below, frozenset()) for split, below in by_split.items()}
    tops = frozenset(path[0] for path in max(own.values(), key=lambda paths: len(set(paths.values()))).values() if path)
    paths: dict[str, Parts] = {}
    for split, below in by_split.items():
        levels = _distinguishing_levels(below, tops)
        if not any(levels.values()) and (not tops or split in (None, "train")):
            levels = {folder: _lone_class(folder, path) for folder, path in below.items()}
        paths |= levels
    return paths


def _distinguishing_levels(paths: Mapping[str, Parts], classes: frozenset[str]) -> dict[str, Parts]:
    """The paths without the leading levels that all share, or that are parts, up to one of the known `classes`."""
    paths = dict(paths)
    while tops := {path[0] for path in paths.values() if path}:
        are_parts = all(is_container(top) or is_part(top) for top in tops) and (
            all(map(is_container, tops)) or all(len(path) != 1 for path in paths.values())
        )
        if not tops.isdisjoint(classes) or (len(tops) > 1 and not are_parts):
            break
        paths = {folder: path[1:] for folder, path in paths.items()}
    return {folder: (*path[:1], *_without_containers(path[1:], path[:1])) for folder, path in paths.items()}


def _without_containers(path: Parts, repeats: Parts = ()) -> Parts:
    return tuple(name for name in path if not (is_container(name) or is_part(name) or name in repeats))


def _lone_class(folder: str, path: Parts) -> Parts:
    """The only folder of a split is a class, unless it is named as a holder of images, or like one above it."""
    words = set(words_in(path[-1])) if path else set()
    is_holder = words & (IMAGE_WORDS | UNLABELLED_WORDS) or folder.split("/").count(path[-1] if path else "") > 1
    return () if not path or is_holder or split_in_name(path[-1]) else _without_containers(path[-1:])


def _levels(paths: Mapping[str, Parts], places: Mapping[str, Place]) -> list[ClassLevel]:
    """Where class folders hold folders, the classes are either the outer ones or the inner ones."""
    inside: dict[str, set[str]] = defaultdict(set)
    splits_of: dict[Parts, set[str | None]] = defaultdict(set)
    for folder, path in paths.items():
        if path:
            inside[path[0]].add("/".join(path[1:]))
            splits_of[path].add(places[folder].split)
    outer = {folder: path[0] if path else None for folder, path in paths.items()}
    if all(len(names) == 1 for names in inside.values()):
        return [ClassLevel("folders", "its folder", outer)]
    nested = [path for path in splits_of if len(inside[path[0]]) > 1 and len(path) > 1]
    is_crossed = len(inside) > 1 and have_same_names(inside.values())
    leaves = Counter(path[-1] for path in splits_of)
    inner = {
        folder: None if not path else path[-1] if is_crossed or leaves[path[-1]] == 1 else "/".join(path)
        for folder, path in paths.items()
    }
    if all(len(top) == 1 and top.isalpha() for top in inside) and all(p[1][0].lower() == p[0].lower() for p in nested):
        return [ClassLevel("folders", "its folder", inner)]
    # A class is in several splits, while a video or a patient is in one.
    is_outer_shared, is_inner_shared = (
        len({(path[level], split) for path in nested for split in splits_of[path]}) > len({p[level] for p in nested})
        for level in (0, -1)
    )
    if is_outer_shared and all(len(splits_of[path]) == 1 for path in nested):
        # Below a patient, folders such as `positive` and `negative` may be the classes after all.
        if not is_inner_shared or len({_unnumbered(path[-1]) for path in nested}) == 1:
            return [ClassLevel("folders", "its folder", outer)]
        is_inner = False
    elif is_inner_shared and not is_outer_shared:
        is_inner, inner = True, {folder: path[-1] if path else None for folder, path in paths.items()}
    elif is_crossed:
        is_inner = len(leaves) > len(inside)
    else:
        is_inner = 2 * sum(not re.search(r"\d", path[-1]) for path in nested) > len(nested) and 2 * len(nested) >= len(
            splits_of
        )
    example = next(folder for folder, path in paths.items() if path == nested[0])
    levels = [
        ClassLevel(f"{side}_folders", f"its {side} folder, such as {classes[example]}", classes, why)
        for side, classes in (("outer", outer), ("inner", inner))
        for why in [f"Class folders hold folders, as in {example}."]
    ]
    return levels[::-1] if is_inner else levels
