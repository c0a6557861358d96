"""The stages that look for train's images in the `reference` datasets."""

from dataclasses import replace

from trainready._engine.stage import Stage
from trainready._settings import Settings
from trainready._stages.audit import stages as audit


def _is_on(settings: Settings) -> bool:
    return bool(settings.reference)


_AUDIT = {stage.name: stage for stage in audit.STAGES}

STAGES = (
    replace(_AUDIT["scan"], name="scan_reference", of_reference=True, is_on=_is_on),
    Stage(
        "reference",
        "trainready._stages.reference.reference",
        "audit",
        settings=("thresholds",),
        cost=_AUDIT["audit"].cost,
        is_on=_is_on,
        without_pandas=True,
    ),
)
