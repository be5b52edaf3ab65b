"""One network that stands for a member."""

from typing import Any

import numpy as np

from ssdl_ppl.inference.search.starts import likeliest_coefficients
from ssdl_ppl.models.portable import PlainNetwork

_LEAST_SIGNAL = 0.5
"""A coefficient whose mean is within this many sds of 0 is one that the guide does not use."""


def plain_network(posterior: Any, shift: float = 0.0, scale: float = 1.0) -> PlainNetwork:
    """The guide's means on its likeliest mask, less dead units, giving shift + scale × the output.

    The draws of `fit_mcmc` swap units about, so they have no useful mean: one of them is taken.
    """
    model = posterior.model
    if hasattr(posterior, "factorised"):
        theta = likeliest_coefficients(posterior.factorised, posterior.params).astype(float)
        theta *= np.abs(theta) > _LEAST_SIGNAL * posterior.laws[0].slab.sd
    else:
        best = np.argmin(posterior.sample_stats["energy"])
        theta = (posterior.pooled["mask"][best] * posterior.pooled["slab"][best]).astype(float)
    if model.likelihood.target != "label":
        # A second output is for the noise. The views write into theta.
        for part in model.architecture.layers(theta)[-1]:
            part[..., 1:] = 0
    theta *= model.architecture.feeds(model.architecture.reaches_output(theta))
    architecture, kept, columns = model.architecture.pruned(theta != 0)
    *layers, (weights, bias) = architecture.layers(theta[kept])
    outputs = slice(None if model.likelihood.target == "label" else 1)
    last = (scale * weights[:, outputs], shift + scale * bias[outputs])
    return PlainNetwork(columns, [*layers, last], model.activation)
