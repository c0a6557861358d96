"""Works out a run from its settings: the parts of the data, and each stage's key. It writes nothing."""

import hashlib
import json
from typing import Any

import trainready
from trainready._engine.code_state import code_state, user_code_state
from trainready._engine.records import Plan, PlannedPart
from trainready._engine.resources import gpus_for
from trainready._engine.source import Source
from trainready._engine.stage import Stage
from trainready._settings import Settings
from trainready._stages.catalog import STAGES, upstream
from trainready._stages.demo import shape as demo


def make_plan(settings: Settings, source: Source | None, environment: str = "") -> Plan:
    """`environment` stands for the jobs' libraries when they are not this process's."""
    values = settings.model_dump(mode="json")
    data_digest = source.digest() if source else "demo"
    keys: dict[str, str] = {}
    lineages: dict[str, str] = {}
    packages: dict[str, str] = {}
    for name, stage in STAGES.items():
        if not stage.is_on(settings):
            continue
        if stage.check:
            stage.check(settings)
        code, libraries = code_state([stage.module, *stage.also_runs])
        packages |= libraries
        lineages[name] = _digest(
            name,
            code,
            environment or libraries,
            [user_code_state(str(values[setting]), setting) for setting in stage.user_code],
            _placement(stage, settings),
            None if stage.per_part else data_digest,
            [keys[need] for need in upstream(name, settings)],
        )
        keys[name] = _digest(lineages[name], {setting: values[setting] for setting in stage.settings})
    return Plan(
        version=trainready.__version__,
        settings=values,
        source=source.dataset.source if source else None,
        subset=source.dataset.subset if source else None,
        keys=keys,
        lineages=lineages,
        parts=source.planned_parts() if source else _demo_parts(keys["demo"]),
        packages=dict(sorted(packages.items())),
    )


def _placement(stage: Stage, settings: Settings) -> list[Any]:
    """The settings that decide which hardware a measurement is taken on."""
    if not stage.measures:
        return []
    gpus = gpus_for(stage.name, settings)
    gpu_type = settings.slurm_gpu_type if gpus else None
    return [
        settings.timing_tag,
        settings.partition_for(gpus),
        gpus,
        gpu_type,
        settings.slurm_cpus,
        settings.slurm_exclusive,
    ]


def _demo_parts(key: str) -> list[PlannedPart]:
    return [
        PlannedPart(name=f"{split}-{key[:12]}", split=split, rows=rows, bytes=rows * demo.TYPICAL_IMAGE_BYTES)
        for split, (rows, _) in demo.SPLITS.items()
    ]


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
