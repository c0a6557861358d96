import os
import shutil
import subprocess
import sys

import pytest
from builders import jpegs, write_shard
from stage_runner import run_stages

from trainready._cli.main import main

SHARD = "tfdata/train/0/00000001.shard/00000000.snapshot"
PARQUET = "clean/train/train-00000-of-00001.parquet"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    write_shard(folder / "data/train.parquet", jpegs(9))
    root = run_stages(folder / "data", folder / "results", "verify", num_shards=3).layout.root
    shutil.rmtree(folder / "data")
    return root


@pytest.fixture
def moved(converted, tmp_path):
    return shutil.copytree(converted, tmp_path / "run[1]")


@pytest.fixture
def verify(capsys):
    def run(path):
        status = main(["verify", str(path)])
        return status, "".join(capsys.readouterr())

    return run


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_moved_results_verify_without_their_source_or_tensorflow(moved):
    code = "import sys; from trainready._cli.main import main; print(main(sys.argv[1:]), 'tensorflow' in sys.modules)"
    lines = subprocess.check_output([sys.executable, "-c", code, "verify", moved], text=True).splitlines()
    assert "intact, 9 rows in 1 shard" in lines[0] and "intact, 9 rows in 3 shards" in lines[1]
    assert lines[2] == "0 False"


@pytest.mark.parametrize("inside", ["", "clean", "tfdata", "tfdata/train"])
def test_the_converted_folders_verify_when_copied_alone(converted, tmp_path, verify, inside):
    for name in ("clean", "tfdata"):
        shutil.copytree(converted / name, tmp_path / name)
    assert verify(tmp_path / inside)[0] == 0
    for name in (SHARD, PARQUET):
        flip_a_bit(tmp_path / name)
    assert verify(tmp_path / inside)[0] == 1


@pytest.mark.parametrize("name", [SHARD, PARQUET])
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (os.unlink, "is missing"),
        (lambda path: os.truncate(path, 100), "is cut short"),
        (lambda path: os.truncate(path, 0), "is empty"),
        (flip_a_bit, "has changed"),
    ],
)
def test_a_damaged_shard_is_named_and_no_other(moved, verify, name, damage, words):
    damage(moved / name)
    status, output = verify(moved)
    assert status == 1
    assert f"{moved / name} {words}" in output
    assert output.count(".snapshot") + output.count(".parquet") == 1
    assert "run the workflow again" in output


@pytest.mark.parametrize("damage", [os.unlink, flip_a_bit])
@pytest.mark.parametrize(
    "name",
    [
        "clean/manifest.json",
        "tfdata/manifest.json",
        "tfdata/train/manifest.json",
        "tfdata/train/snapshot.metadata",
        "tfdata/train/dataset_spec.pb",
    ],
)
def test_damage_to_what_describes_the_shards_is_named(moved, verify, name, damage):
    damage(moved / name)
    status, output = verify(moved)
    assert status == 1 and f"{moved / name} " in output


@pytest.mark.parametrize("name", ["clean", "tfdata", "tfdata/train"])
def test_the_loss_of_a_whole_folder_is_noticed(moved, verify, name):
    shutil.rmtree(moved / name)
    status, output = verify(moved)
    assert status == 1 and f"{moved / name} is missing" in output


def test_a_stray_shard_is_damage_but_notes_and_an_edited_card_are_not(moved, verify):
    (moved / "clean/README.md").write_text("Our card")
    (moved / "tfdata/train/notes.txt").write_text("Our notes")
    assert verify(moved)[0] == 0
    shutil.copy(moved / PARQUET, moved / "clean/train/old.parquet")
    status, output = verify(moved)
    assert status == 1 and "old.parquet is not in the manifest" in output


def test_a_folder_with_nothing_converted_does_not_pass(tmp_path, verify):
    status, output = verify(tmp_path)
    assert status != 0 and "holds no converted data" in output
