"""The predictive law of an estimator: fixed draws from its members.

Fixing the draws makes a row's prediction the same whatever rows come with it. NumPy runs the
networks in float64, which compiles nothing. On a long table the device runs them, at the precision
of the fit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.devices import accelerators
from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.plain_objects import ByValue
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Record, Scalar, Sites
from ssdl_ppl.likelihoods import Likelihood, Ordinal
from ssdl_ppl.likelihoods.base import has_point_prediction
from ssdl_ppl.models import records
from ssdl_ppl.models.architecture import Architecture, ladder_width
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.groups import SD_SITE, shifted
from ssdl_ppl.models.levels import SITE, LevelEffects, forward_filled
from ssdl_ppl.posterior.device_networks import DeviceNetworks
from ssdl_ppl.posterior.group_draws import GroupDraws
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.posterior.stored_draws import pooled, thinned
from ssdl_ppl.tables import imputation
from ssdl_ppl.tables.design import Design

type Forward = Callable[[np.ndarray], Array]
"""From some rows of X to a member's outputs, (draws, rows[, outputs])."""

_ENCODED_FIELDS = ("architecture", "likelihood", "levels")

_N_DRAWS = 400
"""Of all members together. Time and file size grow with them, and Monte Carlo error falls."""
_FEWEST_MEMBER_DRAWS = 10
"""So that each of many members still shows its own spread."""
_CHUNK_ROWS = 128
"""The shape that is compiled. Larger chunks make fewer calls, and pad a short X more."""
_LONG_TABLE = 20_000
"""From this many rows on, compiling the networks pays."""
_LONG_CHUNK_ROWS = 2048
"""Of such a table. A layer's units for this many rows still fit in a CPU's cache."""
_ACCELERATOR_CHUNK_ROWS = 8192
"""An accelerator needs more rows to be kept busy."""
_BLOCK_CHUNKS = 8
"""Of one job. Smaller blocks balance the threads better, at more overhead."""
_LARGEST_SINGLE_INPUT = 1e6
"""In sds. A table that goes beyond it stays in float64, so that no variance overflows."""


