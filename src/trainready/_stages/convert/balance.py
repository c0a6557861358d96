"""Shares images out among the sides of a cut, so that each side gets its share of every class and no group is divided.

Groups, and images with several boxes or tags, go first: the weightiest first, each to the side that most lacks its
classes. Lone images with one class then make up the rest.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from trainready._stages.convert.cut import UNDECIDED, Cut
from trainready._stages.convert.digests import mix
from trainready._stages.convert.fates import NONE
from trainready._stages.grouping import first_in_group

_WEIGHT_OF_SIZE = 0.5
"""Of a side's number of images, against a class of average size. It matters where every class has only a few groups."""


class Strata(NamedTuple):
    """The classes of which each side gets its share. `rows` and `classes` have an entry for each label, box or tag."""

    names: Sequence[str]
    rows: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, names: Sequence[str], rows: np.ndarray, classes: np.ndarray, images: int) -> Self:
        """The images that have none get a class of their own, the last."""
        rows, classes = rows[classes >= 0], classes[classes >= 0]
        bare = np.flatnonzero(np.bincount(rows, minlength=images) == 0)
        return cls([*names, ""], np.append(rows, bare), np.append(classes, np.full(len(bare), len(names))))

    @classmethod
    def of_labels(cls, names: Sequence[str], labels: np.ndarray) -> Self:
        return cls.of(names, np.arange(len(labels)), labels, len(labels))

    def counts(self, is_chosen: np.ndarray) -> np.ndarray:
        """How often each class occurs in these images."""
        return np.bincount(self.classes[is_chosen[self.rows]], minlength=len(self.names))


def choose_sides(
    cut: Cut, sides: np.ndarray, is_cut: np.ndarray, groups: np.ndarray, strata: Strata, spares_the_rest: bool
) -> np.ndarray:
    """`sides`, with one for each UNDECIDED image among `is_cut`: a position in the cut's shares, or NONE for the rest.

    The order is drawn from the seed and the images' bytes. With `spares_the_rest`, it keeps something of each class.
    """
    sides, salt = sides.copy(), xxh3_64_intdigest(f"{cut.seed}:{next(iter(cut.shares))}".encode())
    shares, draws = np.array([*cut.shares.values(), 1 - sum(cut.shares.values())]), mix(cut.contents, salt)
    is_open, totals = is_cut & (sides == UNDECIDED), strata.counts(is_cut)
    leaders = first_in_group(groups, among=is_open)
    units = np.where(leaders == NONE, np.arange(len(sides)), leaders)
    is_lone = is_open & (np.bincount(units[strata.rows[is_open[strata.rows]]], minlength=len(sides))[units] == 1)

    def held() -> np.ndarray:
        """A row for each side, with NONE the last. The columns are the classes, and then the images."""
        on_sides = (is_cut & (sides == side) for side in (*range(len(cut.shares)), NONE))
        return np.array([[*strata.counts(on_side), on_side.sum()] for on_side in on_sides])

    if len(rows := np.flatnonzero(is_open & ~is_lone)):
        leaders, units[rows] = np.unique(units[rows], return_inverse=True)
        entries = np.flatnonzero((is_open & ~is_lone)[strata.rows])
        owners = units[np.append(strata.rows[entries], rows)]
        columns = np.append(strata.classes[entries], np.full(len(rows), len(totals)))
        least = np.full(len(leaders), np.iinfo(np.uint64).max)
        np.minimum.at(least, units[rows], draws[rows])
        sizes = np.append(totals, is_cut.sum() / np.count_nonzero(totals) / _WEIGHT_OF_SIZE)
        spare = np.append(totals - 1, is_cut.sum()) if spares_the_rest else np.full(len(sizes), np.inf)
        # The least of a larger group's draws is smaller, so it is mixed again.
        taken = _place_units(owners, columns, mix(least, 0) / 2.0**64, shares, held(), sizes, spare, not is_lone.any())
        sides[rows] = taken[units[rows]]

    # Rounding by chance gives a side its share even where every class is too small for one image.
    chance = np.array([xxh3_64_intdigest(name.encode(), salt) for name in strata.names], np.uint64) / 2.0**64
    have, lone = held()[:, :-1], strata.counts(is_lone)
    lacking = (shares[:, None] * totals - have).clip(0)
    ends = np.floor(lacking.cumsum(axis=0) * lone / lacking.sum(axis=0).clip(1e-9) + chance * (1 - 2e-9) + 1e-9)[:-1]
    ends = np.minimum(ends, lone - (spares_the_rest & (have[NONE] == 0)))
    rows, classes = (column[is_lone[strata.rows]] for column in (strata.rows, strata.classes))
    order = np.lexsort((draws[rows], classes))
    rows, classes = rows[order], classes[order]
    rank_in_class = np.arange(len(rows)) - np.searchsorted(classes, classes)
    sides[rows] = NONE
    for side in reversed(range(len(ends))):
        sides[rows[rank_in_class < ends[side, classes]]] = side
    return sides


def _place_units(
    owners: np.ndarray,
    columns: np.ndarray,
    draws: np.ndarray,
    shares: np.ndarray,
    held: np.ndarray,
    sizes: np.ndarray,
    spare: np.ndarray,
    are_all: bool,
) -> np.ndarray:
    """Each unit's side. Each entry of `owners` and `columns` is one thing that a unit adds to a column of `held`.

    A unit goes where it least raises the chi-squared distance from the shares of all that has been placed. `spare` is
    the most of each column that may leave the last side. If the units `are_all` there is, no side is left empty.
    """
    cells, counts = np.unique(owners * len(sizes) + columns, return_counts=True)
    owners, columns = np.divmod(cells, len(sizes))
    weights = counts / sizes[columns]
    order = np.argsort(-np.bincount(owners, weights * counts) * (0.5 + draws), kind="stable")
    spans = list(pairwise(np.searchsorted(owners, np.arange(len(draws) + 1)).tolist()))
    # Lists, since a unit has only a few cells and numpy costs a microsecond a call.
    have, placed, room = held.tolist(), held.sum(axis=0).tolist(), (spare - held[:NONE].sum(axis=0)).tolist()
    sides, share_of, chosen = [*range(len(shares) - 1), NONE], shares.tolist(), np.empty(len(draws), np.int64)
    for done, unit in enumerate(order.tolist()):
        own = list(zip(*(each[slice(*spans[unit])].tolist() for each in (columns, counts, weights)), strict=True))
        for column, count, _ in own:
            placed[column] += count
        empty = [side for side in sides if not have[side][-1]] if are_all and len(draws) - done < len(sides) else []
        open_sides = empty if len(empty) >= len(draws) - done else sides
        if any(count > room[column] for column, count, _ in own):
            open_sides = [NONE]
        chosen[unit] = best = min(
            open_sides, key=lambda side: sum(w * (have[side][c] - share_of[side] * placed[c]) for c, _, w in own)
        )
        for column, count, _ in own:
            have[best][column] += count
            room[column] -= count * (best != NONE)
    return chosen
