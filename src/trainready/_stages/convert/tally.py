"""Counts what the selection keeps, drops and moves, and says what is worth knowing of it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._findings import Finding
from trainready._flags import UNLISTED
from trainready._formats.manifests import Origin
from trainready._sources.labels import UNLABELLED
from trainready._stages.convert.balance import Strata
from trainready._stages.convert.drops import KEEPS_FIRST_OF
from trainready._stages.convert.fates import BY_CLASS_MAP, BY_EDIT, NONE, TRAIN, Fates
from trainready._stages.convert.result import DroppedImage, SelectedSplit, SelectResult
from trainready._text.phrases import counted, listed, printable

_EXAMPLES = 5
_NAMED = 20
_NEAR_ENOUGH = 0.8


def dropped_images(fates: Fates, rows: np.ndarray) -> pa.Table:
    """The `id`, `reason` and `detail` of these dropped rows."""
    images, is_valid = fates.images.select(["id", "status", "fault"]).take(rows), pa.array(fates.is_valid[rows])
    reasons = pa.array([*fates.reasons, ""]).take(np.maximum(fates.reason[rows], 0))
    originals = fates.images["id"].take(pa.array(fates.original[rows], mask=fates.original[rows] == NONE))
    relations = pc.if_else(pc.equal(reasons, "group_leak"), "in the group of", "a copy of").cast(originals.type)
    copies = pc.binary_join_element_wise(relations, originals, pa.scalar(" ", originals.type))
    return pa.table(
        {
            "id": images["id"],
            "reason": pc.if_else(is_valid, reasons, images["status"]),
            "detail": pc.if_else(is_valid, copies, images["fault"]),
        }
    )


def tally(fates: Fates, split: int, sources: Sequence[tuple[list[Origin], int]]) -> SelectedSplit:
    """`sources` has the files of each split of the source, and the size of its other columns."""
    is_native, is_kept = fates.source_split == split, fates.is_kept
    is_stored = is_kept & (fates.split == split)
    dropped = dropped_images(fates, np.flatnonzero(is_native & ~is_kept))
    by_reason = dict(
        sorted((each["values"], each["counts"]) for each in pc.value_counts(dropped["reason"]).to_pylist())
    )
    examples = (dropped.filter(pc.equal(dropped["reason"], reason)).slice(0, _EXAMPLES) for reason in by_reason)
    changes = {name: fates.images[name].to_numpy()[is_stored] for name in ("repaired", "resized", "stripped")}
    givers = np.unique(fates.source_split[is_stored]).tolist()
    givers = sorted({*givers, split if split < len(sources) else TRAIN})
    return SelectedSplit(
        images=is_native.sum(),
        kept=is_stored.sum(),
        dropped=len(dropped),
        dropped_by_reason=by_reason,
        dropped_examples=[DroppedImage(**row) for table in examples for row in table.to_pylist()],
        moved_in=(is_stored & ~is_native).sum(),
        moved_out=(is_native & is_kept & ~is_stored).sum(),
        relabelled=fates.is_relabelled[is_stored].sum(),
        **{name: is_changed.sum() for name, is_changed in changes.items()},
        unchanged=is_stored.sum() - np.any(list(changes.values()), axis=0).sum(),
        unlabelled=(fates.label[is_stored] == UNLABELLED).sum(),
        image_bytes=fates.images["bytes"].to_numpy()[is_stored].sum(),
        other_bytes=sum(sources[giver][1] for giver in givers)
        // max(int(np.isin(fates.source_split, givers).sum()), 1),
        source=[origin for giver in givers for origin in sources[giver][0]],
    )


def findings(fates: Fates, result: SelectResult, strata: Strata, converts: bool) -> Iterator[Finding]:
    if emptied := [
        name for name, split in result.splits.items() if split.images and not split.kept and name not in result.pooled
    ]:
        yield Finding(
            "split_emptied",
            "fail" if result.train_split in emptied else "warn",
            len(emptied),
            f"Every image of {listed(emptied)} was dropped.",
            "dropped.csv gives each image's reason. Fix the source, or name the flags in `keep`.",
            tuple(emptied),
        )
    yield from _arbitrary_labels(fates)
    yield from _of_edits(fates, converts)
    if result.pooled:
        message = f"`resplit` pooled {listed([result.train_split, *result.pooled])}, and split them again."
        remedy = "Scores on the converted data can't be compared with scores on the source's splits."
        yield Finding("resplit", "info", 1 + len(result.pooled), message, remedy)
    yield from _of_holdout(fates, result.holdout, strata)
    if converts:
        yield from _of_the_copy(fates, result)


def _arbitrary_labels(fates: Fates) -> Iterator[Finding]:
    rows = np.flatnonzero(fates.dropped_for(*KEEPS_FIRST_OF) & (fates.label != UNLABELLED))
    kept = fates.original[rows]
    # The first of some exact copies may itself have gone as a near copy.
    while (is_gone := fates.original[kept] != NONE).any():
        kept[is_gone] = fates.original[kept[is_gone]]
    differs = fates.label[rows] != fates.label[kept]
    if not differs.any():
        return
    ids, names = fates.images["id"], [*fates.classes, "no label"]
    pairs = list(zip(kept[differs].tolist(), rows[differs].tolist(), strict=True))
    for first, copy in pairs:
        print(
            printable(f"Kept {ids[first]} ({names[fates.label[first]]}), not {ids[copy]} ({names[fates.label[copy]]}).")
        )
    count = len(set(kept[differs].tolist()))
    yield Finding(
        "kept_label_arbitrary",
        "warn",
        count,
        f"{counted(count, 'image')} stayed in place of a copy with another label. The first in file order stays, "
        "so the label that was kept is arbitrary.",
        "logs/select.log lists them with their labels. Check them in review.html, or name fewer flags in `drop`.",
        tuple(dict.fromkeys(ids[row].as_py() for pair in pairs[: _NAMED // 2] for row in pair)),
    )


def _of_edits(fates: Fates, converts: bool) -> Iterator[Finding]:
    is_moved = fates.is_placed & fates.is_kept & (fates.split != fates.source_split)
    is_dropped = fates.dropped_for(BY_EDIT)
    sentences, is_named = [], np.zeros(len(is_moved), bool)
    # What `holdout` cuts is new, so only the source's own splits can differ from what others have scored on.
    for split in range(TRAIN + 1, fates.source_split.max(initial=TRAIN) + 1):
        was_in, is_in = fates.source_split == split, fates.is_kept & (fates.split == split)
        changes = {
            "dropped": was_in & is_dropped,
            "removed by `class_map`": was_in & fates.dropped_for(BY_CLASS_MAP),
            "relabelled": is_in & fates.is_relabelled,
            "with other boxes": is_in & fates.has_edited_boxes,
            "moved in": is_in & is_moved,
            "moved out": was_in & is_moved,
        }
        if fates.splits[split] == UNLISTED or split in fates.pooled:
            continue
        if counts := [f"{rows.sum():,} {verb}" for verb, rows in changes.items() if rows.any()]:
            sentences.append(f"Edits changed {fates.splits[split]}: {', '.join(counts)}.")
            is_named |= np.any(list(changes.values()), axis=0)
    if sentences:
        yield Finding(
            "evaluation_edited",
            "info",
            int(is_named.sum()),
            " ".join(sentences),
            "Scores on the converted data can't be compared with scores on the source. Publish the edits with them.",
            tuple(fates.images["id"].take(np.flatnonzero(is_named)[:_NAMED]).to_pylist()),
        )
    if not converts and (fates.is_relabelled.any() or (fates.split != fates.source_split).any()):
        yield Finding(
            "changes_not_written",
            "warn",
            int((fates.is_relabelled | (fates.split != fates.source_split)).sum()),
            "formats is empty, so the new labels and splits of edits and holdout are counted, and written nowhere.",
            "Add parquet to formats.",
        )


def _of_holdout(fates: Fates, holdout: dict[str, float], strata: Strata) -> Iterator[Finding]:
    numbers = [fates.splits.index(name) for name in holdout]
    is_cut = fates.is_kept & np.isin(fates.split, [TRAIN, *numbers])
    sizes = strata.counts(is_cut)
    for number, (name, share) in zip(numbers, holdout.items(), strict=True):
        is_taken = fates.is_kept & (fates.split == number)
        # Whole groups, and images with many boxes, seldom add up to the very share.
        is_short = strata.counts(is_taken) < _NEAR_ENOUGH * share * sizes - 1
        short = [strata.names[label] or "no label" for label in np.flatnonzero(is_short).tolist()]
        if short or not is_taken.any():
            yield Finding(
                "holdout_short",
                "info" if is_taken.sum() > share * is_cut.sum() / 2 else "warn",
                len(short) or 1,
                f"{name} has {is_taken.sum():,} of the {share * is_cut.sum():,.0f} images that holdout asks for"
                + (f", and too few of {listed(short)}." if short else "."),
                "A group is never divided, an image of each class stays in train, and no image crosses an "
                "earlier cut. Another `seed` draws a new one.",
                tuple(short[:_NAMED]),
            )


def _of_the_copy(fates: Fates, result: SelectResult) -> Iterator[Finding]:
    if cleared := int((fates.was_out_of_range & fates.is_kept).sum()):
        yield Finding(
            "labels_cleared",
            "info",
            cleared,
            f"In the converted data, {counted(cleared, 'label')} that named no class became -1, for none.",
            "audit/images.parquet has the source's values. Measure no accuracy on those images, or relabel them.",
        )
    if not result.resize and (shrunk := sum(split.resized for split in result.splits.values())):
        yield Finding(
            "shrunk_to_decode",
            "info",
            shrunk,
            f"{counted(shrunk, 'image')} had more pixels than Pillow and TensorFlow accept, and shrank to fit.",
            "Set resize to store every image at a size nearer to the one that training uses.",
        )
    if result.renamed_columns:
        yield Finding(
            "columns_renamed",
            "info",
            len(result.renamed_columns),
            "The clean data has columns of its own, so the source's "
            f"{listed(f'{old} is {new}' for old, new in result.renamed_columns.items())} there.",
            "Use the new name when you read the column from clean/.",
            tuple(result.renamed_columns),
        )
