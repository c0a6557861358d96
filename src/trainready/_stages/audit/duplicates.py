"""Gathers images into groups of exact and near copies.

Joining all that is linked would chain the frames of a video into one giant group. So near pairs first form
stars, each a picture with its partners, and a star joins a group only if its centre is a copy of that
group's leader. No member is then more than three pairs from its leader.
"""

from contextlib import closing, nullcontext
from typing import NamedTuple

import numpy as np

from trainready._stages.audit.backgrounds import NO_BOXES, Backgrounds
from trainready._stages.audit.closeups import ImageReader
from trainready._stages.audit.near_copies import NearSearch, Pairs
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.sketches import Sketches
from trainready._stages.grouping import numbered

_MOST_ROUNDS = 24
_MOST_SEARCHES = 4
_CROWD = 24


class Copies(NamedTuple):
    """Arrays with an entry for each image. Groups are numbered in the order of their first images."""

    group: np.ndarray
    exact_group: np.ndarray
    original: np.ndarray
    """The position of the first image with the same pixels, which for most is its own."""
    near_pairs: Pairs
    """Between originals, and within groups."""


def find_copies(
    sketches: Sketches,
    pixel_hashes: np.ndarray,
    valid: np.ndarray,
    threshold: float,
    pool: WorkerPool,
    read: ImageReader | None = None,
    boxes: np.ndarray = NO_BOXES,
) -> Copies:
    """Group the valid images: those with equal hashes, and those whose sketches are at least `threshold` alike.

    With `read`, pairs that may share only their background are checked on the images themselves.
    """
    original = np.arange(len(valid), dtype=np.int32)
    rows = original[valid]
    original[rows] = rows[first_equal(pixel_hashes[rows])]
    leader, pairs = original, Pairs.joined([])
    # Exact copies enter the search once, however many there are.
    rows = rows[original[rows] == rows]
    if threshold < 1 and len(rows) > 1:
        with closing(Backgrounds(sketches, rows, read, boxes, pool)) if read else nullcontext() as backgrounds:
            leader, pairs = _grouped(NearSearch(sketches, rows, threshold, pool, backgrounds), len(valid))
    group, exact_group = (numbered(first).astype(np.int32) for first in (first_equal(leader[original]), original))
    return Copies(group, exact_group, original, pairs)


def first_equal(values: np.ndarray) -> np.ndarray:
    """For each value, the position of the first that equals it."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def _grouped(search: NearSearch, count: int) -> tuple[np.ndarray, Pairs]:
    """Each picture's leader, which is itself if it has no copy, and the pairs inside the groups."""
    pairs = search.pairs()
    pairs = pairs.take(np.argsort(-pairs.similarity, kind="stable"))
    centre, centres, closest = _stars(pairs, count)
    leader, links = _merged(search, pairs, centre, centres, centre)
    # In a crowd, the closest few of each picture can all lie on its own island. So the islands' leaders meet.
    for _ in range(_MOST_SEARCHES if np.bincount(leader, minlength=1).max() >= _CROWD else 0):
        bridges = search.pairs(among=np.flatnonzero(np.bincount(leader) > 1))
        leader, more = _merged(search, bridges, centre, centres, leader)
        links += more
        if len(bridges.first) == 0 or (leader[bridges.first] != leader[bridges.second]).all():
            break

    # A picture whose partners all went to other groups is still a copy, so it follows the closest.
    for picture in centres[np.bincount(leader, minlength=count)[leader[centres]] == 1].tolist():
        leader[picture] = leader[closest[picture]]
    pairs = Pairs.joined([pairs, *links]).distinct()
    return leader, pairs.take(leader[pairs.first] == leader[pairs.second])


def _stars(pairs: Pairs, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From pairs that are closest first: each picture's closest centre, the centres, and its closest partner."""
    ends = np.stack([pairs.first, pairs.second], axis=1).ravel()
    order = np.argsort(ends, kind="stable")
    pictures, partners = ends[order], ends[order ^ 1]
    del order
    degrees = np.bincount(ends, minlength=count)
    stops = degrees.cumsum()
    is_centre = degrees > 0
    # One with many partners is likeliest to be an original.
    for picture in np.argsort(-degrees, kind="stable")[: is_centre.sum()]:
        if is_centre[picture]:
            is_centre[partners[stops[picture] - degrees[picture] : stops[picture]]] = False
    centre, closest = np.arange(count, dtype=np.int32), np.arange(count, dtype=np.int32)
    for chosen, eligible in ((centre, is_centre[partners]), (closest, slice(None))):
        firsts = np.flatnonzero(np.diff(pictures[eligible], prepend=-1))
        chosen[pictures[eligible][firsts]] = partners[eligible][firsts]
    return centre, np.flatnonzero(is_centre), closest


def _merged(
    search: NearSearch, pairs: Pairs, centre: np.ndarray, centres: np.ndarray, leader: np.ndarray
) -> tuple[np.ndarray, list[Pairs]]:
    """In each round, every group asks the largest neighbour that has not yet refused it."""
    count = len(centre)
    leader_of_star, refused, links = leader.copy(), np.empty(0, np.int64), []
    for _ in range(_MOST_ROUNDS):
        leader = leader_of_star[centre]
        pairs = pairs.take(leader[pairs.first] != leader[pairs.second])
        standing = np.bincount(leader, minlength=count) * count - np.arange(count)
        ends = np.stack([leader[pairs.first], leader[pairs.second]])
        guests, hosts = np.where(standing[ends[0]] < standing[ends[1]], ends, ends[::-1])
        is_open = ~np.isin(guests.astype(np.int64) * count + hosts, refused)
        guests, hosts = guests[is_open], hosts[is_open]
        if not len(guests):
            break
        order = np.argsort(-standing[hosts], kind="stable")
        guests, first = np.unique(guests[order], return_index=True)
        host_of = np.full(count, -1)
        host_of[guests] = hosts[order][first]
        # A group that is asking can't also receive in this round.
        guests = guests[host_of[host_of[guests]] < 0]
        stars = centres[np.isin(leader_of_star[centres], guests)]
        asking = leader_of_star[stars]
        links.append(search.copies_of(host_of[asking], stars))
        failed = np.unique(asking[~np.isin(stars, np.concatenate([links[-1].first, links[-1].second]))])
        refused = np.concatenate([refused, failed.astype(np.int64) * count + host_of[failed]])
        moving = ~np.isin(asking, failed)
        leader_of_star[stars[moving]] = host_of[asking[moving]]
    return leader_of_star[centre], links
