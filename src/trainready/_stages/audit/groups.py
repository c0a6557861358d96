"""Keeps those proposed groupings that the pictures bear out, and words what came of them.

A name proposes, and pixels confirm: `cat_001` is no frame of a clip called `cat`, and two photos may share a name.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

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
_MOST_RANK = {Basis.USUAL: 0.45, Basis.PAIRWISE: 0.38, Basis.GUESSED: 0.2}
"""The highest mean rank of a grouping's pairs, where chance gives 0.5."""
_SURE = 0.1
"""The same where the pairs are too few to rule out chance, or may only be of one kind."""
_UNRELATED = 0.35
"""The mean rank from which some of a grouping's pairs are refuted."""
_TIMES_THE_QUARTILE = 8
_PAIRS_OF_A_CROWD, _LINKED_IN_A_CROWD = 30, 0.01
_SPREAD = 12**-0.5
"""The standard deviation of an unrelated pair's rank."""
_NEIGHBOURS_OF_A_VERSION, _NEIGHBOURS_IN_A_BURST = 6, 2
_PAIRS_OF_A_GUESS = 6
_BASES = {Basis.STATED: "`group` names it", Basis.NAMED: "its name"}


Ranks = Callable[[np.ndarray, np.ndarray], np.ndarray]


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
    del names
    pa.default_memory_pool().release_unused()
    return found, list(_findings(found, is_one_clip))


def borne_out(proposed: Iterable[Proposal], images: Images, boxes: np.ndarray) -> list[Found]:
    """Those that are used, and with no groups those that a reader would expect to be. `boxes` are BOX_RECORDs."""
    judge, found = _Judge(images, boxes), []
    for proposal in proposed:
        groups, rank, fault = judge.verdict(proposal)
        sizes = np.bincount(groups[groups != NO_GROUP])
        if len(sizes) or (fault and proposal.basis != Basis.GUESSED):
            summary = Grouping(
                title=proposal.title,
                groups=len(sizes),
                images=sizes.sum(),
                largest=sizes.max(initial=0),
                likeness=None if rank is None else round(1 - rank, 2),
                basis=fault
                or _BASES.get(proposal.basis, "its members look alike" if rank is not None else "the names"),
            )
            found.append(Found(summary, groups))
            judge.known = joined(judge.known, groups)
    return found


class _Judge:
    def __init__(self, images: Images, boxes: np.ndarray) -> None:
        self._images, self._labels = images, np.where(images["has_class"], images["label"], -1)
        self._classes = self._labels.copy()
        """Without labels, the class of one of an image's boxes stands for its own."""
        if len(boxes) and not images["has_class"].any():
            self._classes[boxes["row"]] = np.maximum(boxes["category"], -1)
        self._likeness = Likeness(images.sketches, self._classes, np.flatnonzero(images["valid"]))
        self._nothing = np.full(len(images), NO_GROUP)
        self.known = self._nothing
        """What earlier proposals have joined, and so can't speak for a later one."""

    def verdict(self, proposal: Proposal) -> tuple[np.ndarray, float | None, str | None]:
        """The groups that stand, the mean rank of their pairs, and why none does, if that is worth saying."""
        is_guess, is_valid = proposal.basis == Basis.GUESSED, self._images["valid"]
        groups = _without_lone(np.where(is_valid, proposal.groups, NO_GROUP))
        if proposal.basis == Basis.STATED or (groups == NO_GROUP).all():
            return groups, None, None
        # Where each class is one subject, as in face recognition, a class must be on both sides.
        restates = _whole_classes(groups, self._classes if is_guess else self._labels)
        if restates.sum() >= _RESTATES * is_valid.sum() and proposal.times is None:
            return (
                self._nothing,
                None,
                "it only restates the label" if self._labels.max() > 0 else "all images share it",
            )
        if is_guess:
            groups = _without_lone(np.where(restates, NO_GROUP, groups))
            if groups.max() + 1 < _FEWEST_GUESSED or not self._likeness.can_judge(groups):
                return self._nothing, None, None
        # A burst is judged link by link, so it may be most of a class.
        proposed = groups if proposal.times is None else self.known
        if proposal.basis == Basis.NAMED or not self._likeness.can_judge(proposed):
            return groups, None, None
        return self._by_likeness(proposal, groups, partial(self._likeness.ranks, proposed))

    def _by_likeness(
        self, proposal: Proposal, groups: np.ndarray, ranks: Ranks
    ) -> tuple[np.ndarray, float | None, str | None]:
        pairs = self._new_pairs(proposal, groups)
        if not pairs.size:
            return self._nothing, None, None
        # A clip may show several classes, but the versions of a photo seldom have several labels.
        across_labels = _SURE if proposal.basis == Basis.PAIRWISE else _UNRELATED
        for values, unrelated in ((self._labels + 1, across_labels), (self._images["split"], _UNRELATED)):
            if _starts_again(pairs, values, unrelated, ranks):
                groups = _without_lone(np.where(groups == NO_GROUP, NO_GROUP, groups * (values.max() + 1) + values))
                pairs = self._new_pairs(proposal, groups)
        most = _SURE if proposal.basis == Basis.GUESSED and proposal.may_be_kinds else _MOST_RANK[proposal.basis]
        rank, is_borne_out = _tested(pairs[:, :_SAMPLED_PAIRS], most, ranks)
        if not is_borne_out and proposal.basis == Basis.USUAL:
            # Tiles, and the frames of a long clip, may resemble only those next to them, and those only a little.
            pairs = self._not_known(_shuffled(_neighbours(groups, reach=1)))
            rank, is_borne_out = _tested(pairs[:, : 4 * _SAMPLED_PAIRS], most, ranks)
        if not is_borne_out:
            return self._nothing, rank, "its members look no more alike than others of their class"
        if proposal.basis == Basis.PAIRWISE:
            reach = _NEIGHBOURS_OF_A_VERSION if proposal.times is None else _NEIGHBOURS_IN_A_BURST
            return _linked(groups, _neighbours(groups, reach, proposal.times), ranks), rank, None
        return _without_unrelated(groups, ranks, proposal.basis == Basis.GUESSED), rank, None

    def _new_pairs(self, proposal: Proposal, groups: np.ndarray) -> np.ndarray:
        """A sample of the pairs that these groups say are alike."""
        if proposal.times is not None:
            return self._not_known(_shuffled(_neighbours(groups, _NEIGHBOURS_IN_A_BURST, proposal.times)))
        rows = np.flatnonzero(groups != NO_GROUP)
        return self._not_known(np.stack(fellows(groups, rows, 16 * _SAMPLED_PAIRS, by_group=True)))

    def _not_known(self, pairs: np.ndarray) -> np.ndarray:
        first, second = self.known[pairs]
        return pairs[:, (first != second) | (first == NO_GROUP)]


