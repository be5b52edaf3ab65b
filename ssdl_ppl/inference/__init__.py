"""Fitting a model, and the posteriors that result."""
