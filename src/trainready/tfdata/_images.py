"""Turns the workflow's rows into what a model takes."""

from typing import Any

import tensorflow as tf


def as_pairs(dataset: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """(uint8 image of size × size × 3, label), from encoded images or stored tensors."""
    spec = dataset.element_spec
    if not isinstance(spec, dict) or not {"image", "label"} <= spec.keys() or not _is_image(spec["image"]):
        raise ValueError(
            'image_size needs elements that are dicts of a "label" and an "image", encoded or as uint8 HWC, '
            f"and these are {spec}. Leave it out, and map the dataset yourself."
        )

    def pair(row: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        return _square(decode(row["image"]) if row["image"].dtype == tf.string else row["image"], size), row["label"]

    is_ready = spec["image"].shape[:2] == (size, size)
    return dataset.map(pair, num_parallel_calls=None if is_ready else tf.data.AUTOTUNE)


def decode(data: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.io.decode_image(data, channels=3, expand_animations=False), (None, None, 3))


def decode_mask(data: tf.Tensor) -> tf.Tensor:
    """Its values as int32, height by width by 1; with no rows where an image has no mask."""

    def values() -> tf.Tensor:
        # Values past 255 are stored as the three bytes of a colour.
        channels = tf.cast(tf.io.decode_png(data), tf.int32)
        return tf.reduce_sum(channels * tf.constant([2**16, 2**8, 1])[-tf.shape(channels)[2] :], 2, keepdims=True)

    return tf.ensure_shape(tf.cond(data == b"", lambda: tf.zeros((0, 0, 1), tf.int32), values), (None, None, 1))


def _is_image(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and (spec.dtype, spec.shape.rank) in ((tf.string, 0), (tf.uint8, 3))


def _square(image: tf.Tensor, size: int) -> tf.Tensor:
    """The centre square at `size`. Cropping first leaves fewer pixels to resize."""
    if image.shape[:2] == (size, size):
        return image
    height, width = tf.shape(image)[0], tf.shape(image)[1]
    side = tf.minimum(height, width)
    crop = tf.slice(image, [(height - side) // 2, (width - side) // 2, 0], [side, side, -1])
    # Antialiasing changes nothing when enlarging, and its kernel is the slower one.
    resized = tf.cond(
        side > size,
        lambda: tf.image.resize(crop, (size, size), antialias=True),
        lambda: tf.image.resize(crop, (size, size)),
    )
    return tf.ensure_shape(tf.cast(resized + 0.5, tf.uint8), (size, size, image.shape[2]))
