"""Works out which of the source's splits `resplit` pools, and the names and shares of those that are cut."""

from collections.abc import Mapping, Sequence

import numpy as np

from trainready._errors import SettingsError
from trainready._flags import UNLISTED
from trainready._sources.splits import canonical, split_order
from trainready._stages.convert.fates import TRAIN, Fates


def as_in_source(shares: Mapping[str, float], splits: Sequence[str]) -> dict[str, float]:
    """`holdout`, with each split that the source has under the source's name."""
    own = {canonical(split.lower()): split for split in splits}
    return {own.get(canonical(name.lower()), name): share for name, share in shares.items()}


def with_holdout(splits: Sequence[str], shares: Mapping[str, float]) -> list[str]:
    """The names of the converted splits."""
    return [*splits, *sorted(as_in_source(shares, splits).keys() - splits, key=split_order)]


def require_new(shares: Mapping[str, float], splits: Sequence[str], pooled: Sequence[int], is_resplit: bool) -> None:
    """`splits` are the source's."""
    for name in (name for number, name in enumerate(splits) if name in shares and number not in pooled):
        way_out = "`resplit` pools only labelled splits" if is_resplit else "only edits or `resplit` may change it"
        raise SettingsError(f"holdout: the data has the split {name} already, and {way_out}. Name another split.")


def labelled_splits(fates: Fates, is_blank: np.ndarray | None) -> list[int]:
    """The source's evaluation splits that have what train has to learn from: labels, or else annotations.

    An image `is_blank` if nothing is marked on it. A split of only those has had its answers withheld.
    """
    in_train, given = fates.source_split == TRAIN, fates.images["label"].to_numpy() >= 0
    is_annotated = None if is_blank is None else ~is_blank & fates.is_valid
    has_target = next((has for has in (given, is_annotated) if has is not None and has[in_train].any()), fates.is_valid)
    numbers = np.unique(fates.source_split[has_target]).tolist()
    return [number for number in numbers if number != TRAIN and fates.splits[number] != UNLISTED]


def source_shares(fates: Fates, pooled: Sequence[int]) -> dict[str, float]:
    """The share that each of these splits has of them and train."""
    sizes = np.bincount(fates.source_split)
    total = sizes[[TRAIN, *pooled]].sum()
    shares = {fates.splits[number]: max(int(1000 * sizes[number] / total + 0.5), 1) / 1000 for number in pooled}
    return dict(sorted(shares.items()))
