"""Cuts each folder's path at the folder that names its split."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from trainready._sources.rules.shard_files import select_by_setting
from trainready._sources.splits import STANDARD, canonical, name_splits, split_in_name, without_split
from trainready._sources.tree import ImageTree
from trainready._sources.vocabulary import UNLABELLED_WORDS, has_word, is_container, is_part, words_in

Parts = tuple[str, ...]


class Place(NamedTuple):
    split: str | None
    above: Parts
    below: Parts


def places_of(tree: ImageTree, globs: Mapping[str, Sequence[str]] | None = None) -> dict[str, Place]:
    """The place of each folder, by its name or by the `splits` setting. Either all have a split or none has."""
    if globs:
        splits = select_by_setting(tree.names, globs).splits
        of_folder = {name.rpartition("/")[0]: split for name, split in splits.items()}
        places = places_of(tree) | places_under(tree, globs)
        return {folder: place._replace(split=of_folder.get(folder)) for folder, place in places.items()}
    paths = {folder: tuple(folder.split("/")) if folder else () for folder in tree.folders}
    found = _search(list(paths.values()), 0)
    # One folder of a split, deep inside one of many others, is a coincidence.
    is_placed = tree.by_folder((path in found for path in paths.values()), bool)
    is_at_top = any(tree.under("/".join(above)).all() for above in list({p.above for p in found.values()})[:1])
    if 2 * is_placed.sum() < len(tree) and len({place.split for place in found.values()}) < 2 and not is_at_top:
        found = {}
    if not found:
        return {folder: Place(None, (), path) for folder, path in paths.items()}
    classes = {name for place in found.values() for name in place.below[:1]}
    homes = {place.above[:depth] for place in found.values() for depth in range(len(place.above) + 1)}
    has_train = any(place.split == "train" for place in found.values())
    depths = {path: max(d for d in range(len(path) + 1) if path[:d] in homes) for path in paths.values()}
    # As `birds` beside `birds_test`.
    unnamed = {path[: depth + 1] for path, depth in depths.items() if path not in found and depth < len(path)}
    is_lone = len(unnamed) == 1 and not has_word(next(iter(unnamed))[-1], UNLABELLED_WORDS)
    places = {}
    for folder, path in paths.items():
        depth = depths[path]
        if path in found:
            places[folder] = found[path]
        elif depth == len(path):
            places[folder] = Place("unsorted" if has_train else "train", path, ())
        elif not has_train and (path[depth] in classes or is_container(path[depth])):
            places[folder] = Place("train", path[:depth], path[depth:])
        else:
            places[folder] = Place(
                "train" if is_lone and not has_train else canonical(path[depth]), path[:depth], path[depth + 1 :]
            )
    return places


def places_under(tree: ImageTree, globs: Mapping[str, Sequence[str]]) -> dict[str, Place]:
    """The places of the folders that these patterns give to a split as a whole, whose names are then no classes."""
    places: dict[str, Place] = {}
    for split, patterns in globs.items():
        roots = {"/".join(takewhile(_is_literal, pattern.removeprefix("./").split("/"))) for pattern in patterns}
        for root in filter(None, roots):
            inside = [folder for folder in tree.folders if f"{folder}/".startswith(f"{root}/")]
            # Several folders of images in one split, as in `train: [ant, bee]`, are its classes.
            if (len(roots) == 1 or root not in inside) and not any(map(split_in_name, root.split("/"))):
                cut = root.count("/") + 1
                places |= {folder: Place(split, (), tuple(folder.split("/")[cut:])) for folder in inside}
    return places


def _is_literal(name: str) -> bool:
    return bool(name) and not re.search(r"[*?\[]", name)


def have_same_names(groups: Collection[set[str]]) -> bool:
    """Whether these folders have mostly the same subfolders, and those are named and not just numbered."""
    common = set.intersection(*groups)
    is_named = len({re.sub(r"\d+", "", name) for name in common}) > 1 or (
        len(common) > len(groups) and all(map(str.isdecimal, common))
    )
    return is_named and 2 * len(common) > max(map(len, groups))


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
    others = [name for name in children if name not in named and not is_filler(name)]
    rests = {name: "" if is_filler(rest := without_split(name)) else rest for name in named}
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


def is_filler(name: str) -> bool:
    """Whether a name says nothing of a class."""
    words = words_in(name)
    return not words or is_container(name) or is_part(name) or not UNLABELLED_WORDS.isdisjoint(words)
