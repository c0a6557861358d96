"""The semantic check's stages, and what embedding is expected to cost."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainready._engine.records import PlannedPart
from trainready._engine.stage import Cost, Stage
from trainready._flags import UNLISTED
from trainready._settings import Settings
from trainready._stages.semantic import weights
from trainready._system.nvidia import query_gpus

_START_SECONDS = 5
_DECODED_BYTES_A_SECOND = 15e6
_CORE_PIXELS_A_SECOND = 40 * 112**2
"""Of the default encoder, which stands for any other."""
_GPU_PIXELS_A_SECOND = 1000 * 224**2


def is_on(settings: Settings) -> bool:
    return settings.encoder.lower() != "none"


def finds_groups(settings: Settings) -> bool:
    return (settings.group or "").lower() != "none"


def may_leak(settings: Settings, parts: Sequence[PlannedPart]) -> bool:
    """Whether the source's splits could divide a picture's versions, and the conversion would have to fix that."""
    has_evaluation = len({part.split for part in parts} - {UNLISTED}) > 1
    return has_evaluation and finds_groups(settings) and {"leak", "group_leak"}.isdisjoint(settings.keep)


def folder_state(settings: Settings) -> object:
    files = weights.model_files(Path(settings.encoder)) if weights.is_folder(settings.encoder) else []
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def _embedding_seconds(settings: Settings, parts: Sequence[PlannedPart], cores: int) -> float:
    side = settings.encoder_size or (112 if settings.encoder == "auto" or "dinov2" in settings.encoder else 224)
    has_gpu = settings.device in ("cuda", "mps") or settings.gpus_asked or (settings.device == "auto" and query_gpus())
    pixels_a_second = _GPU_PIXELS_A_SECOND if has_gpu else _CORE_PIXELS_A_SECOND * cores
    decoding = sum(part.bytes for part in parts) / _DECODED_BYTES_A_SECOND / cores
    encoding = sum(part.rows for part in parts) * side**2 / pixels_a_second
    return _START_SECONDS * math.ceil(len(parts) / cores) + decoding + encoding


EMBED = Stage(
    "embed",
    "trainready._stages.semantic.embed",
    "semantic",
    # Not `device`: what one device has cached serves any other, so the copy need not be written again.
    settings=("encoder", "encoder_size", "max_image_pixels"),
    # A GiB may hold 400,000 thumbnails.
    cost=Cost(3000, 300, 4000, minutes_per_gib=300, reads_source=True, is_parallel=True),
    is_on=is_on,
    per_part=True,
    uses_device=True,
    user_code=("encoder",),
    state=folder_state,
    check=lambda settings: weights.check_encoder(settings.encoder),
    download=lambda settings: weights.download(settings.encoder),
    estimate=_embedding_seconds,
)

STAGES = (
    EMBED,
    replace(EMBED, name="embed_reference", of_reference=True, is_on=lambda s: is_on(s) and bool(s.reference)),
    Stage(
        "semantic",
        "trainready._stages.semantic.semantic",
        "semantic",
        settings=("encoder", "group"),
        cost=Cost(
            1200, mb_per_million_rows=1200, base_minutes=20, minutes_per_gib=30, reads_source=True, is_parallel=True
        ),
        publishes=("semantic",),
        is_on=is_on,
        without_pandas=True,
        fallback="leak_sample",
    ),
    replace(
        EMBED,
        name="leak_sample",
        module="trainready._stages.semantic.leak_sample",
        cost=Cost(3000, 300, 400, base_minutes=30, minutes_per_gib=0.5, reads_source=True, is_parallel=True),
        applies=may_leak,
        per_part=False,
        estimate=None,
    ),
)
