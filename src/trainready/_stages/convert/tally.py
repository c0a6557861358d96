"""Counts what the selection keeps and drops, and says what is worth knowing of it."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from trainready._findings import Finding
from trainready._sources.labels import UNLABELLED
from trainready._stages.convert.result import AssembledSplit, AssembleResult, DroppedImage
from trainready._text.phrases import counted, listed

_EXAMPLES = 5


def dropped_rows(selection: pa.Table) -> pa.Table:
    return selection.select(["id", "reason", "detail"]).filter(selection["reason"].is_valid())


def tally(selection: pa.Table) -> AssembledSplit:
    dropped = dropped_rows(selection)
    kept = selection.select(["label", "repaired", "resized", "bytes"]).filter(selection["reason"].is_null())
    by_reason = dict(sorted(Counter(dropped["reason"].to_pylist()).items()))
    examples = (dropped.filter(pc.equal(dropped["reason"], reason)).slice(0, _EXAMPLES) for reason in by_reason)
    return AssembledSplit(
        images=len(selection),
        kept=len(kept),
        dropped=len(dropped),
        dropped_by_reason=by_reason,
        dropped_examples=[DroppedImage(**row) for table in examples for row in table.to_pylist()],
        repaired=total(kept["repaired"]),
        resized=total(kept["resized"]),
        unchanged=len(kept) - total(pc.or_(kept["repaired"], kept["resized"])),
        unlabelled=total(pc.equal(kept["label"], UNLABELLED)),
        image_bytes=total(kept["bytes"]),
    )


def total(column: pa.ChunkedArray) -> int:
    return int(pc.sum(column, min_count=0).as_py())


def findings(result: AssembleResult, cleared_labels: int) -> Iterator[Finding]:
    if emptied := [name for name, split in result.splits.items() if split.images and not split.kept]:
        yield Finding(
            "split_emptied",
            "fail" if result.train_split in emptied else "warn",
            len(emptied),
            f"Every image of {listed(emptied)} was dropped.",
            "dropped.csv gives each image's reason. Mend the source, or name fewer flags in drop.",
            tuple(emptied),
        )
    if not result.formats:
        return
    if cleared_labels:
        yield Finding(
            "labels_cleared",
            "info",
            cleared_labels,
            f"In the converted data, {counted(cleared_labels, 'label')} that named no class became -1, for none.",
            "audit/images.parquet has the source's values. drop: [label_out_of_range] removes those images from train.",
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
            "The clean data has its own image, label and id, so the source's "
            f"{listed(f'{old} is {new}' for old, new in result.renamed_columns.items())} there.",
            "Use the new name when you read the column from clean/.",
            tuple(result.renamed_columns),
        )
