"""Follows docs/detection.md as a reader would, up to the point where Ultralytics takes over."""

import os
import re
import subprocess
import sys
from pathlib import Path

import yaml
from builders import encode, picture
from PIL import ImageDraw
from workflow_runner import PROJECT

FISH, SHARK = "1 0.25 0.25 0.25 0.25", "3 0.75 0.75 0.25 0.25"
FAULTY = {
    0: [FISH, "0 1.0 0.5 0.5 0.5"],
    1: [SHARK, SHARK, "1 0.5 0.5 0 0"],
    2: [FISH, "9 0.5 0.5 0.25 0.25"],
    3: [SHARK, "2 0.5 0.5 0.25 0.25"],
}


def photo(number):
    """It shows what its boxes mark."""
    image = picture(number, (128, 128))
    for line in FAULTY.get(number, [FISH, SHARK]):
        label, x, y, width, height = (128 * float(word) for word in line.split())
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        ImageDraw.Draw(image).ellipse(corners, "orange" if label < 256 else "black")
    return encode(image)


def write_download(folder):
    photos = [photo(number) for number in range(15)]
    for split, numbers in (("train", range(12)), ("valid", range(11, 15))):
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True)
        for number in numbers:
            (folder / f"{split}/images/{number}.jpg").write_bytes(photos[number])
            (folder / f"{split}/labels/{number}.txt").write_text("\n".join(FAULTY.get(number, [FISH, SHARK])))
    (folder / "data.yaml").write_text("train: ../train/images\nval: ../valid/images\nnames: [Fish, fish, junk, shark]")


def test_the_tutorial_leads_from_a_faulty_download_to_repaired_labels(tmp_path):
    write_download(tmp_path / "download")
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    *ours, training = re.findall(r"^```sh\n(.*?)^```", (PROJECT / "docs/detection.md").read_text(), re.M | re.S)
    for block in ours:
        done = subprocess.run(["sh", "-ec", block], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    path = tmp_path / re.search(r"data=(\S+)", training)[1]
    config = yaml.safe_load(path.read_text())
    assert config["names"] == {0: "fish", 1: "shark"} and not (tmp_path / "results/clean").exists()
    held = {key: {int(image.stem) for image in (path.parent / config[key]).iterdir()} for key in ("train", "val")}
    assert held == {"train": set(range(11)) - {2}, "val": {11, 12, 13, 14}}
    lines = [(path.parent / f"labels/train/{number}.txt").read_text().splitlines() for number in (0, 1, 3)]
    assert lines[0][1] == "0 0.875000 0.500000 0.250000 0.500000"
    assert lines[1] == lines[2] == ["1 0.750000 0.750000 0.250000 0.250000"]
