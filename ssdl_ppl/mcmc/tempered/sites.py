"""From the kernel's points to the model's sites, on the host."""

import numpy as np

from ssdl_ppl._runtime.types import Sites
from ssdl_ppl.mcmc.tempered.density import Active
from ssdl_ppl.models.structure import Structure


def as_sites(
    structure: Structure, active: tuple[Active, ...], latents: Sites, rng: np.random.Generator
) -> Sites:
    """The inactive slab entries, which the sampler does not carry, are drawn from their prior."""
    sites: Sites = {}
    for network, (index, values) in zip(structure.networks, active, strict=True):
        shape = (*index.shape[:-1], network.n_coefficients)
        mask, slab = np.zeros(shape, np.int32), network.slab.draw(rng, shape).astype(values.dtype)
        np.put_along_axis(mask, np.asarray(index), 1, axis=-1)
        np.put_along_axis(slab, np.asarray(index), values, axis=-1)
        sites |= {network.site("mask"): mask, network.site("slab"): slab}
    return sites | latents
