"""The formats of the converted data. Each is a `Writer`, and has one line in `registry`."""
