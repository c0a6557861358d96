"""A gallery of images for a notebook's cell."""

import base64
import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xxhash
from PIL import Image, ImageDraw

from trainready._errors import DataError, SettingsError
from trainready._flags import FLAGS, STATUSES
from trainready._pixels.preview import preview
from trainready._report.blocks import Card
from trainready._report.rendering import render_template
from trainready._report.stored_results import StoredResults
from trainready._sources.reader import stream_images
from trainready._stages.annotations.overlays import class_colour
from trainready._stages.annotations.result import Marks
from trainready._stages.review import MOST_IN_A_SET, stored_reviews
from trainready._text.phrases import counted, listed, printable

_SIDE = 256


@dataclass(frozen=True, repr=False)
class NotebookGallery:
    """Shows itself as pictures in a notebook, and as a list of ids anywhere else."""

    title: str
    sets: list[list[Card]]

    def __repr__(self) -> str:
        lines = [self.title, *("  " + "  ".join(card.image_id for card in cards) for cards in self.sets)]
        return "\n".join(printable(line, keep="") for line in lines)

    def _repr_html_(self) -> str:
        return render_template("notebook.html.j2", gallery=self)


def gallery(results: StoredResults, flag: str | None, ids: Iterable[str] | None, limit: int) -> NotebookGallery:
    """At most `limit` of the images that have this flag or status and these ids. Either may be None."""
    reviews = stored_reviews(results.run) if results.run else []
    images = chosen = results.images
    if ids is not None:
        wanted = [ids] if isinstance(ids, str) else list(dict.fromkeys(ids))
        rows = pd.Index(images["id"]).get_indexer(pd.Index(wanted))
        if unknown := [repr(image) for image, row in zip(wanted, rows, strict=True) if row < 0]:
            raise DataError(f"The dataset has no image {listed(unknown, 3)}. The column `id` of `images` has the ids.")
        chosen = images.iloc[rows]
    if flag is not None:
        chosen = chosen[_has(images, flag)[chosen.index]]
    elif ids is None:
        audit = results.run.artifact("audit") if results.run else None
        normal = set(audit.result["normal_flags"] if audit else ())
        chosen = chosen[~chosen["flags"].map(normal.issuperset) | (chosen["status"] != "ok")]
    worst = [pick.row for review in reviews for picks in review.queues.get(flag or "", []) for pick in picks]
    order = dict.fromkeys([*(row for row in worst if row in chosen.index), *chosen.index])
    sets = _side_by_side(images, order, flag, limit)
    shown = images.loc[[row for rows in sets for row in rows]]
    stored = {image.id: image for review in reviews for image in review.images.values() if image.thumbnail}
    pictures = {
        image: _small(base64.b64decode(stored[image].thumbnail or ""), stored[image].marks)
        for image in shown["id"]
        if image in stored
    }
    pictures |= _from_the_source(results, shown[~shown["id"].isin(pictures)])
    title = counted(len(chosen), "image") + (f" with {flag}" if flag else "")
    if (count := chosen.index.isin(shown.index).sum()) < len(chosen):
        title += f", {count:,} shown"
    return NotebookGallery(title, [[_card(images.loc[row], pictures) for row in rows] for rows in sets])


def _has(images: pd.DataFrame, flag: str) -> "pd.Series[bool]":
    if flag in STATUSES:
        return images["status"] == flag
    known = dict.fromkeys([*FLAGS, *(name for flags in images["flags"] for name in flags)])
    if flag not in known:
        raise SettingsError(f"flag: {flag!r} is not a flag of these results. Choose from {', '.join(known)}.")
    return images["flags"].map(lambda flags: flag in flags).astype(bool)


def _side_by_side(images: pd.DataFrame, rows: Iterable[int], flag: str | None, limit: int) -> list[list[int]]:
    column = FLAGS[flag].group if flag in FLAGS else None
    sets, seen = [], set[int]()
    for row in rows:
        if len(seen) >= limit:
            break
        if row in seen:
            continue
        others = []
        if column:
            others = images.index[(images[column] == images.at[row, column]).fillna(False)].tolist()
        elif flag and flag.startswith("likely_"):
            others = images.index[images["id"] == images.at[row, "copy_of"]].tolist()
        members = list(dict.fromkeys([row, *others]))[: min(MOST_IN_A_SET, limit - len(seen))]
        sets.append(sorted(members))
        seen.update(members)
    return sets


def _from_the_source(results: StoredResults, images: pd.DataFrame) -> dict[str, str]:
    """The source may have gone or changed since the run, and then there is no picture, rather than another's."""
    hashes, pictures = dict(zip(images["id"], images["content_hash"], strict=True)), {}
    if results.run and hashes:
        with suppress(DataError, OSError):
            for sample in stream_images(dataset := results.run.dataset, hashes):
                is_same = sample.data and xxhash.xxh3_128_hexdigest(sample.data) == hashes[sample.id]
                if is_same and (jpeg := preview(sample.data or b"", dataset.location.rendering, 2 * _SIDE**2)):
                    pictures[sample.id] = _small(jpeg, None)
    return pictures


def _small(jpeg: bytes, marks: Marks | None) -> str:
    """A notebook runs no script of ours, so the boxes and the mask go into the picture."""
    picture, buffer = Image.open(io.BytesIO(jpeg)).convert("RGB"), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    if marks and marks.mask:
        mask = Image.open(io.BytesIO(base64.b64decode(marks.mask))).convert("RGBA").resize(picture.size)
        picture.paste(mask, mask=mask.getchannel("A").point(lambda alpha: alpha // 2))
    for each in marks.objects if marks else ():
        if marks and each.bbox:
            x, y, width, height = (min(max(n * picture.width / marks.size[0], -_SIDE), 2 * _SIDE) for n in each.bbox)
            (left, right), (top, bottom) = sorted((x, x + width)), sorted((y, y + height))
            colour = "red" if each.fault else class_colour(each.category)
            ImageDraw.Draw(picture).rectangle((left, top, right, bottom), outline=colour, width=2)
    picture.save(buffer, "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()


def _card(image: Any, pictures: dict[str, str]) -> Card:
    lines = [image["split"], " ".join(image["flags"]) if image["status"] == "ok" else image["reason"]]
    if pd.notna(suggestion := image.get("suggested_label")):
        lines.append(f"perhaps {suggestion}")
    return Card(
        pictures.get(image["id"]), image["class"] if pd.notna(image["class"]) else "no class", lines, image["id"]
    )
