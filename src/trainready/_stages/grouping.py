"""Joins links between images into groups: the images that must stay on one side of a split.

A grouping is an array with a number for each image, which the members of a group share. NO_GROUP is for one alone.
"""

from collections.abc import Iterable

import numpy as np

NO_GROUP = -1


def joined(*groupings: np.ndarray, pairs: Iterable[tuple[np.ndarray, np.ndarray]] = ()) -> np.ndarray:
    """The groups that these groupings and pairs of rows give together, numbered in the order of their first images."""
    links = list(pairs)
    for groups in groupings:
        rows = np.flatnonzero(groups != NO_GROUP)
        links.append((rows, first_in_group(groups)[rows]))
    first, second = (np.concatenate(ends).astype(np.int64) for ends in zip(*links, strict=True))
    root = np.arange(len(groupings[0]))
    while len(first):
        np.minimum.at(root, np.maximum(first, second), np.minimum(first, second))
        while ((above := root[root]) != root).any():
            root = above
        first, second = root[first], root[second]
        first, second = first[first != second], second[first != second]
    return numbered(root)


def numbered(first: np.ndarray) -> np.ndarray:
    """The groups of the rows that name one row as their first, numbered in that row's order."""
    has_others = np.bincount(first, minlength=len(first)) > 1
    return np.where(has_others[first], has_others.cumsum()[first] - 1, NO_GROUP)


def first_in_group(groups: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    """For each row, the first of the rows `among` that shares its group, or -1."""
    candidates = np.flatnonzero(among & (groups != NO_GROUP))
    if not len(candidates):
        return np.full(len(groups), -1)
    names, first = np.unique(groups[candidates], return_index=True)
    found = np.minimum(np.searchsorted(names, groups), len(names) - 1)
    return np.where(names[found] == groups, candidates[first][found], -1)


def group_leaks(groups: np.ndarray, is_train: np.ndarray, is_evaluation: np.ndarray) -> np.ndarray:
    """Which images have the flag `group_leak`."""
    leaks: np.ndarray = is_evaluation & (first_in_group(groups, among=is_train) >= 0)
    return leaks
