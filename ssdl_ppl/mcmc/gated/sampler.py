"""Starting the chains of a gated network, and pooling them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

import jax
import numpy as np
from scipy import sparse

from ssdl_ppl._runtime.types import Advance, Model, Sites
from ssdl_ppl.mcmc.gated.chain import GatedChain, Kept
from ssdl_ppl.mcmc.gated.data import ChainData
from ssdl_ppl.mcmc.gated.density import constrained
from ssdl_ppl.mcmc.sampler import refuse_if_not_finite
from ssdl_ppl.mcmc.tempered.kernel import KernelOptions
from ssdl_ppl.models.bnn import SparseBNN
from ssdl_ppl.models.levels import SITE
from ssdl_ppl.models.records import FitContext
from ssdl_ppl.models.slabs.gaussian import LOG_SCALE_MEAN, LOG_SCALE_SD, GaussianSlab
from ssdl_ppl.models.structure import structure_of
from ssdl_ppl.posterior.diagnostics import Diagnostics, worst_case
from ssdl_ppl.posterior.posterior import Posterior
from ssdl_ppl.posterior.stored_draws import GatedDraws


@dataclass(frozen=True)
class GatedSettings:
    """The defaults of `fit_mcmc`'s options for this kernel."""

    target_accept: float = 0.8
    """A higher one shortens the steps, which then diverge less often and travel less far."""
    max_tree_depth: int = 6
    """A trajectory has 2 to this power steps. Longer ones leave less time for the other moves."""


SETTINGS = GatedSettings()


def can_sample(model: Model) -> TypeGuard[SparseBNN]:
    if type(model) is not SparseBNN:
        return False
    return model.gates is not None and isinstance(model.slab, GaussianSlab)


def work(n_rows: int, n_coefficients: int) -> float:
    """What one transition costs, in the units of the tempered sampler's `cost.work`."""
    return (n_rows + 100) * (n_coefficients + 30) / 25


@dataclass(frozen=True)
class GatedSampler:
    context: FitContext
    data: ChainData
    options: KernelOptions
    n_warmup: int
    seed: int

    @property
    def model(self) -> SparseBNN:
        assert isinstance(self.context.model, SparseBNN)
        return self.context.model

    def warmed_up(self, advance: Advance, start: tuple[int, Sites | None]) -> GatedChain:
        seed, sites = start
        rng = np.random.default_rng(seed)
        chain = GatedChain(
            self.model,
            self.data,
            sites or _prior_draw(self.model, rng),
            rng,
            n_warmup=self.n_warmup,
            n_cooling=0 if sites else self.n_warmup // 2,
            n_leapfrogs=2 ** (self.options.max_tree_depth or SETTINGS.max_tree_depth),
            target_accept=self.options.target_accept or SETTINGS.target_accept,
        )
        return chain.extended(advance, 0, 1)

    def extended(self, advance: Advance, length: int, stride: int, chain: GatedChain) -> GatedChain:
        return chain.extended(advance, length, stride)

    def posterior(self, chains: Sequence[GatedChain], length: int, stride: int) -> Posterior:
        blocks = [block for chain in chains for block in chain.kept]
        iterations = np.concatenate([block.iteration for block in blocks])
        rows = np.flatnonzero((iterations % stride == 0) & (iterations < length))

        def joined(*parts: np.ndarray | sparse.csr_array) -> np.ndarray | sparse.csr_array:
            if sparse.issparse(parts[0]):
                return sparse.vstack(parts, "csr")[rows]
            values = np.concatenate(parts)[rows]
            return values.reshape(len(chains), len(rows) // len(chains), *values.shape[1:])

        kept: Kept = jax.tree.map(joined, *blocks)
        stats = kept.stats
        refuse_if_not_finite(stats.energy)
        has_mask = self.model.n_active < self.model.n_coefficients
        connections = kept.connections.toarray().reshape(*stats.energy.shape, -1)
        diagnostics = Diagnostics(
            *worst_case(kept.predictions),
            n_divergent=int(stats.diverging.sum()),
            n_draws=stats.diverging.size,
            swap_acceptance=float(stats.swap_acceptance.mean()) if has_mask else math.nan,
            exchange_acceptance=math.nan,
            chain_inclusion=connections.mean(1),
        )
        live = {"slab": kept.slab, "strengths": kept.strengths, "connections": kept.connections}
        source = GatedDraws(structure_of(self.model), live, self._latents(kept), stats._asdict())
        return Posterior("gated", self.context, source, diagnostics, self.seed)

    def _latents(self, kept: Kept) -> Sites:
        model = self.model
        assert model.gates is not None
        latents = jax.device_get(jax.jit(constrained)(model.likelihood, kept.free)[0])
        if model.levels is not None:
            latents[SITE] = kept.effects
        if model.slab.is_learned:
            latents["slab_scale"] = np.exp(kept.log_scales)
        if model.gates.share is None:
            # The chains integrate the share out. Given the gates, it has a beta law.
            n_open = (kept.strengths > 0).sum(1).reshape(kept.stats.energy.shape)
            n_closed = kept.strengths.shape[1] - n_open
            a, b = model.gates.share_counts(model.n_features)
            shares = np.random.default_rng([self.seed, 1]).beta(a + n_open, b + n_closed)
            latents["gate_share"] = shares.clip(1e-6, 1 - 1e-4)
        return latents


def _prior_draw(model: SparseBNN, rng: np.random.Generator) -> Sites:
    assert model.gates is not None
    size, n_features = model.n_coefficients, model.n_features
    sites: Sites = {
        "mask": rng.permutation(size) < model.n_active,
        "slab": model.slab.draw(rng, (size,)),
        "slab_scale": rng.lognormal(LOG_SCALE_MEAN, LOG_SCALE_SD, model.network.n_scales),
        "gate_share": np.asarray(rng.beta(*model.gates.share_counts(n_features))),
        "gate": rng.logistic(size=model.gates.n_gates(n_features)),
    }
    if model.levels is not None:
        sites[SITE] = rng.standard_normal(model.levels.size)
    for name, prior in model.likelihood.priors().items():
        sites[name] = prior.sample(jax.random.key(rng.integers(2**31)))
    return sites
