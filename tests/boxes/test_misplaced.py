"""No copy is written of boxes that are misread as a whole."""

import pyarrow as pa
import pytest
from boxes.shapes import CLASSES, SIDE, drawn, write_yolo
from builders import IMAGE_TYPE, encode, write_table
from convert.converting import convert
from PIL import Image

from trainready._findings import Stop
from trainready._report.finish import finish
from trainready._settings.assignments import parse_assignments
from trainready._stages.boxes.result import PlacementResult
from trainready.torchdata import ParquetImageDataset

pytestmark = pytest.mark.slow


@pytest.fixture
def converted(tmp_path):
    (tmp_path / "own.py").write_text("import torch\ndef build(): return torch.nn.Conv2d(3, 16, 8, 8)\n")
    encoder = {"encoder": f"{tmp_path}/own.py:build", "encoder_size": SIDE}
    return lambda **settings: convert(
        tmp_path / "data", tmp_path / "results", "verify", "recheck", **encoder, **settings
    )


def verdict(results):
    return " ".join(finish(results)[0].split())


def test_swapped_axes_stop_the_copy_and_the_offered_format_gives_the_true_boxes(tmp_path, converted):
    truth = [[[x, y, x + w, y + h] for _, x, y, w, h in drawn(row)[1]] for row in range(40)]
    images = [{"bytes": encode(Image.fromarray(drawn(row)[0]), "PNG"), "path": None} for row in range(40)]
    objects = [{"bbox": [[b, a, d, c] for a, b, c, d in boxes], "category": [CLASSES[0]] * 3} for boxes in truth]
    write_table(tmp_path / "data/train.parquet", pa.table({"image": pa.array(images, IMAGE_TYPE), "objects": objects}))
    with pytest.raises(Stop, match="They would if x and y are swapped") as stop:
        converted(box_format="xyxy")
    assert not (tmp_path / "results/clean").exists()
    assert "Verdict: FAIL" in verdict(tmp_path / "results")
    assert "Boxes that lie on no objects" in (tmp_path / "results/report.html").read_text()

    run = converted(**parse_assignments(stop.value.findings[0].choices[0].settings))
    assert run.result("placement", PlacementResult) == PlacementResult(images=15)
    copy = ParquetImageDataset(tmp_path / "results/clean", annotations=True)
    assert [target["boxes"].tolist() for _, target in copy] == truth


def test_one_misread_split_stops_the_copy_until_the_user_vouches_for_it(tmp_path, converted):
    def objects_of(seed):
        return [[c, y, x, h, w] if seed >= 20 else [c, x, y, w, h] for c, x, y, w, h in drawn(seed)[1]]

    write_yolo(tmp_path / "data", {"train": range(20), "val": range(20, 40)}, objects_of)
    with pytest.raises(Stop, match="The boxes of validation do not lie on objects") as stop:
        converted()
    [[choice]] = [finding.choices for finding in stop.value.findings]
    converted(**parse_assignments(choice.settings))
    assert (tmp_path / "results/clean/validation").is_dir()
    assert "Ignored: `boxes_off_objects`" in verdict(tmp_path / "results")
