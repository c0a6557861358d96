"""Deep, transparent and many-band images keep what they show, the same in the survey, the audit and the copy."""

import io
import json

import imagecodecs
import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import encode, jpegs, picture, write_shard
from PIL import Image, ImageDraw
from pixels.tiffs import page, tiff
from stage_runner import plan_launch, run_stages

from trainready import TrainreadyError
from trainready._findings import Stop
from trainready._pixels.decode import Rendering, UnreadableImage, decode_rgb, read_header
from trainready._pixels.judging import pixel_findings
from trainready._pixels.tally import merged
from trainready._settings.loading import parse_assignments
from trainready._settings.source import SourceSettings
from trainready._sources import survey as surveying
from trainready._sources.opening import open_dataset
from trainready._sources.rows.index import open_rows
from trainready._stages.audit.measures import examine
from trainready._stages.audit.result import AuditResult


def grey(seed):
    """From 0 to 255, with both ends."""
    levels = np.asarray(picture(seed).convert("L")).astype(float)
    return np.rint((levels - levels.min()) * 255 / np.ptp(levels)).astype(np.uint8)


def spanning(seed, low, high, dtype=np.uint16):
    return (low + grey(seed) / 255 * (high - low)).astype(dtype)


def png(samples):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(samples)))


def folder(root, images):
    for number, data in enumerate(images):
        path = root / "data" / "ab"[number % 2] / f"{number:04d}.{'png' if data[1:4] == b'PNG' else 'tif'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return root / "data"


def loaded(data, **settings):
    """In the order in which `folder` was given them."""
    rows = open_rows(data, "train", **settings)
    order = sorted(range(len(rows)), key=lambda position: rows.id(position).partition("/")[2])
    return [rows.pixels(position).astype(int) for position in order]


def ways_out(data, **settings):
    with pytest.raises(Stop) as caught:
        loaded(data, **settings)
    [finding] = caught.value.findings
    return finding.message, [parse_assignments(choice.settings) for choice in finding.choices]


def drawing(*colours):
    image = Image.new("RGBA", (64, 48))
    for number, colour in enumerate(colours):
        ImageDraw.Draw(image).ellipse((4 + 30 * number, 8, 28 + 30 * number, 40), outline=colour, width=3)
    return encode(image, "PNG")


@pytest.mark.parametrize(
    ("low", "high", "dtype", "as_file"),
    [
        (0, 4095, np.uint16, png),
        (0, 1023, np.uint16, lambda samples: png(np.dstack([samples] * 3))),
        (0, 4095, np.uint16, lambda samples: tiff(page(np.dstack([samples] * 3), 3))),
        (0, 4095, np.uint16, lambda samples: tiff(page(np.dstack([samples] * 3), 3, planar=True))),
        (0, 4095, np.uint16, lambda samples: b"P5 64 48 65535\n" + samples.astype(">u2").tobytes()),
        (0, 255, np.uint16, png),
        (29_184, 31_232, np.uint16, png),
        (-1024, 3072, np.int16, None),
        (-128, 127, np.int8, None),
        (0, 2**20, np.int32, None),
        (0, 1, np.float32, None),
        (-1, 1, np.float64, None),
        (0, 2**-10, np.float32, None),
    ],
)
def test_one_scale_from_the_real_range_serves_every_image(tmp_path, low, high, dtype, as_file):
    as_file = as_file or (lambda samples: tiff(page(samples)))
    ends = [(low, high), (low, (low + high) / 2), ((low + high) / 2, high)]
    whole, dim, light = loaded(folder(tmp_path, [as_file(spanning(1, *each, dtype)) for each in ends]))
    for pixels, expected in ((whole, grey(1)), (dim, grey(1) / 2), (light, 127.5 + grey(1) / 2)):
        assert np.abs(pixels[..., 1] - expected).max() <= 2


