"""The source's findings that the repaired copy no longer shows, though nothing fixed them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from trainready._findings import Finding
from trainready._flags import STATUSES
from trainready._stages.audit.judging import Audit
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.tables import Selection
from trainready._text.phrases import counted, listed

_MOST_LOST = 0.25
_HIDDEN_BY_ENCODING = {"animated": "only the first frame", "bad_exif": "no EXIF data, and may not be upright"}


def unfixed(
    found: Sequence[Finding], source: Audit, repaired: Audit, selection: Selection, selected: SelectResult
) -> Iterator[Finding]:
    """`found` are the source's findings."""
    is_kept = selection["place"] >= 0
    mostly_unreadable = [split.name for split in source.splits if split.status["ok"] < (1 - _MOST_LOST) * split.images]
    was_trained_on = selection["label"][source.images.splits[source.images.train]]
    lost = set(was_trained_on[was_trained_on >= 0].tolist()) - set(np.flatnonzero(repaired.splits[0].class_counts))
    arbitrary = [finding for finding in selected.findings if finding.id == "kept_label_arbitrary"]
    for finding in found:
        if finding.id in STATUSES and any(s.status[finding.id] for s in source.splits if s.name in mostly_unreadable):
            message = f"Over a quarter of {listed(mostly_unreadable)} could not be read, and is left out."
            yield replace(finding, severity="warn", message=message)
        elif finding.id == "empty_split" and not all(selected.splits[name].kept for name in finding.examples):
            yield finding
        elif finding.id == "label_out_of_range" and (count := int((selection["label_cleared"] & is_kept).sum())):
            message = f"{counted(count, 'image has', 'images have')} -1 in place of a label that named no class."
            can_be_learnt = any(repaired.splits[0].class_counts)
            yield replace(finding, severity="warn" if can_be_learnt else "fail", count=count, message=message)
        elif finding.id == "label_conflict" and arbitrary:
            yield replace(arbitrary[0], id=finding.id)
        elif finding.id in _HIDDEN_BY_ENCODING and (count := int((source.flags[finding.id] & is_kept).sum())):
            message = f"{counted(count, 'such image has', 'such images have')} {_HIDDEN_BY_ENCODING[finding.id]}."
            yield replace(finding, count=count, message=message)
        elif finding.id in ("class_imbalance", "classes_absent") and lost:
            names = listed(selected.classes[label] for label in sorted(lost))
            yield replace(finding, count=len(lost), message=f"{selected.train_split} has no image of {names} left.")
