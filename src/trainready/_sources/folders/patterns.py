"""The `layout` setting: a pattern for the paths of loose images."""

import re
import sys
from collections import Counter

import numpy as np

from trainready._errors import DataError
from trainready._sources.folders.draft import Draft
from trainready._sources.folders.masks import set_aside_masks
from trainready._sources.splits import name_splits, split_in_name
from trainready._text.phrases import listed

_PIECE = re.compile(r"\*\*/|\{[^{}/]*\}|\*\*?|.", re.DOTALL)
_WILDCARDS = {"**/": r"(?:[^/]+/)*", "*": "[^/]*", "**": ".*", "?": "[^/]", "{split}": "([^/]+)", "{label}": "([^/]+)"}


def apply_layout(draft: Draft, layout: str) -> None:
    """Give each image the split and the label that its path has in the first of the patterns that it matches.

    An image that matches none is a mask, or is left out.
    """
    patterns = [_compile(text.strip()) for text in layout.split("|")]
    is_other = ~_matching(draft, patterns)
    if is_other.all():
        examples = listed(draft.images.names[:2])
        raise DataError(f"layout: no image matches {layout}. It describes whole paths below data, such as {examples}.")
    if is_other.any():
        set_aside_masks(draft, among=is_other)
        remedy = "Add a pattern for them to layout, after a |."
        draft.leave_out(~_matching(draft, patterns), "they do not match layout", remedy, "warn")
    for position, name in enumerate(draft.images.names):
        match, roles = next((match, roles) for pattern, roles in patterns if (match := pattern.fullmatch(name)))
        parts = list(zip(roles, match.groups(), strict=True))
        draft.labels[position] = sys.intern("/".join(text for role, text in parts if role == "label")) or None
        draft.splits[position] = next((sys.intern(text) for role, text in parts if role == "split"), None)
    if "{split}" in layout:
        draft.splits = _stored_names(draft.splits)
        draft.split_origin = "the layout setting"
    if "{label}" in layout:
        draft.label_origin = "the layout setting"


def _stored_names(splits: np.ndarray) -> np.ndarray:
    """`seg_train` is train, unless another split has that word too."""
    names = name_splits(set(splits) - {None})
    words = Counter(map(split_in_name, names))
    names |= {name: split for name in names if (split := split_in_name(name)) and words[split] == 1}
    return np.array([names.get(split) for split in splits], object)


def _matching(draft: Draft, patterns: list[tuple[re.Pattern[str], list[str]]]) -> np.ndarray:
    return np.fromiter((any(p.fullmatch(name) for p, _ in patterns) for name in draft.images.names), bool, len(draft))


def _compile(layout: str) -> tuple[re.Pattern[str], list[str]]:
    """The regular expression, and what each of its groups gives."""
    pieces = _PIECE.findall(layout.removeprefix("./"))
    roles = [piece[1:-1] for piece in pieces if len(piece) > 1 and piece.startswith("{")]
    if unknown := set(roles) - {"split", "label"}:
        raise DataError(f"layout: {{{min(unknown)}}} means nothing. Use {{split}}, {{label}}, * and **.")
    if roles.count("split") > 1:
        raise DataError("layout: {split} may stand only once. Put * in its other places.")
    return re.compile("".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces), re.DOTALL), roles
