"""The rule for the split and the subset of a file of rows, from its path."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from trainready._sources.splits import canonical, name_splits, partitions, split_in_words
from trainready._sources.vocabulary import NO_SPLIT_NAMES, SPLIT_WORDS, words_in

_CONVERTED_FILE = re.compile(r"\d{4}\.parquet")
_CONVERTED_FOLDER = re.compile(r"(?:partial-)?([\w.]+)(?:-part\d+)?")
SHARD = re.compile(r"(?P<prefix>.*?)[-_.]?(?P<index>\d+)[-_]of[-_](?P<total>\d+)", re.IGNORECASE)


class Guess(NamedTuple):
    split: str | None
    subset: str
    """The folders above whatever named the split."""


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
        spelled = (word for word in words_in(name.removeprefix(guess.subset).lower()) if word in SPLIT_WORDS)
        if word := next((word for word in spelled if SPLIT_WORDS[word] == guess.split), None):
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
        if folder.lower() in SPLIT_WORDS:
            return Guess(canonical(folder), "/".join(folders[:depth]))
    shard = SHARD.match(leaf)
    own_name = shard["prefix"] if shard and re.fullmatch(r"[^\W\d][\w.]*", shard["prefix"]) else None
    if split := split_in_words(leaf):
        return Guess(canonical(own_name) if own_name else split, "/".join(folders))
    for depth, folder in reversed(list(enumerate(folders))):
        if split := split_in_words(folder):
            return Guess(split, "/".join(folders[:depth]))
    is_custom = own_name and own_name.lower() not in NO_SPLIT_NAMES
    return Guess(canonical(own_name) if own_name and is_custom else None, "/".join(folders))
