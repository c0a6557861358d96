"""review.html: the images that the stages stored, and the current edits, as data for the page's script."""

import hashlib
import json
from pathlib import Path
from typing import Any

from trainready._flags import DROPPED_BY_DEFAULT
from trainready._formats.edits import COLUMNS, distinct_names, read_edits, with_resolved_images
from trainready._report.evidence import Evidence
from trainready._report.in_copy import is_fixed, places_in_copy
from trainready._report.names import Names
from trainready._report.next_command import converting_command
from trainready._report.rendering import marks_data, names_in, proposal_data, render_template, show_command
from trainready._report.schema import ReportedFinding, Summary
from trainready._report.wording import dataset_name
from trainready._settings.assignments import as_assignment
from trainready._stages.annotations.result import annotations_of
from trainready._stages.review import MOST_IN_A_SET, Pick, ReviewedImage, fair_share, pictured_rows, stored_map


class Review:
    """What the page shows: a fair share of each finding's images, worst first, and a sample of the rest."""

    def __init__(self, evidence: Evidence, findings: list[ReportedFinding]) -> None:
        stored = evidence.reviews
        queues = {name: sets for review in stored for name, sets in review.queues.items()}
        self._evidence = evidence
        self._findings = {finding.id: finding for finding in reversed(findings) if finding.id in queues}
        self.queues = fair_share({finding.id: queues[finding.id] for finding in findings if finding.id in queues})
        self.rows = pictured_rows(self.queues)
        self._pictured = {*self.rows, *(row for review in stored for row in review.browsed)}
        wanted = self._pictured.union(pick.row for sets in self.queues.values() for picks in sets for pick in picks)
        found = [(row, image) for review in stored for row, image in review.images.items() if row in wanted]
        # Of two stages' pictures of one image, the larger is shown.
        self._images = dict(sorted(found, key=lambda each: (each[0], len(each[1].thumbnail or ""))))
        self._places = places_in_copy(evidence, [image.id for image in self._images.values()])

    def render(self, summary: Summary) -> str:
        evidence, names = self._evidence, names_in(self._evidence, summary)
        run, audit, annotated = evidence.run, evidence.audit, annotations_of(evidence.run)
        assert audit
        settings, classes, edits = run.plan.settings, distinct_names(audit.classes), self._edits_file()
        box_counts = [split.boxes_by_class for split in annotated.splits.values()] if annotated else []
        images = {row: self._image(row, image, classes) for row, image in self._images.items()}
        if layout := stored_map(run):
            strays = set(layout.strays)
            for row in images.keys() & layout.places.keys():
                images[row] |= {"place": layout.places[row], "isStray": row in strays}
        findings = (self._finding(self._findings[name], sets, names) for name, sets in self.queues.items())
        data = {
            # Browsers give all local files one store, in which this keeps datasets apart.
            "dataset": hashlib.sha256(
                ascii((run.plan.source, run.plan.subset, settings["results"])).encode()
            ).hexdigest()[:16],
            "made": max(self._last_change(), edits["saved"] if edits else 0),
            "classes": classes,
            "classSizes": [sum(each) for each in zip(*(split.class_counts for split in audit.splits), strict=False)],
            "boxClasses": distinct_names(annotated.object_classes) if annotated else [],
            "boxClassSizes": [sum(each) for each in zip(*filter(None, box_counts), strict=False)],
            "isAnnotated": bool(annotated and {"boxes", "masks"}.intersection(annotated.kinds)),
            "hasBoxes": bool(annotated and len((annotated.columns["boxes"] or {}).get("formats", ())) == 1),
            "imageCount": audit.images,
            "train": audit.train_split,
            "columns": COLUMNS,
            "mostInASet": MOST_IN_A_SET,
            "file": edits,
            "images": images,
            "findings": [finding for finding in findings if finding["sets"]],
        }
        page = render_template(
            "review.html.j2",
            names,
            has_findings=bool(data["findings"]),
            name=dataset_name(summary),
            summary=summary,
            edits_path=settings["edits"],
            command=converting_command(run, as_assignment("edits", settings["edits"] or "edits.csv")),
            show=show_command(run),
        )
        # The data is megabytes of escaped ASCII, which need not be searched for what can't be shown.
        text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        return page.replace('id="data">', f'id="data">{text}', 1)

    def _edits_file(self) -> dict[str, Any] | None:
        run = self._evidence.run
        if not (path := run.plan.settings["edits"]):
            return None
        edits = with_resolved_images(read_edits(path, with_rejections=True), run.layout.state / "edits.json")
        cells = ({**edit.others, **{name: getattr(edit, name) for name in COLUMNS}} for edit in edits)
        rows = [{column: cell for column, cell in row.items() if cell} for row in cells]
        saved = _changed_at(Path(path))
        return {"rows": rows, "saved": saved, "stamp": hashlib.sha256(ascii((rows, saved)).encode()).hexdigest()[:16]}

    def _last_change(self) -> int:
        """A browser uses it to find the later of two pages of these results."""
        run = self._evidence.run
        stages = [stage for stage in run.plan.keys if stage not in run.plan.jobs]
        return max(map(_changed_at, [run.layout.plan, *(run.side_file(stage, ".json") for stage in stages)]))

    def _image(self, row: int, image: ReviewedImage, classes: list[str]) -> dict[str, Any]:
        unnamed = "no label" if image.label == -1 else f"label {image.label}"
        is_pictured = row in self._pictured
        fields = {
            "name": image.path if image.path and not image.id.rpartition("#")[0].endswith(image.path) else "",
            "hash": image.content_hash,
            "size": f"{image.width} × {image.height}" if image.width else "",
            "isLeftOut": image.id in self._places and self._places[image.id] is None,
            "jpeg": is_pictured and image.thumbnail,
            "marks": marks_data(image.marks),
            "faults": image.marks and image.marks.faults,
        }
        label = classes[image.label] if 0 <= image.label < len(classes) else unnamed
        return {"id": image.id, "split": image.split, "label": label} | {k: v for k, v in fields.items() if v}

    def _finding(self, finding: ReportedFinding, sets: list[list[Pick]], names: Names) -> dict[str, Any]:
        """What the copy still has comes first."""

        def is_gone(picks: list[Pick]) -> bool:
            return is_fixed(finding.id, [self._images[pick.row].id for pick in picks], self._places)

        def listed(picks: list[Pick]) -> list[list[Any]]:
            proposals = ((pick, proposal_data(pick.proposal, self._images[pick.row].marks)) for pick in picks)
            return [[*pick[:4], proposal] for pick, proposal in proposals if proposal or not pick.proposal]

        shown = len({(pick.row, pick.proposal) for picks in sets for pick in picks if pick.is_flagged})
        source = "In the source: " * bool(self._places and (finding.resolved or finding.in_repaired))
        return {
            "id": finding.id,
            "severity": finding.severity,
            "state": "resolved" if finding.resolved else "ignored" if finding.ignored else "",
            "message": names.pieces(source + finding.message),
            "remainder": names.pieces(finding.remainder),
            "remedy": names.pieces(
                finding.remedy + " An image that you keep stays in train." * (finding.id in DROPPED_BY_DEFAULT)
            ),
            "leftOut": max(0, finding.count - shown),
            "sets": list(filter(None, map(listed, sorted(sets, key=is_gone)))),
        }


def _changed_at(path: Path) -> int:
    """In milliseconds, as a browser counts."""
    return path.stat().st_mtime_ns // 10**6 if path.exists() else 0
