"""Finds the column of labels."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from trainready._sources.arrow_types import is_text, plain_type
from trainready._sources.card import class_names

_USUAL_NAMES = (
    *("label", "labels", "class", "target", "cls", "class_id", "label_id", "class_name", "label_name"),
    *("category", "category_id"),
)


def can_be_label(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null, is_text)
    return any(check(kind) for check in checks)


def is_usual_label(name: str) -> bool:
    return name.lower() in _USUAL_NAMES


def label_candidates(columns: Mapping[str, pa.DataType], features: Mapping[str, Any]) -> list[str]:
    """The columns that look like labels, best first: `label`, then declared class labels, then likely names."""
    ranks = {}
    for name, kind in columns.items():
        if not can_be_label(kind):
            continue
        if name.lower() in _USUAL_NAMES[:2]:
            ranks[name] = 0
        elif class_names(features.get(name)):
            ranks[name] = 1
        elif is_usual_label(name):
            ranks[name] = 2 + _USUAL_NAMES.index(name.lower())
        elif {"label", "class"} & set(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())):
            ranks[name] = 2 + len(_USUAL_NAMES)
    return sorted(ranks, key=ranks.__getitem__)
