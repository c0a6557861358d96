"""Finds the folders that are classes, below the splits and among levels that only hold images."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from trainready._findings import Finding
from trainready._sources.accounting import uncertain
from trainready._sources.folders.draft import Draft
from trainready._sources.folders.split_folders import UNLABELLED_WORDS, Parts, Place, have_same_names
from trainready._sources.splits import split_in_name
from trainready._sources.words import IMAGE_WORDS, is_container, is_part, words_in
from trainready._text.phrases import counted, listed

_PAIR_WORDS = IMAGE_WORDS | {"input", "inputs", "target", "targets", "gt", "lr", "hr", "depth", "masks", "labels"}
_CAMERA_WORDS = IMAGE_WORDS | {"dsc", "dscn", "dscf", "pxl", "p", "gopr", "dji", "photo", "screenshot", "frame"}
_NAME_AND_NUMBER = re.compile(r"([^\W\d_][^\d/]*?)([-_. ])\(?\d[^/]*")


def label_by_folders(draft: Draft, places: Mapping[str, Place]) -> None:
    paths = _class_paths(places)
    if not any(paths.values()):
        # class/split/file
        above = {folder: _without_containers(place.above)[-1:] for folder, place in places.items()}
        homes = Counter(split for split, _ in {(places[folder].split, name) for folder, name in above.items() if name})
        paths = above if max(homes.values(), default=0) > 1 else paths
    classes = _choose_level(draft, paths, places)
    # img2dataset numbers its shard folders, and keeps statistics beside each.
    shards = {posixpath.basename(n).removesuffix("_stats.json") for n in draft.listing.others.names if "_stats." in n}
    classes = {folder: None if name in shards else name for folder, name in classes.items()}
    draft.labels = draft.by_folder(classes[folder] for folder in draft.folders)
    names = sorted({name for name in classes.values() if name})
    if not names:
        draft.label_doubts += _labels_in_file_names(draft, _split_pattern(places))
        return
    draft.label_origin = "its folder"
    if len(names) > 1 and all(is_part(name) or set(words_in(name) or [""]) <= _PAIR_WORDS for name in names):
        message = f"The folders {listed(names)} are read as classes, but are named as lots, or as halves of pairs."
        remedy = 'If they are classes, set layout="**/{label}/*". If not, set label_column=none.'
        draft.label_doubts.append(uncertain(message, remedy, names))
    elif not draft.label_doubts and _are_groups(classes, places):
        message = (
            f"The folders {listed(names, 3)} are read as classes, but are only numbered, and no two splits share one."
        )
        layout = f"{_split_pattern(places)}{{label}}/**"
        draft.label_doubts.append(
            uncertain(
                message,
                f'If they are classes, set layout="{layout}". If they are patients or videos, set label_column=none.',
                names,
            )
        )


def note_class_folders(draft: Draft) -> None:
    """Say where other tools would number the same folders in another way."""
    names = sorted({name for name in set(draft.labels) if name})
    if all(name.isascii() and name.isdecimal() for name in names) and names != sorted(names, key=int):
        moved = next(i for i, (name, due) in enumerate(zip(names, sorted(names, key=int), strict=True)) if name != due)
        message = (
            f"The class folders are numbers, which sort as text, as in torchvision: {names[moved]} gets id {moved}."
        )
        remedy = "Look ids up in the list of classes, or pad the folders' names with zeros."
        draft.notes.append(Finding("classes_sort_as_text", "info", len(names), message, remedy))
    known = set(names)
    parts = (folder.split("/") for folder in draft.folders)
    homes = {"/".join(path[:depth]) for path in parts for depth, name in enumerate(path) if name in known}
    empty = [
        folder
        for folder in draft.listing.empty_folders
        if posixpath.dirname(folder) in homes and posixpath.basename(folder) not in known
    ]
    if empty:
        message = (
            f"{counted(len(empty), 'class folder')} without images: {listed(empty)}. An empty class gets no id, so "
            "the ids after it differ from those of tools that count folders, such as Keras."
        )
        remedy = "Fill the folder if its images were lost, or delete it."
        draft.notes.append(Finding("empty_class_folder", "warn", len(empty), message, remedy, tuple(empty[:10])))


def _are_groups(classes: Mapping[str, str | None], places: Mapping[str, Place]) -> bool:
    """Whether the folders are such as `patient01` and `patient02`, and each is in one of several splits."""
    pairs = {(name, places[folder].split) for folder, name in classes.items() if name}
    names = {name for name, _ in pairs}
    is_in_one = len(names) == len(pairs) > 1 and len({split for _, split in pairs}) > 1
    return is_in_one and len(set(map(_unnumbered, names))) == 1


def _unnumbered(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _class_paths(places: Mapping[str, Place]) -> dict[str, Parts]:
    """Each folder's path below its split, without the levels that tell no classes apart."""
    by_split: dict[str | None, dict[str, Parts]] = defaultdict(dict)
    for folder, place in places.items():
        by_split[place.split][folder] = place.below
    own = {split: _telling_levels(below, frozenset()) for split, below in by_split.items()}
    tops = frozenset(path[0] for path in max(own.values(), key=lambda paths: len(set(paths.values()))).values() if path)
    paths: dict[str, Parts] = {}
    for split, below in by_split.items():
        telling = _telling_levels(below, tops)
        if not any(telling.values()) and (not tops or split in (None, "train")):
            telling = {folder: _lone_class(folder, path) for folder, path in below.items()}
        paths |= telling
    return paths


