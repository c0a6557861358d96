"""TFRecord files that TensorFlow itself wrote, as a source."""

import pytest
import tensorflow as tf
from builders import jpegs
from container_builders import Read


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_what_tensorflow_writes_is_read_value_for_value(tmp_path, compression):
    images, train = jpegs(3), tf.train
    with tf.io.TFRecordWriter(str(tmp_path / "train.tfrecord"), compression) as writer:
        for row, image in enumerate(images):
            features = {
                "image/encoded": train.Feature(bytes_list=train.BytesList(value=[image])),
                "image/class/label": train.Feature(int64_list=train.Int64List(value=[row - 1])),
                "image/object/area": train.Feature(float_list=train.FloatList(value=[0.25] * row)),
                "place": train.Feature(bytes_list=train.BytesList(value=["café".encode()])),
                "unset": train.Feature(),
            }
            writer.write(train.Example(features=train.Features(feature=features)).SerializeToString())
    read = Read(tmp_path)
    assert (read.images, read.labels) == ({"train": images}, {"train": [None, "0", "1"]})
    assert read.other == [{"image/object/area": [0.25] * row, "place": "café", "unset": None} for row in range(3)]
