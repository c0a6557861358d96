"""The grid, the choice, the sizing for a node and the bottleneck, from made-up timings."""

import subprocess

import pytest

from trainready._models.summary import StepMemory
from trainready._settings import Settings
from trainready._stages.batching.choice import (
    MemoryLimits,
    candidates,
    cheapest_of_the_best,
    choose,
    explain,
    finalists,
    too_close_to_call,
)
from trainready._stages.batching.result import (
    Finals,
    LoadersResult,
    LoaderTiming,
    ModelResult,
    Rate,
    Recommended,
    StepTiming,
    TrainingResult,
)
from trainready._stages.batching.scripts import Duration, sbatch_script
from trainready._stages.batching.sizing import cores_for, cores_to_feed, find_bottleneck, for_node
from trainready._stages.batching.sweep import main_grid, variations
from trainready._stages.memory.result import Basis, LoaderCosts, LoaderSetting, TrainingNode

GIB = 2**30


def rate(median, spread=0.01):
    return Rate(median=median, low=median * (1 - spread), high=median * (1 + spread), repeats=3, images=100)


def timing(warm, workers=2, loader="dataloader", batch=32, cold=None, spread=0.01, **fields):
    setting = LoaderSetting(
        loader=loader, batch_size=batch, num_workers=workers, prefetch_factor=2 if workers else None
    )
    rates = {"warm": rate(warm, spread), "cold": rate(cold or warm)}
    return LoaderTiming(setting=setting, cpu_seconds_per_image=0.002, **rates, **fields)


def options(*timings, ram=8 * GIB, **sizes):
    sizes = {"data_bytes": GIB, "cache_bytes": 4 * GIB, "free_disk_bytes": 100 * GIB, **sizes}
    fixed = {"split": "train", "images": 10_000, "transform": "center_crop", "cores": 8, "budget_seconds": 1}
    return candidates(LoadersResult(timings=list(timings), memory_bytes=ram, **fixed, **sizes), ram)


def model(device="cpu", model_rate=10, *failed):
    steps = [StepTiming(batch_size=size, status="out_of_memory") for size in failed]
    return ModelResult(model="m", device=device, timings=[*steps, StepTiming(batch_size=32, rate=rate(model_rate))])


def memory(host_mb=10**6, device_mb=10**6, step_model=None):
    # A step takes 100 MiB for each image.
    step = StepMemory(32, 0, 0, 0, 3200, 3200, ((0, 100 * 2**20),), 0)
    basis = Basis(
        costs=LoaderCosts(images=10_000, image_size=224),
        step=step,
        measured=None,
        trains_on="cuda",
        gpus_per_node=1,
        host_limit_mb=host_mb,
        host_limit_is_configured=True,
        shm_limit_mb=None,
        device_limit_mb=device_mb,
        device_limit_is_configured=False,
    )
    return MemoryLimits(basis, step_model or model())


def test_the_default_grid_doubles_the_workers_up_to_the_cores_and_starts_with_the_most():
    assert [each.num_workers for each in main_grid((), 32, ["dataloader"], 6)] == [6, 4, 2, 1, 0]
    assert [each.num_workers for each in main_grid((), 32, ["tfdata"], 2)] == [2, 1]


def test_no_default_batch_is_larger_than_the_split():
    names = [each.name for each in variations(timing(1).setting, 40)]
    assert names == ["dataloader-b16-w2-p2", "dataloader-b32-w2-p4"]


@pytest.mark.parametrize(
    ("timings", "workers"),
    [
        ([timing(980, 4), timing(1000, 8), timing(500, 2)], 4),
        ([timing(900, 4), timing(1000, 8)], 8),
        ([timing(930, 4, spread=0.04), timing(1000, 8, spread=0.04)], 4),
        ([timing(800, 4, spread=0.5), timing(1000, 8, spread=0.5)], 8),
        ([timing(1000, 0), timing(990, 2)], 2),
    ],
)
def test_the_cheapest_setting_within_noise_of_the_best_wins(timings, workers):
    assert cheapest_of_the_best(options(*timings)).setting.num_workers == workers


def test_no_workers_wins_only_where_it_would_not_hold_up_the_model():
    both = options(timing(60_000, 0), timing(40_000, 1))
    assert choose(both[:1] + options(timing(900, 1)), 1000).setting.num_workers == 0
    assert choose(both, 20_000).setting.num_workers == 1


def test_only_loaders_that_do_the_same_work_and_have_room_compete():
    failed = LoaderTiming(setting=LoaderSetting(batch_size=32), status="out_of_memory")
    timings = (timing(1), timing(9, loader="image_loader", equivalent=False), timing(9, loader="image_loader_cached"))
    assert [each.rate.median for each in options(*timings, failed, free_disk_bytes=GIB)] == [1]


