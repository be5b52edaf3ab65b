"""Class labels, from logits."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl.errors import InputError
from ssdl_ppl.likelihoods.base import Likelihood
from ssdl_ppl.likelihoods.heteroscedastic import scale_factor


@traced()
@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """y is 1 with probability sigmoid(f), and otherwise 0.

    Examples
    --------
    >>> Bernoulli().point_prediction(np.array([-1.0, 2.0]), np).tolist()
    [0, 1]
    """

    target = "label"

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, np.isin(y, (0, 1)), "0 or 1")

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return (f >= 0).astype(int)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return _SmoothBernoulli(f, validate_args=False)


class _SmoothBernoulli(dist.BernoulliLogits):
    def log_prob(self, value: jax.Array) -> jax.Array:
        # NumPyro's formula has a wrong gradient at a logit of exactly 0, which is usual here.
        return jax.nn.log_sigmoid((2 * value - 1) * self.logits)


@traced()
@dataclass(frozen=True)
class Categorical(Likelihood):
    """y is one of 0..n_classes-1, with the probabilities softmax(f). Each class has an output.

    Parameters
    ----------
    n_classes : int
        At least 2.

    Examples
    --------
    >>> f = np.array([[0.0, 2.0, 1.0], [3.0, 0.0, 0.0]])
    >>> Categorical(3).point_prediction(f, np).tolist()
    [1, 0]
    """

    n_classes: int
    target = "label"

    def __post_init__(self) -> None:
        vars(self)["n_classes"] = checks.whole_number("n_classes", self.n_classes, minimum=2)

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, np.isin(y, range(self.n_classes)), f"labels in 0..{self.n_classes - 1}")

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        return f.argmax(-1)

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        return _Categorical(f, validate_args=False)


@traced()
@dataclass(frozen=True)
class Ordinal(Likelihood):
    """y is one of the ordered classes 0..n_classes-1, with P(y > k) = sigmoid(f - cutpoint k).

    The cutpoints have the mean 0. The distances between them are the latent `cutpoint_gaps`, each
    with a HalfCauchy(1) prior.

    Parameters
    ----------
    n_classes : int
        At least 2.
    varying_gaps : bool
        If True, each gap has an output g of its own after the first, and is multiplied by
        0.01 + 0.99 softplus(g) / log 2. The odds then need not be proportional.

    Examples
    --------
    >>> law = Ordinal(3).distribution(jnp.array([0.0, 3.0]), {"cutpoint_gaps": jnp.array([2.0])})
    >>> np.asarray(law.probs, float).round(2).tolist()
    [[0.27, 0.46, 0.27], [0.02, 0.1, 0.88]]
    """

    n_classes: int
    varying_gaps: bool = False
    target = "label"

    def __post_init__(self) -> None:
        vars(self)["n_classes"] = checks.whole_number("n_classes", self.n_classes, minimum=2)

    @property
    def n_outputs(self) -> int:
        return self.n_classes - 1 if self.varying_gaps else 1

    def priors(self) -> dict[str, dist.Distribution]:
        if self.n_classes == 2:
            return {}
        gaps = dist.HalfCauchy(np.ones(self.n_classes - 2), validate_args=False)
        return {"cutpoint_gaps": gaps.to_event(1)}

    def check_targets(self, y: np.ndarray) -> None:
        self._refuse(y, np.isin(y, range(self.n_classes)), f"labels in 0..{self.n_classes - 1}")

    def point_prediction[A: (np.ndarray, jax.Array)](self, f: A, xp: ModuleType) -> A:
        raise InputError(f"Under {self!r} the likeliest class depends on the cutpoints, too.")

    def distribution(self, f: jax.Array, latents: Mapping[str, jax.Array]) -> dist.Distribution:
        gaps = jnp.asarray(latents.get("cutpoint_gaps", np.zeros(0)))
        if self.n_outputs > 1:
            f, gaps = f[..., 0], gaps * scale_factor(f[..., 1:])
        cutpoints = _padded(gaps.cumsum(-1), 1, 0)
        margins = f[..., None] - (cutpoints - cutpoints.mean(-1, keepdims=True))
        # A difference of two sigmoids, as a product that loses no digits in either tail.
        above, below = jax.nn.log_sigmoid(margins), jax.nn.log_sigmoid(-margins)
        between = _padded(jnp.log(-jnp.expm1(-gaps)), 1, 1)
        logs = _padded(above, 1, 0) + _padded(below, 0, 1) + between
        return _Categorical(logs, validate_args=False)


def _padded(values: jax.Array, before: int, after: int) -> jax.Array:
    """With zeros at the ends of the last axis."""
    return jnp.pad(values, [*[(0, 0)] * (values.ndim - 1), (before, after)])


class _Categorical(dist.CategoricalLogits):
    def log_prob(self, value: jax.Array) -> jax.Array:
        # Labels may come as floats.
        return super().log_prob(jnp.asarray(value, int))
