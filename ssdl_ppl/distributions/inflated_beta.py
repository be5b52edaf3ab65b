"""A law between two limits, which may have an atom at either."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from ssdl_ppl._runtime.types import Scalar
from ssdl_ppl.distributions.beta_tails import log_beta_tails
from ssdl_ppl.distributions.saddle_point import divergence, stirling_error

_JUST_INSIDE = 1e-8
"""Where a value at a limit without an atom is read: float32 rounds so much away beside 1."""
_NEAREST = 1e-20
"""No nearer a limit, or gradients would overflow."""


class InflatedBeta(dist.Distribution):
    """`low` or `high` with the given log odds against the rest, where None is never.

    The rest is stretched from (0, 1), where it has the mean sigmoid(`logit`). It is a beta law
    whose parameters add up to `precision`, or with the weight `wild_share` the one whose smaller
    parameter is 1, which absorbs outliers.
    """

    support = dist.constraints.real
    pytree_data_fields = ("logit", "precision", "wild_share", "end_logits")
    pytree_aux_fields = ("low", "high")

    def __init__(
        self,
        low: float,
        high: float,
        logit: jax.Array,
        precision: jax.Array,
        wild_share: Scalar,
        end_logits: tuple[jax.Array | None, jax.Array | None],
    ) -> None:
        self.low, self.high, self.logit, self.precision = low, high, logit, precision
        self.wild_share, self.end_logits = wild_share, end_logits
        super().__init__(jnp.shape(precision), validate_args=False)

    @property
    def _log_chances(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Of `low`, of the rest, and of `high`."""
        total = jnp.zeros_like(self.logit)
        for own in self.end_logits:
            total = total if own is None else jnp.logaddexp(total, own)
        low, high = ((-jnp.inf if own is None else own) - total for own in self.end_logits)
        return low, -total, high

    @property
    def _means(self) -> tuple[jax.Array, jax.Array]:
        """The rest's mean distances from `low` and from `high`, as shares of the width."""
        return jax.nn.sigmoid(self.logit), jax.nn.sigmoid(-self.logit)

    def _distances(self, value: jax.Array) -> tuple[jax.Array, jax.Array]:
        gaps = jnp.stack([value - self.low, self.high - value]) / (self.high - self.low)
        above, below = jnp.where(gaps > 0, gaps.clip(_NEAREST, 1), _JUST_INSIDE)
        return above, below

    def _logit_density(self, x: jax.Array, rest: jax.Array) -> jax.Array:
        """The log density of logit x under the main beta law."""
        size, means = self.precision, self._means
        terms = stirling_error(size) + jnp.log(size * means[0] * means[1] / (2 * jnp.pi)) / 2
        for own, mean in zip((x, rest), means, strict=True):
            terms -= size * mean * divergence(own / mean, (own - mean) / mean)
            terms -= stirling_error(size * mean)
        return terms

    def _wild(self, x: jax.Array, rest: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The wild law's larger parameter, and the log distance from the limit that it shuns."""
        is_high = self.logit > 0
        return jnp.exp(jnp.abs(self.logit)), jnp.log(jnp.where(is_high, x, rest))

    def _log_mixed(self, main: jax.Array, wild: jax.Array) -> jax.Array:
        return jnp.logaddexp(jnp.log1p(-self.wild_share) + main, jnp.log(self.wild_share) + wild)

    def log_prob(self, value: jax.Array) -> jax.Array:
        (x, rest), (of_low, of_rest, of_high) = self._distances(value), self._log_chances
        power, log_distance = self._wild(x, rest)
        main = self._logit_density(x, rest) - jnp.log(x * rest)
        logs = self._log_mixed(main, jnp.log(power) + (power - 1) * log_distance)
        logs += of_rest - jnp.log(self.high - self.low)
        for end, logit, atom in zip(
            (self.low, self.high), self.end_logits, (of_low, of_high), strict=True
        ):
            logs = logs if logit is None else jnp.where(value == end, atom, logs)
        return jnp.where((self.low <= value) & (value <= self.high), logs, -jnp.inf)

    def log_survival(self, value: jax.Array) -> jax.Array:
        (x, rest), (_, of_rest, of_high) = self._distances(value), self._log_chances
        a, b = (self.precision * mean for mean in self._means)
        main = log_beta_tails(a, b, x, rest, self._logit_density(x, rest))[1]
        shunned = jnp.multiply(*self._wild(x, rest)).clip(max=-_NEAREST)
        wild = jnp.where(self.logit > 0, jnp.log(-jnp.expm1(shunned)), shunned)
        logs = of_rest + jnp.where(value > self.low, self._log_mixed(main, wild), 0)
        logs = jnp.where(value < self.high, jnp.logaddexp(logs, of_high), -jnp.inf)
        return jnp.where(value < self.low, 0, logs)

    def cdf(self, value: jax.Array) -> jax.Array:
        return -jnp.expm1(self.log_survival(value))

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        (for_parts, for_beta), means = jax.random.split(key), self._means
        for_end, for_wild = jax.random.uniform(for_parts, (2, *self.shape(sample_shape)))
        size = jnp.where(for_wild < self.wild_share, 1 / jnp.minimum(*means), self.precision)
        x = jax.random.beta(for_beta, size * means[0], size * means[1]).clip(_NEAREST)
        inside = jnp.nextafter(self.low, self.high), jnp.nextafter(self.high, self.low)
        y = (self.low + (self.high - self.low) * x).clip(*inside)
        of_low, _, of_high = map(jnp.exp, self._log_chances)
        return jnp.select([for_end < of_low, 1 - for_end <= of_high], [self.low, self.high], y)

    @property
    def mean(self) -> jax.Array:
        _, of_rest, of_high = map(jnp.exp, self._log_chances)
        return self.low + (self.high - self.low) * (of_rest * self._means[0] + of_high)

    @property
    def variance(self) -> jax.Array:
        (of_low, of_rest, of_high), (mean, gap) = map(jnp.exp, self._log_chances), self._means
        main, wild = (1 / (1 + size) for size in (self.precision, 1 / jnp.minimum(mean, gap)))
        within = mean * gap * ((1 - self.wild_share) * main + self.wild_share * wild)
        between = of_rest * (of_low * mean**2 + of_high * gap**2) + of_low * of_high
        return (self.high - self.low) ** 2 * (of_rest * within + between)
