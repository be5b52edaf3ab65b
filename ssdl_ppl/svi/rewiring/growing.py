"""Adding weights and units to a linearised network."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ssdl_ppl.svi.rewiring.linearised import Linearised

_N_UNITS_OFFERED, _N_WEIGHTS_OFFERED = 64, 32


class _Offer(NamedTuple):
    """A new coefficient, with the inputs of the new unit that it leaves, if it leaves one."""

    position: int
    column: np.ndarray
    depth: int = 0
    """The layer of the new unit, or 0 if there is none."""
    destination: int = 0
    sources: tuple[int, ...] = ()
    incoming: tuple[float, ...] = ()
    """The new unit's weights from `sources`, then its bias."""


def grown(point: Linearised, room: int, rng: np.random.Generator) -> Linearised:
    """Add about `room` coefficients, by forward selection on what the live ones cannot explain."""
    offers = _weights_offered(point, rng) + _units_offered(point, rng)
    if not offers:
        return point
    variance = point.problem.prior_sd**2
    columns = np.array([offer.column for offer in offers])
    overlap = point.row_precision * (point.jacobian @ columns.T)
    absorbed = linalg.cho_solve(linalg.cho_factor(point.precision), overlap)
    curvature = point.row_precision * (columns @ columns.T) + np.eye(len(offers)) / variance
    sizes = np.array([1 + len(offer.incoming) for offer in offers])
    costs = sizes * np.log(variance * curvature.diagonal()) / 2
    curvature -= overlap.T @ absorbed
    slope = point.row_precision * (columns @ point.residual) - absorbed.T @ point.slope

    architecture, theta = point.problem.architecture, point.theta.copy()
    places = architecture.layers(np.arange(len(theta)))
    widths = architecture.widths
    dead = [np.setdiff1d(range(w), u).tolist() for w, u in zip(widths, point.units, strict=True)]
    is_open = np.ones(len(offers), bool)
    while room > 0 and is_open.any():
        gains = slope**2 / np.maximum(curvature.diagonal(), 1 / variance) / 2
        # The other coefficients of a new unit have yet to be tuned, so it is let in at a discount.
        best = int(np.argmax(np.where(is_open, (gains - costs / 4) / np.sqrt(sizes), -np.inf)))
        offer, position, is_open[best] = offers[best], offers[best].position, False
        if offer.depth:
            if not dead[offer.depth]:
                continue
            unit, (weights, bias) = dead[offer.depth].pop(), places[offer.depth - 1]
            theta[[*weights[list(offer.sources), unit], bias[unit]]] = offer.incoming
            position = places[offer.depth][0][unit, offer.destination]
        # Nonzero marks it live, and the steps that follow find its value.
        theta[position], room = 1e-8, room - sizes[best]
        share = curvature[best] / max(curvature[best, best], 1 / variance)
        slope, curvature = slope - share * slope[best], curvature - np.outer(share, curvature[best])
    return point.problem.at(theta)


def _weights_offered(point: Linearised, rng: np.random.Generator) -> list[_Offer]:
    """The vacant places between live units, or from any input, with the steepest slopes."""
    architecture, found = point.problem.architecture, []
    for depth, (weights, bias) in enumerate(architecture.layers(np.arange(len(point.theta)))):
        sources = point.units[depth] if depth else np.arange(architecture.n_features)
        entering = point.inputs[depth] if depth else point.problem.columns
        entering = np.vstack([entering, np.ones(len(point.residual))])
        effects = point.effects[depth]
        places = np.vstack([weights[sources], bias])[:, point.units[depth + 1]]
        promise = (entering @ (effects * point.residual).T) ** 2
        promise /= entering**2 @ effects.T**2 + 1e-12
        # Chance plays a part, because a place much like a live one shows little slope.
        promise = promise * rng.lognormal(0, 2, promise.shape) * (point.theta[places] == 0)
        for flat in np.argsort(-promise, axis=None)[:_N_WEIGHTS_OFFERED]:
            i, j = np.unravel_index(flat, promise.shape)
            found += [(promise[i, j], places[i, j], entering[i], effects[j])]
    found = sorted(found, key=lambda item: -item[0])[:_N_WEIGHTS_OFFERED]
    return [_Offer(int(place), a * b) for promise, place, a, b in found if promise > 0]


def _units_offered(point: Linearised, rng: np.random.Generator) -> list[_Offer]:
    """Random units of one or two sources, each with its bend at one of the rows."""
    problem, offers = point.problem, []
    widths = problem.architecture.widths
    depths = [
        depth
        for depth in range(1, len(widths) - 1)
        if len(point.units[depth]) < widths[depth]
        and len(point.units[depth - 1])
        and len(point.units[depth + 1])
    ]
    for depth in rng.choice(depths, _N_UNITS_OFFERED).tolist() if depths else []:
        entering = point.inputs[depth - 1]
        slots = rng.permutation(len(entering))[: rng.integers(1, 3)]
        weights = rng.normal(size=len(slots))
        weights *= min(2 * problem.prior_sd, problem.bound) / np.linalg.norm(weights)
        before = weights @ entering[slots]
        bias = -rng.choice(before) + 1e-8
        shrink = min(1, 2 * problem.prior_sd / abs(bias), problem.bound / abs(bias))
        destination = rng.integers(len(point.units[depth + 1]))
        after = problem.architecture.activate(shrink * (before + bias), np)
        offers.append(
            _Offer(
                0,
                after * point.effects[depth][destination],
                depth,
                point.units[depth + 1][destination],
                tuple(point.units[depth - 1][slots]),
                tuple(shrink * np.append(weights, bias)),
            )
        )
    return offers
