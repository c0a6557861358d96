"""The run: each stage's time and peak memory, the environment, and the settings."""

import json
from typing import Any

from trainready._report.blocks import Block, Facts, Section, Status, Table
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._settings import Settings
from trainready._system.environment import environment_rows
from trainready._text.phrases import byte_size, counted, duration, listed, mebibytes


def run_section(evidence: Evidence, summary: Summary) -> Section:
    by_state: dict[str, list[str]] = {}
    for name, outcome in evidence.outcomes.items():
        if name != "demo" or summary.synthetic:
            by_state.setdefault(outcome.state, []).append(name)
    seconds = sum(outcome.seconds or 0 for outcome in evidence.outcomes.values())
    sentence = f"{counted(len(by_state.get('done', [])), 'stage')} finished, in {duration(seconds)} of job time."
    for state, words in (("failed", "Failed"), ("not_run", "Not run"), ("off", "Off")):
        if state in by_state:
            sentence += f" {words}: {listed(by_state[state], 20)}."
    status = Status("absent", "partly run") if "not_run" in by_state else Status("pass", "ok")
    return Section(
        "The run",
        Status("fail", "failed") if "failed" in by_state else status,
        sentence,
        [*_stages(evidence), _provenance(summary), *_environments(evidence), *_appendices(evidence, summary)],
        "A stage's time is summed over its jobs, from the run that last computed it. Its memory is the largest "
        "resident set of any one of its processes. Only a fixed list of environment variables is recorded.",
    )


def _stages(evidence: Evidence) -> list[Block]:
    bars = [
        Bar(
            f"{name} ({len(outcome.artifacts):,} jobs)" if len(outcome.artifacts) > 1 else name,
            [outcome.seconds],
            f"{duration(outcome.seconds)}, {mebibytes(outcome.peak_memory_mb)}",
        )
        for name, outcome in evidence.outcomes.items()
        if outcome.seconds is not None
    ]
    return [Bars(title="Time and peak memory of each stage", bars=bars)] if bars else []


def _provenance(summary: Summary) -> Facts:
    provenance = summary.provenance
    items = [("trainready", provenance.version)]
    if inputs := provenance.inputs:
        items.append(("Source", "the built-in demo" if summary.synthetic else inputs.source))
        items += [(label, text) for label, text in (("Subset", inputs.subset), ("Hub commit", inputs.revision)) if text]
        items.append(("Input", f"{counted(inputs.file_count, 'file')}, {byte_size(inputs.bytes)}"))
        items.append(("Input fingerprint", inputs.fingerprint))
    defaults = _flattened(Settings().model_dump(mode="json"))
    for name, value in _flattened(provenance.settings).items():
        if name not in ("data", "results") and (value != defaults.get(name) or name == "seed"):
            items.append((name, value))
    note = "Every other setting has its default. `summary.json` holds them all, with each file's fingerprint."
    return Facts(title="To reproduce it", items=items, note=note)


def _environments(evidence: Evidence) -> list[Block]:
    """The fullest record of each machine: on a cluster, the measuring jobs may have run on several."""
    machines: dict[tuple[Any, ...], list[tuple[str, list[tuple[str, str]]]]] = {}
    for name, outcome in evidence.outcomes.items():
        for record in filter(None, (artifact.environment for artifact in outcome.artifacts)):
            machine = (record.get("host"), record.get("slurm_job_id"))
            machines.setdefault(machine, []).append((name, environment_rows(record)))
    return [
        Facts(
            title="Environment" if len(machines) == 1 else f"Environment of {listed(name for name, _ in jobs)}",
            items=max((rows for _, rows in jobs), key=len),
            wide=True,
            folded=place > 0,
        )
        for place, jobs in enumerate(machines.values())
    ]


def _appendices(evidence: Evidence, summary: Summary) -> list[Block]:
    packages = {}
    for outcome in evidence.outcomes.values():
        for artifact in outcome.artifacts:
            packages.update((artifact.environment or {}).get("packages", {}))
    return [
        Facts(title="All settings", items=list(_flattened(summary.provenance.settings).items()), folded=True),
        Table(
            title="Package versions",
            columns=["Package", "Version"],
            rows=sorted((packages or summary.provenance.packages).items()),
            text_columns=2,
            folded=True,
        ),
    ]


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat.update(_flattened(value, f"{prefix}{name}."))
        else:
            flat[prefix + name] = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return dict(sorted(flat.items()))
