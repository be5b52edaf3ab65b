"""Mask families."""
