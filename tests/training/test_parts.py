"""The job's transforms, measures and pretrained weights."""

import copy

import pytest
import torch
import torchvision
from torchvision import tv_tensors

from trainready import SettingsError
from trainready._models.annotated import Square
from trainready._models.spec import class_values, tasks_of
from trainready._models.step import random_batch
from trainready._models.tasks import IMAGENET, Classifier, Detector, Segmenter
from trainready.training import TrainingStep, Tuning, build_model, evaluate


def test_the_task_follows_the_data():
    cases = [(["boxes", "masks"], 5), (["masks"], 0), (["captions"], 2), (["tags"], 0), ([], 1)]
    assert [tasks_of(*case)[0] for case in cases] == ["detection", "segmentation", "classification", "none", "none"]


@pytest.mark.parametrize(
    ("values", "names", "classes"),
    [
        ({0, 255}, {}, (0, 255)),
        ({0, 128, 255}, {}, (0, 128, 255)),
        ({0, 1, 15, 255}, {}, (0, 1, 15)),
        ({0, 1, 255}, {255: "sky"}, (0, 1, 255)),
        ({0, 7, 9}, {9: "Void"}, (0, 7)),
        ({0, 1}, {0: "void", 1: "crack"}, (0, 1)),
    ],
)
def test_255_is_ignored_only_beside_class_ids(values, names, classes):
    assert class_values(values, names) == classes


@pytest.mark.parametrize("seed", range(8))
def test_boxes_and_masks_follow_the_pixels_into_the_square(seed):
    image = torch.zeros(3, 60, 100, dtype=torch.uint8)
    image[:, 15:45, 30:55] = 255
    square, boxes = Square(64, True, True, (0, 255)), torch.tensor([[30.0, 15, 55, 45]])
    torch.manual_seed(seed)
    pixels, target = square(image, {"boxes": boxes, "labels": torch.tensor([1])})
    torch.manual_seed(seed)
    _, mask = square(image, {"mask": tv_tensors.Mask(image[0])})
    for shown in (pixels[0] > 127, mask == 1):
        assert (torchvision.ops.masks_to_boxes(shown[None]) - target["boxes"]).abs().max() < 2
    assert (pixels[0][mask == -1] == 114).all() and (mask == -1).any()


def test_floats_from_a_users_transform_do_not_wrap_around():
    square, target = Square(4, True, False), {"boxes": torch.zeros(0, 4)}
    for value, expected in ((1.1, 255), (-0.1, 0)):
        assert (square(torch.full((3, 4, 4), value), target)[0] == expected).all()
    with pytest.raises(SettingsError, match="from 0 to 1"):
        square(torch.full((3, 4, 4), -2.0), target)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_gpus_optimizer_state_resumes_in_another_layout(optimizer):
    def made(tuning):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 4), torch.nn.Flatten())
        return TrainingStep(Classifier(network, 2, IMAGENET), optimizer, learning_rate=0.01, tuning=tuning)

    saved, resumed = made(Tuning(channels_last=True, fused_optimizer=True)), made(Tuning())
    batch = random_batch(saved.model, 2, 4)
    saved(*batch)
    resumed.model.load_state_dict(saved.model.state_dict())
    resumed.optimizer.load_state_dict(copy.deepcopy(saved.optimizer.state_dict()))
    for step in (saved, resumed):
        step(*batch)
    torch.testing.assert_close(resumed.model.state_dict(), saved.model.state_dict())


def test_boxes_are_predicted_in_float32_after_training_in_bfloat16():
    model = build_model("fasterrcnn_mobilenet_v3_large_fpn", "detection", 2, 32, "random").eval()
    [found] = TrainingStep(model, precision="bfloat16").predict(random_batch(model, 1, 32)[0])
    assert found["boxes"].dtype == torch.float32