@pytest.mark.parametrize(
    ("ram", "loader", "basis"),
    [(8 * GIB, "image_loader_cached", "warm"), (2 * GIB, "image_loader", "warm"), (GIB // 2, "image_loader", "cold")],
)
def test_what_exceeds_the_ram_is_judged_cold(ram, loader, basis):
    timings = (timing(900, loader="image_loader", cold=700), timing(50_000, loader="image_loader_cached", cold=300))
    chosen = cheapest_of_the_best(options(*timings, ram=ram))
    assert (chosen.setting.loader, chosen.basis) == (loader, basis)


def test_the_users_batch_size_is_kept_though_another_is_faster():
    [kept], note = memory().fitting(options(timing(500), timing(900, batch=64)), 32)
    assert (kept.rate.median, kept.setting.batch_size, note) == (500, 32, None)


def test_workers_are_given_up_before_the_batch_size():
    few, many = timing(500, 2), timing(900, 16)
    [kept], _ = memory(host_mb=memory().host_mb(few.setting)).fitting(options(few, many), 32)
    assert kept.setting == few.setting


@pytest.mark.parametrize(
    ("judge", "size", "words"),
    [
        (memory(device_mb=3000), 16, "A batch of 32 does not fit in memory, so this uses 16."),
        (memory(device_mb=1200), 4, "measured at a batch of 16"),
        (memory(step_model=model("cuda", 10, 32)), 16, "does not fit"),
        (memory(device_mb=1), 32, "No batch size fits"),
    ],
)
def test_a_batch_that_does_not_fit_is_made_smaller_and_says_so(judge, size, words):
    [chosen], note = judge.fitting(options(timing(500), timing(480, batch=16)), 32)
    assert chosen.setting.batch_size == size and words in note


def test_a_cpus_throughput_gives_no_verdict_on_a_gpu():
    (loader,) = options(timing(500))
    trained = TrainingResult(device="cpu", setting=loader.setting, rate=rate(10), pace=10)
    found = find_bottleneck(loader, model("cpu"), trained, None, None)
    assert (found.gpu_waits, found.waiting_share, found.model_rate) == (None,) * 3
    assert "no verdict" in found.sentence and found.images_per_second == 500


def test_a_stated_rate_gives_the_waiting_and_the_cores_that_would_end_it():
    timed = options(timing(500))
    found = find_bottleneck(timed[0], model("cpu"), None, 2000, cores_to_feed(timed[0], timed, 2, 2000))
    assert found.sentence.startswith("The CPU is the bottleneck") and found.waiting_share == 0.75
    assert "an estimated 75%" in found.sentence and "about 7 cores" in found.sentence


def test_a_loader_that_outruns_the_model_leaves_the_model_as_the_bottleneck():
    found = find_bottleneck(options(timing(500))[0], model("cuda", 200), None, None, 3)
    assert (found.gpu_waits, found.pace_source, found.images_per_second) == (False, "measured", 200)


def test_measured_waiting_is_what_the_throughput_lacks_of_the_models_rate():
    (loader,) = options(timing(500))
    trained = TrainingResult(device="cuda", setting=loader.setting, rate=rate(420), pace=1050)
    found = find_bottleneck(loader, model("cuda", 1000), trained, None, None)
    assert (found.waiting_share, found.images_per_second, found.model_rate) == (0.6, 420, 1050)
    assert "estimated" not in found.sentence


def test_a_slow_disk_is_named_and_gets_no_more_workers():
    timed = options(timing(900, cold=100), ram=1)
    assert find_bottleneck(timed[0], model("cuda", 800), None, None, None).sentence.startswith("The disk is the")
    assert cores_to_feed(timed[0], timed, 2, 800) is None


def sized(timed, cpus_per_gpu, model_rate, cores=2):
    node = TrainingNode(gpus=8, cpus_per_gpu=cpus_per_gpu)
    chosen = choose(for_node(timed, cores, node, model_rate), model_rate)
    return (
        chosen,
        cores_for(chosen.setting.num_workers, node),
        model_rate and cores_to_feed(chosen, timed, cores, model_rate),
    )


@pytest.mark.parametrize(("cpus_per_gpu", "asked"), [(32, 17), (None, 17), (4, 4), (1, 1)])
def test_the_cores_asked_for_are_the_estimate_or_all_that_the_node_has(cpus_per_gpu, asked):
    timed = options(timing(950, loader="image_loader"), timing(490, 1, loader="image_loader"))
    chosen, cores, needed = sized(timed, cpus_per_gpu, 6000)
    assert (cores, needed, chosen.is_extrapolated) == (asked, 17, asked > 1)


def test_with_no_throughput_a_known_node_is_filled_and_an_unknown_one_gets_what_was_timed():
    assert [sized(options(timing(950)), cores, None)[1] for cores in (12, None)] == [12, 3]


def test_a_model_that_few_workers_feed_gets_few():
    timed = options(*(timing(480 * workers, workers) for workers in (1, 2, 4, 8)))
    assert sized(timed, 32, 1500, cores=8)[1:] == (5, 5)


def test_threads_are_not_extrapolated_past_pythons_lock_nor_any_loader_past_a_ceiling_that_was_seen():
    both = options(timing(950, loader="image_loader"), timing(900))
    assert sized(both, 64, 15_000)[0].setting.loader == "dataloader"
    chosen, _, needed = sized(options(timing(2000, 4), timing(2100, 8)), 64, 6000, cores=8)
    assert (chosen.is_extrapolated, needed) == (False, None)


def test_a_large_machine_times_one_gpus_share_first():
    counts = [each.num_workers for each in main_grid((), 32, ["dataloader"], 64, most_workers=7)]
    assert counts == [7, 4, 2, 1, 0, 8, 16, 32, 64]


def in_turns(**rates):
    timings = (timing(1000, 4), timing(800, 2), timing(760, 8), timing(300, 1))
    named = {f"dataloader-b32-{name}-p2": each for name, each in rates.items()}
    return options(*timings, finals=Finals(rates=named, images=dict.fromkeys(named, 9)))


def test_the_finalists_are_those_near_the_fastest_that_the_node_allows():
    assert [each.setting.num_workers for each in finalists(in_turns(), 32, None)] == [4, 2, 8]
    assert [each.setting.num_workers for each in finalists(in_turns(), 32, 3)] == [2]


def test_finalists_are_compared_round_by_round_and_not_with_the_grid():
    timed = in_turns(w4=[200, 280, 240], w2=[198, 279, 236])
    chosen = cheapest_of_the_best(timed)
    assert (chosen.setting.num_workers, chosen.rate.median, too_close_to_call(chosen, timed)) == (2, 236, None)


def test_the_reason_gives_the_comparison_that_decided():
    timed = in_turns(w4=[1900, 2384, 2500], w2=[1890, 1987, 2450])
    reason = explain(choose(timed, None), timed, None)
    assert "4 workers, prefetch 2 was only 2% faster, round by round, and takes more cores" in reason
    both = options(timing(2384, 0), timing(1987, 1))
    assert "with no workers the model would wait" in explain(choose(both, 5000), both, 5000)


def test_noise_that_is_too_large_to_choose_is_seen():
    timed = in_turns(w4=[600, 900, 700], w2=[800, 600, 690])
    assert too_close_to_call(cheapest_of_the_best(timed), timed).setting.num_workers == 4


def script(node, lasts, **settings):
    setting = timing(1, 6).setting
    need = memory().with_gpus(setting)
    recommended = Recommended(**setting.model_dump(), host_memory_mb=need.host_memory_mb, shm_mb=1200, cpus_per_task=7)
    return sbatch_script(
        "it's/train.py", recommended, need, node, Settings(**settings), lasts, 2 * GIB
    ), need.host_memory_mb


def test_the_slurm_script_is_a_whole_job():
    given = {"slurm_gpu_type": "a100-80gb", "slurm_gpu_partition": "gpu", "epochs": 90}
    text, memory_mb = script(TrainingNode(gpus=4), Duration(60, 0, True), **given)
    asked = ["partition=gpu", "nodes=1", "gpus-per-node=a100-80gb:4", "ntasks-per-node=4", "cpus-per-task=7"]
    asked += [f"mem={memory_mb}M", "time=2:30:00"]
    assert text.splitlines()[2:9] == [f"#SBATCH --{words}" for words in asked]
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    assert all(words in text for words in ("90 epochs", f"{memory_mb + 2048}M", "--shm-size=1200m", "\nsrun "))


def test_the_slurm_script_asks_for_no_more_than_the_partition_gives_and_says_so():
    text, _ = script(TrainingNode(memory_mb=1000, minutes=30), Duration(3600, 0, False))
    for words in ("--mem=1000M", "--time=0:30:00", "more than the node has", "may be requeued", "loading alone"):
        assert words in text


def test_a_gpu_job_has_room_for_cudas_runtime_though_no_gpu_was_measured():
    setting = LoaderSetting(batch_size=1)
    on_cpu = MemoryLimits(memory().basis.model_copy(update={"trains_on": "cpu"}), model())
    assert on_cpu.with_gpus(setting).host_memory_mb == memory().host_mb(setting) > on_cpu.host_mb(setting)
