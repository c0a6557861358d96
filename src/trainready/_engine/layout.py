"""Where things are in a results folder."""

from dataclasses import dataclass
from pathlib import Path

from trainready._sources.model import STATE_FOLDER

REPORT_FILES = ("report.html", "summary.json", "summary.md", "flagged.csv", "review.html")
RECIPE = "config.yaml"
INTERNAL = ("stages", "logs")

_ONLY_JOB = "result"


@dataclass(frozen=True)
class Layout:
    root: Path

    @staticmethod
    def of_artifact(path: Path) -> tuple["Layout", str, str | None]:
        """The folder, stage and part that an artifact's path spells."""
        return Layout(path.absolute().parents[2]), path.parent.name, None if path.stem == _ONLY_JOB else path.stem

    @property
    def state(self) -> Path:
        return self.root / STATE_FOLDER

    @property
    def lock(self) -> Path:
        return self.state / "lock"

    @property
    def plan(self) -> Path:
        return self.state / "plan.json"

    @property
    def recipe(self) -> Path:
        return self.root / RECIPE

    @property
    def launch(self) -> Path:
        return self.state / "launch.json"

    @property
    def dataset(self) -> Path:
        return self.state / "dataset.json"

    @property
    def demo(self) -> Path:
        return self.root / "demo"

    @property
    def images_table(self) -> Path:
        return self.root / "audit" / "images.parquet"

    @property
    def clean(self) -> Path:
        return self.root / "clean"

    @property
    def tfdata(self) -> Path:
        return self.root / "tfdata"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    def part(self, name: str) -> Path:
        return self.state / "parts" / f"{name}.json"

    def stage_folder(self, stage: str) -> Path:
        return self.root / "stages" / stage

    def artifact(self, stage: str, part: str | None = None) -> Path:
        """A job's result. `part` names the job, in a stage that has many."""
        return self.stage_folder(stage) / f"{part or _ONLY_JOB}.json"

    def cache(self, stage: str) -> Path:
        return self.stage_folder(stage) / "cache"

    def key_file(self, stage: str, part: str | None = None) -> Path:
        return self.state / "keys" / (f"{stage}.{part}" if part else stage)

    def log(self, stage: str, part: str | None = None) -> Path:
        return self.root / "logs" / (f"{stage}/{part}.log" if part else f"{stage}.log")

    def failure(self, stage: str, part: str | None = None) -> Path:
        return self.state / "failures" / (f"{stage}.{part}.txt" if part else f"{stage}.txt")

    def stop(self, stage: str, part: str | None = None) -> Path:
        """The findings for which a job, or the launch, refused to go on."""
        return self.failure(stage, part).with_suffix(".json")

    def stops(self) -> list[Path]:
        return sorted(self.failure("any").parent.glob("[!.]*.json"))

    def job_lock(self, stage: str, part: str | None = None) -> Path:
        return self.state / "jobs" / (f"{stage}.{part}" if part else stage)

    def ledger(self, stage: str) -> Path:
        return self.state / "written" / f"{stage}.json"

    def scratch(self, stage: str, part: str | None = None) -> Path:
        return self.state / "scratch" / (f"{stage}.{part}" if part else stage)
