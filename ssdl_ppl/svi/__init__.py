"""Fitting a guide by stochastic variational inference."""
