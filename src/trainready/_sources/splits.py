"""The names of splits, and the globs that choose their files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

from trainready._sources.listing import natural_key
from trainready._sources.vocabulary import SPLIT_WORDS

STANDARD = ("train", "validation", "test")
_WORD = re.compile(r"[^\W\d_]+")
_RUN_TOGETHER = re.compile(
    r"(?<=[Tt]rain)(?=[A-Z]|val|set|data|images|annot)|(?<=[Tt]est)(?=[A-Z]|set|data|images|annot)"
    r"|(?<=[Vv]al)(?=[A-Z]|set|data|images|annot)|(?:(?<=ing)|(?<=alid)|(?<=ation))(?=[A-Z]|set|data)"
    r"|(?<=[A-Za-z])(?=Train|Test|Val)|(?<=[A-Z]{2})(?=train|test)"
)


def canonical(name: str) -> str:
    """A split's name as we store it: standard where it is an alias, and safe as a folder and for `datasets`."""
    safe = SPLIT_WORDS.get(name.lower()) or re.sub(r"[^\w.]+|\.{2,}", "_", name).strip("._")[:80] or "unnamed"
    return f"{safe}_data" if safe.lower() == "all" else safe


def split_order(split: str) -> tuple[int, bytes]:
    return STANDARD.index(split) if split in STANDARD else len(STANDARD), natural_key(split)


def split_in_words(text: str) -> str | None:
    """The split that whole words of `text` name. `train_val` is a split of its own."""
    named = list(dict.fromkeys(SPLIT_WORDS[word] for word in _WORD.findall(text.lower()) if word in SPLIT_WORDS))
    return "_".join(named) or None


def split_in_name(name: str) -> str | None:
    """The same for a folder, a list or a value, whose words may be run together: `TrainImages`, `testset`."""
    return split_in_words(_spaced(name))


def without_split(name: str) -> str:
    """What is left of a name without the words for splits: `cats` of `train_cats`."""
    return _WORD.sub(lambda word: "" if word[0].lower() in SPLIT_WORDS else word[0], _spaced(name)).strip("-_. ")


def name_splits(names: Iterable[str]) -> dict[str, str]:
    """The stored name of each split. Of two that would get the same, as `dev` and `validation`, one keeps its own."""
    words = list(SPLIT_WORDS)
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
