"""The values that the rules are written with: paths, key files, threads and resources."""

import atexit
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from snakemake.io import local

import trainready
from trainready._engine import cluster, guard, resources
from trainready._engine.commands import stop_text
from trainready._engine.full_disk import full_disk_message, is_full
from trainready._engine.launch import Asked, Completion, Launch, Means
from trainready._engine.layout import Layout
from trainready._engine.recipe import Recipe
from trainready._engine.records import Plan, PlannedPart, read_record
from trainready._engine.request import hand_to_cluster_jobs, read_request
from trainready._engine.runner import explain
from trainready._engine.slurm_plugin import patch_plugin
from trainready._engine.snakemake_internals import Invocation, stop
from trainready._engine.stage import TARGETS, Stage
from trainready._errors import TrainreadyError
from trainready._settings import Settings
from trainready._system.machine import usable_cores
from trainready._system.processes import collect_garbage_rarely
from trainready._text.phrases import printable

_LONG_AGO = 10**9


class Report(Protocol):
    """The module that ends every run."""

    def is_up_to_date(self, results: Path) -> bool: ...
    def finish(self, results: Path) -> tuple[str, int]: ...


@dataclass(frozen=True)
class _InputFunction:
    """An input whose files are known only once the data has been listed, and what it stands for until then."""

    files: Callable[[Any], list[str]]
    pattern: str | None = None
    target: str | None = None

    def __call__(self, wildcards: Any) -> list[str]:
        return self.files(wildcards)


