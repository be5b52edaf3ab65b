"""The network, its prior, and the NumPyro model built from them."""
