"""Laws of the target given the network's outputs."""

from ssdl_ppl.likelihoods.amounts import Hurdle, Positive
from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.likelihoods.gibbs import Gibbs
from ssdl_ppl.likelihoods.heteroscedastic import (
    HeteroscedasticMixture,
    HeteroscedasticNormal,
    HeteroscedasticStudentT,
)
from ssdl_ppl.likelihoods.labels import Bernoulli, Categorical
from ssdl_ppl.likelihoods.normal import Normal
from ssdl_ppl.likelihoods.poisson import Poisson
from ssdl_ppl.likelihoods.student_t import StudentT

__all__ = [
    "Bernoulli",
    "Categorical",
    "Gibbs",
    "HeteroscedasticMixture",
    "HeteroscedasticNormal",
    "HeteroscedasticStudentT",
    "Hurdle",
    "Likelihood",
    "Normal",
    "Poisson",
    "Positive",
    "StudentT",
]
