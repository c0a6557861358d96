"""Boxes, masks, captions and tags among a dataset's columns: finding them, and moving them with the pixels."""
