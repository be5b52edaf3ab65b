"""Posteriors that Markov chains have drawn, and the kinds that a file may hold."""
