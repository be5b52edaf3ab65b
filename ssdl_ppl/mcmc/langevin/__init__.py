"""Microcanonical Langevin chains, for networks whose prior has an `active_share`."""
