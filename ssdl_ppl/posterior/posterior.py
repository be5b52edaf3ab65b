"""What every posterior offers, given a way to draw from it."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np
from scipy.special import logsumexp

from ssdl_ppl._runtime import checks
from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Model, Sites
from ssdl_ppl.errors import InputError, TemperingWarning
from ssdl_ppl.io import storage
from ssdl_ppl.models.problem import Problem
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior import arviz_export
from ssdl_ppl.posterior.quantities import log_likelihood_of, outputs_of, powers_of

if TYPE_CHECKING:
    from xarray import DataTree


_BLOCK_ENTRIES = 2**22
"""Draws are made in blocks of about this many numbers, which bounds the memory."""


class Posterior(ABC):
    """A fitted posterior. With several networks, coefficients are joined in the order of calls."""

    kind: ClassVar[str]

    def __init__(
        self, setting: FitContext, structure: Structure, seed: int | None, seconds: float
    ) -> None:
        self.setting, self.structure = setting, structure
        self.seed, self.seconds = seed, seconds

    @property
    def model(self) -> Model:
        return self.setting.model

    @property
    def label(self) -> str:
        """The method, for tables and legends."""
        return self.kind

    @abstractmethod
    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        """Joint draws. Without `whole_slab`, the inactive slab entries may hold anything."""

    @abstractmethod
    def to_record(self) -> storage.Record: ...

    def convergence_problem(self) -> str | None:
        """Why the fit may not have converged, or None if nothing suggests it."""
        return None

    def sample(self, n_draws: int, seed: int = 0) -> Sites:
        """Joint draws of every latent site, by name, with the draws on the first axis."""
        return self._draw(np.random.default_rng(seed), checks.whole_number("n_draws", n_draws))

    def sample_coefficients(self, n_draws: int, seed: int = 0) -> np.ndarray:
        """Draws of shape (n_draws, T), with exactly S active coefficients in each.

        They include any learned scale and gate, so those behind a closed gate are 0.
        """
        sites = self.sample(n_draws, seed)
        return np.hstack([network.coefficients(sites) for network in self.structure.networks])

    def sample_outputs(
        self, X: Any, n_draws: int, seed: int = 0, *, model_kwargs: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """Draws of f, of shape (n_draws, rows): the model's site `f`, or its network's output.

        `model_kwargs` replace the fit's where they belong to the rows, as group labels do.
        """
        problem = self.problem(X, None, model_kwargs)
        return self.evaluate(outputs_of, problem, self.sample(n_draws, seed))

    def log_predictive_density(
        self,
        X: Any,
        y: Any,
        *,
        n_draws: int = 1000,
        seed: int = 0,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """log E p(y | x, θ) for each row, with the untempered likelihood."""
        problem = self.problem(X, y, model_kwargs)
        checks.targets(problem.y, problem.n_rows)
        sizes = self._blocks(checks.whole_number("n_draws", n_draws), problem.n_rows)
        rng, problem = np.random.default_rng(seed), jax.device_put(problem)
        blocks = (self._draw(rng, size, whole_slab=False) for size in sizes)
        sums = [logsumexp(self.evaluate(log_likelihood_of, problem, sites), 0) for sites in blocks]
        return logsumexp(sums, 0) - math.log(n_draws)

    @cached_property
    def inclusion_probability(self) -> np.ndarray:
        """Each coefficient's probability of being active, of shape (T,)."""
        names = [network.site("mask") for network in self.structure.networks]
        return self._mask_average(lambda sites: np.hstack([sites[name] for name in names]))

    @cached_property
    def feature_inclusion(self) -> np.ndarray:
        """Each input's probability of being joined to an output by active weights and an open gate.

        It says whether an input is used, not how much it matters.
        """
        networks = self.structure.networks
        if len({network.architecture.n_features for network in networks}) > 1:
            raise InputError("feature_inclusion needs all the networks to take the same inputs.")
        shape = networks[0].architecture
        if len(networks) == 1 and not (shape.hidden or shape.n_terms or networks[0].gates):
            ((weights, _),) = shape.layers(self.inclusion_probability)
            if weights.shape[1] == 1:
                return weights[:, 0]
        return self._mask_average(lambda sites: np.any(self.connections(sites), axis=0))

    def connections(self, sites: Sites) -> list[np.ndarray]:
        """For each network, draw and input: whether active weights join the input to an output."""
        return [network.connections(sites) for network in self.structure.networks]

    def connection_draws(self) -> np.ndarray:
        """Whether each input is used, as (chains, draws, inputs). A guide has one chain."""
        rng = np.random.default_rng(0)
        blocks = (self._draw_masks(rng, size) for size in self._blocks(self._n_mask_draws))
        return np.concatenate([np.any(self.connections(sites), axis=0) for sites in blocks])[None]

    def chains(self, n_draws: int | None = None, seed: int = 0) -> tuple[Sites, Sites]:
        """Draws and sampler statistics with leading axes (chain, draw). A guide has one chain."""
        sites = self.sample(1000 if n_draws is None else n_draws, seed)
        return {name: values[None] for name, values in sites.items()}, {}

    def to_arviz(
        self,
        X: Any,
        y: Any,
        *,
        n_draws: int | None = None,
        seed: int = 0,
        model_kwargs: Mapping[str, Any] | None = None,
    ) -> "DataTree":
        """The draws, f, the untempered log-likelihood, replicates of y and the data, for ArviZ.

        `n_draws` is the most draws for each chain. By default a sampler gives all that it holds,
        and a guide 1,000. When α < 1 this warns that `arviz.loo` is wrong: use `ssdl_ppl.loo`.
        A Gibbs posterior has no log-likelihood and no replicates.
        """
        problem = self.problem(X, y, model_kwargs)
        names = getattr(checks.as_pandas(X), "columns", None)
        tree = arviz_export.to_datatree(self, problem, names, n_draws, seed)
        if self.structure.has_density and (power := self.likelihood_power(problem)) < 1:
            warnings.warn(
                f"The likelihood is tempered (α = {power:g}), so arviz.loo and plot_loo_pit are "
                "wrong on this tree. Use ssdl_ppl.loo, and pass its results to arviz.compare.",
                TemperingWarning,
                stacklevel=2,
            )
        return tree

    def likelihood_power(self, problem: Problem) -> float:
        """α, as the model applies it to its target. With a weight for each row, the smallest."""
        if not self.structure.has_density:
            return getattr(self.model, "likelihood_power", 1.0)
        return float(self.evaluate(powers_of, problem, self.sample(1)).min())

    def save(self, path: storage.PathLike) -> None:
        """Write one file, which `ssdl_ppl.load` opens."""
        storage.write(path, self.kind, self.to_record())

    def problem(self, X: Any, y: Any, model_kwargs: Mapping[str, Any] | None) -> Problem:
        """The fit's model on other data."""
        problem = Problem.of(self.model, X, y, self.setting.model_kwargs | dict(model_kwargs or {}))
        if problem.X.shape[1] != self.setting.x_shape[1]:
            raise InputError(
                f"X must have shape (rows, {self.setting.x_shape[1]}), not {problem.X.shape}."
            )
        return problem

    def evaluate(self, function: Callable[..., Any], problem: Problem, sites: Sites) -> np.ndarray:
        """`function(problem, draw)` for each draw in `sites`."""
        values = np.asarray(_map_draws(function, problem, self._point_estimates(), sites))
        return values.astype(float) if values.dtype.kind == "f" else values

    def _point_estimates(self) -> dict[str, Any]:
        """Values for any `numpyro.param` sites of the model itself."""
        return {}

    @property
    def _n_mask_draws(self) -> int:
        return int(np.clip(1e5 / sum(net.n_active for net in self.structure.networks), 400, 8000))

    def _mask_average(self, statistic: Callable[[Sites], np.ndarray]) -> np.ndarray:
        n_draws, rng = self._n_mask_draws, np.random.default_rng(0)
        counts = (statistic(self._draw_masks(rng, size)).sum(0) for size in self._blocks(n_draws))
        return np.asarray(sum(counts)) / n_draws

    def _draw_masks(self, rng: np.random.Generator, n_draws: int) -> Sites:
        return self._draw(rng, n_draws, whole_slab=False)

    def _blocks(self, n_draws: int, n_rows: int = 0) -> list[int]:
        size = max(_BLOCK_ENTRIES // (self.structure.n_coefficients + n_rows), 1)
        return [min(size, n_draws - start) for start in range(0, n_draws, size)]

    def _shared_record(self) -> storage.Record:
        return {"setting": self.setting.to_record(), "seed": self.seed, "seconds": self.seconds}


@jax.jit(static_argnums=0)
@full_precision()
def _map_draws(function: Callable[..., Any], problem: Problem, params: Any, sites: Any) -> Any:
    with handler_lock:
        return jax.lax.map(lambda draw: function(problem, params | draw), sites)
