"""The likelihood of a `SparseBNN`, with its table laid out for many gradients on a CPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions.transforms import biject_to

from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Scalar
from ssdl_ppl.mcmc.langevin.open_inputs import Reading, product
from ssdl_ppl.models.additive import additive_terms
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.layers import propagate, rows_last
from ssdl_ppl.models.levels import SITE
from ssdl_ppl.models.row_arguments import RowArguments
from ssdl_ppl.models.rows_last import by_row

type Free = Mapping[str, jax.Array]
"""The latents outside the networks, unconstrained."""
type Coefficients = Mapping[str | None, jax.Array]
"""By the network's name."""

_PADDING = 32
"""A chunk has a multiple of this many rows, so that similar tables share a compilation."""


class Rows(NamedTuple):
    """With the chunks on the first axis."""

    y: Array
    powers: Array
    """Of each row's likelihood: α times its weight, or 0 for a row that pads the table."""
    given: RowArguments
    places: Array | None
    """Of each row's level effects."""


@traced("model", "lines", "waves", "flat_waves", "rows", "total_weight")
@dataclass(frozen=True)
class Table:
    """The rows are shuffled, and come last, so that loops are long however few the units."""

    model: SparseBNN
    lines: jax.Array
    """The inputs, as (chunks, inputs, 1, rows). Those with level effects are 0."""
    curved: tuple[int, ...]
    """The inputs with more than two values."""
    waves: jax.Array
    """Their additive terms after the line: (chunks, curved, terms - 1, rows)."""
    flat_waves: Array
    """On two values a wave is a line: its slope and intercept, as (2, terms, inputs)."""
    rows: Rows
    total_weight: Scalar

    @classmethod
    def of(
        cls, model: SparseBNN, X: np.ndarray, y: np.ndarray, given: RowArguments, chunk_rows: int
    ) -> Self:
        n_rows, n_chunks = len(X), -(-len(X) // chunk_rows)
        size = -(-n_rows // (n_chunks * _PADDING)) * _PADDING
        numbers = np.arange(n_chunks * size).reshape(size, n_chunks).T
        order = np.random.default_rng(0).permutation(n_rows)[numbers % n_rows]
        weights = 1 if given.sample_weight is None else given.sample_weight[order]
        places = None if model.levels is None else model.levels.places(X)[order]
        powers = model.likelihood_power * weights * (numbers < n_rows)
        others = given._replace(sample_weight=None).of_rows(order)
        rows = Rows(np.ravel(y)[order], powers, others, places)
        dtype = jax.dtypes.canonicalize_dtype(float)
        X = (X if model.levels is None else model.levels.blanked(X)).astype(dtype)
        n_terms = max(model.n_terms, 1)
        is_flat, flat_waves = _flat_waves(X, n_terms)
        flat_waves[:, 1:, list(model.levels.inputs if model.levels else ())] = 0
        lines, curved = X[order].swapaxes(1, 2), np.flatnonzero(~is_flat & (n_terms > 1))
        waves = np.empty((n_chunks, len(curved), n_terms - 1, size), dtype)
        for own, inputs in zip(waves, lines[:, curved] if len(curved) else (), strict=False):
            own[:] = additive_terms(inputs, n_terms, np).reshape(-1, n_terms, size)[:, 1:]
        parts = jax.device_put(lines[:, :, None]), tuple(curved.tolist()), jax.device_put(waves)
        return jax.device_put(cls(model, *parts, flat_waves, rows, given.total_weight(n_rows)))

    @property
    def n_chunks(self) -> int:
        return len(self.lines)

    def latents(self, thetas: Coefficients, free: Free) -> dict[str, jax.Array]:
        return self._constrained(free)[0]

    def _constrained(self, free: Free) -> tuple[dict[str, jax.Array], Scalar]:
        """On their own scale, with the log prior density of `free`."""
        priors, levels = dict(self.model.likelihood.priors()), self.model.levels
        priors |= self.model.groups.priors(self.model.likelihood) if self.model.groups else {}
        latents, log_prior = {}, 0.0
        for name, prior in (priors | ({SITE: levels.prior()} if levels else {})).items():
            transform = biject_to(prior.support)
            latents[name] = value = transform(free[name])
            log_prior += prior.log_prob(value).sum()
            log_prior += transform.log_abs_det_jacobian(free[name], value).sum()
        return latents, log_prior

    def value_and_slopes(
        self, thetas: Coefficients, free: Free, chunk: jax.Array | None = None
    ) -> tuple[jax.Array, tuple[Coefficients, Free]]:
        """The tempered log-likelihood plus the log prior of `free`, and its gradient.

        With a `chunk`, those rows stand for all. Each chunk's gradient is taken by itself, while
        its hidden units are in the cache.
        """
        (parts, log_prior), backward = jax.vjp(self._parts, thetas, free)
        of_chunk = jax.value_and_grad(self._of_chunk(parts))
        if chunk is None and self.n_chunks > 1:
            blank = jnp.zeros(()), jax.tree.map(jnp.zeros_like, parts)
            value, slopes = lax.fori_loop(
                0,
                self.n_chunks,
                lambda i, sums: jax.tree.map(jnp.add, sums, of_chunk(parts, i)),
                blank,
            )
        else:
            found = of_chunk(parts, 0 if chunk is None else chunk)
            value, slopes = jax.tree.map(lambda x: self.n_chunks * x, found)
        return value + log_prior, backward((slopes, jnp.ones_like(log_prior)))

    def value(self, thetas: Coefficients, free: Free) -> jax.Array:
        parts, log_prior = self._parts(thetas, free)
        of_chunk = self._of_chunk(parts)
        return log_prior + lax.map(lambda i: of_chunk(parts, i), np.arange(self.n_chunks)).sum()

    def _parts(self, thetas: Coefficients, free: Free) -> tuple["_Parts", jax.Array]:
        shape = self.model.architecture
        ((weights, bias), *layers), path = shape.split(thetas[None])
        path = path.reshape(shape.n_terms, shape.n_features, shape.n_outputs)
        # Written out by output and term, since XLA sums slowly over an axis before a short one.
        n_folded = 1 if len(self.curved) == shape.n_features else shape.n_terms
        by_term = [(path[m].T, self.flat_waves[:, m]) for m in range(min(n_folded, len(path)))]
        blank = jnp.zeros((shape.n_outputs, shape.n_features))
        slopes = sum((own * line[0] for own, line in by_term), blank).T
        intercepts = sum((own * line[1] for own, line in by_term), blank).sum(1)
        waves = path[1:].swapaxes(0, 1)
        curved = waves if len(self.curved) == len(waves) else waves[np.array(self.curved, int)]
        levels = self.model.levels
        of_levels = path.swapaxes(0, 1)[np.array(levels.inputs)] if levels else None
        latents, log_prior = self._constrained(free)
        parts = _Parts(weights, bias, layers, slopes, intercepts, curved, of_levels, latents)
        return parts, jnp.asarray(log_prior)

    def _of_chunk(self, fixed: "_Parts") -> Callable[["_Parts", jax.Array | int], jax.Array]:
        model, shape = self.model, self.model.architecture
        lines = Reading.of((fixed.weights != 0).any(1) | (fixed.slopes != 0).any(1))
        waves = Reading.of((fixed.waves != 0).any((1, 2)))

        def log_likelihood(parts: _Parts, chunk: jax.Array | int) -> jax.Array:
            rows: Rows = jax.tree.map(lambda x: x[chunk], self.rows)
            f = product(parts.weights[:, None], self.lines, chunk, lines) + parts.bias[:, None]
            path = parts.intercepts[:, None]
            if shape.n_terms:
                path += product(parts.slopes[:, None], self.lines, chunk, lines)
            if parts.waves.size:
                path += product(parts.waves, self.waves, chunk, waves)
            if model.levels is not None:
                assert rows.places is not None
                effects = parts.latents[SITE][rows.places.T]
                f += parts.weights[np.array(model.levels.inputs)].T @ effects
                if parts.level_terms is not None and shape.n_terms:
                    terms = additive_terms(effects, shape.n_terms, jnp)
                    terms = terms.reshape(1, len(effects), shape.n_terms, -1)
                    path += product(parts.level_terms, terms, 0, None)
            if parts.layers:
                f = propagate(parts.layers, shape.activate(f), rows_last, shape.activation, jnp)
            f = by_row(f + path)
            if model.groups is not None:
                f = model.groups.shifted(f, parts.latents, rows.given.groups, model.likelihood)
            scores = rows.given.scores(
                model.likelihood, f, parts.latents, rows.y, self.total_weight
            )
            return rows.powers @ scores

        return log_likelihood


def _flat_waves(X: np.ndarray, n_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each input has at most two values, and a `Table`'s `flat_waves`."""
    ends = np.stack([X.min(0), X.max(0)])
    is_flat = (ends[:, None] == X).any(0).all(0)
    low, high = additive_terms(ends, n_terms, np).reshape(2, n_terms, -1) * is_flat
    slopes = (high - low) / np.where(ends[1] > ends[0], ends[1] - ends[0], 1)
    lines = np.stack([slopes, low - slopes * ends[0]])
    lines[:, 0] = [[1], [0]]
    return is_flat, lines


class _Parts(NamedTuple):
    """One draw, as the rows meet it."""

    weights: jax.Array
    """Of the first layer."""
    bias: jax.Array
    layers: list[tuple[jax.Array, jax.Array]]
    """The later ones."""
    slopes: jax.Array
    """Of the additive path's lines, with the waves of inputs that have only two values."""
    intercepts: jax.Array
    waves: jax.Array
    level_terms: jax.Array | None
    latents: dict[str, jax.Array]
