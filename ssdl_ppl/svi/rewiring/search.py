"""Growing and pruning a linearised network, in turns.

Gradient steps learn fine detail very slowly, and cannot revive a unit once it is pruned.
"""

import numpy as np

from ssdl_ppl._runtime.cancellation import stop_if_cancelled
from ssdl_ppl.svi.rewiring.growing import grown
from ssdl_ppl.svi.rewiring.linearised import Linearised
from ssdl_ppl.svi.rewiring.pruning import pruned

# The effort of the search. More of any kind may find a better network, and takes longer.
_MOST_ROUNDS = 16
"""Of growing and then pruning."""
_MOST_FAILURES = 4
"""The search stops after this many rounds in a row without a gain."""
_LEAST_GAIN = 1
"""In nats. A round that gains no more than this over the best network is a failure."""
_GROWTH_DIVISOR = 5
"""A round adds about the budget over this. More at once are harder to prune well."""
_LEAST_GROWTH = 6
"""The floor of that number, which leaves a small network room for a unit or two."""
_LONG_DESCENT = 10
"""Levenberg steps before and after the search, which are taken only once."""
_DESCENT = 5
"""Those after the first pruning, and after each growing."""
_SHORT_DESCENT = 4
"""Those after a round's pruning, which has taken some already."""


def rewired(start: Linearised, budget: int, rng: np.random.Generator) -> Linearised:
    """The best network found that has at most `budget` live coefficients."""
    point = pruned(start.descended(_LONG_DESCENT), budget).descended(_DESCENT)
    best, failures = point, 0
    room = max(budget // _GROWTH_DIVISOR, _LEAST_GROWTH)
    for _ in range(_MOST_ROUNDS):
        stop_if_cancelled()
        point = grown(point, room, rng).descended(_DESCENT)
        point = pruned(point, budget).descended(_SHORT_DESCENT)
        failures = 0 if point.score > best.score + _LEAST_GAIN else failures + 1
        if failures == _MOST_FAILURES:
            break
        best = max(best, point, key=lambda candidate: candidate.score)
        # A round may lose a little on its way to a better optimum, but not twice running.
        point = best if failures % 2 == 0 else point
    return best.descended(_LONG_DESCENT)
