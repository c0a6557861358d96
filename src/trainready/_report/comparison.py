"""What differs between two results folders. Images are matched by content, whatever their names and shards."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trainready._errors import TrainreadyError
from trainready._report.schema import ReportedFinding
from trainready._report.stored_results import StoredResults

_BY_CONTENT = (
    ["content_hash", "split", "class", "id"],
    ["content_hash", "split", "class"],
    ["content_hash", "id"],
    ["content_hash", "split"],
    ["content_hash", "class"],
    ["content_hash"],
)
"""Of several copies of one picture, those that differ least are matched first."""
_BY_NAME = (["path", "id"], ["path", "split", "class"])


@dataclass(frozen=True)
class Differences:
    """Each table has `id`, `split` and `class`. Those of images on both sides also have them with `_old`."""

    added: pd.DataFrame
    removed: pd.DataFrame
    changed: pd.DataFrame
    """Other bytes under the same name."""
    relabelled: pd.DataFrame
    moved: pd.DataFrame
    """In another split."""
    unchanged: int
    findings_came: list[ReportedFinding]
    findings_went: list[ReportedFinding]


def compare(old: StoredResults, new: StoredResults, repaired: bool = False) -> Differences:
    """Compares the sources, or the repaired copies. An image's content is its source's bytes in both."""
    before, after = _images(old, repaired), _images(new, repaired)
    partner = _match(before, after)
    former = before.iloc[partner[partner >= 0]].set_axis(after.index[partner >= 0])
    both = after[partner >= 0].join(former.add_suffix("_old"))
    differs = {name: both[name] != both[f"{name}_old"] for name in ("content_hash", "class", "split")}
    return Differences(
        added=after[partner < 0],
        removed=before.drop(index=partner[partner >= 0]),
        changed=both[differs["content_hash"]],
        relabelled=both[differs["class"]],
        moved=both[differs["split"]],
        unchanged=int((~(differs["content_hash"] | differs["class"] | differs["split"])).sum()),
        findings_came=_only_in(new, old, repaired),
        findings_went=_only_in(old, new, repaired),
    )


def _images(results: StoredResults, repaired: bool) -> pd.DataFrame:
    images = results.repaired_images() if repaired else results.images
    if images["content_hash"].isna()[images["status"] == "ok"].any():
        raise TrainreadyError(f"{results.folder} no longer has its images' hashes. Run the audit target in it again.")
    # By name, since one new class renumbers those after it.
    unnamed = ("label " + images["label"].astype(str)).where(images["label"] != -1, "no label")
    columns = {
        "class": images["class"].astype(object).fillna(unnamed),
        # Without bytes, an image is known by its place alone.
        "content_hash": images["content_hash"].astype(object).fillna(images["id"]),
        "path": images["path"].astype(object).fillna(""),
    }
    return images[["id", "split"]].assign(**columns).reset_index(drop=True)


def _match(before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
    """For each row of `after`, its row of `before`, or -1."""
    partner = np.full(len(after), -1)

    def pair(keys: list[str], among: str | None = None) -> None:
        sides = [before.drop(index=partner[partner >= 0]), after[partner < 0]]
        sides = [side.query(among) if among else side for side in sides]
        old, new = (side[keys].assign(nth=side.groupby(keys).cumcount(), row=side.index) for side in sides)
        pairs = new.merge(old, on=[*keys, "nth"], suffixes=("", "_old"))
        partner[pairs["row"].to_numpy()] = pairs["row_old"].to_numpy()

    for keys in _BY_CONTENT:
        pair(keys)
    for keys in _BY_NAME:
        pair(keys, "path != ''")
    # Where both sides name their pictures, another name in the same row is another picture.
    pair(["id"], "path == ''" if (before["path"] != "").any() and (after["path"] != "").any() else None)
    return partner


def _only_in(results: StoredResults, other: StoredResults, repaired: bool) -> list[ReportedFinding]:
    """A finding has not gone merely because the other run left its stage out."""
    ours, theirs = (side.summary.repaired_findings if repaired else side.summary.findings for side in (results, other))
    known = {finding.id for finding in theirs}
    return [finding for finding in ours if finding.id not in known and other.has_run(finding.stage)]
