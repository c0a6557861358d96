"""Phrases and tables, as messages and files show them."""
