"""`to_sparse`: small networks that stand for an estimator's members."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.types import Advance
from ssdl_ppl.errors import InputError
from ssdl_ppl.explain.distillation import Distillation
from ssdl_ppl.explain.fitted import Fitted
from ssdl_ppl.likelihoods import Bounded, Ordinal
from ssdl_ppl.models.architecture import Architecture
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.sparse_model import PlainNetwork, SparseModel
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.tables.design import Design

_N_STARTS = 16
"""Posterior draws, of which the closest starts the fit. Each costs one forward pass."""
_JITTER = 0.5
"""Of a dense start, in units of 1/√fan-in. More revives units, but blurs the draw."""
_PROFILE_ROWS = 4
"""A level's score comes from its predictions in this many rows."""
_MOST_PRUNED = 4
"""Only the best pruned network is kept, and each of dozens of members would take seconds."""


def sparse_model(
    fitted: Fitted,
    members: int | Sequence[int] | None,
    n_weights: int | None,
    n_jobs: int | None,
    show: bool | None,
) -> SparseModel:
    numbers, labels = list(range(len(fitted.posteriors))), fitted.target.labels
    usual = numbers if n_weights is None else numbers[:_MOST_PRUNED]
    chosen = usual if members is None else np.ravel(members).tolist()
    if not chosen or not set(chosen) <= set(numbers):
        raise InputError(f"members must be among 0..{numbers[-1]}, not {members!r}.")
    if n_weights is not None:
        checks.whole_number("n_weights", n_weights, minimum=1 if labels is None else len(labels))
    with progress_bar("Simplifying", len(chosen), show=show) as advance:
        networks = _networks(fitted, chosen, n_weights, n_jobs, advance)
    if labels is not None and isinstance(fitted.law, Ordinal):
        networks = [own.with_outputs(labels.argsort()) for own in networks]
    inputs, law, weights = (
        fitted.inputs,
        fitted.law,
        fitted.mixture.weights[chosen[: len(networks)]],
    )
    return SparseModel(
        networks,
        weights / weights.sum(),
        inputs.names,
        inputs.scaling.centre,
        inputs.scaling.scale,
        fitted.link,
        fitted.classes,
        None if inputs.encoding.is_numeric else inputs.encoding.to_record(),
        inputs.ranges,
        [law.low, law.high] if isinstance(law, Bounded) else None,
    )


def _networks(
    fitted: Fitted, chosen: list[int], n_weights: int | None, n_jobs: int | None, advance: Advance
) -> list[PlainNetwork]:
    """One for each chosen member, matched at the anchors; with `n_weights`, only the best."""
    inputs, n_members = fitted.anchors["inputs"], len(fitted.posteriors)
    X = np.zeros((len(fitted.anchors["rows"]), len(fitted.inputs.owners)))
    X[:, inputs] = fitted.anchors["rows"]
    by_draw = fitted.target.expected(fitted.mixture, Design(X))
    predictions = by_draw.reshape(len(X), n_members, -1, by_draw.shape[-1]).mean(2)
    # A member's mask suits its own mean best, and all those means average to the prediction.
    if n_weights is not None or sorted(chosen) != list(range(n_members)):
        predictions[:] = np.einsum("ijk,j->ik", predictions, fitted.mixture.weights)[:, None]
    if isinstance(law := fitted.law, Bounded):
        predictions = logit(((predictions - law.low) / (law.high - law.low)).clip(1e-9, 1 - 1e-9))
    shift, scale = fitted.target.output_units(law)
    if fitted.link != "softmax":
        predictions = np.log(predictions) if fitted.link == "exp" else predictions
        predictions = (predictions - shift) / scale
    numbered = [j for j in fitted.inputs.encoding.n_effects if j in inputs]
    effects = {j: _level_scores(fitted, X, j) for j in numbered}
    for j, table in effects.items():
        X[:, j] = table[X[:, j].astype(int)]

    def of_member(number: int) -> tuple[float, PlainNetwork]:
        posterior, own = fitted.posteriors[number], predictions[:, number]
        loss, architecture, theta = distilled(posterior, inputs, X[:, inputs], own, n_weights)
        advance(1)
        network = as_plain(architecture, theta, shift, scale)
        columns = inputs[network.columns]
        tables = [(place, effects[j]) for place, j in enumerate(columns) if j in effects]
        return loss, replace(network, columns=columns, effects=tables)

    found = run_all(of_member, chosen, n_jobs, local=True)
    found = found if n_weights is None else [min(found, key=lambda own: own[0])]
    return [network for _, network in found]


def _level_scores(fitted: Fitted, X: np.ndarray, column: int) -> np.ndarray:
    """One standardised number for each level, from its predictions in a few rows of X.

    The mean of its effect would not serve, since different effects can predict the same.
    """
    n_levels = fitted.inputs.encoding.n_effects[column]

    def predicted(row: np.ndarray) -> np.ndarray:
        rows = np.tile(row, (n_levels, 1))
        rows[:, column] = range(n_levels)
        return fitted.target.expected(fitted.mixture, Design(rows)).mean(1)

    profiles = np.hstack([predicted(row) for row in X[:_PROFILE_ROWS]])
    scores = np.linalg.svd(profiles - profiles.mean(0), full_matrices=False)[0][:, 0]
    return scores * n_levels**0.5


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
