"""The converted data trains torchvision's models, and opens in `datasets`."""

import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from annotations.scenes import Scene, extent, is_near, pictures, write_coco, write_scenes
from convert.converting import convert
from torchvision.models import detection, segmentation
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.transforms import v2

from trainready import DataError
from trainready._flags import DROPPED_BY_DEFAULT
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
    return convert(source, source.with_name("results"), resize=48, keep=DROPPED_BY_DEFAULT).layout.clean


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


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Each image has a small object, one with a pose, and a crowd. The last shows nothing."""
    scene = Scene()
    objects = {
        "bbox": [[2.0, 2, 8, 8], scene.box(), [0, 40, 90, 20]],
        "category": [1, 0, 0],
        "iscrowd": [0, 0, 1],
        "segmentation": [[[2.0, 2, 10, 2, 10, 10]], [scene.polygon()], []],
        "keypoints": [[], [44.0, 20, 2, 50, 12, 2, 86, 28, 1], []],
    }
    declared = {"format": "xywh", "classes": ["person", "ball"], "keypoint_names": ["nose", "left_eye", "right_eye"]}
    table = pa.table({"image": pictures([scene.photo] * 2), "objects": [objects, {name: [] for name in objects}]})
    table = table.cast(table.schema.set(1, table.field(1).with_metadata({"trainready": json.dumps(declared)})))
    folder = tmp_path_factory.mktemp("people")
    for split in ("train", "validation"):
        pq.write_table(table, folder / f"{split}.parquet")
    return folder


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (detection.FasterRCNN, "loss_box_reg"),
        (detection.MaskRCNN, "loss_mask"),
        (detection.KeypointRCNN, "loss_keypoint"),
    ],
)
def test_torchvisions_detectors_take_a_step_on_the_targets_as_they_are(people, model, loss):
    dataset = ParquetImageDataset(people, transform=AUGMENT, annotations=True)
    images, targets = zip(*dataset, strict=True)
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 4, 4)
    backbone.out_channels = 8
    model = model(
        backbone,
        num_classes=len(dataset.object_classes),
        min_size=64,
        rpn_anchor_generator=AnchorGenerator(((16,),), ((1.0,),)),
        box_batch_size_per_image=8,
        **({"num_keypoints": 3} if loss == "loss_keypoint" else {}),
    )
    losses = model(list(images), list(targets))
    assert losses[loss] > 0 and takes_a_step(model, sum(losses.values()))


def test_crowds_are_left_out_of_train_and_marked_elsewhere_and_the_old_numbers_can_be_had(people):
    _, target = ParquetImageDataset(people, annotations=True)[0]
    assert target["labels"].tolist() == [2, 1] and "iscrowd" not in target
    assert target["masks"].sum(dim=(1, 2)).tolist() == [pytest.approx(32, abs=5), 50 * 20]
    validation = ParquetImageDataset(people, "validation", annotations=True, first_class=0)
    assert (validation[0][1]["labels"].tolist(), validation[0][1]["iscrowd"].tolist()) == ([1, 0, 0], [0, 0, 1])
    assert validation.object_classes == ["person", "ball"]
    mapped = ParquetImageDataset(people, annotations=True, class_map={"person": None})
    assert (mapped.object_classes, mapped[0][1]["labels"].tolist()) == (["__background__", "ball"], [1])


def test_keypoints_follow_a_flip_a_crop_and_the_removal_of_a_box(people):
    steps = [v2.ToImage(), v2.CenterCrop((64, 64)), v2.RandomHorizontalFlip(p=1), v2.SanitizeBoundingBoxes()]
    _, target = ParquetImageDataset(people, "validation", v2.Compose(steps), annotations=True)[0]
    assert (target["labels"].tolist(), target["iscrowd"].tolist(), len(target["masks"])) == ([1, 1], [0, 1], 2)
    # The right eye is cropped away, and the left one has become a right one.
    assert target["keypoints"].tolist() == [[[35, 20, 2], [0, 0, 0], [29, 12, 2]], [[0, 0, 0]] * 3]
    assert type(target["labels"]) is type(target["keypoints"]) is torch.Tensor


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
    with pytest.raises(DataError, match="box_format='xyxy'"):
        ParquetImageDataset(data, annotations=True)
    assert ParquetImageDataset(data, annotations=True, box_format="xyxy")[0][1]["boxes"].tolist() == boxes[:1]
