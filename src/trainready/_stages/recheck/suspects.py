"""How many of the semantic check's suspects the repaired copy still holds.

The report calls this, and no job does: a job that read the semantic table would make every conversion wait for it.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._engine.run import Run
from trainready._findings import Finding
from trainready._flags import UNLISTED
from trainready._stages.audit.tables import has_flag
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._stages.grouping import group_leaks
from trainready._stages.recheck.result import Left
from trainready._stages.semantic.result import WARN_SHARES
from trainready._text.phrases import counted


def suspects_left(run: Run) -> dict[str, Left]:
    """By finding. These flags are guesses, so an edit that keeps or relabels an image settles them too."""
    audit = _read(run.layout.images_table, ["flags"])
    semantic = _read(run.layout.root / "semantic" / "images.parquet", ["flags", "copy_group", "group"])
    selection = Selection(run)
    splits = run.result("select", SelectResult).splits
    is_kept, split = selection["place"] >= 0, selection["split"]
    source_split = np.repeat(np.arange(len(splits)), [each.images for each in splits.values()])
    is_listed = np.array([name != UNLISTED for name in splits])[split]
    is_open = is_kept & ~selection["vouched"]
    group = semantic["copy_group"].fill_null(-1).to_numpy()
    # Keeping one of a pair is part of dropping the other, so a group is settled once all that stay are vouched for.
    rows = np.flatnonzero(is_kept & is_listed & (group >= 0) & np.isin(group, group[is_open]))
    places = group[rows] * (split.max(initial=0) + 1) + split[rows]
    in_group, in_its_split = np.zeros((2, len(selection)), int)
    in_group[rows], in_its_split[rows] = _how_often(group[rows]), _how_often(places)
    is_parted = (in_group > in_its_split) & np.isin(group, group[is_kept & (split != source_split)])
    is_likely_leak = has_flag(semantic["flags"], "likely_leak") & (in_group > in_its_split)
    is_group_leak = _group_leaks(run, semantic["group"].fill_null(-1).to_numpy())
    left = {
        "suspect_label": has_flag(semantic["flags"], "suspect_label") & is_open & ~selection["relabelled"],
        "outlier": has_flag(semantic["flags"], "outlier") & is_open,
        "likely_leak": (is_likely_leak | is_group_leak)
        & ~has_flag(audit["flags"], "leak")
        & ~has_flag(audit["flags"], "group_leak"),
        # Putting two copies in different splits does not fix them.
        "likely_copy": (in_its_split > 1) | has_flag(semantic["flags"], "likely_copy") & is_parted,
        "likely_in_reference": has_flag(semantic["flags"], "in_reference")
        & ~has_flag(audit["flags"], "in_reference")
        & is_open,
    }
    sizes = np.bincount(split[is_kept], minlength=split.max(initial=0) + 1).clip(1)

    def weighed(name: str, has: np.ndarray) -> Left:
        counts = np.bincount(split[has], minlength=len(sizes))
        share = (counts / sizes).max() if name == "likely_leak" else counts.sum() / sizes.sum()
        return Left(int(counts.sum()), is_slight=bool(share < WARN_SHARES.get(name, 0)))

    return {name: weighed(name, has) for name, has in left.items()}


def leaks_found_since(run: Run) -> list[Finding]:
    """However few: a copy that was written before the semantic check ran must not pass with a leak that is known."""
    if "semantic" in run.plan.needs["select"] or {"leak", "group_leak"} & {*run.settings.keep}:
        return []
    groups = _read(run.layout.root / "semantic" / "images.parquet", ["group"])["group"].fill_null(-1).to_numpy()
    if not (count := int(_group_leaks(run, groups).sum())):
        return []
    leaks = counted(count, "evaluation image")
    message = f"The copy was written before the semantic check, which finds the group of {leaks} in train."
    return [Finding("copy_outdated", "warn", count, message, "Run the `convert` target again.")]


def _group_leaks(run: Run, groups: np.ndarray) -> np.ndarray:
    """In the copy, but for the groups whose train images an edit keeps."""
    selection, splits = Selection(run), run.result("select", SelectResult).splits
    is_kept, split = selection["place"] >= 0, selection["split"]
    is_evaluation = np.array([name != UNLISTED for name in splits])[split] & (split != 0)
    return group_leaks(groups, is_kept & (split == 0) & ~selection["vouched"], is_kept & is_evaluation)


def _read(path: Path, columns: list[str]) -> pa.Table:
    # As Snakemake exits, no thread can be started.
    with pq.ParquetFile(path) as file:
        return file.read(columns, use_threads=False)


def _how_often(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]
