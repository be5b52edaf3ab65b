"""`to_sparse`: small networks that stand for an estimator's members."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.explain.distillation import Distillation
from ssdl_ppl.likelihoods import Bounded, Ordinal
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.sparse_model import PlainNetwork
from ssdl_ppl.posterior.guide_draws import GuideDraws
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.svi.rewiring.warm_start import likeliest_coefficients

_N_STARTS = 16
"""Posterior draws, of which the closest starts the fit. Each costs one forward pass."""
_JITTER = 0.5
"""Of a dense start, in units of 1/√fan-in. More revives units, but blurs the draw."""
_LEAST_SIGNAL = 0.5
"""A coefficient whose mean is within this many sds of 0 is one that the guide does not use."""
_PROFILE_ROWS = 4
"""A level's score comes from its predictions in this many rows."""


@dataclass(frozen=True)
class SparseExport:
    posteriors: Sequence[Posterior]
    weights: np.ndarray
    expected: Callable[[np.ndarray], np.ndarray]
    """Maps standardised rows to (rows, draws, 1) means, or to class probabilities."""
    link: str
    shift: float
    scale: float
    """With `shift`, it takes a network's output to the link's argument."""
    n_levels: Mapping[int, int]
    """Of each input that holds level numbers."""

    def networks(
        self,
        X: np.ndarray,
        inputs: np.ndarray,
        chosen: list[int],
        n_weights: int | None,
        n_jobs: int | None,
        advance: Advance,
    ) -> list[PlainNetwork]:
        """One on `inputs` for each chosen member, matched at X; with `n_weights`, only the best."""
        by_draw, n_members = self.expected(X), len(self.posteriors)
        predictions = by_draw.reshape(len(X), n_members, -1, by_draw.shape[-1]).mean(2)
        # A member's mask suits its own mean best, and all those means average to the prediction.
        if n_weights is not None or sorted(chosen) != list(range(n_members)):
            predictions[:] = np.einsum("ijk,j->ik", predictions, self.weights)[:, None]
        if isinstance(law := bnn_of(self.posteriors[0]).likelihood, Bounded):
            predictions = logit(
                ((predictions - law.low) / (law.high - law.low)).clip(1e-9, 1 - 1e-9)
            )
        if self.link != "softmax":
            predictions = np.log(predictions) if self.link == "exp" else predictions
            predictions = (predictions - self.shift) / self.scale
        effects = {j: self._level_scores(X, j) for j in self.n_levels if j in inputs}
        X = X.copy()
        for j, table in effects.items():
            X[:, j] = table[X[:, j].astype(int)]

        def fitted(number: int) -> tuple[float, PlainNetwork]:
            posterior, own = self.posteriors[number], predictions[:, number]
            loss, architecture, theta = distilled(posterior, inputs, X[:, inputs], own, n_weights)
            advance(1)
            network = as_plain(architecture, theta, self.shift, self.scale)
            columns = inputs[network.columns]
            tables = [(place, effects[j]) for place, j in enumerate(columns) if j in effects]
            return loss, replace(network, columns=columns, effects=tables)

        found = run_all(fitted, chosen, n_jobs, local=True)
        found = found if n_weights is None else [min(found, key=lambda own: own[0])]
        return [network for _, network in found]

    def _level_scores(self, X: np.ndarray, column: int) -> np.ndarray:
        """One standardised number for each level, from its predictions in a few rows of X.

        The mean of its effect would not serve, since different effects can predict the same.
        """
        n_levels = self.n_levels[column]

        def predicted(row: np.ndarray) -> np.ndarray:
            rows = np.tile(row, (n_levels, 1))
            rows[:, column] = range(n_levels)
            return self.expected(rows).mean(1)

        profiles = np.hstack([predicted(row) for row in X[:_PROFILE_ROWS]])
        scores = np.linalg.svd(profiles - profiles.mean(0), full_matrices=False)[0][:, 0]
        return scores * n_levels**0.5


def plain_network(posterior: Posterior, shift: float = 0.0, scale: float = 1.0) -> PlainNetwork:
    """For an estimator from a file before format 3: the guide's means on its likeliest mask.

    The draws of `fit_mcmc` swap units about, so they have no useful mean: one of them is taken.
    """
    model = bnn_of(posterior)
    if isinstance(source := posterior.source, GuideDraws):
        theta = likeliest_coefficients(source.factorised, posterior.params).astype(float)
        theta *= np.abs(theta) > _LEAST_SIGNAL * source.slab_factors().sd
    else:
        best = np.argmin(posterior.sample_stats["energy"])
        theta = (posterior.pooled["mask"][best] * posterior.pooled["slab"][best]).astype(float)
    architecture, kept = _predicting_part(model, np.arange(model.n_features))
    return as_plain(architecture, theta[kept], shift, scale)


