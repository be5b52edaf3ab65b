"""The certificate of a sparse network, whose risk is measured on draws."""

from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from ssdl_ppl import theory
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Advance, Array
from ssdl_ppl.distributions.normal_divergence import normal_kl, normal_log_ratio
from ssdl_ppl.guides.families.moments import MomentsFamily
from ssdl_ppl.guides.spike_slab import SpikeSlabGuide
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.pac_bayes.certificate import LOG_PRIOR, PRIOR_WIDTHS, Bound
from ssdl_ppl.pac_bayes.losses import CertifiedLoss, ClippedSquaredLoss
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.predictive import MemberDraws, Mixture
from ssdl_ppl.svi.as_posterior import as_posterior

_GUIDE_SHARE, _STORED_DRAWS_SHARE, _SAMPLED_RISK_SHARE = 0.45, 0.45, 0.1
"""The shares of δ of the three statements. The bound needs their sum to be at most 1."""
_N_DRAWS = 100_000
"""Draws that estimate the risk. More tighten the bound, and take longer."""
_ROWS_PER_DRAW = 4
"""More make that estimate less noisy, but the bound counts only the draws."""
_BLOCK = 1000
"""Draws held in memory at once."""
_N_STEPS, _BATCH_SIZE = 1500, 128
"""Of Adam, for each prior. More may tighten the bound, which holds for any guide."""


@traced("X", "y", "loss")
@dataclass(frozen=True)
class _Task:
    """The live part of one network, and the rows of the bound in its units."""

    architecture: Architecture
    likelihood: Likelihood
    X: Array
    y: Array
    loss: CertifiedLoss

    def losses(self, theta: np.ndarray, rows: np.ndarray | slice) -> Array:
        """Of each draw on its rows."""
        f = self.architecture.forward(theta, self.X[rows], np)
        return self.loss.exact(self.likelihood, f, self.y[rows])

    def smooth_loss(self, theta: jax.Array, rows: jax.Array) -> Array:
        """The surrogate that trains the guide. It does not enter the bound."""
        f = self.architecture.forward(theta, self.X[rows])
        return self.loss.surrogate(self.likelihood, f, self.y[rows])


