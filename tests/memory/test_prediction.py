import pytest

from trainready._models.spec import TrainingSpec
from trainready._models.summary import StepMemory
from trainready._settings import Settings
from trainready._stages.memory.loader_memory import fit_costs, loader_result
from trainready._stages.memory.memory_fit import judge
from trainready._stages.memory.prediction import capped_sentence, predict, predict_loader
from trainready._stages.memory.result import (
    LoaderCosts,
    LoaderMeasurement,
    LoaderSetting,
    MeasuredStep,
    ModelMemoryResult,
)

MIB = 2**20
COSTS = LoaderCosts(images=100_000, image_size=224)
STEP = StepMemory(32, 50, 50, 100, 640, 790, moments=((150 * MIB, 20 * MIB),), gpu_update_mb=250)


def measured(costs, workers):
    setting = LoaderSetting(batch_size=32, num_workers=workers)
    peak = predict_loader(costs, setting).total_mb
    return LoaderMeasurement(
        setting=setting, status="measured", predicted_mb=0, predicted_shm_mb=0, peak_mb=peak, idle_mb=costs.process_mb
    )


def fit(shm_mb=8192, model=None, **settings):
    loaders = loader_result("train", {"train": 100_000, "test": 1000}, TrainingSpec(), COSTS, [measured(COSTS, 1)])
    loaders.machine_memory_mb, loaders.machine_shm_mb = 32 * 1024, shm_mb
    names = {"model": "m", "num_classes": 2, "image_size": 224, "batch_size": 32, "optimizer": "", "precision": ""}
    return judge(loaders, ModelMemoryResult(**{**names, "step": STEP, **(model or {})}), Settings(**settings))


def test_a_batch_of_32_at_224_px_is_18_4_mib():
    assert round(loader_result("train", {}, TrainingSpec(), COSTS, [measured(COSTS, 1)]).batch_bytes / MIB, 1) == 18.4


def test_shared_memory_is_the_queues_and_never_more_than_an_epoch():
    setting = LoaderSetting(batch_size=32, num_workers=3, prefetch_factor=4)
    assert predict_loader(COSTS, setting).shm_mb == pytest.approx(13 * 18.375, rel=0.001)
    assert predict_loader(COSTS.model_copy(update={"images": 64}), setting).shm_mb == pytest.approx(36.75, rel=0.001)
    assert predict_loader(COSTS, LoaderSetting(batch_size=32, num_workers=0)).shm_mb == 0
    assert predict_loader(COSTS, LoaderSetting(loader="image_loader", batch_size=32, num_workers=8)).shm_mb == 0


def test_fitting_recovers_the_costs_behind_the_measurements():
    true = COSTS.model_copy(update={"process_mb": 300, "decoder_mb": 90, "workers_mb": 10, "worker_mb": 120})
    fitted = fit_costs(COSTS, [measured(true, workers) for workers in (0, 1, 4)])
    assert fitted.model_dump() == pytest.approx(true.model_dump())


def test_what_to_ask_for_is_loader_model_and_the_stated_headroom():
    result = fit()
    job = result.headline
    assert job.model_host_mb == 1264
    assert job.host_memory_mb == pytest.approx((job.loader_memory_mb + 1264) * (1 + result.headroom), abs=1.1)
    assert job.host_memory_mb == pytest.approx(job.loader_memory_mb + 1264 + job.headroom_mb, abs=0.2)
    assert (job.fits, job.fits_device, job.device_memory_is_checked, result.findings) == (True, None, False, [])


def test_gpus_per_node_multiplies_ram_and_gives_each_gpu_a_second_copy_of_the_gradients():
    one, four = (fit(gpus_per_node=count, device_memory_gb=16).headline for count in (1, 4))
    for name in ("loader_memory_mb", "shm_mb", "host_memory_mb"):
        assert getattr(four, name) == pytest.approx(4 * getattr(one, name), rel=0.002)
    assert four.device_memory_mb == pytest.approx(one.device_memory_mb + 1.1 * STEP.gradients_mb)


def test_the_largest_batch_fits_and_one_more_does_not():
    result = fit(device_memory_gb=8)
    sizes = (result.largest_batch, result.largest_batch + 1)
    fits = [predict(result.basis, LoaderSetting(batch_size=size, num_workers=0)).fits_device for size in sizes]
    assert fits == [True, False]
    assert fit(device_memory_gb=0.5).largest_batch == 0


@pytest.mark.parametrize(
    ("options", "finding"),
    [
        ({"host_memory_gb": 1}, "host_memory_short"),
        ({"shm_mb": 64}, "shm_short"),
        ({"device_memory_gb": 1}, "device_memory_short"),
    ],
)
def test_each_shortfall_is_a_warning(options, finding):
    assert [(each.id, each.severity) for each in fit(**options).findings] == [(finding, "warn")]


def test_decoded_data_is_judged_apart_from_what_training_needs():
    result = fit(device_memory_gb=8)
    verdicts = {(each.split, each.dtype): (each.fits_host, each.fits_device) for each in result.decoded}
    assert verdicts["train", "uint8"] == (True, False)
    assert verdicts["train", "float32"] == (False, False)
    assert verdicts["test", "float32"] == (True, True)
    assert result.headline.host_memory_mb < result.decoded[0].size_mb
    assert not result.findings


def test_a_measured_gpu_step_replaces_the_allowances_and_shows_their_error():
    step = MeasuredStep(batch_size=32, reserved_mb=1000, context_mb=400, total_mb=1400, host_mb=900)
    result = fit(model={"device": "cuda", "device_memory_mb": 16_000, "measured": step})
    job = result.headline
    assert (job.device_memory_mb, job.device_memory_is_checked, job.model_host_mb) == (1400, True, 950)
    assert result.estimate_error == pytest.approx(fit().headline.device_memory_mb / 1400 - 1, abs=0.001)


def test_without_a_traced_model_the_loader_is_still_predicted():
    result = fit(model={"step": None}, device_memory_gb=8)
    assert (result.headline.model_host_mb, result.headline.device_memory_mb, result.largest_batch) == (None, None, None)
    assert result.headline.host_memory_mb > result.headline.loader_memory_mb


def test_pinned_batches_are_counted_for_a_gpu_in_blocks_of_a_power_of_two():
    assert fit().headline.pinned_mb == 0
    job = fit(device_memory_gb=16).headline
    assert job.pinned_mb == 6 * 32
    assert job.host_memory_mb == pytest.approx((job.loader_memory_mb + 6 * 32 + job.model_host_mb) * 1.25, abs=1.1)


def test_a_figure_that_a_short_epoch_caps_comes_with_that_of_a_larger_dataset():
    whole, setting = fit().basis, LoaderSetting(batch_size=256, num_workers=8)
    pilot = predict(whole.model_copy(update={"costs": COSTS.model_copy(update={"images": 300})}), setting)
    assert pilot.uncapped_memory_mb == predict(whole, setting).host_memory_mb > 1.3 * pilot.host_memory_mb
    assert "300 images" in capped_sentence(pilot, 300) and capped_sentence(predict(whole, setting), 100_000) is None


def test_another_node_is_not_judged_by_the_memory_of_the_machine_that_measured():
    assert [each.id for each in fit(gpus_per_node=32, shm_mb=64).findings] == ["host_memory_short", "shm_short"]
    result = fit(gpus_per_node=32, shm_mb=64, cpus_per_node=256)
    assert (result.findings, result.basis.trains_on, result.node.cpus_per_gpu) == ([], "cuda", 8)
