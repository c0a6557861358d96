import subprocess
import sys
from itertools import accumulate

import pytest
import torch
import torchvision
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.rpn import AnchorGenerator

from trainready import SettingsError
from trainready._models.building import build_model
from trainready._models.names import check_model, registered_names
from trainready._models.spec import TrainingSpec
from trainready._models.step import TrainingStep, random_batch, tuned_step, usual_tuning
from trainready._models.tasks import IMAGENET, Classifier, Detector
from trainready._models.tracing import CudaAutocast, run_step, trace_step
from trainready._settings import Settings
from trainready._stages.memory import model_memory
from trainready._stages.memory.model_memory import trace_model
from trainready._stages.memory.prediction import predict_device
from trainready.describe import describe_model

MIB = 2**20

USER_MODELS = """
import torch
from torch import nn

def head(num_classes, image_size):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, 8).requires_grad_(False), nn.Linear(8, num_classes))

def lazy():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(5))

def needs_values():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, int(torch.tensor(4).item())))

def text():
    return "resnet"

def frozen():
    return nn.Conv2d(3, 4, 1).requires_grad_(False)

def narrow():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 2))

class Branching(nn.Linear):
    def __init__(self):
        super().__init__(192, 4)

    def forward(self, images):
        return super().forward((images if images.sum() > 0 else -images).flatten(1))
"""


@pytest.fixture
def user_models(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(USER_MODELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_models", None)


def small_model():
    layers = nn.Flatten(), nn.Linear(3 * 16 * 16, 512), nn.GELU(), nn.Linear(512, 512), nn.Linear(512, 10)
    return Classifier(nn.Sequential(*layers), 10, IMAGENET)


def spec(image_size, batch_size=32, classes=3):
    return TrainingSpec("classification", classes, image_size, batch_size)


def network(name, classes, image_size):
    return build_model(name, "classification", classes, image_size, "placeholder").network


def allocator_peak_mb(build, batch_size, image_size, optimizer, objects=1):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        step = TrainingStep(build(), optimizer)
        batch = random_batch(step.model, batch_size, image_size, objects)
        step(*batch)
        step(*batch)
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))) / MIB


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_one_trace_gives_the_real_allocators_peak_at_any_batch_size(optimizer):
    traced = trace_step(small_model(), spec(16), optimizer, "float32")
    for batch_size in (1, 32, 2048):
        real = allocator_peak_mb(small_model, batch_size, 16, optimizer)
        assert traced.peak_mb_at(batch_size) == pytest.approx(real, rel=0.05)


def test_the_trace_of_a_real_network_matches_the_allocator(monkeypatch):
    # oneDNN's workspaces, which the trace does not see, vary with the processor and the number of threads.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)

    def build():
        return build_model("resnet18", "classification", 10, 64, "placeholder")

    traced = trace_step(build(), spec(64, 8), "adamw", "float32")
    assert traced.peak_mb == pytest.approx(allocator_peak_mb(build, 8, 64, "adamw"), rel=0.01)


def test_two_real_steps_give_a_detectors_peak_at_another_batch_size(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)

    def build():
        # Kernels of one pixel need none of the workspace that the tracer does not see.
        backbone = nn.Sequential(nn.Conv2d(3, 16, 1), nn.GELU(), nn.AvgPool2d(8), nn.Conv2d(16, 4, 1))
        backbone.out_channels = 4
        anchors = AnchorGenerator(((16,),), ((1.0,),))
        options = {"min_size": 128, "rpn_anchor_generator": anchors, "box_batch_size_per_image": 16}
        return Detector(FasterRCNN(backbone, 3, **options), 2, IMAGENET)

    sized = run_step(build(), TrainingSpec("detection", 2, 128, 8, most_objects=20), "adamw", "float32")
    assert sized.peak_mb_at(12) == pytest.approx(allocator_peak_mb(build, 12, 128, "adamw", 20), rel=0.1)


def test_the_trace_keeps_in_float32_what_cudas_own_autocast_does():
    def types(device):
        with FakeTensorMode():
            x, functional = torch.empty(2, 4, 4, 4, dtype=torch.bfloat16, device=device), nn.functional
            torch.set_autocast_dtype(device, torch.bfloat16)
            torch.set_autocast_enabled(device, True)
            try:
                norms = (
                    functional.layer_norm(x, (4,)),
                    functional.group_norm(x, 2),
                    x.softmax(1),
                    x**2,
                    x.exp(),
                    x.sum(),
                )
                return [each.dtype for each in (*norms, functional.interpolate(x, 8), functional.gelu(x), x.mean())]
            finally:
                torch.set_autocast_enabled(device, False)
                torch.set_autocast_dtype("cuda", torch.float16)

    with CudaAutocast():
        emulated = types("cpu")
    assert emulated == [torch.float32] * 7 + [torch.bfloat16] * 2 != types("cpu")
    # PyTorch's own rules run on fake tensors, with no GPU.
    assert not torch.version.cuda or emulated == types("cuda")


