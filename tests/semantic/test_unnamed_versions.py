"""A plain conversion hands over no copy that has versions of one picture in two splits, whatever the dataset's size."""

import json
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import encode, write_shard
from convert.converting import convert
from PIL import Image
from semantic.scenes import scene, version

from trainready import TrainreadyError
from trainready._engine import launch as launching
from trainready._findings import Stop
from trainready._report.finish import finish
from trainready._settings.assignments import parse_assignments
from trainready._stages.semantic import weights
from trainready._stages.semantic.leak_sample import sampled

pytestmark = pytest.mark.slow

TRAIN, LEAKED = 20, 4
MEAN_COLOUR = """
import torch

class MeanColour(torch.nn.Module):
    def forward(self, batch):
        return batch.mean((2, 3)) * torch.tensor([0.229, 0.224, 0.225]) + torch.tensor([0.485, 0.456, 0.406])
"""


def tinted(seed):
    """An encoder that takes no time to load can propose its versions. test_versions.py has the real one, on photos."""
    tint = np.random.default_rng(seed).uniform(0.5, 1, 3)
    return Image.fromarray((np.asarray(scene(seed)) * tint).astype(np.uint8))


def converted(folder, leaked=LEAKED, **settings):
    """The first few images of validation are versions of train's. Gives the rows that train keeps, and the summary."""
    chance = random.Random(0)
    for split, seeds in (("train", range(TRAIN)), ("validation", [*range(leaked), 100, 101])):
        if not (path := folder / f"data/{split}.parquet").exists():
            write_shard(path, [encode(version(tinted(seed), chance)) for seed in seeds], [0] * len(seeds), ["a"])
    (folder / "colour.py").write_text(MEAN_COLOUR)
    settings = {"encoder": f"{folder}/colour.py:MeanColour", **settings}
    convert(folder / "data", folder / "results", "inspect", "verify", "recheck", **settings)
    finish(folder / "results")
    kept = [int(image.partition("#")[2]) for image in pq.read_table(folder / "results/clean/train")["id"].to_pylist()]
    return kept, json.loads((folder / "results/summary.json").read_text())


def left(summary):
    return {finding["id"]: finding["severity"] for finding in summary["repaired_findings"]}


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(launching, "_MODEST_SECONDS", 1)


def test_a_small_dataset_is_searched_whole_and_its_leaks_are_dropped(tmp_path):
    kept, summary = converted(tmp_path)
    assert kept == [*range(LEAKED, TRAIN)] and summary["repaired_verdict"] == "pass"


def test_a_large_dataset_stops_on_its_sample_and_the_offered_search_drops_the_leaks(tmp_path, large):
    with pytest.raises(Stop, match=f"In a sample of 6 evaluation images, {LEAKED} have") as stop:
        converted(tmp_path)
    assert not (tmp_path / "results/clean").exists()
    finish(tmp_path / "results")
    assert "Leaks in a sample" in (tmp_path / "results/report.html").read_text()
    _, drop, keep = (parse_assignments(choice.settings) for choice in stop.value.findings[0].choices)
    assert converted(tmp_path, **keep)[0] == [*range(TRAIN)]
    kept, summary = converted(tmp_path, **drop)
    assert kept == [*range(LEAKED, TRAIN)] and "sampled_leak" not in left(summary)


@pytest.mark.parametrize(("leaked", "verdict", "finding"), [(0, "pass", "search_sampled"), (1, "warn", "sampled_leak")])
def test_a_large_dataset_passes_only_if_its_sample_has_no_leak(tmp_path, large, leaked, verdict, finding):
    kept, summary = converted(tmp_path, leaked)
    assert len(kept) == TRAIN and summary["repaired_verdict"] == verdict and finding in left(summary)


def test_without_an_encoder_the_verdict_says_what_was_not_checked(tmp_path, monkeypatch):
    def refuse(encoder):
        raise TrainreadyError("There is no network.")

    monkeypatch.setattr(weights, "download", refuse)
    for settings, verdict, cause in (
        ({}, "warn", "the encoder could not be fetched"),
        ({"encoder": "none"}, "pass", "`encoder` is none"),
        ({"encoder": "none", "folds": 2}, "warn", "`encoder` is none"),
    ):
        kept, summary = converted(tmp_path, **settings)
        assert len(kept) == TRAIN and summary["repaired_verdict"] == verdict
        assert f"Since {cause}, the copy was not checked for rotated" in json.dumps(summary)
        assert "No encoder has checked it" in summary["repaired_explanation"]


@pytest.mark.parametrize("train", [5_000, 100_000, 2_000_000])
def test_a_sample_holds_as_many_leaks_at_any_size(train):
    """Each evaluation image has one version in train."""
    rows, evaluation = sampled(np.arange(train), np.arange(train, train + train // 4))
    partners = np.random.default_rng(1).permutation(train)[evaluation - train]
    assert 16 <= np.isin(partners, rows).sum() <= 64 and len(rows) + len(evaluation) <= 12 * train**0.5


def test_a_sample_is_bounded():
    assert [len(side) for side in sampled(np.arange(10**7), np.arange(10**6))] == [8192, 8192]
