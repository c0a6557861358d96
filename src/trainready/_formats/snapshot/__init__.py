"""tf.data's snapshot format, written and examined without TensorFlow."""
