"""The converted data trains torchvision's models, and opens in `datasets`."""

import pickle

import datasets
import numpy as np
import pytest
import torch
from annotations.scenes import Scene, extent, is_near, pictures, write_coco, write_scenes
from convert.converting import convert
from torchvision.models import detection, segmentation
from torchvision.transforms import v2

from trainready import DataError
from trainready.torchdata import ParquetImageDataset

SCENES = [Scene(orientation=turn, shade=turn) for turn in (1, 6, 3)]
AUGMENT = v2.Compose(
    [v2.ToImage(), v2.RandomHorizontalFlip(p=1), v2.Resize((64, 64)), v2.ToDtype(torch.float32, scale=True)]
)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    data = write_coco(tmp_path_factory.mktemp("scenes") / "data", SCENES)
    for number, scene in enumerate(SCENES):
        (data / f"{number}_mask.png").write_bytes(scene.mask())
    return data


@pytest.fixture(scope="module")
def clean(source):
    return convert(source, source.with_name("results"), resize=48).layout.clean


def takes_a_step(model, loss):
    before = [parameter.clone() for parameter in model.parameters()]
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return loss.isfinite() and any((old != new).any() for old, new in zip(before, model.parameters(), strict=True))


@pytest.mark.parametrize("data", ["source", "clean"])
def test_v2_transforms_move_boxes_and_masks_with_the_image(request, data):
    dataset = ParquetImageDataset(request.getfixturevalue(data), transform=AUGMENT, annotations=True, skip=[0])
    assert dataset.object_classes == ["__background__", "cat", "dog"] and len(dataset) == 2
    for image, target in pickle.loads(pickle.dumps(dataset)):
        truth = extent(image[0].numpy() > 0.47)
        assert is_near(target["boxes"][0].tolist(), truth) and is_near(extent(target["mask"].numpy()), truth)
        assert (target["labels"].tolist(), target["label"]) == ([2], -1)
        assert is_near(extent(target["masks"][0].numpy()), truth)


def test_a_detector_takes_a_training_step(clean):
    images, targets = zip(*ParquetImageDataset(clean, transform=AUGMENT, annotations=True), strict=True)
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None, num_classes=3, min_size=64)
    losses = model(list(images), list(targets))
    assert takes_a_step(model, sum(losses.values()))


def test_a_segmenter_takes_a_training_step(clean):
    dataset = ParquetImageDataset(clean, transform=AUGMENT, annotations=True)
    images, targets = next(iter(torch.utils.data.DataLoader(dataset, batch_size=3)))
    model = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2)
    assert takes_a_step(model, torch.nn.functional.cross_entropy(model(images)["out"], targets["mask"].long()))


def test_datasets_opens_the_boxes_with_their_classes_and_the_masks(clean, tmp_path):
    train = datasets.load_dataset(str(clean), cache_dir=str(tmp_path))["train"]
    assert train.features["objects"]["category"].feature.names == ["cat", "dog"]
    assert train[1]["objects"]["bbox"] == [[30, 7.5, 37.5, 15]]
    assert is_near(extent(np.asarray(train[1]["mask"])), [30, 7.5, 67.5, 22.5])


def test_a_box_that_would_stop_a_detector_is_left_out_and_a_convention_in_doubt_is_refused(tmp_path):
    boxes = [[5.0, 5.0, 30.0, 30.0], [9.0, 9.0, 9.0, 9.0]]
    data = write_scenes(tmp_path, [Scene()], objects=[{"bbox": boxes}], depth=pictures([Scene().mask()]))
    with pytest.raises(DataError, match="box_format=xyxy"):
        ParquetImageDataset(data, annotations=True)
    assert ParquetImageDataset(data, annotations=True, box_format="xyxy")[0][1]["boxes"].tolist() == boxes[:1]
