"""Every status and flag that an image can have. A flag's rule, threshold, wording and worst cases are declared here.

The settings and the Snakefile import this, so it imports nothing heavy: rules use only the methods of the arrays that
they are given. docs/extending.md has the recipe for a new flag.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from trainready._findings import Severity
from trainready._text.phrases import counted, listed

STATUSES = ("ok", "missing", "corrupt", "too_large", "unsupported")

UNLISTED = "unlisted"
"""The split of the images that no split list names. It is neither trained on nor scored on."""

Array = Any
"""A numpy array."""


class Columns(Protocol):
    """What rules and wordings read. The audit's `Images` lists the columns."""

    splits: dict[str, slice]
    classes: list[str]

    def __getitem__(self, column: str) -> Array: ...

    def distinct(self, column: str, within: str) -> Array: ...


class Threshold(NamedTuple):
    """The setting `thresholds.<the flag's name>`."""

    default: float
    """Its type is the setting's."""
    meaning: str
    least: float = 0
    most: float | None = None


class Wording(NamedTuple):
    severity: Severity
    message: str
    remedy: str


_LOOK = (
    "Look at the worst cases. With {name} in `drop`, such images are dropped from train, "
    "and `thresholds.{name}` sets which images count."
)
_REPAIRED = "Train on the converted data, where"
_LEAVES = "The conversion drops such images from train."


@dataclass(frozen=True)
class Flag:
    meaning: str
    """For the report, of one image."""
    predicate: str = ""
    """Follows `3 images are` in the finding. Here and in `remedy`, `{name}` and `{limit}` are the flag's own.

    A flag without one belongs to another stage, which gives its finding and pictures, and its rows to `Images.mark`.
    """
    remedy: str = _LOOK
    rule: Callable[[Columns, Mapping[str, float]], Array] | None = None
    """Which images have it, given all thresholds by name. Without one, it is the scan's column of the same name."""
    threshold: Threshold | None = None
    warn_share: float | None = None
    """The finding is a warning where at least this share of some split has the flag, and otherwise a note."""
    worst: Callable[[Columns], Array] | None = None
    """Higher for a worse case. Without it, examples are in source order."""
    note: str = ""
    """Shown under an example, with columns in braces."""
    can_be_normal: bool = False
    """Whether a dataset may well consist of such images."""
    is_dropped_by_default: bool = False
    """Whether it is a certain fault, whose images are dropped from train unless `keep` names it."""
    is_droppable: bool = False
    """Whether `drop` is a sensible answer to it, so that the report's next command offers it."""
    needs_pixels: bool = True
    """Whether only a valid image can have it."""
    group: str | None = None
    """For a flag about groups of images, the column that numbers their groups."""
    reword: Callable[[Columns, Mapping[str, float], Array, Wording], Wording | None] | None = None
    """Refines the finding, given the thresholds and the flagged rows. None is for one that another flag gives."""


def images_are(count: int) -> str:
    return f"{counted(count, 'image')} {'is' if count == 1 else 'are'}"


def flagged_by_split(images: Columns, rows: Array) -> dict[str, tuple[int, int]]:
    """For each split that holds some of these rows: how many, and its size."""
    counts = {name: int(((rows >= s.start) & (rows < s.stop)).sum()) for name, s in images.splits.items()}
    return {name: (counts[name], s.stop - s.start) for name, s in images.splits.items() if counts[name]}


def _where(counts: dict[str, tuple[int, int]]) -> str:
    return listed(f"{count:,} of {size:,} in {name}" for name, (count, size) in counts.items())


def _is_blurry(images: Columns, limits: Mapping[str, float]) -> Array:
    # Some subjects are soft by nature, so a slight blur counts only among sharper pictures.
    is_out_of_focus = (images["focus"] < 0.88 * limits["blurry"]) & (
        images["sharpness"] < 0.6 * images["usual_sharpness"]
    )
    # A blank image has nothing that could be sharp.
    has_detail = (images["entropy"] >= limits["low_information"]) & (images["shorter_side"] > 2)
    return ((images["sharpness"] < limits["blurry"]) | is_out_of_focus) & has_detail


def _is_placeholder(images: Columns, limits: Mapping[str, float]) -> Array:
    classes, size = images.distinct("label", within="duplicate_group"), images["group_size"]
    # A picture under two labels is most often just mislabelled, and a crowd of near copies collects a few wrong ones.
    is_spread = (classes >= 3) & (2 * classes >= size.clip(max=min(len(images.classes), 20)))
    is_in_both = (len(images.classes) == 2) & (classes == 2) & (size >= 5)
    is_repeated = is_spread | is_in_both | (images.distinct("label", within="exact_group") >= 3)
    # A dataset with a row for each of an image's labels has many such pictures, and they are no fault.
    if (1 / size[is_repeated]).sum() > 5 + len(classes) / 1000:
        is_repeated[:] = False
    is_among_photos = images["is_plain"].sum() <= images["valid"].sum() / 4
    return is_repeated | (images["is_card"] & is_among_photos)


