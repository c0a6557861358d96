"""Works out a run from its settings: the parts of the data, and each stage's key. It writes nothing."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import trainready
from trainready._engine.code_state import code_state, user_code_state
from trainready._engine.records import Plan, PlannedPart
from trainready._engine.resources import gpus_for
from trainready._engine.stage import Stage
from trainready._settings import Settings
from trainready._sources.model import Dataset, Part
from trainready._stages.catalog import STAGES, upstream
from trainready._stages.demo import shape as demo


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    parts: list[Part]


def open_source(settings: Settings) -> Source | None:
    """The user's dataset, checked for all that can be checked before any job; None for the demo."""
    if settings.data is None:
        return None
    # These need pyarrow, which the Snakefile of a job on a cluster node can do without.
    from trainready._sources.labels import check_labels
    from trainready._sources.opening import open_dataset
    from trainready._sources.parts import split_into_parts

    dataset = open_dataset(settings.data, settings)
    check_labels(dataset)
    return Source(dataset, split_into_parts(dataset, settings.part_mb))


def make_plan(settings: Settings, source: Source | None, environment: str = "") -> Plan:
    """`environment` stands for the jobs' libraries when they are not this process's."""
    values = settings.model_dump(mode="json")
    data_digest = _digest(repr(source.dataset), [part.name for part in source.parts]) if source else "demo"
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
        parts=[_summarize(part) for part in source.parts] if source else _demo_parts(keys["demo"]),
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


def _summarize(part: Part) -> PlannedPart:
    from trainready._sources.parts import cost, row_groups

    groups = [(piece.file, rows, size) for piece in part.pieces for rows, size in row_groups(piece)]
    return PlannedPart(
        name=part.name,
        split=part.split,
        rows=sum(rows for _, rows, _ in groups),
        bytes=sum(cost(*group) for group in groups),
        largest_group_bytes=max(size for _, _, size in groups),
    )


def _demo_parts(key: str) -> list[PlannedPart]:
    return [
        PlannedPart(name=f"{split}-{key[:12]}", split=split, rows=rows, bytes=rows * demo.TYPICAL_IMAGE_BYTES)
        for split, (rows, _) in demo.SPLITS.items()
    ]


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
