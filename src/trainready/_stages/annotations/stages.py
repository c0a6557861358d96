"""The annotations' stages. On a dataset that has none, they have no jobs."""

from collections.abc import Sequence

from trainready._engine.records import PlannedPart
from trainready._engine.stage import Cost, Stage
from trainready._settings import Settings
from trainready._stages.annotations.result import WHOLE


def _each_part(settings: Settings, parts: Sequence[PlannedPart]) -> list[PlannedPart]:
    return [part for part in parts if part.annotated]


def _all_parts(settings: Settings, parts: Sequence[PlannedPart]) -> list[PlannedPart]:
    rows, size = sum(part.rows for part in parts), sum(part.bytes for part in parts)
    return [PlannedPart(name=WHOLE, split="", rows=rows, bytes=size)] if _each_part(settings, parts) else []


STAGES = (
    Stage(
        "scan_annotations",
        "trainready._stages.annotations.measuring",
        "audit",
        settings=("column_roles",),
        cost=Cost(1500, mb_per_thread=400, minutes_per_gib=10, reads_source=True, is_parallel=True),
        shares=_each_part,
        without_pandas=True,
    ),
    Stage(
        "annotations",
        "trainready._stages.annotations.judging",
        "audit",
        settings=("column_roles", "box_format", "thresholds"),
        cost=Cost(2000, mb_per_million_rows=2000, minutes_per_gib=0.2),
        shares=_all_parts,
        without_pandas=True,
    ),
)
