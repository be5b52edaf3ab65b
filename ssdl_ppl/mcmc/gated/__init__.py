"""The sampler for a `SparseBNN` with input gates and many active coefficients."""
