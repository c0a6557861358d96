"""Stored formats that both readers and writers know: manifests, and tf.data's snapshots."""
