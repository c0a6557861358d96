"""tf.data carries boxes, masks, tags and captions."""

import pytest
import tensorflow as tf
from annotations.scenes import Scene, extent, is_near, pictures, to_corners, write_scenes
from builders import encode, write_dataset
from convert.converting import convert
from PIL import Image

from trainready import tfdata

SCENES = [Scene((30, 10, 70, 30)), Scene((20, 20, 60, 50), orientation=6, upright=True)]


@pytest.fixture
def data(tmp_path):
    palette = Image.fromarray(SCENES[0].marked * 15).convert("P")
    palette.putpalette([0, 0, 0] * 15 + [192, 128, 128])
    deep = Image.fromarray(SCENES[1].marked.astype("uint16") * 1000)
    objects = [
        {"bbox": [SCENES[0].box("xyxy")] * 2, "category": [4, 2]},
        {"bbox": [SCENES[1].box("xyxy")], "category": [1]},
    ]
    masks = pictures([encode(palette, "PNG"), encode(deep, "PNG")])
    texts = {"captions": [["a cat", "un café"], []], "tags": [["sea"], ["sea", "sky"]]}
    return write_scenes(tmp_path / "data", SCENES, objects=objects, annotation=masks, **texts)


@pytest.mark.parametrize("shape", [{"resize": 32}, {"tensor_size": 32}], ids=str)
def test_batches_have_ragged_boxes_and_decoded_masks(data, tmp_path, shape):
    convert(data, tmp_path / "results", formats="tfdata", box_format="xyxy", **shape)
    folder = tmp_path / "results/tfdata/train"
    [batch] = tfdata.load(folder, batch_size=2)
    assert batch["objects"]["category"].to_list() == [[4, 2], [1]]
    assert batch["labels"].to_list() == [[0], [0, 1]]
    assert batch["captions"].to_list() == [[b"a cat", "un café".encode()], []]
    assert isinstance(batch["objects"]["bbox"], tf.RaggedTensor)
    for row, value in zip(tfdata.load(folder), (15, 1000), strict=True):
        image = row["image"] if "tensor_size" in shape else tf.io.decode_image(row["image"])
        truth, mask = extent(image.numpy()[..., 0] > 120), row["mask"].numpy()[..., 0]
        assert is_near(to_corners(row["objects"]["bbox"][0].numpy(), "xywh", None), truth)
        assert is_near(extent(mask), truth) and set(mask.ravel()) == {0, value}
    assert len(list(tf.data.Dataset.load(str(folder)))) == 2


def test_crowds_stand_apart_bad_boxes_are_gone_and_an_unknown_is_not_served(tmp_path):
    objects = {
        "bbox": [[30.0, 10, 40, 20], [0, 40, 90, 20], [9, 9, 0, 0]],
        "category": [0, 1, 0],
        "iscrowd": [0, 1, 0],
        "keypoints": [[40.0, 20, 2, 8, 8, 2], [], []],
    }
    data = write_scenes(tmp_path / "data", SCENES, objects=[objects, None])
    convert(data, tmp_path / "results", formats="tfdata", tensor_size=32, keep="unannotated")
    [batch] = tfdata.load(tmp_path / "results/tfdata/train", batch_size=2)
    assert batch["objects"]["bbox"].to_list() == [[[7, 5, 20, 10]]]
    assert batch["objects"]["keypoints"].to_list() == [[[[12, 10, 2], [0, 0, 0]]]]
    assert (batch["crowds"]["bbox"].to_list(), batch["crowds"]["category"].to_list()) == ([[[0, 20, 32, 10]]], [[1]])


def test_plain_data_keeps_its_three_keys(tmp_path):
    convert(write_dataset(tmp_path / "data"), tmp_path / "results", formats="tfdata")
    assert tfdata.load(tmp_path / "results/tfdata/train").element_spec.keys() == {"id", "image", "label"}
    assert "annotations" not in (tmp_path / "results/tfdata/train/manifest.json").read_text()
