"""Takes a recipe from the plan of a results folder of release 0.1, which stored every setting, given or not."""

import os
from pathlib import Path
from typing import Any

from trainready._engine.layout import Layout
from trainready._engine.records import Plan
from trainready._settings import Settings
from trainready._settings.paths import anchored
from trainready._settings.removed import without_removed

_DEFAULTS: dict[str, Any] = {
    "image_size": 224,
    "batch_size": 32,
    "seed": 0,
    "missing_label": -1,
    "max_image_pixels": 450_000_000,
    "max_image_mb": 1024,
    "part_mb": 512,
    "decode_timeout": 120,
    "encoder": "auto",
    "formats": ["parquet", "tfdata"],
    "compression": "none",
    "model": "resnet18",
    "device": "auto",
    "optimizer": "adamw",
    "precision": "float32",
    "gpus_per_node": 1,
    "epochs": 1,
    "slurm_cpus": 8,
}
"""Those of that release. The others were empty, or false."""
_THRESHOLDS = {
    "imbalance": 10,
    "normal_share": 0.5,
    "grayscale": 0.01,
    "tiny": 32,
    "odd_size": 2,
    "odd_aspect": 2.85,
    "dark": 0.32,
    "bright": 0.95,
    "blurry": 0.25,
    "low_information": 1.5,
    "near_duplicate": 0.92,
}


def released_recipe(plan: Plan, layout: Layout) -> dict[str, Any]:
    """The settings that were not at that release's defaults. The rest follow today's."""
    defaults = _DEFAULTS | ({"transform": "center_crop"} if plan.format_version == 1 else {})
    recipe = {
        key: value
        for key, value in without_removed(plan.settings).items()
        if key in Settings.model_fields.keys() - {"results", "replace", "fail_on", "gate", "thresholds"}
        and (value != defaults[key] if key in defaults else value is not False and value not in (None, "", [], {}))
    }
    if thresholds := {
        key: value for key, value in plan.settings["thresholds"].items() if value != _THRESHOLDS.get(key)
    }:
        recipe["thresholds"] = thresholds
    # The launch folder was not recorded, but it is what a relative `results` or `data` was joined to.
    from_data = _start(Path(plan.source), recipe["data"]) if plan.source else None
    from_results = _start(layout.root, plan.settings["results"])
    folder = from_data if from_data and os.path.exists(plan.source or "") else from_results or from_data
    if plan.source and (folder is None or os.path.exists(plan.source)):
        recipe["data"] = plan.source
    return anchored(recipe, folder or Path.cwd())


def _start(path: Path, spelt: str) -> Path | None:
    """The folder from which `spelt` leads to `path`, if it is relative and leads down."""
    steps = Path(spelt).parts
    start = len(path.parts) - len(steps)
    return Path(*path.parts[:start]) if start > 0 and path.is_absolute() and path.parts[start:] == steps else None
