"""Variational families on masks with exactly S ones: a mask family times a slab family."""
