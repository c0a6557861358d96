"""Proposes how a listing is to be read, and resolves the proposals. docs/architecture.md draws it."""
