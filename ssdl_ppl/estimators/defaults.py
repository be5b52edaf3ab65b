"""The one model that an estimator's parameters stand for."""

from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.slabs.base import Slab
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.models.slabs.uniform import UniformSlab
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.weights import repeated

if TYPE_CHECKING:
    from typing_extensions import TypeIs

type Auto = Literal["auto"]
type RandomStateLike = int | np.random.RandomState | None


class Params(TypedDict):
    """A sparse estimator's `get_params()`. Only a regressor has the last."""

    hidden: tuple[int, ...] | Auto
    n_active: int | Auto
    likelihood_power: float
    slab: Slab | None
    activation: Activation
    likelihood: Likelihood | None
    method: str
    n_members: int | Auto
    n_steps: int
    mcmc_options: dict[str, Any] | None
    random_state: RandomStateLike
    n_jobs: int | None
    verbose: bool | None
    repeats: str
    weighting: str
    precision: float
    target_transform: str | None


_HIDDEN = (16, 16)
"""Wider layers fit more, and every gradient costs more."""
_WIDER = (32, 16)
"""For a long table, whose rows can inform more coefficients."""
_LONG_TABLE = 4000
"""The rows above which the network is `wider`."""
_FEWEST_TERMS = 6
"""Of the additive path, so that an input of a wide table still gets a curve."""
_MOST_TERMS = 256
"""More resolve finer detail, and each is a coefficient for every input and output."""
_MOST_TERM_CELLS = 4e7
"""Rows × inputs × terms. Every draw behind an ELBO computes them all."""
_MOST_CHAIN_ROWS = 50_000
"""A chain's every step reads all the rows. Beyond this many, "auto" uses guides alone."""


def is_auto(value: object) -> "TypeIs[Auto]":
    return isinstance(value, str) and value == "auto"


def activation_of(params: Params) -> Activation:
    """The paper's prior keeps to the theory, which does not cover SiLU."""
    if not is_auto(params["activation"]):
        return params["activation"]
    return "relu" if is_papers(params) else "silu"


def is_papers(params: Params) -> bool:
    """Whether they ask for the paper's prior, on the table as it is."""
    return not is_auto(params["n_active"])


def has_spare_coefficients(params: Params) -> bool:
    """Whether the network has an additive path, and noise that may depend on the inputs."""
    is_linear = not is_auto(params["hidden"]) and not Architecture(1, params["hidden"]).hidden
    return not is_papers(params) and not is_linear


def papers_params(params: Params, n_rows: int, n_inputs: int) -> dict[str, object]:
    """What to change so that the fit is one guide under the paper's prior, as `certify` needs."""
    hidden = _HIDDEN if is_auto(params["hidden"]) else params["hidden"]
    size, n_active = Architecture(n_inputs, hidden).n_coefficients, params["n_active"]
    if is_auto(n_active):
        n_active = min(int(np.clip(n_rows / 4, 32, 128)), size)
    elif is_auto(params["hidden"]):
        n_active = min(checks.whole_number("n_active", n_active), size)
    return {"hidden": hidden, "n_active": n_active, "n_members": 1}


def model_for(
    inputs: Inputs, n_rows: int, weights: np.ndarray | None, likelihood: Likelihood, params: Params
) -> SparseBNN:
    owners, total_weight = inputs.owners, len(repeated(np.arange(n_rows), weights))
    hidden, slab = params["hidden"], params["slab"]
    method = checks.one_of("method", params["method"], ("auto", "svi", "mcmc"))
    usual = _WIDER if total_weight > _LONG_TABLE else _HIDDEN
    model = SparseBNN(
        len(owners),
        usual if is_auto(hidden) else hidden,
        1,
        likelihood_power=params["likelihood_power"],
        slab=slab or GaussianSlab(),
        likelihood=likelihood,
        activation=activation_of(params),
        levels=LevelEffects.if_any(inputs.encoding.n_effects),
    )
    if is_papers(params):
        budget = checks.whole_number("n_active", params["n_active"])
        return model.varied(
            n_active=min(budget, model.n_coefficients) if is_auto(hidden) else budget
        )
    model = model.varied(
        n_active=None,
        active_share=0.5 if model.hidden else 1.0,
        slab=slab or GaussianSlab("learned"),
        gates=InputGates(groups=owners.tolist()),
        n_terms=_n_terms(total_weight, len(owners)) if model.hidden else 0,
    )
    is_beyond_chains = n_rows > _MOST_CHAIN_ROWS or isinstance(slab, UniformSlab)
    if method == "svi" or (method == "auto" and is_beyond_chains):
        # A guide's masks have one size, so it fits the model given the expected count.
        return model.varied(n_active=model.network.n_active, active_share=None)
    return model


def _n_terms(n_rows: int, n_inputs: int) -> int:
    # A curve as rough as Brownian motion needs about √n terms. More columns share fewer.
    wanted = 1.3 * n_rows**0.5 / n_inputs**0.75
    affordable = min(_MOST_TERM_CELLS / (n_rows * n_inputs), _MOST_TERMS)
    return int(max(min(wanted, affordable), _FEWEST_TERMS))