def _small_subjects(images: Columns, limits: Mapping[str, float], rows: Array, usual: Wording) -> Wording:
    if not ((images["sharpness"][rows] >= limits["blurry"]) & (images["entropy"][rows] >= 0.5)).all():
        return usual
    message = f"{images_are(len(rows))} mostly one flat tone, around something sharp."
    return Wording("info", message, "Nothing to do, if these are small subjects on a plain background.")


def _unlabelled(images: Columns, limits: Mapping[str, float], rows: Array, usual: Wording) -> Wording:
    if len(rows) == len(images["label"]):
        message = "The dataset has no labels for whole images."
        return Wording("info", message, "Set `label_column` if one of its columns holds them.")
    counts = flagged_by_split(images, rows)
    message = f"{images_are(len(rows))} unlabelled ({_where(counts)})."
    # A test split is often published without its labels.
    if next(iter(images.splits)) not in counts and all(count == size for count, size in counts.values()):
        return Wording("info", message, "The label is -1 there, so measure no accuracy on it.")
    return usual._replace(message=message)


def _out_of_range(images: Columns, limits: Mapping[str, float], rows: Array, usual: Wording) -> Wording:
    values = listed(sorted(set(images["label"][rows].tolist())))
    message = (
        f"{images_are(len(rows))} labelled with no class's id ({values}), which stops a loss function. "
        f"The dataset has {counted(len(images.classes), 'class', 'classes')}."
    )
    return Wording("fail", message, usual.remedy)


def _is_in_two_splits(images: Columns, within: str) -> Array:
    """Whether an image's group is. `UNLISTED` does not count."""
    splits, groups = images.distinct("split", within), images[within]
    if rows := images.splits.get(UNLISTED):
        import numpy as np

        splits = splits - np.isin(groups, groups[rows])
        splits[rows] = 0
    return splits > 1


def _leak(images: Columns, limits: Mapping[str, float], rows: Array, usual: Wording) -> Wording:
    exact = int(_is_in_two_splits(images, "exact_group")[rows].sum())
    counts = flagged_by_split(images, rows)
    has_failed = exact or any(count >= 0.1 * size for count, size in counts.values())
    train, groups = next(iter(images.splits)), images["duplicate_group"]
    in_train = set(groups[images.splits[train]].tolist())
    elsewhere = sum(group not in in_train for group in groups[rows].tolist())
    remedy = [f"The conversion drops the copies from {train}, and leaves the other splits as they are."]
    if elsewhere:
        remedy = remedy * (elsewhere < len(rows)) + [
            f"{counted(elsewhere, 'image has', 'images have')} no copy in {train}. Set `resplit` to separate the "
            "evaluation splits, or drop one side in review.html."
        ]
    return Wording(
        "fail" if has_failed else usual.severity,
        f"{images_are(len(rows))} also in another split ({_where(counts)}; {exact:,} exact, "
        f"{len(rows) - exact:,} near), which inflates the scores.",
        " ".join(remedy),
    )


def _is_group_leak(images: Columns, limits: Mapping[str, float]) -> Array:
    import numpy as np

    groups, is_evaluation = images["group"], images["split"] > 0
    is_evaluation[images.splits.get(UNLISTED, slice(0))] = False
    return is_evaluation & (groups >= 0) & np.isin(groups, groups[images["split"] == 0])


def _group_leak(images: Columns, limits: Mapping[str, float], rows: Array, usual: Wording) -> Wording | None:
    copies = int(_is_in_two_splits(images, "duplicate_group")[rows].sum())
    if copies == len(rows):
        return None
    counts, train = flagged_by_split(images, rows), next(iter(images.splits))
    return Wording(
        "fail" if any(count >= 0.1 * size for count, size in counts.values()) else usual.severity,
        f"{images_are(len(rows))} in a group that {train} has too ({_where(counts)}"
        f"{f'; {copies:,} with `leak` too' * bool(copies)}), which inflates the scores.",
        f"The conversion drops those groups from {train}. `resplit` makes new splits that keep each group together.",
    )


_STORED_AS = "{format}, {mode}"

