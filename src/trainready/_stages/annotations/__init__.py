"""Measures boxes, masks, captions and tags part by part, and then judges them."""