@pytest.mark.parametrize(
    ("high", "dtype", "value", "count"),
    [
        (1, np.float32, 1.02, 1),
        (1, np.float32, 700, 2),
        (1, np.float32, np.nan, 900),
        (1, np.float32, np.inf, 900),
        (1, np.float32, -9999, 900),
        (1, np.float32, -3.4e38, 64 * 48),
        (4095, np.uint16, 60_000, 1),
        (4095, np.uint16, 65_535, 900),
        (4095, np.int16, -32_768, 900),
    ],
)
def test_overshoot_hot_pixels_and_no_data_values_leave_the_scale_alone(tmp_path, high, dtype, value, count):
    odd = spanning(1, 0, high, dtype)
    odd.flat[:count] = value
    first, second = loaded(folder(tmp_path, [tiff(page(odd)), tiff(page(spanning(2, 0, high, dtype)))]))
    assert np.abs(first[..., 0] - grey(1)).ravel()[count:].max(initial=0) <= 1
    assert np.abs(second[..., 0] - grey(2)).max() <= 1
    assert first[0, 0, 0] == (255 if value > 0 else 0)


def test_a_small_bright_subject_is_no_hot_pixel(tmp_path):
    images = [spanning(seed, 0, 100) for seed in (1, 2)]
    images[0][:4, :4], images[1][:4, :4] = 2000, 4095
    assert [pixels[0, 0, 0] for pixels in loaded(folder(tmp_path, map(png, images)))] == [125, 255]


def test_integers_and_floats_each_have_their_scale_and_8_bits_are_left_alone(tmp_path):
    images = [png(spanning(1, 0, 4095)), tiff(page(spanning(1, 0, 1, np.float32))), png(grey(1))]
    assert all(np.abs(pixels[..., 0] - grey(1)).max() <= 1 for pixels in loaded(folder(tmp_path, images)))


def test_a_few_images_that_would_flatten_the_rest_are_a_doubt(tmp_path):
    data = folder(tmp_path, [png(spanning(1, 0, high)) for high in (4095, 4095, 4095, 60_000)])
    message, (clipped, whole) = ways_out(data)
    assert "b/0003.png" in message
    assert np.abs(loaded(data, **clipped)[0][..., 0] - grey(1)).max() <= 1
    assert loaded(data, **whole)[3].max() == 233


def test_the_audit_stops_where_the_sample_missed_the_range():
    images = [(png(spanning(1, 0, high)), None) for high in (4095, 16_000)]
    for rendering in (Rendering(integer_range=(0, 4095)), Rendering()):
        kinds = merged(examine(images, 10**6, rendering)["kinds"].values())
        [finding] = pixel_findings(kinds, 2, SourceSettings())
        assert finding.stops and finding.choices[0].settings == ("integer_range=0,16383",)


@pytest.mark.parametrize(
    ("images", "background"),
    [([["red"], ["black"]], 255), ([["white"], ["red"]], 0), ([["white", "red"]], 0), ([["white"], ["black"]], 128)],
)
def test_one_background_shows_all_drawings(tmp_path, images, background):
    shown = loaded(folder(tmp_path, [drawing(*colours) for colours in images * 2]))
    assert {tuple(pixels[0, 0]) for pixels in shown} == {(background,) * 3}
    assert all(np.abs(pixels[24, 5] - background).max() > 100 for pixels in shown)


def test_a_stray_white_drawing_gets_a_background_of_its_own_unless_one_is_set(tmp_path):
    data = folder(tmp_path, [drawing("white"), *[drawing("black")] * 11])
    assert [pixels[0, 0, 0] for pixels in loaded(data)] == [0, *[255] * 11]
    assert {pixels[0, 0, 0] for pixels in loaded(data, alpha="over_grey")} == {128}


