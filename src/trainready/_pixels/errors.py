"""Moved to `decode`."""

from trainready._pixels.header import UnreadableImage

__all__ = ["UnreadableImage"]
