"""Finds the groups that validation and test share.

Nothing is dropped for them. Neither split is trained on, so the validation score holds, and a split that lost images
could no longer be compared with published scores.
"""

from collections.abc import Callable, Sequence

import numpy as np

from trainready._findings import Choice, Finding
from trainready._sources.splits import split_in_name
from trainready._stages.convert.drops import Audited
from trainready._stages.convert.fates import Fates
from trainready._stages.grouping import group_leaks
from trainready._text.phrases import counted

_EXAMPLES = 5


def validation_in_test(
    fates: Fates,
    audited: Audited,
    labelled: Sequence[int],
    cut_anew: Callable[[], tuple[tuple[str, ...], Fates] | None] | None,
) -> list[Finding]:
    """`labelled` are the evaluation splits that can be scored. `cut_anew` gives the settings that resplit the data."""
    in_validation, in_test = (
        fates.is_kept & np.isin(fates.split, [n for n in labelled if split_in_name(fates.splits[n]) == role])
        for role in ("validation", "test")
    )
    rows = np.flatnonzero(group_leaks(audited.groups("group"), in_validation, in_test))
    if not len(rows):
        return []
    anew = cut_anew() if cut_anew else None
    return [
        Finding(
            "validation_in_test",
            "warn",
            len(rows),
            f"{counted(len(rows), 'test image has', 'test images have')} a duplicate or a member of the same group in "
            "validation. A model that is tuned on validation then scores too well on test.",
            "Both splits are kept as published. To separate them, set `resplit`, or drop one side in review.html.",
            tuple(fates.images["id"].take(rows[:_EXAMPLES]).to_pylist()),
            (Choice("the data may be split again, with each group on one side", anew[0]),) if anew else (),
        )
    ]
