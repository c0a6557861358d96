"""The loose images of a listing, by the folders that they lie in."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainready._sources.listing import Entries, Listing

Mask = NDArray[np.bool_]
Values = NDArray[np.object_]
"""A value for each image, or None."""


class ImageTree:
    """It never changes. Every array has an item for each of `images`."""

    def __init__(self, listing: Listing, images: Entries) -> None:
        self.listing = listing
        self.images = images
        self.names = images.names
        numbers: dict[str, int] = {}
        folders = (name.rpartition("/")[0] for name in self.names)
        self.folder_of = np.fromiter((numbers.setdefault(f, len(numbers)) for f in folders), np.int32, len(self))
        """Each image's position in `folders`."""
        self.folders = list(numbers)
        """The folders that hold an image themselves."""

    def __len__(self) -> int:
        return len(self.images)

    def filled(self, value: object = None) -> Values:
        return np.full(len(self), value, object)

    def named(self, chosen: Mask) -> list[str]:
        return [self.names[position] for position in np.flatnonzero(chosen).tolist()]

    def among(self, names: Collection[str]) -> Mask:
        return np.fromiter((name in names for name in self.names), bool, len(self))

    def by_folder(self, values: Iterable[Any], kind: Any = object) -> NDArray[Any]:
        """Given a value for each of `folders`, that of each image."""
        return np.asarray(np.fromiter(values, kind, len(self.folders))[self.folder_of])

    def folders_of(self, chosen: Mask) -> list[str]:
        return [self.folders[number] for number in np.unique(self.folder_of[chosen]).tolist()]

    def under(self, *folders: str) -> Mask:
        """Whether each image lies in one of these folders, at any depth."""
        prefixes = tuple(f"{folder}/" if folder else "" for folder in folders)
        return self.by_folder((f"{folder}/".startswith(prefixes) for folder in self.folders), bool)

    def without(self, images: Mask, other_files: Collection[str] = ()) -> "ImageTree":
        if not images.any() and not other_files:
            return self
        others = Entries(entry for entry in self.listing.others if entry.name not in other_files)
        kept = Entries(self.images[position] for position in map(int, np.flatnonzero(~images)))
        return ImageTree(replace(self.listing, others=others), kept)


def is_set(values: Values) -> Mask:
    return np.asarray(np.not_equal(values, np.array(None)))
