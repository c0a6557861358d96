"""Counts a dataset's annotations by class and split, and turns their faults into flags and findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from trainready._annotations.boxes import class_ids
from trainready._annotations.columns import AnnotationColumns
from trainready._annotations.leaves import Leaf, values_at
from trainready._annotations.objects import has_known_objects, read_objects
from trainready._annotations.photos import swapped
from trainready._annotations.revising import Requests, Revised
from trainready._annotations.upright import place_objects
from trainready._findings import Finding
from trainready._stages.annotations import mask_faults
from trainready._stages.annotations.box_figures import InputSizes, count_boxes, summed
from trainready._stages.annotations.flagging import MASK, FlagTally
from trainready._stages.annotations.measuring import MeasuredRows
from trainready._stages.annotations.result import BOX_RECORD, AnnotatedSplit, Overlay
from trainready._text.phrases import counted, listed

_SHOWN = 8


class Census:
    """Takes the rows a run at a time. Those whose image has no header are passed over: the audit names them."""

    def __init__(
        self, columns: AnnotationColumns, learnt: dict[int, mask_faults.MaskClasses], rows: int, boxes: BinaryIO
    ):
        """`boxes` is given a BOX_RECORD for each valid box."""
        self._columns, self._boxes = columns, boxes
        self._mask_classes = {column: each.classes() for column, each in learnt.items()}
        self._often_empty = {column for column, each in learnt.items() if each.are_often_empty}
        self._between_samples = max(rows // _SHOWN, 1)
        self.splits: dict[str, AnnotatedSplit] = defaultdict(AnnotatedSplit)
        self.flags, self.input_sizes = FlagTally(), InputSizes()
        self.with_mask = [np.empty(0, int)]
        self.overlays: dict[str, list[Overlay]] = defaultdict(list)
        self.mask_shares = np.zeros(10, int)
        self.frames: Counter[int] = Counter()
        """Of the annotated photos that have an EXIF rotation."""
        self._bare: dict[str, list[str]] = defaultdict(list)
        self._splits_with_unknown: set[str] = set()
        self._bare_counts: Counter[str] = Counter()
        self._captions: Counter[int] = Counter()
        self._repeated_captions: dict[int, tuple[str, str]] = {}
        self._normal_empty_masks = 0

    def add(self, run: MeasuredRows) -> None:
        columns, (table, photos, *_) = self._columns, run.rows
        split, is_readable = self.splits[run.split], photos.orientations > 0
        frames = run.rows.frames(columns)
        run = run._replace(masks=[[m for m in masks if m["column"] in self._mask_classes] for masks in run.masks])
        has_any = np.array([bool(masks) for masks in run.masks])
        self.with_mask.append(run.first + np.flatnonzero(has_any))
        is_known = has_any | (not (columns.boxes or columns.masks))
        if columns.boxes:
            is_known |= has_known_objects(table, columns.boxes)
            has_any[self._add_boxes(run, frames)] = True
        self._add_masks(run)
        self._flag("unannotated", ("image", "images"), "", run, np.flatnonzero(~is_known))
        self._splits_with_unknown.update([run.split] * bool((~is_known & is_readable).any()))
        rotated = np.flatnonzero(has_any & (photos.orientations > 1))
        self.frames.update(frames[rotated].tolist())
        for row in rotated[:_SHOWN]:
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
        bare = np.flatnonzero(~has_any & is_known & is_readable)
        self._bare_counts[run.split] += len(bare)
        self._bare[run.split] += [run.ids[row] for row in bare[: max(_SHOWN - len(self._bare[run.split]), 0)]]
        for row in np.flatnonzero(has_any & is_readable).tolist():
            if run.first + row >= len(self.overlays["sample"]) * self._between_samples:
                self._show("sample", run, row, "")

    def findings(self) -> Iterator[Finding]:
        # A test split is often published without its answers.
        is_usual = self._splits_with_unknown == {"test"} and not self.splits["test"].annotated
        yield from self.flags.findings(self._columns, is_unknown_harmless=is_usual)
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
            if (bare := self._bare_counts[name]) and self._columns.kinds:
                # A test split is often published without its answers.
                is_odd = 2 * bare > split.images and bool(split.annotated or name != "test")
                message = f"{bare:,} of {counted(split.images, 'image')} in {name} {'has' if bare == 1 else 'have'} "
                message += f"no {' or '.join(self._columns.kinds)}."
                remedy = "A model learns that they show nothing. If they do show something, look for lost annotations."
                examples = tuple(self._bare[name][:5])
                yield Finding(
                    "images_without_annotations", "warn" if is_odd else "info", bare, message, remedy, examples
                )

    def _add_boxes(self, run: MeasuredRows, frames: np.ndarray) -> np.ndarray:
        """Returns each box's row. While their convention is in doubt, boxes are only counted."""
        columns = self._columns.boxes
        assert columns
        table, photos, *_ = run.rows
        split, is_readable = self.splits[run.split], photos.orientations > 0
        if columns.format:
            revised = Revised(place_objects(table, self._columns, photos, frames), Requests(), run.ids)
            source, valid = revised.source, revised.objects[revised.is_kept & is_readable[revised.source.rows]]
            for fault, which in revised.faults.items():
                for flag in ["bad_box"] * fault.is_flagged + ["broken_annotation"] * fault.is_loss:
                    self._flag(flag, fault.nouns, fault.phrase, run, source.rows[which])
            count_boxes(split, valid, photos.sizes, revised.is_known & is_readable)
            self.input_sizes.add(valid, photos.sizes)
            records = np.empty(len(valid), BOX_RECORD)
            records["row"], records["category"] = run.first + valid.rows, valid.categories
            records["corners"] = valid.boxes / np.tile(photos.sizes[valid.rows], 2)
            self._boxes.write(records.tobytes())
        else:
            source = read_objects(table, columns, photos.sizes)
        is_counted = is_readable[source.rows]
        split.boxes += int(is_counted.sum())
        split.boxes_by_class = _added(split.boxes_by_class, source.categories[is_counted], columns.classes)
        return source.rows

    def _add_masks(self, run: MeasuredRows) -> None:
        photos, split = run.rows.photos, self.splits[run.split]
        stored = swapped(photos.sizes, photos.orientations > 4)
        for row in (row for row, masks in enumerate(run.masks) if masks and photos.orientations[row]):
            for mask in run.masks[row]:
                classes = self._mask_classes[mask["column"]]
                for fault in mask_faults.mask_faults(mask, [photos.sizes[row].tolist(), stored[row].tolist()], classes):
                    if fault == mask_faults.EMPTY and mask["column"] in self._often_empty:
                        self._normal_empty_masks += 1
                    else:
                        for flag in ("bad_mask", *["broken_annotation"] * (fault in mask_faults.LOSSES)):
                            self._flag(flag, MASK, fault, run, np.array([row]))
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
        self._flag("empty_caption", ("caption", "captions"), "empty", run, np.array(sorted(lacking), int))
        for row, text in dict.fromkeys(pair for pair in pairs if pair[1]):
            key = xxh3_64_intdigest(text.casefold().encode())
            self._captions[key] += 1
            if self._captions[key] == 2:
                self._repeated_captions[key] = text[:100], run.ids[row]
        return with_text

    def _flag(self, flag: str, nouns: tuple[str, str], phrase: str, run: MeasuredRows, rows: np.ndarray) -> None:
        """`rows` has an item for each thing that has the fault."""
        if not len(rows := rows[run.rows.photos.orientations[rows] > 0]):
            return
        # A rare fault must not be crowded out by a common one.
        wanted = max(_SHOWN // 2 - len(self.overlays[flag]), not self.flags.has(flag, nouns, phrase))
        shown = {overlay.id for overlay in self.overlays[flag]}
        for row in [row for row in np.unique(rows)[:_SHOWN].tolist() if run.ids[row] not in shown][:wanted]:
            self._show(flag, run, row, f"{nouns[0]} {phrase}" if nouns == MASK else "")
        self.flags.add(flag, nouns, phrase, run.first + rows, [run.ids[row] for row in np.unique(rows)[:_SHOWN]])

    def _show(self, gallery: str, run: MeasuredRows, row: int, note: str) -> None:
        if len(self.overlays[gallery]) < _SHOWN:
            self.overlays[gallery].append(Overlay(id=run.ids[row], split=run.split, note=note))


def _added(counts: list[int], ids: np.ndarray, classes: tuple[str, ...]) -> list[int]:
    """Ids that no list names are not counted by class: they may be codes of any size."""
    return summed(counts, ids[(ids >= 0) & (ids < len(classes))], len(classes))
