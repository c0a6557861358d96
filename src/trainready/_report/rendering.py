"""Fills in the HTML templates, in which users' text stays text."""

import base64
import hashlib
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from trainready._engine.commands import program
from trainready._engine.run import Run
from trainready._report.evidence import Evidence
from trainready._report.names import Names, typed
from trainready._report.schema import Summary
from trainready._report.wording import clipped
from trainready._stages.annotations.result import Marks, annotations_of
from trainready._stages.review import BoxProposal
from trainready._text.phrases import counted, printable

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_NAME = 600


def render_template(name: str, names: Names | None = None, /, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(prose=(names or Names()).prose, typed=typed, cell=_cell)
    environment.filters.update(clipped=clipped, counted=counted, sha256=_sha256)
    environment.globals.update(inlined=_inlined, marks_data=marks_data, proposal_data=proposal_data)
    return printable(environment.get_template(name).render(values))


def names_in(evidence: Evidence, summary: Summary) -> Names:
    """The classes, of the source and of the copy."""
    source, annotated = evidence.audit or evidence.inspect, annotations_of(evidence.run)
    of_source = [*(source.classes if source else ()), *(annotated.object_classes if annotated else ())]
    return Names([*of_source, *summary.classes, *summary.object_classes])


def show_command(run: Run) -> str:
    """All of it but the image's id."""
    return shlex.join([program("trainready"), "show", str(run.layout.root)])


def marks_data(marks: Marks | None) -> dict[str, Any] | None:
    """As pictures.js takes them."""
    if marks is None:
        return None
    objects = [list(each) if any(each[4:]) else list(each[:4]) for each in marks.objects]
    return {**marks.model_dump(exclude={"objects"}, exclude_defaults=True), "objects": objects}


def proposal_data(proposal: BoxProposal | None, marks: Marks | None) -> dict[str, Any] | None:
    """With the number of the box that it is about. None if the image has no such box."""
    if proposal is None or marks is None:
        return None
    number, place = proposal.number, proposal.existing
    if number is None and place:
        gaps = {
            each.number: sum(abs(ours - theirs) for ours, theirs in zip(each.bbox, place, strict=True))
            for each in marks.objects
            if each.bbox
        }
        number = min(gaps, key=gaps.__getitem__, default=None)
    if proposal.kind != "missing_box" and number not in [each.number for each in marks.objects]:
        return None
    return {"kind": proposal.kind, "number": number, "bbox": proposal.bbox, "class_name": proposal.class_name}


def _inlined(*names: str) -> Markup:
    return Markup("\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in names))


def _sha256(script: str) -> str:
    """A page's policy lets the script with this hash run and no other, whatever a dataset's names hold."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _cell(value: str | int) -> str:
    return typed(clipped(value, _LONGEST_NAME)) if isinstance(value, str) else f"{value:,}"
