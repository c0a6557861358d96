"""What a release offered still works, and what it stored still opens. Nothing in format-1/ is ever rewritten."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
from released.interface import broken_promises
from workflow_runner import snakemake

from trainready._cli.main import main
from trainready._settings.loading import load_settings, read_config_file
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
    assert stored.items() <= loaded.items()


def test_stored_samples_load():
    assert np.array_equal(Samples.load(STORED / "samples.npz")[0], np.arange(48).reshape(2, 2, 4, 3))


def test_a_stored_memory_log_is_continued(tmp_path, monkeypatch):
    monkeypatch.setattr("trainready.memory.query_gpus", list)
    path = shutil.copy(STORED / "memory.csv", tmp_path)
    MemoryLog(path).append("later")
    with open(path, newline="") as file:
        assert [row["note"] for row in csv.DictReader(file)] == ["first", "later"]


def test_a_stored_results_folder_verifies_loads_and_is_run_in_again(tmp_path):
    """The archive holds the data and the results of `convert memory`, less the logs, the page and the raw timelines."""
    shutil.unpack_archive(STORED / "results-folder.tar.gz", tmp_path, filter="data")
    results = tmp_path / "results"
    for path in (results / ".trainready").rglob("*.json"):
        path.write_text(path.read_text().replace("/tmp/example", str(tmp_path)))
    assert main(["verify", str(results)]) == 0
    assert main(["estimate", str(results), "--batch-size", "64"]) == 0
    assert main(["show", str(results), "train.parquet#1", "--output", str(tmp_path / "one.jpg")]) == 0
    before = [(image.tobytes(), label) for image, label in ParquetImageDataset(results / "clean")]
    assert len(before) == 7

    snakemake(tmp_path, "convert", data="data", drop="exact_duplicate")
    assert [(image.tobytes(), label) for image, label in ParquetImageDataset(results / "clean")] == before[:6]
    assert main(["verify", str(results)]) == 0
    assert not [path for path in (results / "stages").glob("*/*") if re.match(r"[0-9a-f]{16}\.", path.name)]
