"""For `select`: what `class_map`, the edits of boxes and the fixes make of every image's annotations.

It reads the scanned tables. The jobs that write and check the copy then do the same to the source's own rows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from trainready._annotations.class_map import check_class_map, map_classes
from trainready._annotations.columns import AnnotationColumns, find_columns
from trainready._annotations.declaring import converted_columns
from trainready._annotations.edits import BoxEdit
from trainready._annotations.faults import Fault
from trainready._annotations.objects import Objects
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.targets import read_targets
from trainready._annotations.upright import place_objects
from trainready._engine.job import Job
from trainready._engine.run import Run
from trainready._findings import Finding
from trainready._sources.reader import carried_columns
from trainready._stages.annotations import mask_faults
from trainready._stages.annotations.box_classes import CLASS_FINDINGS, class_findings
from trainready._stages.annotations.change_list import CHANGES, ChangeList
from trainready._stages.annotations.flagging import MASK, FlagTally
from trainready._stages.annotations.measuring import MeasuredRows, measured_rows
from trainready._stages.annotations.result import WHOLE, AnnotationsInCopy, annotations_of
from trainready._text.phrases import counted

_JUDGED_FLAGS = ("bad_box", "bad_mask", "unannotated", "broken_annotation")


class PlannedFixes:
    """Its arrays have an item for each of the source's images.

    The boxes' convention must be known. Raises SettingsError for a `class_map` that does not fit the classes.
    """

    def __init__(self, job: Job, edits: Sequence[BoxEdit], image_classes: Sequence[str]) -> None:
        self._job, self._audited = job, annotations_of(job)
        settings, carried = job.settings, carried_columns(job.dataset)
        count = pq.read_metadata(job.layout.images_table).num_rows
        self.columns = (
            AnnotationColumns(**self._audited.columns)
            if self._audited
            else find_columns(carried, roles=settings.column_roles)
        )
        """As the source has them."""
        boxes = self.columns.boxes
        check_class_map(settings.class_map, image_classes, boxes.classes if boxes else (), self.columns.tag_classes)
        self._requests = Requests.of(boxes, settings.class_map, edits)
        converted = boxes and self._requests.converted(boxes)
        self.classes = list(converted.classes) if converted else []
        """Of the copy's boxes."""
        self.misfits = [] if boxes else [(edit, "the dataset has no boxes") for edit in edits]
        self.marks = np.zeros(count, np.uint64)
        """Changes with what is asked of the image's objects."""
        self.flags: dict[str, np.ndarray] = {}
        """As the audit's, once `class_map` and the edits have been applied."""
        self.is_background = np.zeros(count, bool)
        self._left: dict[tuple[str, tuple[str, str], str], list[np.ndarray]] = defaultdict(list)
        """By flag and fault, the row of each thing that has it in the copy, or that it lacks there."""
        self._boxes: list[np.ndarray] = []
        """Pairs of a row and a class."""
        self._has_unknown = False
        self._changes = ChangeList(job.scratch / "changes.arrow")
        if self._audited:
            self._go_through(count)
        tags = map_classes(self.columns.tag_classes, settings.class_map).classes
        self.carried = converted_columns(
            carried,
            self.columns.model_copy(update={"boxes": converted, "tag_classes": tags, "has_unknown": self._has_unknown}),
        )
        """The source's other columns, as the copy has them."""

    def boxes_by_class(self, is_chosen: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(self.classes), int)
        for rows, categories in self._boxes if self.classes else ():
            counts += np.bincount(categories[is_chosen[rows]], minlength=len(counts))
        return counts

    def box_classes(self) -> np.ndarray:
        """Two rows: the image and the class of each box of the copy."""
        return np.hstack([np.empty((2, 0), np.int32), *(self._boxes if self.classes else ())])

    def contents(self, among: np.ndarray) -> np.ndarray | None:
        """For these images, a digest of what their annotations say in the copy, in whatever order. None without any."""
        if not self._audited:
            return None
        digests = np.zeros(len(among), np.uint64)
        for run in measured_rows(self._job) if among.any() else ():
            if len(chosen := np.flatnonzero(among[run.first :][: len(run.ids)])):
                revised, targets = self._revised(run), read_targets(run.rows.table, self.columns)
                objects = revised.kept.by_image(len(run.ids)) if revised else None
                for row in chosen.tolist():
                    masks = [(mask["column"], mask["digest"]) for mask in run.masks[row]]
                    said = [masks, sorted(targets[row].captions), sorted(targets[row].tags.tolist())]
                    if revised and objects:
                        said.append(_said_by(objects[row]) if revised.is_known[row] else ["unknown"])
                    digests[run.first + row] = xxh3_64_intdigest(ascii(said).encode())
        return digests

    def publish(self, splits: Sequence[str], split: np.ndarray, is_kept: np.ndarray) -> list[Finding]:
        """Stores what the later stages need, and the list of changes. `split` has each image's place in `splits`."""
        job = self._job
        job.output(".requests").write_text(self._requests.model_dump_json(), "utf-8")
        if not self._audited:
            return []
        changes = self._changes.write(job.scratch / CHANGES, splits, np.where(is_kept, split, -1))
        job.publish(job.scratch / CHANGES, job.layout.root / CHANGES)
        left = self._flags_left(is_kept)
        counts = {name: self.boxes_by_class(is_kept & (split == number)).tolist() for number, name in enumerate(splits)}
        of_classes = class_findings(self.classes, counts, job.dataset.train_split, self._audited.imbalance)
        copy = AnnotationsInCopy(
            judged=[*_JUDGED_FLAGS, *CLASS_FINDINGS],
            # The copy holds what is unknown as unknown, so no model is misled by it.
            remaining=[*left.findings(self.columns, is_unknown_harmless=True), *of_classes],
            flags_left={flag: len(left.rows(flag)) for flag in _JUDGED_FLAGS},
            object_classes=self.classes,
            boxes_by_class=counts,
            changes=[(*key, count) for key, count in changes.most_common()],
        )
        job.output(".annotations").write_text(copy.model_dump_json(), "utf-8")
        return list(_changes_made(changes))

    def _revised(self, run: MeasuredRows) -> Revised | None:
        if not self.columns.boxes:
            return None
        table, photos, *_ = run.rows
        return Revised(
            place_objects(table, self.columns, photos, run.rows.frames(self.columns)), self._requests, run.ids
        )

    def _go_through(self, count: int) -> None:
        with np.load(self._job.side_file("annotations", ".npz", WHOLE)) as file:
            audited = dict(file)
        self.flags = {flag: np.zeros(count, bool) for flag in _JUDGED_FLAGS}
        self.flags["bad_mask"][audited["bad_mask"]] = self.flags["unannotated"][audited["unannotated"]] = True
        for phrase in mask_faults.UNFIXED:
            for flag in ("bad_mask", *["broken_annotation"] * (phrase in mask_faults.LOSSES)):
                self._left[flag, MASK, phrase].append(rows := audited.get(phrase, np.empty(0, int)))
                self.flags[flag][rows] = True
        is_rescaled = np.isin(np.arange(count), audited.get(mask_faults.OTHER_SIZE, ()))
        has_mask = np.isin(np.arange(count), audited["with_mask"])
        if self._requests.class_map or self._requests.new_classes:
            self.marks[:] = xxh3_64_intdigest(self._requests.model_dump_json(exclude={"edits"}).encode())
        with self._changes as changes:
            for run in measured_rows(self._job):
                span = slice(run.first, run.first + len(run.ids))
                changes.add_masks(run, np.flatnonzero(is_rescaled[span]))
                if revised := self._revised(run):
                    changes.add_objects(run, revised, self.classes)
                    self._add_objects(run, span, revised, has_mask[span])
        self._has_unknown |= bool(self.flags["unannotated"].any())
        self._left["unannotated", ("image", "images"), ""].append(np.flatnonzero(self.flags["unannotated"]))

    def _add_objects(self, run: MeasuredRows, span: slice, revised: Revised, has_mask: np.ndarray) -> None:
        rows, is_kept, is_readable = revised.source.rows, revised.is_kept, run.rows.photos.orientations > 0
        self.misfits += revised.misfits
        self._has_unknown |= not revised.is_known.all()
        for row, image in enumerate(run.ids if self._requests.edits else ()):
            if edits := self._requests.edits.get(image):
                self.marks[run.first + row] ^= np.uint64(xxh3_64_intdigest(ascii(edits).encode()))
        for fault, which in revised.faults.items():
            self.flags["bad_box"][span] |= revised.images_with(which) & is_readable & fault.is_flagged
            self._note_left(fault, run.first + rows[which])
        self.flags["broken_annotation"][span] |= revised.has_loss & is_readable
        self.flags["unannotated"][span] = ~(revised.is_known | has_mask | revised.has_loss) & is_readable
        self.is_background[span] = revised.is_known & ~revised.images_with(is_kept) & ~has_mask
        self._boxes.append(np.array([run.first + rows[is_kept], revised.objects.categories[is_kept]], np.int32))

    def _note_left(self, fault: Fault, rows: np.ndarray) -> None:
        for flag in ["bad_box"] * (fault.fix is None) + ["broken_annotation"] * fault.is_loss:
            self._left[flag, fault.nouns, fault.phrase].append(rows)

    def _flags_left(self, is_kept: np.ndarray) -> FlagTally:
        found = {key: (rows := np.concatenate(each))[is_kept[rows]] for key, each in self._left.items()}
        examples = {key: np.unique(rows)[:5].tolist() for key, rows in found.items()}
        wanted, ids, tally = (
            np.unique([row for rows in examples.values() for row in rows]).astype(int),
            dict[int, str](),
            FlagTally(),
        )
        for run in measured_rows(self._job) if len(wanted) else ():
            ids |= {row: run.ids[row - run.first] for row in wanted.tolist() if 0 <= row - run.first < len(run.ids)}
            if len(ids) == len(wanted):
                break
        for key, rows in found.items():
            tally.add(*key, rows, [ids[row] for row in examples[key]])
        return tally


def stored_requests(run: Run) -> Requests:
    return Requests.model_validate_json(run.side_file("select", ".requests").read_bytes())


def _said_by(objects: Objects) -> list[str]:
    def rounded(shape: np.ndarray | None) -> list[float] | None:
        return None if shape is None else list(shape.round(1).tolist())

    def one(at: int) -> str:
        shapes = objects.boxes[at], objects.obb[at], objects.keypoints[at], *(objects.polygons[at] or ())
        return ascii([int(objects.categories[at]), bool(objects.is_crowd[at]), objects.rle[at], *map(rounded, shapes)])

    return sorted(map(one, range(len(objects))))


def _changes_made(changes: Counter[tuple[str, str]]) -> Iterator[Finding]:
    if total := changes.total():
        made = "; ".join(f"{count:,} {change} ({reason})" for (change, reason), count in changes.most_common(5))
        message = (
            f"The copy has {counted(total, 'change')} to its annotations: {made}{'; and more' * (len(changes) > 5)}."
        )
        yield Finding("annotations_fixed", "info", total, message, f"{CHANGES} lists each.")
