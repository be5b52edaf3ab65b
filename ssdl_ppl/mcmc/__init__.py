"""Markov chains on the exact posterior."""
