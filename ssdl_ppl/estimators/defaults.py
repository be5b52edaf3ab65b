"""The one model that an estimator's parameters stand for."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np

from ssdl_ppl._runtime import checks, limits
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.slabs.base import Slab
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.models.tempering import warn_if_cold

if TYPE_CHECKING:
    from typing_extensions import TypeIs

type Auto = Literal["auto"]


class Params(TypedDict):
    """Those of a sparse estimator's `get_params()` that decide its model."""

    hidden: tuple[int, ...] | Auto
    n_active: int | Auto
    likelihood_power: float
    slab: Slab | None
    activation: Activation
    method: str
    n_members: int | Auto


@dataclass(frozen=True)
class AutoSettings:
    """What "auto" stands for in the size of a network."""

    hidden: tuple[int, ...] = (16, 16)
    """Wider layers fit more, and every gradient costs more."""
    wider: tuple[int, ...] = (32, 16)
    """For a long table, whose rows can inform more coefficients."""
    long_table: int = 4000
    """The rows above which the network is `wider`."""
    small: tuple[int, ...] = (6,)
    """For MCMC under a slab that is not Gaussian, whose kernel needs a small network."""
    most_small_active: int = 24
    """That kernel's work for each transition grows with S."""
    fewest_terms: int = 6
    """Of the additive path, so that an input of a wide table still gets a curve."""
    most_terms: int = 256
    """More resolve finer detail, and each is a coefficient for every input and output."""
    most_term_cells: float = 4e7
    """Rows × inputs × terms. Every draw behind an ELBO computes them all."""


SETTINGS = AutoSettings()


def is_auto(value: object) -> "TypeIs[Auto]":
    return isinstance(value, str) and value == "auto"


def n_members_of(params: Params) -> int:
    is_sampled = checks.one_of("method", params["method"], ("svi", "mcmc")) == "mcmc"
    if is_auto(params["n_members"]):
        return 1 if is_sampled else 4
    return limits.effort("n_members", params["n_members"], "runs")


def activation_of(params: Params) -> Activation:
    """One member of a given shape keeps to the theory, which does not cover SiLU."""
    if not is_auto(params["activation"]):
        return params["activation"]
    return "relu" if n_members_of(params) == 1 and not is_auto(params["hidden"]) else "silu"


def is_papers(params: Params) -> bool:
    """Whether they ask for one posterior under the paper's prior, on the table as it is."""
    is_shaped = not is_auto(params["hidden"]) and not is_auto(params["n_active"])
    return n_members_of(params) == 1 and is_shaped


def has_spare_coefficients(params: Params) -> bool:
    """Whether S is left open for an additive path, and for noise that depends on the inputs."""
    hidden = (
        SETTINGS.hidden if is_auto(params["hidden"]) else Architecture(1, params["hidden"]).hidden
    )
    return is_auto(params["n_active"]) and bool(hidden) and not _is_small(params)


def _is_small(params: Params) -> bool:
    # The gated kernel needs a Gaussian slab, and the general one a small network.
    return params["method"] == "mcmc" and not isinstance(params["slab"], GaussianSlab | None)


def papers_params(params: Params, n_rows: int, n_inputs: int) -> dict[str, object]:
    """What to change so that the fit is one guide under the paper's prior, as `certify` needs."""
    hidden = SETTINGS.hidden if is_auto(params["hidden"]) else params["hidden"]
    size, n_active = Architecture(n_inputs, hidden).n_coefficients, params["n_active"]
    if is_auto(n_active):
        n_active = min(int(np.clip(n_rows / 4, 32, 128)), size)
    elif is_auto(params["hidden"]):
        n_active = min(checks.whole_number("n_active", n_active), size)
    shape = {"hidden": hidden, "n_active": n_active, "activation": activation_of(params)}
    return shape | {"n_members": 1}


def model_for(
    params: Params,
    n_rows: int,
    owners: np.ndarray,
    likelihood: Likelihood,
    levels: LevelEffects | None = None,
) -> SparseBNN:
    """`owners` has the table's column for each input."""
    hidden, n_active, is_small = params["hidden"], params["n_active"], _is_small(params)
    usual = SETTINGS.wider if n_rows > SETTINGS.long_table else SETTINGS.hidden
    usual = SETTINGS.small if is_small else usual
    model = SparseBNN(
        len(owners),
        usual if is_auto(hidden) else hidden,
        1,
        likelihood_power=params["likelihood_power"],
        slab=params["slab"] or GaussianSlab(),
        likelihood=likelihood,
        activation=activation_of(params),
        levels=levels,
    )
    warn_if_cold(model.likelihood_power)
    if not is_papers(params):
        slab = params["slab"] or GaussianSlab("learned")
        model = replace(model, gates=InputGates(groups=owners.tolist()), slab=slab)
    if not is_auto(n_active):
        budget = checks.whole_number("n_active", n_active)
        return replace(
            model, n_active=min(budget, model.n_coefficients) if is_auto(hidden) else budget
        )
    if is_small:
        return replace(
            model, n_active=min(SETTINGS.most_small_active, -(-model.n_coefficients // 2))
        )
    if not model.hidden:
        return replace(model, n_active=model.n_coefficients)
    # A curve as rough as Brownian motion needs about √n terms. More columns share fewer.
    wanted = 1.3 * n_rows**0.5 / len(owners) ** 0.75
    affordable = min(SETTINGS.most_term_cells / (n_rows * len(owners)), SETTINGS.most_terms)
    n_terms = max(min(wanted, affordable), SETTINGS.fewest_terms)
    model = replace(model, n_terms=int(n_terms))
    return replace(model, n_active=model.n_coefficients // 2)
