"""Decides which files of rows belong to the dataset, and to which split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainready._errors import DataError
from trainready._findings import Choice, Finding, Severity
from trainready._settings.assignments import as_assignment
from trainready._settings.source import SourceSettings
from trainready._sources.accounting import ignored
from trainready._sources.card import Card
from trainready._sources.model import NoMatch
from trainready._sources.rules.resolver import refusal
from trainready._sources.rules.shard_names import SHARD, guess_splits
from trainready._sources.splits import canonical, match_globs, name_splits, split_in_words
from trainready._text.phrases import counted, listed


@dataclass
class Selection:
    splits: dict[str, str]
    """The split of each chosen file."""
    subset: str | None = None
    notes: list[Finding] = field(default_factory=list)
    origin: str = "its file's name"
    """Where the splits came from."""


def select_files(names: Sequence[str], card: Card, settings: SourceSettings, root_name: str) -> Selection:
    if settings.splits and settings.subset:
        raise DataError("subset: splits says which files are read, so subset can't apply. Set only one of them.")
    if settings.splits:
        return select_by_setting(names, settings.splits)
    bookkeeping = [name for name in names if _is_bookkeeping(name)]
    names = [name for name in names if not _is_bookkeeping(name)]
    declared = _subsets_in_card(names, card)
    subsets = declared or _subsets_in_folders(names, root_name)
    chosen = choose_subset(list(subsets), settings.subset, card.default_subset)
    selection = Selection(subsets[chosen], chosen or None, list(card.notes))
    if declared:
        selection.origin = "README.md"
    elif not any(guess.split for guess in guess_splits(list(selection.splits)).values()):
        selection.origin = "no file's name gives a split"
    in_a_subset = {name for files in subsets.values() for name in files}
    elsewhere = [name for name in names if name in in_a_subset and name not in selection.splits]
    undeclared = [name for name in names if name not in in_a_subset]
    others = listed(name for name in subsets if name != chosen)
    selection.notes += [
        *ignored(bookkeeping, "hidden or temporary", "If they are data, name them in the splits setting.", "info"),
        *ignored(elsewhere, f"not in subset {chosen}", f"Set subset to read another: {others}.", "info"),
        *ignored(undeclared, "README.md puts them in no split", "If they are data, name them in the splits setting."),
    ]
    if partial := [name for name in selection.splits if any(f.startswith("partial-") for f in name.split("/")[:-1])]:
        folders = listed(dict.fromkeys(name.rpartition("/")[0] for name in partial))
        message = f"{folders} is a partial conversion: the Hub converts only the first 5 GB of a large dataset."
        remedy = "Download the repository's own files to get all of it."
        selection.notes.append(Finding("partial_conversion", "warn", len(partial), message, remedy))
    return selection


def select_by_setting(names: Sequence[str], globs: Mapping[str, Sequence[str]]) -> Selection:
    matched = match_globs(names, globs)
    for split, patterns in globs.items():
        if not any(split in splits for splits in matched.values()):
            cause = (
                f"no file matches {listed(patterns)} for {split}. "
                f"Patterns are relative to data, whose files are {listed(names, 3)}."
            )
            raise DataError(f"splits: {cause}") if matched else NoMatch("splits", cause)
    for name, splits in matched.items():
        if len(splits) > 1:
            raise DataError(f"splits: {name} matches {listed(splits)}. Narrow the patterns so that it matches one.")
    rest = [name for name in names if name not in matched]
    notes = ignored(rest, "they match no pattern in splits", "Add a pattern if they are data.", "info")
    stored = name_splits(globs)
    return Selection(
        {name: stored[splits[0]] for name, splits in matched.items()}, notes=notes, origin="the splits setting"
    )


def check_shard_series(names: Sequence[str], is_whole_folder: bool) -> tuple[list[str], list[Finding]]:
    """Problems and notes from names such as `train-00001-of-00004`."""
    series: dict[str, dict[int, list[tuple[int, str]]]] = defaultdict(lambda: defaultdict(list))
    for name in names:
        folder, slash, leaf = name.rpartition("/")
        if shard := SHARD.match(leaf):
            series[folder + slash + shard["prefix"]][int(shard["total"])].append((int(shard["index"]), name))
    problems, notes = [], []
    for prefix, totals in series.items():
        total, shards = next(iter(totals.items()))
        first_with_index = dict(reversed(shards))
        clashing = [members[0][1] for members in totals.values()] if len(totals) > 1 else []
        for index, name in shards:
            if not clashing and first_with_index[index] != name:
                clashing = [first_with_index[index], name]
        if clashing:
            problems.append(
                f"{listed(clashing)} come from different downloads, so rows would be read twice. "
                "Move the older set away, or set data to a glob that matches one."
            )
            continue
        start = 1 if total in first_with_index and 0 not in first_with_index else 0
        absent = [
            f"{prefix}-{index:05d}-of-{total:05d}"
            for index in range(start, start + min(total, 100_000))
            if index not in first_with_index
        ]
        if absent:
            message = f"{len(absent):,} of {counted(total, 'shard')} absent: {listed(absent, 3)}."
            remedy = "Download the rest, unless you meant to use a part of the dataset."
            severity: Severity = "warn" if is_whole_folder else "info"
            notes.append(Finding("missing_shards", severity, len(absent), message, remedy, tuple(absent[:10])))
    return problems, notes


def _is_bookkeeping(name: str) -> bool:
    *folders, leaf = name.split("/")
    return leaf.startswith(".") or any(folder in ("_temporary", "_delta_log") for folder in folders)


def _subsets_in_card(names: Sequence[str], card: Card) -> dict[str, dict[str, str]]:
    subsets = {}
    for subset, globs in card.subsets.items():
        matched = match_globs(names, globs)
        guesses = guess_splits([name for name, splits in matched.items() if not splits[0]])
        if matched:
            stored = name_splits(split for split in globs if split)
            subsets[subset] = {
                name: stored.get(min(splits, key=lambda split: canonical(split) == "train"))
                or guesses[name].split
                or "train"
                for name, splits in matched.items()
            }
    return subsets


def _subsets_in_folders(names: Sequence[str], root_name: str) -> dict[str, dict[str, str]]:
    guesses = guess_splits(names)
    # Only a folder called just "test" names its split: "test_run" says nothing about the files in it.
    fallback = canonical(root_name) if root_name.isalpha() and split_in_words(root_name) else "train"
    by_folder: dict[str, dict[str, str]] = defaultdict(dict)
    for name, guess in guesses.items():
        by_folder[guess.subset][name] = guess.split or fallback
    named = {(guess.subset, guess.split) for guess in guesses.values() if guess.split}
    if len(named) > len({split for _, split in named}):
        return {folder or ".": files for folder, files in by_folder.items()}
    only = next(iter(by_folder)) if len(by_folder) == 1 else ""
    return {only if only != "data" else "": {name: guess.split or fallback for name, guess in guesses.items()}}


def choose_subset(
    subsets: Sequence[str], wanted: str | None, marked: str | None = None, ways_out: Sequence[Choice] = ()
) -> str:
    """The subset that the user wants, the only one, or the one that is marked or named as the default."""
    names = listed(subsets, 30)
    if wanted is not None:
        matches = [name for name in subsets if wanted == (name or "default")] or [
            name for name in subsets if wanted in name.split("/")
        ]
        if len(matches) == 1:
            return matches[0]
        choice = f"The subsets are {names}." if names else "The dataset has no subsets, so leave it unset."
        raise NoMatch("subset", f"there is no {wanted!r}. {choice}")
    if len(subsets) == 1:
        return next(iter(subsets))
    for default in (marked or "default", "default"):
        if default in subsets:
            return default
    choices = [
        Choice(f"you mean {'the top folder' if n == '.' else n}", (as_assignment("subset", n),)) for n in subsets[:10]
    ]
    raise refusal(f"The dataset has {len(subsets)} subsets, which must not be merged: {names}.", [*choices, *ways_out])
