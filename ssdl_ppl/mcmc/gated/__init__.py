"""The sampler for a `SparseBNN` with input gates and many active coefficients.

It is kept beside the tempered kernel, which samples the same posterior, because a transition of
that one costs O(S) evaluations of the likelihood, and a draw O(T) memory. `benchmarks/twins.py`
measures it.
"""
