"""Finds a dataset's files, splits, columns and labels, and streams its images, through a reader for each format."""
