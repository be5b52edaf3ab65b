"""Growing and pruning a linearised network, in turns.

Gradient steps learn fine detail very slowly, and cannot revive a unit once it is pruned.
"""

from dataclasses import dataclass

import numpy as np

from ssdl_ppl._runtime.cancellation import stop_if_cancelled
from ssdl_ppl.svi.rewiring.growing import grown
from ssdl_ppl.svi.rewiring.linearised import Linearised
from ssdl_ppl.svi.rewiring.pruning import pruned


@dataclass(frozen=True)
class SearchSettings:
    """The effort of the search. More of any kind may find a better network, and takes longer."""

    most_rounds: int = 16
    """Of growing and then pruning."""
    most_failures: int = 4
    """The search stops after this many rounds in a row without a gain."""
    least_gain: int = 1
    """In nats. A round that gains no more than this over the best network is a failure."""
    growth_divisor: int = 5
    """A round adds about the budget over this. More at once are harder to prune well."""
    least_growth: int = 6
    """The floor of that number, which leaves a small network room for a unit or two."""
    long_descent: int = 10
    """Levenberg steps before and after the search, which are taken only once."""
    descent: int = 5
    """Those after the first pruning, and after each growing."""
    short_descent: int = 4
    """Those after a round's pruning, which has taken some already."""


SETTINGS = SearchSettings()


def rewired(start: Linearised, budget: int, rng: np.random.Generator) -> Linearised:
    """The best network found that has at most `budget` live coefficients."""
    point = pruned(start.descended(SETTINGS.long_descent), budget).descended(SETTINGS.descent)
    best, failures = point, 0
    room = max(budget // SETTINGS.growth_divisor, SETTINGS.least_growth)
    for _ in range(SETTINGS.most_rounds):
        stop_if_cancelled()
        point = grown(point, room, rng).descended(SETTINGS.descent)
        point = pruned(point, budget).descended(SETTINGS.short_descent)
        failures = 0 if point.score > best.score + SETTINGS.least_gain else failures + 1
        if failures == SETTINGS.most_failures:
            break
        best = max(best, point, key=lambda candidate: candidate.score)
        # A round may lose a little on its way to a better optimum, but not twice running.
        point = best if failures % 2 == 0 else point
    return best.descended(SETTINGS.long_descent)