def test_white_inside_an_outline_stays_over_white():
    image = Image.new("RGBA", (64, 48))
    ImageDraw.Draw(image).ellipse((4, 4, 60, 44), "white", "black", 2)
    assert decode_rgb(encode(image, "PNG"))[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("as_pages", [False, True])
def test_pages_and_bands_stop_until_a_setting_chooses(tmp_path, as_pages, planar):
    bands = np.dstack([grey(seed) for seed in range(5)])
    pages = [page(band) for band in np.moveaxis(bands, 2, 0)] if as_pages else [page(bands, planar=planar)]
    data = folder(tmp_path, [tiff(*pages)] * 2)
    message, (first, mixed) = ways_out(data)
    assert ("pages" if as_pages else "bands") in message
    assert np.array_equal(loaded(data, **first)[0], bands[..., [0, 0, 0]])
    assert np.array_equal(loaded(data, **mixed)[0], bands[..., :3])
    assert np.array_equal(loaded(data, bands=[5, 2, 4])[0], bands[..., [4, 1, 3]])
    with pytest.raises(TrainreadyError, match="it has 5 bands"):
        loaded(data, bands=6)


@pytest.mark.parametrize(
    "other",
    [
        page(grey(2)[::2, ::2]),
        page(grey(2)[:8, :8]),
        page(grey(2), tags={254: 1}),
        page(grey(1)),
        page(np.zeros((48, 64), np.uint8)),
    ],
    ids=["level", "thumbnail", "marked", "copy", "blank"],
)
def test_a_page_that_is_no_further_picture_is_no_stop(tmp_path, other):
    assert np.array_equal(loaded(folder(tmp_path, [tiff(page(grey(1)), other)] * 2))[0][..., 0], grey(1))


def test_a_thumbnail_before_the_picture_is_passed_over():
    for samples in (grey(1), spanning(1, 0, 255)):
        assert np.array_equal(decode_rgb(tiff(page(grey(2)[:8, :8]), page(samples)))[..., 0], grey(1))


def test_a_page_of_another_size_stops_and_cannot_be_mixed_in(tmp_path):
    data = folder(tmp_path, [tiff(page(grey(1)), page(grey(2).T))] * 2)
    assert ways_out(data)[1] == [{"bands": "first"}]


def test_pages_that_the_survey_did_not_see_stop_the_loader_when_it_reaches_them(tmp_path, monkeypatch):
    monkeypatch.setattr(surveying, "_GLANCE", surveying._Budget(10**6, 1, 1))
    write_shard(tmp_path / "train.parquet", [*jpegs(3), tiff(page(grey(1)), page(grey(2)))])
    rows = open_rows(tmp_path, "train")
    with pytest.raises(Stop, match=r"(?s)train.parquet#3 has further pages.*bands='first'"):
        rows.pixels(3)


@pytest.mark.parametrize("as_file", [png, lambda samples: tiff(page(samples, 3, extra=2))])
@pytest.mark.parametrize(("top", "dtype"), [(255, np.uint8), (4095, np.uint16)])
def test_a_picture_that_is_marked_as_alpha_stops(tmp_path, as_file, top, dtype):
    data = folder(tmp_path, [as_file(np.dstack([spanning(seed, 0, top, dtype) for seed in range(4)]))] * 2)
    message, (colour, infrared, transparent) = ways_out(data)
    assert "band" in message
    for settings, seeds in ((colour, (0, 1, 2)), (infrared, (3, 0, 1))):
        assert np.abs(loaded(data, **settings)[0] - np.dstack([grey(seed) for seed in seeds])).max() <= 1
    assert (loaded(data, **transparent)[0][grey(3) == 0] == 255).all()


def test_real_transparency_is_no_stop(tmp_path):
    down, across = np.mgrid[:48, :64]
    distance = np.hypot(down - 24, across - 32)
    for number, alpha in enumerate([(20 - distance) * 80, across * 3.5, 230 - distance * 5, distance * 0 + 128]):
        samples = np.dstack([picture(1), alpha.clip(0, 255).astype(np.uint8)])
        assert len(loaded(folder(tmp_path / str(number), [tiff(page(samples, 3, extra=2))] * 2))) == 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_rotated_as_a_plain_one_is(orientation):
    plain, deep = (tiff(page(grey(1).astype(dtype), tags={274: orientation})) for dtype in (np.uint8, np.uint16))
    assert np.array_equal(decode_rgb(deep), decode_rgb(plain))
    assert (read_header(deep).height, read_header(deep).width) == decode_rgb(deep).shape[:2]


def test_a_deep_tiff_whose_zero_is_white_is_inverted():
    assert np.array_equal(decode_rgb(tiff(page(spanning(1, 0, 65_535), tags={262: 0})))[..., 0], 255 - grey(1))


@pytest.mark.filterwarnings("ignore")
def test_a_tiff_that_lost_a_page_is_corrupt():
    with pytest.raises(UnreadableImage, match="cut off"):
        decode_rgb(tiff(page(grey(1)), page(grey(2)))[:-2000])


def test_plain_images_are_not_decoded_and_a_scale_is_found_only_once(tmp_path, monkeypatch):
    plain, deep = folder(tmp_path / "plain", [png(grey(1))] * 2), folder(tmp_path, [png(spanning(1, 0, 4095))] * 20)
    decoded, decode = [], surveying.decode
    monkeypatch.setattr(surveying, "_GLANCE", surveying._Budget(10**6, 2, 1))
    monkeypatch.setattr(surveying, "decode", lambda *arguments, **more: decoded.append(1) or decode(*arguments, **more))
    counts = []
    for data in (plain, deep, deep):
        rendering = surveying.survey(open_dataset(data), SourceSettings()).dataset.location.rendering
        counts.append((len(decoded), rendering.integer_range))
    assert counts == [(0, None), (22, (0, 4095)), (24, (0, 4095))]


def test_a_new_scale_renames_every_part_and_a_new_image_within_it_only_its_own(tmp_path):
    def parts(high):
        write_shard(tmp_path / "data/train.parquet", [png(spanning(1, 0, high))])
        return {part.split: part.name for part in plan_launch(tmp_path / "data", tmp_path / "results").plan.parts}

    write_shard(tmp_path / "data/test.parquet", [png(spanning(2, 0, 3000))])
    assert parts(4000)["test"] == parts(3500)["test"] != parts(16_000)["test"]


def test_the_audit_the_copy_and_its_manifest_have_the_loaders_scale(tmp_path):
    data = folder(tmp_path, [png(spanning(seed, 0, 4095 - 2000 * (seed % 2))) for seed in range(6)])
    run = run_stages(data, tmp_path / "results", "assemble", "audit", formats="parquet")
    audited = run.result("audit", AuditResult)
    assert not {"dark", "low_information", "exact_duplicate", "near_duplicate"} & audited.splits[0].flags.keys()
    assert audited.pixel_mean[0] == pytest.approx(np.mean(loaded(data)) / 255, abs=1e-4)
    rows = sorted(pq.read_table(run.layout.clean / "train").to_pylist(), key=lambda row: row["id"][2:])
    stored = [np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB")) for row in rows]
    assert np.array_equal(stored, loaded(data))
    assert json.loads((run.layout.clean / "manifest.json").read_text())["pixels"] == {"integer_range": [0, 4095]}


def test_the_audit_finishes_with_the_loaders_stop(tmp_path):
    data = folder(tmp_path, [tiff(*(page(grey(3 * image + band)) for band in range(3))) for image in range(4)])
    findings = run_stages(data, tmp_path / "results", "audit").result("audit", AuditResult).findings
    with pytest.raises(Stop) as caught:
        loaded(data)
    assert tuple(finding for finding in findings if finding.stops) == caught.value.findings


def test_the_shared_traps_and_pngsuite(shared):
    for name, levels in (("twelve-bits", 80), ("one-float-over-one", 80), ("white-on-clear", 2)):
        assert min(len(np.unique(pixels)) for pixels in loaded(shared / "traps" / name)) >= levels
    for name, word in (("traps/pages-of-a-tiff", "page"), ("traps/infrared-as-alpha", "band")):
        assert word in ways_out(shared / name)[0]
    assert len(loaded(shared / "layouts/fourth-band")) == 6 and len(loaded(shared / "cases/odd-images")) == 12
    rendering = open_rows(shared / "data/pngsuite", "train")._location.rendering
    assert rendering == Rendering(integer_range=(0, 65_535))
