"""One chain: it chooses the working set, runs blocks of transitions, and keeps draws."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import numpy as np
from scipy import sparse
from scipy.special import expit, softmax

from ssdl_ppl._runtime.types import Advance, Sites
from ssdl_ppl.likelihoods import Bounded, Likelihood, Ordinal
from ssdl_ppl.mcmc.gated import kernel
from ssdl_ppl.mcmc.gated.data import ChainData, unit_columns
from ssdl_ppl.mcmc.gated.density import GatedDensity, HostPoint, Point, unconstrained
from ssdl_ppl.mcmc.gated.hmc import fisher_at
from ssdl_ppl.mcmc.gated.kernel import Stats, Tuning
from ssdl_ppl.mcmc.gated.levels import draw_sweeps
from ssdl_ppl.mcmc.gated.working_set import Layout, first_width
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.levels import SITE, forward_filled
from ssdl_ppl.models.row_arguments import RowArguments


@dataclass(frozen=True)
class ChainSettings:
    """How a chain begins, and which gates it makes permanent."""

    first_step: float = 0.1
    """HMC's step size before it adapts. Too large a one wastes the first transitions."""
    held_strength: float = 0.3
    """Of a gate that is held open. A weaker one fits less; a stronger one closes less easily."""
    least_warmup_to_hold: int = 40
    """A shorter warm-up would end before the needless gates had closed again."""
    similar_correlation: float = 0.7
    """Above this correlation with an open column, a column is favoured for a permanent slot."""


SETTINGS = ChainSettings()


class Kept(NamedTuple):
    """Draws, one to a row. Coefficients behind closed gates are left out."""

    iteration: np.ndarray
    slab: sparse.csr_array
    strengths: sparse.csr_array
    connections: sparse.csr_array
    log_scales: np.ndarray
    free: np.ndarray
    effects: np.ndarray | None
    predictions: np.ndarray
    """At the diagnosed rows."""
    stats: Stats


