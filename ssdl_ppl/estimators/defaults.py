"""The one model that an estimator's settings stand for."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.slabs.gaussian import GaussianSlab

_HIDDEN, _WIDER, _LONG_TABLE = (16, 16), (32, 16), 4000
_SMALL, _MOST_SMALL_ACTIVE = (6,), 24
_FEWEST_TERMS, _MOST_TERMS = 6, 256
_MOST_TERM_CELLS = 4e7
"""Rows × inputs × terms. Every draw behind an ELBO computes them all."""


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def n_members_of(settings: Mapping[str, Any]) -> int:
    is_sampled = checks.one_of("method", settings["method"], ("svi", "mcmc")) == "mcmc"
    if is_auto(settings["n_members"]):
        return 1 if is_sampled else 4
    return limits.effort("n_members", settings["n_members"], "runs")


def activation_of(settings: Mapping[str, Any]) -> Any:
    """One member of a given shape keeps to the theory, which does not cover SiLU."""
    if not is_auto(settings["activation"]):
        return settings["activation"]
    return "relu" if n_members_of(settings) == 1 and not is_auto(settings["hidden"]) else "silu"


def is_papers(settings: Mapping[str, Any]) -> bool:
    """Whether they ask for one posterior under the paper's prior, on the table as it is."""
    is_shaped = not is_auto(settings["hidden"]) and not is_auto(settings["n_active"])
    return n_members_of(settings) == 1 and is_shaped


def has_spare_coefficients(settings: Mapping[str, Any]) -> bool:
    """For the additive path, and for noise that depends on the inputs."""
    hidden = _HIDDEN if is_auto(settings["hidden"]) else Architecture(1, settings["hidden"]).hidden
    return is_auto(settings["n_active"]) and bool(hidden) and not _is_small(settings)


def _is_small(settings: Mapping[str, Any]) -> bool:
    # The gated kernel needs a Gaussian slab, and the general one a small network.
    return settings["method"] == "mcmc" and not isinstance(settings["slab"], GaussianSlab | None)


def papers_settings(settings: Mapping[str, Any], n_rows: int, n_inputs: int) -> dict[str, Any]:
    """What to change so that the fit is one guide under the paper's prior, as `certify` needs."""
    hidden = _HIDDEN if is_auto(settings["hidden"]) else settings["hidden"]
    size, n_active = Architecture(n_inputs, hidden).n_coefficients, settings["n_active"]
    if is_auto(n_active):
        n_active = min(int(np.clip(n_rows / 4, 32, 128)), size)
    elif is_auto(settings["hidden"]):
        n_active = min(checks.whole_number("n_active", n_active), size)
    shape = {"hidden": hidden, "n_active": n_active, "activation": activation_of(settings)}
    return shape | {"n_members": 1}


def model_for(
    settings: Mapping[str, Any],
    n_rows: int,
    owners: np.ndarray,
    likelihood: Likelihood,
    levels: LevelEffects | None = None,
) -> SparseBNN:
    """`owners` has the table's column for each input."""
    hidden, n_active, is_small = settings["hidden"], settings["n_active"], _is_small(settings)
    usual = _SMALL if is_small else _WIDER if n_rows > _LONG_TABLE else _HIDDEN
    model = SparseBNN(
        len(owners),
        usual if is_auto(hidden) else hidden,
        1,
        likelihood_power=settings["likelihood_power"],
        slab=settings["slab"] or GaussianSlab(),
        likelihood=likelihood,
        activation=activation_of(settings),
        levels=levels,
    )
    if not is_papers(settings):
        slab = settings["slab"] or GaussianSlab("learned")
        model = replace(model, gates=InputGates(groups=owners.tolist()), slab=slab)
    if not is_auto(n_active):
        budget = checks.whole_number("n_active", n_active)
        return replace(
            model, n_active=min(budget, model.n_coefficients) if is_auto(hidden) else budget
        )
    if is_small:
        return replace(model, n_active=min(_MOST_SMALL_ACTIVE, -(-model.n_coefficients // 2)))
    if not model.hidden:
        return replace(model, n_active=model.n_coefficients)
    # A curve as rough as Brownian motion needs about √n terms. More columns share fewer.
    wanted = 1.3 * n_rows**0.5 / len(owners) ** 0.75
    affordable = min(_MOST_TERM_CELLS / (n_rows * len(owners)), _MOST_TERMS)
    n_terms = max(min(wanted, affordable), _FEWEST_TERMS)
    model = replace(model, n_terms=int(n_terms))
    return replace(model, n_active=model.n_coefficients // 2)
