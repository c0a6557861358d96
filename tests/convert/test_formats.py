"""WebDataset, and the recipe for a new format."""

import datetime
import decimal
import io
import json
import os
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from builders import CLASSES, encode, jpegs, picture, write_shard
from convert.converting import convert
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from workflow_runner import PROJECT, snakemake

from trainready._cli.main import main
from trainready._writers.webdataset import TarWriter
from trainready._writers.writer import OWN_SCHEMA


def test_the_webdataset_package_reads_even_shards_with_their_labels_and_columns(tmp_path, capsys):
    webdataset = pytest.importorskip("webdataset")
    images = [*jpegs(19), encode(picture(19), "PNG")]
    other = {
        "taken": pa.array([datetime.datetime(2020, 1, day + 1) for day in range(20)], pa.timestamp("ns")),
        "price": [decimal.Decimal(row) / 4 for row in range(20)],
        "extra": [{"raw": b"\xff", "pairs": [[row, 0.5]]} for row in range(20)],
    }
    write_shard(tmp_path / "data/train.v2.parquet", images, other=other)
    folder = (
        convert(tmp_path / "data", tmp_path / "results", formats="webdataset", num_shards=4).layout.root / "webdataset"
    )
    manifest = json.loads((folder / "manifest.json").read_text())
    shards = manifest["splits"]["train"]["shards"]
    assert manifest["classes"] == CLASSES and not (tmp_path / "results/clean").exists()
    assert len(shards) == 4 and np.ptp([shard["bytes"] for shard in shards]) < len(images[-1]) + 3000

    def samples():
        return webdataset.WebDataset([str(folder / shard["path"]) for shard in shards], shardshuffle=False)

    assert sorted(data for (data,) in samples().to_tuple("jpg")) == sorted(images)
    decoded = list(samples().decode("pil").to_tuple("jpg", "cls", "json"))
    decoded.sort(key=lambda sample: int(sample[2]["id"].rpartition("#")[2]))
    assert [(image.size, label) for image, label, _ in decoded] == [((64, 48), row % 4) for row in range(20)]
    assert len({sample[2].pop("group") for sample in decoded}) == 20
    assert decoded[1][2] == {
        "id": "train.v2.parquet#1",
        "image": {"path": None},
        "label": 1,
        "taken": "2020-01-02 00:00:00.000000000",
        "price": "0.25",
        "extra": {"raw": "/w==", "pairs": [[1, 0.5]]},
    }
    assert main(["verify", str(folder)]) == 0
    os.truncate(folder / shards[1]["path"], 1024)
    assert main(["verify", str(folder.parent)]) == 1
    assert f"{shards[1]['path']} is cut short" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("encodings", "member"),
    [(["JPEG"] * 7 + ["PNG", "BMP"], "jpg"), (["PNG", "JPEG"] * 4, "jpg"), (["PNG"] * 8, "png")],
)
def test_datasets_loads_every_image_of_a_webdataset_whatever_its_first_samples_hold(tmp_path, encodings, member):
    datasets = pytest.importorskip("datasets")
    images = [encode(picture(row), encoding) for row, encoding in enumerate(encodings)]
    mask = {"bytes": encode(picture(0).convert("L").point(lambda value: value // 128), "PNG"), "path": None}
    late = len(images) - 1
    other = {
        "mask": [None] * late + [mask],
        "notes": [[]] * late + [[{"words": ["a"], "weight": 0.5}]],
        "taken": [None] * late + [datetime.date(2020, 1, 2)],
    }
    write_shard(tmp_path / "data/train.parquet", images, other=other)
    folder = convert(tmp_path / "data", tmp_path / "results", formats="webdataset").layout.root / "webdataset"

    loaded = datasets.load_dataset(str(folder), split="train", cache_dir=str(tmp_path / "cache"))
    rows = sorted(loaded, key=lambda row: row["json"]["id"])
    assert [row[member].tobytes() for row in rows] == [Image.open(io.BytesIO(data)).tobytes() for data in images]
    assert [row["cls"] for row in rows] == [row % 4 for row in range(len(images))]
    assert [row["mask.png"] is not None for row in rows] == [False] * late + [True]
    assert (rows[-1]["json"]["notes"], rows[-1]["json"]["taken"]) == (other["notes"][-1], "2020-01-02")


@given(sizes=st.lists(st.sampled_from([1, 5, 1000]), max_size=40), wanted=st.integers(1, 12))
def test_tar_shards_hold_every_row_in_order_and_none_is_empty(sizes, wanted):
    slices = TarWriter({"num_shards": wanted}, OWN_SCHEMA).divide(np.array(sizes, int), np.zeros(len(sizes)))
    shards = [list(range(len(sizes)))[each] for each in slices]
    assert [row for shard in shards for row in shard] == list(range(len(sizes)))
    assert len(shards) == max(min(wanted, len(sizes)), 1) and (all(shards) or not sizes)


def test_the_manuals_recipe_adds_a_format_with_one_module_and_one_line(tmp_path):
    recipe = (PROJECT / "docs/extending.md").read_text().partition("## An output format")[2].partition("\n## ")[0]
    module, line = re.findall(r"```\w+\n(.*?)```", recipe, re.DOTALL)
    writers = shutil.copytree(PROJECT / "src/trainready", tmp_path / "package/trainready") / "_writers"
    (writers / "arrow.py").write_text(module)
    registry = (writers / "registry.py").read_text()
    (writers / "registry.py").write_text(registry.replace("FORMATS = (\n", f"FORMATS = (\n{line}"))
    write_shard(tmp_path / "data/train.parquet", jpegs(5))
    env = {**os.environ, "PYTHONPATH": str(writers.parents[1])}

    snakemake(tmp_path, "results/arrow/manifest.json", data="data", formats=["arrow"], encoder="none", env=env)
    table = pa.ipc.open_stream(tmp_path / "results/arrow/train/train-00000-of-00001.arrow").read_all()
    assert [cell["bytes"] for cell in table["image"].to_pylist()] == jpegs(5)
    assert json.loads((tmp_path / "results/summary.json").read_text())["converted"] == ["arrow"]
    assert "Arrow shards" in (tmp_path / "results/report.html").read_text()
