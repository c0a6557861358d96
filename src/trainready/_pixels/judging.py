"""The findings on what a dataset's pixels mean. The audit and the loaders both take theirs from here."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from trainready._findings import Choice, Finding
from trainready._pixels.ranges import OVERSHOOT, scale_for
from trainready._pixels.rendering import Range, Rendering
from trainready._pixels.tally import Kind, count, examples, joint_range
from trainready._settings.source import SourceSettings
from trainready._text.phrases import counted, listed

_RANGE_SETTINGS = {"integer_range": False, "float_range": True}
_FEWEST_LEVELS = 32
_MUCH_NARROWER = 4


def pixel_findings(kinds: Sequence[Kind], images: int, settings: SourceSettings) -> list[Finding]:
    """`kinds` were found among so many valid images."""
    findings = []
    if settings.alpha is None:
        findings += _picture_in_alpha(kinds, images, settings.bands is not None) or _backgrounds(kinds)
    if settings.bands is None:
        findings += further_pictures(kinds)
    for name, is_float in _RANGE_SETTINGS.items():
        if deep := [kind for kind in kinds if kind.scale and kind.is_float == is_float]:
            findings += _scale(deep, name, is_set=getattr(settings, name) is not None)
    return findings


def pixel_summary(kinds: Sequence[Kind], rendering: Rendering) -> dict[str, Any] | None:
    """What a manifest records of the way to 8-bit RGB. None if every image was plain."""
    summary: dict[str, Any] = {
        name: list(kind.scale)
        for name, is_float in _RANGE_SETTINGS.items()
        for kind in kinds
        if kind.scale and kind.ends and kind.is_float == is_float
    }
    if backgrounds := _background_counts(kinds):
        summary["backgrounds"] = dict(backgrounds.most_common())
    if kinds and (rendering.bands != "first" or any(kind.picture_in_bands for kind in kinds)):
        summary["bands"] = rendering.bands if rendering.bands == "first" else list(rendering.bands)
    return summary or None


def further_pictures(kinds: Sequence[Kind]) -> list[Finding]:
    if not (found := [kind for kind in kinds if kind.picture_in_bands]):
        return []
    bands = min(kind.bands for kind in found)
    what = "pages" if found[0].has_pages else "bands"
    choices = [Choice(f"only the first {'page' if found[0].has_pages else 'picture'} counts", ("bands=first",))]
    choices += _mixes(found, bands)
    message = (
        f"{found[0].examples[0]} has further {what} that hold a picture, and a converted image has three bands at most."
    )
    remedy = "Say which to keep. `bands` takes any three, counted from 1 through all pages."
    return [Finding(f"further_{what}", "warn", count(found), message, remedy, examples(found), tuple(choices), True)]


def _mixes(kinds: Sequence[Kind], bands: int) -> list[Choice]:
    """The usual ways to make one picture of several bands."""
    if all(kind.is_grey for kind in kinds) and bands > 1:
        if bands == 2:
            return [Choice("the first two are the red and green of one picture", ("bands=1,2",))]
        return [Choice("the first three are the red, green and blue of one picture", ("bands=1,2,3",))]
    if bands >= 4 and not any(kind.has_pages or kind.is_grey for kind in kinds):
        return [Choice("band 4 replaces blue, as in colour-infrared", ("bands=4,1,2",))]
    return []


def _picture_in_alpha(kinds: Sequence[Kind], images: int, has_bands: bool) -> list[Finding]:
    found = [kind for kind in kinds if kind.picture_in_alpha]
    tiffs = [kind for kind in kinds if kind.is_tiff and kind.background]
    # A few translucent pictures are common among downloads from the web, which are seldom TIFFs.
    if 2 * count(found) <= images and 2 * count(kind for kind in found if kind.is_tiff) <= count(tiffs):
        return []
    if has_bands:
        choices = [Choice("it is a band", ("alpha=band",))]
    else:
        choices = [Choice("it is a band, and only the colour counts", ("alpha=band", "bands=first"))]
        mixes = _mixes(found, min(kind.bands for kind in found))
        choices += [Choice(mix.meaning, ("alpha=band", *mix.settings)) for mix in mixes]
    background = _background_counts(found).most_common(1)[0][0]
    choices.append(Choice("it is transparency after all", (f"alpha=over_{background}",)))
    message = (
        f"{found[0].examples[0]} has a band that is marked as alpha, but looks like a picture, such as near-infrared. "
        "Taken for transparency, it would wash out the colours."
    )
    remedy = "Say what it is."
    return [Finding("picture_in_alpha", "warn", count(found), message, remedy, examples(found), tuple(choices), True)]


def _backgrounds(kinds: Sequence[Kind]) -> list[Finding]:
    counts = _background_counts(kinds)
    if counts.keys() <= {"white"}:
        return []
    others = [kind for kind in kinds if kind.background not in (None, "white")]
    laid = listed(f"{number:,} over {name}" for name, number in counts.most_common())
    message = f"White would hide what some transparent images show. Of {counted(counts.total(), 'image')}: {laid}."
    remedy = "Prepare the images that the model sees later in the same way. `alpha` sets one background for all."
    return [Finding("background", "info", count(others), message, remedy, examples(others))]


def _background_counts(kinds: Sequence[Kind]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for kind in kinds:
        counts.update({kind.background: kind.count} if kind.background else {})
    return counts


def _scale(deep: Sequence[Kind], name: str, is_set: bool) -> Iterator[Finding]:
    if not (deep := [kind for kind in deep if kind.ends]):
        return
    is_float, used, ends = deep[0].is_float, deep[0].scale, joint_range(deep)
    assert used and ends
    whole, slack = scale_for(ends, is_float), OVERSHOOT * (used[1] - used[0])
    noun = "floating-point images" if is_float else "images of over 8 bits"
    beyond = [kind for kind in deep if kind.ends and (kind.ends[0] < used[0] - slack or kind.ends[1] > used[1] + slack)]

    def choice(meaning: str, scale: Range) -> Choice:
        return Choice(meaning, (f"{name}={','.join(repr(end).removesuffix('.0') for end in scale)}",))

    def stop(kinds: Sequence[Kind], message: str, *choices: Choice) -> Finding:
        remedy = "Say which values are black and white."
        return Finding("pixel_range", "warn", count(kinds), message, remedy, examples(kinds), choices, stops=True)

    scale = used if is_set else whole
    loses_levels = is_float or scale[1] - scale[0] > 255
    flat = [kind for kind in deep if loses_levels and 0 < kind.span * 256 <= _FEWEST_LEVELS * (scale[1] - scale[0])]
    narrow = scale_for(joint_range(flat) or ends, is_float)
    is_outvoted = 2 * count(flat) > count(deep) and _MUCH_NARROWER * (narrow[1] - narrow[0]) <= whole[1] - whole[0]
    if not is_set and is_outvoted:
        wide = [kind for kind in deep if kind.span and kind not in flat] or deep
        yield stop(
            wide,
            f"Most {noun} lie within {_worded(narrow)}, but with {wide[0].examples[0]} and its like they run from "
            f"{_worded(ends)}. On one scale, most would keep under {_FEWEST_LEVELS} grey levels.",
            choice("the few may be clipped", narrow),
            choice("no value may be clipped", whole),
        )
    elif not is_set and (beyond or any(kind.scale != used for kind in deep)):
        message = f"The {noun} run from {_worded(ends)}, which the sample that chose their scale did not show."
        yield stop(beyond or deep, message, choice("one scale is to hold them all", whole))
    else:
        message = f"In {noun}, {_worded(used)} becomes 0 to 255. Their values run from {_worded(ends)}."
        remedy = f"Scale the images that the model sees later in the same way. `{name}` sets another scale."
        yield Finding("pixel_scale", "info", count(deep), message, remedy, examples(deep))
        if flat:
            message = f"On that scale, {counted(count(flat), 'image')} will have under {_FEWEST_LEVELS} grey levels."
            remedy = "If they come from a device of fewer bits, convert them as a dataset of their own."
            yield Finding("few_levels", "warn", count(flat), message, remedy, examples(flat))


def _worded(ends: Range) -> str:
    return " to ".join(f"{end:,.6g}" for end in ends)