def test_a_model_for_another_task_is_refused_with_the_way_out():
    result = trace_model(Settings(model="resnet18"), TrainingSpec("detection", 2))
    assert result.step is None and "is a model for classification, and the task is detection" in result.reason


def test_data_with_no_task_gets_no_model():
    result = trace_model(Settings(), TrainingSpec("none"))
    assert (result.model, result.summary, result.step, result.findings) == ("", None, None, [])


def test_the_parts_of_a_step_follow_optimiser_and_precision():
    adamw = trace_step(small_model(), spec(16, 4096), "adamw", "float32")
    sgd = trace_step(small_model(), spec(16, 4096), "sgd", "bfloat16")
    assert adamw.gradients_mb == sgd.optimizer_mb == pytest.approx(sgd.weights_mb, rel=0.001)
    assert adamw.optimizer_mb == pytest.approx(2 * adamw.weights_mb, rel=0.001)
    assert adamw.activations_mb == pytest.approx(4096 * (5 * 768 + 4 * 3 * 512) / MIB, rel=0.02)
    assert sgd.activations_mb < adamw.activations_mb


def test_resnet18_has_its_published_parameters_and_a_table_of_layers():
    with torch.device("meta"):
        model = network("resnet18", 1000, 224)
    model.conv1.requires_grad_(False)
    described = describe_model(model)
    assert (described.total_parameters, described.frozen_parameters) == (11_689_512, 9408)
    assert described.trainable_parameters == 11_689_512 - 9408
    first = described.layers[0]
    assert (first.dimensions, first.output_shape) == ("3 → 64, 7×7, stride 2", (64, 112, 112))
    assert "11,689,512 parameters" in str(described)


@pytest.mark.parametrize(("name", "layers", "width", "heads"), [("vit_b_32", 12, 768, 12), ("swin_t", 12, 96, 3)])
def test_attention_layers_show_their_width_and_heads(name, layers, width, heads):
    with torch.device("meta"):
        model = network(name, 10, 64)
    described = describe_model(model, input_shape=None)
    attention = [layer for layer in described.layers if layer.heads]
    assert (len(attention), attention[0].width, attention[0].heads) == (layers, width, heads)
    assert described.total_parameters == sum(parameter.numel() for parameter in model.parameters())


def test_describing_a_model_changes_nothing_and_counts_shared_weights_once():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4))
    model[3].weight = model[0].weight
    state, random = {name: value.clone() for name, value in model.state_dict().items()}, torch.get_rng_state()
    described = describe_model(model, (4,))
    assert (described.total_parameters, described.layers[-1].output_shape) == (16 + 4 + 8 + 4, (4,))
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())
    assert describe_model(model).layers[0].output_shape is None


def test_the_names_read_from_source_are_the_libraries_own():
    import timm

    assert set(timm.list_models()) <= set(registered_names("timm"))
    assert all(map(timm.is_model, registered_names("timm")))
    assert registered_names("torchvision") == torchvision.models.list_models(torchvision.models)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "timm/resnet10t.c3_in1k", "hf-hub:timm/resnet10t.c3_in1k"])
