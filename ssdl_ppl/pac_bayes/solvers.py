"""Minimising the variational criterion of a linear classifier."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from ssdl_ppl.pac_bayes.gaussian_guide import Criterion, Gaussian

SOLVERS = ("lbfgs", "projected", "stochastic")

_N_CALLBACKS = 200
"""At most this many steps go to the callback, which may cost a pass over all rows."""
_BATCH_SIZE = 64
"""Rows in a stochastic step. More are slower and less noisy; the guarantee is the same."""


type Callback = Callable[[Gaussian], object]


def quasi_newton(
    criterion: Criterion,
    start: Gaussian,
    callback: Callback = lambda guide: None,
    tolerance: float = 1e-10,
) -> Gaussian:
    """L-BFGS to a local minimum, which for the hinge loss is the global one."""
    size, unit = len(start.mean), float(criterion.prior.scale)
    on_diagonal = start.is_diagonal_entry
    # In these units, with the diagonal in logs, the entries are on similar scales.
    rescaling = start.multiplicity**-0.5

    def guide_at(free: np.ndarray) -> Gaussian:
        entries = free[size:].reshape(start.scale.shape)
        scale = np.where(on_diagonal, np.exp((rescaling * entries).clip(-30, 30)), entries)
        return Gaussian(unit * free[:size], np.asarray(unit * scale))

    def objective(free: np.ndarray) -> tuple[float, np.ndarray]:
        guide = guide_at(free)
        value, gradient = criterion(guide)
        by_scale = gradient.scale * np.where(on_diagonal, rescaling * guide.scale, unit)
        lam = criterion.inverse_temperature
        return lam * value, lam * np.append(unit * gradient.mean, by_scale)

    relative = start.scale / unit
    entries = np.where(
        on_diagonal, np.log(np.where(on_diagonal, relative, 1)) / rescaling, relative
    )
    found = minimize(
        objective,
        np.append(start.mean / unit, entries),
        jac=True,
        method="L-BFGS-B",
        callback=lambda free: callback(guide_at(free)),
        options={"ftol": tolerance, "maxiter": 2000},
    )
    return guide_at(found.x)


class FeasibleSet:
    """A convex set that provably holds the hinge criterion's minimum, and a bound on its slope.

    The risk grows with the spread, so no sd exceeds the prior's. The KL cannot exceed λ times the
    criterion at the prior, which bounds the mean. And the risk's slope in a diagonal entry is at
    most mean ‖x‖ / √(2π), which the KL's matches at `least_sd`.
    """

    def __init__(self, criterion: Criterion, start: Gaussian, *, stochastic: bool) -> None:
        lam, sd, norms = criterion.inverse_temperature, criterion.prior.scale, criterion.rows.norms
        self.centre, self.on_diagonal, self.most_sd = start.mean, start.is_diagonal_entry, float(sd)
        self.radius = self.most_sd * math.sqrt(2 * lam * criterion(start)[0])
        self.off_radius = self.most_sd * math.sqrt(len(start.mean)) * (start.scale.ndim == 2)
        most_slope = lam * norms.mean() / math.sqrt(2 * math.pi) / start.multiplicity
        self.least_sd = 2 / (most_slope + math.sqrt(most_slope**2 + 4 / self.most_sd**2))

        # A random row's gradient is bounded in mean square.
        size = math.sqrt((norms**2).mean()) if stochastic else norms.mean()
        root_count = math.sqrt(self.on_diagonal.sum())
        steepest = start.multiplicity * root_count / self.least_sd + self.off_radius / sd**2
        self.lipschitz = math.hypot(
            size + self.radius / (lam * sd**2), size / math.sqrt(2 * math.pi) + steepest / lam
        )
        # From the start to any guide in the set.
        self.most_distance = math.hypot(
            self.radius, root_count * (sd - self.least_sd), self.off_radius
        )

    def project(self, guide: Gaussian) -> Gaussian:
        def within(values: np.ndarray, radius: float) -> np.ndarray:
            return values * min(1.0, radius / (float(np.linalg.norm(values)) + 1e-300))

        off = within(guide.scale * ~self.on_diagonal, self.off_radius)
        scale = np.where(self.on_diagonal, guide.scale.clip(self.least_sd, self.most_sd), off)
        return Gaussian(self.centre + within(guide.mean - self.centre, self.radius), scale)


def projected_gradient(
    criterion: Criterion,
    start: Gaussian,
    n_steps: int,
    callback: Callback,
    rng: np.random.Generator | None = None,
) -> tuple[Gaussian, float]:
    """The guide after `n_steps` from the prior, and the most that J can be above its minimum.

    That guarantee is known before the first step. With `rng` the steps take random batches, the
    guide is their average, and the guarantee holds in expectation.
    """
    region = FeasibleSet(criterion, start, stochastic=rng is not None)
    length = region.most_distance / (region.lipschitz * math.sqrt(n_steps + 1))
    guide, kept, least = start, start, math.inf
    for step in range(n_steps + 1):
        if rng is None:
            value, gradient = criterion(guide)
            kept, least = (guide, value) if value < least else (kept, least)
        else:
            batch = criterion.rows[rng.integers(len(criterion.rows), size=_BATCH_SIZE)]
            gradient = replace(criterion, rows=batch)(guide)[1]
            kept = kept.moved(guide.moved(kept, -1), 1 / (step + 1))
        guide = region.project(guide.moved(gradient, -length))
        if step and (n_steps - step) % -(-n_steps // _N_CALLBACKS) == 0:
            callback(kept)
    return kept, region.lipschitz * region.most_distance / math.sqrt(n_steps + 1)
