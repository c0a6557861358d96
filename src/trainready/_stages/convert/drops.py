"""Applies the `drop` setting to the flags that the audit and the semantic check set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._flags import FLAGS
from trainready._stages.audit.tables import has_flag
from trainready._stages.semantic.result import SEMANTIC_FLAGS

NONE = -1
"""For no group, no row and no reason."""

KEEPS_FIRST_OF = {"exact_duplicate": "exact_group", "near_duplicate": "duplicate_group", "likely_copy": "copy_group"}
"""The flags that thin groups of copies, with the column that numbers those groups."""

_LEAKS_IN = {"leak": "duplicate_group", "likely_leak": "copy_group"}
_ABOUT_THE_LABEL = ("unlabelled", "label_out_of_range", "label_conflict", "suspect_label")
_ORDER = [*FLAGS, *SEMANTIC_FLAGS]


class Audited:
    """The flags and groups of copies in the audit's table and, if given, the semantic one. Both are in source order."""

    def __init__(self, images_table: Path, semantic_table: Path | None = None) -> None:
        self._groups: dict[str, pa.ChunkedArray] = {}
        self._flags: list[pa.ChunkedArray] = []
        for path, groups in ((images_table, ["duplicate_group", "exact_group"]), (semantic_table, ["copy_group"])):
            if path:
                with open(path, "rb") as file:
                    table = pq.ParquetFile(file).read(["flags", *groups])
                self._groups |= {name: table[name] for name in groups}
                self._flags.append(table["flags"])

    def groups(self, column: str = "duplicate_group") -> np.ndarray:
        groups: np.ndarray = self._groups[column].fill_null(NONE).to_numpy()
        return groups

    def widest_groups(self) -> np.ndarray:
        """The semantic table's groups are the audit's, joined by likely copies."""
        return self.groups("copy_group" if "copy_group" in self._groups else "duplicate_group")

    def has(self, flag: str) -> np.ndarray:
        has_it: np.ndarray = np.any([has_flag(flags, flag) for flags in self._flags], axis=0)
        return has_it

    def still_has(self, flag: str, is_there: np.ndarray, labels: np.ndarray, is_label_given: np.ndarray) -> np.ndarray:
        """The same for the images that are there, after edits have given some of them their labels."""
        has_it = self.has(flag) & is_there
        if flag == "label_conflict":
            # It ends for the whole group once an edit has made the labels that are left agree.
            is_edited = first_in_group(self.groups(), among=is_label_given | ~is_there) != NONE
            has_it &= ~is_edited | differs_in_group(self.groups(), labels, among=is_there)
        return has_it & ~is_label_given if flag in _ABOUT_THE_LABEL else has_it


def flagged_drops(
    audited: Audited,
    flags: Sequence[str],
    is_there: np.ndarray,
    in_train: np.ndarray,
    labels: np.ndarray,
    is_label_given: np.ndarray,
    is_exempt: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the position in `flags` of the one that drops it, and the image of which it is a copy; or NONE.

    `is_there` are the images that nothing has dropped so far.
    """
    is_left = is_there & in_train
    reasons, originals = np.full(len(is_left), NONE), np.full(len(is_left), NONE)
    # Copies go last, so that the one that stays is not then dropped for something else.
    for flag in sorted(flags, key=lambda flag: (flag in KEEPS_FIRST_OF, _ORDER.index(flag))):
        if flag in _LEAKS_IN:
            # An image that an edit moved out of train has no flag, and its copies leak all the same.
            original = first_in_group(audited.groups(_LEAKS_IN[flag]), among=is_there & ~in_train)
            is_dropped = is_left & (original != NONE)
        elif flag in KEEPS_FIRST_OF:
            is_flagged = is_left & audited.has(flag)
            original = first_in_group(audited.groups(KEEPS_FIRST_OF[flag]), among=is_flagged)
            is_dropped = is_flagged & (original != NONE) & (original != np.arange(len(original)))
        else:
            original = np.full(len(is_left), NONE)
            is_dropped = is_left & audited.still_has(flag, is_there, labels, is_label_given)
        is_dropped &= ~is_exempt
        reasons[is_dropped], originals[is_dropped] = flags.index(flag), original[is_dropped]
        is_left &= ~is_dropped
    return reasons, originals


def first_in_group(groups: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each row, the first of the rows `among` that shares its group, or NONE."""
    candidates = np.flatnonzero(among & (groups != NONE))
    if not len(candidates):
        return np.full(len(groups), NONE)
    names, first = np.unique(groups[candidates], return_index=True)
    found = np.minimum(np.searchsorted(names, groups), len(names) - 1)
    return np.where(names[found] == groups, candidates[first][found], NONE)


def differs_in_group(groups: np.ndarray, values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each row, whether the rows `among` that share its group have more than one value."""
    first = first_in_group(groups, among)
    return np.isin(groups, groups[among & (first != NONE) & (values != values[first])])
