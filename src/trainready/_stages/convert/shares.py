"""Divides the writing and checking of a format into jobs of bounded size, from the sizes of the source's parts."""

import math
from collections.abc import Sequence
from itertools import pairwise

from trainready._engine.records import PlannedPart
from trainready._settings import Settings
from trainready._text.phrases import MIB

# Copying is much quicker than decoding, so one job takes as much as several scans do.
_PARTS_FOR_A_JOB = 8
# Spooling makes a file for each pair of jobs.
_MOST_JOBS = 1024


def shares(settings: Settings, parts: Sequence[PlannedPart]) -> list[PlannedPart]:
    wanted = math.ceil(sum(part.bytes for part in parts) / (_PARTS_FOR_A_JOB * settings.part_mb * MIB))
    runs = runs_of_parts(parts, max(min(wanted, len(parts), _MOST_JOBS), 1))
    return [
        PlannedPart(
            name=f"{index + 1}-of-{len(runs)}",
            split=run[0].split,
            rows=sum(part.rows for part in run),
            bytes=sum(part.bytes for part in run),
            largest_group_bytes=max(part.largest_group_bytes for part in parts),
        )
        for index, run in enumerate(runs)
    ]


def runs_of_parts(parts: Sequence[PlannedPart], count: int) -> list[Sequence[PlannedPart]]:
    """`count` runs of consecutive parts, of about one size. None is empty."""
    total, done, edges = sum(part.bytes for part in parts), 0, [0]
    for index, part in enumerate(parts):
        is_due = done * count >= total * len(edges) or len(parts) - index <= count - len(edges)
        if is_due and index and len(edges) < count:
            edges.append(index)
        done += part.bytes
    return [parts[start:end] for start, end in pairwise([*edges, len(parts)])]
