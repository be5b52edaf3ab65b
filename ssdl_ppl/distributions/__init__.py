"""NumPyro distributions on masks with exactly k ones."""

from ssdl_ppl.distributions.conditional_bernoulli import ConditionalBernoulli
from ssdl_ppl.distributions.uniform_subset import UniformSubset

__all__ = ["ConditionalBernoulli", "UniformSubset"]