@dataclass(frozen=True)
class _Guide:
    """Independent Gaussians, and their prior. An inactive coefficient has 0 for everything."""

    centre: np.ndarray
    width: np.ndarray
    shift: np.ndarray
    """From the prior's mean, in its sds."""
    log_ratio: np.ndarray
    """Of the guide's sd to the prior's."""

    @property
    def mean(self) -> np.ndarray:
        return self.centre + self.width * self.shift

    @property
    def sd(self) -> np.ndarray:
        return self.width * np.exp(self.log_ratio)

    @property
    def kl(self) -> float:
        return max(float(_kl(self.shift, self.log_ratio, np)), 0.0)

    def risk(self, task: _Task, n_draws: int, rng: np.random.Generator, advance: Advance) -> float:
        """A mean of independent terms in [0, 1]: each is a fresh draw on a few random rows."""
        active, block, total = np.flatnonzero(self.width), _BLOCK, 0.0
        theta = np.zeros((block, len(self.width)))
        n_blocks = -(-n_draws // block)
        for _ in range(n_blocks):
            theta[:, active] = rng.normal(self.mean[active], self.sd[active], (block, len(active)))
            rows = rng.integers(len(task.y), size=(block, _ROWS_PER_DRAW))
            total += float(task.losses(theta, rows).mean(1).sum())
            advance(block / _N_DRAWS)
        return min(total / (n_blocks * block), 1.0)

    def log_density_ratio(self, theta: np.ndarray) -> np.ndarray:
        """log guide - log prior of each draw."""
        active = self.width > 0
        in_prior = (theta - self.centre)[:, active] / self.width[active]
        in_guide = (theta - self.mean)[:, active] / self.sd[active]
        return np.sum(normal_log_ratio(in_prior, in_guide, self.log_ratio[active]), axis=1)


def _kl(shift: Array, log_ratio: Array, xp: ModuleType) -> Array:
    return normal_kl(shift, xp.exp(2 * log_ratio), log_ratio).sum()


def certify_network(
    first: Posterior,
    X: np.ndarray,
    y: np.ndarray,
    loss: CertifiedLoss,
    delta: float,
    rng: np.random.Generator,
    show: bool | None,
) -> tuple[Bound, Posterior, Mixture]:
    """Refit the guide `first` to rows that it has not seen, on its likeliest mask.

    Prior and guide share that one mask, which thus adds nothing to the KL. The bound holds for
    the new guide and for the stored draws from it, which are returned with it.
    """
    source, model = first.source, first.model
    assert isinstance(source, GuideDraws)
    assert isinstance(model, SparseBNN)
    (family,) = source.factorised.families
    assert isinstance(family, MomentsFamily)
    params = family.on_likeliest_mask(source.params)
    mask = params["mask_score"] > 0
    architecture, kept, columns = model.architecture.pruned(mask)
    task = _Task(architecture, model.likelihood, X[:, columns], y, loss)
    factors, scales = source.slab_factors(), model.network.fixed_multipliers()
    mean, sd = scales * np.array(factors.mean), scales * np.array(factors.sd)
    n_draws = _N_DRAWS

    def bound_of(risk: float, kl: float, delta: float) -> float:
        return theory.kl_bound(risk, kl, len(y), delta, log_prior=LOG_PRIOR)

    with progress_bar("Certifying", 1 + len(PRIOR_WIDTHS) / 5, show=show) as advance:
        guides = [
            _trained(task, (mask * mean)[kept], w * (mask * sd)[kept], rng) for w in PRIOR_WIDTHS
        ]
        risks = [guide.risk(task, n_draws // 5, rng, advance) for guide in guides]
        best = np.argmin([bound_of(r, g.kl, delta) for r, g in zip(risks, guides, strict=True)])
        # Fresh draws, because those that chose the guide understate its risk.
        guide, risk = guides[best], guides[best].risk(task, n_draws, rng, advance)
    most_risk = theory.sampled_risk_bound(risk, n_draws, _SAMPLED_RISK_SHARE * delta)

    mean[kept], sd[kept] = guide.mean, np.where(mask[kept], guide.sd, sd[kept])
    model = model.varied(slab=GaussianSlab(model.slab.layer_scales or model.slab.width))
    params["slab_loc"], params["slab_spread"] = model.slab.params_for(mean / scales, sd / scales)
    known = (y >= 0) | isinstance(loss, ClippedSquaredLoss)
    targets = y[known] if model.likelihood.target == "real" else y[known].round().astype(int)
    posterior = as_posterior(model, SpikeSlabGuide(model), params, X[known], targets)
    mixture = Mixture.of([posterior], int(rng.integers(2**31)))
    stored = _stored_terms(mixture.members[0], task, guide)
    bounds = (
        bound_of(most_risk, guide.kl, _GUIDE_SHARE * delta),
        bound_of(*stored, _STORED_DRAWS_SHARE * delta),
    )
    return Bound(max(bounds), risk, guide.kl), posterior, mixture


def _stored_terms(draws: MemberDraws, task: _Task, guide: _Guide) -> tuple[float, float]:
    """The risk and the KL's stand-in for the finitely many draws that `predict` uses.

    For independent draws θ_j, the mean of (prior / guide)(θ_j) exp(n kl(r_j ‖ R_j)) has expectation
    at most 2√n. Markov's and Jensen's inequalities then give Maurer's bound for their mean risk,
    with their mean log density ratio for the KL.
    """
    risk = np.mean([task.losses(theta, slice(None)).mean() for theta in draws.coefficients])
    return float(risk), max(float(guide.log_density_ratio(draws.coefficients).mean()), 0.0)


def _trained(
    task: _Task, centre: np.ndarray, width: np.ndarray, rng: np.random.Generator
) -> _Guide:
    found = _descend(task, centre, width, rng.integers(2**31))
    shift, log_ratio = (np.nan_to_num(np.asarray(x, float)) * (width > 0) for x in found)
    return _Guide(centre, width, shift, log_ratio)


type _Free = tuple[jax.Array, jax.Array]
"""A guide's `shift` and `log_ratio`."""
type _Carry = tuple[_Free, optax.OptState]


@jit_loop
def _descend(task: _Task, centre: jax.Array, width: jax.Array, seed: int) -> _Free:
    """Minimise an approximation of the bound, with the smooth loss for the risk."""
    n_rows = len(task.y)
    # The bound is about risk + √(2 risk (KL + c) / n), with c near 10.
    risk = task.smooth_loss(centre, jnp.arange(n_rows)) + 1 / n_rows

    def objective(free: _Free, key: jax.Array) -> jax.Array:
        (shift, log_ratio), (row_key, draw_key) = free, jax.random.split(key)
        normal = jax.random.normal(draw_key, centre.shape)
        theta = centre + width * (shift + jnp.exp(log_ratio) * normal)
        rows = jax.random.randint(row_key, (_BATCH_SIZE,), 0, n_rows)
        slack = (_kl(shift, log_ratio, jnp) + 10) / n_rows
        return task.smooth_loss(theta, rows) + jnp.sqrt(2 * risk * slack) + slack

    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, _N_STEPS))

    def step(carry: _Carry, key: jax.Array) -> tuple[_Carry, None]:
        updates, state = optimizer.update(jax.grad(objective)(carry[0], key), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    free = (jnp.zeros_like(centre), jnp.zeros_like(centre))
    keys = jax.random.split(jax.random.key(seed), _N_STEPS)
    return lax.scan(step, (free, optimizer.init(free)), keys)[0][0]
