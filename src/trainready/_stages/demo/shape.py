"""The demo's size, which the workflow plans with before the data exists."""

from trainready._engine.records import PlannedPart

SPLITS = {"train": (204, 3), "validation": (48, 2)}
"""Images and shards."""

DEMO_PARTS = [
    PlannedPart(name=f"{split}-demo", split=split, rows=rows, bytes=rows * 12_000)
    for split, (rows, _) in SPLITS.items()
]