class GatedChain:
    """The step size and the mass matrix adapt ever less, so that they do no harm in the limit."""

    def __init__(
        self,
        model: SparseBNN,
        data: ChainData,
        sites: Sites,
        rng: np.random.Generator,
        *,
        n_warmup: int,
        n_cooling: int,
        n_leapfrogs: int,
        target_accept: float,
    ) -> None:
        """Start at `sites`. The likelihood's power rises to α over `n_cooling` transitions."""
        self.model, self.data, self.rng = model, data, rng
        self.block_length = block = kernel.SETTINGS.block
        self.n_warmup, self.n_cooling = -(-n_warmup // block) * block, n_cooling
        self.n_leapfrogs, self.target_accept = n_leapfrogs, target_accept
        latents = {name: np.asarray(sites[name], float) for name in model.likelihood.priors()}
        self.point = Point(
            np.asarray(sites["mask"]) != 0,
            np.asarray(sites["slab"], float) / model.slab.sd,
            np.log(sites["slab_scale"]) if model.slab.is_learned else np.zeros(0),
            model.network.strengths(sites),
            np.asarray(unconstrained(model.likelihood, latents)),
            None if model.levels is None else np.asarray(sites[SITE], float),
        )
        self.log_step, self.n_done, self.next_tuning = math.log(SETTINGS.first_step), 0, 0
        self.kept: list[Kept] = []
        self.open_share = np.zeros(len(self.point.strengths))
        """For each gate, a moving average of whether it is open."""
        assert model.gates is not None
        self.gate_of = model.gates.gate_of(model.n_features)
        self.coefficient_gate = np.append(self.gate_of, -1)[model.architecture.input_of()]
        width = first_width(data.n_rows, model.n_features)
        self.layout = Layout.of(model, self.point.strengths > 0, self.open_share, width)
        self.working = self.layout.draw_working_set(self.point.strengths > 0, data.sample, rng)
        can_hold = not n_cooling and n_warmup >= SETTINGS.least_warmup_to_hold
        self.n_held_open = n_warmup // 3 if can_hold else 0
        if self.n_held_open:
            self._open_permanent_gates()

    def _open_permanent_gates(self) -> None:
        """A guide closes too many gates, and a chain closes one more easily than it opens one.

        So the warm-up begins with every permanent gate held open, at weights too small to change
        the function.
        """
        if self.layout.n_rotating:
            self.layout = self._new_layout()
        is_opened = np.isin(np.arange(len(self.open_share)), self.layout.permanent)
        is_opened &= self.point.strengths == 0
        is_new = np.append(is_opened, False)[self.coefficient_gate]
        self.point = self.point._replace(
            slab=np.where(is_new, 1e-3 * self.rng.standard_normal(len(is_new)), self.point.slab),
            strengths=np.where(is_opened, SETTINGS.held_strength, self.point.strengths),
        )

    def extended(self, advance: Advance, length: int, stride: int) -> Self:
        """Go on to `length` transitions after the warm-up, keeping every `stride`-th."""
        while self.n_done < self.n_warmup + length:
            iterations = self.n_done - self.n_warmup + np.arange(self.block_length)
            density, points, stats = self._block()
            if len(kept := np.flatnonzero((iterations >= 0) & (iterations % stride == 0))):
                draws = jax.tree.map(lambda x, at=kept: x[at], (iterations, points, stats))
                self.kept.append(self._keep(density, *draws))
            advance(self.block_length)
        return self

    def _block(self) -> tuple[GatedDensity, HostPoint, Stats]:
        rng, is_open = self.rng, self.point.strengths > 0
        # An exact conditional draw: the mask's ones behind closed gates are placed uniformly.
        is_hidden = np.append(~is_open, False)[self.coefficient_gate]
        self.point.mask[is_hidden] = rng.permutation(self.point.mask[is_hidden])
        self.open_share = 0.9 * self.open_share + 0.1 * is_open
        is_filling_up = 2 * is_open[self.layout.pool].sum() > self.layout.n_rotating
        is_due = self.n_done >= self.next_tuning or is_filling_up
        if self.layout.n_rotating:
            self.layout = self._new_layout() if is_due else self.layout
            self.working = self.layout.draw_working_set(is_open, self.data.sample, rng)
        density, point = self._density(), self.working.narrowed(self.point)
        if is_due:
            fisher = jax.device_put(fisher_at(density, point, self.working.is_permanent, rng))
            self.tuning = Tuning(fisher, self.n_leapfrogs, self.target_accept)
            self.next_tuning = self.n_done + max(self.n_done - self.n_warmup, self.n_done // 8) // 2
        first_age = max(self.n_done - self.n_cooling, min(self.n_done, 20))
        ages = first_age + np.arange(self.block_length)
        rates, is_held = 1.5 / (1 + ages) ** 0.6, self.n_done < self.n_held_open
        randoms = kernel.draw_randoms(rng, self.working, point, rates, is_held=is_held)
        if (levels := self.model.levels) is not None:
            counts = self.data.level_counts(levels.size)
            randoms = randoms._replace(sweeps=draw_sweeps(rng, levels, counts, self.block_length))
        log_step, points, stats = jax.device_get(
            kernel.advance(density, self.tuning, point, np.float64(self.log_step), randoms)
        )
        self.point = self.working.widened(jax.tree.map(lambda x: x[-1], points), self.point)
        self.log_step, self.n_done = float(log_step), self.n_done + self.block_length
        return density, points, stats

    def _density(self) -> GatedDensity:
        data, power = self.data, self.model.likelihood_power
        if self.n_done < self.n_cooling:
            power *= max(float(data.total_weight), 1) ** (self.n_done / self.n_cooling - 1)
        rows = data.in_chunks(self.working.padded_columns, power)
        return GatedDensity(self.working.narrow, rows, data.total_weight, self.working.slots)

    def _new_layout(self) -> Layout:
        """Spare slots go to gates that were open lately, resemble open ones or fit the errors."""
        data, is_open = self.data, self.point.strengths > 0
        theta = self._density().coefficients(self.working.narrowed(self.point), np)
        f = self._outputs(theta, self.point.effects, data.sampled)
        errors = _errors(
            self.model.likelihood, f, data.y[data.sampled], data.given.of_rows(data.sampled)
        )
        errors = unit_columns(errors)
        squares = unit_columns(data.sample**2)
        score = sum(((terms.T @ errors) ** 2).sum(1) for terms in (data.sample, squares))
        open_columns = data.sample[:, is_open[self.gate_of]]
        correlation = np.abs(data.sample.T @ open_columns).max(1, initial=0)
        is_similar, by_gate = correlation > SETTINGS.similar_correlation, np.zeros(len(is_open))
        np.maximum.at(by_gate, self.gate_of, score + correlation * is_similar)
        needed = is_open | (self.open_share > 0.2)
        return Layout.of(self.model, needed, by_gate + self.open_share / 4, self.layout.width)

    def _outputs(
        self, theta: np.ndarray, effects: np.ndarray | None, rows: np.ndarray
    ) -> np.ndarray:
        working, places = self.working, self.data.places
        shape, X = working.narrow.architecture, self.data.X[np.ix_(rows, working.padded_columns)]
        if places is None:
            return shape.forward(theta, X, np)
        assert effects is not None
        assert working.slots.of_levels is not None
        values = effects[..., places[rows]]
        return forward_filled(shape, theta, X, working.slots.of_levels, values, np)

    def _keep(
        self, density: GatedDensity, iterations: np.ndarray, points: HostPoint, stats: Stats
    ) -> Kept:
        working, shape = self.working, self.working.narrow.architecture
        theta = density.coefficients(points, np)
        is_open = points.strengths[:, working.slots.gate_slot] > 0
        connected = shape.reaches_output(points.mask)[0] & is_open
        f = self._outputs(theta, points.effects, self.data.diagnosed)
        if self.model.likelihood.target != "label":
            f = f if shape.n_outputs == 1 else self.model.likelihood.point_prediction(f, np)
        elif shape.n_outputs > 1 and not isinstance(self.model.likelihood, Ordinal):
            f = f - f.mean(-1, keepdims=True)
        slab = np.where(theta != 0, points.slab * self.model.slab.sd, 0)
        return Kept(
            iterations,
            _spread(slab, working.positions, self.model.n_coefficients),
            _spread(points.strengths[:, working.first_slots], working.gates, len(self.open_share)),
            _spread(connected, working.columns, self.model.n_features),
            points.log_scales,
            points.free,
            points.effects,
            f.reshape(len(f), -1),
            stats,
        )


def _errors(
    likelihood: Likelihood, f: np.ndarray, y: np.ndarray, given: RowArguments
) -> np.ndarray:
    """What one network leaves unexplained, with a column for each class."""
    if isinstance(likelihood, Bounded):
        shares = (y - likelihood.low) / (likelihood.high - likelihood.low)
        return (shares - expit(likelihood.logit(f, np)))[:, None]
    if likelihood.target != "label":
        predicted = likelihood.point_prediction(np.asarray(given.exposed(likelihood, f, np)), np)
        return (given._replace(exposure=None).plain_target(y) - predicted)[:, None]
    if f.ndim == 1 or isinstance(likelihood, Ordinal):
        return (y.clip(0) / max(y.max(), 1) - expit(f.reshape(len(y), -1)[:, 0]))[:, None]
    return (y[:, None] == np.arange(f.shape[1])) - softmax(f, axis=1)


def _spread(values: np.ndarray, places: np.ndarray, size: int) -> sparse.csr_array:
    """Rows of length `size`, with the nonzero `values` at `places`."""
    rows, columns = np.nonzero(values)
    indices = rows.astype(np.int32), places[columns].astype(np.int32)
    return sparse.csr_array((values[rows, columns], indices), (len(values), size))
