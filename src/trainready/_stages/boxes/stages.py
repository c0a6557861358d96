"""The stages that judge boxes and masks, and what they are expected to cost."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import xxhash

from trainready._engine.records import PlannedPart
from trainready._engine.stage import Cost, Stage
from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._stages.boxes.result import LEAST_IMAGES, MISPLACED
from trainready._stages.semantic import stages as semantic

_ENCODINGS_FOR_A_GRID = 24
"""Patch features take about as long as so many embeddings."""
_START_SECONDS = 10
_CORE_IMAGES_A_SECOND = 7


def _applies(settings: Settings, parts: Sequence[PlannedPart]) -> bool:
    rows = sum(part.rows for part in parts if part.has_geometry)
    return rows >= (1 if settings.predictions else LEAST_IMAGES)


def _measuring_seconds(settings: Settings, parts: Sequence[PlannedPart], cores: int) -> float:
    assert semantic.EMBED.estimate
    larger = [part.model_copy(update={"rows": part.rows * _ENCODINGS_FOR_A_GRID}) for part in parts]
    return semantic.EMBED.estimate(settings, larger, cores)


def _judging_seconds(settings: Settings, parts: Sequence[PlannedPart], cores: int) -> float:
    rows = 0 if settings.predictions else sum(part.rows for part in parts)
    return _START_SECONDS + rows / _CORE_IMAGES_A_SECOND / math.sqrt(cores)


def _predictions_state(settings: Settings) -> object:
    if not settings.predictions:
        return None
    digest = xxhash.xxh3_64()
    try:
        with Path(settings.predictions).open("rb") as file:
            while block := file.read(1 << 22):
                digest.update(block)
    except OSError as error:
        raise SettingsError(
            f"predictions: {settings.predictions} can't be read: {error.strerror}. Give the path of a JSON file."
        ) from error
    return digest.hexdigest()


STAGES = (
    replace(
        semantic.EMBED,
        name="placement",
        module="trainready._stages.boxes.placement_sample",
        cost=Cost(3000, 300, 1000, 30, minutes_per_gib=0.5, reads_source=True, is_parallel=True, mib_for_a_thread=1),
        applies=lambda settings, parts: any(part.has_geometry for part in parts),
        per_part=False,
        state=lambda settings: [semantic.folder_state(settings), MISPLACED in settings.ignore],
        estimate=None,
    ),
    replace(
        semantic.EMBED,
        name="patches",
        module="trainready._stages.boxes.patches",
        cost=Cost(3000, 300, 1000, minutes_per_gib=1200, reads_source=True, is_parallel=True, mib_for_a_thread=1),
        is_on=lambda settings: semantic.is_on(settings) and not settings.predictions,
        applies=_applies,
        estimate=_measuring_seconds,
    ),
    Stage(
        "boxes",
        "trainready._stages.boxes.judging",
        "semantic",
        settings=("encoder", "device", "predictions"),
        cost=Cost(3500, 100, 4000, 20, minutes_per_gib=40, reads_source=True, is_parallel=True, mib_for_a_thread=1),
        publishes=("semantic",),
        is_on=lambda settings: semantic.is_on(settings) or bool(settings.predictions),
        applies=_applies,
        uses_device=True,
        state=_predictions_state,
        estimate=_judging_seconds,
    ),
)
