"""The one reader: finds a dataset's files, splits, columns and labels, and streams its images."""
