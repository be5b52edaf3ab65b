"""The posterior that a fitted guide stands for."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ssdl_ppl._runtime.types import Model, Sites
from ssdl_ppl.errors import DivergenceError
from ssdl_ppl.guides.exact_law import FittedLaw
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.io.storage import Record
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.svi.as_posterior import OwnGuidePosterior
from ssdl_ppl.svi.elbo import Estimate, exact_elbo

if TYPE_CHECKING:
    import pandas as pd

HISTORY_COLUMNS = ("step", "budget", "objective", "elbo", "elbo_se")


class VariationalPosterior(Posterior):
    """A fitted `SpikeSlabGuide`.

    Attributes
    ----------
    elbo, elbo_se : float
        The ELBO of the exact guide, on hard masks and all rows, and its Monte Carlo error.
    kl : float
        KL(q ‖ prior) of the networks' masks and slabs, in closed form.
    guide, params
        Ready for `numpyro.infer.Predictive(model, guide=guide, params=params)`.
    history : DataFrame
        At each checkpoint of the run that was kept: `step`, `budget`, the mean `objective` since
        the last one, and the exact guide's `elbo` and `elbo_se` (NaN while the budget exceeds S).
    """

    kind = "variational"

    def __init__(
        self,
        setting: FitContext,
        structure: Structure,
        guide: SpikeSlabGuide,
        params: Mapping[str, Any],
        elbo: Estimate,
        *,
        history: np.ndarray | None = None,
        training: Record | None = None,
        seed: int | None = None,
        seconds: float = math.nan,
    ) -> None:
        super().__init__(setting, structure, seed, seconds)
        self.guide, self.factorised = guide, guide.build(structure)
        self.params = jax.tree.map(np.asarray, dict(params))
        self.elbo, self.elbo_se = elbo
        self.training = training or {}
        self._history = np.empty((0, len(HISTORY_COLUMNS))) if history is None else history

    def __repr__(self) -> str:
        return f"VariationalPosterior({self.guide}, elbo={self.elbo:.2f} ± {self.elbo_se:.2f})"

    @property
    def label(self) -> str:
        return f"{self.guide.mask}/{self.guide.covariance}"

    @cached_property
    def laws(self) -> list[FittedLaw]:
        return self.factorised.fitted_laws(self.params)

    @property
    def kl(self) -> float:
        return sum(law.kl for law in self.laws)

    @cached_property
    def inclusion_probability(self) -> np.ndarray:
        """Each coefficient's exact probability of being active, of shape (T,)."""
        return np.concatenate([law.inclusion for law in self.laws])

    @property
    def history(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._history, columns=HISTORY_COLUMNS).astype({"step": int})

    def convergence_problem(self) -> str | None:
        """Compare the final ELBO with the best of those measured in the first four fifths."""
        if not len(self._history):
            return None
        step, budget, _, elbo, se = self._history.T
        early = np.flatnonzero((step <= 0.8 * step[-1]) & np.isfinite(elbo))
        # A very short run can look level because it has not yet left its starting plateau.
        if not len(early) or step[-1] < 300:
            return f"The ELBO cannot have settled in {step[-1]:.0f} steps. Raise n_steps."
        best = early[np.argmax(elbo[early])]
        # The falling learning rate alone gains a little, by stilling the parameters. A short run
        # has little time to move, so there a smaller rise already shows a steep slope.
        brevity = min(math.sqrt(step[-1] / 6000), 1)
        noise = 3 * math.hypot(se[best], se[-1])
        allowed = brevity * (1 + 0.04 * self.setting.x_shape[0] + 0.1 * budget[-1]) + noise
        if elbo[-1] - elbo[best] <= allowed:
            return None
        return (
            f"The ELBO has not settled: it rose by {elbo[-1] - elbo[best]:.1f} nats in the last "
            f"fifth of {step[-1]:.0f} steps, and {allowed:.1f} would pass. Raise n_steps, or "
            "standardise X and y."
        )

    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        sites = {}
        for network, law in zip(self.structure.networks, self.laws, strict=True):
            active, shape = law.draw(rng, n_draws), (n_draws, network.n_coefficients)
            sites[network.site("mask")] = active.over(np.zeros(shape, np.int32), 1)
            inactive = network.slab.draw(rng, shape) if whole_slab else np.zeros(shape)
            sites[network.site("slab")] = active.over(inactive)
        return sites | self._draw_latents(rng, n_draws)

    def _draw_latents(self, rng: np.random.Generator, n_draws: int) -> Sites:
        sites, normals = {}, self.factorised.latent_normals(self.params, rng, n_draws)
        for (factor, own), normal in zip(
            self.factorised.by_latent(self.params), normals, strict=True
        ):
            sites[factor.latent.name] = np.asarray(factor.value(own, normal), float)
        return sites

    def _draw_masks(self, rng: np.random.Generator, n_draws: int) -> Sites:
        masks = {
            network.site("mask"): law.draw(rng, n_draws).over(
                np.zeros((n_draws, network.n_coefficients), bool), True
            )
            for network, law in zip(self.structure.networks, self.laws, strict=True)
        }
        has_gates = any(network.gates for network in self.structure.networks)
        return masks | self._draw_latents(rng, n_draws) if has_gates else masks

    def _point_estimates(self) -> dict[str, Any]:
        return self.params

    def to_record(self) -> Record:
        return self._shared_record() | {
            "guide": {"mask": self.guide.mask, "covariance": self.guide.covariance},
            "params": self.params,
            "elbo": [self.elbo, self.elbo_se],
            "history": self._history,
            "training": self.training,
        }

    @classmethod
    def from_record(cls, record: Record, model: Model | None) -> "VariationalPosterior":
        setting = FitContext.from_record(record["setting"], model)
        guide = SpikeSlabGuide(setting.model, **record["guide"])
        structure = setting.blank_problem().structure()
        guide.build(structure).check_params(record["params"])
        extras = {name: record[name] for name in ("history", "training", "seed", "seconds")}
        return cls(setting, structure, guide, record["params"], Estimate(*record["elbo"]), **extras)


def as_posterior(
    model: Model,
    guide: Callable[..., Any],
    params: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    seed: int = 0,
    model_kwargs: Mapping[str, Any] | None = None,
) -> VariationalPosterior | OwnGuidePosterior:
    """Turn the result of stock `SVI` into a posterior, and measure its ELBO on (X, y).

    Parameters
    ----------
    model : callable
        A `SparseBNN`, or a NumPyro model that calls `sparse_network`.
    guide : callable
        A `SpikeSlabGuide` or your own. Yours must draw exactly S active coefficients. It may leave
        out the mask when S = T, as `AutoNormal` on `handlers.block(..., hide=["mask"])` does.
    params : dict
        `SVIRunResult.params`.
    X, y : arrays
        The training data.
    """
    problem = Problem.observed(model, X, y, model_kwargs)
    structure, rng = problem.structure(), np.random.default_rng(seed)
    posterior: VariationalPosterior | OwnGuidePosterior
    if isinstance(guide, SpikeSlabGuide):
        guide = guide.for_model(model)
        factorised = guide.build(structure)
        factorised.check_params(params)
        elbo = exact_elbo(problem, factorised, params, rng)
        posterior = VariationalPosterior(FitContext.of(problem), structure, guide, params, elbo)
    else:
        posterior = OwnGuidePosterior(problem, structure, guide, params, rng)
    if not math.isfinite(posterior.elbo):
        raise DivergenceError(
            "The guide's ELBO is not finite: its fit diverged, or it draws outside the prior's "
            "support. Try a smaller learning rate, and standardise the data."
        )
    return posterior
