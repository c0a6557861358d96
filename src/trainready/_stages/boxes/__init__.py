"""Finds missing, misclassed and loose boxes, and masks that fit badly, from frozen patch features."""