class Rules:
    """Made when the Snakefile is read, which checks the settings. The data is opened when Snakemake builds the jobs.

    Nothing is downloaded or written unless jobs are to run.
    """

    def __init__(
        self,
        workflow: Any,
        config: Mapping[str, Any],
        project: Path,
        stages: Mapping[str, Stage],
        demo_parts: list[PlannedPart],
        report: Report,
        complete: Completion,
    ) -> None:
        self._snakemake = Invocation(workflow)
        self._project, self._stages, self._demo_parts, self._report = project, stages, demo_parts, report
        self._complete = complete
        self.conda = str(project / "envs" / "conda.yaml")
        self._key_files: dict[Path, list[str]] = {}
        self._is_all_asked = False
        self._wanted: set[tuple[str, str | None]] = set()
        with _stopping_plainly():
            self._request = read_request(self._snakemake, config, project / "config" / "config.yaml")
            results = self._request.results()
            self.layout = Layout(Path(results).resolve())
            guard.check_path(self.layout.root)
            if self._snakemake.is_main_process:
                self._recipe = Recipe(self._request)
                self.settings = self._recipe.settings
            else:
                self.settings = Settings.model_validate({**self._plan.settings, "results": results})

    def results(self, name: str | Path) -> str:
        """A path in the results folder, spelt as the setting is, which is how a user asks for it."""
        # The jobs write where the setting says, so a module's `prefix` must leave the path alone.
        return local(str(Path(self.settings.results, name)))

    def every(self, pattern: str) -> _InputFunction:
        """The input that is this output, with `{part}` in its name, of each of a stage's jobs."""
        stage = Path(pattern).parent.name
        return _InputFunction(
            lambda _: [local(pattern.format(part=part.name)) for part in self._plan.jobs.get(stage, ())],
            pattern=pattern,
        )

    def if_on(self, stage: str, path: str) -> _InputFunction:
        """The input that is this output of a stage, if the plan has that stage."""
        return _InputFunction(lambda _: [path] if stage in self._plan.keys else [], pattern=path)

    def if_needed(self, stage: str, wished: str, path: str) -> _InputFunction:
        """The input of `stage` that is this output of one of its `wishes` or their fallbacks, if the plan needs it."""
        return _InputFunction(lambda _: [path] if wished in self._plan.needs.get(stage, ()) else [])

    def target(self, *names: str) -> _InputFunction:
        """The input that is the artifact of each stage of these targets. The last is the rule's own."""

        def artifacts(wildcards: Any) -> list[str]:
            if not self._artifacts(names[-1:]):
                stop(f"The {names[-1]} target is off with these settings. docs/settings.md says what turns it on.")
            return self._artifacts(names)

        return _InputFunction(artifacts, target=names[-1])

    def all_targets(self, wildcards: Any) -> list[str]:
        """The input that is the artifact of every stage, but for those that `all` leaves out."""
        # In a module, only this call shows that another workflow's rule wants the report.
        self._is_all_asked = True
        return [self._spelt(self.layout.artifact(name)) for name in self._stages_of_all]

    def key(self, stage: str) -> _InputFunction:
        """The input through which Snakemake learns that a job's settings, code or data have changed."""

        def key_file(wildcards: Any) -> list[str]:
            part = wildcards.get("part")
            if stage not in self._plan.keys:
                stop(f"The {stage} stage is off with these settings. Name one of the targets: {', '.join(TARGETS)}.")
            self._wanted.add((stage, part))
            if self._launch and not self._launch.is_current(stage, part):
                with _stopping_plainly():
                    self._launch.download_for(stage)
            return self._key_file(stage, part, lambda launch: launch.is_current(stage, part))

        return _InputFunction(key_file)

    def report_key(self, wildcards: Any) -> list[str]:
        def is_current(launch: Launch) -> bool:
            return launch.stored_plan() == launch.plan and self._report.is_up_to_date(self.layout.root)

        return self._key_file("summary", None, is_current)

    def threads(self, stage: str) -> Callable[[Any], int]:
        return lambda wildcards: self._threads(self._stages[stage], wildcards)

    def resources(self, name: str) -> dict[str, Any]:
        stage = self._stages[name]

        def memory_mb(wildcards: Any, attempt: int) -> int:
            parts, threads = self._parts_of(stage, wildcards), self._threads(stage, wildcards)
            wanted = resources.memory_mb(stage, parts, threads, attempt, self.settings)
            return int(min(wanted, self._limits(stage, threads).memory_mb))

        def runtime(wildcards: Any, attempt: int) -> int:
            parts, threads = self._parts_of(stage, wildcards), self._threads(stage, wildcards)
            wanted = resources.runtime_minutes(stage, parts, threads, attempt, self.settings)
            return int(min(wanted, self._limits(stage, threads, memory_mb(wildcards, attempt)).minutes))

        return {"mem_mb": memory_mb, "runtime": runtime, **resources.placement(stage, self.settings)}

    # Snakemake does not track a param that is a function of `output`, so a moved interpreter reruns nothing.
    def job_command(self, wildcards: Any, output: Any, threads: int) -> list[str]:
        return self._command("job.py", Path(output.result).absolute(), threads)

    def report_command(self, wildcards: Any, output: Any) -> list[str]:
        return self._command("summary.py", self.layout.root)

    def launch(self, may_download: bool = True) -> Launch:
        """Plan the run. Each stage needs the stages whose outputs are its rule's inputs."""
        collect_garbage_rarely()
        rules = list(self._snakemake.rules())
        folder = Path(self.results("stages"))
        stage_of = {
            output: Path(artifact).parent.name
            for rule in rules
            for artifact in rule.outputs
            if Path(artifact).parent.parent == folder and Path(artifact).parent.name in self._stages
            for output in rule.outputs
        }
        needs: dict[str, set[str]] = {}
        forced, asked, is_all = set[str](), set[str](), self._is_all_asked
        for rule in rules:
            own = {stage_of[output] for output in rule.outputs if output in stage_of}
            paths = [getattr(item, "pattern", item) for item in rule.inputs]
            needs |= {stage: {stage_of[path] for path in paths if path in stage_of} for stage in own}
            targets = {item.target for item in rule.inputs if isinstance(item, _InputFunction)}
            stages = own | {name for name, stage in self._stages.items() if stage.target in targets}
            if rule.is_forced:
                forced |= stages
            if rule.is_asked:
                asked |= stages
                is_all |= self.results("report.html") in (*paths, *rule.outputs)
        environment = hashlib.sha256(Path(self.conda).read_bytes()).hexdigest() if self._snakemake.uses_conda else ""
        cores = self.settings.slurm_cpus if self._snakemake.on_cluster else min(self._snakemake.cores, usable_cores())
        means = Means(cores, environment, may_download)
        wanted = Asked(asked, is_all, forced)
        return Launch(self._recipe, self._stages, needs, self._demo_parts, self._complete, means, wanted)

    @cached_property
    def _launch(self) -> Launch | None:
        """None in a cluster's job, which has no network and must not list the data again."""
        if not self._snakemake.is_main_process:
            return None
        with _stopping_plainly():
            _say(self._recipe.news())
            launch = self.launch(may_download=self._snakemake.runs_jobs)
            _say(launch.notices)
            # An input function is the one hook that runs after Snakemake knows whether this is a dry run, before it
            # looks at any output, and also in a module.
            if self._snakemake.runs_jobs:
                self._begin(launch)
            if launch.stop and self._snakemake.runs_jobs:
                self._end(launch)
            elif launch.stop:
                record = self._recipe.record
                print(
                    stop_text(
                        launch.stop.findings, record.launcher, {**record.recipe, "results": self.settings.results}
                    ),
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)
        return launch

    @cached_property
    def _plan(self) -> Plan:
        return self._launch.plan if self._launch else read_record(self.layout.plan, Plan)

    @cached_property
    def _stages_of_all(self) -> list[str]:
        if not (launch := self._launch):
            return [name for name in self._plan.keys if name not in self._plan.jobs]
        with self._writing(), _stopping_plainly():
            left_out = launch.leave_out()
        _say(left_out.values())
        return [name for name in launch.plan.keys if name not in launch.plan.jobs and name not in left_out]

    @cached_property
    def _sizes(self) -> dict[str, tuple[dict[str, PlannedPart], int]]:
        """The jobs of each stage that has many, by name, and the bytes of them all."""
        return {
            stage: ({part.name: part for part in parts}, sum(part.bytes for part in parts))
            for stage, parts in self._plan.jobs.items()
        }

    def _artifacts(self, targets: Collection[str]) -> list[str]:
        stages = [name for name in self._plan.keys if self._stages[name].target in targets]
        return [self._spelt(self.layout.artifact(name)) for name in stages if name not in self._plan.jobs]

    def _spelt(self, path: Path) -> str:
        return self.results(path.relative_to(self.layout.root))

    def _key_file(self, stage: str, part: str | None, is_current: Callable[[Launch], bool]) -> list[str]:
        """A file that is newer than the job's outputs if they are to be made again, and otherwise older than any."""
        path = self.layout.key_file(stage, part)
        if path not in self._key_files:
            files = [self._spelt(path)]
            if self._launch:
                is_dated_back = path.is_file() and path.stat().st_mtime == _LONG_AGO
                is_kept = is_current(self._launch)
                if not self._snakemake.runs_jobs:
                    files = files * is_dated_back if is_kept else [self._outdated.name]
                elif not (is_kept and is_dated_back):
                    # Snakemake passes over a newer input whose content it has seen before, so the time goes in too.
                    with self._writing():
                        path.write_text(f"{self._plan.keys.get(stage, '')} {time.time_ns()}\n")
                    os.utime(path, (_LONG_AGO, _LONG_AGO) if is_kept else None)
            self._key_files[path] = files
        return self._key_files[path]

    @cached_property
    def _outdated(self) -> Any:
        """Stands for the key files in a dry run, which may not write in the results folder."""
        return tempfile.NamedTemporaryFile(prefix="trainready-new-key-")

    def _parts_of(self, stage: Stage, wildcards: Any) -> list[PlannedPart]:
        return [self._sizes[stage.name][0][wildcards.part]] if stage.has_many_jobs else self._plan.parts

    def _limits(self, stage: Stage, cpus: int = 1, memory_mb: int = 0) -> cluster.Node:
        if not self._snakemake.on_cluster:
            return cluster.Node()
        return cluster.limits(self.settings, resources.gpus_for(stage, self.settings), cpus, memory_mb)

    def _threads(self, stage: Stage, wildcards: Any) -> int:
        on_cluster = self._snakemake.on_cluster
        cores = int(min(self.settings.slurm_cpus, self._limits(stage).cpus)) if on_cluster else self._snakemake.cores
        parts = self._parts_of(stage, wildcards)
        total = self._sizes[stage.name][1] if stage.has_many_jobs else sum(part.bytes for part in parts)
        return resources.threads_for(stage, parts, total, cores, on_cluster)

    def _command(self, script: str, *arguments: object) -> list[str]:
        python = [sys.executable]
        if self._snakemake.uses_conda:
            python = ["env", f"PYTHONPATH={self._package_link.parent}", "python"]
        return [*python, str(self._project / "scripts" / script), *map(str, arguments)]

    @property
    def _package_link(self) -> Path:
        """A conda environment has the libraries but not this package, which it finds through this link."""
        return self.layout.state / "python" / "trainready"

    def _begin(self, launch: Launch) -> None:
        if self._snakemake.on_cluster:
            cluster.check_partitions(self.settings)
            patch_plugin()
            hand_to_cluster_jobs(self._snakemake, self._request)
        else:
            self._snakemake.lift_default_job_rate()
        with self._writing():
            launch.begin()
        if self._snakemake.uses_conda:
            self._package_link.parent.mkdir(exist_ok=True)
            self._package_link.unlink(missing_ok=True)
            self._package_link.symlink_to(Path(trainready.__file__).parent)
        self._snakemake.quieten(self._has_stopped, self._has_only_stopped)
        self._snakemake.never_retry(self._has_stopped)
        # `onsuccess` is skipped when there is nothing to do, and neither it nor `onerror` is taken from a module.
        atexit.register(self._end, launch)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            stop(explain(error, self.layout))

    def _has_stopped(self, output: str) -> bool:
        """Whether this is the artifact of a job that has raised a `Stop`, which a retry would only raise again."""
        if not output.startswith(f"{self.results('stages')}/"):
            return False
        _, stage, part = Layout.of_artifact(Path(output))
        return self.layout.stop(stage, part).is_file()

    def _has_only_stopped(self) -> bool:
        return bool(self.layout.stops()) and not any(self.layout.failure("any").parent.glob("*.txt"))

    def _end(self, launch: Launch) -> None:
        """Bring the report up to date, whichever files were asked for and whatever failed, and print the verdict."""
        with self._writing():
            launch.withdraw_if_stopped()
        verdict, status = self._report.finish(self.layout.root)
        if not self._has_only_stopped() and not all(self.layout.artifact(*job).exists() for job in self._wanted):
            # A job that found no room could not leave a note of it either.
            cause = f"{full_disk_message(self.layout.root)} " if is_full(self.layout.state) else ""
            print(
                f"\nThe run did not finish. {printable(cause, keep='')}This is the report of the stages that did.",
                end="",
            )
        print(f"\n{verdict}", flush=True)
        launch.end()
        # `fail_on` can't be a rule's failure, as Snakemake would delete the report that it had just written.
        if status:
            os._exit(status)


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line, keep=""), file=sys.stderr, flush=True)


@contextmanager
def _stopping_plainly() -> Iterator[None]:
    try:
        yield
    except TrainreadyError as error:
        stop(str(error))
