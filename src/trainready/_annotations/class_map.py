"""The setting `class_map`, as a function of a list of classes."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from trainready._errors import SettingsError
from trainready._text.phrases import listed

REMOVED = -2
"""The new id of a class that is mapped to null. It differs from -1, which is an unknown class."""


class MappedClasses(NamedTuple):
    classes: tuple[str, ...]
    """The new names by new id, without a gap."""
    ids: np.ndarray
    """The new id of each old one, or REMOVED."""

    def apply(self, old: np.ndarray) -> np.ndarray:
        """The new ids of these. One that is no id of the old list becomes -1."""
        return np.append(self.ids, -1)[np.where((old >= 0) & (old < len(self.ids)), old, -1)]


def map_classes(classes: Sequence[str], class_map: Mapping[str, str | None] | None) -> MappedClasses:
    """All names change at once, so `{a: b, b: a}` swaps two. A merged class takes the place of its first member."""
    class_map = class_map or {}
    targets = set(class_map.values())
    names: list[str] = []
    places: dict[str | int, int] = {}
    ids = np.full(len(classes), REMOVED)
    for old, name in enumerate(classes):
        if (new := class_map.get(name.strip(), name.strip() if name.strip() in targets else name)) is not None:
            # Two classes that share a name stay apart unless the map speaks of that name.
            ids[old] = places.setdefault(new if new in targets else old, len(names))
            names += [new] * int(ids[old] == len(names))
    return MappedClasses(tuple(names), ids)


def check_class_map(class_map: Mapping[str, str | None] | None, *class_lists: Sequence[str]) -> None:
    """Raises SettingsError for a name that is in none of the dataset's lists, and for a map that empties one."""
    known = list(dict.fromkeys(name.strip() for classes in class_lists for name in classes))
    for name in class_map or {}:
        if not known:
            raise SettingsError("class_map is set, but neither the images nor any objects have classes. Remove it.")
        if name not in known:
            [nearest] = get_close_matches(name, known, n=1, cutoff=0)
            raise SettingsError(
                f"class_map: no class is called {name!r}. Did you mean {nearest!r}? "
                f"The classes are {listed(map(repr, known), 20)}."
            )
    if any(classes and not map_classes(classes, class_map).classes for classes in class_lists):
        raise SettingsError("class_map removes every class. Leave at least one.")
