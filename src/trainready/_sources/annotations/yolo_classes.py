"""Finds the list of classes that belongs to each folder of YOLO's label files."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from trainready._findings import doubt
from trainready._sources.annotations.collector import MOST_BYTES, Collector, cause
from trainready._sources.annotations.matching import split_of
from trainready._sources.annotations.yolo_config import YoloConfig, read_configs
from trainready._sources.listing import extension
from trainready._sources.vocabulary import IMAGE_WORDS

_LISTS = frozenset({"classes.txt", "_darknet.labels", "labels.txt", "label_list.txt", "class_names.txt", "names.txt"})


def is_class_list(name: str) -> bool:
    return posixpath.basename(name).lower() in _LISTS or extension(name) == ".names"


def lists_by_folder(collector: Collector, folders: Sequence[str]) -> dict[str, list[YoloConfig]]:
    """For each folder, the lists that have the best claim to it. YAML files come first."""
    # A damaged YAML file is reported by whoever reads the splits in it.
    configs = [each for each in read_configs(collector.listing)[0] if each.names or each.kpt_shape or each.task]
    lists = [*configs, *_text_lists(collector)]
    by_home, by_entry = defaultdict(list), defaultdict(list)
    yamls = {each.file for each in configs}
    for each in lists:
        by_home[posixpath.dirname(each.file)].append(each)
        for path in declared_folders(each):
            by_entry[path].append(each)
    namings = {
        folder: next((by_entry[key] for each in ancestors(folder) if (key := without_role(each)) in by_entry), [])
        for folder in folders
    }
    unplaced = yamls - {each.file for naming in namings.values() for each in naming}
    found = {}
    for folder, naming in namings.items():
        nearest, *further = [by_home[each] for each in ancestors(folder) if each in by_home] or [[]]
        if nearest and yamls.isdisjoint(each.file for each in nearest):
            # A list that a labelling tool left among the labels may be older than the YAML file that a trainer reads.
            nearest = (naming or [each for home in further for each in home if each.file in unplaced][:1]) + nearest
        # Of two YAML files side by side, each speaks for the folders that it names.
        is_named = any(each in naming for each in nearest)
        found[folder] = [each for each in nearest if each in naming or not (is_named and each.splits)] or naming
    # labelImg leaves its list in one split's folder, and a project may keep its list in a folder apart.
    by_sibling: dict[tuple[str, str], list[YoloConfig]] = defaultdict(list)
    for folder, own in found.items():
        for kin in _kin(folder):
            by_sibling[kin] += own
    used = {each.file for own in found.values() for each in own}
    spare = [each for each in lists if each.file not in used]
    return {
        folder: own or list({each.file: each for kin in _kin(folder) for each in by_sibling[kin]}.values()) or spare
        for folder, own in found.items()
    }


def _text_lists(collector: Collector) -> Iterator[YoloConfig]:
    for entry in collector.listing.others.with_extension({".txt", ".names", ".labels"}):
        if not is_class_list(entry.name) or entry.size > MOST_BYTES:
            continue
        try:
            with collector.listing.open(entry.name) as file:
                lines = [line.strip() for line in file.read().decode("utf-8-sig").splitlines()]
        except (OSError, UnicodeDecodeError) as error:
            message = f"{entry.name} names the classes, and can't be read: {cause(error)}."
            collector.findings.append(doubt(message, "Fix the file.", examples=[entry.name]))
            continue
        # A class may be called `#` or `#1`.
        lines = [line for line in lines if not _is_comment(line)]
        if not (names := [line for line in lines if line]):
            continue
        yield (found := YoloConfig(entry.name, _without_ids(names)))
        # Some tools give a blank line an id, and others skip it. One after every name is only the file's line ending.
        steps = {b - a for a, b in pairwise(place for place, line in enumerate(lines) if line)}
        if len(steps) > 1 and found.names == tuple(names):
            message = f"{entry.name} has a blank line among its classes, which may or may not take an id."
            collector.findings.append(doubt(message, "Delete that line, or put a name on it.", examples=[entry.name]))


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "//")) and len(line) > 1 and not line[1].isdigit()


def _without_ids(lines: Sequence[str]) -> tuple[str, ...]:
    """`0 cat` and `0: cat` name the class 0."""
    parts = [line.replace(":", " ", 1).split(None, 1) for line in lines]
    is_numbered = all(len(pair) == 2 and pair[0] == str(number) for number, pair in enumerate(parts))
    return tuple(name for _, name in parts) if is_numbered else tuple(lines)


def declared_folders(config: YoloConfig) -> set[str]:
    entries = [entry.replace("\\", "/").lstrip("./") for listed in config.splits.values() for entry in listed]
    home, path = posixpath.dirname(config.file), (config.path or "").replace("\\", "/").rstrip("/")
    roots = {home, posixpath.join(home, path), posixpath.join(home, posixpath.basename(path)), posixpath.basename(path)}
    return {without_role(posixpath.normpath(posixpath.join(root, entry))) for root in roots for entry in entries}


def without_role(folder: str) -> str:
    """The same for a folder of images and for that of their labels."""
    return "/".join(word for word in folder.split("/") if word.lower() not in {"labels", ".", *IMAGE_WORDS})


def ancestors(folder: str) -> list[str]:
    words = folder.split("/") if folder else []
    return ["/".join(words[:end]) for end in range(len(words), -1, -1)]


def _kin(folder: str) -> list[tuple[str, str]]:
    """Keys that it shares with the other splits' folders, and with its siblings in a folder of labels."""
    parent = posixpath.dirname(folder)
    without_split = "/".join("*" if split_of(word) else word for word in folder.split("/"))
    return [("split", without_split), *([("sibling", parent)] if "labels" in parent.lower().split("/") else [])]
