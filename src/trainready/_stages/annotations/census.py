"""Counts a dataset's annotations by class and split, and turns their faults into flags and findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from trainready._annotations.boxes import categories_beside, class_ids, read_boxes, to_corners
from trainready._annotations.columns import AnnotationColumns, BoxColumns
from trainready._annotations.leaves import Leaf, values_at
from trainready._annotations.moving import declared_sizes, plan_moves, swapped
from trainready._findings import Finding
from trainready._stages.annotations import faults
from trainready._stages.annotations.measuring import MeasuredRows
from trainready._stages.annotations.result import AnnotatedSplit, Overlay
from trainready._text.phrases import counted, listed

_SHOWN = 8
_SIDE_STEPS = 12
FLAGS = {"bad_box": ("box", "boxes"), "bad_mask": ("mask", "masks"), "empty_caption": ("caption", "captions")}


class Census:
    """Takes the rows a run at a time. Those whose image has no header are passed over: the audit names them."""

    def __init__(self, columns: AnnotationColumns, learnt: dict[int, faults.MaskClasses], image_size: int, rows: int):
        self._columns, self._image_size = columns, image_size
        self._mask_classes = {column: each.classes() for column, each in learnt.items()}
        self._often_empty = {column for column, each in learnt.items() if each.are_often_empty}
        self._between_samples = max(rows // _SHOWN, 1)
        self.splits: dict[str, AnnotatedSplit] = defaultdict(AnnotatedSplit)
        self.flagged: dict[str, set[int]] = defaultdict(set)
        self.overlays: dict[str, list[Overlay]] = defaultdict(list)
        self.box_sides, self.mask_shares = np.zeros(_SIDE_STEPS, int), np.zeros(10, int)
        self.frames: Counter[int] = Counter()
        """Of the annotated photos that have an EXIF turn."""
        self._faults: dict[str, Counter[str]] = defaultdict(Counter)
        self._bare: dict[str, list[str]] = defaultdict(list)
        self._captions: Counter[int] = Counter()
        self._repeated_captions: dict[int, tuple[str, str]] = {}
        self._normal_empty_masks = 0

    def add(self, run: MeasuredRows) -> None:
        columns, (table, photos, *_) = self._columns, run.rows
        split, is_readable = self.splits[run.split], photos.orientations > 0
        told = run.rows.frames(columns)
        run = run._replace(masks=[[m for m in masks if m["column"] in self._mask_classes] for masks in run.masks])
        has_any = np.array([bool(masks) for masks in run.masks])
        if columns.boxes:
            has_any[self._add_boxes(run, columns.boxes, plan_moves(photos, told, columns, photos.sizes).before)] = True
        self._add_masks(run)
        turned = np.flatnonzero(has_any & (photos.orientations > 1))
        self.frames.update(told[turned].tolist())
        for row in turned[:_SHOWN]:
            self._show("turned", run, row, f"EXIF orientation {photos.orientations[row]}")
        if columns.captions:
            has_any[self._add_captions(run, columns.captions)] = True
        if columns.tags:
            found = values_at(table, columns.tags)
            split.images_by_tag = _added(
                split.images_by_tag, class_ids(found.values, columns.tag_classes), columns.tag_classes
            )
            has_any[found.rows] = True
        split.images += int(is_readable.sum())
        split.annotated += int((has_any & is_readable).sum())
        self._bare[run.split] += [run.ids[row] for row in np.flatnonzero(~has_any & is_readable)[:_SHOWN]]
        for row in np.flatnonzero(has_any & is_readable).tolist():
            if run.first + row >= len(self.overlays["sample"]) * self._between_samples:
                self._show("sample", run, row, "")

    def findings(self) -> Iterator[Finding]:
        for flag, nouns in FLAGS.items():
            if found := self._faults[flag]:
                images = len(self.flagged[flag])
                what = "; ".join(f"{counted(count, *nouns)} {fault}" for fault, count in found.most_common())
                message = f"{counted(images, 'image has', 'images have')} a bad {nouns[0]}: {what}."
                remedy = f"Correct them in the source. `drop: [{flag}]` takes such images out of train."
                yield Finding(flag, "warn", images, message, remedy, tuple(each.id for each in self.overlays[flag]))
        images = sum(split.images for split in self.splits.values())
        often = [(count, *self._repeated_captions[key]) for key, count in self._captions.most_common(5) if count > 1]
        if often := [each for each in often if each[0] >= max(5, images / 200)]:
            texts = listed(f'"{text[:60]}" ({count:,})' for count, text, _ in often)
            remedy = "If that is a placeholder, correct it in the source, or drop those images with `edits`."
            count, examples = sum(each[0] for each in often), tuple(each[2] for each in often)
            # Where there are several texts and each of them repeats, they are the names of classes, or their prompts.
            are_classes = len(self._captions) > 1 and len(self._repeated_captions) == len(self._captions)
            message = f"Many images share a caption: {texts}."
            yield Finding("repeated_caption", "info" if are_classes else "warn", count, message, remedy, examples)
        if count := self._normal_empty_masks:
            message = f"{counted(count, 'mask marks', 'masks mark')} nothing, which is common here and so not flagged."
            yield Finding("empty_masks", "info", count, message, "Nothing to do, if such images show nothing to mark.")
        for name, split in self.splits.items():
            if (bare := split.images - split.annotated) and self._columns.kinds:
                # A test split is often published without its answers.
                is_odd = 2 * bare > split.images and bool(split.annotated or name != "test")
                message = f"{bare:,} of {counted(split.images, 'image')} in {name} {'has' if bare == 1 else 'have'} "
                message += f"no {' or '.join(self._columns.kinds)}."
                remedy = "A model learns that they show nothing. If they do show something, look for lost annotations."
                examples = tuple(self._bare[name][:5])
                yield Finding(
                    "images_without_annotations", "warn" if is_odd else "info", bare, message, remedy, examples
                )

    def _add_boxes(self, run: MeasuredRows, columns: BoxColumns, frames: np.ndarray) -> np.ndarray:
        """`frames` are the sizes that the boxes refer to. Returns each box's row."""
        table, photos, *_ = run.rows
        boxes = read_boxes(table, columns)
        categories = np.zeros(len(boxes.rows), int)
        if columns.category:
            categories = class_ids(categories_beside(table, columns.category, boxes), columns.classes)
        is_readable = photos.orientations[boxes.rows] > 0
        numbers, rows, categories = (each[is_readable] for each in (boxes.numbers, boxes.rows, categories))
        split = self.splits[run.split]
        split.boxes += len(rows)
        split.boxes_by_class = _added(split.boxes_by_class, categories, columns.classes)
        # While the convention is in doubt, a fault counts only if it is one under each that fits.
        readings = [to_corners(numbers, each, frames[rows]) for each in columns.formats]
        found = [faults.box_faults(corners, rows, categories, frames[rows], self._image_size) for corners in readings]
        for fault in found[0]:
            for row in rows[np.all([each[fault] for each in found], axis=0)]:
                self._flag("bad_box", fault, run, row)
        declared = declared_sizes(table, self._columns)
        fits = (declared == frames).all(axis=1) | (declared == photos.sizes).all(axis=1) | ~declared.all(axis=1)
        for row in rows[~fits[rows]]:
            self._flag("bad_box", faults.OTHER_SIZE, run, row)
        if columns.format:
            sides = faults.sides_at(readings[0], frames[rows], self._image_size)
            steps = np.log2(sides[np.isfinite(sides)].clip(1, 2 ** (_SIDE_STEPS - 1))).astype(int)
            self.box_sides += np.bincount(steps, minlength=_SIDE_STEPS)
        return rows

    def _add_masks(self, run: MeasuredRows) -> None:
        photos, split = run.rows.photos, self.splits[run.split]
        stored = swapped(photos.sizes, photos.orientations > 4)
        for row in (row for row, masks in enumerate(run.masks) if masks and photos.orientations[row]):
            for mask in run.masks[row]:
                classes = self._mask_classes[mask["column"]]
                for fault in faults.mask_faults(mask, [photos.sizes[row].tolist(), stored[row].tolist()], classes):
                    if fault == faults.EMPTY_MASK and mask["column"] in self._often_empty:
                        self._normal_empty_masks += 1
                    else:
                        self._flag("bad_mask", fault, run, row)
                if mask["column"] == min(self._mask_classes) and not mask["fault"]:
                    split.masks += 1
                    for value in classes.intersection(mask["values"]):
                        split.masks_by_value[value] = split.masks_by_value.get(value, 0) + 1
                    background = dict(zip(mask["values"], mask["pixels"], strict=True)).get(0, 0)
                    self.mask_shares[min(int(10 * (1 - background / np.prod(mask["size"]))), 9)] += 1

    def _add_captions(self, run: MeasuredRows, leaf: Leaf) -> list[int]:
        """Returns the rows that have text."""
        found = values_at(run.rows.table, leaf)
        texts = pc.utf8_trim_whitespace(found.values.fill_null("")).to_pylist()
        pairs = list(zip(found.rows.tolist(), texts, strict=True))
        with_text = [row for row, text in pairs if text]
        self.splits[run.split].captions += len(with_text)
        # Beside boxes or masks, an image need not have a caption at all.
        lacking = set(range(len(run.ids))) - set(with_text) if self._columns.kinds == ["captions"] else set()
        is_written = found.values.is_valid().to_pylist()
        lacking |= {row for (row, text), is_there in zip(pairs, is_written, strict=True) if is_there and not text}
        for row in sorted(row for row in lacking if run.rows.photos.orientations[row]):
            self._flag("empty_caption", "empty", run, row)
        for row, text in dict.fromkeys(pair for pair in pairs if pair[1]):
            key = xxh3_64_intdigest(text.casefold().encode())
            self._captions[key] += 1
            if self._captions[key] == 2:
                self._repeated_captions[key] = text[:100], run.ids[row]
        return with_text

    def _flag(self, flag: str, fault: str, run: MeasuredRows, row: int) -> None:
        self._faults[flag][fault] += 1
        is_new = run.first + row not in self.flagged[flag]
        self.flagged[flag].add(run.first + int(row))
        # A rare fault must not be crowded out by a common one.
        if is_new and (self._faults[flag][fault] == 1 or len(self.overlays[flag]) < _SHOWN // 2):
            self._show(flag, run, row, fault)

    def _show(self, gallery: str, run: MeasuredRows, row: int, note: str) -> None:
        if len(self.overlays[gallery]) < _SHOWN:
            self.overlays[gallery].append(Overlay(id=run.ids[row], split=run.split, note=note))


def _added(counts: list[int], ids: np.ndarray, classes: tuple[str, ...]) -> list[int]:
    """Ids that no list names are not counted by class: they may be codes of any size."""
    more = np.bincount(ids[(ids >= 0) & (ids < len(classes))], minlength=len(classes))
    return list((more + (counts or 0)).tolist())
