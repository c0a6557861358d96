import io
import zlib
from contextlib import suppress

import numpy as np
import pytest
from builders import encode, picture
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pixels.odd_files import banded_tiff, chunk, exif, flipped_bit, heic, inserted, odd_files

from trainready._pixels.decode import UnreadableImage, decode, decode_rgb, read_header
from trainready._pixels.stock import stock_behaviour
from trainready._stages.convert.location import without_location

FILES = odd_files()


def grainy_jpeg(**options):
    noise = np.random.default_rng(0).normal(0, 6, (240, 320, 3))
    pixels = (np.asarray(picture(5, (320, 240))) + noise).clip(0, 255).astype(np.uint8)
    return encode(Image.fromarray(pixels), quality=90, **options)


def refusal(data, **options):
    with pytest.raises(UnreadableImage) as caught:
        decode_rgb(data, **options)
    return caught.value.status, str(caught.value)


@pytest.mark.parametrize("name", FILES)
def test_a_valid_image_gives_writable_rgb_of_its_headers_size(name):
    header, pixels = read_header(FILES[name]), decode_rgb(FILES[name])
    assert (pixels.shape, pixels.dtype) == ((header.height, header.width, 3), np.uint8)
    assert pixels.flags.writeable and pixels.flags.c_contiguous


@pytest.mark.parametrize(
    "name", ["plain.jpg", "grey.jpg", "progressive.jpg", "camera.jpg", "palette.png", "moving.gif"]
)
def test_plain_images_are_exactly_pillows_pixels(name):
    assert np.array_equal(decode_rgb(FILES[name]), Image.open(io.BytesIO(FILES[name])).convert("RGB"))


