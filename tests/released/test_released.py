"""What a release offered still works, and what it stored still opens. Nothing in format-*/ is ever rewritten."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from released.interface import broken_promises
from workflow_runner import snakemake

from trainready import open_results
from trainready._cli.main import main
from trainready._settings.loading import load_settings, read_config_file
from trainready._settings.removed import without_removed
from trainready.memory import MemoryLog
from trainready.samples import Samples
from trainready.torchdata import ImageLoader, ParquetImageDataset

STORED = Path(__file__).with_name("format-1")


def test_every_documented_name_is_still_there():
    assert broken_promises(tensorflow=False) == []


def test_stored_data_verifies(capsys):
    assert main(["verify", str(STORED)]) == 0
    assert capsys.readouterr().out.count("intact, 8 rows") == 2


def test_stored_parquet_gives_its_images_and_labels():
    dataset = ParquetImageDataset(STORED / "clean")
    assert dataset.classes == ["dark", "light"]
    assert [(image.getpixel((0, 0)), label) for image, label in dataset] == [((40 * i, 9, 9), i // 3) for i in range(6)]


def test_a_stored_position_resumes_in_the_same_order():
    loader = ImageLoader(STORED / "clean", batch_size=2, image_size=4)
    loader.load_state_dict(json.loads((STORED / "loader-state.json").read_text()))
    assert [(images[:, 0, 0, 0] // 40).tolist() for images, _ in loader] == [[2, 0], [1, 3]]


def test_a_stored_config_with_every_setting_keeps_its_values():
    stored = read_config_file(STORED / "config.yaml")
    loaded = load_settings(stored).model_dump(mode="json")
    assert stored.pop("thresholds").items() <= loaded["thresholds"].items()
    assert without_removed(stored).items() <= loaded.items()


def test_stored_samples_load():
    assert np.array_equal(Samples.load(STORED / "samples.npz")[0], np.arange(48).reshape(2, 2, 4, 3))


def test_a_stored_memory_log_is_continued(tmp_path, monkeypatch):
    monkeypatch.setattr("trainready.memory.query_gpus", list)
    path = shutil.copy(STORED / "memory.csv", tmp_path)
    MemoryLog(path).append("later")
    with open(path, newline="") as file:
        assert [row["note"] for row in csv.DictReader(file)] == ["first", "later"]


def unpacked(stored, folder):
    shutil.unpack_archive(stored / "results-folder.tar.gz", folder, filter="data")
    for path in (folder / "results/.trainready").rglob("*.json"):
        path.write_text(path.read_text().replace("/tmp/example", str(folder)))
    return folder / "results"


def test_a_stored_results_folder_verifies_loads_and_is_run_in_again(tmp_path):
    """The archive holds the data and the results of `convert memory`, less the logs, the page and the raw timelines."""
    results = unpacked(STORED, tmp_path)
    assert len(open_results(results).images) > 7
    assert main(["verify", str(results)]) == 0
    assert main(["estimate", str(results), "--batch-size", "64"]) == 0
    assert main(["show", str(results), "train.parquet#1", "--output", str(tmp_path / "one.jpg")]) == 0
    before = [(image.tobytes(), label) for image, label in ParquetImageDataset(results / "clean")]
    assert len(before) == 7

    snakemake(tmp_path, "convert")
    # The first and the last are one image with two labels, which today's defaults take out of train.
    assert before[0][0] == before[6][0] and before[0][1] != before[6][1]
    assert [(image.tobytes(), label) for image, label in ParquetImageDataset(results / "clean")] == before[1:6]
    assert main(["verify", str(results)]) == 0
    assert not [path for path in (results / "stages").glob("*/*") if re.match(r"[0-9a-f]{16}\.", path.name)]


def test_a_stored_folder_with_boxes_edits_and_a_holdout_opens_and_keeps_its_decisions(tmp_path):
    """The archive holds loose images with COCO files, and the results of `semantic convert`, less the logs and pages.

    Its settings: data=data edits=edits.csv holdout={validation: 0.2} formats=parquet,webdataset encoder=pool:build
    encoder_size=28
    """
    results = unpacked(STORED.with_name("format-2"), tmp_path)

    def boxes_by_split():
        tables = {path.parent.name: pq.read_table(path) for path in (results / "clean").glob("*/*.parquet")}
        return {
            split: {row["id"]: row["objects"]["bbox"] for row in table.select(["id", "objects"]).to_pylist()}
            for split, table in tables.items()
        }

    images = open_results(results).images
    assert len(images) == 24 and "label_score" in images
    assert main(["verify", str(results)]) == 0
    assert main(["show", str(results), "train/01.jpg#0", "--output", str(tmp_path / "one.jpg")]) == 0
    _, target = ParquetImageDataset(results / "clean", "test", annotations=True)[1]
    assert target["boxes"].tolist() == [[20, 4, 32, 24]]
    before = boxes_by_split()
    assert "train/05.jpg#0" in before["test"] and sum(map(len, before.values())) == 23 and before["validation"]

    (tmp_path / "elsewhere").mkdir()
    assert "encoder=" + f"{tmp_path}/pool:build" in snakemake(
        tmp_path / "elsewhere", "convert", results=results, encoder="none"
    )
    assert boxes_by_split() == before
    assert main(["verify", str(results)]) == 0 and (results / "webdataset/manifest.json").is_file()
    assert read_config_file(results / "config.yaml") == {
        "format_version": 1,
        "data": f"{tmp_path}/data",
        "edits": f"{tmp_path}/edits.csv",
        "holdout": {"validation": 0.2},
        "formats": ["parquet", "webdataset"],
        "encoder": "none",
        "encoder_size": 28,
    }
