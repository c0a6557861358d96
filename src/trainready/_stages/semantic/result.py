"""What `embed` and `semantic` store, and the flags of semantic/images.parquet."""

from trainready._engine.records import Record, StageResult

SEMANTIC_FLAGS = {
    "suspect_label": "Looks more like another class than like its own.",
    "outlier": "Looks like nothing else in the dataset.",
    "likely_copy": "Another image seems to be a shot, an edit or an augmented version of the same scene.",
    "likely_leak": "Is outside train, and seems to show the same scene as an image of another split.",
}
"""With their meanings. The table also has the audit's `in_reference` and `group_leak`."""

SAMPLE_LEAKS, SAMPLE_CLEAN = "sampled_leak", "search_sampled"
"""The findings of `leak_sample`: where it finds a version in two splits, and where it finds none."""

WARN_SHARES = {"suspect_label": 0.02, "outlier": 0.01, "likely_leak": 0.01}
"""The share from which a flag's finding is a warning: of the judged labels, of all images, and of any one split."""

_PAIRS = (
    "Rotated and cropped versions are confirmed by their pixels. Of the other pairs that the default encoder found "
    "between CIFAR-10's splits, people had listed 8 in 10 as the same shot or very similar."
)
PRECISION = {
    "outlier": (
        "With the default encoder and 1% of foreign images added to four datasets, over 9 in 10 such flags were on "
        "those."
    ),
    "likely_copy": _PAIRS,
    "likely_leak": _PAIRS,
}
"""How often each flag was right, as benchmarks/semantic_accuracy.py measured it with the default encoder."""


class EmbedResult(StageResult):
    """One part's totals. Its side file holds a float16 row for each valid image, in source order."""

    images: int
    embedded: int
    """How many were not in the cache."""
    identity: str
    """A digest of the weights and the input size."""


class Shown(Record):
    """An image that the report shows."""

    id: str
    split: str
    class_name: str | None
    note: str = ""
    thumbnail: str | None = None
    """A JPEG in base64."""


class LabelCheck(Record):
    judged: int
    """Labelled images of the classes that have enough others to compare with."""
    agreement: float
    """The share of them whose label is the best guess of a model that did not see them."""
    is_reliable: bool
    """Whether the labels can be learnt well enough for any to be flagged."""
    precision: float
    """The share of the flagged labels that is estimated to be wrong."""


class Accuracy(Record):
    value: float
    interval: tuple[float, float]
    """At 95%."""
    images: int


class SplitScore(Record):
    split: str
    images: int
    """Those that were scored."""
    leaked: int
    """Those of them whose group is in train."""
    given: float
    honest: float


class ClassRecall(Record):
    name: str
    images: int
    right: int


class Mistake(Record):
    label: str
    guess: str
    images: int
    share: float
    """Of the images with that label."""


class ProbeScores(Record):
    """How a linear probe that is fitted to train fares on the evaluation images or, if there are none, on train's."""

    given: Accuracy | None
    """None without labelled evaluation images."""
    honest: Accuracy
    """No image's group is among what its probe was fitted to. The recalls and mistakes are this probe's."""
    splits: list[SplitScore]
    recalls: list[ClassRecall]
    """Lowest first."""
    mistakes: list[Mistake]


class CopyScore(Record):
    repaired: Accuracy
    change: Accuracy | None
    """Against a probe that is fitted to train without the repairs, and scored on the same images."""


class Baseline(Record):
    """A linear probe's accuracy on the frozen embeddings, from 0 to 1. It is not that of the user's model."""

    given: float | None
    """On the source's evaluation splits; null if they have no labels."""
    honest: float
    """On the same images, or else on train's, with no group on both sides."""
    repaired: float | None
    """Fitted to the repaired copy's train, with no group on both sides; null without a copy."""
    change: float | None
    """What the repairs added to `repaired`, on the same evaluation images."""
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each of those that is not null."""
    images: dict[str, int]
    """How many images each was measured on."""


class Shortcut(Record):
    feature: str
    """`size`, `format` or `brightness`."""
    accuracy: float
    """Averaged over the classes, on images that the rule was not fitted to."""
    chance: float
    classes: list[str]
    """Those that it gives away."""


class SemanticResult(StageResult):
    encoder: str
    images: int
    """Those that were embedded: all the valid ones."""
    labelled: int
    flags: dict[str, int]
    """Images with each flag; those that none has are left out."""
    labels: LabelCheck | None
    """None where fewer than two classes have enough images."""
    probe: ProbeScores | None
    drift: dict[str, float]
    """For each split that is large enough, the area under the ROC curve of telling it from train; 0.5 is no drift."""
    shortcuts: list[Shortcut]
    examples: dict[str, list[list[Shown]]]
    """For each finding's id, its worst images, in sets that belong side by side."""
