"""Shows the head of a finding's review queue in the report."""

from trainready._report.blocks import Card, Strip
from trainready._report.evidence import Evidence
from trainready._stages.review import Pick, ReviewedImage
from trainready._text.phrases import counted, listed

_MOST_IN_A_STRIP = 8


def review_strips(evidence: Evidence, finding: str, most_sets: int) -> list[Strip]:
    """A strip for each set, without annotations; or one for all where each is a single image, with them."""
    review = next((review for review in evidence.reviews if finding in review.queues), None)
    if review is None:
        return []
    sets = review.queues[finding][:most_sets]
    are_single = all(len(picks) == 1 for picks in sets)
    return [
        Strip(
            listed(dict.fromkeys(review.images[pick.row].split for pick in picks)),
            counted(len({pick.row for pick in picks}), "image"),
            [_card(review.images[pick.row], pick, are_single) for pick in picks[: max(_MOST_IN_A_STRIP, len(sets))]],
            f"{finding}-{number}",
            [finding],
        )
        for number, picks in enumerate([[pick for [pick] in sets]] if are_single else sets)
    ]


def _card(image: ReviewedImage, pick: Pick, is_marked: bool) -> Card:
    heading = image.class_name or (image.marks.words if image.marks else "")
    lines = [image.split, f"looks like {pick.suggestion}" if pick.suggestion else "", pick.note]
    return Card(image.thumbnail, heading, lines, image.id, image.marks if is_marked else None, pick.proposal)
