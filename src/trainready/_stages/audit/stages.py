"""The audit's stages."""

from trainready._engine.stage import Cost, Stage

STAGES = (
    Stage(
        "scan",
        "trainready._stages.audit.scan",
        "audit",
        settings=("max_image_pixels", "decode_timeout"),
        cost=Cost(600, mb_per_thread=400, minutes_per_gib=10, reads_source=True, is_parallel=True),
        per_part=True,
        without_pandas=True,
    ),
    Stage(
        "audit",
        "trainready._stages.audit.audit",
        "audit",
        settings=("thresholds", "group", "image_size", "integer_range", "float_range", "bands", "alpha"),
        cost=Cost(
            1200, mb_per_thread=150, mb_per_million_rows=800, minutes_per_gib=0.5, reads_source=True, is_parallel=True
        ),
        publishes=("audit",),
        without_pandas=True,
    ),
)
