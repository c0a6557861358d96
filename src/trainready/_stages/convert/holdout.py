"""Chooses the images of train that a `holdout` split takes: a share of each class, with no group divided."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from trainready._stages.convert.cut import UNDECIDED, Cut
from trainready._stages.convert.digests import mix
from trainready._stages.convert.drops import LEAKS_IN, Audited, drop_leaks, first_in_group
from trainready._stages.convert.fates import NONE, TRAIN, Fates


class Strata(NamedTuple):
    """The classes of which each gives its share."""

    names: Sequence[str]
    labels: np.ndarray
    """For each image a position in `names`, or -1."""


def extend_cut(cut: Cut, fates: Fates, groups: np.ndarray, strata: Strata) -> None:
    """Gives a side to each image of train that has none. The images of one of `groups` get the same."""
    is_kept = fates.is_kept
    # A copy of an image in another split would leak from the new one as well, and an edit's split is final.
    is_placed = is_kept & fates.is_placed
    is_tied = is_placed | (first_in_group(groups, among=fates.is_scored | is_placed & (fates.split == TRAIN)) != NONE)
    sides = np.where(is_placed | is_tied & (cut.sides == UNDECIDED), NONE, cut.sides)
    sides = _spread(sides, groups)
    rows = np.flatnonzero(is_kept & (fates.split == TRAIN))
    chosen = hold_out(
        cut.shares, cut.seed, strata.names, strata.labels[rows], groups[rows], cut.contents[rows], sides[rows]
    )
    cut.sides[rows[~is_placed[rows]]] = chosen[~is_placed[rows]]
    # A dropped copy gets its group's side too, since it may one day take the place of the one that stayed.
    cut.sides = _spread(cut.sides, groups)


def _spread(sides: np.ndarray, groups: np.ndarray) -> np.ndarray:
    decided = first_in_group(groups, among=sides != UNDECIDED)
    return np.where((sides == UNDECIDED) & (decided != NONE), sides[decided], sides)


def apply_cut(cut: Cut, fates: Fates, audited: Audited, keep: Collection[str]) -> None:
    fates.is_held_out = fates.is_kept & (fates.split == TRAIN) & ~fates.is_placed & (cut.sides >= 0)
    numbers = np.array([fates.splits.index(name) for name in cut.shares])
    fates.split[fates.is_held_out] = numbers[cut.sides[fates.is_held_out]]
    # A new image may link two old ones on different sides. Neither may cross, so the one in train is a leak.
    for flag in LEAKS_IN:
        if flag not in keep and "leak" not in keep:
            drop_leaks(fates, audited, flag, fates.is_held_out)


def hold_out(
    shares: dict[str, float],
    seed: int,
    classes: Sequence[str],
    labels: np.ndarray,
    groups: np.ndarray,
    contents: np.ndarray,
    sides: np.ndarray,
) -> np.ndarray:
    """For each image of train, the position in `shares` of the split that takes it, or NONE.

    Only the images whose side is UNDECIDED are chosen from, and they make up what each class lacks of its share. They
    go in an order drawn from the seed and `contents`, the digests of their bytes.
    """
    takers = np.where(sides == UNDECIDED, NONE, sides)
    # The images with no label are a class of their own, the last.
    strata = np.where(labels < 0, len(classes), labels)
    sizes = np.bincount(strata, minlength=len(classes) + 1)
    for number, (name, share) in enumerate(shares.items()):
        salt = xxh3_64_intdigest(f"{seed}:{name}".encode())
        # Rounding by chance gives the split its share even where every class is too small for one image.
        chance = np.array([xxh3_64_intdigest(each.encode(), salt) for each in [*classes, ""]], np.uint64) / 2.0**64
        left, taken = (np.bincount(strata[takers == side], minlength=len(sizes)) for side in (NONE, number))
        quotas = np.minimum(np.floor(share * sizes + chance * (1 - 1e-9)).astype(np.int64) - taken, left - 1).clip(0)
        rows = np.flatnonzero((sides == UNDECIDED) & (takers == NONE))
        is_taken = _fill(
            quotas, share * len(labels) / max(left.sum(), 1), strata[rows], groups[rows], mix(contents[rows], salt)
        )
        takers[rows[is_taken]] = number
    return takers


def _fill(quotas: np.ndarray, share: float, strata: np.ndarray, groups: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Which images meet the quotas. Groups go by chance, lone images make up the rest, and then other groups do."""
    is_taken, room = np.zeros(len(strata), bool), quotas.copy()
    grouped = np.flatnonzero(groups != NONE)
    grouped = grouped[np.argsort(groups[grouped], kind="stable")]
    members = np.split(grouped, np.flatnonzero(np.diff(groups[grouped])) + 1) if len(grouped) else []
    # The least of a larger group's draws is smaller, so it is mixed again.
    group_draws = mix(np.array([draws[rows].min() for rows in members], np.uint64), 0)
    ranked = np.argsort(group_draws, kind="stable")

    def take_groups(candidates: np.ndarray) -> None:
        for rows in (members[index] for index in candidates):
            counts = Counter(strata[rows].tolist())
            if not is_taken[rows[0]] and all(room[stratum] >= count for stratum, count in counts.items()):
                is_taken[rows] = True
                room[list(counts)] -= list(counts.values())

    take_groups(ranked[group_draws[ranked] < share * 2.0**64])
    lone = np.flatnonzero(groups == NONE)
    lone = lone[np.lexsort((draws[lone], strata[lone]))]
    rank_in_class = np.arange(len(lone)) - np.searchsorted(strata[lone], strata[lone])
    chosen = lone[rank_in_class < room[strata[lone]]]
    is_taken[chosen] = True
    room -= np.bincount(strata[chosen], minlength=len(room))
    take_groups(ranked if room.any() else ranked[:0])
    return is_taken