FLAGS = {
    "grayscale": Flag(
        "Has no colour, however it is stored.",
        "grey",
        "Decode to RGB, so that every image has three channels.",
        rule=lambda images, limits: images["colour"] <= limits["grayscale"],
        threshold=Threshold(0.01, "no pixel's red or blue differs from its green by more than this, from 0 to 1", 0, 1),
        note=_STORED_AS,
        can_be_normal=True,
    ),
    "cmyk": Flag("Stored as CMYK.", "stored as CMYK", f"{_REPAIRED} such images are RGB.", note=_STORED_AS),
    "alpha": Flag(
        "Has an alpha channel or a transparent colour.",
        "stored with transparency, which stock decoders discard",
        f"{_REPAIRED} such images are laid over a background that shows them.",
        note=_STORED_AS,
    ),
    "palette": Flag(
        "Stored as indices into a palette.",
        "stored with a palette",
        "Decode to RGB, or a loader will see palette indices.",
        note=_STORED_AS,
        can_be_normal=True,
    ),
    "high_bit_depth": Flag(
        "Has more than 8 bits in a channel.",
        "stored with over 8 bits a channel, which Pillow clips to white in a grey image",
        f"{_REPAIRED} such images are in 8 bits, on one scale.",
        warn_share=0.001,
        note=_STORED_AS,
    ),
    "exif_rotated": Flag(
        "Is upright only after its EXIF orientation is applied.",
        "stored sideways or flipped, with an EXIF orientation that plain Pillow and TensorFlow ignore",
        f"{_REPAIRED} such images are upright.",
        warn_share=0.001,
        note=_STORED_AS,
    ),
    "bad_exif": Flag(
        "Has EXIF data that can't be read.",
        "stored with EXIF data that can't be read",
        "The pixels are whole. Check that such images are upright.",
        note=_STORED_AS,
    ),
    "animated": Flag(
        "Has more than one frame.",
        "animated",
        "Only the first frame is used. With {name} in `drop`, such images are dropped from train.",
        note=_STORED_AS,
        is_droppable=True,
    ),
    "wrong_extension": Flag(
        "Its file name promises another format.",
        "not in the format that the file name says",
        "Choose decoders by content, and not by file name.",
        note=_STORED_AS,
    ),
    "extra_bands": Flag(
        "Has pages or bands beyond one picture's colour and transparency, such as near-infrared.",
        "stored with further bands or pages, which stock decoders drop",
        f"{_REPAIRED} such images hold the bands that the setting `bands` names, or else the first picture.",
        note=_STORED_AS,
    ),
    "gps": Flag(
        "Its metadata says where it was taken.",
        "tagged with a GPS position, which goes wherever the files go",
        "The conversion removes the tags, unless `strip_location` is false.",
        warn_share=0,
    ),
    "tiny": Flag(
        "Has very few pixels on its shorter side.",
        "under {limit} px on the shorter side",
        rule=lambda images, limits: images["shorter_side"] < limits["tiny"],
        threshold=Threshold(32, "the shorter side has fewer pixels than this"),
        warn_share=0.01,
        worst=lambda images: -images["shorter_side"],
        can_be_normal=True,
        is_droppable=True,
    ),
    "odd_size": Flag(
        "Is far larger or smaller than the dataset's other images.",
        "far larger or smaller than the rest",
        rule=lambda images, limits: images["size_outlier"] > limits["odd_size"],
        threshold=Threshold(
            2.0, "an outlier in size that is also this many times larger or smaller, on a side, than the median", 1
        ),
        worst=lambda images: images["size_outlier"],
        is_droppable=True,
    ),
    "odd_aspect": Flag(
        "Is a long, thin strip.",
        "over {limit:g} times as long as wide, so a square crop shows little",
        rule=lambda images, limits: images["elongation"] > limits["odd_aspect"],
        threshold=Threshold(2.85, "the longer side is more than this many times the shorter", 1),
        warn_share=0.01,
        worst=lambda images: images["elongation"],
        can_be_normal=True,
        is_droppable=True,
    ),
    "dark": Flag(
        "Is dark all over.",
        "dark all over",
        rule=lambda images, limits: images["highlights"] < limits["dark"],
        threshold=Threshold(0.32, "99% of the image is darker than this, from 0 to 1", 0, 1),
        warn_share=0.01,
        worst=lambda images: -images["highlights"],
        note="highlights {highlights:.2f}",
        can_be_normal=True,
        is_droppable=True,
    ),
    "bright": Flag(
        "Is almost white all over.",
        "almost white all over",
        rule=lambda images, limits: images["shadows"] > limits["bright"],
        threshold=Threshold(0.95, "95% of the image is brighter than this, from 0 to 1", 0, 1),
        warn_share=0.01,
        worst=lambda images: images["shadows"],
        note="shadows {shadows:.2f}",
        can_be_normal=True,
        is_droppable=True,
    ),
    "blurry": Flag(
        "Has no sharp detail, or is out of focus or shaken.",
        "blurry",
        rule=_is_blurry,
        threshold=Threshold(0.25, "the sharpest detail, over the image's range of tones, is under this"),
        warn_share=0.02,
        worst=lambda images: -images["sharpness"].clip(max=images["focus"]),
        note="sharpness {sharpness:.2f}, focus {focus:.2f}",
        can_be_normal=True,
        is_droppable=True,
    ),
    "low_information": Flag(
        "Is blank, or nearly all one tone.",
        "blank or nearly all one tone",
        rule=lambda images, limits: images["entropy"] < limits["low_information"],
        threshold=Threshold(1.5, "the entropy of the grey levels is under this many bits, of 8"),
        warn_share=0.01,
        worst=lambda images: -images["entropy"],
        note="entropy {entropy:.1f} bits",
        can_be_normal=True,
        reword=_small_subjects,
        is_droppable=True,
    ),
    "placeholder": Flag(
        'Looks like an "image not found" notice, or is one picture repeated across many classes.',
        'likely to be a placeholder, such as an "image not found" notice, and not what the label says',
        "Look at them, and fetch the real images again. With {name} in `drop`, such images are dropped from train.",
        rule=_is_placeholder,
        warn_share=0.001,
        worst=lambda images: images["group_size"],
        is_droppable=True,
    ),
    "empty_caption": Flag("Its caption is empty.", is_droppable=True),
    "bad_mask": Flag("Its mask is unreadable, of another size, empty, or has values that are no class."),
    "bad_box": Flag("Has a box, polygon or row of keypoints that is broken, outside the image, repeated or too small."),
    "unannotated": Flag(
        "Its boxes or its mask are unknown, which is not the same as having none.", is_dropped_by_default=True
    ),
    "broken_annotation": Flag(
        "Has an object or a mask that can't be fixed, so its objects would be learnt as background.",
        is_dropped_by_default=True,
    ),
    "unlabelled": Flag(
        "Has no label.",
        "unlabelled",
        f"{_LEAVES} In another split their label is -1, so measure no accuracy on them.",
        is_dropped_by_default=True,
        rule=lambda images, limits: images["label"] == -1,
        warn_share=0,
        needs_pixels=False,
        reword=_unlabelled,
    ),
    "label_out_of_range": Flag(
        "Has a label that names no class.",
        "labelled with no class's id",
        f"Correct the labels or the list of classes. {_LEAVES}",
        is_dropped_by_default=True,
        rule=lambda images, limits: (images["label"] != -1) & ~images["has_class"],
        note="label {label}",
        needs_pixels=False,
        reword=_out_of_range,
    ),
    "exact_duplicate": Flag(
        "Another image has the same pixels.",
        "exact copies",
        "The conversion keeps the first in train of those that also have the same label and annotations. "
        "With {name} in `drop`, only the first of each group stays, whatever they have.",
        is_dropped_by_default=True,
        rule=lambda images, limits: images["exact_group"] >= 0,
        warn_share=0.01,
        group="exact_group",
        is_droppable=True,
    ),
    "near_duplicate": Flag(
        "Another image is the same picture, altered.",
        "near copies (recompressed, resized, mirrored, rotated, cropped or all but the same shot)",
        "With {name} in `drop`, only the first of each group stays in train. "
        "Raise `thresholds.{name}` if they only look alike.",
        rule=lambda images, limits: images.distinct("original", within="duplicate_group") > 1,
        threshold=Threshold(0.92, "the similarity of two images is at least this; 1 turns the search off", 0.5, 1),
        warn_share=0.05,
        group="duplicate_group",
        is_droppable=True,
    ),
    "label_conflict": Flag(
        "A copy of it has another label.",
        "copies of each other with different labels",
        "The conversion drops them all from train. To keep one, correct the labels in review.html.",
        is_dropped_by_default=True,
        rule=lambda images, limits: images.distinct("label", within="duplicate_group") > 1,
        warn_share=0.001,
        group="duplicate_group",
    ),
    "in_reference": Flag(
        "Is in train, and has a copy in a `reference` dataset.",
        "in train and also in a `reference` dataset",
        f"Scores on that dataset would be too good. {_LEAVES}",
        is_dropped_by_default=True,
        warn_share=0,
    ),
    "group_leak": Flag(
        "Is in an evaluation split, and its group is in train too: a version of it, its clip or its patient, say.",
        "in an evaluation split and in a group that train has too",
        rule=_is_group_leak,
        warn_share=0.001,
        worst=lambda images: ~_is_in_two_splits(images, "duplicate_group"),
        group="group",
        reword=_group_leak,
        is_dropped_by_default=True,
    ),
    "leak": Flag(
        "Is in an evaluation split, and has a copy in train or in another one.",
        "also in another split",
        rule=lambda images, limits: _is_in_two_splits(images, "duplicate_group") & (images["split"] > 0),
        warn_share=0.001,
        worst=lambda images: _is_in_two_splits(images, "exact_group"),
        group="duplicate_group",
        reword=_leak,
        is_dropped_by_default=True,
    ),
}
"""From the least harmful to the most, which is also the order in which an image lists them."""

DROPPED_BY_DEFAULT = tuple(name for name, flag in FLAGS.items() if flag.is_dropped_by_default)
