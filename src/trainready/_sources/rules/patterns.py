"""Patterns for paths, as `layout` and `group` take them. Of those in `layout`, the first that matches is used."""

import re
import sys
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trainready._errors import DataError
from trainready._sources.splits import name_splits, split_in_name
from trainready._sources.tree import Mask, Values

_PIECE = re.compile(r"\*\*/|\{[^{}/]*\}|\*\*?|.", re.DOTALL)
_WILDCARDS = {"**/": r"(?:[^/]+/)*", "*": "[^/]*", "**": ".*", "?": "[^/]", "{split}": "([^/]+)", "{label}": "([^/]+)"}


def outside(names: Sequence[str], layout: str) -> Mask:
    patterns = [_compile(text)[0] for text in layout.split("|")]
    return np.fromiter((not any(pattern.fullmatch(name) for pattern in patterns) for name in names), bool, len(names))


def matched(names: Sequence[str], layout: str, role: str) -> Values:
    """What `{split}` or `{label}` stands for in each path. Several `{label}` are joined."""
    patterns, values = [_compile(text) for text in layout.split("|")], np.full(len(names), None, object)
    for position, name in enumerate(names):
        match, roles = next((match, roles) for pattern, roles in patterns if (match := pattern.fullmatch(name)))
        parts = (text for own, text in zip(roles, match.groups(), strict=True) if own == role)
        values[position] = sys.intern("/".join(parts)) or None
    return _stored_names(values) if role == "split" else values


def group_expression(pattern: str) -> str:
    """The setting `group` as a regular expression. It matches a path's last steps, with or without the extension."""
    pieces = _PIECE.findall(pattern.strip().removeprefix("./"))
    wildcards = _WILDCARDS | {"{group}": "(?P<group>[^/]+)"}
    literal = {piece: f"\\x{{{ord(piece):x}}}" for piece in pieces if len(piece) == 1}
    return rf"(?s)(?:^|/){''.join(wildcards.get(piece) or literal[piece] for piece in pieces)}(?:\.\w+)?$"


def _stored_names(splits: Values) -> Values:
    """`seg_train` is train, unless another split has that word too."""
    names = name_splits(set(splits) - {None})
    words = Counter(map(split_in_name, names))
    names |= {name: split for name in names if (split := split_in_name(name)) and words[split] == 1}
    return np.array([names.get(split, "train") for split in splits], object)


def _compile(layout: str) -> tuple[re.Pattern[str], list[str]]:
    """The regular expression, and what each of its groups gives."""
    pieces = _PIECE.findall(layout.strip().removeprefix("./"))
    roles = [piece[1:-1] for piece in pieces if len(piece) > 1 and piece.startswith("{")]
    if unknown := set(roles) - {"split", "label"}:
        raise DataError(f"layout: {{{min(unknown)}}} means nothing. Use {{split}}, {{label}}, * and **.")
    if roles.count("split") > 1:
        raise DataError("layout: {split} may stand only once. Put * in its other places.")
    return re.compile("".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces), re.DOTALL), roles