@dataclass(frozen=True)
class MemberDraws:
    """Draws from one member, without the units and inputs that none of them uses."""

    architecture: Architecture
    columns: np.ndarray
    coefficients: np.ndarray
    likelihood: Likelihood
    latents: dict[str, np.ndarray]
    weight: float
    levels: LevelEffects | None = None
    effects: np.ndarray | None = None
    """Of the levels, a draw to a row."""
    group_effects: np.ndarray | None = None
    group_sds: np.ndarray | None = None
    """Of shape (draws, groups or groupings, moved outputs)."""

    @classmethod
    def of(cls, posterior: Posterior, sites: Sites, weight: float) -> "MemberDraws":
        model = bnn_of(posterior)
        return cls.at(model, model.network.coefficients(sites), sites, weight)

    @classmethod
    def at(cls, model: SparseBNN, theta: np.ndarray, sites: Sites, weight: float) -> "MemberDraws":
        """`sites` has the latents outside the network."""
        architecture, kept, columns = model.architecture.pruned((theta != 0).any(0))
        coefficients = theta[:, kept].astype(np.float64)
        likelihood = model.likelihood
        latents = {name: sites[name].astype(np.float64)[:, None] for name in likelihood.priors()}
        self = cls(architecture, columns, coefficients, likelihood, latents, float(weight))
        if model.groups is not None:
            effects = model.groups.effects(sites).astype(np.float32)
            self = replace(self, group_effects=effects, group_sds=sites[SD_SITE].astype(np.float64))
        if model.levels is None or not np.isin(model.levels.inputs, columns).any():
            return self
        return replace(self, levels=model.levels, effects=sites[SITE].astype(np.float32))

    def subset(self, draws: np.ndarray | slice) -> "MemberDraws":
        latents = {name: values[draws] for name, values in self.latents.items()}
        names = "coefficients", "effects", "group_effects", "group_sds"
        arrays = {name: x[draws] for name in names if (x := getattr(self, name)) is not None}
        return replace(self, latents=latents, **arrays)

    def used_inputs(self) -> np.ndarray:
        return self.columns[self.architecture.reaches_output(self.coefficients)[0].any(0)]

    def padded(self) -> "MemberDraws":
        """The same functions, padded with zeros to widths that other fits will share."""
        *own, outputs = self.architecture.widths
        n_features, *hidden = map(ladder_width, own)
        larger = replace(self.architecture, n_features=n_features, hidden=tuple(hidden))
        positions = larger.restricted([np.arange(width) for width in (*own, outputs)])[1]
        coefficients = np.zeros((len(self.coefficients), larger.n_coefficients))
        coefficients[:, positions] = self.coefficients
        columns = np.resize(self.columns, n_features)
        return replace(self, architecture=larger, columns=columns, coefficients=coefficients)

    def outputs(self, X: np.ndarray) -> np.ndarray:
        if self.levels is None or self.effects is None:
            return self.architecture.forward(self.coefficients, X[:, self.columns], np)
        used, inputs = np.nonzero(np.array(self.levels.inputs)[:, None] == self.columns)
        values = self.effects[:, self.levels.places(X)[:, used]].astype(np.float64)
        blank = self.levels.blanked(X)[:, self.columns]
        return forward_filled(self.architecture, self.coefficients, blank, inputs, values, np)

    def identified(self, X: np.ndarray) -> np.ndarray:
        """The outputs in a form on which chains should agree: a mean, or centred logits."""
        f, law = self.outputs(X), self.likelihood
        if law.n_outputs == 1 or isinstance(law, Ordinal):
            return f
        return (
            f - f.mean(-1, keepdims=True) if law.target == "label" else law.point_prediction(f, np)
        )

    def on_device(self) -> Forward:
        """`outputs`, compiled, with the draws uploaded once."""
        own = self.padded()
        starts = dict(zip(own.levels.inputs, own.levels.starts, strict=True)) if own.levels else {}
        is_level = np.isin(own.columns, list(starts))
        numbers, levels = own.columns[~is_level], own.columns[is_level]
        first_places = np.array([starts[j] for j in levels], int)
        effects = np.zeros((len(own.coefficients), 0)) if own.effects is None else own.effects
        networks = DeviceNetworks.of(own.architecture, own.coefficients, effects, is_level)
        return lambda X: networks.outputs(X.T[numbers], (X[:, levels].astype(int) + first_places).T)


@traced("likelihood", "f", "latents", "weight")
@dataclass(frozen=True)
class RowLaws:
    """The law of y for each (draw, row) under one likelihood, and the mixture weight of a draw."""

    likelihood: Likelihood
    f: Array
    latents: Mapping[str, Array]
    weight: Scalar | np.ndarray

    @classmethod
    def of(cls, members: Sequence[MemberDraws], outputs: Sequence[Array]) -> "RowLaws":
        """Members of one likelihood are joined, so that a summary compiles their law only once."""
        xp = np if isinstance(outputs[0], np.ndarray) else jnp
        latents = jax.tree.map(lambda *x: np.concatenate(x), *(own.latents for own in members))
        weights = Mixture(tuple(members)).draw_weights
        return cls(members[0].likelihood, xp.concatenate(outputs), latents, weights)

    @property
    def outputs(self) -> jax.Array:
        """f, in the widest float that is enabled."""
        return jnp.asarray(self.f, float)

    @property
    def weights(self) -> jax.Array:
        return jnp.full(len(self.f), self.weight)

    @property
    def distribution(self) -> Distribution:
        latents = {name: jnp.asarray(values) for name, values in self.latents.items()}
        return self.likelihood.distribution(self.outputs, latents)

    @property
    def point_prediction(self) -> jax.Array:
        """The likelihood's own, or else the law's mean or likeliest label, which f need not be."""
        if isinstance(self.likelihood, Ordinal):
            return self.distribution.logits.argmax(-1)
        stated = self.likelihood.point_prediction(self.outputs, jnp)
        if has_point_prediction(self.likelihood):
            return stated
        law = self.distribution
        try:
            if self.likelihood.target == "label":
                return law.log_prob(law.enumerate_support()).argmax(0)
            # Cauchy's law has no mean.
            return jnp.where(jnp.isnan(law.mean), stated, law.mean)
        except NotImplementedError:
            return stated

    def exposed(self, exposure: np.ndarray) -> "RowLaws":
        with np.errstate(divide="ignore"):
            return replace(self, f=self.likelihood.exposed(self.f, exposure, np))


