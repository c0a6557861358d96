"""Rules for what is no data: a trainer's runs, a second copy, originals, figures, and what the settings leave out."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from trainready._findings import Severity
from trainready._settings.source import SourceSettings
from trainready._sources import vocabulary
from trainready._sources.accounting import MOST_FIGURES
from trainready._sources.model import NoMatch
from trainready._sources.rules.patterns import outside
from trainready._sources.rules.shard_files import select_by_setting
from trainready._sources.splits import split_in_name
from trainready._sources.tables.parsing import TABLE_EXTENSIONS
from trainready._sources.tree import ImageTree, Mask
from trainready._sources.vocabulary import extension, has_word, is_container, stem, words_in
from trainready._text.phrases import listed

_COMPARED_FILES = 8
_COPY_SUFFIX = re.compile(r"( ?\(\d+\)|[ _-]+copy( \d+)?)$")
_DEEPEST_FIGURES = 2


class Leftover(NamedTuple):
    images: Mask
    why: str
    remedy: str = "If they are data, set layout."
    folders: tuple[str, ...] = ()
    """The other files in these folders go too."""
    severity: Severity = "info"
    subset: str | None = None
    """The subset that is left."""


def split_globs(settings: SourceSettings) -> dict[str, tuple[str, ...]]:
    """The `splits` setting, unless it names lists."""
    globs = settings.splits or {}
    return {} if any(extension(p) in TABLE_EXTENSIONS for patterns in globs.values() for p in patterns) else globs


def outside_layout(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    if settings.layout:
        if (others := outside(tree.names, settings.layout)).all():
            raise NoMatch(
                "layout",
                f"no image matches {settings.layout}. It describes whole paths below data, "
                f"such as {listed(tree.names[:2])}.",
            )
        yield Leftover(others, "they do not match layout", "Add a pattern for them to layout, after a |.", (), "warn")


def outside_splits(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    if globs := split_globs(settings):
        matched = tree.among(select_by_setting(tree.names, globs).splits)
        yield Leftover(~matched, "they match no pattern in splits", "Add a pattern if they are data.")


def training_runs(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    names = [*tree.listing.others.names, *(f"{folder}/" for folder in tree.folders)]
    runs = {match[0] for match in map(vocabulary.RUN_FOLDER.match, names) if match}
    marked = {match[1][:-1] for match in map(vocabulary.RUN_MARKER.fullmatch, names) if match and match[1]}
    # A run may have been written into the dataset's own folder.
    if runs := runs | {folder for folder in marked if _holds_only_plots(tree, folder)}:
        yield Leftover(tree.under(*runs), "they were written by a training run", folders=tuple(runs))


def second_copies(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    rest = tree
    while pair := _find_copy(rest):
        original, copy = pair
        why = f"{copy} repeats {original or 'the dataset'}, by names, sizes and a sample of the bytes"
        yield Leftover(tree.under(copy), why, "Nothing, or delete the copy.", (copy,))
        rest = rest.without(rest.under(copy))


def side_folders(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    """Only beside splits or `images` are `icons` and `raw` no classes. Plots of a training run are none anywhere."""
    for inside in _subfolders(tree).values():
        kinds = {folder: _kind(tree, folder) for folder in inside}
        splits = {split_in_name(posixpath.basename(folder)) for folder in inside} - {None}
        is_beside_data = len(splits) > 1 or (all(kinds.values()) and "data" in kinds.values())
        for folder, kind in kinds.items():
            if kind in (None, "data", "masks") or (not splits and any(map(split_in_name, _below(tree, folder)))):
                continue
            is_small = 2 * tree.under(folder).sum() < tree.under(*inside).sum()
            # `confusion/confusion_1.jpg` is no plot beside `joy/joy_1.jpg`.
            are_plots = _holds_only_plots(tree, folder) and not (
                _names_its_files(tree, folder) and any(_names_its_files(tree, f) for f in inside if not kinds[f])
            )
            if (is_beside_data and (is_small or kind != "figures")) or are_plots:
                yield Leftover(tree.under(folder), f"{kind}, by their folder's name", folders=(folder,))


def figures(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    """Only above the other images is `banner.png` no sample."""
    children, counts, readme = _subfolders(tree), np.bincount(tree.folder_of), tree.listing.readme()
    aside = np.zeros(len(tree), bool)
    for number, folder in enumerate(tree.folders):
        is_few = children[folder] and counts[number] <= 3 * MOST_FIGURES and folder.count("/") < _DEEPEST_FIGURES
        if is_few and tree.under(*children[folder]).sum() > counts[number]:
            for position in np.flatnonzero(tree.folder_of == number).tolist():
                aside[position] = tree.names[position] in readme or _is_plot(tree.names[position])
    yield Leftover(aside, "plots or figures, by their names")


def _kind(tree: ImageTree, folder: str) -> str | None:
    name = posixpath.basename(folder)
    words = {word for word in words_in(name) if word in vocabulary.ORIGINAL_WORDS or not is_container(word)}
    if words and words <= vocabulary.FIGURE_WORDS:
        return "figures"
    if words and words <= vocabulary.ORIGINAL_WORDS:
        return "originals or backups"
    if not words.isdisjoint(vocabulary.PREDICTION_WORDS):
        # Images to predict are data. What a model made of the others has their names.
        is_inside = tree.under(folder)
        ours, theirs = ({stem(name) for name in tree.named(chosen)} for chosen in (is_inside, ~is_inside))
        is_output = 2 * len(ours & theirs) > len(ours) and (words != {"pred"} or not all(map(str.isdecimal, ours)))
        return "a model's predictions" if is_output and (len(words) == 1 or "masks" in words) else "data"
    if words and words <= vocabulary.MASK_WORDS:
        return "masks"
    return "data" if split_in_name(name) or is_container(name) else None


def _below(tree: ImageTree, folder: str) -> set[str]:
    """The names of a folder's subfolders."""
    prefix = f"{folder}/" if folder else ""
    return {path.removeprefix(prefix).partition("/")[0] for path in tree.folders if path.startswith(prefix)}


