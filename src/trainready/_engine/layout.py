"""Where things are in a results folder."""

from dataclasses import dataclass
from pathlib import Path

from trainready._sources.model import STATE_FOLDER

PUBLISHED = (
    "audit",
    "clean",
    "tfdata",
    "demo",
    "report.html",
    "summary.json",
    "summary.md",
    "flagged.csv",
    "dropped.csv",
)
"""What users read. Every file under these names is entered in a ledger before it is written."""

INTERNAL = ("stages", "logs")


@dataclass(frozen=True)
class Layout:
    root: Path

    @staticmethod
    def of_artifact(path: Path) -> tuple["Layout", str, str, str | None]:
        """The folder, stage, key and part that an artifact's path spells."""
        key, _, part = path.stem.partition(".")
        return Layout(path.absolute().parents[2]), path.parent.name, key, part or None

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
    def dataset(self) -> Path:
        return self.state / "dataset.json"

    @property
    def closing_words(self) -> Path:
        """The verdict as the terminal shows it, printed after Snakemake's own last line."""
        return self.state / "verdict.txt"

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

    def artifact(self, stage: str, key: str, part: str | None = None) -> Path:
        """The key is in the name, so a result for other settings or inputs is never taken for this one."""
        return self.stage_folder(stage) / (f"{key}.{part}.json" if part else f"{key}.json")

    def log(self, stage: str, part: str | None = None) -> Path:
        return self.root / "logs" / (f"{stage}/{part}.log" if part else f"{stage}.log")

    def failure(self, stage: str, part: str | None = None) -> Path:
        return self.state / "failures" / (f"{stage}.{part}.txt" if part else f"{stage}.txt")

    def job_lock(self, stage: str, part: str | None = None) -> Path:
        return self.state / "jobs" / (f"{stage}.{part}" if part else stage)

    def ledger(self, stage: str) -> Path:
        return self.state / "written" / f"{stage}.json"

    def scratch(self, stage: str, part: str | None = None) -> Path:
        return self.state / "scratch" / (f"{stage}.{part}" if part else stage)
