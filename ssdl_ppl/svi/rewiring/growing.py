"""Adding weights and units to a linearised network."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from ssdl_ppl.svi.rewiring.linearised import Linearised

_N_UNITS = 64
"""Random new units. More hold a better one, but the selection's cost grows as their square."""
_N_WEIGHTS = 32
"""Vacant weights, with the same trade."""
_COST_DIVISOR = 4
"""A new unit's other coefficients have yet to be tuned, so costs count this much less."""
_LOG_JITTER_SD = 2
"""Noise in the weights' ranking, because one much like a live weight shows little gradient."""
_WEIGHT_NORM = 2
"""Of a new unit's weights, and at most of its bias, in prior sds. More costs more KL."""


class _Candidate(NamedTuple):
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
    candidates = _candidate_weights(point, rng) + _candidate_units(point, rng)
    if not candidates:
        return point
    variance = point.problem.prior_sd**2
    columns = np.array([candidate.column for candidate in candidates])
    overlap = point.row_precision * (point.jacobian @ columns.T)
    absorbed = linalg.cho_solve(linalg.cho_factor(point.precision), overlap)
    curvature = point.row_precision * (columns @ columns.T) + np.eye(len(candidates)) / variance
    sizes = np.array([1 + len(candidate.incoming) for candidate in candidates])
    costs = sizes * np.log(variance * curvature.diagonal()) / 2
    curvature -= overlap.T @ absorbed
    slope = point.row_precision * (columns @ point.residual) - absorbed.T @ point.slope

    architecture, theta = point.problem.architecture, point.theta.copy()
    places = architecture.layers(np.arange(len(theta)))
    widths = architecture.widths
    dead = [np.setdiff1d(range(w), u).tolist() for w, u in zip(widths, point.units, strict=True)]
    is_open = np.ones(len(candidates), bool)
    while room > 0 and is_open.any():
        gains = slope**2 / np.maximum(curvature.diagonal(), 1 / variance) / 2
        net_gains = (gains - costs / _COST_DIVISOR) / np.sqrt(sizes)
        best = int(np.argmax(np.where(is_open, net_gains, -np.inf)))
        chosen, position, is_open[best] = candidates[best], candidates[best].position, False
        if chosen.depth:
            if not dead[chosen.depth]:
                continue
            unit, (weights, bias) = dead[chosen.depth].pop(), places[chosen.depth - 1]
            theta[[*weights[list(chosen.sources), unit], bias[unit]]] = chosen.incoming
            position = places[chosen.depth][0][unit, chosen.destination]
        # Nonzero marks it live, and the steps that follow find its value.
        theta[position], room = 1e-8, room - int(sizes[best])
        share = curvature[best] / max(curvature[best, best], 1 / variance)
        slope, curvature = slope - share * slope[best], curvature - np.outer(share, curvature[best])
    return point.problem.at(theta)


def _candidate_weights(point: Linearised, rng: np.random.Generator) -> list[_Candidate]:
    """The vacant places between live units, or from any input, with the steepest slopes."""
    architecture, found = point.problem.architecture, []
    for depth, (weights, bias) in enumerate(architecture.layers(np.arange(len(point.theta)))):
        sources = point.units[depth] if depth else np.arange(architecture.n_features)
        entering = point.inputs[depth] if depth else point.problem.columns
        entering = np.vstack([entering, np.ones(len(point.residual))])
        effects = point.effects[depth]
        places = np.vstack([weights[sources], bias])[:, point.units[depth + 1]]
        priority = (entering @ (effects * point.residual).T) ** 2
        priority /= entering**2 @ effects.T**2 + 1e-12
        jitter = rng.lognormal(0, _LOG_JITTER_SD, priority.shape)
        priority = priority * jitter * (point.theta[places] == 0)
        for flat in np.argsort(-priority, axis=None)[:_N_WEIGHTS]:
            i, j = np.unravel_index(flat, priority.shape)
            found += [(priority[i, j], places[i, j], entering[i], effects[j])]
    found = sorted(found, key=lambda item: -item[0])[:_N_WEIGHTS]
    return [_Candidate(int(place), a * b) for priority, place, a, b in found if priority > 0]


def _candidate_units(point: Linearised, rng: np.random.Generator) -> list[_Candidate]:
    """Random units of one or two sources, each with its kink at one of the rows."""
    problem, candidates = point.problem, []
    widths, norm = problem.architecture.widths, _WEIGHT_NORM * problem.prior_sd
    depths = [
        depth
        for depth in range(1, len(widths) - 1)
        if len(point.units[depth]) < widths[depth]
        and len(point.units[depth - 1])
        and len(point.units[depth + 1])
    ]
    for depth in rng.choice(depths, _N_UNITS).tolist() if depths else []:
        entering = point.inputs[depth - 1]
        slots = rng.permutation(len(entering))[: rng.integers(1, 3)]
        weights = rng.normal(size=len(slots))
        weights *= min(norm, problem.bound) / np.linalg.norm(weights)
        before = weights @ entering[slots]
        bias = -rng.choice(before) + 1e-8
        shrink = min(1, norm / abs(bias), problem.bound / abs(bias))
        destination = rng.integers(len(point.units[depth + 1]))
        after = problem.architecture.activate(shrink * (before + bias), np)
        candidates.append(
            _Candidate(
                0,
                after * point.effects[depth][destination],
                depth,
                int(point.units[depth + 1][destination]),
                tuple(point.units[depth - 1][slots]),
                tuple(shrink * np.append(weights, bias)),
            )
        )
    return candidates