def distilled(
    posterior: Posterior,
    inputs: np.ndarray,
    rows: np.ndarray,
    predictions: np.ndarray,
    n_weights: int | None,
) -> tuple[float, Architecture, np.ndarray]:
    """The loss, shape and coefficients of a network on `inputs` fitted to predictions at `rows`.

    `predictions` holds standardised outputs, or the probabilities of the classes.
    """
    model = bnn_of(posterior)
    architecture, kept = _predicting_part(model, inputs)
    outputs, weights = predictions, np.ones_like(predictions)
    if model.likelihood.target == "label":
        # An error in a logit matters as far as it moves a probability.
        logs = np.log(predictions.clip(1e-4))
        weights = np.sqrt(predictions * (1 - predictions) + 0.01)
        outputs = logs - logs.mean(1, keepdims=True)
        if architecture.n_outputs == 1:
            outputs, weights = np.diff(logs), weights[:, 1:]
    elif isinstance(law := model.likelihood, Bounded):
        shares = expit(law.logit(predictions, np))[:, None]
        weights = np.sqrt(shares * (1 - shares) / np.mean(shares * (1 - shares)))
    task = Distillation(architecture, rows, outputs, weights)
    sites = posterior.sample(_N_STARTS)
    thetas = posterior.structure.networks[0].coefficients(sites)[:, kept]
    best = np.argmin([task.loss(theta) for theta in thetas])
    starts = [(thetas[best].astype(float), sites["mask"][best, kept] != 0)]
    if (levels := model.levels) is not None:
        # The rows hold each level's score, which the draw's weights were not made for.
        reads = np.append(np.isin(inputs, levels.inputs), False)[architecture.input_of()]
        is_reader = np.isin(range(len(reads)), architecture.readers())
        theta, mask = starts[0]
        starts = [(theta * ~reads, np.where(reads, is_reader, mask))]
    if isinstance(model.likelihood, Ordinal):
        starts = [(theta * _class_slopes(architecture), mask) for theta, mask in starts]
    if model.likelihood.target in ("amount", "bounded") or isinstance(model.likelihood, Ordinal):
        # Its mean is a curved function of the outputs, which may need units that no draw uses.
        starts.append(_with_every_unit(architecture, *starts[0]))
    theta = min((task.network(*start, n_weights) for start in starts), key=task.loss)
    return task.loss(theta), architecture, theta


def _class_slopes(architecture: Architecture) -> np.ndarray:
    """Factors that turn copies of an ordinal score into the classes' logits."""
    layer, _, destination = architecture.positions()
    slopes = destination - (architecture.n_outputs - 1) / 2
    return np.where(layer >= len(architecture.hidden), slopes, 1)


def _with_every_unit(
    architecture: Architecture, theta: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The layers made dense, with noise so that no unit is dead. The additive path stays."""
    layer = architecture.positions()[0]
    in_layers = layer <= len(architecture.hidden)
    noise = np.random.default_rng(0).normal(size=len(theta)) / architecture.fan_ins[layer] ** 0.5
    return theta + _JITTER * in_layers * noise, mask | in_layers


def _predicting_part(model: SparseBNN, inputs: np.ndarray) -> tuple[Architecture, np.ndarray]:
    """Without the other inputs, and without a second output that is for the noise.

    Each ordered class gets a copy of the first output.
    """
    outputs = np.arange(model.likelihood.n_outputs if model.likelihood.target == "label" else 1)
    if isinstance(model.likelihood, Ordinal):
        outputs = np.zeros(model.likelihood.n_classes, int)
    units = [inputs, *map(np.arange, model.hidden), outputs]
    architecture, kept, _ = model.architecture.restricted(units)
    return replace(architecture, n_outputs=len(outputs)), kept


def as_plain(shape: Architecture, theta: np.ndarray, shift: float, scale: float) -> PlainNetwork:
    """Without dead units, and giving shift + scale × the output."""
    theta = theta * shape.feeds(shape.reaches_output(theta))
    shape, kept, columns = shape.pruned(theta != 0)
    (*layers, (weights, bias)), path = shape.split(theta[kept])
    layers.append((scale * weights, shift + scale * bias))
    return PlainNetwork(columns, layers, shape.activation, scale * path if path.any() else None)
