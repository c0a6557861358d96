"""The values that the rules are written with: paths, inputs, threads and resources."""

import atexit
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trainready
from trainready._engine import cluster, resources
from trainready._engine.launch import Launch, layout_for
from trainready._engine.records import Plan, PlannedPart, read_record
from trainready._engine.runner import explain
from trainready._engine.targets import TARGETS
from trainready._engine.terminal import quieten
from trainready._errors import TrainreadyError
from trainready._settings.loading import load_settings, merge, read_config_file
from trainready._stages.catalog import STAGES, upstream, with_upstream
from trainready._text.phrases import printable

_OFF = "off"


class Rules:
    """Made when the Snakefile is read. Nothing is written until Snakemake builds the jobs of a real run."""

    def __init__(self, workflow: Any, config: Mapping[str, Any], project: Path) -> None:
        self._workflow = workflow
        self._scripts = project / "scripts"
        self.conda = str(project / "envs" / "conda.yaml")
        self._uses_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        self._launch: Launch | None = None
        self._has_begun = False
        self._requested: set[str] = set()
        with _stopping_plainly():
            given = merge(config, json.loads(os.environ.get("TRAINREADY_OVERRIDES", "{}")))
            self.settings = load_settings(merge(read_config_file(project / "config" / "config.yaml"), given))
            self.layout = layout_for(self.settings)
            if workflow.is_main_process:
                environment = hashlib.sha256(Path(self.conda).read_bytes()).hexdigest() if self._uses_conda else ""
                self._launch = Launch(self.settings, environment)
            # A job on a compute node has no network, and must not list the data again.
            self._plan = self._launch.plan if self._launch else read_record(self.layout.plan, Plan)
        self._parts = {part.name: part for part in self._plan.parts}
        self._total_bytes = sum(part.bytes for part in self._plan.parts)

    # Snakemake does not track a param that is a function of `output`, so a moved interpreter reruns nothing.
    def job_command(self, wildcards: Any, output: Any, threads: int) -> list[str]:
        return self._command("job.py", output.artifact, threads)

    def summary_command(self, wildcards: Any, output: Any) -> list[str]:
        return self._command("summary.py", self.layout.root)

    @property
    def summary_log(self) -> str:
        return str(self.layout.log("summary"))

    def artifact(self, stage: str, part: str = "{part}") -> str:
        key = self._plan.keys.get(stage, _OFF)
        return str(self.layout.artifact(stage, key, part if STAGES[stage].per_part else None))

    def log(self, stage: str) -> str:
        return str(self.layout.log(stage, "{part}" if STAGES[stage].per_part else None))

    def inputs(self, stage: str) -> Callable[[Any], dict[str, list[str]]]:
        """The artifacts that a stage declares that it needs, named by their stages."""

        def of_job(wildcards: Any) -> dict[str, list[str]]:
            self._begin()
            if stage not in self._plan.keys:
                _stop(f"The {stage} stage is off with these settings. Name one of the targets: {', '.join(TARGETS)}.")
            return {
                need: [self.artifact(need, part.name) for part in self._parts_of(wildcards)]
                if STAGES[need].per_part
                else [self.artifact(need)]
                for need in upstream(stage, self.settings)
            }

        return of_job

    def target(self, name: str) -> Callable[[Any], list[str]]:
        def artifacts(wildcards: Any) -> list[str]:
            self._begin()
            stages = with_upstream(TARGETS[name], self.settings)
            paths = [self.artifact(stage) for stage in stages if not STAGES[stage].per_part]
            self._requested.update(paths)
            return paths

        return artifacts

    def threads(self, stage: str) -> Callable[[Any], int]:
        return lambda wildcards: self._threads(stage, wildcards)

    def resources(self, stage: str) -> dict[str, Any]:
        def memory_mb(wildcards: Any, attempt: int) -> int:
            need = resources.memory_mb(
                stage, self._parts_of(wildcards), self._threads(stage, wildcards), attempt, self.settings
            )
            return int(min(need, self._node(stage).memory_mb))

        def runtime(wildcards: Any, attempt: int) -> int:
            return resources.runtime_minutes(
                stage, self._parts_of(wildcards), self._threads(stage, wildcards), attempt, self.settings
            )

        return {"mem_mb": memory_mb, "runtime": runtime, **resources.placement(stage, self.settings)}

    @property
    def _on_cluster(self) -> bool:
        return bool(self._workflow.non_local_exec or not self._workflow.is_main_process)

    def _parts_of(self, wildcards: Any) -> list[PlannedPart]:
        part = wildcards.get("part")
        return [self._parts[part]] if part else self._plan.parts

    def _node(self, stage: str) -> cluster.Node:
        if not self._on_cluster:
            return cluster.Node()
        return cluster.largest_node(self.settings.partition_for(resources.gpus_for(stage, self.settings)))

    def _threads(self, stage: str, wildcards: Any) -> int:
        cores = self._workflow.resource_settings.cores or 1
        if self._on_cluster:
            cores = int(min(self.settings.slurm_cpus, self._node(stage).cpus))
        return resources.threads_for(stage, self._parts_of(wildcards), self._total_bytes, cores, self._on_cluster)

    def _command(self, script: str, *arguments: object) -> list[str]:
        python = ["env", f"PYTHONPATH={self._package_link.parent}", "python"] if self._uses_conda else [sys.executable]
        return [*python, str(self._scripts / script), *map(str, arguments)]

    @property
    def _package_link(self) -> Path:
        """A conda environment has the libraries but not this package, which it finds through this link."""
        return self.layout.state / "python" / "trainready"

    def _begin(self) -> None:
        # Input functions are the one hook that runs after Snakemake knows whether this is a dry run, before it looks
        # at any output, and also in a module.
        workflow = self._workflow
        if self._has_begun or self._launch is None or workflow.executor_plugin is None or workflow.dryrun:
            return
        self._has_begun = True
        with _stopping_plainly():
            if self._on_cluster:
                cluster.check_partitions(self.settings)
            try:
                self._launch.begin()
            except OSError as error:
                raise TrainreadyError(explain(error, self.layout)) from error
        if self._uses_conda:
            self._package_link.parent.mkdir(exist_ok=True)
            self._package_link.unlink(missing_ok=True)
            self._package_link.symlink_to(Path(trainready.__file__).parent)
        if not workflow.output_settings.verbose:
            from snakemake.logging import logger

            quieten(logger, self._on_cluster)
        if not self._on_cluster:
            _lift_default_job_rate(workflow.scheduling_settings)
        atexit.register(self._end, self._launch)

    def _end(self, launch: Launch) -> None:
        """Print the verdict last."""
        words = self.layout.closing_words
        # A failed job keeps the summary from running, and with several targets one's summary may have run early.
        if not words.exists() or len(self._workflow.dag_settings.targets) > 1:
            from trainready._engine.finish import finish

            finish(self.layout.root)
        if words.exists():
            is_complete = all(map(os.path.exists, self._requested))
            unfinished = "" if is_complete else "The run did not finish. This is the report of the stages that did.\n"
            print(f"\n{unfinished}{words.read_text(encoding='utf-8')}", flush=True)
        launch.end()


def _lift_default_job_rate(scheduling: Any) -> None:
    """Local jobs never start that fast, and the limit's timer keeps Snakemake alive for a second after the last."""
    limit = scheduling.max_jobs_per_timespan
    if limit and limit.max_jobs >= 100 * limit.timespan:
        scheduling.max_jobs_per_timespan = None


@contextmanager
def _stopping_plainly() -> Iterator[None]:
    try:
        yield
    except TrainreadyError as error:
        _stop(str(error))


def _stop(message: str) -> None:
    # Snakemake would wrap any exception, SystemExit too, in a traceback through the Snakefile.
    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)
    os._exit(1)
