"""The stage that judges the repaired copy."""

from trainready._engine.stage import Cost, Stage

STAGES = (
    Stage(
        "recheck",
        "trainready._stages.recheck.recheck",
        "convert",
        settings=("thresholds",),
        cost=Cost(mb_per_million_rows=1400, minutes_per_gib=0.1),
        is_on=lambda settings: bool(settings.formats),
        without_pandas=True,
    ),
)
