"""From the sampler's points to the model's sites, on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ssdl_ppl._runtime import checks
from ssdl_ppl.errors import InputError
from ssdl_ppl.mcmc.tempered.density import Active
from ssdl_ppl.models.structure import Structure

MOST_WORK = 1e6
"""The default limit on `work`, at which a run takes several minutes for few effective draws."""
NOT_FINITE = (
    "The posterior density is not finite where the chains are. Standardise X and y, and "
    "check that y lies in the likelihood's support."
)


def work(n_rows: int, networks: Sequence[Any]) -> float:
    """What one transition costs, roughly: passes over the rows, more of them as S grows."""
    n_active = sum(network.n_active for network in networks)
    size = sum(network.n_coefficients for network in networks)
    return (n_rows + 100) * (size + 30) * (1 + n_active / 40)


def refuse_if_too_large(cost: float, limit: float | None) -> None:
    if limit is not None and cost > checks.positive_number("max_work", limit):
        raise InputError(
            f"The problem is too large to sample in reasonable time: the work of a transition, "
            f"which grows with the rows, T and S, is {cost:.2g}, and the limit is {limit:.2g}. Use "
            "a smaller network or fewer rows, use fit_svi, or pass max_work=None to run it anyway."
        )


def as_sites(
    structure: Structure,
    active: tuple[Active, ...],
    latents: dict[str, Any],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """The inactive slab entries, which the sampler does not carry, are drawn from their prior."""
    sites: dict[str, np.ndarray] = {}
    for network, (index, values) in zip(structure.networks, active, strict=True):
        shape = (*index.shape[:-1], network.n_coefficients)
        mask, slab = np.zeros(shape, np.int32), network.slab.draw(rng, shape).astype(values.dtype)
        np.put_along_axis(mask, np.asarray(index), 1, axis=-1)
        np.put_along_axis(slab, np.asarray(index), values, axis=-1)
        sites |= {network.site("mask"): mask, network.site("slab"): slab}
    return sites | latents
