import numpy as np
import pytest
from audit.photos import ALTERATIONS, cropped, photo, photos
from builders import encode, jpegs
from PIL import Image, ImageDraw

from trainready._flags import FLAGS
from trainready._stages.audit import near_copies, neighbours
from trainready._stages.audit.alignment import compare_pairs
from trainready._stages.audit.duplicates import find_copies
from trainready._stages.audit.measures import examine
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.sketches import SKETCH, Sketches

THRESHOLD = FLAGS["near_duplicate"].threshold.default
OTHERS = photos(60, start=100)


def stored(grey, tint=0, is_small=False):
    records, store = np.empty(len(grey), SKETCH), Sketches(len(grey))
    records["grey"], records["tint"], records["is_small"] = grey, tint, is_small
    store.append(records)
    return store


def copies_among(images, threshold=THRESHOLD):
    columns = examine([(data, None) for data in images], 10**8)
    store = stored(columns["sketch"], columns["tint"], [(height or 0) < 48 for height in columns["height"]])
    with WorkerPool(2) as pool:
        hashes, valid = columns["pixel_hash"].view("V16")[:, 0], np.array(columns["status"]) == "ok"
        return find_copies(store, hashes, valid, threshold, pool)


def copies_among_sketches(grey, threads=2, with_processes=False):
    with WorkerPool(threads, with_processes) as pool:
        return find_copies(stored(grey), np.arange(len(grey)), np.ones(len(grey), bool), THRESHOLD, pool)


def random_sketches(count):
    cells = np.random.default_rng(0).integers(20, 236, (count, 8, 8), dtype=np.uint8)
    return cells.repeat(4, axis=1).repeat(4, axis=2)


def with_noise(sketches):
    return sketches + np.random.default_rng(1).integers(0, 8, sketches.shape, dtype=np.uint8)


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_altered_copies_join_their_originals_and_nothing_else(alteration):
    copies = copies_among([*photos(10), *(ALTERATIONS[alteration](photo(seed)) for seed in range(10)), *OTHERS])
    assert copies.group.tolist() == [*range(10), *range(10), *[-1] * len(OTHERS)]
    assert (copies.exact_group == -1).all()
    assert (copies.near_pairs.mirrored == ("mirrored" in alteration)).all()
    assert (copies.near_pairs.cropped == ("crop" in alteration)).all()
    assert (copies.near_pairs.rotated == ("rotated" in alteration)).all()
    assert "crop" not in alteration or (copies.near_pairs.second >= 10).all()


@pytest.mark.parametrize("others", [0, 60])
def test_all_alterations_of_one_photo_share_one_group(others):
    images = [*(alter(photo(0)) for alter in ALTERATIONS.values()), *photos(1)]
    assert copies_among(images + OTHERS[:others]).group.tolist() == [0] * len(images) + [-1] * others


def test_the_same_pixels_are_exact_copies_in_any_format():
    grey = photo(0).convert("L")
    reshaped = Image.fromarray(np.asarray(grey).reshape(160, 120))
    images = [encode(grey, "PNG"), encode(grey.convert("RGB"), "BMP"), encode(grey.convert("RGBA"), "TIFF")]
    assert copies_among([*images, encode(reshaped, "PNG")]).exact_group.tolist() == [0, 0, 0, -1]


def test_unreadable_images_are_not_copies_of_each_other():
    assert copies_among([b"<html>", b"<html>", OTHERS[0]]).group.tolist() == [-1] * 3


def test_blank_images_of_different_tones_are_not_copies():
    blanks = [encode(Image.new("L", (64, 64), tone), "PNG") for tone in (0, 128, 255, 255)]
    assert copies_among(blanks).group.tolist() == [-1, -1, 0, 0]


def test_unrelated_smooth_pictures_are_not_copies():
    assert (copies_among(jpegs(500)).group == -1).all()


def test_the_same_shape_in_another_colour_is_another_picture():
    def ball(colour):
        image = Image.new("RGB", (96, 96), "white")
        ImageDraw.Draw(image).ellipse((10, 20, 70, 80), colour)
        return encode(image)

    assert copies_among([ball("red"), ball("blue"), ball("#f80808")]).group.tolist() == [0, -1, 0]


def test_a_crowd_of_look_alikes_hides_no_true_copy_and_is_mostly_left_alone():
    rng = np.random.default_rng(0)

    def trousers():
        image = Image.new("L", (112, 112))
        for leg in ([36, 4, 56, 4, 50, 108, 34, 108], [56, 4, 76, 4, 78, 108, 62, 108]):
            ImageDraw.Draw(image).polygon((leg + rng.integers(-9, 10, 8)).tolist(), int(rng.integers(120, 255)))
        return image.reduce(4)

    crowd = [trousers() for _ in range(600)]
    group = copies_among([*(encode(image, "PNG") for image in crowd), encode(crowd[0], quality=95)]).group
    assert group[0] == group[-1] != -1
    assert (group != -1).sum() < 12


