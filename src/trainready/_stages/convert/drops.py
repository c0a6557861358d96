"""Takes images out of train by their flags: the default ones and those in `drop`, less `keep`."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._flags import DROPPED_BY_DEFAULT, FLAGS
from trainready._sources.labels import UNLABELLED
from trainready._stages.audit.tables import has_flag
from trainready._stages.convert.digests import mix
from trainready._stages.convert.fates import NONE, TRAIN, Fates
from trainready._stages.grouping import first_in_group
from trainready._stages.semantic.result import SEMANTIC_FLAGS

KEEPS_FIRST_OF = {"exact_duplicate": "exact_group", "near_duplicate": "duplicate_group", "likely_copy": "copy_group"}
"""The flags that thin groups of copies, with the column that numbers those groups."""
LEAKS_IN = {"leak": "duplicate_group", "likely_leak": "copy_group", "group_leak": "group"}

_NO_VALID_LABEL = ("unlabelled", "label_out_of_range")
_ORDER = [*FLAGS, *SEMANTIC_FLAGS]


class Audited:
    """The flags and groups of copies in the audit's table and, if given, the semantic one. Both are in source order."""

    def __init__(self, images_table: Path, semantic_table: Path | None = None) -> None:
        self._groups: dict[str, np.ndarray] = {}
        self._flags: list[pa.ChunkedArray] = []
        for path, copies in ((images_table, ["duplicate_group", "exact_group"]), (semantic_table, ["copy_group"])):
            if path:
                with open(path, "rb") as file:
                    table = pq.ParquetFile(file).read(["flags", "group", *copies])
                self._groups |= {name: table[name].fill_null(NONE).to_numpy() for name in ("group", *copies)}
                self._flags.append(table["flags"])
        self.newer_flags: dict[str, np.ndarray] = {}
        """These replace the audit's, as the annotations' do once they are fixed."""
        self.targets = np.zeros(len(self.groups()), np.uint64)
        """For an image with an exact copy, a digest of what its row teaches besides the label."""
        self.is_background = np.zeros(len(self.groups()), bool)
        """Whether its annotation says that it shows nothing."""

    def groups(self, column: str = "duplicate_group") -> np.ndarray:
        """The semantic table's groups are the audit's, joined by what it found; without it they are the audit's."""
        return self._groups.get(column, self._groups["duplicate_group"])

    def has(self, flag: str, is_suspicion_enough: bool = False) -> np.ndarray:
        has_it = self.newer_flags[flag] if flag in self.newer_flags else has_flag(self._flags[0], flag)
        if is_suspicion_enough and len(self._flags) > 1:
            has_it = has_it | has_flag(self._flags[1], flag)
        return has_it


def flags_that_drop(drop: Collection[str], keep: Collection[str]) -> list[str]:
    """Leaks go first, as the gravest reason. Copies go last, so that the one that stays is dropped for nothing else."""
    # Every `leak` is a `group_leak` too, so keeping the one means keeping the other.
    flags = {*DROPPED_BY_DEFAULT, *drop}.difference(keep, ["group_leak"] * ("leak" in keep))
    return sorted(flags, key=lambda flag: ([*LEAKS_IN, flag].index(flag), flag in KEEPS_FIRST_OF, _ORDER.index(flag)))


def apply_drops(fates: Fates, audited: Audited, drop: Collection[str], keep: Collection[str]) -> None:
    """A flag that `drop` names takes every image that has it. By default, it takes those whose fault is certain."""
    is_there, in_train = fates.is_kept, fates.split == TRAIN
    for flag in flags_that_drop(drop, keep):
        if flag in LEAKS_IN:
            drop_leaks(fates, audited, flag, fates.is_scored, among=in_train)
        elif flag in KEEPS_FIRST_OF:
            _thin(fates, audited, flag, is_named=flag in drop)
        else:
            has_it = _still_has(fates, audited, flag, is_there, is_named=flag in drop)
            fates.drop(has_it & fates.is_kept & in_train & ~fates.is_exempt, flag)


def drop_leaks(fates: Fates, audited: Audited, flag: str, is_scored: np.ndarray, among: np.ndarray) -> None:
    """By groups and not by the flag, since an image that an edit or `holdout` moved out of train has none."""
    _drop_copies(fates, flag, first_in_group(audited.groups(LEAKS_IN[flag]), among=is_scored), among)


def _thin(fates: Fates, audited: Audited, flag: str, is_named: bool) -> None:
    is_flagged = fates.is_kept & (fates.split == TRAIN) & audited.has(flag, is_named)
    groups = audited.groups(KEEPS_FIRST_OF[flag])
    # A copy with no annotations would teach that the objects in the other are background.
    drawn_on = first_in_group(groups, among=is_flagged & ~audited.is_background)
    _drop_copies(fates, flag, np.where(audited.is_background, drawn_on, NONE), is_flagged)
    if not is_named:
        # A picture may have a row for each of its captions, say, and then none of them is extra.
        sameness = mix(mix(groups.view(np.uint64), fates.label.view(np.uint64)), audited.targets)
        groups = np.where(groups == NONE, NONE, (sameness >> np.uint64(1)).astype(np.int64))
    first = first_in_group(groups, among=is_flagged & fates.is_kept)
    _drop_copies(fates, flag, np.where(first != np.arange(len(first)), first, NONE), is_flagged)


def _drop_copies(fates: Fates, flag: str, originals: np.ndarray, among: np.ndarray) -> None:
    is_dropped = (originals != NONE) & fates.is_kept & among & ~fates.is_exempt
    fates.drop(is_dropped, flag)
    fates.original[is_dropped] = originals[is_dropped]


def _still_has(fates: Fates, audited: Audited, flag: str, is_there: np.ndarray, is_named: bool) -> np.ndarray:
    """Which images have a flag, now that edits and `class_map` have changed some labels."""
    is_labelled = is_there & (fates.label != UNLABELLED)
    has_it = audited.has(flag, is_named)
    if flag == "label_conflict":
        has_it = differs_in_group(audited.groups(), fates.label, among=is_labelled)
    elif flag in _NO_VALID_LABEL and not is_named:
        has_it = has_it & (is_labelled & (fates.split == TRAIN)).any()
    elif flag == "unannotated" and not is_named:
        has_it = has_it & ~is_labelled & (is_there & ~has_it & (fates.split == TRAIN)).any()
    return has_it & ~fates.is_label_given if flag in (*_NO_VALID_LABEL, "label_conflict", "suspect_label") else has_it


def differs_in_group(groups: np.ndarray, values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each row, whether the rows `among` that share its group have more than one value."""
    first = first_in_group(groups, among)
    return np.isin(groups, groups[among & (first != NONE) & (values != values[first])])
