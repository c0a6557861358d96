"""Works out a run's plan: the jobs of each stage, and a key of all that can change its result. It writes nothing."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import trainready
from trainready._engine.code_digest import digest_of_function, digest_of_user_code
from trainready._engine.records import Plan, PlannedPart
from trainready._engine.resources import gpus_for
from trainready._engine.source import Source
from trainready._engine.stage import Stage
from trainready._settings import Settings


def make_plan(
    settings: Settings,
    stages: Mapping[str, Stage],
    needs: Mapping[str, Collection[str]],
    source: Source | None,
    parts: list[PlannedPart],
    environment: str = "",
    references: Sequence[Source] = (),
) -> Plan:
    """`needs` gives the stages that each one reads. `environment` stands for the jobs' libraries, if not ours."""
    values = settings.model_dump(mode="json")
    names = [
        name
        for name, stage in stages.items()
        if name in needs and stage.is_on(settings) and stage.applies(settings, parts)
    ]
    on = {name: sorted(need for need in needs[name] if need in names) for name in names}
    data = source.digest() if source else None
    keys: dict[str, str] = {}
    lineages: dict[str, str] = {}
    codes: dict[str, str] = {}
    states: dict[str, str] = {}
    user_codes: dict[str, str] = {}
    packages: dict[str, str] = {}
    order = list(TopologicalSorter(on).static_order())
    shares = {name: list(divide(settings, parts)) for name in order if (divide := stages[name].shares)}
    reference_parts = [part for each in references for part in each.planned_parts()]
    shares |= {name: reference_parts for name in order if stages[name].of_reference}
    for name in order:
        stage = stages[name]
        if stage.check:
            stage.check(settings)
        code, libraries = digest_of_function(stage.module, "run")
        others = [digest_of_function(*each.rsplit(".", 1)) for each in stage.also_runs]
        libraries = libraries | {library: version for other in others for library, version in other.libraries.items()}
        packages |= libraries
        codes[name] = digest(code, [other.code for other in others], environment or libraries)
        if stage.state:
            states[name] = digest(stage.state(settings))
        if stage.user_code:
            user_codes[name] = digest_of_modules(stage, settings)
        compares = not stage.per_part and any(stages[need].of_reference for need in on[name])
        lineages[name] = digest(
            name,
            codes[name],
            [digest_of_user_code(str(values[setting]), setting) for setting in stage.user_code],
            _hardware(stage, settings),
            None if stage.per_part else data,
            [keys[need] for need in on[name] if shares.get(need) != []],
            *(each.digest() for each in references if compares),
        )
        own = {setting: values[setting] for setting in stage.settings}
        keys[name] = digest(lineages[name], own, states.get(name))
    return Plan(
        version=trainready.__version__,
        settings=values,
        source=source.dataset.source if source else None,
        subset=source.dataset.subset if source else None,
        keys=keys,
        lineages=lineages,
        codes=codes,
        states=states,
        user_codes=user_codes,
        redoes={name: list(stages[name].redoes) for name in order if stages[name].redoes},
        needs={name: on[name] for name in order},
        parts=parts,
        per_part=[name for name in order if stages[name].per_part],
        shares=shares,
        packages=dict(sorted(packages.items())),
    )


def digest_of_modules(stage: Stage, settings: Settings) -> str:
    """Of the user's code that the stage runs, without the libraries, which may be others where a job runs."""
    found = (digest_of_user_code(str(getattr(settings, setting)), setting) for setting in stage.user_code)
    return digest([each and each.code for each in found])


def _hardware(stage: Stage, settings: Settings) -> list[Any]:
    """The settings that decide where a measurement is taken."""
    if not stage.measures:
        return []
    gpus = gpus_for(stage, settings)
    gpu_type = settings.slurm_gpu_type if gpus else None
    partition = settings.partition_for(gpus)
    return [partition, gpus, gpu_type, settings.slurm_cpus, settings.slurm_exclusive]


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
