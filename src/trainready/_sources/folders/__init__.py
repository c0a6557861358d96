"""Loose images as a source."""
