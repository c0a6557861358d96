"""Cuts the `holdout` splits and the `folds` from train, with no group divided."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa

from trainready._findings import Choice, Finding
from trainready._settings.assignments import as_assignment
from trainready._stages.convert.balance import Strata, choose_sides
from trainready._stages.convert.cut import UNDECIDED, Cut
from trainready._stages.convert.drops import LEAKS_IN, Audited, drop_leaks
from trainready._stages.convert.fates import NONE, TRAIN, Fates
from trainready._stages.grouping import first_in_group
from trainready._text.phrases import counted


def extend_cut(cut: Cut, fates: Fates, groups: np.ndarray, strata: Strata) -> None:
    """Gives a side to each image of train that has none. The images of one of `groups` get the same."""
    is_kept = fates.is_kept
    # A copy of an image in another split would leak from the new one as well, and an edit's split is final.
    is_placed = is_kept & fates.is_placed
    is_tied = is_placed | (first_in_group(groups, among=fates.is_scored | is_placed & (fates.split == TRAIN)) != NONE)
    sides = _spread(np.where(is_placed | is_tied & (cut.sides == UNDECIDED), NONE, cut.sides), groups)
    in_train = is_kept & (fates.split == TRAIN)
    chosen = choose_sides(cut, sides, in_train, groups, strata, spares_the_rest=True)
    # A dropped copy gets its group's side too, since it may one day take the place of the one that stayed.
    cut.sides = _spread(np.where(in_train & ~is_placed, chosen, cut.sides), groups)


def _spread(sides: np.ndarray, groups: np.ndarray) -> np.ndarray:
    decided = first_in_group(groups, among=sides != UNDECIDED)
    return np.where((sides == UNDECIDED) & (decided != NONE), sides[decided], sides)


def apply_cut(cut: Cut, fates: Fates, audited: Audited, keep: Collection[str]) -> None:
    is_scored = fates.is_scored
    fates.is_held_out = fates.is_kept & (fates.split == TRAIN) & ~fates.is_placed & (cut.sides >= 0)
    numbers = np.array([fates.splits.index(name) for name in cut.shares])
    fates.split[fates.is_held_out] = numbers[cut.sides[fates.is_held_out]]
    # A new image may link two old ones on different sides. Neither may cross, so one goes as a leak: train's, or else
    # that of the later split.
    flags = [flag for flag in LEAKS_IN if flag not in keep and "leak" not in keep]
    for is_cut in (fates.is_held_out & (fates.split == number) for number in numbers):
        for flag in flags:
            drop_leaks(fates, audited, flag, is_scored, among=is_cut)
        is_scored |= is_cut & fates.is_kept
    for flag in flags:
        drop_leaks(fates, audited, flag, fates.is_held_out & fates.is_kept, among=fates.split == TRAIN)


def fold_cut(state: Path, count: int, seed: int, images: pa.Table) -> Cut:
    """Fold 0 is the rest."""
    return Cut(state, {f"fold {fold}": 1 / count for fold in range(1, count)}, seed, images, name="folds")


def draw_folds(cut: Cut, fates: Fates, groups: np.ndarray, strata: Strata) -> np.ndarray:
    """Each image's fold, or NONE outside train. Where a new image links two folds, the first member's takes all."""
    in_train = fates.is_kept & (fates.split == TRAIN)
    decided = first_in_group(groups, among=cut.sides != UNDECIDED)
    sides = np.where(decided == NONE, cut.sides, cut.sides[decided])
    cut.sides = _spread(choose_sides(cut, sides, in_train, groups, strata, spares_the_rest=False), groups)
    return np.where(in_train, cut.sides + 1, NONE)


def empty_folds(folds: np.ndarray, count: int, train: str) -> list[Finding]:
    if (filled := len(np.unique(folds[folds != NONE]))) == count:
        return []
    choice = (
        Choice(f"{filled} folds will do", (as_assignment("folds", filled),))
        if filled > 1
        else Choice("you can do without folds", (as_assignment("folds", None),))
    )
    message = (
        f"With each group whole, {train} fills only {counted(filled, 'fold')} of the {count} that `folds` asks for."
    )
    remedy = "The report shows the groups. If they are wrong, correct `group`."
    return [Finding("too_few_groups", "fail", count - filled, message, remedy, choices=(choice,), stops=True)]
