"""The posterior of a guide that the user wrote."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from ssdl_ppl._runtime.compiling import handler_lock
from ssdl_ppl._runtime.devices import full_precision
from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.errors import InputError
from ssdl_ppl.io.storage import Record
from ssdl_ppl.models.problem import Problem, log_terms
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.structure import Structure
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.stored_draws import SampledPosterior
from ssdl_ppl.svi.elbo import N_BLOCKS, Estimate, block_size

_SAVED_DRAWS = 4000


class OwnGuidePosterior(Posterior):
    """Draws come from running the guide, and `elbo` is the mean of log p - log q over them.

    A guide is code, so a saved file holds draws from it in its place.
    """

    kind = SampledPosterior.kind

    def __init__(
        self,
        problem: Problem,
        structure: Structure,
        guide: Callable[..., Any],
        params: Mapping[str, Any],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(FitContext.of(problem), structure, None, math.nan)
        self.guide, self.params, self._problem = guide, dict(params), problem
        n_draws = N_BLOCKS * block_size(problem.n_rows, structure.n_coefficients)
        self.elbo, self.elbo_se = Estimate.of_mean(self._map(self._log_weight, rng, n_draws))

    @property
    def label(self) -> str:
        return getattr(self.guide, "__name__", type(self.guide).__name__)

    def _run_guide(self, key: jax.Array) -> tuple[dict[str, jax.Array], Any]:
        guide = handlers.substitute(handlers.seed(self.guide, key), self.params)
        trace = handlers.trace(guide).get_trace(*self._problem.args, **self._problem.kwargs)
        sites = {name: trace[name]["value"] for name in self.structure.site_names if name in trace}
        for network in self.structure.networks:
            if network.n_active == network.n_coefficients:
                sites.setdefault(network.site("mask"), jnp.ones(network.n_coefficients, int))
        if missing := [name for name in self.structure.site_names if name not in sites]:
            raise InputError(f"The guide does not sample the model's site(s) {missing}.")
        return sites, sum(log_terms(trace))

    def _log_weight(self, key: jax.Array) -> jax.Array:
        sites, log_q = self._run_guide(key)
        log_p = sum(log_terms(self._problem.trace(self.params | sites)[0]))
        for network in self.structure.networks:
            log_p += network.mask_prior().log_prob(sites[network.site("mask")])
            log_p += network.slab_prior().log_prob(sites[network.site("slab")])
        return log_p - log_q

    def _map(self, function: Callable[[jax.Array], Any], rng: np.random.Generator, n: int) -> Any:
        keys = jax.random.split(jax.random.key(rng.integers(2**31)), n)
        with handler_lock, full_precision():
            return jax.device_get(jax.lax.map(function, keys))

    def _draw(self, rng: np.random.Generator, n_draws: int, *, whole_slab: bool = True) -> Sites:
        return self._map(lambda key: self._run_guide(key)[0], rng, n_draws)

    def _point_estimates(self) -> dict[str, Any]:
        return self.params

    def to_record(self) -> Record:
        draws = {name: values[None] for name, values in self.sample(_SAVED_DRAWS).items()}
        return self._shared_record() | {
            "draws": draws,
            "params": self.params,
            "elbo": [self.elbo, self.elbo_se],
        }
