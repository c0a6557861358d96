"""Ultralytics trains an epoch on our YOLO copy of each dataset: ultralytics_epoch.py DATA... [KEY=VALUE ...]

It starts from random weights at 96 px, from another working directory, after the copy has been moved. Its downloads,
analytics and online checks are off. The script fails if it calls any image or label corrupt, if it reads another number
of images or objects than the files hold, or if the copy no longer verifies.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
from harness import show, time_command
from peer_environment import python_with

TRAINREADY = Path(sys.executable).with_name("trainready")
TRAIN = """
import json, pathlib, sys

def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        raise PermissionError("This benchmark uses no network.")

sys.addaudithook(refuse_network)
import ultralytics
from ultralytics.data.utils import load_dataset_cache_file

folder, task = sys.argv[1:]
ultralytics.settings.update(sync=False)
model = ultralytics.YOLO("yolo11n" + {"detect": "", "segment": "-seg", "obb": "-obb", "pose": "-pose"}[task] + ".yaml")
options = dict(epochs=1, imgsz=96, batch=32, workers=0, device="cpu", pretrained=False, amp=False, plots=False)
model.train(data=f"{folder}/data.yaml", **options)
scans = [load_dataset_cache_file(path) for path in pathlib.Path(folder).glob("labels/*.cache")]
losses = model.trainer.label_loss_items(model.trainer.tloss)
found = {
    "version": ultralytics.__version__,
    "labels": {label["im_file"]: len(label["cls"]) for scan in scans for label in scan["labels"]},
    "corrupt": sum(scan["results"][3] for scan in scans),
    "messages": [message for scan in scans for message in scan["msgs"]],
    "losses": {name: round(float(value), 2) for name, value in losses.items()},
}
json.dump(found, open("found.json", "w"))
"""


def train(data, settings):
    python = python_with("ultralytics", "polars", "polars-runtime-32", "ultralytics-thop")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        time_command(
            [TRAINREADY, "run", data, "--target", "convert", "--set", "formats=yolo", "encoder=none", *settings],
            cwd=scratch,
        )
        folder = Path(shutil.move(scratch / "results/yolo", scratch / "moved"))
        manifest = json.loads((folder / "manifest.json").read_text())
        # It downloads these fonts unless it has them, even when offline.
        (scratch / "config/Ultralytics").mkdir(parents=True)
        for font in ("Arial.ttf", "Arial.Unicode.ttf"):
            shutil.copy(
                Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), scratch / "config/Ultralytics" / font
            )
        switches = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(scratch / "config")}
        time_command([python, "-c", TRAIN, folder, manifest["task"]], cwd=scratch, env=os.environ | switches)
        found = json.loads((scratch / "found.json").read_text())
        splits = {Path(image).parent.name for image in found["labels"]}
        files = [path for split in splits for path in (folder / "labels" / split).iterdir()]
        written = len(files), sum(len(path.read_text().splitlines()) for path in files)
        is_intact = not subprocess.run([TRAINREADY, "verify", folder], capture_output=True).returncode
    read = len(found["labels"]), sum(found["labels"].values())
    print(*found["messages"], sep="\n", end="\n" * bool(found["messages"]))
    return {
        "Dataset": data.name,
        "Ultralytics": found["version"],
        "Task": manifest["task"],
        "Images and objects written": written,
        "Read": read,
        "Corrupt": found["corrupt"],
        "Losses": ", ".join(f"{name.removeprefix('train/')} {value}" for name, value in found["losses"].items()),
        "Right": not found["corrupt"] and read == written and is_intact,
    }


def main(*words):
    rows = [train(Path(data).resolve(), [word for word in words if "=" in word]) for data in words if "=" not in data]
    show("An epoch of Ultralytics", rows)
    return not all(row["Right"] for row in rows)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
