"""Levenberg's damped Gauss-Newton descent, which rewiring and `to_sparse` share."""

from collections.abc import Callable

_RISE, _FALL = 10, 4
"""Of the damping, after a step that failed and after one that gained. With a smaller rise it takes
longer to give up on long steps, and a larger fall risks a failure at the next."""

type Steps[Point] = tuple[Callable[[float], tuple[Point, float]], float]
"""From a damping to the next point and its gain; and the damping at which to give up."""


def descended[Point](
    point: Point,
    steps_from: Callable[[Point], Steps[Point]],
    n_steps: int,
    damping: float,
    least_gain: float,
) -> Point:
    for _ in range(n_steps):
        stepped, most_damping = steps_from(point)
        while not (trial := stepped(damping))[1] > 0:
            if (damping := damping * _RISE) > most_damping:
                return point
        (point, gain), damping = trial, damping / _FALL
        if gain < least_gain:
            break
    return point
