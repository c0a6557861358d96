"""Sets aside pictures that are no samples: a second copy of the dataset, icons, and a README's figures."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress

import numpy as np

from trainready._sources.accounting import MOST_FIGURES
from trainready._sources.folders.draft import Draft
from trainready._sources.splits import split_in_name
from trainready._sources.words import is_container, words_in

_COMPARED_FILES = 8
_COPY_SUFFIX = re.compile(r"( ?\(\d+\)|[ _-]+copy( \d+)?)$")
_DECORATION = frozenset(
    {"meta", "icon", "icons", "logo", "logos", "banner", "teaser", "cover", "thumbnail", "thumbnails", "thumbs", "docs"}
    | {"preview", "previews", "assets", "figure", "figures", "figs", "sample", "samples", "example", "examples"}
    | {"overview", "readme", "montage", "visualization", "visualizations"}
)
_DEEPEST_FIGURES = 2


def set_aside_strays(draft: Draft) -> None:
    while pair := _find_copy(draft):
        original, copy = pair
        why = f"{copy} repeats {original or 'the dataset'}, by names, sizes and a sample of the bytes"
        draft.leave_out(draft.under(copy), why, "Nothing, or delete the copy.")
        draft.account_for_folders(copy)
    _set_aside_decoration(draft)


def _subfolders(draft: Draft) -> dict[str, list[str]]:
    """The subfolders of every folder that has images beneath it."""
    children: dict[str, dict[str, None]] = {"": {}}
    for folder in draft.folders:
        children.setdefault(folder, {})
        while folder:
            children.setdefault(parent := posixpath.dirname(folder), {})[folder] = None
            folder = parent
    return {folder: list(inside) for folder, inside in children.items()}


def _find_copy(draft: Draft) -> tuple[str, str] | None:
    """A folder and its copy, which was unpacked inside it, or elsewhere under the same name."""
    children = _subfolders(draft)
    own = [0] * len(draft.folders)
    for name, size, number in zip(draft.images.names, draft.images.sizes, map(int, draft.folder_of), strict=True):
        own[number] += hash((name.rpartition("/")[2], size))
    files = dict(zip(draft.folders, own, strict=True))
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
        if digests[inner] == digests[parent] - as_child[folder] and _is_copy(draft, parent, inner):
            return parent, inner
        name = _COPY_SUFFIX.sub("", posixpath.basename(folder)).casefold()
        # Folders of images alone are compared only with their siblings: in two classes, they are a fault to report.
        earlier = twins[name, digests[folder], len(children[folder]) > 1 or parent]
        if earlier and _is_copy(draft, earlier[0], folder):
            return earlier[0], folder
        earlier.append(folder)
    return None


def _is_copy(draft: Draft, original: str, copy: str) -> bool:
    # The same images in two splits are a leak, which must not be hidden.
    if len({frozenset(filter(None, map(split_in_name, folder.split("/")))) for folder in (original, copy)}) > 1:
        return False
    names = draft.names(draft.under(copy))
    with suppress(OSError):
        for name in names[:: max(1, len(names) // _COMPARED_FILES)]:
            twin = posixpath.join(original, name.removeprefix(f"{copy}/"))
            with draft.listing.open(name) as first, draft.listing.open(twin) as second:
                if first.read(1 << 20) != second.read(1 << 20):
                    return False
        return True
    return False


def _set_aside_decoration(draft: Draft) -> None:
    """Only beside splits or `images` is `icons` no class; and only above the other images is `banner.png` no sample."""
    children, counts = _subfolders(draft), np.bincount(draft.folder_of)
    aside = np.zeros(len(draft), bool)
    for inside in children.values():
        names = [posixpath.basename(folder) for folder in inside]
        folders = [folder for folder, name in zip(inside, names, strict=True) if _is_decoration(name)]
        if folders and all(split_in_name(n) or is_container(n) or _is_decoration(n) for n in names):
            chosen = draft.under(*folders)
            aside |= chosen & (2 * chosen.sum() < draft.under(*inside).sum())
    readme = _readme(draft)
    for number, folder in enumerate(draft.folders):
        is_few = children[folder] and counts[number] <= MOST_FIGURES and folder.count("/") < _DEEPEST_FIGURES
        if is_few and 2 * draft.under(*children[folder]).sum() > len(draft):
            for position in np.flatnonzero(draft.folder_of == number).tolist():
                name = draft.images.names[position]
                aside[position] |= name in readme or not _DECORATION.isdisjoint(words_in(posixpath.basename(name)))
    if not aside.all():
        draft.leave_out(aside, "icons or figures, by their names", "If they are data, set layout.")


def _is_decoration(name: str) -> bool:
    words = words_in(name)
    return not _DECORATION.isdisjoint(words) and all(word in _DECORATION or is_container(word) for word in words)


def _readme(draft: Draft) -> str:
    with suppress(OSError):
        if "README.md" in draft.listing.others.names:
            with draft.listing.open("README.md") as stream:
                return stream.read(1 << 20).decode(errors="replace")
    return ""
