"""How a stage declares itself. The workflow derives its cache key and its inputs from this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainready._settings import Settings


@dataclass(frozen=True)
class Stage:
    name: str
    module: str
    """Holds `run(job: Job) -> StageResult`. Its code, and all that it imports, is part of the key."""
    settings: tuple[str, ...] = ()
    """The settings in its key. The job can read no others."""
    needs: Sequence[str] | Callable[[Settings], Sequence[str]] = ()
    """The stages whose results it reads."""
    is_on: Callable[[Settings], bool] = lambda settings: True
    per_part: bool = False
    """One job for each part, which must depend on that part alone."""
    measures: bool = False
    """Runs alone, records its environment, and has `timing_tag` and the partition in its key."""
    uses_device: bool = False
    """Asks SLURM for a GPU when one is configured, and has the GPU type in its key."""
    also_runs: tuple[str, ...] = ()
    """Modules that it starts by name in another process, and so does not import."""
    user_code: tuple[str, ...] = ()
    """Settings that may name a user's `module:function`, whose source is then part of the key."""
    check: Callable[[Settings], None] | None = None
    """A quick test before any job, which raises SettingsError. It imports nothing heavy."""

    def upstream(self, settings: Settings) -> Sequence[str]:
        return self.needs(settings) if callable(self.needs) else self.needs
