"""Every stage, in an order in which each follows those that it needs."""

from collections.abc import Iterable

from trainready._engine.stage import Stage
from trainready._settings import Settings
from trainready._stages.audit import stages as audit
from trainready._stages.batching import stages as batching
from trainready._stages.convert import stages as convert
from trainready._stages.memory import stages as memory

_SOURCE = (
    Stage("demo", "trainready._stages.demo.demo", is_on=lambda settings: settings.data is None),
    Stage("inspect", "trainready._stages.inspect.inspect"),
)

STAGES = {stage.name: stage for stage in (*_SOURCE, *audit.STAGES, *convert.STAGES, *memory.STAGES, *batching.STAGES)}


def upstream(name: str, settings: Settings) -> list[str]:
    """The stages whose artifacts are this one's inputs."""
    needs = [*STAGES[name].upstream(settings), *(["demo"] if name != "demo" else [])]
    return [need for need in needs if STAGES[need].is_on(settings)]


def with_upstream(names: Iterable[str], settings: Settings) -> list[str]:
    """These stages and all that they need, in running order, without those that are off."""
    wanted = {name for name in names if STAGES[name].is_on(settings)}
    for name in reversed(STAGES):
        if name in wanted:
            wanted.update(upstream(name, settings))
    return [name for name in STAGES if name in wanted]
