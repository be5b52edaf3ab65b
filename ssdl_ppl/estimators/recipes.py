"""The networks that an estimator's settings stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from ssdl_ppl import checks
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.slabs import GaussianSlab

SAMPLED_SHAPE = ((6,), "tanh")
"""For MCMC: small, and smooth, which lets the chains mix."""
_MOST_SAMPLED_ACTIVE = 24
_N_MEMBERS = 8


class Style(NamedTuple):
    """What a member is, in each respect that the user leaves open."""

    hidden: tuple[int, ...]
    activation: str
    filled_with: Likelihood | None = None
    """The likelihood of its filled network, or None if it stays sparse."""
    filled_scale: float = 1.0
    """Of the filled network's slab."""
    is_broad: bool = False
    """Whether it also takes inputs that are too weak to be found one by one."""


class Recipe(NamedTuple):
    sparse: SparseBNN
    filled: SparseBNN | None
    """The network to fit to the inputs that `sparse` needs, all of it active."""
    is_screened: bool
    """Whether S was left open, so that the weights of needless inputs may be dropped."""
    is_broad: bool


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def recipes_for(
    settings: Mapping[str, Any],
    shape: tuple[int, ...],
    likelihood: Likelihood,
    styles: Sequence[Style],
) -> list[Recipe]:
    """Members take the `styles` in turn. A sparse network always has the plain `likelihood`."""
    n_rows, n_features = shape
    hidden, activation, n_active = (settings[name] for name in ("hidden", "activation", "n_active"))
    is_sampled = checks.one_of("method", settings["method"], ("svi", "mcmc")) == "mcmc"
    n_members = settings["n_members"]
    n_members = (1 if is_sampled else _N_MEMBERS) if is_auto(n_members) else n_members
    # One member of a given shape is the paper's posterior, so it keeps to the theory.
    if checks.whole_number("n_members", n_members) == 1 and not is_auto(hidden):
        styles = [Style((), "relu", likelihood)]
    elif is_sampled:
        styles = [Style(*SAMPLED_SHAPE, likelihood)]

    recipes = []
    for style in islice(cycle(styles), n_members):
        model = SparseBNN(
            n_features,
            style.hidden if is_auto(hidden) else hidden,
            1,
            likelihood_power=settings["likelihood_power"],
            slab=GaussianSlab() if settings["slab"] is None else settings["slab"],
            likelihood=likelihood,
            activation=style.activation if is_auto(activation) else activation,
        )
        size, filled = model.n_coefficients, None
        if not is_auto(n_active):
            budget = checks.whole_number("n_active", n_active)
            budget = min(budget, size) if is_auto(hidden) else budget
        elif is_sampled:
            budget = min(_MOST_SAMPLED_ACTIVE, -(-size // 2) if model.hidden else size)
        else:
            budget = min(int(np.clip(n_rows / 4, 32, 128)), size)
            if style.filled_with is not None:
                slab = settings["slab"] or GaussianSlab(style.filled_scale)
                filled = replace(model, likelihood=style.filled_with, slab=slab)
        is_screened = is_auto(n_active) and not is_sampled
        recipes.append(Recipe(replace(model, n_active=budget), filled, is_screened, style.is_broad))
    return recipes