def _starts_again(pairs: np.ndarray, values: np.ndarray, unrelated: float, ranks: Ranks) -> bool:
    """Whether the same names are given anew for each of these values, as they often are in each class or split."""
    differ = values[pairs[0]] != values[pairs[1]]
    across, within = (_distinct(pairs[:, side][:, :_SAMPLED_PAIRS]) for side in (differ, ~differ))
    if not across.size or (rank := ranks(*across).mean()) <= unrelated:
        return False
    return not within.size or bool(rank - ranks(*within).mean() > 2 * _SPREAD / np.sqrt(across.shape[1]))


def _tested(pairs: np.ndarray, most: float, ranks: Ranks) -> tuple[float | None, bool]:
    """The pairs' mean rank, and whether it is at most `most` and too low for chance."""
    if not (pairs := _distinct(pairs)).size:
        return None, False
    rank = float(ranks(*pairs).mean())
    return rank, rank <= min(most, max(0.5 - 2.5 * _SPREAD / np.sqrt(pairs.shape[1]), _SURE))


def _distinct(pairs: np.ndarray) -> np.ndarray:
    return np.unique(np.sort(pairs, axis=0), axis=1)


def _shuffled(pairs: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(pairs, axis=1)


def _linked(groups: np.ndarray, pairs: np.ndarray, ranks: Ranks) -> np.ndarray:
    """The parts of each group that its pairs hold together."""
    found = ranks(*pairs)
    # The harsher the augmentation, the less alike true versions may look.
    usual = np.clip(_TIMES_THE_QUARTILE * np.percentile(found, 75), _SURE, 0.5)
    # Among many photos that are all called `image`, chance alone would link most.
    is_crowd = (_means(groups, pairs[0], found) > _UNRELATED) & (np.bincount(groups[pairs[0]]) >= _PAIRS_OF_A_CROWD)
    limits = np.where(is_crowd, _LINKED_IN_A_CROWD, usual)
    first, second = pairs[:, found <= limits[groups[pairs[0]]]]
    return joined(np.full(len(groups), NO_GROUP), pairs=[(first, second)])


def _without_unrelated(groups: np.ndarray, ranks: Ranks, is_guess: bool) -> np.ndarray:
    """A guessed group has to show that it is one, and any other stands until it is refuted."""
    rows = np.flatnonzero(groups != NO_GROUP)
    sizes = np.bincount(groups[rows])
    # A large group that is none would do the most harm, so it gets the most pairs.
    of_each = fellows(groups, rows, _PAIRS_OF_A_GUESS * len(sizes) * is_guess, by_group=True)
    first, second = np.hstack([fellows(groups, rows, _SAMPLED_PAIRS), of_each])
    error = _SPREAD / np.sqrt(np.minimum(np.bincount(groups[first], minlength=len(sizes)), sizes - 1).clip(1))
    limits = _UNRELATED - error / 2 if is_guess else np.maximum(_UNRELATED + 3 * error, _MOST_RANK[Basis.USUAL])
    stands = _means(groups, first, ranks(first, second)) < limits
    return _without_lone(np.where(stands[groups], groups, NO_GROUP))


def _means(groups: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each group, of the values that its `rows` have; 0 for none."""
    count = groups.max() + 1
    means: np.ndarray = np.bincount(groups[rows], values, count) / np.bincount(groups[rows], None, count).clip(1)
    return means


def _neighbours(groups: np.ndarray, reach: int, times: np.ndarray | None = None) -> np.ndarray:
    """Each member with the next few of its group, in time or else in source order."""
    rows = np.flatnonzero(groups != NO_GROUP)
    rows = rows[np.lexsort((rows if times is None else times[rows], groups[rows]))]
    later = np.arange(len(rows))[:, None] + np.arange(1, reach + 1)
    at, step = np.nonzero(np.append(groups[rows], np.full(reach, NO_GROUP))[later] == groups[rows, None])
    return np.stack([rows[at], rows[later[at, step]]])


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
            "`holdout`, `resplit` and `folds` keep each group whole. If these groups are wrong, set `group` to the "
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
