"""The page as a real browser shows it."""

import base64

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from builders import encode, jpegs, write_shard
from PIL import Image
from report.browsing import opened
from stage_runner import run_stages

from trainready._engine.run import Run
from trainready._flags import FLAGS, STATUSES
from trainready._report.finish import write_summary

LABELS = "Labels and outliers"
SECTIONS = [
    "Dataset",
    "Sizes",
    "Problems",
    LABELS,
    "What the model sees",
    "Conversion",
    "Memory",
    "Batching",
    "The run",
]


def statuses(page):
    return dict(zip(SECTIONS, page.locator(".topic h2 .chip").all_text_contents(), strict=True))


def test_the_demos_first_screen_has_verdict_figures_findings_and_settings(browser, demo_results):
    with opened(browser, demo_results) as page:
        for selector in ("#verdict", ".figures", ".finding >> nth=0", ".settings", ".panel button >> nth=0"):
            box = page.locator(selector).bounding_box()
            assert box["y"] + box["height"] < 768, selector
        assert "synthetic" in page.inner_text(".masthead")


def test_every_section_of_the_demo_has_a_status_a_sentence_a_picture_and_a_method(browser, demo_results):
    with opened(browser, demo_results) as page:
        assert set(statuses(page).values()) <= {"ok", "warn", "fail"}
        for title, section in zip(SECTIONS, page.locator(".topic").all(), strict=True):
            assert section.locator("h2").text_content().startswith(title)
            assert section.locator(".lead").inner_text() and section.locator(".method").inner_text()
            assert section.locator("svg, img").count() > 0, title


def test_copy_takes_the_command_of_the_pytorch_job(browser, demo_results):
    with opened(browser, demo_results) as page:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_label("Copy: PyTorch").click()
        page.get_by_text("Copied", exact=True).wait_for()
        copied = page.evaluate("navigator.clipboard.readText()")
    assert copied.endswith("job/train.py\n")


def test_print_unfolds_the_text_to_copy(browser, demo_results):
    with opened(browser, demo_results) as page:
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.locator(".snippet [data-print] pre").last.is_visible() and not page.locator("nav").is_visible()
        page.emulate_media(media="screen")


def test_a_batch_is_given_in_mib_and_a_decoded_split_is_not_called_a_need(browser, demo, edit_result):
    figures = {"batch_size": 32, "image_size": 224, "batch_bytes": 32 * 3 * 224 * 224 * 4}
    edit_result(demo, "loader_memory", lambda result: result.update(figures))
    write_summary(demo)
    with opened(browser, demo) as page:
        assert page.locator("dt:text('A batch of 32 float32 images at 224 px') + dd").inner_text() == "18.4 MiB"
        assert (
            "Training does not need this memory" in page.locator("#memory details", has_text="decoded").text_content()
        )


def test_gpu_figures_are_unchecked_estimates_until_a_gpu_is_measured(browser, demo, edit_result):
    def pretend(measured, checked):
        edit_result(demo, "model_memory", lambda result: result.update(measured=measured, device_name="A100"))
        edit_result(demo, "memory_fit", lambda result: result["headline"].update(device_memory_is_checked=checked))
        write_summary(demo)

    pretend(None, False)
    with opened(browser, demo) as page:
        assert all("unchecked estimate" in page.inner_text(part) for part in (".figures", "#memory"))
    pretend({"batch_size": 4, "allocated_mb": 900, "context_mb": 500, "total_mb": 1536}, True)
    edit_result(
        demo,
        "recommend",
        lambda result: result["augmented"].update(model_images_per_second=1200, pace_source="measured"),
    )
    write_summary(demo)
    with opened(browser, demo) as page:
        assert "unchecked estimate" not in page.inner_text(".figures") + page.inner_text("#memory")
        assert page.locator("dt:text('Measured on A100 at batch 4') + dd").inner_text() == "1.5 GiB"
        assert "The model's throughput, measured: 1,200 images a second" in page.inner_text("#batching")


