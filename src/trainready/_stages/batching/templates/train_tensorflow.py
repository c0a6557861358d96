"""Fine-tunes a pretrained Keras classifier, evaluates it after each epoch, and keeps the best and the last model.

    python train_tensorflow.py

If it is stopped, the same command goes on from the last whole epoch. trainready wrote this script, and it is yours to
edit: a script that you have changed is never replaced. Its input pipeline was timed; its model was not measured.
"""

import argparse
import hashlib
import sys
from pathlib import Path
from typing import Any

import tensorflow as tf

from trainready.tfdata import load

# The data
DATA = "results/tfdata"
TRAIN_SPLIT = "train"
VALIDATION_SPLIT: str | None = "validation"
FOLD: int | None = None
NUM_CLASSES = 10
IMAGE_SIZE = 224
RANDOM_CROP = True
SMALLEST_CROP = 0.25  # Of an image's area.

# The input pipeline, as it was timed
BATCH_SIZE = 32
THREADS = 2
PREFETCH = 2

# The schedule
EPOCHS = 10
LEARNING_RATE = 5e-4
SEED = 0


def make_dataset(
    folder: Path,
    training: bool,
    random_crop: bool,
    size: int,
    batch_size: int,
    threads: int,
    prefetch: int,
    **more: Any,
) -> tf.data.Dataset:
    """Batches of uint8 images and labels. `more` goes to `load`."""

    def cropped(row: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        image = row["image"]
        if image.dtype == tf.string:
            image = tf.io.decode_image(image, channels=3, expand_animations=False)
        start, extent, _ = tf.image.sample_distorted_bounding_box(
            tf.shape(image),
            tf.zeros((1, 0, 4)),
            min_object_covered=0.0,
            area_range=(SMALLEST_CROP, 1.0),
            aspect_ratio_range=(3 / 4, 4 / 3),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.image.resize(tf.slice(image, start, extent), (size, size), antialias=True)
        image = tf.image.random_flip_left_right(tf.cast(image + 0.5, tf.uint8))
        return tf.ensure_shape(image, (size, size, 3)), row["label"]

    if training and random_crop:
        dataset = load(folder, shuffle=True, **more).map(cropped, num_parallel_calls=tf.data.AUTOTUNE)
    else:
        dataset = load(folder, shuffle=training, image_size=size, **more)
    options = tf.data.Options()
    options.threading.private_threadpool_size = threads
    options.threading.max_intra_op_parallelism = 1
    return dataset.batch(batch_size).prefetch(prefetch).with_options(options)


def build_model(pretrained: bool) -> Any:
    """EfficientNetV2 takes values from 0 to 255, and normalises them itself as its weights expect."""
    shape, weights = (IMAGE_SIZE, IMAGE_SIZE, 3), "imagenet" if pretrained else None
    body = tf.keras.applications.EfficientNetV2B0(include_top=False, weights=weights, input_shape=shape, pooling="avg")
    return tf.keras.Sequential([tf.keras.Input(shape), body, tf.keras.layers.Dense(NUM_CLASSES)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--fold", type=int, default=FOLD, help="validate on this fold of train, and train on the rest")
    parser.add_argument("--output", type=Path, help="the models' folder; one beside this script if unset")
    parser.add_argument("--from-scratch", action="store_true", help="start from random weights")
    arguments = parser.parse_args()
    fold = arguments.fold
    output = arguments.output or Path(__file__).with_name(
        "checkpoints-tensorflow" + f"-fold{fold}" * (fold is not None)
    )
    tf.keras.utils.set_random_seed(SEED)

    # A backup from other data could have trained on today's validation images.
    checksum = hashlib.sha256(Path(DATA, "manifest.json").read_bytes()).hexdigest()
    backup = output / f"backup-{checksum[:12]}-{fold}-{arguments.epochs}-{IMAGE_SIZE}px-{arguments.from_scratch}"
    best_score = backup / "best.txt"

    pipeline = RANDOM_CROP, IMAGE_SIZE, BATCH_SIZE, THREADS, PREFETCH
    train = make_dataset(Path(DATA, TRAIN_SPLIT), True, *pipeline, seed=SEED, with_unlabelled=False, fold=fold)
    validation = None
    callbacks = [
        tf.keras.callbacks.BackupAndRestore(str(backup)),
        tf.keras.callbacks.ModelCheckpoint(output / "last.keras"),
    ]
    if split := VALIDATION_SPLIT if fold is None else "validation":
        validation = make_dataset(Path(DATA, split), False, *pipeline, with_unlabelled=False, fold=fold)
        so_far = float(best_score.read_text()) if best_score.is_file() else None
        best = tf.keras.callbacks.ModelCheckpoint(
            output / "best.keras", "val_accuracy", save_best_only=True, mode="max", initial_value_threshold=so_far
        )
        note_best = tf.keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: best_score.write_text(f"{best.best}"))
        callbacks += [best, note_best]
    else:
        print("There is no validation split to evaluate on. Run trainready again with holdout='{validation: 0.1}'.")

    try:
        model = build_model(pretrained=not arguments.from_scratch)
    except Exception as error:
        # Keras raises a bare Exception for a download that fails.
        sys.exit(f"The model can't be built ({error}). Without a network, --from-scratch does without its weights.")
    steps = arguments.epochs * len(train)
    schedule = tf.keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 10, warmup_target=LEARNING_RATE, warmup_steps=max(steps // 10, 1)
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.AdamW(schedule), loss, metrics=["accuracy"])
    model.fit(train, validation_data=validation, epochs=arguments.epochs, callbacks=callbacks, shuffle=False, verbose=2)


if __name__ == "__main__":
    main()
