"""The predictive law of an estimator: fixed draws from its members, evaluated in float64.

Fixing the draws makes a row's prediction the same whatever rows come with it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from ssdl_ppl._runtime.jobs import run_all
from ssdl_ppl._runtime.progress import progress_bar
from ssdl_ppl._runtime.pytrees import traced
from ssdl_ppl._runtime.types import Array, Scalar, Sites
from ssdl_ppl.io.storage import Record
from ssdl_ppl.likelihoods import Likelihood, Ordinal
from ssdl_ppl.likelihoods.base import has_point_prediction
from ssdl_ppl.models import records
from ssdl_ppl.models.architecture import Architecture, ladder_width
from ssdl_ppl.models.levels import SITE, LevelEffects, forward_filled
from ssdl_ppl.posterior.posterior import Posterior, bnn_of
from ssdl_ppl.posterior.thinning import pooled, thinned
from ssdl_ppl.tables import imputation
from ssdl_ppl.tables.design import Design

_ENCODED_FIELDS = ("architecture", "likelihood", "levels")


@dataclass(frozen=True)
class PredictionSettings:
    """How many draws stand for the posterior, and how a table's rows are batched."""

    n_draws: int = 400
    """Of all members together. Time and file size grow with them, and Monte Carlo error falls."""
    fewest_member_draws: int = 50
    """So that each of many members still shows its own spread."""
    chunk_rows: int = 128
    """The one shape that is compiled. Larger chunks make fewer calls, and pad a short X more."""
    block_rows: int = 2048
    """Of one job. Smaller blocks balance the threads better, at more overhead."""
    long_table: int = 20_000
    """From this many rows on, compiling the networks pays."""


SETTINGS = PredictionSettings()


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

    @classmethod
    def of(cls, posterior: Posterior, sites: Sites, weight: float) -> "MemberDraws":
        (network,) = posterior.structure.networks
        theta = network.coefficients(sites)
        used = sites["mask"] if network.gates is None else theta != 0
        architecture, kept, columns = network.architecture.pruned(used.any(0))
        coefficients = theta[:, kept].astype(np.float64)
        model = bnn_of(posterior)
        likelihood = model.likelihood
        latents = {name: sites[name].astype(np.float64)[:, None] for name in likelihood.priors()}
        self = cls(architecture, columns, coefficients, likelihood, latents, float(weight))
        if model.levels is None or not np.isin(model.levels.inputs, columns).any():
            return self
        return replace(self, levels=model.levels, effects=sites[SITE].astype(np.float32))

    def subset(self, draws: np.ndarray | slice) -> "MemberDraws":
        latents = {name: values[draws] for name, values in self.latents.items()}
        effects = None if self.effects is None else self.effects[draws]
        return replace(
            self, coefficients=self.coefficients[draws], latents=latents, effects=effects
        )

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

    def outputs(self, X: np.ndarray, *, compiled: bool = False) -> Array:
        if self.levels is None or self.effects is None:
            forward = _forward if compiled else partial(Architecture.forward, xp=np)
            return forward(self.architecture, self.coefficients, X[:, self.columns])
        used, inputs = np.nonzero(np.array(self.levels.inputs)[:, None] == self.columns)
        values = self.effects[:, self.levels.places(X)[:, used]].astype(np.float64)
        arguments = self.architecture, self.coefficients, self.levels.blanked(X)[:, self.columns]
        if compiled:
            return _forward_filled(*arguments, inputs, values, jnp)
        return forward_filled(*arguments, inputs, values, np)

    def laws(self, X: np.ndarray, *, compiled: bool = False) -> "RowLaws":
        f = self.outputs(X, compiled=compiled)
        return RowLaws(self.likelihood, f, self.latents, self.weight / len(f))


@traced("likelihood", "f", "latents", "weight")
@dataclass(frozen=True)
class RowLaws:
    """One member's law of y for each (draw, row), and the mixture weight of each draw."""

    likelihood: Likelihood
    f: Array
    latents: Mapping[str, Array]
    weight: Scalar

    @property
    def distribution(self) -> Distribution:
        latents = {name: jnp.asarray(values) for name, values in self.latents.items()}
        return self.likelihood.distribution(jnp.asarray(self.f), latents)

    @property
    def point_prediction(self) -> jax.Array:
        """The likelihood's own, or else the law's mean or likeliest label, which f need not be."""
        if isinstance(self.likelihood, Ordinal):
            return self.distribution.logits.argmax(-1)
        stated = self.likelihood.point_prediction(jnp.asarray(self.f), jnp)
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
        n_draws = max(SETTINGS.n_draws // len(posteriors), SETTINGS.fewest_member_draws)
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
    def draw_weights(self) -> np.ndarray:
        counts = [len(member.coefficients) for member in self.members]
        return np.repeat(np.divide([member.weight for member in self.members], counts), counts)

    def thinned(self, n_draws: int) -> "Mixture":
        """The same members with about `n_draws` in all. Each member's are in a random order."""
        each = slice(-(-n_draws // len(self.members)))
        return Mixture(tuple(member.subset(each) for member in self.members))

    def resampled(self, n_draws: int, rng: np.random.Generator) -> tuple["Mixture", np.ndarray]:
        """Draws of equal weight, and the number of each one's member."""
        counts = rng.multinomial(n_draws, [member.weight for member in self.members])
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
        **options: object,
    ) -> np.ndarray:
        """`summary(laws, per_row, **options)` on chunks of one size; its first axis is the rows."""
        is_long = len(X) > SETTINGS.long_table
        members = [member.padded() for member in self.members] if is_long else self.members

        def of_block(start: int) -> np.ndarray:
            parts, stop = [], min(start + SETTINGS.block_rows, len(X))
            for rows in _chunks(start, stop):
                laws = _laws(X, members, rows, compiled=is_long)
                if X.exposure is not None:
                    laws = [law.exposed(X.exposure[rows]) for law in laws]
                extra = () if per_row is None else (per_row[rows],)
                parts.append(np.asarray(summary(laws, *extra, **options)))
            advance(stop - start)
            return np.concatenate(parts)[: stop - start]

        starts = range(0, len(X), SETTINGS.block_rows)
        with (
            jax.enable_x64(True),
            progress_bar("Predicting", len(X), show=show if is_long else False) as advance,
        ):
            return np.concatenate(run_all(of_block, starts, n_jobs, local=True))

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


def _laws(
    design: Design, members: Sequence[MemberDraws], rows: np.ndarray, *, compiled: bool
) -> list[RowLaws]:
    laws = [member.laws(design.X[rows], compiled=compiled) for member in members]
    if design.is_incomplete is None or not (places := design.is_incomplete[rows]).any():
        return laws
    outputs = [np.array(law.f) for law in laws]
    distinct, inverse = np.unique(rows[places], return_inverse=True)
    for number, X in enumerate(design.completions(distinct)):
        draws = slice(number, None, imputation.SETTINGS.n_completions)
        for member, f in zip(members, outputs, strict=True):
            f[draws, places] = member.subset(draws).outputs(X)[:, inverse]
    return [replace(law, f=f) for law, f in zip(laws, outputs, strict=True)]


def _chunks(start: int, stop: int) -> Iterator[np.ndarray]:
    """Row numbers in chunks, the last one filled up with its last row."""
    for first in range(start, stop, SETTINGS.chunk_rows):
        yield np.minimum(np.arange(first, first + SETTINGS.chunk_rows), stop - 1)


_forward = jax.jit(Architecture.forward, static_argnums=0)
_forward_filled = jax.jit(forward_filled, static_argnums=(0, 5))
