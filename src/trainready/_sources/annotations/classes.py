"""Joins the classes of several layers by name."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from trainready._sources.annotations.sheet import UNKNOWN_CLASS, Category, Layer


class Classes:
    """Ids run from 0 without gaps. Two classes that share a name in one list stay two: `mouse (1)` and `mouse (3)`."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        # The list of the most photos keeps its order.
        fullest_first = sorted(layers, key=lambda layer: -len(layer.photos))
        lists = {layer.number: layer.categories or _undeclared(layer) for layer in fullest_first}
        distinct = {id(listed): listed.values() for listed in lists.values()}.values()
        repeated = {name for listed in distinct for name, count in Counter(c.name for c in listed).items() if count > 1}

        def name_of(category: Category) -> str:
            return f"{category.name} ({category.id})" if category.name in repeated else category.name

        ids = {name_of(category): category.id for listed in reversed(distinct) for category in listed}
        self.names = list(dict.fromkeys(name_of(category) for listed in distinct for category in listed))
        self.source_ids: list[int] | None = None
        """The id that each has in the files, where those don't clash."""
        if len({number for number in ids.values() if number is not None}) == len(ids):
            self.names.sort(key=lambda name: ids[name] or 0)
            self.source_ids = [ids[name] or 0 for name in self.names]
        elif not any(layer.categories for layer in layers):
            self.names.sort()
        numbers = {name: number for number, name in enumerate(self.names)}
        self._starts = np.zeros(max(lists) + 1, np.int64)
        lookup: list[int] = []
        for layer in layers:
            self._starts[layer.number], listed = len(lookup), lists[layer.number]
            lookup += [numbers[name_of(listed[key])] if key in listed else UNKNOWN_CLASS for key in layer.codes]
        self._lookup = np.array(lookup, np.int64)

    @property
    def are_named(self) -> bool:
        return not all(name.isdecimal() for name in self.names)

    def ids(self, layers: NDArray[np.int64], codes: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._lookup[self._starts[layers] + codes]


def _undeclared(layer: Layer) -> dict[Hashable, Category]:
    return {key: Category(str(key)) for key in sorted(layer.codes.keys() - {None, ""}, key=str)}
