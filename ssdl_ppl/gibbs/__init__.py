"""Gibbs posteriors of linear classifiers: Gaussian VB, and samplers to check it against."""
