"""Growing and pruning a linearised network, in turns.

Gradient steps learn fine detail very slowly, and cannot revive a unit once it is pruned.
"""

import numpy as np

from ssdl_ppl._runtime.cancellation import stop_if_cancelled
from ssdl_ppl.svi.rewiring.growing import grown
from ssdl_ppl.svi.rewiring.linearised import Linearised
from ssdl_ppl.svi.rewiring.pruning import pruned

_MOST_ROUNDS, _PATIENCE = 16, 4


def rewired(start: Linearised, budget: int, rng: np.random.Generator) -> Linearised:
    """The best network found that has at most `budget` live coefficients."""
    best = point = pruned(start.descended(10), budget).descended(5)
    failures = 0
    for _ in range(_MOST_ROUNDS):
        stop_if_cancelled()
        point = pruned(grown(point, max(budget // 5, 6), rng).descended(5), budget).descended(4)
        failures = 0 if point.score > best.score + 1 else failures + 1
        if failures == _PATIENCE:
            break
        best = max(best, point, key=lambda candidate: candidate.score)
        # A round may lose a little on its way to a better optimum, but not twice running.
        point = best if failures % 2 == 0 else point
    return best.descended(10)
