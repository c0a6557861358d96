"""The `semantic` target and `reference`, through Snakemake, with the real encoder."""

import json
import os
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import encode, picture, write_dataset, write_shard
from PIL import Image, ImageOps
from stage_runner import plan_launch, run_stages
from workflow_runner import QUICK, snakemake

from trainready import TrainreadyError
from trainready._engine import launch as launching
from trainready._stages.demo.pictures import CLASSES, draw_picture
from trainready._stages.semantic.result import PRECISION, EmbedResult, SemanticResult

WRONG, BROKEN, SHARED = 4, 9, 12


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One wrong label, one broken image, and one image that a reference holds mirrored."""
    folder, chance = tmp_path_factory.mktemp("semantic"), random.Random(0)
    labels = [row % 2 for row in range(60)]
    pictures = [draw_picture(CLASSES[label], (160, 120), chance) for label in labels]
    images = [encode(image) for image in pictures]
    labels[WRONG], images[BROKEN] = 1 - labels[WRONG], images[BROKEN][:300]
    write_shard(folder / "data/train.parquet", images, labels, CLASSES[:2])
    (folder / "benchmark").mkdir()
    (folder / "benchmark/same.png").write_bytes(encode(ImageOps.mirror(pictures[SHARED]), "PNG"))
    (folder / "benchmark/other.png").write_bytes(encode(picture(1), "PNG"))
    (folder / "benchmark/cut.png").write_bytes(encode(picture(2), "PNG")[:200])
    snakemake(folder, "semantic", data="data", reference="benchmark")
    return folder


def flagged(table, flag):
    return [place for place, row in enumerate(pq.read_table(table).to_pylist()) if flag in row["flags"]]


def test_the_table_follows_the_audits_and_suggests_the_right_label(folder):
    table = folder / "results/semantic/images.parquet"
    rows = pq.read_table(table).to_pylist()
    assert [row["id"] for row in rows] == pq.read_table(folder / "results/audit/images.parquet")["id"].to_pylist()
    assert flagged(table, "suspect_label") == [WRONG]
    assert rows[WRONG]["suggested_label"] == CLASSES[0]
    assert rows[WRONG]["label_score"] < 0.5 <= rows[0]["label_score"]
    assert rows[BROKEN]["label_score"] is None
    assert f"looks like {CLASSES[0]}" in (folder / "results/report.html").read_text()


def test_a_copy_in_a_reference_is_flagged_in_both_tables_and_an_unread_image_is_named(folder):
    for stage in ("audit", "semantic"):
        assert flagged(folder / f"results/{stage}/images.parquet", "in_reference") == [SHARED]
    [match] = pq.read_table(folder / "results/stages/reference/result.parquet").to_pylist()
    assert (match["id"], match["reference_id"]) == (f"train.parquet#{SHARED}", "same.png#0")
    findings = {f["id"]: f for f in json.loads((folder / "results/summary.json").read_text())["findings"]}
    assert (findings["in_reference"]["count"], findings["reference_unread"]["count"]) == (1, 1)


def test_all_keeps_a_result_that_it_would_not_have_paid_for(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(launching, "_MODEST_SECONDS", 1)
    made = plan_launch(folder / "data", folder / "results", reference=str(folder / "benchmark"))
    assert "semantic" not in made.leave_out()
    fresh = plan_launch(folder / "data", tmp_path / "results")
    assert "for 60 images. To run it, ask for the `semantic` target." in fresh.leave_out()["semantic"]
    assert "estimated" in launching.why_left_out(fresh.layout, fresh.plan, "semantic")


def test_a_changed_reference_is_compared_again_but_the_data_is_not_scanned_again(folder, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/0.jpg").write_bytes(encode(picture(3)))
    launch = plan_launch(folder / "data", folder / "results", reference=str(tmp_path / "other"))
    [part] = launch.plan.parts
    assert launch.is_current("scan", part.name) and launch.is_current("embed", part.name)
    assert not any(map(launch.is_current, ("reference", "audit", "semantic")))


def test_a_renamed_file_is_not_embedded_again(folder):
    (folder / "data/train.parquet").rename(folder / "data/train-00000-of-00001.parquet")
    try:
        run = run_stages(folder / "data", folder / "results", "embed")
    finally:
        (folder / "data/train-00000-of-00001.parquet").rename(folder / "data/train.parquet")
    result = run.result("embed", EmbedResult, run.plan.parts[0].name)
    assert (result.images, result.embedded) == (59, 0)


def test_without_the_weights_a_dry_run_fetches_nothing_and_the_target_says_why(tmp_path):
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path / "hub")}
    assert "judge_embeddings" in snakemake(tmp_path, "--dry-run", env=env)
    assert not (tmp_path / "hub").exists()
    shown = snakemake(tmp_path, "semantic", env=env | {"HF_HUB_OFFLINE": "1"}, succeeds=False)
    assert "facebook/dinov2-small is not on this machine" in shown


def test_a_reference_that_can_not_be_read_is_refused_before_any_job(tmp_path):
    write_dataset(tmp_path / "data")
    with pytest.raises(TrainreadyError, match=r"reference: .*absent can't be read"):
        plan_launch(tmp_path / "data", tmp_path / "results", reference=str(tmp_path / "absent"))


def test_an_image_replaced_after_the_scan_is_not_embedded_under_its_old_hash(tmp_path):
    (tmp_path / "data").mkdir()
    image = tmp_path / "data/a.bmp"
    image.write_bytes(encode(picture(0), "BMP"))
    run_stages(tmp_path / "data", tmp_path / "results", "scan")
    before = image.stat()
    image.write_bytes(encode(picture(1), "BMP"))
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(TrainreadyError, match=r"a\.bmp#0 changed after it was scanned"):
        run_stages(tmp_path / "data", tmp_path / "results", "embed")
    assert not list(tmp_path.glob("results/stages/embed/cache/*/*.npy"))


def test_the_demo_shows_the_checks_and_each_suspicion_states_its_precision(tmp_path):
    run = run_stages(None, tmp_path, "semantic")
    table = run.layout.images_table
    assert (flagged(table, "placeholder"), flagged(table, "gps")) == ([12], [27])
    assert any(pq.read_table(table.with_name("pairs.parquet"))["turned"].to_pylist())
    assert 58 in flagged(tmp_path / "semantic/images.parquet", "suspect_label")
    findings = {finding.id: finding for finding in run.result("semantic", SemanticResult).findings}
    assert PRECISION["outlier"] in findings["outlier"].remedy and "CIFAR" not in findings["suspect_label"].remedy
    assert "fail" not in {finding.severity for finding in findings.values()}


def test_with_no_network_and_no_weights_all_leaves_the_check_out_and_audit_never_asks(tmp_path):
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    assert "encoder" not in snakemake(tmp_path, "audit", env=env)
    shown = " ".join(snakemake(tmp_path, env=env, **QUICK).split())
    assert "is not on this machine" in shown and "Verdict" in shown
    stages = json.loads((tmp_path / "results/summary.json").read_bytes())["stages"]
    assert (stages["semantic"]["state"], stages["verify"]["state"]) == ("not_run", "done")


def test_images_of_twelve_bits_are_embedded(tmp_path):
    deep = [Image.fromarray(np.asarray(picture(seed).convert("L"), np.uint16) * 16) for seed in range(6)]
    data = write_shard(tmp_path / "data/train.parquet", [encode(image, "PNG") for image in deep]).parent
    run_stages(data, tmp_path / "results", "semantic")
    table = pq.read_table(tmp_path / "results/semantic/images.parquet")
    assert table["flags"].to_pylist() == [[]] * 6
