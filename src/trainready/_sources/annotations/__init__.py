"""Annotation files beside loose images, read into columns. `registry` lists the formats."""
