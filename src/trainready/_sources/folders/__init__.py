"""Reads loose images."""
