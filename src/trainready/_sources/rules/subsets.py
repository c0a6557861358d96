"""The rule for subsets: several versions of a dataset side by side, which must not be merged."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from posixpath import splitext

from trainready._findings import Choice, read_as
from trainready._settings.source import SourceSettings
from trainready._sources.annotations.yolo_config import read_configs
from trainready._sources.card import read_card
from trainready._sources.model import NoMatch
from trainready._sources.rules.leftovers import Leftover, split_globs
from trainready._sources.rules.places import Parts, have_same_names, is_filler, places_of
from trainready._sources.rules.shard_files import choose_subset
from trainready._sources.splits import STANDARD, match_globs
from trainready._sources.tree import ImageTree
from trainready._sources.vocabulary import is_part
from trainready._text.phrases import listed


def other_subsets(tree: ImageTree, settings: SourceSettings) -> Iterator[Leftover]:
    if (
        settings.layout
        or split_globs(settings)
        or (settings.read_as.get("subsets") == "joined" and not settings.subset)
    ):
        return
    card = read_card(tree.listing)
    declared = {name: found for name, globs in card.subsets.items() if (found := match_globs(tree.names, globs))}
    if len(declared) > 1 or (settings.subset in declared):
        chosen = choose_subset(list(declared), settings.subset, card.default_subset)
        subsets, others, is_other = list(declared), [], ~tree.among(declared[chosen])
    elif not settings.subset and _are_splits_declared(tree, declared):
        return
    elif subsets := _in_folders(tree):
        joined = Choice("these folders are classes, or belong together", (read_as("subsets", "joined"), "subset="))
        chosen = choose_subset(subsets, settings.subset, ways_out=[joined])
        others = [name for name in subsets if name not in (chosen, ".") and not chosen.startswith(f"{name}/")]
        is_other = tree.under(*others) | ~tree.under("" if chosen == "." else chosen)
    elif settings.subset:
        raise NoMatch("subset", f"{tree.listing.root} has no subsets. Leave it unset, or point data at a subfolder.")
    else:
        return
    remedy = f"Set subset to read another: {listed(name for name in subsets if name != chosen)}."
    yield Leftover(is_other, f"not in subset {chosen}", remedy, tuple(others), subset=chosen)


def _are_splits_declared(tree: ImageTree, in_card: Mapping[str, Mapping[str, list[str]]]) -> bool:
    """Folders that a card or a yaml gives to splits are no subsets, however alike they are."""
    is_in_card = any(split for files in in_card.values() for splits in files.values() for split in splits)
    return is_in_card or any(len(config.splits) > 1 for config in read_configs(tree.listing)[0])


def _in_folders(tree: ImageTree) -> list[str]:
    """Folders that each hold a version of the same splits or classes. `.` is the rest."""
    places = places_of(tree).values()
    if any(place.split for place in places):
        homes: dict[Parts, set[str | None]] = defaultdict(set)
        for place in places:
            if place.split in STANDARD and not all(map(is_filler, place.below)):
                homes[place.above].add(place.split)
        are_parts = all(above and is_part(above[-1]) and "fold" not in above[-1].lower() for above in homes)
        overlap = sum(map(len, homes.values())) > len(set().union(*homes.values()))
        return ["/".join(above) or "." for above in homes] if overlap and not are_parts else []
    shared = tuple(os.path.commonprefix([list(place.below) for place in places if place.below]))
    inside: dict[str, set[str]] = defaultdict(set)
    for place in places:
        if rest := place.below[len(shared) :]:
            inside[rest[0]].update(rest[1:][-1:])
    for top, names in inside.items():
        if len(names & inside.keys() - {top}) >= max(2, len(names) / 2):
            return [".", "/".join([*shared, top])]
    tops = ["/".join([*shared, top]) for top in inside]
    is_crossed = len(tops) > 1 and have_same_names(inside.values()) and not all(map(is_part, inside))
    # A few renderings hold many classes. Many folders that each hold the same few are rather the classes.
    is_crossed = is_crossed and len(tops) <= max(3, *map(len, inside.values()))
    return tops if is_crossed and _share_file_names(tree, tops) else []


def _share_file_names(tree: ImageTree, tops: Iterable[str]) -> bool:
    """Whether two of these folders have mostly the same names of files in the same subfolders."""
    seen: set[int] = set()
    for top in tops:
        own = {hash(splitext(name)[0].removeprefix(top)) for name in tree.named(tree.under(top))}
        if 2 * len(own & seen) > len(own):
            return True
        seen |= own
    return False
