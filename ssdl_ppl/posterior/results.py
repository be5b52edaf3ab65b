"""What each fitter's posterior adds to `Posterior`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Delta

from ssdl_ppl._runtime.types import Array, Model, Record, Sites
from ssdl_ppl.posterior.diagnostics import Diagnostics
from ssdl_ppl.posterior.guide_draws import CustomGuideDraws, GuideDraws, MixtureDraws, StandIn
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.reports import HISTORY_COLUMNS, ELBOReport, EvidenceReport
from ssdl_ppl.posterior.stored_draws import LiveDraws, StoredDraws, pooled

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False, repr=False)
class VariationalPosterior(Posterior):
    """Any approximation that has an ELBO. A guide of your own opens from a file as one.

    Attributes
    ----------
    elbo, elbo_se : float
        The ELBO of the exact guide, on hard masks and all rows, and its Monte Carlo error.
    elbo_credit : float
        The part of `elbo` that comes from averaging the guide over relabellings of the hidden
        units, and from mixing components. That average changes no prediction, so draws and
        `inclusion_probability` keep a component's own labels, and can be read as one network.
    params : dict
        The guide's.
    history : DataFrame
        At each checkpoint of the run that was kept: `step`, `budget`, the mean `objective` since
        the last one, and the exact guide's `elbo` and `elbo_se` (NaN while the budget exceeds S).
    training : dict
        The settings that `fit_svi` ran with.
    """

    report: ELBOReport

    @property
    def kind(self) -> str:
        return "sampled"

    @property
    def elbo(self) -> float:
        return self.report.elbo

    @property
    def elbo_se(self) -> float:
        return self.report.elbo_se

    @property
    def elbo_credit(self) -> float:
        return self.report.credit

    @property
    def params(self) -> dict[str, Array]:
        return self.source.params

    @property
    def history(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.report.history, columns=HISTORY_COLUMNS).astype({"step": int})

    @property
    def training(self) -> Record:
        return self.report.training


@dataclass(eq=False, repr=False)
class OwnGuidePosterior(VariationalPosterior):
    """What `as_posterior` makes of your own `guide`."""

    source: CustomGuideDraws

    @property
    def label(self) -> str:
        return getattr(self.guide, "__name__", type(self.guide).__name__)

    @property
    def guide(self) -> Model:
        return self.source.guide


@dataclass(eq=False, repr=False)
class GuidePosterior(VariationalPosterior):
    """A fitted `SpikeSlabGuide`, from `fit_svi` or `as_posterior`.

    Attributes
    ----------
    guide : callable
        Ready for `numpyro.infer.Predictive(model, guide=guide, params=params)`.
    kl : float
        KL(q ‖ prior) of the networks' masks and slabs, in closed form and before `elbo_credit`.
    """

    source: GuideDraws | MixtureDraws

    @property
    def kind(self) -> str:
        return "variational"

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def guide(self) -> Model:
        return self.source.guide

    @property
    def kl(self) -> float:
        return self.source.kl


@dataclass(eq=False, repr=False)
class MixturePosterior(GuidePosterior):
    """A mixture of guides. Its `kl` is their weighted mean, which is at least the mixture's KL.

    Attributes
    ----------
    weights : array of shape (components,)
        The heaviest first. `history` and `params` are that component's, and `guide` draws from all.
    """

    source: MixtureDraws

    @property
    def kind(self) -> str:
        return "mixture"

    @property
    def weights(self) -> np.ndarray:
        return self.source.weights


@dataclass(eq=False, repr=False)
class RefinedPosterior(VariationalPosterior):
    """Draws of fitted guides that short chains of the exact kernel have moved.

    Its `elbo` is that of the draws before the moves. `params`, `kl` and `history` are the start's.

    Attributes
    ----------
    start : GuidePosterior
        The guide or the mixture.
    guide : callable
        For `numpyro.infer.Predictive`. It picks one of the moved draws.
    """

    source: StoredDraws
    start: GuidePosterior = None  # type: ignore[assignment]

    @property
    def kind(self) -> str:
        return "moved"

    @property
    def label(self) -> str:
        return f"refined {self.start.label}"

    @property
    def params(self) -> dict[str, Array]:
        return self.start.params

    @property
    def kl(self) -> float:
        return self.start.kl

    @property
    def guide(self) -> Model:
        draws = pooled(self.source.draws)

        def pick(*args: object, **kwargs: object) -> None:
            chosen = jax.random.choice(numpyro.prng_key(), len(next(iter(draws.values()))))
            for name, values in draws.items():
                numpyro.sample(name, Delta(jnp.asarray(values)[chosen], event_dim=values.ndim - 1))

        return StandIn(self.start.source.components[0].guide, pick)


@dataclass(eq=False, repr=False)
class SampledPosterior(Posterior):
    """Draws that a sampler has stored.

    Attributes
    ----------
    draws, sample_stats : dict of arrays with leading axes (chain, draw)
    pooled : dict of arrays
        The draws of all chains on one axis.
    """

    source: StoredDraws

    @property
    def draws(self) -> Sites:
        return self.source.draws

    @property
    def sample_stats(self) -> Sites:
        return self.source.sample_stats

    @property
    def pooled(self) -> Sites:
        return pooled(self.draws)


@dataclass(eq=False, repr=False)
class MCMCPosterior(SampledPosterior):
    """The result of `fit_mcmc`.

    Attributes
    ----------
    diagnostics : Diagnostics
    """

    report: Diagnostics

    @property
    def kind(self) -> str:
        return "gated" if isinstance(self.source, LiveDraws) else "mcmc"

    @property
    def label(self) -> str:
        return "mcmc"

    @property
    def diagnostics(self) -> Diagnostics:
        return self.report


@dataclass(eq=False, repr=False)
class SMCPosterior(SampledPosterior):
    """The result of `fit_smc`, whose independent runs take the place of chains.

    Attributes
    ----------
    log_evidence, log_evidence_se : float
        log Z_α, and its standard error. Less a guide's ELBO, it is KL(guide ‖ posterior).
    run_log_evidence : array of shape (runs,)
        Each run's estimate.
    """

    report: EvidenceReport

    @property
    def kind(self) -> str:
        return "smc"

    @property
    def log_evidence(self) -> float:
        return self.report.log_evidence

    @property
    def log_evidence_se(self) -> float:
        return self.report.log_evidence_se

    @property
    def run_log_evidence(self) -> np.ndarray:
        return self.report.run_log_evidence