@pytest.mark.parametrize(
    "name",
    [
        *("stray-bytes.jpg", "padded.jpg", "junk-before-end.jpg", "jfif-9.jpg", "trailer.jpg", "no-end.jpg"),
        *("bad-exif.jpg", "big-profile.png", "bad-pixel-checksum.png", "no-end.png", "unknown-chunk.png", "moving.png"),
    ],
)
def test_whole_pixels_in_a_faulty_wrapping_are_valid(name):
    assert np.array_equal(decode_rgb(FILES[name]), decode_rgb(FILES["plain" + name[-4:]]))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_rotated_upright(format, orientation):
    data = encode(picture(1), format, exif=exif(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    header = read_header(data)
    assert (header.width, header.height, header.orientation) == (*upright.size, orientation)
    assert upright.size == ((48, 64) if orientation >= 5 else (64, 48))
    assert np.array_equal(decode_rgb(data), upright)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_transparency_is_laid_over_white(format):
    pixels = np.array([[[200, 0, 50, 255], [200, 0, 50, 128], [200, 0, 50, 0]]], np.uint8)
    assert decode_rgb(encode(Image.fromarray(pixels), format)).tolist() == [[[200, 0, 50], [227, 127, 152], [255] * 3]]


@pytest.mark.parametrize("name", ["16-bit.png", "16-bit.tiff"])
def test_16_bits_are_scaled_and_not_clipped(name):
    assert read_header(FILES[name]).high_bit_depth
    assert np.array_equal(decode_rgb(FILES[name]), decode_rgb(FILES["grey.png"]))


def test_floating_point_from_0_to_1_fills_the_range():
    data = encode(Image.fromarray(np.array([[0, 0.2, 1, np.nan]], np.float32)), "TIFF")
    assert decode_rgb(data)[0, :, 0].tolist() == [0, 51, 255, 0]


def test_a_tile_of_one_negative_no_data_value_is_black_and_not_corrupt():
    assert not decode_rgb(encode(Image.fromarray(np.full((4, 4), -9999, np.float32)), "TIFF")).any()


def test_cmyk_has_pillows_colours():
    data = encode(Image.merge("CMYK", (*picture(1).split(), picture(2).convert("L"))))
    assert np.abs(decode_rgb(data).astype(int) - Image.open(io.BytesIO(data)).convert("RGB")).max() <= 1


def test_a_cameras_mpo_is_a_still_jpeg():
    header = read_header(FILES["camera.jpg"])
    assert (header.format, header.animated) == ("JPEG", False)


@pytest.mark.parametrize(
    "name", ["plain.jpg", "progressive.jpg", "stray-bytes.jpg", "jfif-9.jpg", "plain.png", "plain.bmp"]
)
@pytest.mark.parametrize("kept", [0.01, 0.3, 0.7, 0.98])
def test_a_cut_file_is_corrupt(name, kept):
    assert refusal(FILES[name][: int(len(FILES[name]) * kept)])[0] == "corrupt"


def test_a_cut_jpeg_is_corrupt_even_with_the_end_marker_that_satisfies_pillow():
    data = grainy_jpeg()[:9000] + b"\xff\xd9"
    Image.open(io.BytesIO(data)).load()
    assert refusal(data)[0] == "corrupt"


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_progressive_jpeg_that_lost_whole_scans_is_corrupt_unless_it_was_ended_there(ending):
    data = grainy_jpeg(progressive=True)
    data = data[: data.rindex(b"\xff\xda")] + ending
    assert decode_rgb(data).shape == (240, 320, 3) if ending else refusal(data)[0] == "corrupt"


@pytest.mark.parametrize("start", range(3000, 18000, 3000))
@pytest.mark.parametrize("filler", [bytes(400), b"", b"\x55" * 400])
def test_a_jpeg_with_a_damaged_middle_is_corrupt(start, filler):
    data = grainy_jpeg()
    assert refusal(data[:start] + filler + data[start + 400 :])[0] == "corrupt"


def test_a_large_rgb_png_is_judged_like_a_small_one():
    data = encode(picture(1, (300, 200)), "PNG", exif=exif(6))
    assert np.array_equal(decode_rgb(data), ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert refusal(flipped_bit(data, 9000))[0] == refusal(data[:-900])[0] == "corrupt"
    for faulty in (flipped_bit(data, -13), data[:-12]):
        assert decode(faulty, read_header(faulty)).irregular


def test_a_flat_jpeg_whose_own_codes_are_all_zeros_is_valid():
    data = encode(Image.new("RGB", (800, 800), "white"), optimize=True)
    assert bytes(1000) in data and decode_rgb(data).min() == 255


def test_a_png_with_one_flipped_bit_is_corrupt():
    assert refusal(flipped_bit(FILES["plain.png"], 2000)) == ("corrupt", "the PNG's pixel data is damaged")


def test_other_content_is_named():
    assert refusal(b"") == ("missing", "there are no bytes")
    assert "web page" in refusal(b"<!DOCTYPE html><p>404")[1]
    assert "not a raster" in refusal(b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n%%EndComments\n")[1]


def test_too_many_pixels_are_found_from_the_header_alone():
    png, bmp = FILES["plain.png"], FILES["plain.bmp"]
    side = (30_000).to_bytes(4)
    assert refusal(png[:8] + chunk(b"IHDR", side + side + png[24:29]) + png[33:])[0] == "too_large"
    assert refusal(bmp[:18] + side[::-1] * 2 + bmp[26:])[0] == "too_large"
    assert refusal(FILES["plain.jpg"], max_pixels=100)[0] == "too_large"


def test_our_limit_decides_and_pillows_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert decode_rgb(FILES["plain.tiff"]).shape == (48, 64, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_phones_heic_is_read_upright_and_pillow_is_left_without_the_plugin(orientation):
    data = heic(picture(1), exif=exif(orientation).tobytes())
    upright = np.rot90(picture(1), -1 if orientation == 6 else 0)
    header = read_header(data)
    assert (header.format, header.height, header.width) == ("HEIF", *upright.shape[:2])
    assert np.abs(decode_rgb(data).astype(int) - upright).mean() < 3
    assert stock_behaviour(data, header, False) == (True, True, True)
    assert "HEIF" not in Image.OPEN
    assert {refusal(data[:kept])[0] for kept in (30, 300, len(data) - 200)} == {"corrupt"}


def test_a_many_band_tiff_is_valid_unless_it_is_cut():
    data = banded_tiff(np.ones((32, 32, 13), np.uint16), 1)
    assert read_header(data).bands == 13 and decode_rgb(data).shape == (32, 32, 3)
    assert refusal(data[:-100]) == ("corrupt", "the TIFF is cut off")


def test_a_fourth_band_that_is_not_transparency_is_dropped_and_counted():
    data = banded_tiff(np.dstack([picture(1), picture(2).convert("L")]), 3)
    assert (read_header(data).dropped_bands, read_header(data).alpha) == (1, False)
    assert np.array_equal(decode_rgb(data), picture(1))
    assert read_header(encode(picture(1).convert("RGBA"), "TIFF")).dropped_bands == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize(
    ("directory", "found"), [({2: (48.0, 51.0, 0.0)}, True), ({2: (0.0, 0.0, 0.0)}, False), ({0: b"\2\3\0\0"}, False)]
)
def test_only_a_real_latitude_counts_as_a_location(format, directory, found):
    tags = Image.Exif()
    tags[0x8825] = directory
    data = (
        heic(picture(1), exif=tags.tobytes()) if format == "HEIF" else encode(picture(1), format, exif=tags.tobytes())
    )
    assert read_header(data).gps == found


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_a_latitude_in_xmp_counts_too(format):
    assert read_header(encode(picture(1), format, xmp=b'<rdf:Description exif:GPSLatitude="48,51.2N"/>')).gps


@pytest.mark.parametrize("degrees", [48, 0])
def test_a_latitude_in_the_text_of_a_png_is_found_and_removed_in_every_form(degrees):
    def raw(kind, profile):
        return b"\n%b\n%8d\n%b\n" % (kind, len(profile), profile.hex("\n", -36).encode())

    tags = Image.Exif()
    tags[0x8825] = {2: (float(degrees), 0.0, 0.0)}
    xmp = b'<rdf:Description exif:GPSLatitude="%d,0.0N"/>' % degrees
    forms = [
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(raw(b"exif", tags.tobytes()))),
        chunk(b"tEXt", b"Raw profile type APP1\0" + raw(b"generic", tags.tobytes())),
        chunk(b"zTXt", b"Raw profile type xmp\0\0" + zlib.compress(raw(b"xmp", xmp))),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)),
    ]
    plain = encode(picture(1), "PNG")
    for form in forms:
        data = plain[:33] + form + plain[33:]
        assert read_header(data).gps == bool(degrees)
        assert without_location(data) == plain
    assert not read_header(plain[:33] + chunk(b"zTXt", b"Raw profile type exif\0\0broken") + plain[33:]).gps


@pytest.mark.parametrize("mode", ["L", "P", "RGBA"])
def test_an_image_converted_in_strips_has_the_same_pixels(monkeypatch, mode):
    data = encode(picture(1).convert(mode), "TIFF")
    whole = decode_rgb(data)
    monkeypatch.setattr("trainready._pixels.pillow.STRIP_PIXELS", 64 * 5)
    assert np.array_equal(decode_rgb(data), whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [9_000, 21_200])
@pytest.mark.parametrize("claims_frame", [False, True])
def test_a_tiny_gif_that_claims_a_huge_canvas_is_refused_from_its_header(side, claims_frame):
    size = side.to_bytes(2, "little") * 2
    frame = b",\0\0\0\0" + (size if claims_frame else b"\1\0\1\0") + b"\0\2\2D\1\0;"
    data = b"GIF89a" + size + b"\x80\0\0\0\0\0\xff\xff\xff!\xf9\4\1\0\0\0\0" + frame
    with pytest.raises(UnreadableImage, match="its 43 bytes"):
        read_header(data)


def test_a_thumbnail_inside_the_metadata_is_not_taken_for_the_image():
    inner = encode(picture(2, (8, 8)))
    data = inserted(FILES["plain.jpg"], b"\xff\xdb", b"\xff\xe5" + (len(inner) + 2).to_bytes(2) + inner)
    assert decode_rgb(data).shape == (48, 64, 3)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.sampled_from(sorted(FILES)), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4))
def test_any_damage_gives_pixels_or_a_reason(name, changes):
    data = bytearray(FILES[name])
    for position, value in changes:
        data[position % len(data)] = value
    with suppress(UnreadableImage):
        assert decode_rgb(bytes(data), max_pixels=10**6).shape[2] == 3


def test_pngsuite_decodes_right(shared):
    expected = np.load(shared / "data/pngsuite/expected_rgba.npz")
    files = list((shared / "data/pngsuite").rglob("*.png"))
    assert len(files) == 161
    for file in files:
        rgba = expected[file.stem].astype(float)
        over_white = 255 - (255 - rgba[..., :3]) * rgba[..., 3:] / 255
        assert np.abs(decode_rgb(file.read_bytes()) - over_white).max() <= 2, file.name


def test_the_exif_photos_all_come_out_the_same_way_up(shared):
    first, *others = (decode_rgb(file.read_bytes()) for file in sorted((shared / "data/exif").glob("*.jpg")))
    assert first.shape == (1200, 1800, 3) and len(others) == 7
    assert all(np.abs(other[::8, ::8].astype(int) - first[::8, ::8]).mean() < 4 for other in others)