def _holds_only_plots(tree: ImageTree, folder: str) -> bool:
    names = tree.named(tree.under(folder))
    return len(names) <= 2 * sum(_is_plot(name, vocabulary.PLOT_WORDS | {"results"}) for name in names)


def _names_its_files(tree: ImageTree, folder: str) -> bool:
    words = set(words_in(posixpath.basename(folder)))
    return all(words.issubset(words_in(stem(name))) for name in tree.named(tree.under(folder)))


def _is_plot(name: str, words: frozenset[str] = vocabulary.FIGURE_WORDS) -> bool:
    return has_word(stem(name), words) or bool(vocabulary.RUN_PLOT.fullmatch(stem(name)))


def _subfolders(tree: ImageTree) -> dict[str, list[str]]:
    """The subfolders of every folder that has images beneath it."""
    children: dict[str, dict[str, None]] = {"": {}}
    for folder in tree.folders:
        children.setdefault(folder, {})
        while folder:
            children.setdefault(parent := posixpath.dirname(folder), {})[folder] = None
            folder = parent
    return {folder: list(inside) for folder, inside in children.items()}


def _find_copy(tree: ImageTree) -> tuple[str, str] | None:
    """A folder and its copy, which was unpacked inside it, or elsewhere under the same name."""
    children = _subfolders(tree)
    own = [0] * len(tree.folders)
    for name, size, number in zip(tree.names, tree.images.sizes, map(int, tree.folder_of), strict=True):
        own[number] += hash((name.rpartition("/")[2], size))
    files = dict(zip(tree.folders, own, strict=True))
    # A folder's digest is a sum over what it holds, so that one subfolder can be taken out of it again.
    digests: dict[str, int] = {}
    as_child: dict[str, int] = {}
    for folder in sorted(children, key=len, reverse=True):
        digests[folder] = files.get(folder, 0) + sum(as_child[child] for child in children[folder])
        as_child[folder] = hash((posixpath.basename(folder), str(digests[folder])))
    twins: dict[tuple[str, int, bool | str], list[str]] = defaultdict(list)
    for folder in sorted(filter(None, children), key=lambda folder: (folder.count("/"), folder)):
        parent, inner = posixpath.dirname(folder), folder
        while len(children[inner]) == 1 and inner not in files and digests[inner] != digests[parent] - as_child[folder]:
            inner = children[inner][0]
        if digests[inner] == digests[parent] - as_child[folder] and _is_copy(tree, parent, inner):
            return parent, inner
        name = _COPY_SUFFIX.sub("", posixpath.basename(folder)).casefold()
        # Folders of images alone are compared only with their siblings: in two classes, they are a fault to report.
        earlier = twins[name, digests[folder], len(children[folder]) > 1 or parent]
        if earlier and _is_copy(tree, earlier[0], folder):
            return earlier[0], folder
        earlier.append(folder)
    return None


def _is_copy(tree: ImageTree, original: str, copy: str) -> bool:
    # The same images in two splits are a leak, which must not be hidden.
    if len({frozenset(filter(None, map(split_in_name, folder.split("/")))) for folder in (original, copy)}) > 1:
        return False
    names = tree.named(tree.under(copy))
    with suppress(OSError):
        for name in names[:: max(1, len(names) // _COMPARED_FILES)]:
            twin = posixpath.join(original, name.removeprefix(f"{copy}/"))
            with tree.listing.open(name) as first, tree.listing.open(twin) as second:
                if first.read(1 << 20) != second.read(1 << 20):
                    return False
        return True
    return False
