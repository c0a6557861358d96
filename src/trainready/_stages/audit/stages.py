"""The audit's stages."""

from trainready._engine.stage import Stage

STAGES = (
    Stage("scan", "trainready._stages.audit.scan", settings=("max_image_pixels", "decode_timeout"), per_part=True),
    Stage("audit", "trainready._stages.audit.audit", settings=("thresholds", "image_size"), needs=("scan",)),
)
