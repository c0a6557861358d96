"""Finds train images that have a copy in a `reference` dataset."""