def test_a_failed_measurement_leaves_the_rest_of_the_page(browser, demo, artifact_of):
    for stage in ("model_memory", "memory_fit", "recommend"):
        artifact_of(demo, stage).unlink()
    failure = Run(demo).layout.failure("model_memory")
    failure.parent.mkdir(exist_ok=True)
    failure.write_text("The job was killed.")
    write_summary(demo)
    with opened(browser, demo) as page:
        assert "The run did not finish" in page.inner_text("#verdict")
        assert "because model_memory failed" in page.inner_text("#recommended")
        assert [statuses(page)[title] for title in ("Conversion", "Memory")] == ["ok", "partly failed"]
        assert page.locator("#memory .plot").count() == 1


def test_awkward_class_names_are_shown_as_typed(browser, faulty, awkward_classes):
    write_summary(faulty)
    with opened(browser, faulty) as page:
        assert page.locator("#dataset .bars span:first-child").all_inner_texts()[:4] == awkward_classes[:4]
        assert set(awkward_classes[:4]) <= set(page.locator("figcaption strong").all_inner_texts())
        assert page.locator("script").count() == 1
        assert statuses(page)["Memory"] == "not run"


def test_the_shared_awkward_text_case_is_shown_as_typed(browser, shared, tmp_path):
    run_stages(shared / "cases" / "awkward-text", tmp_path, "inspect", formats=[])
    write_summary(tmp_path)
    with opened(browser, tmp_path) as page:
        names = ["<script>alert(1)</script>", "=1+1", "$\\frac{a$ {0} %s", "猫 / ../chat"]
        assert page.locator("#dataset .bars span:first-child").all_inner_texts() == names
        assert statuses(page)["Conversion"] == "off"


def test_a_thousand_classes_and_a_million_images_stay_readable_and_under_10_mb(browser, tmp_path, edit_result):
    results = tmp_path / "results"
    classes = [f"n{index:08} " + "a long name, " * 8 + "x" * 60 for index in range(1000)]
    write_shard(tmp_path / "data" / "train.parquet", [*jpegs(7), *jpegs(1)], classes=classes)
    run = run_stages(tmp_path / "data", results, "inspect", "audit")
    counts = list(range(501, 1501))
    total = sum(counts)
    # Noise is the worst case for the size of a thumbnail.
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (192, 192, 3), dtype=np.uint8))

    def enlarge_source(result):
        result["files"] = [{**result["files"][0], "name": f"data/train-{n:05}.parquet"} for n in range(5000)]
        result["splits"][0].update(rows=total, label_counts=counts)

    def enlarge_audit(result):
        group = result["duplicates"]["examples"][0]
        example = {**group["members"][0], "thumbnail": base64.b64encode(encode(noise, quality=75)).decode()}
        groups = [{**group, "group": number, "members": [example] * 4} for number in range(24)]
        result["duplicates"].update(groups=50_000, examples=groups)
        # Copies are shown in their groups, and the flags of annotations by their own stage.
        pictured = [name for name, flag in FLAGS.items() if flag.predicate and not flag.group]
        result.update(images=total, examples={name: [example] * 8 for name in (*STATUSES[1:], *pictured)})
        result["splits"][0].update(
            images=total,
            class_counts=counts,
            status={**dict.fromkeys(STATUSES, 100), "ok": total - 300},
            flags=dict.fromkeys(FLAGS, 10_000),
            size_sample=[{"width": 10 + 9 * n, "height": 20 + n * n % 4000, "count": n} for n in range(1, 601)],
        )

    edit_result(results, "inspect", enlarge_source)
    edit_result(results, "audit", enlarge_audit)
    rows = np.where(np.arange(total) % 1000, 1, 0)
    pq.write_table(pq.read_table(run.layout.images_table).take(pa.array(rows)), run.layout.images_table)
    write_summary(results)
    assert (results / "report.html").stat().st_size < 10_000_000
    assert (results / "summary.md").stat().st_size < 10_000
    assert (results / "flagged.csv").read_text().count("\n") == 1 + 1001
    with opened(browser, results) as page:
        assert "1,000,500" in page.inner_text(".figures")
        assert page.locator("#dataset").bounding_box()["height"] < 2 * 768
        assert page.locator("figure img").count() > 24 * 4 + 20 * 8