def test_the_frames_of_a_pan_do_not_chain_into_one_group():
    panorama = Image.new("RGB", (800, 120))
    for seed in range(5):
        panorama.paste(photo(seed), (160 * seed, 0))
    group = copies_among([encode(panorama.crop((left, 0, left + 160, 120))) for left in range(0, 600, 2)]).group
    assert (group != -1).all()
    assert max(np.ptp(np.flatnonzero(group == number)) for number in set(group)) * 2 < 80


def test_small_copies_that_are_shifted_and_rescaled_at_once_are_found():
    def small(seed, *box):
        return encode(cropped(photo(seed).reduce(5).resize((160, 160), 3), *box).resize((32, 32)), "PNG")

    images = [*(small(n, 0, 0.05, 0.9, 1) for n in range(60)), *(small(n, 0.05, 0, 1, 0.95) for n in range(10))]
    assert copies_among(images).group.tolist() == [*range(10), *[-1] * 50, *range(10)]


def test_a_fixed_cameras_frames_are_copies_only_when_the_same_things_are_in_them():
    def frame(left, top, **options):
        image = photo(0, (320, 240))
        ImageDraw.Draw(image).ellipse((left, top, left + 20, top + 16), "black")
        return encode(image, **options)

    frames = [frame(20 + 35 * number, 200 - 25 * number) for number in range(8)]
    assert copies_among([*frames, frame(20, 200, quality=40)]).group.tolist() == [0, *[-1] * 7, 0]


def test_given_pairs_are_compared_whichever_is_the_crop():
    crop = ALTERATIONS["mirrored corner crop"](photo(0))
    columns = examine([(data, None) for data in [*photos(2), crop]], 10**8)
    store = stored(columns["sketch"], columns["tint"])
    found = compare_pairs(store[np.array([0, 2, 0])], store[np.array([2, 0, 1])])
    assert (found.similarity > THRESHOLD).tolist() == [True, True, False]
    assert found.shows_more[:2].tolist() == [False, True] and found.mirrored[:2].all() and not found.differs.any()


def test_a_pairs_similarity_does_not_depend_on_the_pairs_beside_it():
    trimmed = [encode(photo(seed).crop((0, 3, *photo(seed).size))) for seed in range(12)]
    columns = examine([(data, None) for data in [*photos(12), *trimmed]], 10**8)
    store, rows = stored(columns["sketch"], columns["tint"]), np.arange(12)
    together = compare_pairs(store[rows], store[rows + 12]).similarity
    alone = [compare_pairs(store[row], store[row + 12]).similarity[0] for row in rows[:, None]]
    assert together.min() > THRESHOLD and together == pytest.approx(alone, abs=1e-4)


def test_a_threshold_of_one_finds_only_exact_copies():
    images = [*photos(1), *photos(1), ALTERATIONS["mirrored"](photo(0))]
    assert copies_among(images, threshold=1).group.tolist() == [0, 0, -1]


def test_a_large_dataset_gives_the_same_groups_on_any_number_of_cores_and_from_disk(monkeypatch):
    sketches = random_sketches(6000)
    sketches[5000:] = with_noise(sketches[:1000])
    one = copies_among_sketches(sketches, threads=1)
    monkeypatch.setattr("trainready._stages.audit.sketches._MOST_IN_MEMORY", 0)
    three = copies_among_sketches(sketches, threads=3, with_processes=True)
    assert one.group.tolist() == [*range(1000), *[-1] * 4000, *range(1000)]
    assert np.array_equal(one.group, three.group)
    assert all(np.array_equal(*columns) for columns in zip(one.near_pairs, three.near_pairs, strict=True))


@pytest.mark.parametrize("alter", [with_noise, np.copy])
def test_a_crowd_of_placeholders_is_one_group_and_does_not_cost_its_square(alter, monkeypatch):
    compared, compare = [], near_copies.compare
    monkeypatch.setattr(near_copies, "compare", lambda a, *rest: compared.append(len(a)) or compare(a, *rest))
    sketches = random_sketches(6000)
    sketches[1000:] = alter(np.repeat(sketches[-1:], 5000, axis=0))
    copies = copies_among_sketches(sketches)
    assert copies.group.tolist() == [-1] * 1000 + [0] * 5000
    assert sum(compared) < 10 * 5000


def test_cells_are_divided_again_without_losing_close_neighbours(monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_CELLS", 16)
    rng = np.random.default_rng(0)
    members = np.zeros(8000, [("vector", np.int8, 40), ("row", np.int32), ("reach", np.float32)])
    members["vector"], members["row"] = rng.normal(0, 30, (8000, 40)).clip(-120, 120), np.arange(8000)
    queries, right = members.copy(), []
    queries["vector"] += rng.integers(-6, 7, (8000, 40), dtype=np.int8)
    queries["reach"] = 1e6
    with WorkerPool(2) as pool:
        search = neighbours.Neighbours(members["vector"], len(members), 1, None)
        search.add(members, queries, 0)
        search.search(lambda asking, found, distances: right.extend(asking["row"] == found["row"]), pool)
    assert sum(right) > 0.99 * 8000
