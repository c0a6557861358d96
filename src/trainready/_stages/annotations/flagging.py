"""Keeps which images have each of the annotations' flags and why, and words that as findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from trainready._annotations.columns import AnnotationColumns
from trainready._findings import Finding, Severity
from trainready._stages.annotations.result import FLAGS
from trainready._text.phrases import counted

MASK = ("mask", "masks")

_EXAMPLES = 8
_HAS = {
    "bad_box": "a bad box",
    "bad_mask": "a bad mask",
    "empty_caption": "a bad caption",
    "broken_annotation": "an annotation that can't be fixed",
}
_REMEDIES = {
    "bad_box": "The conversion clips or removes what it can, and lists that in fixed_annotations.csv. "
    "In review.html you can move, relabel, remove and add a box.",
    "bad_mask": "The conversion rescales a mask that has its image's shape. Correct the others in the source.",
    "empty_caption": "Correct them in the source. With empty_caption in `drop`, such images are dropped from train.",
    "broken_annotation": "A model would learn its objects as background, so the conversion drops it from train. "
    "Correct it in the source, or with `edits`.",
    "unannotated": "They are stored as unknown and not as background, and no loader trains a detector or a segmenter "
    "on them. If they do show nothing, give each an empty annotation.",
}


class FlagTally:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[tuple[tuple[str, str], str]]] = defaultdict(Counter)
        self._rows: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
        self._examples: dict[str, list[str]] = defaultdict(list)

    def add(self, flag: str, nouns: tuple[str, str], phrase: str, rows: np.ndarray, examples: Sequence[str]) -> None:
        """`rows` has the image's position for each thing that has the fault."""
        if len(rows):
            self._counts[flag][nouns, phrase] += len(rows)
            self._rows[flag, phrase].append(np.unique(rows))
            self._examples[flag] = list(dict.fromkeys([*self._examples[flag], *examples]))[:_EXAMPLES]

    def has(self, flag: str, nouns: tuple[str, str], phrase: str) -> bool:
        return (nouns, phrase) in self._counts[flag]

    def rows(self, flag: str, phrase: str | None = None) -> np.ndarray:
        chosen = (rows for key, rows in self._rows.items() if key[0] == flag and phrase in (None, key[1]))
        return np.unique(np.concatenate([np.empty(0, np.int64), *(each for rows in chosen for each in rows)]))

    def stored(self) -> dict[str, np.ndarray]:
        """The rows of each flag, and those of each fault of a mask."""
        of_masks = {phrase: self.rows("bad_mask", phrase) for _, phrase in self._counts["bad_mask"]}
        return {flag: self.rows(flag) for flag in FLAGS} | of_masks

    def findings(self, columns: AnnotationColumns, is_unknown_harmless: bool) -> Iterator[Finding]:
        for flag in (flag for flag in FLAGS if self._counts[flag]):
            count = len(self.rows(flag))
            message = f"{counted(count, 'image has', 'images have')} "
            if flag in _HAS:
                found = self._counts[flag].most_common()
                message += f"{_HAS[flag]}: {'; '.join(f'{counted(n, *nouns)} {text}' for (nouns, text), n in found)}."
            else:
                message += "no entry among the annotations of boxes." if columns.boxes else "no mask."
            severity: Severity = "info" if flag == "unannotated" and is_unknown_harmless else "warn"
            yield Finding(flag, severity, count, message, _REMEDIES[flag], tuple(self._examples[flag]))
