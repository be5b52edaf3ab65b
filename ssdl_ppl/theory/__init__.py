"""The rates and bounds of the theory, as plain functions of plain numbers.

Theorem numbers are those of Chérief-Abdellatif, "Convergence Rates of Variational Inference in
Sparse Deep Learning". Those bounds involve the unknown true function and are loose: they describe
how the error scales, and certify no fit. The PAC-Bayes bounds are what `certify` rests on.
"""

from ssdl_ppl.theory.architectures import (
    HolderArchitecture,
    architecture_log_prior,
    holder_architecture,
    holder_rate,
)
from ssdl_ppl.theory.pac_bayes import (
    empirical_bound,
    gibbs_oracle_bound,
    hinge_excess_risk,
    kl_bound,
    kl_inverse,
    sampled_risk_bound,
    vc_bound,
    zero_one_excess_risk,
)
from ssdl_ppl.theory.rates import (
    NetworkClass,
    optimisation_term,
    oracle_bound,
    random_design_factor,
    rate,
    selection_bound,
)
from ssdl_ppl.theory.witnesses import Witness, activation_bound, perturbation_bound, witness

__all__ = [
    "HolderArchitecture",
    "NetworkClass",
    "Witness",
    "activation_bound",
    "architecture_log_prior",
    "empirical_bound",
    "gibbs_oracle_bound",
    "hinge_excess_risk",
    "holder_architecture",
    "holder_rate",
    "kl_bound",
    "kl_inverse",
    "optimisation_term",
    "oracle_bound",
    "perturbation_bound",
    "random_design_factor",
    "rate",
    "sampled_risk_bound",
    "selection_bound",
    "vc_bound",
    "witness",
    "zero_one_excess_risk",
]
