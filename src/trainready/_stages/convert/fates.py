"""Each image's label and split, and whether it is kept. Edits, `resplit`, drops and `holdout` decide, in that order."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._annotations.class_map import REMOVED, map_classes
from trainready._flags import UNLISTED
from trainready._sources.labels import UNLABELLED

NONE = -1
"""For no group, no row and no reason."""
TRAIN = 0
"""Its position among the splits."""
BY_EDIT, BY_CLASS_MAP = "edit", "class_map"
"""The reasons for a drop that are no flags."""


class Fates:
    """Arrays with an entry for each of the source's images, which the steps change in turn.

    `images` has the columns `id`, `status`, `source_hash`, `split` (a position in `splits`) and `label`.
    """

    def __init__(
        self,
        images: pa.Table,
        classes: Sequence[str],
        splits: Sequence[str],
        class_map: Mapping[str, str | None] | None,
    ) -> None:
        self.images, self.source_classes, self.splits = images, classes, list(splits)
        self.mapped = map_classes(classes, class_map)
        self.classes = list(self.mapped.classes)
        """Those of the converted data."""
        given = images["label"].to_numpy()
        self.was_out_of_range = (given < UNLABELLED) | (given >= len(classes))
        self.label = self.mapped.apply(given).astype(np.int64)
        self.source_split = images["split"].to_numpy()
        self.split = self.source_split.copy()
        self.is_valid = pc.equal(images["status"], "ok").to_numpy()
        self.reasons: list[str] = []
        self.reason = np.full(len(images), NONE)
        """The position in `reasons` of why a valid image is dropped."""
        self.original = np.full(len(images), NONE)
        """For an image that is dropped as a copy, the one that it copies."""
        self.is_relabelled, self.is_label_given, self.is_exempt, self.is_placed = np.zeros((4, len(images)), bool)
        self.pooled: list[int] = []
        """The splits whose images `resplit` has put into train."""
        self.is_held_out, self.has_edited_boxes = np.zeros((2, len(images)), bool)

    @property
    def is_kept(self) -> np.ndarray:
        kept: np.ndarray = self.is_valid & (self.reason == NONE) & (self.label != REMOVED)
        return kept

    @property
    def is_scored(self) -> np.ndarray:
        """The kept images of the evaluation splits."""
        is_evaluation = np.array([number != TRAIN and name != UNLISTED for number, name in enumerate(self.splits)])
        scored: np.ndarray = self.is_kept & is_evaluation[self.split]
        return scored

    @property
    def is_taken_by_edit(self) -> np.ndarray:
        """The images that an edit took out of their split."""
        taken: np.ndarray = self.dropped_for(BY_EDIT) | self.is_placed & (self.split != self.source_split)
        return taken

    def drop(self, rows: np.ndarray | int, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)
        self.reason[rows] = self.reasons.index(reason)

    def dropped_for(self, *reasons: str) -> np.ndarray:
        codes = [code for code, reason in enumerate(self.reasons) if reason in reasons]
        return np.isin(self.reason, codes) & self.is_valid

    def pool(self, splits: Sequence[int]) -> None:
        self.pooled = list(splits)
        self.split[np.isin(self.split, splits) & ~self.is_placed] = TRAIN

    def drop_removed_classes(self) -> None:
        """This follows the edits, which may give such an image another class."""
        is_removed = self.label == REMOVED
        self.drop(is_removed & (self.reason == NONE), BY_CLASS_MAP)
        self.label[is_removed] = UNLABELLED
