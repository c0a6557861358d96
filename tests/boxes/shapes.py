"""Pictures of red and blue rectangles in YOLO's layout, with faults planted in the first three of train."""

import numpy as np
from PIL import Image

SIDE = 128
CLASSES = ("red", "blue")
UNBOXED, MISCLASSED, SHIFTED = 0, 1, 2
_COLOURS = ((220, 40, 40), (40, 60, 220))


def drawn(seed):
    """The pixels, and the class, x, y, width and height of a rectangle in each of three quarters."""
    random = np.random.default_rng(seed)
    ground = Image.fromarray(random.integers(90, 150, (8, 8), np.uint8)).resize((SIDE, SIDE))
    pixels, objects = np.array(ground.convert("RGB")), []
    for quarter in random.permutation(4)[:3].tolist():
        label, (width, height) = int(random.integers(2)), random.integers(20, 36, 2).tolist()
        x, y = (random.integers(2, 26, 2) + 64 * np.array(divmod(quarter, 2))).tolist()
        pixels[y : y + height, x : x + width] = _COLOURS[label]
        objects.append([label, x, y, width, height])
    return pixels, objects


def with_faults(seed):
    (label, x, y, width, height), *rest = objects = drawn(seed)[1]
    planted = {MISCLASSED: [1 - label, x, y, width, height], SHIFTED: [label, x + 0.4 * width, y, width, height]}
    return rest if seed == UNBOXED else [planted.get(seed, objects[0]), *rest]


def write_yolo(folder, splits, objects_of=with_faults):
    """`splits` gives each one's seeds, which are also the files' names."""
    for split, seeds in splits.items():
        for kind in ("images", "labels"):
            (folder / split / kind).mkdir(parents=True)
        for seed in seeds:
            Image.fromarray(drawn(seed)[0]).save(folder / split / "images" / f"{seed}.png")
            lines = (
                " ".join(map(str, [label, *np.array([x + width / 2, y + height / 2, width, height]) / SIDE]))
                for label, x, y, width, height in objects_of(seed)
            )
            (folder / split / "labels" / f"{seed}.txt").write_text("\n".join(lines))
    (folder / "data.yaml").write_text(f"names: {list(CLASSES)}\n" + "".join(f"{s}: {s}/images\n" for s in splits))
    return folder


def predictions(seeds, image_id=lambda seed: f"{seed}.png", category_id=lambda label: label):
    return [
        {"image_id": image_id(seed), "category_id": category_id(label), "bbox": bbox, "score": 0.9}
        for seed in seeds
        for label, *bbox in drawn(seed)[1]
    ]
