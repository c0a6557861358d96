"""Keeps those proposed groupings that the pictures bear out, and words what came of them.

A name proposes, and pixels confirm: `cat_001` is no frame of a clip called `cat`, and two photos may share a name.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trainready._findings import Finding
from trainready._sources.model import Dataset
from trainready._stages.audit.group_proposals import Basis, Proposal, proposals, share_in_one_clip
from trainready._stages.audit.images import Images
from trainready._stages.audit.likeness import Likeness, fellows
from trainready._stages.audit.result import Grouping
from trainready._stages.grouping import NO_GROUP, joined
from trainready._text.phrases import counted, listed

_RESTATES = 0.9
"""The share of the images that, with their class known, leave their group known."""
_SAMPLED_PAIRS = 160
_FEWEST_GUESSED = 6
# Ranks, as `Likeness` gives them.
_USUAL, _GUESSED, _SURE, _UNRELATED, _LINKED = 0.38, 0.2, 0.1, 0.35, 0.2
_NEIGHBOURS_OF_A_VERSION, _NEIGHBOURS_IN_A_BURST = 6, 2
_PAIRS_OF_A_GUESS = 6


class Found(NamedTuple):
    summary: Grouping
    groups: np.ndarray


def find_groups(
    dataset: Dataset, images: Images, boxes: np.ndarray, setting: str | None
) -> tuple[list[Found], list[Finding]]:
    """The groupings that the data gives besides copies, and the findings on them. `setting` is `group`."""
    names = images.take(np.arange(len(images)), ["path", "item"])
    found = borne_out(proposals(dataset, names, images["taken"], setting), images, boxes) if len(images) else []
    is_one_clip = setting is None and share_in_one_clip(names) >= _RESTATES
    return found, list(_findings(found, is_one_clip))


def borne_out(proposed: Iterable[Proposal], images: Images, boxes: np.ndarray) -> list[Found]:
    """Those that are used, and with no groups those that a reader would expect to be. `boxes` are BOX_RECORDs."""
    classes = np.where(images["has_class"], images["label"], -1)
    if not images["has_class"].any() and len(boxes):
        classes[boxes["row"]] = np.maximum(boxes["category"], -1)
    judge, found, known = _Judge(images, classes), [], np.full(len(images), NO_GROUP)
    for proposal in proposed:
        groups = _without_lone(np.where(images["sound"], proposal.groups, NO_GROUP))
        if (groups == NO_GROUP).all() or (proposal.basis == Basis.GUESSED and _adds_nothing(groups, known)):
            continue
        groups, rank, fault = judge.verdict(proposal, groups)
        sizes = np.bincount(groups[groups != NO_GROUP])
        if len(sizes) or proposal.basis != Basis.GUESSED:
            known = joined(known, groups) if len(sizes) else known
            summary = Grouping(
                title=proposal.title,
                groups=len(sizes),
                images=sizes.sum(),
                largest=sizes.max(initial=0),
                likeness=None if rank is None else round(1 - rank, 2),
                basis=fault or _BASES[proposal.basis],
            )
            found.append(Found(summary, groups))
    return found


_BASES = dict.fromkeys(Basis, "its members look alike") | {Basis.STATED: "`group` names it", Basis.NAMED: "its name"}


class _Judge:
    def __init__(self, images: Images, classes: np.ndarray) -> None:
        """`classes` are the labels or, without any, the class of one of each image's boxes."""
        self._images, self._classes = images, classes
        self._likeness = Likeness(images.sketches, classes, np.flatnonzero(images["sound"]))

    def verdict(self, proposal: Proposal, groups: np.ndarray) -> tuple[np.ndarray, float | None, str | None]:
        """The groups that stand, the mean rank of their pairs, and why none does."""
        basis, nothing, images = proposal.basis, np.full(len(groups), NO_GROUP), self._images
        if basis == Basis.STATED:
            return groups, None, None
        labels = self._classes if basis == Basis.GUESSED else np.where(images["has_class"], images["label"], -1)
        # Where each class is one subject, as in face recognition, a class must be on both sides.
        if _whole_classes(groups, labels).sum() >= _RESTATES * images["sound"].sum():
            return nothing, None, "it only restates the label" if labels.max() > 0 else "all images share it"
        if basis == Basis.NAMED or not self._likeness.can_judge(groups):
            return (nothing if basis == Basis.GUESSED else groups), None, None
        if basis == Basis.GUESSED:
            groups = _without_lone(np.where(_whole_classes(groups, labels), NO_GROUP, groups))
            if groups.max() + 1 < _FEWEST_GUESSED:
                return nothing, None, None
        proposed = groups
        for column in ("label", "split"):
            # Names often start again in each class or split.
            first, second = self._pairs(proposal, groups, 16 * _SAMPLED_PAIRS)
            across = np.flatnonzero(images[column][first] != images[column][second])[:_SAMPLED_PAIRS]
            if len(across) and self._likeness.ranks(proposed, first[across], second[across]).mean() > _UNRELATED:
                codes = np.unique(images[column], return_inverse=True)[1]
                groups = _without_lone(np.where(groups == NO_GROUP, NO_GROUP, groups * (codes.max() + 1) + codes))
        ranks = self._likeness.ranks(proposed, *self._pairs(proposal, groups, _SAMPLED_PAIRS))
        rank, count = float(ranks.mean()) if len(ranks) else None, groups.max() + 1
        # Few pairs may be alike by chance: this is about 2.5 standard errors of their mean.
        beyond_chance = max(0.5 - 0.7 / np.sqrt(max((groups != NO_GROUP).sum() - count, 1)), _SURE)
        if rank is None or rank > min(beyond_chance, _GUESSED if basis == Basis.GUESSED else _USUAL):
            return nothing, rank, "its members look no more alike than others of their class"
        if basis == Basis.PAIRWISE:
            first, second = _neighbours(groups, proposal.times)
            is_linked = self._likeness.ranks(proposed, first, second) <= _LINKED
            groups = joined(nothing, pairs=[(first[is_linked], second[is_linked])])
        elif basis == Basis.GUESSED:
            first, second = fellows(groups, np.flatnonzero(groups != NO_GROUP), _PAIRS_OF_A_GUESS * count, True)
            excess = np.bincount(groups[first], self._likeness.ranks(proposed, first, second) - _UNRELATED, count)
            groups = _without_lone(np.where(excess[groups] < 0, groups, NO_GROUP))
        return groups, rank, None

    def _pairs(self, proposal: Proposal, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """A sample of the pairs that the grouping says are alike."""
        if proposal.times is None:
            return fellows(groups, np.flatnonzero(groups != NO_GROUP), count, by_group=True)
        first, second = _neighbours(groups, proposal.times)
        chosen = np.random.default_rng(0).permutation(len(first))[:count]
        return first[chosen], second[chosen]


def _neighbours(groups: np.ndarray, times: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each member with the next few of its group, in time or else in source order."""
    rows = np.flatnonzero(groups != NO_GROUP)
    rows = rows[np.lexsort((rows if times is None else times[rows], groups[rows]))]
    reach = _NEIGHBOURS_OF_A_VERSION if times is None else _NEIGHBOURS_IN_A_BURST
    later = np.arange(len(rows))[:, None] + np.arange(1, reach + 1)
    at, step = np.nonzero(np.append(groups[rows], np.full(reach, NO_GROUP))[later] == groups[rows, None])
    return rows[at], rows[later[at, step]]


def _whole_classes(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which images are in a group that holds nearly all of their class."""
    _, cell, sizes = np.unique((groups + 1) * (labels.max() + 2) + labels + 1, return_inverse=True, return_counts=True)
    are_whole: np.ndarray = (groups != NO_GROUP) & (sizes[cell] >= _RESTATES * np.bincount(labels + 1)[labels + 1])
    return are_whole


def _without_lone(groups: np.ndarray) -> np.ndarray:
    """Numbered from 0 with no gap."""
    rows, numbered = np.flatnonzero(groups != NO_GROUP), np.full(len(groups), NO_GROUP)
    _, places, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    numbered[rows] = np.where(sizes > 1, np.cumsum(sizes > 1) - 1, NO_GROUP)[places]
    return numbered


def _adds_nothing(groups: np.ndarray, known: np.ndarray) -> bool:
    return bool((known[groups != NO_GROUP] != NO_GROUP).all() and (joined(known, groups) == known).all())


def _findings(found: list[Found], is_one_clip: bool) -> Iterator[Finding]:
    if used := [each for each in found if each.summary.groups]:
        groups = joined(*(each.groups for each in used))
        count = int((groups != NO_GROUP).sum())
        yield Finding(
            "grouped",
            "info",
            count,
            f"{count:,} images are in {counted(int(groups.max()) + 1, 'group')}, "
            f"by {listed(each.summary.title for each in used)}.",
            "`holdout`, `resplit` and `folds` keep each group whole. If these are no groups, set `group` to the "
            "right column or pattern, or to none.",
        )
    if is_one_clip:
        yield Finding(
            "one_clip",
            "warn",
            1,
            "By their names, the images are frames of one video, so a score on some of them says little of another.",
            "Evaluate on frames of other videos.",
        )
