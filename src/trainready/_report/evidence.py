"""Everything that the report may speak of: the results of the stages that finished."""

from trainready._engine.run import Run
from trainready._engine.stage import Target
from trainready._report.outcomes import Outcome, read_outcome
from trainready._stages.audit.result import AuditResult
from trainready._stages.batching.result import DeviceResult, LoadersResult, ModelResult, RecommendResult, TrainingResult
from trainready._stages.catalog import STAGES
from trainready._stages.convert.result import PublishResult, SelectResult
from trainready._stages.inspect.result import InspectResult
from trainready._stages.memory.result import LoaderMemoryResult, MemoryFitResult, ModelMemoryResult
from trainready._writers.registry import FORMATS


class Evidence:
    """Each result is None unless its stage finished for today's settings and inputs."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.outcomes = {name: read_outcome(run, stage) for name, stage in STAGES.items()}
        self.inspect = self.outcomes["inspect"].result(InspectResult)
        self.audit = self.outcomes["audit"].result(AuditResult)
        self.select = self.outcomes["select"].result(SelectResult)
        published = {format.folder: self.outcomes[format.stage].result(PublishResult) for format in FORMATS}
        self.published = {folder: result for folder, result in published.items() if result}
        """The converted copies, by their folders."""
        self.loader_memory = self.outcomes["loader_memory"].result(LoaderMemoryResult)
        self.model_memory = self.outcomes["model_memory"].result(ModelMemoryResult)
        self.memory_fit = self.outcomes["memory_fit"].result(MemoryFitResult)
        self.time_loaders = self.outcomes["time_loaders"].result(LoadersResult)
        self.time_tfdata = self.outcomes["time_tfdata"].result(LoadersResult)
        self.time_device = self.outcomes["time_device"].result(DeviceResult)
        self.time_model = self.outcomes["time_model"].result(ModelResult)
        self.time_training = self.outcomes["time_training"].result(TrainingResult)
        self.recommend = self.outcomes["recommend"].result(RecommendResult)
        # The demo's data is a result like any other, and may not have been made.
        has_data = not run.plan.synthetic or self.outcomes["demo"].state == "done"
        self.dataset = run.dataset if has_data else None

    @property
    def classes(self) -> list[str]:
        result = self.audit or self.select or self.inspect
        return result.classes if result else []

    def stages_of(self, target: Target) -> list[str]:
        return [name for name, stage in STAGES.items() if stage.target == target]

    def failed_before(self, stage: str) -> Outcome | None:
        """The first failed stage among this one and all that it needs."""
        outcome = self.outcomes[stage]
        if outcome.state != "not_run":
            return outcome if outcome.state == "failed" else None
        return next(filter(None, map(self.failed_before, self.run.plan.needs.get(stage, ()))), None)
