"""A loss in a likelihood's place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.likelihoods.base import Likelihood

type Loss = Callable[[Array, Array], jax.Array]
"""Each row's loss, from the outputs and the targets."""


def _margin(f: Array, y: Array) -> jax.Array:
    return jnp.where(y > 0, f, -f)


def _zero_one(f: Array, y: Array) -> jax.Array:
    """The exact loss, with a sigmoid's gradient in place of its own, which is 0."""
    smooth = jax.nn.sigmoid(-2 * _margin(f, y))
    return jnp.not_equal(f >= 0, y > 0) + (smooth - jax.lax.stop_gradient(smooth))


_LABEL_LOSSES: dict[str, Loss] = {
    "zero_one": _zero_one,
    "hinge": lambda f, y: jax.nn.relu(1 - _margin(f, y)),
    "logistic": lambda f, y: jax.nn.softplus(-_margin(f, y)),
}
_LOSSES = _LABEL_LOSSES | {
    "squared": lambda f, y: (y - f) ** 2,
    "absolute": lambda f, y: jnp.abs(y - f),
}
_DEGREES: dict[str | Loss, int] = {"squared": 2, "absolute": 1}


@traced("inverse_temperature")
@dataclass(frozen=True)
class Gibbs(Likelihood):
    """Weighs a network by exp(-λ × its mean loss over the rows). It has no predictive density.

    The site `y` is a `factor`, which the model's `likelihood_power` multiplies as well.

    Parameters
    ----------
    loss : str or callable
        "zero_one", "hinge" or "logistic" for two classes, coded 0 and 1 or -1 and 1; "squared" or
        "absolute"; or a JAX function of `(f, y)` that gives each row's loss.
    inverse_temperature : float
        λ. It multiplies a mean, so it usually grows with the number of rows.

    Examples
    --------
    >>> hinge = Gibbs("hinge", inverse_temperature=10)
    >>> hinge.row_scores(np.array([0.5, 0.5]), {}, np.array([1, 0]), n_rows=2).tolist()
    [-2.5, -7.5]
    """

    loss: str | Loss
    inverse_temperature: float
    has_density = False

    def __post_init__(self) -> None:
        if not callable(self.loss):
            checks.one_of("loss", self.loss, _LOSSES)
        lam = checks.positive_number("inverse_temperature", self.inverse_temperature)
        vars(self)["inverse_temperature"] = lam

    @property
    def target(self) -> str:
        return "label" if self.loss in _LABEL_LOSSES else "real"

    def rescaled(self, scale: float) -> Self:
        factor = scale ** _DEGREES.get(self.loss, 0)
        return replace(self, inverse_temperature=self.inverse_temperature * factor)

    def check_targets(self, y: np.ndarray) -> None:
        if self.target == "label":
            self._refuse(y, np.isin(y, (min(y.min(), 0) and -1, 1)), "0 and 1, or -1 and 1")

    def row_scores(
        self, f: Array, latents: Mapping[str, Array], y: Array, n_rows: Scalar
    ) -> jax.Array:
        loss = self.loss if callable(self.loss) else _LOSSES[self.loss]
        return -self.inverse_temperature / n_rows * loss(f, y)

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return (f >= 0).astype(int) if self.target == "label" else f

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        """A point mass at the prediction, since a loss defines no law of y."""
        return dist.Delta(self.point_prediction(f, jnp), validate_args=False)

    def observe(
        self, f: jax.Array, latents: Mapping[str, jax.Array], y: Array | None, n_rows: Scalar
    ) -> None:
        if y is not None:
            numpyro.factor("y", self.row_scores(f, latents, y, n_rows))
