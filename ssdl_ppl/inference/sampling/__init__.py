"""The Markov kernel that `fit_mcmc`, `fit_smc` and `SparseNUTS` share."""
