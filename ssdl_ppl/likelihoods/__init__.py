"""Laws of the target given the network's outputs."""

from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.likelihoods.normal import Normal

__all__ = ["Likelihood", "Normal"]
