"""Bounds on future error that need no test set."""
