"""What became of the source's images in the repaired copy, for the pages that show both."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from trainready._report.evidence import Evidence


class Place(NamedTuple):
    split: int
    label: int


def places_in_copy(evidence: Evidence, ids: Collection[str]) -> dict[str, Place | None]:
    """None for an image that the copy leaves out. Empty unless there is a copy."""
    if not (ids and evidence.published and evidence.select):
        return {}
    import pyarrow as pa
    import pyarrow.compute as pc

    from trainready._stages.convert.tables import Selection

    table = Selection(evidence.run).table.select(["id", "place", "split", "label"])
    found = table.filter(pc.is_in(table["id"], pa.array(list(ids), table["id"].type))).to_pylist()
    return {row["id"]: Place(row["split"], row["label"]) if row["place"] >= 0 else None for row in found}


def is_fixed(finding: str, ids: Sequence[str], places: dict[str, Place | None]) -> bool:
    """Whether what these images show together is gone from the copy."""
    if not all(image in places for image in ids):
        return False
    kept = [place for image in ids if (place := places[image])]
    if finding.endswith("leak"):
        return len({place.split for place in kept}) < 2
    if finding == "label_conflict":
        return len({place.label for place in kept}) < 2
    return len(kept) < min(len(ids), 2)


def extra_copies(evidence: Evidence) -> int:
    """The copy's images beyond the first of each group of copies."""
    if not (evidence.audit and evidence.audit.duplicates.redundant):
        return 0
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    from trainready._stages.convert.tables import Selection

    with pq.ParquetFile(evidence.run.layout.images_table) as file:
        groups = file.read(["duplicate_group"], use_threads=False)["duplicate_group"]
    kept = groups.filter(pc.greater_equal(Selection(evidence.run).table["place"], 0)).drop_null()
    return len(kept) - len(kept.unique())
