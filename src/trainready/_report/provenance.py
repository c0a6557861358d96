"""What reproduces a run."""

import hashlib

from trainready._report.evidence import Evidence
from trainready._report.schema import InputFile, Inputs, Provenance
from trainready._sources.model import Dataset


def read_provenance(evidence: Evidence) -> Provenance:
    plan = evidence.run.plan
    return Provenance(
        version=plan.version,
        settings=plan.settings,
        seeds={name: value for name, value in plan.settings.items() if name.split("_")[-1] == "seed"},
        inputs=_inputs(evidence.dataset) if evidence.dataset else None,
        packages=dict(sorted(plan.packages.items())),
    )


def _inputs(dataset: Dataset) -> Inputs:
    # No path and no time goes in, so that a copy of the data has the same fingerprint.
    digest = hashlib.sha256()
    for file in dataset.files:
        digest.update(f"{file.name}\0{file.split}\0{file.size}\0{file.fingerprint}\0".encode(errors="replace"))
    return Inputs(
        source=dataset.source,
        subset=dataset.subset,
        revision=dataset.revision,
        fingerprint=digest.hexdigest()[:32],
        file_count=len(dataset.files),
        bytes=dataset.files.total_bytes,
        files=[
            InputFile(name=file.name, split=file.split, bytes=file.size, fingerprint=file.fingerprint)
            for file in dataset.files
            if file.fingerprint
        ],
    )
