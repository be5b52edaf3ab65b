"""The certificate of a sparse network, whose risk is measured on draws."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from ssdl_ppl import theory
from ssdl_ppl._runtime.compiling import jit_loop
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.likelihoods import Likelihood
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.slabs.gaussian import GaussianSlab
from ssdl_ppl.pac_bayes.certificate import LOG_PRIOR, WIDTHS
from ssdl_ppl.posterior.predictive import MemberDraws
from ssdl_ppl.svi.as_posterior import as_posterior
from ssdl_ppl.tables import labels

_SHARES_OF_DELTA = {"guide": 0.45, "stored_draws": 0.45, "sampled_risk": 0.1}
_N_DRAWS, _ROWS_PER_DRAW, _BLOCK = 100_000, 4, 1000
_N_STEPS, _BATCH_SIZE = 1500, 128


@traced("X", "y", "limits")
@dataclass(frozen=True)
class _Task:
    """The live part of one network, and the rows of the bound in its units."""

    architecture: Architecture
    likelihood: Likelihood
    X: Any
    y: Any
    """For a class that the prior's rows lacked it is -1, which is always an error."""
    limits: Any

    def losses(self, theta: np.ndarray, rows: Any) -> np.ndarray:
        """The certified loss, in [0, 1], of each draw on its rows."""
        f = self.architecture.forward(theta, self.X[rows], np)
        predicted = self.likelihood.point_prediction(f, np)
        if self.limits is None:
            return predicted != self.y[rows]
        return self._squared_error(predicted, self.y[rows], np).clip(max=1)

    def smooth_loss(self, theta: jax.Array, rows: jax.Array) -> jax.Array:
        """A stand-in with a gradient. It only shapes the guide."""
        f, y = self.architecture.forward(theta, self.X[rows]), self.y[rows]
        if self.limits is not None:
            return self._squared_error(self.likelihood.point_prediction(f, jnp), y, jnp).mean()
        logits = f if f.ndim == 2 else jnp.stack([jnp.zeros_like(f), f], axis=1)
        chances = jax.nn.softmax(3 * logits) * jax.nn.one_hot(y, logits.shape[1])
        return 1 - chances.sum(1).mean()

    def _squared_error(self, predicted: Any, y: Any, xp: Any) -> Any:
        low, high = self.limits
        return ((xp.clip(predicted, low, high) - y) / (high - low)) ** 2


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
        active, total = np.flatnonzero(self.width), 0.0
        theta = np.zeros((_BLOCK, len(self.width)))
        for _ in range(n_draws // _BLOCK):
            theta[:, active] = rng.normal(self.mean[active], self.sd[active], (_BLOCK, len(active)))
            rows = rng.integers(len(task.y), size=(_BLOCK, _ROWS_PER_DRAW))
            total += task.losses(theta, rows).mean(1).sum()
            advance(_BLOCK / _N_DRAWS)
        return min(total / n_draws, 1.0)

    def log_density_ratio(self, theta: np.ndarray) -> np.ndarray:
        """log guide - log prior of each draw."""
        active = self.width > 0
        in_prior = (theta - self.centre)[:, active] / self.width[active]
        in_guide = (theta - self.mean)[:, active] / self.sd[active]
        return (in_prior**2 - in_guide**2).sum(1) / 2 - self.log_ratio.sum()


def _kl(shift: Any, log_ratio: Any, xp: Any) -> Any:
    return (shift**2 + xp.expm1(2 * log_ratio) - 2 * log_ratio).sum() / 2


def certify_network(
    estimator: Any,
    X: Any,
    y: np.ndarray,
    delta: float,
    rng: np.random.Generator,
    y_range: tuple[float, float] | None,
) -> tuple[float, float, float]:
    """Refit the estimator's one guide to new rows, on its likeliest mask.

    Prior and guide share that one mask, which thus adds nothing to the KL. Returns the bound, the
    empirical risk and the KL.
    """
    (first,) = estimator.posteriors_
    (family,), model, X = first.source.factorised.families, first.model, estimator._standardised(X)
    params = family.on_likeliest_mask(first.params)
    mask = params["mask_score"] > 0
    architecture, kept, columns = model.architecture.pruned(mask)
    if y_range is None:
        y, limits = labels.class_numbers(estimator.classes_, y, len(y)), None
    else:
        y, limits = (estimator._y_scaling.apply(np.array(x, float)) for x in (y, y_range))
    task = _Task(architecture, model.likelihood, X[:, columns], y, limits)
    mean, sd = first.source.slab_factors().mean.copy(), first.source.slab_factors().sd.copy()
    deltas = {name: share * delta for name, share in _SHARES_OF_DELTA.items()}

    def bound_of(risk: float, kl: float, delta: float) -> float:
        return theory.kl_bound(risk, kl, len(y), delta, log_prior=LOG_PRIOR)

    with progress_bar("Certifying", 1 + len(WIDTHS) / 5, show=estimator._show) as advance:
        guides = [_trained(task, (mask * mean)[kept], w * (mask * sd)[kept], rng) for w in WIDTHS]
        risks = [guide.risk(task, _N_DRAWS // 5, rng, advance) for guide in guides]
        best = np.argmin([bound_of(r, g.kl, delta) for r, g in zip(risks, guides, strict=True)])
        # Fresh draws, because those that chose the guide flatter it.
        guide, risk = guides[best], guides[best].risk(task, _N_DRAWS, rng, advance)
    most_risk = theory.sampled_risk_bound(risk, _N_DRAWS, deltas["sampled_risk"])

    mean[kept], sd[kept] = guide.mean, np.where(mask[kept], guide.sd, sd[kept])
    model = replace(model, slab=GaussianSlab(model.slab.sd))
    params["slab_loc"], params["slab_spread"] = model.slab.params_for(mean, sd)
    known = (y >= 0) | (y_range is not None)
    targets = y[known] if model.likelihood.target == "real" else y[known].round().astype(int)
    posterior = as_posterior(model, type(first.guide)(model), params, X[known], targets)
    estimator._keep_certified(posterior, int(rng.integers(2**31)), y_range)
    stored = _stored_terms(estimator._mixture.members[0], task, guide)
    bounds = (
        bound_of(most_risk, guide.kl, deltas["guide"]),
        bound_of(*stored, deltas["stored_draws"]),
    )
    return max(bounds), risk, guide.kl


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


@jit_loop
def _descend(task: _Task, centre: Any, width: Any, seed: Any) -> tuple[jax.Array, jax.Array]:
    """Minimise the smooth loss plus the KL at its price in the bound."""
    n_rows = len(task.y)
    # The bound is about risk + √(2 risk (KL + c) / n), with c near 10.
    risk = task.smooth_loss(centre, jnp.arange(n_rows)) + 1 / n_rows

    def objective(free: tuple[jax.Array, jax.Array], key: jax.Array) -> jax.Array:
        (shift, log_ratio), (row_key, draw_key) = free, jax.random.split(key)
        normal = jax.random.normal(draw_key, centre.shape)
        theta = centre + width * (shift + jnp.exp(log_ratio) * normal)
        rows = jax.random.randint(row_key, (_BATCH_SIZE,), 0, n_rows)
        slack = (_kl(shift, log_ratio, jnp) + 10) / n_rows
        return task.smooth_loss(theta, rows) + jnp.sqrt(2 * risk * slack) + slack

    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, _N_STEPS))

    def step(carry: tuple[Any, Any], key: jax.Array) -> tuple[tuple[Any, Any], None]:
        updates, state = optimizer.update(jax.grad(objective)(carry[0], key), carry[1])
        return (optax.apply_updates(carry[0], updates), state), None

    free = (jnp.zeros_like(centre), jnp.zeros_like(centre))
    keys = jax.random.split(jax.random.key(seed), _N_STEPS)
    return lax.scan(step, (free, optimizer.init(free)), keys)[0][0]