@pytest.mark.parametrize("name", ["fasterrcnn_resnet50_fpn", "retinanet_resnet50_fpn", "fcos_resnet50_fpn"])
def test_a_placeholder_has_the_epsilons_of_the_pretrained_detector(name, monkeypatch):
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: {})
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
    with torch.device("meta"):
        ours = build_model(name, "detection", 2, 64, "placeholder").network
        theirs = torchvision.models.get_model(name, weights="DEFAULT")
    assert [getattr(each, "eps", None) for each in ours.modules()] == [
        getattr(each, "eps", None) for each in theirs.modules()
    ]


def scored(kind, predictions, targets):
    model = kind(torch.nn.Linear(1, 1), 2, IMAGENET)
    model.predict = lambda images: predictions
    return evaluate(TrainingStep(model), [(torch.zeros(len(targets), 3, 2, 2), targets)])


def test_miou_leaves_out_ignored_pixels():
    scores = scored(Segmenter, torch.tensor([[[0, 1], [1, 1]]]), torch.tensor([[[0, 0], [1, -1]]]))
    assert scores == pytest.approx({"mIoU": 0.5, "pixel accuracy": 2 / 3, "images": 1})


def test_map_counts_a_missed_class_and_forgives_a_box_in_a_crowd():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 60, 60], [70, 70, 80, 80]])
    true = {"boxes": boxes, "labels": torch.tensor([0, 0, 1]), "iscrowd": torch.tensor([0, 1, 0])}
    found = {"boxes": torch.tensor([[25.0, 25, 30, 30], [0, 0, 10, 10]]), "labels": torch.tensor([0, 0])}
    found["scores"] = torch.tensor([0.9, 0.8])
    assert scored(Detector, [found], [true]) == pytest.approx({"mAP": 0.5, "AP50": 0.5, "images": 1})
    assert scored(Detector, [{name: values[:0] for name, values in found.items()}], [true])["mAP"] == 0


def test_the_default_classifier_has_pretrained_weights_and_a_new_head_that_learns_faster():
    one, other = (build_model("resnet18", "classification", 5, 32) for _ in range(2))
    assert torch.equal(one.network.conv1.weight, other.network.conv1.weight)
    assert one.new_weights == ["fc.weight", "fc.bias"]
    groups = TrainingStep(one, learning_rate=1).optimizer.param_groups
    assert sum(len(group["params"]) for group in groups if group["lr"] == 10) == 2


def test_a_torchvision_detector_takes_all_but_its_head_from_the_checkpoint(tmp_path, monkeypatch):
    name = "fasterrcnn_mobilenet_v3_large_fpn"
    state = torchvision.models.get_model(name, weights_backbone=None).state_dict()
    state = {key: tensor for key, tensor in state.items() if "num_batches" not in key}
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: state)
    model = build_model(name, "detection", 3, 64)
    assert len(model.new_weights) == 4 and all("box_predictor" in key for key in model.new_weights)
    own = model.network.state_dict()
    assert all(torch.equal(own[key], state[key]) for key in state.keys() - set(model.new_weights))


def test_a_transformers_detector_is_fine_tuned_with_its_processors_statistics_in_float32(tmp_path):
    from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    YolosForObjectDetection(YolosConfig(image_size=[32, 32], num_labels=9, **sizes)).half().save_pretrained(tmp_path)
    YolosImageProcessor(image_mean=[0.25] * 3).save_pretrained(tmp_path)
    model = build_model(str(tmp_path), "detection", 2, 32)
    assert model.mean.flatten().tolist() == [0.25] * 3 and len(model.new_weights) == 2
    for each in (model, build_model(str(tmp_path), "detection", 2, 32, "placeholder")):
        assert {parameter.dtype for parameter in each.parameters()} == {torch.float32}
    step, batch = TrainingStep(model, learning_rate=1e-3), random_batch(model, 2, 32, 3)
    losses = [step(*batch) for _ in range(10)]
    assert losses[-1] < losses[0] and evaluate(step, [batch])["images"] == 2
