"""One transition at one temperature, and a chain that runs a ladder of them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.mcmc.metropolis import is_accepted
from ssdl_ppl.mcmc.tempered import hinges, moves
from ssdl_ppl.mcmc.tempered.density import JointDensity, Point
from ssdl_ppl.mcmc.tempered.nuts import (
    Report,
    Tuning,
    adapted,
    conditional_sds,
    first_tuning,
    nuts_step,
)
from ssdl_ppl.models.network import refuse_an_active_share

USUAL_ACCEPT = 0.85
"""NUTS's `target_accept`. A higher one shortens the steps, which then diverge less often."""
_MOST_REDRAWN = 6
"""With more active coefficients, a draw of the prior hardly ever fits."""
_N_RUNGS = 5
"""With hidden units. Each costs a transition at every step."""
_HOTTEST_FOR_HINGES = 0.2
"""ReLU units regroup freely only near this beta, so rungs are added toward it."""
_MOST_RUNGS = 7
"""Each further rung costs as much, and a state takes longer to come down the ladder."""


def transition(
    density: JointDensity,
    point: Point,
    beta: jax.Array,
    tuning: Tuning,
    key: jax.Array,
    max_depth: int,
    is_hot: bool | jax.Array = False,
) -> tuple[Point, Report, jax.Array]:
    """Leave prior × likelihood^beta invariant. Also returns the rate of `informed_swaps`."""
    nuts_key, *keys = jax.random.split(key, 1 + 4 * len(density.networks))
    swap_rates = []
    for number, network in enumerate(density.networks):
        if network.gates is not None:
            gate_key = jax.random.fold_in(key, 1000 + number)
            point = moves.redraw_gates(density, point, number, beta, gate_key)
        if network.architecture.hidden and network.n_active <= _MOST_REDRAWN:
            point = moves.redraw_network(density, point, number, beta, keys.pop())
        has_hinges = hinges.has_hinges(network)
        rescale_key, reflect_key = jax.random.split(jax.random.fold_in(key, 2000 + number))
        if has_hinges:
            active = hinges.rescale_units(network, point.active[number], rescale_key)
            point = point.with_active(number, active)
        if network.n_active == network.n_coefficients:
            continue
        n_moves = max(network.n_active // 2, 2)
        active = moves.relabel_units(network, point.active[number], keys.pop())
        point = point.with_active(number, active)
        if has_hinges:
            sds = conditional_sds(density, tuning, number)
            point = hinges.reflect_units(density, point, number, beta, sds, reflect_key, n_moves)
        point, swap_rate = moves.informed_swaps(density, point, number, beta, keys.pop(), n_moves)
        point = moves.endpoint_moves(density, point, number, beta, keys.pop(), n_moves // 2 + 1)
        swap_rates.append(swap_rate)
    point, report = nuts_step(density, point, beta, tuning, nuts_key, max_depth, is_hot)
    return point, report, jnp.array(swap_rates or [jnp.nan]).mean()


class ChainState(NamedTuple):
    """`points` and `tunings` have a leading axis of rungs; rung 0 is the posterior."""

    iteration: jax.Array
    key: jax.Array
    points: Point
    tunings: Tuning

    def posterior_point(self) -> Point:
        return jax.tree.map(lambda x: x[0], self.points)


class Stats(NamedTuple):
    """Of the draw that rung 0 keeps, under ArviZ's names where it has them."""

    diverging: jax.Array
    energy: jax.Array
    n_steps: jax.Array
    acceptance_rate: jax.Array
    step_size: jax.Array
    swap_acceptance: jax.Array
    exchange_acceptance: jax.Array
    lp: jax.Array
    """The log density, up to a constant, of the unconstrained active values and other latents."""


@traced("density", "n_warmup", "target_accept", "first_cooling")
@dataclass(frozen=True)
class Chain:
    """Parallel tempering. Hotter rungs change the mask freely, and exchanges pass that down."""

    density: JointDensity
    n_warmup: int
    target_accept: float
    n_temperatures: int
    max_tree_depth: int
    first_cooling: float = 0.01
    """The factor on every inverse temperature at the start. At 1, a given start is not lost."""

    def start(self, key: jax.Array, given: Sites | None = None) -> ChainState:
        key, *rung_keys = jax.random.split(key, self.n_temperatures + 1)
        points = jax.vmap(self.density.prior_draw, (0, None))(jnp.stack(rung_keys), given)
        tunings = jax.vmap(lambda point: first_tuning(self.density, point))(points)
        return ChainState(jnp.zeros((), int), key, points, tunings)

    def step(self, state: ChainState) -> tuple[ChainState, Stats]:
        key, exchange_key, move_key = jax.random.split(state.key, 3)
        progress = state.iteration / jnp.maximum(self.n_warmup, 1)
        is_warming = state.iteration < self.n_warmup
        # Cooling over the first half of the warm-up keeps a chain out of the nearest poor mode.
        cooling = jnp.where(is_warming, self.first_cooling ** jnp.maximum(1 - 2 * progress, 0), 1)
        betas = cooling * _ratio(self.density) ** jnp.arange(self.n_temperatures)
        rate = jnp.where(is_warming, 0.1 * 0.03 ** jnp.maximum(2 * progress - 1, 0), 0)

        def move(
            rung: tuple[Point, jax.Array, Tuning, jax.Array, jax.Array],
        ) -> tuple[Point, Tuning, Report, jax.Array]:
            point, beta, tuning, key, is_hot = rung
            point, report, swaps = transition(
                self.density, point, beta, tuning, key, self.max_tree_depth, is_hot
            )
            return point, adapted(tuning, report, self.target_accept, rate), report, swaps

        keys = jax.random.split(move_key, self.n_temperatures)
        points, tunings, reports, swaps = lax.map(
            move, (state.points, betas, state.tunings, keys, jnp.arange(self.n_temperatures) > 0)
        )
        order = _exchanged(points.log_likelihood, betas, state.iteration, exchange_key)
        points = jax.tree.map(lambda x: x[order], points)
        report = jax.tree.map(lambda x: x[order[0]], reports)
        # A draw that came down from rung 1 had its energies measured at that temperature.
        cooled = (betas[0] - betas[order[0]]) * points.log_likelihood[0]
        stats = Stats(
            report.diverging,
            report.energy - cooled,
            report.n_steps,
            report.accept_prob,
            report.step_size,
            swaps[0],
            2.0 * (order[0] != 0),  # Rung 0 is offered an exchange at every other step.
            cooled - report.potential_energy,
        )
        return ChainState(state.iteration + 1, key, points, tunings), stats


def _ratio(density: JointDensity) -> float:
    """Between neighbouring inverse temperatures. Exchanges need it nearer 1 as S grows."""
    size = sum(network.n_active for network in density.networks)
    return 1 / (1 + 1.6 / size**0.5)


def _n_rungs(density: JointDensity) -> int:
    if not any(map(hinges.has_hinges, density.networks)):
        return _N_RUNGS if density.has_hidden_units else 2
    needed = 1 + math.ceil(math.log(_HOTTEST_FOR_HINGES, _ratio(density)))
    return min(max(needed, _N_RUNGS), _MOST_RUNGS)


@dataclass(frozen=True)
class KernelOptions:
    """A user's choices for the kernel. None picks a value that suits the model."""

    target_accept: float | None = None
    n_temperatures: int | None = None
    max_tree_depth: int | None = None

    def __post_init__(self) -> None:
        if self.target_accept is not None:
            checks.fraction("target_accept", self.target_accept)
        for name in ("n_temperatures", "max_tree_depth"):
            if getattr(self, name) is not None:
                checks.whole_number(name, getattr(self, name))

    def depth(self, density: JointDensity) -> int:
        """A network's ridges are so long that NUTS would seldom turn; mask moves pay better."""
        return self.max_tree_depth or (6 if density.has_hidden_units else 9)

    def chain(self, density: JointDensity, n_warmup: int) -> Chain:
        refuse_an_active_share(density.networks, "SparseNUTS")
        n_temperatures = self.n_temperatures or _n_rungs(density)
        # Through smooth units a step is accepted until it diverges, so all shortfall is divergence.
        is_smooth = density.has_hidden_units and not any(map(hinges.has_hinges, density.networks))
        accept = self.target_accept or (0.96 if is_smooth else USUAL_ACCEPT)
        return Chain(density, n_warmup, accept, n_temperatures, self.depth(density))


def _exchanged(
    log_likelihood: jax.Array, betas: jax.Array, iteration: jax.Array, key: jax.Array
) -> jax.Array:
    """Which rung's point each rung takes. Even and odd pairs are offered an exchange in turn."""
    rungs = jnp.arange(len(betas))
    partner = jnp.clip(rungs + jnp.where((rungs + iteration) % 2 == 0, 1, -1), 0, len(betas) - 1)
    log_ratio = (betas - betas[partner]) * (log_likelihood[partner] - log_likelihood)
    uniform = jax.random.uniform(key, betas.shape)[jnp.minimum(rungs, partner)]
    return jnp.where(is_accepted(uniform, log_ratio), partner, rungs)
