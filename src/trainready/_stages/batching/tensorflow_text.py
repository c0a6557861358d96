"""The tf.data pipeline as text to paste. `time_tfdata` times this same text."""

from pathlib import Path

from trainready._stages.memory.result import LoaderSetting

_RANDOM_CROP = """
def random_crop(row):
    image = {pixels}
    start, size, _ = tf.image.sample_distorted_bounding_box(
        tf.shape(image),
        tf.zeros((1, 0, 4)),
        min_object_covered=0.0,
        area_range=(0.08, 1.0),
        aspect_ratio_range=(3 / 4, 4 / 3),
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    image = tf.image.resize(tf.slice(image, start, size), ({size}, {size}), antialias=True)
    image = tf.image.random_flip_left_right(tf.cast(image + 0.5, tf.uint8))
    return tf.ensure_shape(image, ({size}, {size}, 3)), row["label"]

"""


def tensorflow_text(
    path: Path, setting: LoaderSetting, image_size: int, seed: int, transform: str, stores_tensors: bool
) -> str:
    """Python that defines `dataset`."""
    lines = ["import tensorflow as tf", "from trainready.tfdata import load", ""]
    load = f"dataset = load({str(path)!r}, shuffle=True, seed={seed}"
    if transform == "random_crop":
        decoded = 'tf.io.decode_image(row["image"], channels=3, expand_animations=False)'
        lines.append(_RANDOM_CROP.format(pixels='row["image"]' if stores_tensors else decoded, size=image_size))
        lines += [f"{load})", "dataset = dataset.map(random_crop, num_parallel_calls=tf.data.AUTOTUNE)"]
    else:
        if transform != "center_crop":
            lines.append("# Your transform is for PyTorch, so this takes the centre crop.")
        lines.append(f"{load}, image_size={image_size})")
    lines += [
        "options = tf.data.Options()",
        f"options.threading.private_threadpool_size = {setting.num_workers}",
        "options.threading.max_intra_op_parallelism = 1",
        f"dataset = dataset.batch({setting.batch_size}).prefetch({setting.prefetch_factor}).with_options(options)",
        "# Batches are (uint8 NHWC, label): start the model with Rescaling(1 / 255), then model.fit(dataset).",
    ]
    return "\n".join(lines) + "\n"
