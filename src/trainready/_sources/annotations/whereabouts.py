"""Says which file holds an image's objects, so that a person can correct them there."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

from trainready._sources.annotations.matching import split_of
from trainready._sources.vocabulary import stem
from trainready._text.phrases import listed

_MOST_NAMED = 12


def as_patterns(files: Iterable[str]) -> tuple[str, ...]:
    """The files by name, or as `folder/*.xml` where a folder has many."""
    kinds = defaultdict(list)
    for name in files:
        kinds[posixpath.join(posixpath.dirname(name), f"*{posixpath.splitext(name)[1]}")].append(name)
    return tuple(sorted(n for kind, names in kinds.items() for n in (names if len(names) <= _MOST_NAMED else [kind])))


def file_of(image: str, split: str, patterns: Sequence[str], root: str) -> str:
    """The file, or the few that it may be. `image` is a path below `root`."""
    names = stem(image), posixpath.basename(image)
    filled = (name.join(each.rsplit("*", 1)) for each in patterns if "*." in each for name in names)
    own = [each for each in patterns if stem(each) in names]
    own += [each for each in filled if os.path.isfile(os.path.join(root, each))]
    folders = set(image.split("/")[:-1])
    nearness = {
        each: len(folders.intersection(each.split("/")[:-1])) + (split_of(stem(each)) == split)
        for each in own or patterns
    }
    return listed((each for each, score in nearness.items() if score == max(nearness.values())), 2)
