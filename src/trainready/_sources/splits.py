"""Guesses splits from the whole words of folder and file names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from trainready._sources.listing import natural_key

STANDARD = ("train", "validation", "test")
_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_NOT_NAMES = frozenset({"data", "dataset", "part", "shard", "chunk", "file", "batch", "images", "output"})
_WORD = re.compile(r"[^\W\d_]+")
_RUN_TOGETHER = re.compile(
    r"(?<=[Tt]rain)(?=[A-Z]|val|set|data|images|annot)|(?<=[Tt]est)(?=[A-Z]|set|data|images|annot)"
    r"|(?<=[Vv]al)(?=[A-Z]|set|data|images|annot)|(?:(?<=ing)|(?<=alid)|(?<=ation))(?=[A-Z]|set|data)"
    r"|(?<=[A-Za-z])(?=Train|Test|Val)|(?<=[A-Z]{2})(?=train|test)"
)
_CONVERTED_FILE = re.compile(r"\d{4}\.parquet")
_CONVERTED_FOLDER = re.compile(r"(?:partial-)?([\w.]+)(?:-part\d+)?")
SHARD = re.compile(r"(?P<prefix>.*?)[-_.]?(?P<index>\d+)[-_]of[-_](?P<total>\d+)", re.IGNORECASE)


class Guess(NamedTuple):
    split: str | None
    subset: str
    """The folders above whatever named the split."""


def canonical(name: str) -> str:
    """A split's name as we store it: standard where it is an alias, and safe as a folder and for `datasets`."""
    safe = _ALIASES.get(name.lower()) or re.sub(r"[^\w.]+|\.{2,}", "_", name).strip("._")[:80] or "unnamed"
    return f"{safe}_data" if safe.lower() == "all" else safe


def split_order(split: str) -> tuple[int, bytes]:
    return STANDARD.index(split) if split in STANDARD else len(STANDARD), natural_key(split)


def split_in_words(text: str) -> str | None:
    """The split that whole words of `text` name. `train_val` is a split of its own."""
    named = list(dict.fromkeys(_ALIASES[word] for word in _WORD.findall(text.lower()) if word in _ALIASES))
    return "_".join(named) or None


def split_in_name(name: str) -> str | None:
    """The same for a folder, a list or a value, whose words may be run together: `TrainImages`, `testset`."""
    return split_in_words(_spaced(name))


def without_split(name: str) -> str:
    """What is left of a name without the words for splits: `cats` of `train_cats`."""
    return _WORD.sub(lambda word: "" if word[0].lower() in _ALIASES else word[0], _spaced(name)).strip("-_. ")


def name_splits(names: Iterable[str]) -> dict[str, str]:
    """The stored name of each split. Of two that would get the same, as `dev` and `validation`, one keeps its own."""
    words = list(_ALIASES)
    spellings: dict[str, str] = {}
    stored = {}
    for name in sorted(set(names), key=lambda n: (words.index(n.lower()) if n.lower() in words else len(words), n)):
        is_first = spellings.setdefault(canonical(name), name.lower()) == name.lower()
        stored[name] = canonical(name) if is_first or name.lower() not in words else name.lower()
    return stored


def _spaced(name: str) -> str:
    return _RUN_TOGETHER.sub("_", name)


def partitions(name: str) -> dict[str, str | None]:
    """The `key=value` folders of a path, as Spark and Dask write them."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def guess_splits(names: Sequence[str]) -> dict[str, Guess]:
    """A split for each parquet file, or None for all of them when no name gives one."""
    guesses = {name: _guess(name) for name in names}
    if not any(guess.split for guess in guesses.values()):
        return guesses
    _keep_aliases_apart(guesses)
    # Beside files that name their split, a file that names none is not train: it is a split of its own.
    homes = sorted({guess.subset for guess in guesses.values() if guess.split}, key=len, reverse=True)
    for name, guess in guesses.items():
        if guess.split is None:
            home = next((home for home in homes if not home or name.startswith(f"{home}/")), guess.subset)
            first = name.removeprefix(f"{home}/").split("/")[0]
            guesses[name] = Guess(canonical(re.sub(r"[-_.\d]*(\.parq(uet)?|\.pq)$", "", first, flags=re.I)), home)
    return guesses


def _keep_aliases_apart(guesses: dict[str, Guess]) -> None:
    """Files named `dev` beside files named `validation` are another split."""
    words: dict[str, dict[str, str]] = defaultdict(dict)
    for name, guess in guesses.items():
        spelled = (word for word in _WORD.findall(name.removeprefix(guess.subset).lower()) if word in _ALIASES)
        if word := next((word for word in spelled if _ALIASES[word] == guess.split), None):
            words[guess.subset][name] = word
    for subset, by_file in words.items():
        stored = name_splits(by_file.values())
        guesses.update({name: Guess(stored[word], subset) for name, word in by_file.items()})


def _guess(name: str) -> Guess:
    *parents, leaf = name.split("/")
    folders = [folder for folder in parents if "=" not in folder[1:]]
    for key, value in partitions(name).items():
        if key.lower() in ("split", "set") and value:
            return Guess(canonical(value), "/".join(folders))
    converted = _CONVERTED_FOLDER.fullmatch(folders[-1]) if folders and _CONVERTED_FILE.fullmatch(leaf) else None
    if converted and (split_in_words(folders[-1]) or (len(folders) > 1 and not split_in_words(folders[-2]))):
        return Guess(canonical(converted[1]), "/".join(folders[:-1]))
    for depth, folder in enumerate(folders):
        if folder.lower() in _ALIASES:
            return Guess(canonical(folder), "/".join(folders[:depth]))
    shard = SHARD.match(leaf)
    own_name = shard["prefix"] if shard and re.fullmatch(r"[^\W\d][\w.]*", shard["prefix"]) else None
    if split := split_in_words(leaf):
        return Guess(canonical(own_name) if own_name else split, "/".join(folders))
    for depth, folder in reversed(list(enumerate(folders))):
        if split := split_in_words(folder):
            return Guess(split, "/".join(folders[:depth]))
    is_custom = own_name and own_name.lower() not in _NOT_NAMES
    return Guess(canonical(own_name) if own_name and is_custom else None, "/".join(folders))


def match_globs(names: Iterable[str], globs: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """For each file that matches, the splits whose globs it matches. A folder matches all that is in it."""
    matched = defaultdict(list)
    for name in names:
        for split, patterns in globs.items():
            if any(_matches(name, pattern.removeprefix("./").rstrip("/")) for pattern in patterns):
                matched[name].append(split)
    return dict(matched)


def _matches(name: str, pattern: str) -> bool:
    return f"{name}/".startswith(f"{pattern}/") or _parts_match(name.split("/"), pattern.split("/"))


def _parts_match(parts: list[str], patterns: list[str]) -> bool:
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(_parts_match(parts[skip:], patterns[1:]) for skip in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], patterns[0]) and _parts_match(parts[1:], patterns[1:])
