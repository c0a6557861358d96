"""Every stage, in the order in which the report speaks of them."""

from trainready._engine.stage import Cost, Stage
from trainready._stages.annotations import stages as annotations
from trainready._stages.audit import stages as audit
from trainready._stages.batching import stages as batching
from trainready._stages.boxes import stages as boxes
from trainready._stages.convert import stages as convert
from trainready._stages.memory import stages as memory
from trainready._stages.recheck import stages as recheck
from trainready._stages.reference import stages as reference
from trainready._stages.semantic import stages as semantic

_SOURCE = (
    Stage(
        "demo",
        "trainready._stages.demo.demo",
        "inspect",
        publishes=("demo",),
        is_on=lambda settings: settings.data is None,
        without_pandas=True,
    ),
    Stage(
        "inspect",
        "trainready._stages.inspect.inspect",
        "inspect",
        cost=Cost(mb_per_million_rows=500, reads_source=True),
        without_pandas=True,
    ),
)

_PACKAGES = (audit, annotations, reference, semantic, boxes, convert, recheck, memory, batching)

STAGES: dict[str, Stage] = {stage.name: stage for each in (_SOURCE, *(p.STAGES for p in _PACKAGES)) for stage in each}
