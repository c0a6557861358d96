"""How many of the semantic check's suspects the repaired copy still holds.

The report calls this, and no job does: a job that read the semantic table would make every conversion wait for it.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.run import Run
from trainready._stages.convert.tables import Selection
from trainready._stages.recheck.result import Left
from trainready._stages.semantic.result import WARN_SHARES


def suspects_left(run: Run) -> dict[str, Left]:
    """By finding. These flags are guesses, so an edit that keeps or relabels an image settles them too."""
    audit = _read(run.layout.images_table, ["flags"])
    semantic = _read(run.layout.root / "semantic" / "images.parquet", ["flags", "copy_group"])
    selection = Selection(run)
    is_kept, split = selection["place"] >= 0, selection["split"]
    is_open = is_kept & ~selection["vouched"]
    group = semantic["copy_group"].fill_null(-1).to_numpy()
    # Keeping one of a pair is part of dropping the other, so a group is settled once all that stay are vouched for.
    rows = np.flatnonzero(is_kept & (group >= 0) & np.isin(group, group[is_open]))
    places = group[rows] * (split.max(initial=0) + 1) + split[rows]
    in_group, in_its_split = np.zeros((2, len(selection)), int)
    in_group[rows], in_its_split[rows] = _how_often(group[rows]), _how_often(places)
    left = {
        "suspect_label": _has(semantic, "suspect_label") & is_open & ~selection["relabelled"],
        "outlier": _has(semantic, "outlier") & is_open,
        "likely_leak": _has(semantic, "likely_leak") & ~_has(audit, "leak") & (in_group > in_its_split),
        "likely_copy": in_its_split > 1,
        "likely_in_reference": _has(semantic, "in_reference") & ~_has(audit, "in_reference") & is_open,
    }
    sizes = np.bincount(split[is_kept], minlength=split.max(initial=0) + 1).clip(1)

    def weighed(name: str, has: np.ndarray) -> Left:
        counts = np.bincount(split[has], minlength=len(sizes))
        share = (counts / sizes).max() if name == "likely_leak" else counts.sum() / sizes.sum()
        return Left(int(counts.sum()), is_slight=bool(share < WARN_SHARES.get(name, 0)))

    return {name: weighed(name, has) for name, has in left.items()}


def _read(path: Path, columns: list[str]) -> pa.Table:
    # As Snakemake exits, no thread can be started.
    with pq.ParquetFile(path) as file:
        return file.read(columns, use_threads=False)


def _has(table: pa.Table, flag: str) -> np.ndarray:
    lists = table["flags"].combine_chunks()
    rows = pc.list_parent_indices(lists).filter(pc.equal(lists.flatten(), flag))
    return np.bincount(rows.to_numpy(), minlength=len(table)) > 0


def _how_often(values: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[places]
