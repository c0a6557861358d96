"""How a stage declares itself. What it needs of other stages is declared by its rule's inputs, in workflow/rules/."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

if TYPE_CHECKING:
    from trainready._engine.records import PlannedPart
    from trainready._engine.run import Run
    from trainready._settings import Settings

Target = Literal["inspect", "audit", "semantic", "convert", "memory", "batching"]
TARGETS: tuple[str, ...] = (*get_args(Target), "all")


@dataclass(frozen=True)
class Cost:
    """What one job asks of a cluster. Too little costs a retry and too much only a place in the queue: be generous."""

    base_mb: int = 1000
    mb_per_thread: int = 0
    mb_per_million_rows: int = 0
    base_minutes: int = 10
    minutes_per_gib: float = 0
    reads_source: bool = False
    is_parallel: bool = False
    mib_for_a_thread: int = 4
    """The least input for which a parallel job is given one more core."""


MEASURING = Cost(4000, mb_per_thread=1000, mb_per_million_rows=500, base_minutes=30, minutes_per_gib=0.5)


@dataclass(frozen=True)
class Stage:
    name: str
    module: str
    """Holds `run(job: Job) -> YourResult`. All the code that `run` reaches is part of the key."""
    target: Target
    """The target that asks for it, and the section of the report that speaks for it."""
    settings: tuple[str, ...] = ()
    """The settings in its key. The job can read no others."""
    cost: Cost = Cost()
    publishes: tuple[str, ...] = ()
    """The files and folders that it puts at the top of the results folder."""
    is_on: Callable[["Settings"], bool] = lambda settings: True
    applies: Callable[["Settings", Sequence["PlannedPart"]], bool] = lambda settings, parts: True
    """Whether the source has anything for it. If not, it is off."""
    per_part: bool = False
    """One job for each part of the source, which must depend on that part alone."""
    of_reference: bool = False
    """With `per_part`: the parts are those of the `reference` datasets."""
    shares: Callable[["Settings", Sequence["PlannedPart"]], Sequence["PlannedPart"]] | None = None
    """Divides its work into jobs, given the source's parts. Each job's key covers the whole dataset."""
    measures: bool = False
    """Runs alone, records its environment, and has the partition in its key."""
    uses_device: bool = False
    """Asks SLURM for a GPU when one is configured. If it measures, the GPU type is in its key."""
    without_pandas: bool = False
    """Starts a fifth of a second sooner. Only for a stage in which no library or user's code needs pandas."""
    also_runs: tuple[str, ...] = ()
    """Functions or classes that it imports by name. Their code is part of the key too."""
    redoes: tuple[str, ...] = ()
    """The stages that made the files which it publishes. They run again if one of those files is lost."""
    user_code: tuple[str, ...] = ()
    """Settings that may name a user's `module:function`, whose source is then part of the key."""
    state: Callable[["Settings"], object] | None = None
    """Gives a JSON value for the key, such as the digest of a file that a setting names. A job fails if the value is
    another when it starts or ends."""
    wishes: tuple[str, ...] = ()
    """Stages that it needs unless they lack a download, or would take long and have never been asked for."""
    insists: Callable[["Settings"], bool] = lambda settings: False
    """Whether it needs its wishes however long they take."""
    fallback: str | None = None
    """A stage of bounded cost, with the same download, that takes this one's place where it is a wish that would take
    long. It is off otherwise."""
    migrate: Callable[["Run"], None] | None = None
    """Saves what it must keep of an earlier release's run on this dataset. It is called before anything is removed."""
    check: Callable[["Settings"], None] | None = None
    """A quick test before any job, which raises SettingsError. It imports nothing heavy."""
    download: Callable[["Settings"], None] | None = None
    """Fetches what its jobs need, or raises. It is called where Snakemake runs, and only if a job is about to."""
    estimate: Callable[["Settings", Sequence["PlannedPart"], int], float] | None = None
    """The seconds that these jobs would take on so many cores. A stage with one job is given all parts.

    Where the sum over a stage and its needs is long, `all` leaves that stage out, and runs the rest of its target.
    """

    @property
    def has_many_jobs(self) -> bool:
        return self.per_part or self.shares is not None
