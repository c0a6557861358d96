"""Chooses the images of train that a `holdout` split takes: a share of each class, with no group of copies divided."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from trainready._stages.convert.digests import mix
from trainready._stages.convert.drops import NONE


def hold_out(
    shares: dict[str, float],
    seed: int,
    classes: Sequence[str],
    labels: np.ndarray,
    groups: np.ndarray,
    contents: np.ndarray,
    is_free: np.ndarray,
) -> np.ndarray:
    """For each image of train, the position in `shares` of the split that takes it, or NONE.

    `contents` are digests of the images' bytes, and `is_free` says which may leave. Images go in an order drawn from
    the seed and their contents, so adding some to the source moves about as many as were added, and no more.
    """
    takers = np.full(len(labels), NONE)
    # The images with no label are a class of their own, the last.
    strata = np.where(labels < 0, len(classes), labels)
    sizes = np.bincount(strata, minlength=len(classes) + 1)
    for number, (name, share) in enumerate(shares.items()):
        salt = xxh3_64_intdigest(f"{seed}:{name}".encode())
        # Rounding by chance gives the split its share even where every class is too small for one image.
        chance = np.array([xxh3_64_intdigest(each.encode(), salt) for each in [*classes, ""]], np.uint64) / 2.0**64
        left = np.bincount(strata[takers == NONE], minlength=len(sizes))
        quotas = np.minimum(np.floor(share * sizes + chance * (1 - 1e-9)).astype(np.int64), np.maximum(left - 1, 0))
        rows = np.flatnonzero(is_free & (takers == NONE))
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
