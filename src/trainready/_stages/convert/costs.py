"""Stops the conversion where its drops would cost too much, and works out the ways out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainready._findings import Choice, Finding
from trainready._settings import Settings
from trainready._settings.assignments import as_assignment
from trainready._stages.convert.drops import LEAKS_IN
from trainready._stages.convert.fates import BY_CLASS_MAP, BY_EDIT, TRAIN, Fates
from trainready._text.phrases import counted, listed

_LEAKS = (*LEAKS_IN, "in_reference")
_MOST_LOST = 0.25
# A few are mistakes, however small the dataset. Many suggest a row for each of an image's labels.
_MANY_CONFLICTS = 20
_NAMED = 20


class Classes(NamedTuple):
    """Those of the images, or those of the objects."""

    names: Sequence[str]
    source_names: Sequence[str]
    """Before `class_map`."""
    counts_in: Callable[[np.ndarray], np.ndarray]
    """How often each class occurs in the chosen images."""


class _Cost(NamedTuple):
    train: int
    """The images that train has before any flag takes one."""
    excessive: dict[str, int]
    """How many images go for each flag that takes too many, and that `drop` does not name."""
    emptied: list[str]
    causes: list[str]
    """The flags that take the images of those classes."""
    leaves_something: bool
    """Whether train keeps an image, and a class of each kind."""


def costly_drops(
    fates: Fates,
    kinds: Sequence[Classes],
    settings: Settings,
    decide: Callable[[Collection[str]], Fates],
    cut_anew: Callable[[], tuple[tuple[str, ...], Fates] | None] = lambda: None,
) -> list[Finding]:
    """`decide` gives the fates that another value of `keep` leads to, so that no way out ends in another stop.

    `cut_anew` gives the settings that draw new splits, if there are any to draw, and the fates that those lead to.
    """
    cost = _cost(fates, kinds, settings.drop)
    if not (cost.excessive or cost.emptied):
        return []
    train, choices = fates.splits[TRAIN], []
    if not LEAKS_IN.keys().isdisjoint([*cost.excessive, *cost.causes]) and (anew := cut_anew()):
        assignments, resplit = anew
        left = _cost(resplit, kinds, settings.drop)
        if resplit.is_held_out.any() and not (left.excessive or left.emptied):
            choices.append(Choice("the data may be split again, with each group on one side", assignments))
    if cost.leaves_something and (removal := _removal(cost.emptied, kinds, settings.class_map or {})) is not None:
        meanings = [f"you can do without {listed(cost.emptied, 3)}, in every split"] * bool(cost.emptied)
        meanings += [f"{train} may lose its images with {_flags(cost.excessive)}"] * bool(cost.excessive)
        words = [as_assignment("class_map", removal)] * bool(cost.emptied)
        words += [as_assignment("drop", [*settings.drop, *cost.excessive])] * bool(cost.excessive)
        choices.append(Choice(", and ".join(meanings), tuple(words)))
    kept, left = list[str](), cost
    # An image that one flag lets stay may have another.
    while more := left.causes or list(left.excessive):
        kept += more
        left = _cost(decide([*settings.keep, *kept]), kinds, settings.drop)
    caveat = ", though that inflates the scores" * any(flag in _LEAKS for flag in kept)
    meaning = f"{train} is to keep its images with {_flags(kept)}{caveat}"
    choices.append(Choice(meaning, (as_assignment("keep", [*settings.keep, *kept]),)))

    lost, are_leaks = sum(cost.excessive.values()), not cost.excessive.keys().isdisjoint(_LEAKS)
    excess = (
        f"Dropping the images with {_flags(cost.excessive)} would take {lost:,} of the {cost.train:,} in {train}, "
        "which is over a quarter."
    )
    remedy = "The report shows those images. An edits file can also settle them one by one, in any split."
    if not cost.emptied:
        name = "too_many_leaks" if are_leaks else "too_many_conflicts"
        return [Finding(name, "fail", lost, excess, remedy, choices=tuple(choices), stops=True)]
    message = (
        f"Dropping the images with {_flags(cost.causes)} would leave {train} with none of "
        f"{counted(len(cost.emptied), 'class', 'classes')}: {listed(cost.emptied)}.{f' {excess}' * bool(lost)}"
    )
    examples = tuple(cost.emptied[:_NAMED])
    return [Finding("class_emptied", "fail", len(cost.emptied), message, remedy, examples, tuple(choices), stops=True)]


def _flags(names: Collection[str]) -> str:
    return listed(f"`{name}`" for name in names)


def _cost(fates: Fates, kinds: Sequence[Classes], drop: Collection[str]) -> _Cost:
    before = ((fates.split == TRAIN) | fates.is_held_out) & fates.is_valid & ~fates.dropped_for(BY_EDIT, BY_CLASS_MAP)
    after = before & fates.is_kept
    excessive, most = dict[str, int](), _MOST_LOST * before.sum()
    for flags, limit in ((_LEAKS, most), (("label_conflict",), max(most, _MANY_CONFLICTS))):
        taken = {flag: count for flag in flags if flag not in drop and (count := int(fates.dropped_for(flag).sum()))}
        excessive |= taken if sum(taken.values()) > limit else {}
    emptied, causes, leaves_something = [], dict[str, None](), bool(after.any())
    for kind in kinds:
        is_emptied = (kind.counts_in(before) > 0) & (kind.counts_in(after) == 0)
        if is_emptied.any():
            emptied += [kind.names[label] for label in np.flatnonzero(is_emptied).tolist()]
            causes |= {
                flag: None
                for flag in fates.reasons
                if kind.counts_in(before & fates.dropped_for(flag))[is_emptied].any()
            }
            leaves_something &= bool(kind.counts_in(after).any())
    return _Cost(int(before.sum()), excessive, list(dict.fromkeys(emptied)), list(causes), leaves_something)


def _removal(
    names: Collection[str], kinds: Sequence[Classes], class_map: Mapping[str, str | None]
) -> dict[str, str | None] | None:
    """`class_map` with these classes removed too; None if it can't name one, as where an edit added it."""
    now = {name.strip(): class_map.get(name.strip(), name) for kind in kinds for name in kind.source_names}
    if not set(now.values()).issuperset(names):
        return None
    return {**class_map, **{source: None for source, name in now.items() if name in names}}
