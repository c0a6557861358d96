"""Judges the repaired copy."""