def _telling_levels(paths: Mapping[str, Parts], classes: frozenset[str]) -> dict[str, Parts]:
    """The paths without the leading levels that all share, or that are lots, up to one of the known `classes`."""
    paths = dict(paths)
    while tops := {path[0] for path in paths.values() if path}:
        are_lots = all(is_container(top) or is_part(top) for top in tops) and (
            all(map(is_container, tops)) or all(len(path) != 1 for path in paths.values())
        )
        if not tops.isdisjoint(classes) or (len(tops) > 1 and not are_lots):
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


def _choose_level(draft: Draft, paths: Mapping[str, Parts], places: Mapping[str, Place]) -> dict[str, str | None]:
    """Where class folders hold folders, the classes are either the outer ones or the inner ones."""
    inside: dict[str, set[str]] = defaultdict(set)
    splits_of: dict[Parts, set[str | None]] = defaultdict(set)
    for folder, path in paths.items():
        if path:
            inside[path[0]].add("/".join(path[1:]))
            splits_of[path].add(places[folder].split)
    outer = {folder: path[0] if path else None for folder, path in paths.items()}
    if all(len(names) == 1 for names in inside.values()):
        return outer
    nested = [path for path in splits_of if len(inside[path[0]]) > 1 and len(path) > 1]
    is_crossed = len(inside) > 1 and have_same_names(inside.values())
    leaves = Counter(path[-1] for path in splits_of)
    inner = {
        folder: None if not path else path[-1] if is_crossed or leaves[path[-1]] == 1 else "/".join(path)
        for folder, path in paths.items()
    }
    if all(len(top) == 1 and top.isalpha() for top in inside) and all(p[1][0].lower() == p[0].lower() for p in nested):
        return inner
    # A class is in several splits, while a video or a patient is in one.
    is_outer_shared, is_inner_shared = (
        len({(path[level], split) for path in nested for split in splits_of[path]}) > len({p[level] for p in nested})
        for level in (0, -1)
    )
    if is_outer_shared and all(len(splits_of[path]) == 1 for path in nested):
        # Below a patient, folders such as `positive` and `negative` may be the classes after all.
        if not is_inner_shared or len({_unnumbered(path[-1]) for path in nested}) == 1:
            return outer
        is_inner = False
    elif is_inner_shared and not is_outer_shared:
        is_inner, inner = True, {folder: path[-1] if path else None for folder, path in paths.items()}
    elif is_crossed:
        is_inner = len(leaves) > len(inside)
    else:
        is_inner = 2 * sum(not re.search(r"\d", path[-1]) for path in nested) > len(nested) and 2 * len(nested) >= len(
            splits_of
        )
    folder = next(folder for folder, path in paths.items() if path == nested[0])
    start, below = _split_pattern(places), places[folder].below
    skipped = "*/" * (below.index(nested[0][0]) if nested[0][0] in below else 0)
    layouts = [
        f"{start}{skipped}{{label}}/**",
        f"{start}**/{{label}}/{'*/' * (below[::-1].index(nested[0][-1]) if nested[0][-1] in below else 0)}*",
    ]
    counts = [len(set(choice.values()) - {None}) for choice in (outer, inner)]
    message = (
        f"Class folders hold folders, as in {folder}. The {counts[is_inner]:,} {'inner' if is_inner else 'outer'} ones "
        f"are read as the classes, but the {counts[not is_inner]:,} {'outer' if is_inner else 'inner'} ones could be."
    )
    remedy = f'Set layout="{layouts[0]}" for the outer ones, or layout="{layouts[1]}" for the inner ones.'
    draft.label_doubts.append(uncertain(message, remedy))
    return inner if is_inner else outer


def _split_pattern(places: Mapping[str, Place]) -> str:
    """How a `layout` begins that keeps the splits that folders give."""
    place = next(iter(places.values()))
    return "*/" * len(place.above) + "{split}/" if place.split else ""


def _labels_in_file_names(draft: Draft, start: str) -> list[Finding]:
    """The doubt for unlabelled images that are named like `cat.12.jpg` and `dog.7.jpg`."""
    prefixes: Counter[tuple[str, str]] = Counter()
    train = (name for name, split in zip(draft.images.names, draft.splits, strict=True) if split in (None, "train"))
    for name in train:
        match = _NAME_AND_NUMBER.fullmatch(posixpath.basename(name))
        if not match or len(prefixes) > 10_000:
            return []
        prefixes[match[1], match[2]] += 1
    names = sorted({n for n, _ in prefixes if not (_CAMERA_WORDS.issuperset(words_in(n)) or split_in_name(n))})
    if not 1 < len(names) <= prefixes.total() / 2:
        return []
    separator = next(iter(prefixes))[1]
    leaf = "{label}" + separator + ("*.*" if separator == "." else "*")
    message = f"The images count as unlabelled, but their names begin with what could be classes: {listed(names)}."
    layout = f"{start}**/{leaf}" + (f"|{start}**" if start else "")
    return [uncertain(message, f'Set layout="{layout}" to read those as labels, or label_column=none.', names)]