def test_a_timm_name_is_built_for_our_classes_and_size_with_no_network(name, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", None)
    with torch.device("meta"):
        assert network(name, 7, 64)(torch.empty(2, 3, 64, 64)).shape == (2, 7)


def test_a_transformers_model_needs_only_its_config(tmp_path):
    sizes = '"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8'
    (tmp_path / "config.json").write_text(f'{{"model_type": "vit", "image_size": 224, {sizes}}}')
    result = trace_model(Settings(model=str(tmp_path)), spec(32, classes=7))
    assert result.reason is None and result.summary.layers[-1].output_shape == (7,)


def test_a_hub_model_that_cannot_be_had_names_the_way_out_and_is_tried_again(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = trace_model(Settings(model="nobody/nothing"), spec(32))
    assert "hf download nobody/nothing config.json" in result.reason and result.provisional


class Reshaping(nn.Conv2d):
    def forward(self, images):
        return super().forward(images).reshape(len(images), -1)


class Viewing(nn.Conv2d):
    def forward(self, images):
        return super().forward(images).view(len(images), -1)


@pytest.mark.parametrize(("kind", "channels_last"), [(Reshaping, True), (Viewing, False)])
def test_a_gpus_step_is_tuned_as_far_as_the_model_allows(kind, channels_last, monkeypatch):
    monkeypatch.setattr("trainready._models.step.switch_on", lambda tuning: None)
    model = kind(3, 4, 3)
    step = tuned_step(Classifier(model, 2, IMAGENET), "adamw", "float32", 8, usual_tuning(model, "cuda"))
    assert step.tuning.names == ["TF32", "cudnn.benchmark", *["channels-last"] * channels_last, "a fused optimiser"]
    assert model.weight.is_contiguous() != channels_last and step.optimizer.defaults["fused"]
    assert usual_tuning(nn.Linear(2, 2), "cuda").names == ["TF32", "a fused optimiser"]
    assert usual_tuning(model, "cpu").names == []


def test_a_misspelt_model_is_caught_without_importing_pytorch():
    script = """if True:
        import sys
        from trainready._models.names import check_model
        try:
            check_model("resnet81")
        except ValueError as error:
            print(error, "torch" in sys.modules)"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Did you mean resnet" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("my_model:head", "no module my_model"),
        ("my_models:haed", "Did you mean head"),
        ("my_models:", "module:function"),
    ],
)
def test_a_misspelt_function_is_caught_without_running_it(user_models, model, words):
    with pytest.raises(SettingsError, match=words):
        check_model(model)
    for right in ("my_models:head", "./my_models.py:Branching", "torchvision.models:resnet18", "ResNet50"):
        check_model(right)
    assert "my_models" not in sys.modules


def test_a_users_function_is_given_the_classes_and_size(user_models):
    result = trace_model(Settings(model="my_models:head"), spec(8))
    assert (result.summary.trainable_parameters, result.summary.frozen_parameters) == (8 * 3 + 3, 192 * 8 + 8)
    assert result.step.gradients_mb * MIB == 4 * (8 * 3 + 3)


@pytest.mark.parametrize("function", ["lazy", "needs_values", "Branching"])
def test_models_that_need_real_tensors_are_sized(user_models, function):
    result = trace_model(Settings(model=f"my_models:{function}"), spec(8))
    assert result.reason is None and bool(result.step.real_batches) == (function == "Branching")
    assert result.step.gradients_mb * MIB == 4 * result.summary.total_parameters > 0


@pytest.mark.parametrize(
    ("function", "words"),
    [("narrow", "for 3 classes"), ("text", "not a torch.nn.Module"), ("frozen", "no trainable parameters")],
)
def test_a_model_that_cannot_take_a_step_gives_the_reason(user_models, function, words):
    result = trace_model(Settings(model=f"my_models:{function}"), spec(8))
    assert result.step is None
    assert words in result.reason
    assert [finding.id for finding in result.findings] == ["model_not_traced"]
    assert (result.summary is None) == (function == "text")


@pytest.mark.slow
def test_a_step_that_runs_out_of_memory_is_measured_at_half_the_batch(user_models, monkeypatch):
    def limited_batch(model, batch_size, *rest):
        if batch_size > largest:
            raise torch.OutOfMemoryError
        return random_batch(model, batch_size, *rest)

    # The CPU stands in for the GPU, whose own counters only the test below reads.
    monkeypatch.setattr(model_memory, "random_batch", limited_batch)
    monkeypatch.setattr(model_memory, "_held_mb", lambda device: (10, 12))
    monkeypatch.setattr(torch.cpu, "empty_cache", lambda: None, raising=False)
    result = trace_model(Settings(model="my_models:head"), spec(8, 4))
    result.device_memory_mb, largest = 10_000, 2
    measured = model_memory.measure_step(result, torch.device("cpu"), others=[])
    assert (measured.batch_size, measured.total_mb, measured.timeline[-1].gpu_mb) == (2, 12, 12)
    largest = 0
    assert model_memory.measure_step(result, torch.device("cpu"), others=[]).out_of_memory


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_the_estimate_for_a_gpu_is_within_15_percent_of_a_real_step():
    result, device = trace_model(Settings(), spec(224, 128)), torch.device("cuda")
    model_memory.describe_gpu(result, device)
    measured = model_memory.measure_step(result, device, others=[])
    assert predict_device(result.step, measured.batch_size) == pytest.approx(measured.total_mb, rel=0.15)
