"""Sampling the exact posterior, by Markov chains or by SMC."""
