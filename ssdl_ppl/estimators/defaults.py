"""The one model that an estimator's parameters stand for."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods import HeteroscedasticMixture, HeteroscedasticStudentT, Hurdle, Likelihood
from ssdl_ppl.models.activations import Activation
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.gates import InputGates
from ssdl_ppl.models.groups import GroupEffects, moved_outputs
from ssdl_ppl.models.levels import LevelEffects
from ssdl_ppl.models.monotonic import Monotonic
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.slabs.base import Slab
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.models.slabs.uniform import UniformSlab
from ssdl_ppl.tables.inputs import Inputs
from ssdl_ppl.tables.pilot_regression import predictors_of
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
    always_include: Sequence[str | int]
    monotonic_cst: Mapping[str, int] | ArrayLike | None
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


def is_auto(value: object) -> "TypeIs[Auto]":
    return isinstance(value, str) and value == "auto"


def activation_of(params: Params, *, is_monotonic: bool) -> Activation:
    """The paper's prior keeps to the theory, which does not cover SiLU. Nor is SiLU monotone."""
    if not is_auto(params["activation"]):
        return params["activation"]
    if is_papers(params):
        return "relu"
    return "softplus" if is_monotonic else "silu"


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


def monotone_signs(inputs: Inputs, params: Params) -> np.ndarray:
    """1, -1 or 0 for each of the table's columns."""
    given, columns = params["monotonic_cst"], inputs.encoding.columns
    signs = np.zeros(len(columns), object) if isinstance(given, Mapping | None) else np.array(given)
    for name, sign in given.items() if isinstance(given, Mapping) else ():
        if name not in inputs.names:
            raise InputError(f"monotonic_cst names {name!r}, which is no column of X.")
        signs[inputs.names.index(name)] = sign
    if signs.shape != (len(columns),) or not all(sign in (-1, 0, 1) for sign in signs.tolist()):
        raise InputError(
            f"monotonic_cst must give 1, -1 or 0 for each of the {len(columns)} columns, or map "
            f"their names to those, not {given!r}."
        )
    for column in (columns[j] for j in np.flatnonzero(signs)):
        if column.kind != "number":
            raise InputError(f"monotonic_cst is for numbers, and {column.name!r} holds none.")
    return signs.astype(int)


def _monotonic(inputs: Inputs, signs: np.ndarray, likelihood: Likelihood) -> Monotonic | None:
    if not signs.any():
        return None
    if len(moved_outputs(likelihood)) > 1 and likelihood.target == "label":
        raise InputError("monotonic_cst needs two classes, or ordered ones.")
    # The values, their ranks and their steps, but not the flags of their gaps.
    places = np.arange(len(inputs.owners))
    is_value = (places < len(inputs.encoding.plain)) | (places >= len(inputs.encoding.owners))
    others: list[int | None] = [0] * (likelihood.n_outputs - 1)
    if isinstance(likelihood, HeteroscedasticMixture | HeteroscedasticStudentT):
        others = [None]  # It is the noise's alone, and leaves the mean as it is.
    elif isinstance(likelihood, Hurdle):
        others[-1] = 1
    return Monotonic(signs[inputs.owners] * is_value, others)


def _always(inputs: Inputs, params: Params) -> list[int]:
    given = params["always_include"]
    names = [given] if isinstance(given, str | int) else list(given)
    columns = [inputs.position(name, "Each of always_include") for name in names]
    for column in (inputs.encoding.columns[j] for j in columns):
        if column.kind == "unused":
            raise InputError(f"always_include has {column.name!r}, which is left out of the fit.")
    return np.flatnonzero(np.isin(inputs.owners, columns)).tolist()


def model_for(
    inputs: Inputs,
    codes: np.ndarray,
    given: RowArguments,
    likelihood: Likelihood,
    params: Params,
    *,
    is_mirrored: bool = False,
) -> SparseBNN:
    """With `is_mirrored`, the model's y is minus the user's."""
    owners, n_rows = inputs.owners, len(codes)
    total_weight = len(repeated(np.arange(n_rows), given.sample_weight))
    signs, always = monotone_signs(inputs, params), _always(inputs, params)
    monotonic = _monotonic(inputs, -signs if is_mirrored else signs, likelihood)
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
        activation=activation_of(params, is_monotonic=bool(monotonic)),
        groups=None if given.groups is None else GroupEffects(given.groups.max(0) + 1),
        levels=LevelEffects.if_any(inputs.encoding.n_effects),
    )
    if (always or monotonic) and (
        is_papers(params) or method == "svi" or isinstance(slab, UniformSlab)
    ):
        raise InputError(
            "always_include and monotonic_cst need the default's chains. Leave out n_active, "
            "method='svi' and UniformSlab."
        )
    if is_papers(params):
        budget = checks.whole_number("n_active", params["n_active"])
        return model.varied(
            n_active=min(budget, model.n_coefficients) if is_auto(hidden) else budget
        )
    model = model.varied(
        n_active=None,
        active_share=0.5 if model.hidden else 1.0,
        slab=slab or GaussianSlab("learned", _depth(total_weight)),
        gates=InputGates(
            groups=owners.tolist(),
            always=always,
            likely=predictors_of(inputs, codes, always) if always else (),
        ),
        monotonic=monotonic,
        n_terms=_n_terms(total_weight, len(owners)) if model.hidden else 0,
    )
    if method == "svi" or (method == "auto" and isinstance(slab, UniformSlab)):
        # A guide's masks have one size, so it fits the model given the expected count.
        return model.varied(n_active=model.network.n_active, active_share=None)
    return model


def for_faint_signal(model: SparseBNN) -> SparseBNN:
    """It cannot inform more units or terms, and each would make it dearer to open a gate."""
    return model.varied(hidden=(4,), n_terms=min(model.n_terms, _FEWEST_TERMS))


def _depth(n_rows: int) -> float:
    """The faintest effect that a table can show falls with the root of its rows.

    In steps of a quarter, so that tables of about one length share their compiled code.
    """
    return max(round(2 * float(np.log(n_rows / _LONG_TABLE))) / 4, 0.0)


def _n_terms(n_rows: int, n_inputs: int) -> int:
    # A curve as rough as Brownian motion needs about √n terms. More columns share fewer.
    wanted = 1.3 * n_rows**0.5 / n_inputs**0.75
    affordable = min(_MOST_TERM_CELLS / (n_rows * n_inputs), _MOST_TERMS)
    return int(max(min(wanted, affordable), _FEWEST_TERMS))
