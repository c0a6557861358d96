"""Turns a listing into a table of files for one of the readers, as the rules resolve it."""
