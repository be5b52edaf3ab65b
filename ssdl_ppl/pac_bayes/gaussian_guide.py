"""Gaussian guides of a linear classifier, whose risks and KL have closed forms.

The gradients are closed forms in NumPy too, because SciPy's L-BFGS calls them on folds of many
different sizes, each of which JAX would compile. `benchmarks/twins.py` measures it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from ssdl_ppl.distributions.normal_divergence import normal_kl

COVARIANCES = ("isotropic", "diagonal", "full")
LOSSES = ("hinge", "zero_one")


@dataclass(frozen=True)
class Rows:
    """A design, and labels that are ±1."""

    X: np.ndarray
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows(self.X[index], self.y[index])

    @cached_property
    def squares(self) -> np.ndarray:
        return self.X**2

    @cached_property
    def norms(self) -> np.ndarray:
        return np.linalg.norm(self.X, axis=1)


@dataclass(frozen=True)
class Gaussian:
    """N(mean, CCᵀ), where `scale` stands for C: a number, a diagonal or a lower triangle."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def round(cls, mean: np.ndarray, variance: float, covariance: str = "isotropic") -> Self:
        ones = [np.ones(()), np.ones(len(mean)), np.eye(len(mean))][COVARIANCES.index(covariance)]
        return cls(mean, np.asarray(math.sqrt(variance) * ones))

    @property
    def is_diagonal_entry(self) -> np.ndarray:
        full = self.scale.ndim == 2
        return np.eye(len(self.mean), dtype=bool) if full else np.ones(self.scale.shape, bool)

    @property
    def multiplicity(self) -> int:
        """How many entries of C each entry of `scale` stands for."""
        return 1 if self.scale.ndim else len(self.mean)

    @property
    def factor(self) -> np.ndarray:
        """C as a matrix."""
        return self.scale if self.scale.ndim == 2 else self.scale * np.eye(len(self.mean))

    def risk(self, rows: Rows, loss: str) -> float:
        """The mean loss on `rows`, averaged over θ."""
        return float(_expected(loss, rows.X @ self.mean, self.sds(rows), rows.y)[0].mean())

    def sds(self, rows: Rows) -> np.ndarray:
        """The sd of θ·x on each row."""
        if self.scale.ndim == 2:
            return np.linalg.norm(rows.X @ self.scale, axis=1)
        return np.sqrt(rows.squares @ self.scale**2) if self.scale.ndim else self.scale * rows.norms

    def risk_and_gradient(self, rows: Rows, loss: str) -> tuple[float, "Gaussian"]:
        sds = self.sds(rows)
        losses, by_mean, by_sd = _expected(loss, rows.X @ self.mean, sds, rows.y)
        row_weights = by_sd / np.maximum(sds, _TINY) / len(rows)
        if self.scale.ndim == 2:
            by_scale = np.tril((rows.X.T * row_weights) @ rows.X @ self.scale)
        else:
            by_scale = self.scale * (
                row_weights @ (rows.squares if self.scale.ndim else rows.norms**2)
            )
        return float(losses.mean()), Gaussian(by_mean @ rows.X / len(rows), np.asarray(by_scale))

    def kl(self, prior: "Gaussian") -> float:
        """To an isotropic prior."""
        is_full, ratio = self.scale.ndim == 2, self.scale / prior.scale
        variance, diagonal = ((ratio**2).sum(1), ratio.diagonal()) if is_full else (ratio**2, ratio)
        terms = normal_kl((self.mean - prior.mean) / prior.scale, variance, np.log(diagonal))
        return max(float(terms.sum()), 0.0)

    def kl_gradient(self, prior: "Gaussian") -> "Gaussian":
        on_diagonal = self.is_diagonal_entry
        by_scale = self.scale / prior.scale**2 - on_diagonal / np.where(on_diagonal, self.scale, 1)
        by_mean = (self.mean - prior.mean) / prior.scale**2
        return Gaussian(by_mean, np.asarray(self.multiplicity * by_scale))

    def moved(self, direction: "Gaussian", length: float) -> "Gaussian":
        scale = np.asarray(self.scale + length * direction.scale)
        return Gaussian(self.mean + length * direction.mean, scale)


_TINY = 1e-100


def _expected(
    loss: str, mean: np.ndarray, sd: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's loss under f ~ N(mean, sd²), and its derivatives in the mean and the sd."""
    sd, margin = np.maximum(sd, _TINY), y * mean
    z = ((loss == "hinge") - margin) / sd
    below, density = ndtr(z), np.exp(-(z.clip(-40, 40) ** 2) / 2) / math.sqrt(2 * math.pi)
    if loss == "hinge":
        return (1 - margin) * below + sd * density, -y * below, density
    # A row of zeros has f = 0, which predicts +1.
    is_zero = sd == _TINY
    density = density * ~is_zero / sd
    return np.where(is_zero, y < 0, below), -y * density, -z * density


@dataclass(frozen=True)
class Criterion:
    """J(q) = r(q) + KL(q ‖ prior) / λ, which is minus the ELBO over λ."""

    rows: Rows
    loss: str
    inverse_temperature: float
    prior: Gaussian

    def __call__(self, guide: Gaussian) -> tuple[float, Gaussian]:
        """Its value and gradient."""
        risk, gradient = guide.risk_and_gradient(self.rows, self.loss)
        weight = 1 / self.inverse_temperature
        value = risk + weight * guide.kl(self.prior)
        return value, gradient.moved(guide.kl_gradient(self.prior), weight)

    def start(self, covariance: str) -> Gaussian:
        """The prior, in this family."""
        return Gaussian.round(self.prior.mean, float(self.prior.scale) ** 2, covariance)

    def at(self, inverse_temperature: float) -> "Criterion":
        return replace(self, inverse_temperature=inverse_temperature)
