"""Decides each image's label and split, and whether it is kept: first by `edits`, then by `drop`, then by `holdout`."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._errors import SettingsError
from trainready._formats.edits import Edit, with_pictures_met
from trainready._sources.labels import UNLABELLED
from trainready._sources.splits import canonical, split_order
from trainready._stages.convert.digests import row_digests
from trainready._stages.convert.drops import NONE, Audited, first_in_group, flagged_drops
from trainready._stages.convert.holdout import hold_out
from trainready._system.files import write_if_changed

TRAIN = 0
"""Its position among the splits."""


class Fates:
    """Arrays with an entry for each of the source's images, which the steps change in turn.

    `images` has the columns `id`, `status`, `source_hash`, `split` (a position in `splits`) and `label`.
    """

    def __init__(self, images: pa.Table, classes: Sequence[str], splits: Sequence[str]) -> None:
        self.images, self.classes, self.splits = images, classes, list(splits)
        given = images["label"].to_numpy()
        self.was_out_of_range = (given < UNLABELLED) | (given >= len(classes))
        self.label = np.where(self.was_out_of_range, UNLABELLED, given)
        self.source_split = images["split"].to_numpy()
        self.split = self.source_split.copy()
        self.is_sound = pc.equal(images["status"], "ok").to_numpy()
        self.reasons = ["edit"]
        self.reason = np.full(len(images), NONE)
        """The position in `reasons` of why a sound image is dropped."""
        self.original = np.full(len(images), NONE)
        """For an image that is dropped as a copy, the one that it copies."""
        self.is_relabelled, self.is_label_given, self.is_exempt, self.is_placed = np.zeros((4, len(images)), bool)
        self.applied: list[tuple[Edit, int]] = []
        """Each edit that fits, with its row."""
        self.misfits: list[str] = []
        """Each edit that does not, and why."""

    @property
    def is_kept(self) -> np.ndarray:
        kept: np.ndarray = self.is_sound & (self.reason == NONE)
        return kept

    @property
    def is_taken_by_edit(self) -> np.ndarray:
        """The images that an edit took out of their split."""
        taken: np.ndarray = (self.reason == self.reasons.index("edit")) | self.is_placed & (
            self.split != self.source_split
        )
        return taken

    def apply_edits(self, edits: Sequence[Edit], memory: Path) -> None:
        """`memory` holds the picture that each edit first met, for a file with no `content_hash` column."""
        names = pa.array([edit.id for edit in edits], pa.large_string())
        rows = np.flatnonzero(pc.is_in(self.images["id"], names).to_numpy()).tolist() if edits else []
        row_of = {self.images["id"][row].as_py(): row for row in rows}
        meant = {}
        for edit in with_pictures_met(edits, memory):
            row = row_of.get(edit.id)
            found = "" if row is None else self.images["source_hash"][row].as_py().hex()
            # An image that could not be read has no hash, and is no picture to remember.
            meant[edit.key] = edit.content_hash or (found if found.strip("0") else "")
            if row is None:
                fault = "there is no such image"
            elif not self.is_sound[row] and edit.action != "drop":
                fault = f"the image is {self.images['status'][row]}"
            elif edit.content_hash not in ("", found) and self.is_sound[row]:
                fault = f"another picture has that id now, whose content_hash is {found}"
            elif not (fault := self._apply(edit, row)):
                self.applied.append((edit, row))
                continue
            self.misfits.append(f"{edit.action} {edit.id}: {fault}")
        write_if_changed(memory, json.dumps({"format_version": 1, "pictures": meant}).encode())

    def _apply(self, edit: Edit, row: int) -> str:
        """Returns why the edit's value does not fit, or nothing."""
        if edit.action == "drop":
            self.reason[row] = self.reasons.index("edit")
        elif edit.action == "keep":
            self.is_exempt[row] = True
        elif edit.action == "move":
            if edit.value not in self.splits:
                return f"there is no split {edit.value!r}"
            self.split[row], self.is_placed[row] = self.splits.index(edit.value), True
        else:
            labels = [label for label, name in enumerate(self.classes) if name.strip() == edit.value]
            if len(labels) != 1:
                return f"{'several classes have' if labels else 'no class has'} the name {edit.value!r}"
            self.is_relabelled[row] = labels[0] != self.label[row]
            self.label[row], self.was_out_of_range[row], self.is_label_given[row] = labels[0], False, True
        return ""

    def apply_drop(self, audited: Audited, flags: Sequence[str]) -> None:
        reasons, self.original = flagged_drops(
            audited, flags, self.is_kept, self.split == TRAIN, self.label, self.is_label_given, self.is_exempt
        )
        self.reason = np.where(reasons == NONE, self.reason, reasons + len(self.reasons))
        self.reasons += flags

    def apply_holdout(self, audited: Audited, shares: dict[str, float], seed: int) -> None:
        groups, is_kept = audited.widest_groups(), self.is_kept
        in_train = is_kept & (self.split == TRAIN)
        # A copy of an image in another split would leak from the new one as well, and an edit's split is final.
        is_tied = self.is_placed | (first_in_group(groups, among=is_kept & (~in_train | self.is_placed)) != NONE)
        rows = np.flatnonzero(in_train)
        contents = row_digests([self.images["source_hash"]], len(groups))[rows]
        takers = hold_out(shares, seed, self.classes, self.label[rows], groups[rows], contents, ~is_tied[rows])
        for number, name in enumerate(shares):
            self.split[rows[takers == number]] = self.splits.index(name)


def with_holdout(splits: Sequence[str], shares: dict[str, float]) -> list[str]:
    """The names of the converted splits."""
    for name in shares:
        if canonical(name.lower()) in (canonical(split.lower()) for split in splits):
            raise SettingsError(
                f"holdout: the data has the split {name} already, and only edits may change it. Name another split."
            )
    return [*splits, *sorted(shares, key=split_order)]
