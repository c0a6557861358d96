"""review.html: the flagged images that the stages stored, and the current edits, as data for the page's script."""

import hashlib
from typing import Any

from trainready._engine.run import Run
from trainready._formats.edits import COLUMNS, as_first_met, read_edits
from trainready._report.rendering import render_template
from trainready._report.schema import ReportedFinding, Summary
from trainready._report.wording import dataset_name
from trainready._stages.audit.result import AuditResult
from trainready._stages.review import Pick, ReviewedImage, fair_share, stored_reviews


class Review:
    """What the page shows: a fair share of each finding's images, the worst findings first."""

    def __init__(self, run: Run, findings: list[ReportedFinding]) -> None:
        stored = stored_reviews(run)
        queues = {name: sets for review in stored for name, sets in review.queues.items()}
        self._run = run
        audit = run.optional_result("audit", AuditResult)
        self._classes = audit.classes if audit else []
        self._findings = {finding.id: finding for finding in findings if finding.id in queues}
        self._images = {row: image for review in stored for row, image in review.images.items()}
        self.queues = fair_share({name: queues[name] for name in self._findings})
        self.rows = sorted({pick.row for sets in self.queues.values() for picks in sets for pick in picks})

    def render(self, summary: Summary) -> str:
        settings = self._run.plan.settings
        edits = read_edits(settings["edits"]) if settings["edits"] else []
        edits = as_first_met(edits, self._run.layout.state / "edits.json")
        dropped = self._dropped()
        data = {
            # Browsers give all local files one store, in which this keeps datasets apart.
            "dataset": hashlib.sha256(
                ascii((self._run.plan.source, self._run.plan.subset, settings["results"])).encode()
            ).hexdigest()[:16],
            "classes": self._classes,
            "train": next(iter(summary.splits), ""),
            "columns": COLUMNS,
            "edits": [{**edit.others, **{column: getattr(edit, column) for column in COLUMNS}} for edit in edits],
            "images": {row: _image(self._images[row], row in dropped) for row in self.rows},
            "findings": [_finding(self._findings[name], sets) for name, sets in self.queues.items()],
        }
        return render_template(
            "review.html.j2", data=data, name=dataset_name(summary), summary=summary, edits_path=settings["edits"]
        )

    def _dropped(self) -> set[int]:
        """Those of the rows that the conversion leaves out."""
        if not (self.rows and self._run.artifact("select")):
            return set()
        from trainready._stages.convert.tables import Selection

        places = Selection(self._run)["place"]
        return {row for row in self.rows if places[row] < 0}


def _image(image: ReviewedImage, is_dropped: bool) -> dict[str, Any]:
    unnamed = "no label" if image.label == -1 else f"label {image.label}"
    return {
        "id": image.id,
        "split": image.split,
        "label": unnamed if image.class_name is None else image.class_name,
        "annotations": image.marks.words if image.marks else "",
        "name": image.path if image.path and not image.id.rpartition("#")[0].endswith(image.path) else "",
        "hash": image.content_hash or "",
        "size": f"{image.width} × {image.height}" if image.width else "",
        "isDropped": is_dropped,
        "jpeg": image.thumbnail,
    }


def _finding(finding: ReportedFinding, sets: list[list[Pick]]) -> dict[str, Any]:
    shown = len({pick.row for picks in sets for pick in picks if pick.is_flagged})
    return {
        "id": finding.id,
        "severity": finding.severity,
        "state": "resolved" if finding.resolved else "ignored" if finding.ignored else "",
        "message": finding.message,
        "remedy": finding.remedy,
        "leftOut": max(0, finding.count - shown),
        "sets": [[[pick.row, pick.note, pick.suggestion] for pick in picks] for picks in sets],
    }