@dataclass(frozen=True)
class Mixture:
    members: tuple[MemberDraws, ...]

    @classmethod
    def of(cls, posteriors: Sequence[Posterior], seed: int) -> "Mixture":
        # Equal counts give every fit the same shapes, so prediction compiles once.
        n_draws = max(_N_DRAWS // len(posteriors), _FEWEST_MEMBER_DRAWS)
        members = (
            MemberDraws.of(posterior, posterior.sample(n_draws, seed + number), 1 / len(posteriors))
            for number, posterior in enumerate(posteriors)
        )
        return cls(tuple(members))

    @classmethod
    def of_chains(
        cls, posteriors: Sequence[Posterior], n_draws: int, seed: int
    ) -> tuple["Mixture", np.ndarray, np.ndarray]:
        """The chains' own draws, each draw's member, and the draws' numbers by (chain, draw)."""
        members, chains, start = [], [], 0
        for number, posterior in enumerate(posteriors):
            draws = posterior.chains(n_draws, seed + number)[0]
            members.append(MemberDraws.of(posterior, pooled(draws), 1 / len(posteriors)))
            size = len(members[-1].coefficients)
            chains += list(np.arange(start, start := start + size).reshape(len(draws["mask"]), -1))
        owners = np.repeat(range(len(members)), [len(own.coefficients) for own in members])
        shortest = min(map(len, chains))
        order = np.array([chain[thinned(len(chain), shortest)] for chain in chains])
        return cls(tuple(members)), owners, order

    @property
    def likelihood(self) -> Likelihood:
        """That of the heaviest member, in standardised units."""
        return max(self.members, key=lambda member: member.weight).likelihood

    @property
    def weights(self) -> np.ndarray:
        """Of the members."""
        return np.array([member.weight for member in self.members])

    @property
    def draw_weights(self) -> np.ndarray:
        counts = [len(member.coefficients) for member in self.members]
        return np.repeat(np.divide(self.weights, counts), counts)

    @cached_property
    def groups(self) -> GroupDraws | None:
        effects = [own.group_effects for own in self.members if own.group_effects is not None]
        sds = [own.group_sds for own in self.members if own.group_sds is not None]
        return GroupDraws.of(np.concatenate(effects), np.concatenate(sds)) if sds else None

    def thinned(self, n_draws: int) -> "Mixture":
        """The same members with about `n_draws` in all. Each member's are in a random order."""
        each = slice(-(-n_draws // len(self.members)))
        return Mixture(tuple(member.subset(each) for member in self.members))

    def resampled(self, n_draws: int, rng: np.random.Generator) -> tuple["Mixture", np.ndarray]:
        """Draws of equal weight, and the number of each one's member."""
        counts = rng.multinomial(n_draws, self.weights)
        members = tuple(
            replace(member.subset(np.arange(n) % len(member.coefficients)), weight=n / n_draws)
            for member, n in zip(self.members, counts, strict=True)
            if n
        )
        return Mixture(members), np.repeat(np.arange(len(counts)), counts)

    def map_rows(
        self,
        summary: Callable[..., jax.Array],
        X: Design,
        per_row: np.ndarray | None = None,
        *,
        show: bool | None = False,
        n_jobs: int | None = None,
        **options: Any,
    ) -> np.ndarray:
        """`summary(laws, per_row, **options)` on chunks of one size; its first axis is the rows."""
        is_long = len(X) > _LONG_TABLE
        forwards: list[Forward] = [member.outputs for member in self.members]
        chunk_rows = _CHUNK_ROWS
        if is_long and max(X.X.max(), -X.X.min()) <= _LARGEST_SINGLE_INPUT:
            forwards = [member.on_device() for member in self.members]
            chunk_rows = _ACCELERATOR_CHUNK_ROWS if accelerators() else _LONG_CHUNK_ROWS
        block_rows = _BLOCK_CHUNKS * chunk_rows

        groups, ends = self.groups, np.cumsum([len(own.coefficients) for own in self.members])[:-1]

        def of_chunk(rows: np.ndarray) -> jax.Array:
            inputs = X.X[rows]
            outputs = self._completed([forward(inputs) for forward in forwards], X, rows)
            if groups is not None:
                places = None if X.groups is None else X.groups[rows]
                shifts = np.split(
                    groups.shifts(places, rows, options.get("seed"), in_turn=X.is_averaged), ends
                )
                outputs = [
                    shifted(*own, self.likelihood) for own in zip(outputs, shifts, strict=True)
                ]
            with jax.enable_x64(True):
                laws = self._laws(outputs)
                if X.exposure is not None:
                    laws = [law.exposed(X.exposure[rows]) for law in laws]
                return summary(laws, *(() if per_row is None else (per_row[rows],)), **options)

        def of_block(start: int) -> np.ndarray:
            stop = min(start + block_rows, len(X))
            parts = [np.asarray(of_chunk(rows)) for rows in _chunks(start, stop, chunk_rows)]
            advance(stop - start)
            return np.concatenate(parts)[: stop - start]

        with progress_bar("Predicting", len(X), show=show if is_long else False) as advance:
            blocks = run_all(of_block, range(0, len(X), block_rows), n_jobs, local=True)
        return np.concatenate(blocks, dtype=float if blocks[0].dtype.kind == "f" else None)

    def _completed(self, outputs: list[Array], design: Design, rows: np.ndarray) -> list[Array]:
        """The members' outputs, in which each draw has its own version of an incomplete row."""
        if design.is_incomplete is None or not (places := design.is_incomplete[rows]).any():
            return outputs
        completed = [np.array(f) for f in outputs]
        distinct, inverse = np.unique(rows[places], return_inverse=True)
        n_versions, sizes = imputation.N_COMPLETIONS, np.array([len(f) for f in outputs])
        # Members with too few draws for every version go on where the one before left off.
        firsts = (np.cumsum(sizes) - sizes) * (sizes < n_versions)
        for number, X in enumerate(design.completions(distinct)):
            for member, f, first in zip(self.members, completed, firsts, strict=True):
                if (start := (number - first) % n_versions) < len(f):
                    draws = slice(start, None, n_versions)
                    f[draws, places] = member.subset(draws).outputs(X)[:, inverse]
        return list(completed)

    def _laws(self, outputs: Sequence[Array]) -> list[RowLaws]:
        # A dataclass's own comparison fails on arrays.
        if all(ByValue.__eq__(own.likelihood, self.members[0].likelihood) for own in self.members):
            return [RowLaws.of(self.members, outputs)]
        return [RowLaws.of([own], [f]) for own, f in zip(self.members, outputs, strict=True)]

    def to_record(self) -> list[Record]:
        return [
            vars(member) | {name: records.encode(getattr(member, name)) for name in _ENCODED_FIELDS}
            for member in self.members
        ]

    @classmethod
    def from_record(cls, record: list[Record]) -> "Mixture":
        def member(item: Record) -> MemberDraws:
            decoded = {name: records.decode(item[name]) for name in _ENCODED_FIELDS}
            return MemberDraws(**item | decoded)

        return cls(tuple(map(member, record)))


def _chunks(start: int, stop: int, size: int) -> Iterator[np.ndarray]:
    """Row numbers in chunks, the last one filled up with its last row."""
    for first in range(start, stop, size):
        yield np.minimum(np.arange(first, first + size), stop - 1)
